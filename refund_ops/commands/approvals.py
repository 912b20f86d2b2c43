"""Deciding on refunds and actions."""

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
    from refund_ops.desk import Desk
    from refund_ops.partial_approval import PartialApproval

app = typer.Typer()
PANEL = "Approvals"
app.add_typer(people, name="approvers", rich_help_panel=PANEL)

READ_SECONDS = 10
Approver = Annotated[str, typer.Option(help=f"Your name. Your token comes from {TOKEN_VARIABLE}.")]
PrintSignal = Annotated[
    bool, typer.Option("--print-signal", help="Print the payload for the Temporal UI instead.")
]


@app.command(rich_help_panel=PANEL)
def approvals(as_json: AsJson = False) -> None:
    """List the refunds and actions that wait for a person."""
    from refund_ops.screens import moment, one_line, out, print_json, say, table
    from refund_ops.screens.run import arguments_of

    rows = at_desk(lambda desk: desk.approvals())
    if as_json or not rows:
        return print_json(rows) if as_json else say("No refund or action is waiting for approval.")
    refunds = [
        [
            r["run_id"],
            format_money(r["amount"], r["currency"]),
            r["order_id"],
            r["reason"],
            moment(r["expires_at"]),
        ]
        for r in rows
        if "intent_id" in r
    ]
    actions = [
        [r["run_id"], r["name"], one_line(arguments_of(r), 60), moment(r["expires_at"])]
        for r in rows
        if "action_id" in r
    ]
    if refunds:
        out.print(table(["Run", "Amount", "Order", "Reason", "Expires"], refunds))
    if actions:
        out.print(table(["Run", "Action", "Arguments", "Expires"], actions))
    return None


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
) -> None:
    """Show the evidence for a waiting refund or action, and approve it."""
    _rule(run_id, True, approver, note, not yes, print_signal, as_json, amount, item)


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
) -> None:
    """Reject a waiting refund or action."""
    _rule(run_id, False, approver, note, False, print_signal, as_json, take_over=take_over)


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
) -> None:
    from refund_agent.core.approvals import ruling_for
    from refund_agent.core.documents import Receipt
    from refund_ops.screens import warn
    from refund_ops.screens.run import show_action, show_request

    run = at_desk(lambda desk: desk.view(run_id))
    if not (pending := run["pending_approval"] or run["pending_action"]):
        state = run["status"] or run["state"]
        why = f"{run_id} has no refund waiting for approval, and no action: it is {state}."
        return report_receipt(as_json, run_id, Receipt(name="", counted=False, reason=why), "")
    shown, less = not (as_json or print_signal), None
    if run["pending_action"]:
        if amount is not None or items:
            raise BadInput("An action can only be approved or rejected as it is.")
        what, question = pending["name"], f"Carry out {pending['name']}?"
        if shown:
            show_action(run)
    else:
        grant = at_desk(lambda desk: desk.grant(run_id, pending["intent_id"]))
        if shown:
            show_request(run, at_desk(lambda desk: _books_now(desk, grant)))
        less = _less(grant, amount, items, may_ask=shown and ask_first)
        what = format_money(less.amount_minor if less else pending["amount"], pending["currency"])
        question = f"Refund only {what}?" if less else f"Refund {what}?"
    if ask_first and not print_signal:
        confirm(question, "The request is still waiting.")

    # An approver vouches only for the messages that they were shown.
    messages_seen = len(run["messages"]) if shown or not run["messages"] else None
    signal, ruling = ruling_for(
        pending,
        approving,
        approver,
        note,
        their_token(approver),
        messages_seen,
        lower_to=less.lower_to if less else None,
        items=less.items if less else None,
        take_over=take_over,
    )
    if print_signal:
        if less or take_over:
            warn(f"Send it as the signal {signal}.")
        return print(ruling.model_dump_json(exclude_none=True))
    receipt = at_desk(lambda desk: desk.rule(run_id, signal, ruling), needs_worker=True)
    done = "Approved" if approving else "Rejected"
    return report_receipt(as_json, run_id, receipt, f"{done} {what}, and it counted.")


def _less(
    grant: "Grant", amount: str | None, typed: list[str] | None, *, may_ask: bool
) -> "PartialApproval | None":
    """What the approver lowers the request to, if they do."""
    from refund_agent.core.text import printable
    from refund_ops.partial_approval import leaves_units_open, partial_approval_of
    from refund_ops.screens import warn
    from refund_ops.typed import typed_item, typed_units

    items = [typed_item(one) for one in typed] if typed else None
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


async def _books_now(desk: "Desk", grant: "Grant") -> "Books | str":
    """The books behind a request, or why they cannot be read."""
    try:
        return await desk.books_behind(grant, READ_SECONDS)
    except (BadInput, SetupError) as error:
        return str(error)
