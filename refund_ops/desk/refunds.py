"""A person's refund: what it would do, worked out as the gate will, and the request for it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from refund_agent.books.balance import Books, balance
from refund_agent.books.granting import Request, Requester
from refund_agent.books.policy import decide
from refund_agent.changes.refund import people
from refund_agent.core.approvals import Approver, StaffRequest, objection_to_bare_name, signed
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item, PaidTo, count_of, items_of
from refund_agent.core.grants import COMPLAINTS, Grant, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.record import checked
from refund_agent.core.runs import Person, Run, RunRequest
from refund_agent.core.shop import Order, Principal, Reason
from refund_agent.core.terms import Policy
from refund_agent.core.wording import REASON_IN_WORDS
from refund_agent.ledger import (
    approvers,
    cases,
    runs,
    staff_refunds,
)
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import policy_inputs_of
from refund_agent.ledger.staff_refunds import capped_by, policy_of_ticket
from refund_agent.profiles import load_profile
from refund_agent.profiles.loading import profile_folders
from refund_ops.desk.orders import open_backends, records_for_staff, suggested_policy, todays_policy
from refund_ops.typed import typed_amount

if TYPE_CHECKING:
    from refund_ops.desk import Desk

_DENIALS_BY_LIMITS = ("no_limits", "over_cap")


@dataclass(frozen=True)
class RefundForm:
    """What a member of staff entered, on the command line or the page."""

    order_id: str
    by: str
    reason: Reason
    items: list[Item] = field(default_factory=list)
    amount: str | None = None
    case_id: int | None = None
    profile: str | None = None
    note: str | None = None
    token: str | None = field(default=None, repr=False)
    to: PaidTo = "original"


@dataclass(frozen=True)
class Preview:
    form: RefundForm
    grant: Grant  # what the gate would grant now
    books: Books
    profile: str
    language: str | None
    thread_id: str | None  # the case's conversation, where the customer will hear of the refund

    def request(self, request_id: str) -> RunRequest:
        """The run to start. The gate denies it if the order's refunds change after the preview."""
        form, grant, amount_minor = self.form, self.grant, total_minor(self.grant.legs)
        asked = checked(
            StaffRequest,
            request_id=request_id,
            profile=self.profile,
            approver=grant.asked_by,
            order_id=grant.order_id,
            reason=grant.reason,
            items=grant.items,
            amount_minor=amount_minor,
            refunded_minor=self.books.refunded,
            case_id=form.case_id,
            to=form.to,
            note=checked(Person, name=form.by, note=form.note or None).note,
        )
        what = f"{format_money(amount_minor, grant.currency)} on order {grant.order_id}"
        text = f"{asked.approver} asked for {what}, for {REASON_IN_WORDS[grant.reason]}."
        return checked(
            RunRequest,
            text=f"{text} {asked.note or ''}".strip(),
            customer_id=grant.customer_id,
            request_id=request_id,
            profile=self.profile,
            language=self.language,
            thread_id=self.thread_id,
            staff=signed(asked, "start_refund", form.token) if form.token else asked,
        )


