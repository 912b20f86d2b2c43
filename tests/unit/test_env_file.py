"""Which `.env` is read, and what its paths mean."""

import os

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.settings import load_settings

SERVERS = "DATABASE_URL=postgresql://db.invalid/shop\nTEMPORAL_ADDRESS=t.invalid:1\n"


@pytest.fixture
def above(tmp_path, monkeypatch):
    """A `.env` two folders above the current one."""
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    monkeypatch.setattr(os, "environ", {})
    (file := tmp_path / ".env").touch(0o600)
    return file


@pytest.mark.parametrize("text", [SERVERS, f"{SERVERS}TASKS_URL=x\nREFUND_AGENT_SLOTS=5"])
def test_the_shops_file_is_found_from_a_folder_below(above, text):
    above.write_text(text)
    assert load_settings().temporal_address == "t.invalid:1"


def test_the_nearest_file_is_the_only_one_read(above):
    above.write_text(SERVERS)
    (above.parent / "a/.env").write_text("REFUND_AGENT_SLOTS=5")
    settings = load_settings()
    assert (settings.slots, settings.database_url) == (5, None)


def test_relative_paths_start_at_the_file(above):
    above.write_text(
        "REFUND_AGENT_PROFILES=./profiles\nREFUND_AGENT_HOME=data\nREFUND_AGENT_CACHE=/cache\n"
        "TEMPORAL_TLS_CLIENT_CERT_PATH=tls/c.pem\n"
        "DATABASE_URL=postgresql://db.invalid/shop?sslcert=c.pem&sslrootcert=system&sslkey=/k\n"
    )
    settings, folder = load_settings(), above.parent
    assert (settings.profiles, settings.home) == (folder / "profiles", folder / "data")
    assert str(settings.cache) == "/cache"
    assert os.environ["TEMPORAL_TLS_CLIENT_CERT_PATH"] == str(folder / "tls/c.pem")
    query = settings.database_url.get_secret_value().partition("?")[2]
    assert query == f"sslcert={folder}/c.pem&sslrootcert=system&sslkey=/k"


def test_another_projects_file_is_passed_over(above):
    above.write_text(SERVERS)
    (above.parent / "a/.env").write_text("STRIPE_API_KEY=sk_live_theirs\nDJANGO_DEBUG=1")
    settings = load_settings()
    assert (settings.stripe_api_key, settings.temporal_address) == (None, "t.invalid:1")


@pytest.mark.parametrize("text", ["DATABASE_URL=postgresql://u:hush@db.invalid/a", f"{SERVERS}A=1"])
def test_a_file_that_may_be_another_projects_is_neither_used_nor_ignored(above, text):
    above.write_text(text)
    with pytest.raises(BadInput, match="another project's") as refused:
        load_settings()
    assert "hush" not in str(refused.value) and "DATABASE_URL" not in os.environ

    os.environ["DATABASE_URL"] = "postgresql://db.invalid/named"
    assert load_settings().temporal_address is None


@pytest.mark.parametrize("how", ["owned", "writable"])
def test_a_file_that_another_user_can_write_is_read_only_in_its_own_folder(above, monkeypatch, how):
    above.write_text(SERVERS)
    if how == "writable":
        above.chmod(0o666)
    elif os.geteuid() == 0:
        os.chown(above, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(BadInput, match="Another user"):
        load_settings()
    monkeypatch.chdir(above.parent)
    assert load_settings().temporal_address == "t.invalid:1"


@pytest.mark.parametrize("line", ['DATABASE_URL="hush', "DATABASE_URL: hush", "DATABASE_URL hush"])
def test_a_setting_that_cannot_be_read_is_not_skipped(above, monkeypatch, line):
    above.write_text(f"set -a\n{line}\n")
    monkeypatch.chdir(above.parent)
    with pytest.raises(BadInput, match="DATABASE_URL") as refused:
        load_settings()
    assert "hush" not in str(refused.value)
