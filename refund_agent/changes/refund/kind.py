"""Refunding an order: planning the grant, telling the decider its outcome, and reconciling it."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from refund_agent.backends.shop import CheckedShop
from refund_agent.books.balance import Books, balance, over_refunded
from refund_agent.books.granting import PaymentShare, Request, Requester
from refund_agent.books.policy import decide, repeats
from refund_agent.books.views import books_view, whole_view
from refund_agent.changes import gate, photos
from refund_agent.changes.kind import Kind, OfferedChange, OfferMaker, ProposedChange, Runtime
from refund_agent.changes.moves import Hold, halt
from refund_agent.changes.refund import credit, paying, people
from refund_agent.changes.refund.form import GRANTS
from refund_agent.changes.refund.paying import OrderLook
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.actions import with_books
from refund_agent.core.approvals import StaffRequest
from refund_agent.core.arguments import RefundArguments
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import UNCONFIRMED, State, StepEvent
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.goods import Item
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.money import to_minor
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords
from refund_agent.core.terms import Policy
from refund_agent.core.transcript import Observation, observed
from refund_agent.ledger import cases, grant_store, order_changes
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import policy_inputs_of
from refund_agent.ledger.staff_refunds import capped_by, policy_of_ticket

log = logging.getLogger("refund_agent.activity")

READS_AT_ONCE = 8


class RefundOrder(Kind[Leg]):
    name = "refund"
    form = GRANTS
    changes_the_order = False  # so that what the run read of it earlier is out of date

    async def prepare_offer(self, runtime: Runtime, proposed: ProposedChange) -> OfferMaker:
        shop, records, wanted = await _read(runtime, proposed)

        async def make(
            db: Connection, run: Run, now: datetime, supposed: list[OrderChange]
        ) -> OfferedChange | None:
            assert proposed.terms.policy
            inputs = await policy_inputs_of(db, shop.account, records, now, run)
            decided = decide(wanted, proposed.terms.policy, inputs.supposing(*supposed), now)
            return credit.offer_of(decided, inputs) if isinstance(decided, Grant) else None

        return make

    async def request(self, runtime: Runtime, proposed: ProposedChange) -> Observation:
        shop, records, wanted = await _read(runtime, proposed)
        async with runtime.ledger.transaction() as db:
            policy = await policy_for(runtime, db, proposed)
            planner = _Planner(db, proposed, wanted, records, policy, verifies(runtime, proposed))
            planned = await gate.request(db, GRANTS, proposed, planner.plan)
        if isinstance(planned, Observation):
            return planned
        grant = Grant.of(planned)
        seen = grant_observation(grant, wanted.call_id, policy, datetime.now(UTC))
        if grant.denial:
            return await with_books_now(runtime, seen, shop, records, policy)
        return seen

    async def look(
        self, runtime: Runtime, plan: list[Leg], now: datetime
    ) -> OrderLook | Hold | None:
        return await paying.look_at_order(runtime, Grant.of(plan), now)

    async def outcome(self, runtime: Runtime, plan: list[Leg], call_id: str) -> Observation:
        terms, legs = await runtime.terms(plan[0].run_id), {leg.key: leg for leg in plan}
        assert terms.policy
        sent = [leg for leg in plan if leg.sends]
        for start in range(0, len(sent), READS_AT_ONCE):
            reads = [paying.read_back(runtime, leg) for leg in sent[start : start + READS_AT_ONCE]]
            legs |= {leg.key: leg for leg in await asyncio.gather(*reads)}
        grant = Grant.of(list(legs.values()))
        seen = grant_observation(grant, call_id, terms.policy, datetime.now(UTC), settled=True)

        # A request is often stopped because someone else refunded the order while it waited.
        was_stopped = grant.legs[0].state in (State.REJECTED, State.DENIED, State.EXPIRED)
        is_outdated = was_stopped or self.changes_the_order or await _was_overtaken(runtime, grant)
        if is_outdated:
            shop = runtime.backends.shop(grant.shop)
            with suppress(ToolError):
                records = await shop.reread(runtime.settings.tool_timeout_seconds, grant)
                return await with_books_now(runtime, seen, shop, records, terms.policy)
        return seen

    async def reconcile(self, runtime: Runtime, steps: list[Leg], counts: Counter[str]) -> None:
        for was in steps:
            leg = await paying.read_back(runtime, was)
            counts["refunds_checked"] += 1
            counts["refunds_settled"] += leg.state != was.state and leg.state not in UNCONFIRMED
            counts["still_unknown"] += leg.state in UNCONFIRMED
        if not (records := await _reread_if_possible(runtime, steps[0])):
            counts["unreadable"] += len(steps)
            return
        async with runtime.ledger.transaction() as db:
            counts["over_refunded"] += await _open_case_if_over_refunded(db, steps[0], records)


@dataclass(frozen=True)
class _Planner:
    """The order's records were read just before the lock. What another run has reserved or sent
    since then is in the ledger, so it counts."""

    db: Connection
    proposed: ProposedChange
    wanted: Request
    records: OrderRecords
    policy: Policy
    verify_approvers: bool

    async def plan(self, run: Run, now: datetime) -> list[Leg] | gate.Repeat[Leg] | Observation:
        db, wanted, account = self.db, self.wanted, self.wanted.account
        inputs = await policy_inputs_of(db, account, self.records, now, run)
        if isinstance(staff := self.proposed.transcript.staff, StaffRequest):
            requester = Requester(staff.approver, staff.amount_minor, staff.refunded_minor)
            requester = await people.requester_of(
                db, run, staff, requester, account, inputs, self.verify_approvers
            )
            wanted = replace(
                wanted,
                reason=staff.reason,
                items=staff.items,
                requester=requester,
                paid_to=staff.to,
            )
        if held := inputs.held_back():
            if repeats(wanted, held, self.policy, inputs) and not held.was_agreed:
                return gate.Repeat(held.legs)
            why = "The customer wrote again, and the run then asked for another refund."
            await gate.write(db, GRANTS, halt(held.to_pay, StepEvent.CANCELLED, why))
            inputs = await policy_inputs_of(db, account, self.records, now, run)

        decided = decide(wanted, self.policy, inputs, now)
        if isinstance(decided, Books):  # another run's refund came first
            covered = books_view(decided).with_any(already_refunding=True)
            return observed(wanted.call_id, "refund gate", covered.as_json())
        if not decided.denial:
            photos.ask_first_if_wanted(self.proposed, self.policy, inputs)
        if offer := credit.offer_of(decided, inputs):
            await gate.require_agreement(db, self.proposed, offer.terms)
        if wanted.paid_to == "store_credit":
            await order_changes.release_offered(db, run.run_id, wanted.call_id)
        return decided.legs


async def _read(
    runtime: Runtime, proposed: ProposedChange
) -> tuple[CheckedShop, OrderRecords, Request]:
    run, asked = proposed.run, proposed.arguments
    assert isinstance(asked, RefundArguments) and run.shop
    shop = runtime.backends.shop(run.shop)
    records = await shop.records(run.principal, asked.order_id)
    if asked.reason == "price_drop":
        line_ids = {item.line_id for item in asked.items or []}
        records = await shop.with_catalogue(run.principal, records, line_ids)
    can = await shop.abilities()
    wanted = Request(
        installation=runtime.ledger.installation,
        call_id=proposed.slot.call_id,
        account=shop.account,
        reason=asked.reason,
        part=_part(asked, records.order.currency),
        draft=proposed.is_draft,
        messages_seen=proposed.messages_seen,
        items=[Item(**dict(item)) for item in asked.items or []],
        can_cancel=can.cancel,
        can_stop_units=records.can_stop_units,
        paid_to=asked.to,
        can_issue_credit=can.store_credit,
    )
    return shop, records, wanted


def verifies(runtime: Runtime, proposed: ProposedChange) -> bool:
    return proposed.terms.verify_approvers or runtime.settings.verify_approvers


async def policy_for(runtime: Runtime, db: Connection, proposed: ProposedChange) -> Policy:
    """The run's own. Staff choose theirs, so it gets the cap of the customer's ticket."""
    run, policy = proposed.run, proposed.terms.policy
    assert policy and run.shop
    if not (staff := proposed.transcript.staff):
        return policy
    of_ticket = await policy_of_ticket(
        runtime.ledger, db, run.shop, run.customer_id, staff.case_id, runtime.todays_policy
    )
    return capped_by(policy, of_ticket.policy, verifies(runtime, proposed))


def _part(asked: RefundArguments, currency: str) -> PaymentShare | None:
    if asked.payment_id is None or asked.amount is None:
        return None
    try:
        return PaymentShare(asked.payment_id, to_minor(asked.amount, currency))
    except ValueError as error:
        raise ToolError(Code.INVALID_ARGUMENT, f"amount: {error}") from None


async def _was_overtaken(runtime: Runtime, grant: Grant) -> bool:
    """Whether more of the order's items were asked for while this grant waited."""
    if not (grant.items and grant.legs[0].needs_approval):
        return False
    async with runtime.ledger.reading() as db:
        legs = await grant_store.on_order(db, grant.account, grant.order_id)
    return any(leg.items and leg.created_at > grant.created_at for leg in legs)


