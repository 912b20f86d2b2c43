"""Listing, approving and rejecting the requests that wait for a person."""

from typing import TYPE_CHECKING, Annotated

import typer

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.core.money import format_money
from refund_ops.commands.approvers import people
from refund_ops.commands.common import (
    TOKEN_VARIABLE,
    AsJson,
    Items,
    Note,
    RunId,
    at_desk,
    confirm,
    report_receipt,
    their_token,
)

if TYPE_CHECKING:
    from refund_agent.books.balance import Books
    from refund_agent.core.grants import Grant
    from refund_ops.partial_approval import PartialApproval

app = typer.Typer()
PANEL = "Approvals"
app.add_typer(people, name="approvers", rich_help_panel=PANEL)

READ_SECONDS = 10
Approver = Annotated[str, typer.Option(help=f"Your name. Your token comes from {TOKEN_VARIABLE}.")]
Tell = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Your words for the customer's letter.")
]
PrintSignal = Annotated[
    bool, typer.Option("--print-signal", help="Print the payload for the Temporal UI instead.")
]


@app.command(rich_help_panel=PANEL)
def approvals(as_json: AsJson = False) -> None:
    """List the refunds and actions that wait for a person."""
    from refund_ops.screens import print_json, say
    from refund_ops.screens.approvals import show_queue

    if as_json:
        print_json(at_desk(lambda desk: desk.approvals()))
    elif requests := at_desk(lambda desk: desk.waiting_requests()):
        show_queue(requests)
    else:
        say("No refund or action is waiting for approval.")


@app.command(rich_help_panel=PANEL)
def approve(
    run_id: RunId,
    approver: Approver,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    note: Note = None,
    print_signal: PrintSignal = False,
    as_json: AsJson = False,
    amount: Annotated[str | None, typer.Option(help="Approve only this much.")] = None,
    item: Items = None,
    tell: Tell = None,
) -> None:
    """Show the evidence for a waiting refund or action, and approve it."""
    _rule(run_id, True, approver, note, not yes, print_signal, as_json, amount, item, tell=tell)


@app.command(rich_help_panel=PANEL)
def reject(
    run_id: RunId,
    approver: Approver,
    note: Note = None,
    print_signal: PrintSignal = False,
    as_json: AsJson = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Open a case, to answer the customer yourself.")
    ] = False,
    tell: Tell = None,
) -> None:
    """Reject a waiting refund or action."""
    _rule(
        run_id, False, approver, note, False, print_signal, as_json, take_over=take_over, tell=tell
    )


def _rule(
    run_id: str,
    approving: bool,
    approver: str,
    note: str | None,
    ask_first: bool,
    print_signal: bool,
    as_json: bool,
    amount: str | None = None,
    items: list[str] | None = None,
    take_over: bool = False,
    tell: str | None = None,
) -> None:
    from refund_agent.core.approvals import ruling_for
    from refund_agent.core.documents import Receipt
    from refund_agent.core.grants import total_minor
    from refund_ops.screens import warn
    from refund_ops.screens.approvals import show_request

    run = at_desk(lambda desk: desk.document(run_id))
    if not (request := run.waiting):
        state = run.status or run.state
        why = f"{run_id} has no refund waiting for approval, and no action: it is {state}."
        return report_receipt(as_json, run_id, Receipt(name="", counted=False, reason=why), "")
    grant = less = None
    if request.can_be_lowered:
        grant = at_desk(lambda desk: desk.grant(run_id, request.step_id))
    elif amount is not None or items:
        raise BadInput("This request can only be approved or rejected as it is.")
    shown = not (as_json or print_signal)
    if shown:
        show_request(run, request, _books_now(grant) if grant else "The request is on no order.")
    what, question = request.subject, request.question
    if grant and (less := _partial_approval(grant, amount, items, may_ask=shown and ask_first)):
        what = format_money(less.amount_minor, grant.currency)
        rest = format_money(total_minor(grant.legs) - less.amount_minor, grant.currency)
        question = f"Refund only {what}, and reject the other {rest}?"
        at_desk(lambda desk: desk.check_lowering(grant, less, READ_SECONDS))
    if ask_first and not print_signal:
        confirm(question, "The request is still waiting.")

    # An approver vouches only for the messages that they were shown.
    messages_seen = len(run.messages) if shown or not run.messages else None
    signal, ruling = ruling_for(
        request.ruling_fields,
        approving,
        approver,
        note,
        their_token(approver),
        messages_seen,
        lower_to=less.lower_to if less else None,
        items=less.items if less else None,
        take_over=take_over,
        tell=tell,
    )
    if print_signal:
        if less or take_over:
            warn(f"Send it as the signal {signal}.")
        return print(ruling.model_dump_json(exclude_none=True))
    receipt = at_desk(lambda desk: desk.rule(run_id, signal, ruling), needs_worker=True)
    done = "Approved" if approving else "Rejected"
    return report_receipt(as_json, run_id, receipt, f"{done} {what}, and it counted.")


def _partial_approval(
    grant: "Grant", amount: str | None, typed: list[str] | None, *, may_ask: bool
) -> "PartialApproval | None":
    """What the approver lowers the request to, or None if they approve all of it."""
    from refund_agent.core.text import printable
    from refund_ops.partial_approval import leaves_units_open, partial_approval_of
    from refund_ops.screens import warn
    from refund_ops.typed import typed_item, typed_units

    items = [typed_item(text) for text in typed] if typed else None
    if not leaves_units_open(grant, amount, items):
        return partial_approval_of(grant, amount, items)
    flags = " ".join(f"--item {item.line_id}={item.quantity}" for item in grant.items)
    advice = f"To say which units the amount is for, add some or all of: {flags}"
    if not may_ask:
        warn(advice)
        return partial_approval_of(grant, amount, None)
    items = []
    for item in grant.items:
        question = f"How many of the {item.quantity} of line {printable(item.line_id)} is it for?"
        try:
            units = typer.prompt(question, type=int, prompt_suffix=" ", err=True)
        except typer.Abort:
            raise BadInput(f"\nNothing was sent. {advice}") from None
        if units:
            items.append(typed_units(item.line_id, str(units)))
    return partial_approval_of(grant, amount, items)


def _books_now(grant: "Grant") -> "Books | str":
    """The books behind a request, or why they cannot be read."""
    try:
        return at_desk(lambda desk: desk.books_behind(grant, READ_SECONDS))
    except (BadInput, SetupError) as error:
        return str(error)
