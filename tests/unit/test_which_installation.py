"""A command that cannot be sure of its installation refuses. No server runs here."""

import os

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.settings import Settings
from refund_ops.stack import LocalStack
from refund_ops.stack.processes import ProcessRecord
from refund_ops.which_installation import choose, name_of, require_certain, require_same_gateway

DATABASE = {"database_url": "postgresql://shop:hush@db.invalid:5432/shop?password=hush"}
TEMPORAL = {"temporal_address": "t.invalid:1"}
DEMO_URL = "postgresql://refund_agent:hush@127.0.0.1:1/refund_agent"


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Makes settings and their stack, in a home where a demo once ran."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "stack/postgres/data").mkdir(parents=True)
    (tmp_path / "stack/postgres.password").write_text("hush")
    ended = ProcessRecord(pid=os.getpid(), started=-1, stop_seconds=0, ports={"postgres": 1})
    for name in ("postgres", "worker"):
        (tmp_path / f"stack/{name}.json").write_text(ended.model_dump_json())

    def given(**fields):
        settings = Settings(home=tmp_path, **fields)
        return settings, LocalStack(settings)

    return given


@pytest.mark.parametrize("half", [DATABASE, TEMPORAL])
def test_one_server_of_your_own_counts_only_after_up(given, half):
    with pytest.raises(BadInput, match="Set both, or neither") as refused:
        require_certain(*given(**half), may_create=True)
    assert "hush" not in str(refused.value)

    choose(*given(**half))
    require_certain(*given(**half), may_create=False)
    with pytest.raises(BadInput, match="last used with"):
        require_certain(*given(), may_create=False)


def test_a_leftover_demo_is_not_taken_for_the_installation_in_use(given):
    require_certain(*given(), may_create=False)
    require_certain(*given(**DATABASE, **TEMPORAL), may_create=False)
    with pytest.raises(BadInput, match=r"earlier commands used the ledger at db\.invalid"):
        require_certain(*given(), may_create=False)

    choose(*given())
    require_certain(*given(), may_create=False)


def test_the_demos_exported_address_does_not_win_over_the_shops_file(given, tmp_path):
    require_certain(*given(database_url=DEMO_URL), may_create=False)
    (tmp_path / ".env").write_text(f"DATABASE_URL={DATABASE['database_url']}")
    with pytest.raises(BadInput, match="unset DATABASE_URL"):
        require_certain(*given(database_url=DEMO_URL), may_create=False)


def test_a_demo_is_not_paused_in_place_of_a_shop_with_a_gateway(given):
    require_same_gateway(*given(gateway="stripe"), "stripe")
    require_same_gateway(*given(), "stripe")
    with pytest.raises(BadInput, match="docker compose exec"):
        require_same_gateway(*given(gateway="stripe"), "sandbox")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (DATABASE["database_url"], "db.invalid:5432/shop"),
        ("postgres://u:a@hush@one.invalid:1,[::1]:2/shop", "one.invalid:1,[::1]:2/shop"),
        ("postgres://db.invalid/shop?password=a@hush", "db.invalid/shop"),
        ("postgres://u:hush?x@db.invalid/shop", "DATABASE_URL"),
        ("host=db.invalid password=hush", "DATABASE_URL"),
    ],
)
def test_an_installations_name_holds_no_password(given, url, name):
    assert name_of(*given(database_url=url)) == f"the ledger at {name}"
