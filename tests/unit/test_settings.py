"""Settings, as people write them."""

import os

import pytest
from standardwebhooks import Webhook

from refund_agent.core.errors import BadInput
from refund_agent.settings import Settings, load_settings, read_settings
from refund_agent.temporal.config import connect_options


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"REFUND_AGENT_WEBHOOK_URL": "http://127.0.0.1:9"}, "WEBHOOK_SECRET"),
        ({"REFUND_AGENT_SLACK_WEBHOOK_URL": "hooks/T0/hush"}, "SLACK_WEBHOOK_URL"),
        (
            {"REFUND_AGENT_GATEWAY": "stripe", "REFUND_AGENT_SANDBOX_FAULT": "stall_lookup"},
            "sandbox only",
        ),
        ({"REFUND_AGENT_GATEWAY": "hush"}, "REFUND_AGENT_GATEWAY"),
        ({"REFUND_AGENT_MODEL_PRICES": "hush=3,15"}, "MODEL_PRICES: give MODEL=INPUT"),
        ({"REFUND_AGENT_MODEL_PRICES": "hush=3,-15,nan"}, "MODEL_PRICES"),
        ({"ANTHROPIC_WORKSPACE_ID": "hush hush"}, "ANTHROPIC_WORKSPACE_ID"),
        ({"ZENDESK_CLIENT_SECRET": "hush"}, "wrong. set all of ZENDESK_SUBDOMAIN"),
        ({"ZENDESK_SUBDOMAIN": "hush.test/"}, "wrong. ZENDESK_SUBDOMAIN: give the part before"),
        ({"ZENDESK_API_BASE": "hush"}, "ZENDESK_API_BASE must be a URL"),
        ({"REFUND_AGENT_ZENDESK_POLL_SECONDS": "hush"}, "REFUND_AGENT_ZENDESK_POLL_SECONDS: "),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(changes, named):
    with pytest.raises(BadInput, match=named) as caught:
        read_settings(changes)
    assert "hush" not in str(caught.value)


def test_a_connectors_settings_are_fields_of_settings_and_reach_another_process():
    fields = {"zendesk_client_id": "id", "zendesk_client_secret": "hush", "zendesk_poll_seconds": 5}
    settings = Settings(zendesk_subdomain="Lamps.zendesk.com", **fields)

    assert settings.zendesk_subdomain == "lamps" and settings.needs_history_key
    assert "hush" not in repr(settings) + settings.model_dump_json()
    assert read_settings(settings.as_environment()) == settings


def test_settings_built_from_chosen_fields_take_nothing_from_the_environment(monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", "sk_live_hush")
    monkeypatch.setenv("ZENDESK_WEBHOOK_SECRET", "hush")
    assert "hush" not in str(Settings.model_validate({"model": "m"}).as_environment())


@pytest.mark.parametrize("length", range(23, 34))
@pytest.mark.parametrize("form", ["{}", "whsec_{}", "whsec_{}=="])
def test_a_webhook_secret_is_taken_only_if_it_can_sign(length, form):
    secret = form.format("a" * length)
    given = {
        "REFUND_AGENT_WEBHOOK_URL": "http://127.0.0.1:9",
        "REFUND_AGENT_WEBHOOK_SECRET": secret,
    }

    if length in (23, 25, 29, 33):
        with pytest.raises(BadInput, match="openssl rand"):
            read_settings(given)
    else:
        assert Webhook(read_settings(given).webhook_secret.get_secret_value())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dotenv_file_is_read_and_the_environment_wins(tmp_path, monkeypatch, encoding):
    lines = [
        'REFUND_AGENT_MODEL = "from-file"',
        "export REFUND_AGENT_SLOTS=5",
        "ANTHROPIC_API_KEY=",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding=encoding)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"REFUND_AGENT_SLOTS": "7"})
    settings = load_settings()

    assert (settings.model, settings.slots, settings.anthropic_api_key) == ("from-file", 7, None)


@pytest.fixture
def temporal_toml(tmp_path, monkeypatch):
    (tmp_path / "temporal.toml").write_text(
        """
        [profile.default]
        address = "shop.cloud.test:7233"
        namespace = "shop"
        api_key = "cloud-key"

        [profile.staging]
        address = "staging.test:7233"
        namespace = "staging"
        api_key = "staging-key"
        """
    )
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.chdir(tmp_path)


def test_a_local_server_is_not_sent_the_default_temporal_profile(temporal_toml):
    local = connect_options("127.0.0.1:7233")
    assert not (local.get("api_key") or local.get("tls") or local.get("namespace"))
    assert connect_options("shop.cloud.test:7233")["api_key"] == "cloud-key"
    assert load_settings().temporal_address is None


def test_a_named_temporal_profile_is_used_whole(temporal_toml, monkeypatch):
    monkeypatch.setenv("TEMPORAL_PROFILE", "staging")
    options = connect_options(load_settings().temporal_address)
    used = [options[key] for key in ("target_host", "namespace", "api_key")]
    assert used == ["staging.test:7233", "staging", "staging-key"]

    monkeypatch.setenv("TEMPORAL_PROFILE", "mistyped")
    with pytest.raises(BadInput, match="TEMPORAL_PROFILE"):
        load_settings()