async def with_books_now(
    runtime: Runtime, seen: Observation, shop: CheckedShop, records: OrderRecords, policy: Policy
) -> Observation:
    """Add the order's books, so that the reply rests on no older read. Its notes and its address
    are left out, because `erase` keeps the gate's observations."""
    async with runtime.ledger.reading() as db:
        ours = await grant_store.relevant_to(db, shop.account, records)
    books = whole_view(balance(records, ours, policy), shop.gateway.name).as_json()
    for row in (books["order"], *books["refunds"]):
        row["note"] = None
    books["order"].pop("address", None)
    return with_books(seen, books)


async def _reread_if_possible(runtime: Runtime, leg: Leg) -> OrderRecords | None:
    shop = runtime.backends.shop_as_it_was(*leg.account)
    try:
        return await shop.reread(runtime.settings.tool_timeout_seconds, leg) if shop else None
    except ToolError as error:
        log.warning("Cannot check %s: %s", leg.intent_id, error)
        return None


async def _open_case_if_over_refunded(db: Connection, leg: Leg, records: OrderRecords) -> bool:
    books = balance(records, await grant_store.relevant_to(db, leg.account, records), None)
    excess = over_refunded(books)
    subject = f"order {leg.order_id} of {leg.shop}, by {excess}"
    if not excess or await cases.was_raised(db, subject):
        return False
    detail = (
        f"Order {leg.order_id} has been refunded {books.format(excess)} "
        "more than the agent found it to be owed. Check its other refunds."
    )
    about = cases.About(leg.order_id)
    return await cases.raise_case(db, "over_refunded", leg.run_id, subject, detail, about)
