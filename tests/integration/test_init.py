"""Setting a shop up with `init`."""

import tomllib
from pathlib import Path

import pytest
from dotenv import dotenv_values

from refund_agent.profiles.loading import load_profile
from refund_agent.settings import Settings, read_settings
from refund_ops.setting_up.files import home_of_its_own
from refund_ops.stack import LocalStack
from tests.support.mail import CARA, PASSWORD, SHOP, STAMPER, MailServers, a_mail
from tests.support.world import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
DOLLARS = ("--currency", "usd", "--without-approval", "50", "--cap", "200")
POLICY = "Refunds take up to five days, and go back to your card."


def use_the_env_file(world):
    """As a command in that folder would. Returns the file's values."""
    values = dotenv_values(world.folder / ".env", interpolate=False)
    values["REFUND_AGENT_PROFILES"] = str(world.folder / values["REFUND_AGENT_PROFILES"])
    world.settings = read_settings(world.settings.as_environment() | values)
    return values


def written(world):
    return sorted(path.name for path in world.folder.iterdir() if path.name in (".env", "profiles"))


async def test_a_dollar_shop_gets_its_limits_its_own_policy_and_a_lead_past_the_cap(world):
    (world.folder / "policy.txt").write_bytes(f"\ufeff{POLICY}\r\n".encode())
    more = ("--shop-name", 'Léa\'s "Lamps" \\1', "--time-zone", "America/New_York", "--yes")
    done = await world.cli_json(
        "init", *DOLLARS, *more, "--policy", "policy.txt", "--approver", "asha"
    )
    assert (world.folder / ".env").stat().st_mode & 0o777 == 0o600
    assert use_the_env_file(world)["REFUND_AGENT_VERIFY_APPROVERS"] == "true"
    assert (await world.cli("profile", "check", "refund")).returncode == 0
    profile = load_profile(world.folder / "profiles" / "refund")
    assert profile.documents.originals == {"refund-policy": {"Refund policy": POLICY}}
    assert list(profile.file.policy.limits) == ["USD"]

    for order_id, total in (("1", "50.00"), ("2", "60.00")):
        await world.add_order(order_id, total, currency="USD")
    await world.add_order("3", "900.00", currency="USD")
    assert (await world.run())["customer_message"].endswith('Léa\'s "Lamps" \\1')
    waiting = await world.run("Order 2 was charged twice.")
    assert (await world.approve(waiting, token=done["token"]))["status"] == "completed"
    refund = ("refund", "3", "--reason", "duplicate", "--by", "asha", "--yes")
    paid = await world.cli(*refund, REFUND_AGENT_APPROVER_TOKEN=done["token"])
    assert await world.refunded("3") == ["900.00"], paid.stderr


async def test_answers_at_the_prompts_connect_a_mailbox(world):
    box = await world.exits.enter_async_context(MailServers())
    servers = f"imap://127.0.0.1:{box.port}", f"smtp://127.0.0.1:{box.smtp_port}"
    typed = ("USD", "50", "200", "14", "Lamp's,\xa0Rugs", "", "", "asha", "", "mail", SHOP, "")
    done = await world.cli("init", input="\n".join([*typed, PASSWORD, *servers, ""]))
    assert done.stdout.strip().endswith("import YOUR_ORDERS.csv"), done.stderr
    assert PASSWORD not in done.stdout + done.stderr

    use_the_env_file(world)
    world.set(mail_trusted_authserv_id=STAMPER, mail_poll_seconds=0.3)
    await world.add_order("1", "20.00", currency="USD", customer=CARA)
    await world.start_worker()
    box.deliver(a_mail())
    [run] = await eventually(lambda: world.desk.waiting_drafts(1))
    assert "$20.00" in (await world.desk.view(run.run_id))["customer_message"]


async def test_with_nothing_given_it_refunds_nothing_and_quotes_no_sample_policy(world):
    assert "refunds nothing" in (await world.cli("init", "--yes")).stdout
    profile = load_profile(world.folder / "profiles" / "refund")
    assert (profile.file.policy.limits, profile.documents.originals) == ({}, {})
    use_the_env_file(world)
    await world.add_order("1", "1.00")
    assert (await world.run())["status"] != "completed" and await world.refunded("1") == []
    assert (await world.run("What is your refund policy?"))["status"] == "escalated"


@pytest.mark.parametrize("kept", [".env", "profiles/refund/profile.toml"])
async def test_it_overwrites_nothing(world, kept):
    (path := world.folder / kept).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("# mine\n")
    done = await world.cli("init", *DOLLARS, "--yes")
    assert (done.returncode, path.read_text(), len(written(world))) == (2, "# mine\n", 1)


async def test_a_wrong_answer_names_its_fix_and_nothing_is_written(world):
    (world.folder / "empty.md").write_text("# Returns\n")
    for options, fix in (
        (("--currency", "dollars", "-y"), "three letters"),
        (("--currency", "JPY", "--cap", "10.5", "-y"), "0 decimals"),
        ((*DOLLARS[:4], "--cap", "20", "-y"), "at least 50.00"),
        (("--currency", "EUR", "--cap", "1.000", "-y"), "may mean thousands"),
        (("--currency", "CLP", "--cap", "200.000", "-y"), "may mean thousands"),
        (("--currency", "EUR", "--approver", "asha", "-y"), "cannot be left out"),
        (("--cap", "20", "-y"), "--currency"),
        (("--time-zone", "Mars", "-y"), "Asia/Kolkata"),
        (("--policy", "policy.pdf", "-y"), "Markdown"),
        (("--policy", "empty.md", "-y"), "empty.md has no passage"),
        (DOLLARS, "--yes"),
    ):
        done = await world.cli("init", *options)
        assert (done.returncode, written(world)) == (2, []) and fix in done.stderr, done.stderr


@pytest.mark.parametrize("rest", ["## Exceptions", "Exceptions\n----------", "---"])
async def test_the_text_before_a_policys_first_heading_is_kept(world, rest):
    (world.folder / "policy.txt").write_text(f"{POLICY}\n\n{rest}\nSale items are final.\n")
    await world.cli_json("init", "--policy", "policy.txt", "--yes")
    [passages] = load_profile(world.folder / "profiles" / "refund").documents.originals.values()
    assert passages["Refund policy"].startswith(POLICY) and "Sale items" in str(passages)


def test_a_second_shop_on_one_machine_gets_a_ledger_of_its_own(monkeypatch):
    for name in ("REFUND_AGENT_HOME", "DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(LocalStack, "has_ledger", False)
    assert home_of_its_own() is None
    monkeypatch.setattr(LocalStack, "has_ledger", True)
    assert len({home_of_its_own(), home_of_its_own(), Settings().home, None}) == 4
    monkeypatch.setenv("REFUND_AGENT_HOME", "chosen")
    assert home_of_its_own() is None


async def test_an_approver_who_was_not_registered_comes_with_the_command_to_finish(world):
    await world.desk.add_approver("asha", {})
    done = await world.cli("init", *DOLLARS, "--approver", "asha", "--yes")
    assert done.returncode == 2 and "approvers add asha --limit USD=2000.00" in done.stderr


async def test_import_says_what_the_files_lack(world):
    said = (await world.cli("import", EXAMPLES / "shopify_orders.csv")).stdout
    assert "no shipments or tracking" in said and "no returns" in said
    assert "no order lines" not in said


async def test_version(world):
    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    assert (await world.cli("--version")).stdout == f"refund-agent {project['version']}\n"
