"""Who may approve, and who may start a refund."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from refund_agent.core.errors import BadInput
from refund_agent.core.money import format_money, to_major, to_minor
from refund_ops.commands.common import AsJson, answer, at_desk

if TYPE_CHECKING:
    from refund_agent.core.record import Json

people = typer.Typer(help="Register the people who may approve.", no_args_is_help=True)
Daily = Annotated[
    list[str] | None,
    typer.Option(help="Lets them start refunds, up to this in 24 hours, as INR=20000."),
]


@people.command("add")
def add_approver(
    name: str,
    limit: Annotated[
        list[str] | None,
        typer.Option(help="The most for one order, as INR=5000. Repeat for each currency."),
    ] = None,
    action: Annotated[
        list[str] | None, typer.Option(help="An action that they may approve. Repeat for each.")
    ] = None,
    as_json: AsJson = False,
    daily: Daily = None,
) -> None:
    """Register an approver, and print their token once."""
    from refund_agent.core.runs import Person
    from refund_ops.desk import checked

    if not (limit or action):
        raise BadInput("Say what they may approve: --limit INR=5000, --action NAME, or both.")
    name, limits = checked(Person, name=name).name, dict(map(_parse_limit, limit or []))
    actions = [checked(Person, name=text).name for text in action or []]
    totals = dict(map(_parse_limit, daily or []))
    token = at_desk(lambda desk: desk.add_approver(name, limits, actions))
    if totals:
        at_desk(lambda desk: desk.allow_refunds(name, totals))
    words = f"Added {name}. Give them this token, which is not stored and not shown again:\n{token}"
    answer(as_json, {"name": name, "token": token}, words)


@people.command("allow")
def allow_refunds(name: str, daily: Daily = None, as_json: AsJson = False) -> None:
    """Give an approver the right to start refunds. With no --daily, take it away."""
    totals = dict(map(_parse_limit, daily or []))
    at_desk(lambda desk: desk.allow_refunds(name, totals))
    most = " and ".join(format_money(minor, code) for code, minor in totals.items())
    words = (
        f"{name} may start refunds of {most} in 24 hours." if most else f"{name} may start none."
    )
    answer(as_json, {"name": name, "daily": _in_major(totals)}, words)


def _in_major(limits_minor: dict[str, int]) -> dict[str, str]:
    return {code: to_major(minor, code) for code, minor in limits_minor.items()}


def _parse_limit(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\s*([A-Za-z]{3})[\s=:]*(\S+)\s*", text)
    if not match:
        raise BadInput("Give a limit with its currency, such as --limit INR=5000.")
    try:
        return match[1].upper(), to_minor(match[2], match[1].upper())
    except ValueError as error:
        raise BadInput(f"{text}: {error}.") from None


@people.command("list")
def list_approvers(as_json: AsJson = False) -> None:
    """List the approvers and their limits."""
    from refund_ops.screens import moment, out, print_json, say, table

    rows: list[Json] = [
        approver.model_dump(mode="json", include={"name", "actions", "added_at", "revoked_at"})
        | {"limits": _in_major(approver.limits_minor), "daily": _in_major(approver.daily_minor)}
        for approver in at_desk(lambda desk: desk.approvers())
    ]
    if as_json or not rows:
        return print_json(rows) if as_json else say("None yet. See `refund-agent approvers add`.")
    lines = (
        [
            row["name"],
            ", ".join(format_money(amount, code) for code, amount in row["limits"].items()),
            ", ".join(format_money(amount, code) for code, amount in row["daily"].items()),
            ", ".join(row["actions"]),
            moment(row["added_at"]),
            moment(row["revoked_at"]),
        ]
        for row in rows
    )
    return out.print(
        table(["Name", "Limit", "Own refunds a day", "Actions", "Added", "Revoked"], lines)
    )


@people.command("revoke")
def revoke_approver(name: str, as_json: AsJson = False) -> None:
    """Make an approver's token worthless, and void what they approved that is not sent yet."""
    at_desk(lambda desk: desk.revoke_approver(name))
    answer(as_json, {"name": name, "revoked": True}, f"Revoked {name}.")
