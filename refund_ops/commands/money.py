"""A person's refund, and looking after money that has been sent or is about to be."""

import getpass
import uuid
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_agent.core.errors import BadInput
from refund_agent.core.money import format_money
from refund_ops.commands.common import (
    TOKEN_VARIABLE,
    AsJson,
    Items,
    Note,
    answer,
    at_desk,
    confirm,
    their_token,
)

if TYPE_CHECKING:
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Money"

By = Annotated[str, typer.Option(help="Your name, for the audit trail.")]
MaybeBy = Annotated[str | None, typer.Option(help="Your name. By default, your login name.")]


@app.command(rich_help_panel=PANEL)
def refund(
    order_id: Annotated[str, typer.Argument(metavar="ORDER")],
    by: Annotated[str, typer.Option(help=f"Your name. Your token comes from {TOKEN_VARIABLE}.")],
    reason: Annotated[str, typer.Option(help="Such as goodwill, damaged, returned or duplicate.")],
    item: Items = None,
    amount: Annotated[str | None, typer.Option(help="Alone, or to pay less for the items.")] = None,
    credit: Annotated[bool, typer.Option("--credit", help="Pay it in store credit.")] = False,
    case: Annotated[int | None, typer.Option(help="The case that it closes.")] = None,
    note: Note = None,
    profile: Annotated[
        str | None, typer.Option(help="Whose limits apply. By default, the ticket's.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Refund an order yourself, through the same gate as the agent."""
    from refund_agent.core.grants import total_minor
    from refund_agent.core.wording import REASON_IN_WORDS
    from refund_ops.commands.runs import follow
    from refund_ops.desk.refunds import RefundForm
    from refund_ops.screens.books import show_preview
    from refund_ops.typed import typed_item

    known = next((one for one in REASON_IN_WORDS if one == reason.strip().lower()), None)
    if not known:
        raise BadInput(f"There is no reason {reason}. Choose from {', '.join(REASON_IN_WORDS)}.")
    items = [typed_item(text) for text in item or []]
    to: Literal["store_credit", "original"] = "store_credit" if credit else "original"
    form = RefundForm(order_id, by, known, items, amount, case, profile, note, their_token(by), to)
    preview = at_desk(lambda desk: desk.preview(form), needs_worker=True)
    request = preview.request(f"staff-{uuid.uuid4().hex}")
    if not as_json:
        show_preview(preview.grant, preview.books)
    if not yes:
        confirm(f"Refund {format_money(total_minor(preview.grant.legs), preview.grant.currency)}?")

    async def work(desk: "Desk") -> None:
        await follow(desk, await desk.start(request), as_json)

    at_desk(work)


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
    intent_id: Annotated[
        str, typer.Argument(metavar="ID", help="Of a refund's intent, an action or a change.")
    ],
    outcome: Annotated[
        Literal["succeeded", "failed"], typer.Option("--as", help="`failed` releases the amount.")
    ],
    by: By,
    note: Annotated[str, typer.Option(help="How you know.")] = "",
    as_json: AsJson = False,
    reference: Annotated[
        str | None, typer.Option(help="Of a payment by hand. It can stand for the note.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Keep a number that looks like a card's, unasked.")
    ] = False,
) -> None:
    """Record whether it was made: a change whose outcome is unknown, one by hand, or a balance."""
    from refund_ops.desk.card_check import WARNING, has_card_number
    from refund_ops.screens import warn

    if has_card_number(note, reference or ""):
        warn(WARNING)
        if not yes:
            confirm("Keep the number?", "Take it out, and try again.")
    made = outcome == "succeeded"
    row, words = at_desk(
        lambda desk: desk.resolve_any(intent_id, made, by, note, reference, keep_numbers=True)
    )
    answer(as_json, row, f"Recorded. {words}")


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
def reopen(
    case_id: Annotated[int, typer.Argument(metavar="CASE")], by: By, as_json: AsJson = False
) -> None:
    """Open a case again that was marked as handled."""
    case = at_desk(lambda desk: desk.reopen_case(case_id, by))
    answer(as_json, case.model_dump(mode="json"), f"Case {case_id} is open again.")


@app.command(rich_help_panel=PANEL)
def resend(as_json: AsJson = False) -> None:
    """Send again the events that did not reach the webhook or Slack."""
    count = at_desk(lambda desk: desk.resend(), needs_worker=True)
    words = f"Events on their way again: {count:,}. Their case closes once all have arrived."
    answer(as_json, {"events": count}, words if count else "No event is undelivered.")


@app.command(rich_help_panel=PANEL)
def pause(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let no refund be sent and no action be called, by any worker, until `resume`."""
    where = at_desk(lambda desk: _set_paused(desk, True, _name(by), note))
    words = f"Paused {where}. No refund or action goes out until `refund-agent resume`."
    answer(as_json, {"paused": True, "installation": where}, words)


@app.command(rich_help_panel=PANEL)
def resume(by: MaybeBy = None, note: Note = None, as_json: AsJson = False) -> None:
    """Let approved refunds and actions go out again."""
    where = at_desk(lambda desk: _set_paused(desk, False, _name(by), note))
    words = f"Resumed {where}. Approved refunds go out within about a minute."
    answer(as_json, {"paused": False, "installation": where}, words)


async def _set_paused(desk: "Desk", paused: bool, by: str, note: str | None) -> str:
    """Returns a description of the installation, so that the user sees which one was changed."""
    from refund_ops.stack import LocalStack
    from refund_ops.which_installation import name_of, require_same_gateway

    stack, gateway = LocalStack(desk.settings), await desk.gateway_in_use()
    require_same_gateway(desk.settings, stack, gateway)
    await desk.set_paused(paused, by, note)
    pays = "pays only play money" if gateway == "sandbox" else f"refunds through {gateway}"
    return f"{name_of(desk.settings, stack)}, which {pays}"


@app.command("accept-settings", rich_help_panel=PANEL)
def accept_settings(by: MaybeBy = None, as_json: AsJson = False) -> None:
    """Let workers start with these settings, though they lack one that the last worker had."""
    kept = at_desk(lambda desk: desk.accept_settings(_name(by)))
    own = ", ".join(kept.replaced_profiles) or "none"
    words = f"Accepted. Gateway: {kept.gateway}. Bundled profiles that the shop replaces: {own}."
    words += f" History keys: {', '.join(kept.history_keys) or 'none, so nothing is encrypted'}."
    words += f" Workers must also have: {', '.join(kept.variables) or 'nothing else'}."
    answer(as_json, kept._asdict(), words)


def _name(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name, and a pause must not fail
        return "unknown"