async def preview(desk: Desk, form: RefundForm, seconds: float | None = None) -> Preview:
    """Raises `BadInput` with the reason if the gate would deny the refund."""
    async with open_backends(desk, form.order_id, seconds) as backends:
        shop = backends.shop(await backends.shop_name())
        records, can = await records_for_staff(shop, form.order_id), await shop.abilities()
        if form.reason == "price_drop":
            owner = Principal(customer_id=records.order.customer_id)
            records = await shop.with_catalogue(owner, records)
    order, now, verify = records.order, datetime.now(UTC), desk.settings.verify_approvers
    async with desk.ledger.reading() as db:
        approver = await registered_approver(db, form.by, form.token, verify)
        thread_id = None
        if form.case_id is not None:
            thread_id = (await _run_of_refundable_case(db, form.case_id, order)).thread_id
        of_ticket = await policy_of_ticket(
            desk.ledger,
            db,
            shop.name,
            order.customer_id,
            form.case_id,
            partial(todays_policy, desk),
        )
        suggested = await suggested_policy(desk, db, shop.name, order, form.case_id)
        language = await runs.language_of(db, suggested.ticket) if suggested.ticket else None
        profile = form.profile or suggested.profile
        chosen = policy_of_profile(desk, profile, "issue_refund").for_approvers(verify)
        policy = capped_by(chosen, of_ticket.policy, verify)
        inputs = await policy_inputs_of(db, shop.account, records, now)
        books = balance(records, inputs.order_legs, policy)
        items, amount = _wanted(form, books.for_credit() if form.to == "store_credit" else books)
        reason = form.reason
        is_whole = not items and amount == books.refundable and reason == "customer_request"
        if is_whole and order.lines and not order.has_shipped and order.status != "cancelled":
            reason = "unshipped"  # or it would be refunded, and still ship
        name = approver.name if approver else checked(Person, name=form.by).name
        requester = Requester(name, amount, books.refunded)
        if approver:
            requester = await people.within_their_limits(
                db, requester, approver, shop.account, inputs, verify
            )
    wanted = Request(
        installation="",
        call_id="",
        account=shop.account,
        reason=reason,
        items=items,
        can_cancel=can.cancel,
        can_stop_units=records.can_stop_units,
        requester=requester,
        paid_to=form.to,
        can_issue_credit=can.store_credit,
    )
    grant = decide(wanted, policy, inputs, now)
    assert isinstance(grant, Grant), "only the agent is told that others' refunds cover it"
    if grant.denial:
        why = grant.legs[0].verdict
        if grant.denial == "over_cap" and _cap(policy, order) != _cap(chosen, order):
            why += f" That is the ticket's own cap, which the profile {profile} cannot raise."
        elif grant.denial in _DENIALS_BY_LIMITS:
            why += f" Those are the profile {profile}'s limits."
        raise BadInput(why)
    return Preview(form, grant, books, profile, language, thread_id)


def policy_of_profile(desk: Desk, name: str, tool: str) -> Policy:
    folders = profile_folders(desk.settings.profiles)
    if name not in folders:
        raise BadInput(f"There is no profile {name} here. Check REFUND_AGENT_PROFILES.")
    profile = load_profile(folders[name])
    policy = profile.required_policy()
    if tool not in profile.fixed_tools:
        raise BadInput(f"The profile {name} has its own {tool}. Name another with --profile.")
    return policy


def _cap(policy: Policy, order: Order) -> str:
    limits = policy.limits[order.currency]
    return limits.staff_cap or limits.cap


async def registered_approver(
    db: Connection, name: str, token: str | None, verify: bool
) -> Approver | None:
    """None for someone who has only given a name."""
    if verify and not token:
        raise BadInput("Approvers are verified. Set REFUND_AGENT_APPROVER_TOKEN to your token.")
    if not token:
        if registered := await approvers.called(db, name):
            raise BadInput(objection_to_bare_name(registered))
        return None
    approver = await approvers.with_token(db, name, token)
    if not approver or approver.revoked_at:
        raise BadInput(f"That is not the token of a current approver called {name}.")
    return approver


async def _run_of_refundable_case(db: Connection, case_id: int, order: Order) -> Run:
    """The case's run. Raises `BadInput` if a refund of this order cannot close the case."""
    case = await cases.get(db, case_id)
    run = await runs.get(db, case.run_id)
    if objection := await staff_refunds.objection_to_case(db, case_id):
        raise BadInput(objection)
    if case.kind in cases.TO_RESOLVE:
        raise BadInput(f"Case {case_id} holds money. Resolve it, rather than refund again.")
    if not Principal(customer_id=run.customer_id).owns(order):
        raise BadInput(f"Case {case_id} is another customer's, not this order's.")
    if not case.may_be_about(order.order_id):
        raise BadInput(f"Case {case_id} is about money on order {case.order_id}.")
    return run


def _wanted(form: RefundForm, books: Books) -> tuple[list[Item], int]:
    """The items and the amount to refund. If the form has neither, they follow from its reason."""
    order, reason, items = books.records.order, form.reason, items_of(count_of(form.items))
    if form.amount is not None:
        if not (amount := typed_amount(form.amount, order.currency)):
            raise BadInput("The amount must be more than zero.")
        return items, amount
    if not items and reason in ("returned", "lost"):
        items = items_of(books.units.proved(reason))
    if items:  # ask for at least 1, so that the gate explains units that are used up
        return items, max(1, books.for_staff().most_for(reason, items))
    is_whole = reason in ("cancelled", "unshipped", "customer_request")
    if is_whole or (reason in COMPLAINTS and not order.lines):
        amount = books.refundable
    else:
        amount = books.owed.get(reason, 0)
    if not amount:
        why = f"The records show nothing due for {REASON_IN_WORDS[reason]}."
        raise BadInput(f"{why} Name the items, or an amount.")
    return [], amount
