"""An approver's decision: checking the form, sending the decision, and reporting its outcome."""

import asyncio
from contextlib import suppress
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, Response
from temporalio.service import RPCError

from refund_agent.core.approvals import Signal, Signed, approves, ruling_for
from refund_agent.core.effects import HOLDS_MONEY, State
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item
from refund_agent.core.grants import Grant, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_ops.desk import Desk
from refund_ops.partial_approval import PartialApproval, leaves_units_open, partial_approval_of
from refund_ops.typed import typed_units
from refund_ops.web import health
from refund_ops.web.access import known_run
from refund_ops.web.evidence import READ_SECONDS
from refund_ops.web.filters import addressed_to, run_path
from refund_ops.web.kept_forms import Typed
from refund_ops.web.pages import Field, Notice, ThisVisit, Visit

router = APIRouter()

RECEIPT_SECONDS = 6
SETTLE_SECONDS = 4  # usually enough for the next page to show the refund as sent
UNITS = "units:"  # starts the name of a line's field
_STOPPED = (State.DENIED, State.CANCELLED, State.EXPIRED, State.FAILED)


@router.post("/runs/{run_id:path}")
async def rule(
    visit: ThisVisit,
    run_id: str,
    signal: Annotated[Signal, Form()],
    messages_seen: Annotated[int, Form()],
    intent_id: Field = "",
    payment_id: Field = "",
    amount: Field = "",
    action_id: Field = "",
    digest: Field = "",
    note: Field = "",
    tell: Field = "",
    round: Annotated[int, Form()] = 1,
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """The request is named by the form, never looked up: the run may have moved on to another."""
    await known_run(visit.desk, run_id)
    page = run_path(run_id)
    if "edit" in visit.typed:
        return visit.go_back(page, Notice("warn", "Nothing has been sent."))
    shown: Json = {"intent_id": intent_id, "payment_id": payment_id, "amount": amount}
    if signal.endswith("_action"):
        shown = {"action_id": action_id, "digest": digest}
    try:
        # The gate would refuse this approval too, but only once a worker takes it.
        if approves(signal) and await visit.desk.count_messages(run_id) > messages_seen:
            raise BadInput(
                "The customer wrote again after you opened the page. Read it, then decide."
            )
        less = None
        if signal in ("approve_refund", "approve_less"):
            grant = await visit.desk.grant(run_id, intent_id)
            less = _typed_lowering(visit.typed, grant, signal)
            if less and grant.waiting:
                await _check_lowering(visit, grant, less)
                if not confirmed:
                    form = visit.typed | {"run_id": run_id}
                    return await visit.ask_to_confirm("/approve-less/confirm", _confirmation, form)
        signal, ruling = ruling_for(
            shown | {"round": round},
            approves(signal),
            visit.who.approver.name,
            note,
            visit.who.token,
            messages_seen,
            lower_to=less.lower_to if less else None,
            items=less.items if less else None,
            take_over=signal == "take_over",
            tell=tell,
        )
    except BadInput as error:
        return visit.go_back(page, Notice("warn", "Your decision was not sent.", str(error)))
    notice, is_done = await _send(visit.desk, run_id, signal, ruling)
    return visit.go_on(page, notice) if is_done else visit.go_back(page, notice)


@router.get("/approve-less/confirm")
async def confirm(visit: ThisVisit, form: str = "") -> Response:
    return await visit.show_confirmation(_confirmation, form)


async def _confirmation(visit: Visit, typed: Typed) -> Response:
    grant = await visit.desk.grant(typed["run_id"], typed["intent_id"])
    if not grant.waiting:
        notice = Notice("warn", "That request is no longer waiting.", "This changed nothing.")
        return visit.go_to(run_path(grant.run_id), notice)
    less = _typed_lowering(typed, grant, "approve_less")
    fields = typed | {"back": run_path(grant.run_id)}
    return await visit.show("confirm_less.html", grant=grant, less=less, fields=fields)


async def wait_for_outcome(desk: Desk, run_id: str, seconds: float) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(desk.watch(run_id), seconds)


def items_in(typed: Typed) -> list[Item]:
    """A line with no units typed is left out."""
    return [
        typed_units(key.removeprefix(UNITS), units)
        for key, units in typed.items()
        if key.startswith(UNITS) and units.strip() not in ("", "0")
    ]


def _typed_lowering(typed: Typed, grant: Grant, signal: Signal) -> PartialApproval | None:
    """Raises `BadInput` unless the fields agree with the button that was pressed."""
    names_units = any(key.startswith(UNITS) and units.strip() for key, units in typed.items())
    amount = typed.get("lower_to", "").strip() or None
    items = items_in(typed) if names_units else None
    if leaves_units_open(grant, amount, items):
        raise BadInput("Say which units that amount is for, then press “Approve less”.")
    less = partial_approval_of(grant, amount, items)
    if less and signal == "approve_refund":
        raise BadInput("You typed less than was asked for. Press “Approve less”, or clear it.")
    if not less and signal == "approve_less":
        raise BadInput("That is the whole request. Type a lower amount, or fewer units.")
    return less


async def _check_lowering(visit: Visit, grant: Grant, less: PartialApproval) -> None:
    approver = visit.who.approver
    if objection := await visit.desk.objection_to_approver(grant, approver, less.amount_minor):
        raise BadInput(addressed_to(objection, approver.name))
    await visit.desk.check_lowering(grant, less, READ_SECONDS)


async def _send(desk: Desk, run_id: str, signal: Signal, ruling: Signed) -> tuple[Notice, bool]:
    """Returns what to tell the approver, and whether they are finished with the form."""
    if not await health.temporal_answers(desk):
        why = "Temporal is not answering. Try again."
        return Notice("bad", "Your decision was not sent.", why), False
    try:
        receipt = await asyncio.wait_for(desk.rule(run_id, signal, ruling), RECEIPT_SECONDS)
    except (TimeoutError, RPCError) as error:
        if isinstance(error, RPCError) or not await health.temporal_answers(desk):
            why = "Temporal did not confirm it. If the request still waits, decide again."
            return Notice("warn", "Your decision may not have been sent.", why), False
        why = (
            f"It was sent, but no worker took it within {RECEIPT_SECONDS} seconds. Reload this "
            "page once a worker is running. `refund-agent up` starts one."
        )
        untaken = await desk.untaken_rulings([run_id])
        if untaken and (first := untaken[0].sender) != ruling.approver:
            why = f"{first} decided before you, so yours counts only if theirs does not. {why}"
        return Notice("warn", "Your decision has not counted yet.", why), True
    if receipt.counted:
        await wait_for_outcome(desk, run_id, SETTLE_SECONDS)
    decided = await _decided(desk, run_id, ruling)
    if decided and receipt.counted:
        return _counted(signal, decided), True
    if (
        decided
        and decided.by == ruling.approver
        and approves(signal) != (decided.state == State.REJECTED)
        and (signal != "take_over" or await _is_taken_over(desk, run_id))
    ):
        done = f"{'approved' if approves(signal) else 'rejected'} {decided.what}"
        return Notice("good", f"You had already {done}.", "Doing it again changed nothing."), True
    why = addressed_to(receipt.reason, ruling.approver)
    return Notice("bad", "Your decision did not count.", why), False


async def _is_taken_over(desk: Desk, run_id: str) -> bool:
    signals = (await desk.document(run_id)).signals
    return any(one.name == "take_over" and one.counted for one in signals)


class _Decided(NamedTuple):
    what: str
    state: State
    by: str | None
    detail: str
    by_hand: str | None = None  # the amount that the gateway cannot pay
    is_partly_paid: bool = False


def _counted(signal: Signal, decided: _Decided) -> Notice:
    if not approves(signal):
        own = "The ticket is yours, as a case." if signal == "take_over" else ""
        return Notice("good", f"You rejected {decided.what}, and it counted.", own)
    if decided.state in _STOPPED:
        outcome = "it failed" if decided.state == State.FAILED else "nothing was sent"
        if decided.is_partly_paid:
            outcome = "part of it was not paid"
        return Notice("bad", f"You approved {decided.what}, but {outcome}.", decided.detail)
    if decided.state == State.AWAITING_APPROVAL:
        return Notice("warn", "Nothing was sent, and it needs a new decision.", decided.detail)
    to_do = f"Now pay {decided.by_hand} by hand, and record it below." if decided.by_hand else ""
    return Notice("good", f"You approved {decided.what}, and it counted.", to_do)


async def _decided(desk: Desk, run_id: str, ruling: Signed) -> _Decided | None:
    """The refund or action that the ruling names, as the ledger has it now."""
    named, grants = ruling.subject[0], await desk.grants(run_id)
    for grant in grants:
        if first := next((leg for leg in grant.legs if leg.intent_id == named), None):
            less = next((g for g in grants if g.supersedes == grant.grant_id), None)
            legs = (
                less.legs if less else [x for x in grant.legs if x.decided_at == first.decided_at]
            )
            what = format_money(total_minor(legs), grant.currency)
            unpaid = total_minor([leg for leg in legs if leg.state == State.BY_HAND])
            by_hand = format_money(unpaid, grant.currency) if unpaid else None
            # A part that went wrong matters more than the parts that were paid.
            worst = next((leg for leg in legs if leg.state in _STOPPED), legs[0])
            is_partly_paid = worst.state in _STOPPED and any(x.state in HOLDS_MONEY for x in legs)
            return _Decided(
                what, worst.state, worst.approver, worst.detail, by_hand, is_partly_paid
            )
    for action in (await desk.document(run_id)).actions:
        if action.action_id == named:
            return _Decided(action.name, action.state, action.approver, action.detail)
    return None
