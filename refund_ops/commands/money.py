"""Looking after money that has been sent, or is about to be."""

import getpass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_ops.commands.common import AsJson, Note, answer, at_desk

if TYPE_CHECKING:
    from refund_agent.core.intents import Intent
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Money"

By = Annotated[str, typer.Option(help="Your name, for the audit trail.")]
MaybeBy = Annotated[str | None, typer.Option(help="Your name. By default, your login name.")]


@app.command(rich_help_panel=PANEL)
def reconcile(as_json: AsJson = False) -> None:
    """Close abandoned runs and check sent refunds at the gateway, now."""
    summary = at_desk(lambda desk: desk.reconcile(), needs_worker=True)
    lines = [f"{count:>6}  {name.replace('_', ' ')}" for name, count in summary]
    if summary.open_cases:
        lines.append("See them with: refund-agent list --needs-attention")
    answer(as_json, summary.model_dump(), "\n".join(lines))


@app.command(rich_help_panel=PANEL)
def resolve(
    intent_id: Annotated[str, typer.Argument(metavar="INTENT")],
    outcome: Annotated[
        Literal["succeeded", "failed"], typer.Option("--as", help="`failed` releases the amount.")
    ],
    by: By,
    note: Annotated[str, typer.Option(help="How you know.")],
    as_json: AsJson = False,
) -> None:
    """Settle a refund whose outcome is unknown, after checking the gateway yourself."""
    from refund_agent.core.intents import State
    from refund_agent.core.report import describe
    from refund_agent.core.runs import Person
    from refund_agent.ledger import intents
    from refund_ops.desk import checked
    from refund_ops.run_view import refund_view

    person = checked(Person, name=by, note=note)

    async def work(desk: "Desk") -> "Intent":
        async with desk.ledger.transaction() as db:
            return await intents.resolve(
                db, intent_id, State(outcome), person.name, person.note or ""
            )

    intent = at_desk(work)
    answer(as_json, refund_view(intent), f"Recorded. {describe(intent)}")


@app.command(rich_help_panel=PANEL)
def handled(
    case_id: Annotated[int, typer.Argument(metavar="CASE", help="From `list --needs-attention`.")],
    by: By,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Mark a case as handled."""
    from refund_agent.core.runs import Person
    from refund_agent.ledger import cases
    from refund_ops.desk import checked

    person = checked(Person, name=by, note=note or None)

    async def work(desk: "Desk") -> cases.Case:
        async with desk.ledger.transaction() as db:
            return await cases.mark_handled(db, case_id, person.name, person.note)

    answer(as_json, at_desk(work).model_dump(mode="json"), f"Case {case_id} is handled.")


@app.command(rich_help_panel=PANEL)
def pause(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let no refund be sent, by any worker, until `resume`."""
    _set_paused(True, by, note)
    answer(as_json, {"paused": True}, "Paused. No refund is sent until `refund-agent resume`.")


@app.command(rich_help_panel=PANEL)
def resume(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let approved refunds be sent again."""
    _set_paused(False, by, note)
    answer(as_json, {"paused": False}, "Resumed. Approved refunds go out within seconds.")


def _set_paused(paused: bool, by: str | None, note: str | None) -> None:
    from refund_agent.ledger import money_lock

    try:
        name = by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name, and a pause must not fail
        name = "unknown"

    async def work(desk: "Desk") -> None:
        async with desk.ledger.transaction() as db:
            await money_lock.set_paused(db, paused, name, note)

    at_desk(work)
