"""The files that `init` writes."""

import json
import os
import re
import secrets
import shutil
from pathlib import Path

from refund_agent.core.errors import BadInput
from refund_agent.core.history_keys import new_key
from refund_agent.core.money import to_major
from refund_agent.profiles.code import BUNDLED
from refund_agent.settings import Settings
from refund_ops.setting_up import policy
from refund_ops.setting_up.answers import Answers
from refund_ops.stack import LocalStack

PROFILE, ENV_FILE = Path("profiles", "refund"), Path(".env")
# How many of the largest refunds may go without approval: in a day, and to one customer.
REFUNDS_A_DAY, REFUNDS_A_CUSTOMER = 20, 3


def require_room() -> None:
    if found := [str(path) for path in (ENV_FILE, PROFILE) if os.path.lexists(path)]:
        raise BadInput(
            f"This folder already has {' and '.join(found)}, and init overwrites nothing. Edit "
            "what is there, or run init in another folder."
        )


def home_of_its_own() -> Path | None:
    """A new place for the local stack, if the usual one holds the demo's ledger or another shop's.
    None also if the user has said where the ledger is."""
    usual, is_chosen = Settings(), {"REFUND_AGENT_HOME", "DATABASE_URL"} & os.environ.keys()
    if is_chosen or not LocalStack(usual).has_ledger:
        return None
    return usual.home.with_name(f"{usual.home.name}-{secrets.token_hex(3)}")


def write(answers: Answers, channel: dict[str, str], home: Path | None) -> None:
    """The profile is not based on the bundled one, whose sample policy it would inherit."""
    (PROFILE / "documents").mkdir(parents=True)
    shutil.copy(BUNDLED / "refund" / "instructions.md", PROFILE)
    (PROFILE / "profile.toml").write_text(_profile_toml(answers), encoding="utf-8")
    if answers.policy:
        (PROFILE / "documents" / policy.FILE_NAME).write_text(answers.policy, encoding="utf-8")

    variables = {
        "REFUND_AGENT_PROFILES": str(PROFILE.parent),
        "REFUND_AGENT_VERIFY_APPROVERS": "true",
        "REFUND_AGENT_API_TOKEN": secrets.token_urlsafe(32),
        "REFUND_AGENT_HISTORY_KEY": os.environ.get("REFUND_AGENT_HISTORY_KEY") or new_key(),
    }
    if home:
        variables["REFUND_AGENT_HOME"] = str(home)
    lines = [f"{name}={_env_value(value)}\n" for name, value in (variables | channel).items()]
    ENV_FILE.touch(0o600, exist_ok=False)
    advice = "# Keep a copy of this file, and keep it out of git.\n"
    ENV_FILE.write_text(advice + "".join(lines), encoding="utf-8")


def _profile_toml(answers: Answers) -> str:
    """The bundled file, with its comments, and the shop's answers in place of the sample's."""
    changes = {
        r"version = .*": 'version = "1"',
        r"window_days = .*": f"window_days = {answers.window_days}",
        r"price_drop_days = .*": "# price_drop_days = 14  # to refund a price that has dropped",
        r"\[policy\.limits\.\w+\]\n(?:.+\n)+": _limits_table(answers),
    }
    if answers.time_zone:
        changes[r"# time_zone = .*"] = f"time_zone = {_toml(answers.time_zone)}"
    if answers.shop_name:
        changes[r"# \[voice\]\n# shop_name = .*"] = (
            f"[voice]\nshop_name = {_toml(answers.shop_name)}"
        )
    text = (BUNDLED / "refund" / "profile.toml").read_text(encoding="utf-8")
    for pattern, new in changes.items():
        found = re.search(f"(?m)^{pattern}", text)
        assert found, pattern
        text = text[: found.start()] + new + text[found.end() :]
    return text


def _limits_table(answers: Answers) -> str:
    if not (limits := answers.limits):
        return "[policy.limits]  # a currency with no table of its own here is not refunded\n"
    alone = limits.without_approval_minor
    largest = alone or limits.cap_minor  # so that raising `without_approval` later is enough
    rows = [
        ("without_approval", alone, "for one refund"),
        ("cap", limits.cap_minor, "on one order, even with approval"),
        ("daily_total", REFUNDS_A_DAY * largest, "without approval, over the last 24 hours"),
        ("customer_total", REFUNDS_A_CUSTOMER * largest, "the same, for one customer in 30 days"),
    ]
    if answers.lead:
        rows.append(("staff_cap", answers.lead.limit_minor, "verified staff may go past the cap"))
    lines = [f'{key} = "{to_major(minor, limits.currency)}"  # {why}\n' for key, minor, why in rows]
    return f"[policy.limits.{limits.currency}]\n{''.join(lines)}"


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "")


def _env_value(text: str) -> str:
    if re.fullmatch(r"[\w./:@%+=,-]*", text):
        return text
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
