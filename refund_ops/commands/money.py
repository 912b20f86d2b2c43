"""Looking after money that has been sent, or is about to be."""

import getpass
from typing import Annotated, Literal

import typer

from refund_ops.commands.common import AsJson, Note, answer, at_desk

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
    """Record whether a refund was made: one with an unknown outcome, or one to pay by hand."""
    from refund_agent.money.model import describe
    from refund_ops.run_view import refund_view

    intent = at_desk(lambda desk: desk.resolve(intent_id, outcome == "succeeded", by, note))
    answer(as_json, refund_view(intent), f"Recorded. {describe(intent)}")


@app.command(rich_help_panel=PANEL)
def handled(
    case_id: Annotated[int, typer.Argument(metavar="CASE", help="From `list --needs-attention`.")],
    by: By,
    note: Note = None,
    as_json: AsJson = False,
) -> None:
    """Mark a case as handled."""
    case = at_desk(lambda desk: desk.mark_handled(case_id, by, note))
    answer(as_json, case.model_dump(mode="json"), f"Case {case_id} is handled.")


@app.command(rich_help_panel=PANEL)
def pause(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let no refund be sent, by any worker, until `resume`."""
    at_desk(lambda desk: desk.set_paused(True, _name(by), note))
    answer(as_json, {"paused": True}, "Paused. No refund is sent until `refund-agent resume`.")


@app.command(rich_help_panel=PANEL)
def resume(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let approved refunds be sent again."""
    at_desk(lambda desk: desk.set_paused(False, _name(by), note))
    answer(as_json, {"paused": False}, "Resumed. Approved refunds go out within about a minute.")


@app.command("accept-settings", rich_help_panel=PANEL)
def accept_settings(by: MaybeBy = None, as_json: AsJson = False) -> None:
    """Let workers go back to the sandbox, or to a bundled profile that the shop had replaced."""
    kept = at_desk(lambda desk: desk.accept_settings(_name(by)))
    own = ", ".join(kept.replaced_profiles) or "none"
    words = f"Accepted. Gateway: {kept.gateway}. Bundled profiles that the shop replaces: {own}."
    answer(as_json, kept._asdict(), words)


def _name(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name, and a pause must not fail
        return "unknown"
