"""Builds a grant, from a judged request or from a grant that an approver lowers. No I/O."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from refund_agent.books.balance import Books, balance
from refund_agent.books.changed import with_changes
from refund_agent.books.owed import DecidedRefund, still_owed
from refund_agent.core.account import Account
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import State
from refund_agent.core.goods import Item, PaidTo, count_of, items_of
from refund_agent.core.grants import (
    COMPLAINTS,
    ITEM_REASONS,
    Decision,
    Doubt,
    Grant,
    Leg,
    grant_id_of,
    grants_of,
    intent_id_of,
    total_minor,
)
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords, Reason
from refund_agent.core.terms import Policy

CUSTOMER_PERIOD = timedelta(days=30)


class PaymentShare(NamedTuple):
    """The amount to refund to one payment."""

    payment_id: str
    amount_minor: int


class Requester(NamedTuple):
    """A member of staff who starts a refund, and what the ledger allows them."""

    name: str
    amount_minor: int
    refunded_minor: int  # the order's refunded total when they looked at it
    objection: str | None = None  # set if they may not ask for a refund at all, and says why
    needs_another: str | None = None  # set if a second approver is needed, and says why


@dataclass(frozen=True)
class Request:
    """One call of `issue_refund` or `propose_refund`."""

    installation: str
    call_id: str
    account: Account
    reason: Reason
    part: PaymentShare | None = None  # None means all that is owed
    draft: bool = False  # record the verdict, and reserve nothing
    messages_seen: int = 0
    items: list[Item] = field(default_factory=list)
    can_cancel: bool = False  # whether the shop can cancel an order
    can_stop_units: bool = False  # whether the shop's refund also stops units from shipping
    requester: Requester | None = None
    paid_to: PaidTo = "original"
    can_issue_credit: bool = False  # otherwise staff issue store credit by hand
    up_to_minor: int | None = None  # what one edit calls for, where the order is owed more


class AutoApprovedLeg(NamedTuple):
    """A leg, or another change's value, that needed no approval."""

    intent_id: str
    order_id: str
    amount_minor: int


@dataclass(frozen=True)
class PolicyInputs:
    """Everything that policy needs to judge a run's refund on one order."""

    run_id: str
    received_at: datetime
    records: OrderRecords
    order_legs: list[Leg]
    run_legs: list[Leg]  # this run's legs, on any order
    auto_approved_today_minor: int = 0
    # This customer's legs within `CUSTOMER_PERIOD`.
    customers_auto_approved: list[AutoApprovedLeg] = field(default_factory=list)
    ledger_doubts: list[Doubt] = field(default_factory=list)  # doubts that only the ledger can show
    customers_changes: list[OrderChange] = field(default_factory=list)  # on any of their orders
    has_photo: bool = False  # the run was sent an image that could be read

    def without(self, legs: list[Leg]) -> "PolicyInputs":
        ids = {leg.intent_id for leg in legs}
        auto_approved = total_minor([leg for leg in legs if not leg.needs_approval])
        return replace(
            self,
            order_legs=[leg for leg in self.order_legs if leg.intent_id not in ids],
            run_legs=[leg for leg in self.run_legs if leg.intent_id not in ids],
            auto_approved_today_minor=self.auto_approved_today_minor - auto_approved,
            customers_auto_approved=[
                leg for leg in self.customers_auto_approved if leg.intent_id not in ids
            ],
        )

    def supposing(self, *made: OrderChange) -> "PolicyInputs":
        changes = [*self.customers_changes, *made]
        return replace(self, records=with_changes(self.records, changes), customers_changes=changes)

    def held_back(self) -> Grant | None:
        """The run's grant on this order that is approved but not sent.

        A run can make another call while it has such a grant only if a customer's message has held
        the grant back.
        """
        on_order = [leg for leg in self.run_legs if leg.order_id == self.records.order.order_id]
        unsent = [leg for leg in on_order if leg.state == State.APPROVED]
        return next(iter(grants_of(unsent)), None)


@dataclass(frozen=True)
class Ask:
    """A request as policy judges it: its reason, items and payments, resolved against the books."""

    reason: Reason
    items: list[Item]
    parts: list[PaymentShare]
    inputs: PolicyInputs  # without the legs that are being judged
    books: Books
    again: Grant | None = None  # set when an existing grant is judged again, before a send
    is_complaint: bool = False  # a complaint about the goods, even if paid under another reason
    # set when staff ask, but not when their grant is judged again
    requester: Requester | None = None
    paid_to: PaidTo = "original"

    @property
    def by_staff(self) -> bool:
        return self.books.units.for_staff

    @property
    def amount_minor(self) -> int:
        return sum(part.amount_minor for part in self.parts)

    @property
    def most_minor(self) -> int:
        if not (self.again and self.items):
            return self.books.most_for(self.reason, self.items)
        # The grant's shipping and fee are fixed. Later grants may have changed how each line's
        # price rounds, by one minor unit.
        grant, units = self.again, self.books.units.without(self.again.grant_id)
        odd_units = len(self.items)
        lines = sum(units.price(self.reason, self.items).lines_minor.values()) + odd_units
        most = lines + grant.shipping_minor - grant.fee_minor - units.offset_minor
        paid = total_minor(grant.legs) - self.amount_minor
        most += units.offset_minor if self.reason == "price_drop" else 0
        return max(0, min(most - paid, self.books.refundable))

    @cached_property
    def doubts(self) -> list[Doubt]:
        """The doubts about this request.

        Staff who start a refund are handling the conversation and name their own amount, so the
        doubts about those two things do not apply to them.
        """
        of_ledger = [d for d in self.inputs.ledger_doubts if self.reason in d.needs_person_for]
        if self.by_staff:
            return self.books.doubts + [d for d in of_ledger if d.code != "with_staff"]
        books = self.books
        if self.again:
            # The legs that this grant has already paid must not look like an earlier refund of the
            # same units.
            books = replace(books, units=books.units.without(self.again.grant_id))
        return books.doubts_about(self.reason, self.items) + of_ledger

    def needs_person_because_of(self, doubt: Doubt) -> bool:
        of_any_items = self.items and set(ITEM_REASONS) <= set(doubt.needs_person_for)
        return bool(of_any_items) or self.reason in doubt.needs_person_for


def ask_for(wanted: Request, policy: Policy, inputs: PolicyInputs) -> Ask:
    order = inputs.records.order
    books = balance(inputs.records, inputs.order_legs, policy)
    books = books.for_credit() if wanted.paid_to == "store_credit" else books
    reason, items, paid_to = wanted.reason, items_of(count_of(wanted.items)), wanted.paid_to
    if requester := wanted.requester:
        books = books.for_staff()
        parts = split(books, reason, requester.amount_minor)
        # put any excess on the last payment, so that it is denied and not silently trimmed
        if parts:
            others = sum(part.amount_minor for part in parts[:-1])
            parts[-1] = PaymentShare(parts[-1].payment_id, requester.amount_minor - others)
        return Ask(reason, items, parts, inputs, books, requester=requester, paid_to=paid_to)
    if reason in COMPLAINTS and not (order.lines or items):
        reason = "customer_request"
    elif policy.cancels_orders and _is_for_a_whole_unshipped_order(wanted, books):
        reason, items = "unshipped", []
    elif reason in ("returned", "lost") and not (items or wanted.part):
        items = items_of(books.units.proved(reason) or books.units.left_for(reason))
    most = books.most_for(reason, items)
    parts = (
        [wanted.part]
        if wanted.part
        else split(books, reason, min(most, wanted.up_to_minor or most))
    )
    is_complaint = wanted.reason in COMPLAINTS
    return Ask(reason, items, parts, inputs, books, is_complaint=is_complaint, paid_to=paid_to)


def _is_for_a_whole_unshipped_order(wanted: Request, books: Books) -> bool:
    order = books.records.order
    if wanted.reason != "customer_request" or not books.units.ordered:
        return False
    if order.has_shipped or order.status == "cancelled":
        return False
    if wanted.part:
        return wanted.part.amount_minor == books.owed["customer_request"]
    return not wanted.items or count_of(wanted.items) == books.units.left_for("customer_request")


def split(books: Books, reason: Reason, owed: int) -> list[PaymentShare]:
    """Split an amount that is owed for this reason among the payments that it should go back to."""
    duplicate_amounts = {duplicate.amount_minor for duplicate in books.surplus}
    duplicate_ids = {duplicate.payment_id for duplicate in books.surplus}
    needed = [payment for payment in books.captures if payment.payment_id not in duplicate_ids]
    if reason == "duplicate":
        refund_order = books.surplus + sorted(
            needed, key=lambda p: p.amount_minor not in duplicate_amounts
        )
    else:
        gift_cards = {p.payment_id for p in needed if p.tender == "gift_card"}
        gift_cards |= set(books.records.paid_back_first)
        refund_order = sorted(needed, key=lambda p: p.payment_id not in gift_cards) + books.surplus
    parts = []
    for payment in refund_order:
        if amount := min(owed, books.left[payment.payment_id]):
            parts.append(PaymentShare(payment.payment_id, amount))
            owed -= amount
    return parts


@dataclass(frozen=True)
class Verdict:
    why: str
    denial: str | None = None
    needs_approval: bool = False
    doubts: tuple[Doubt, ...] = ()
    has_new_doubt: bool = False  # a doubt that the grant's approver was not shown


def grant_for(wanted: Request, policy: Policy, ask: Ask, verdict: Verdict, now: datetime) -> Grant:
    records, ids = ask.books.records, (wanted.installation, ask.inputs.run_id, wanted.call_id)
    units = ask.books.units
    # Drop unknown line ids: they could hold any text, and a grant cannot be erased.
    items = [item for item in ask.items if item.line_id in units.lines]
    decision = Decision(
        grant_id=grant_id_of(*ids),
        run_id=ask.inputs.run_id,
        call_id=wanted.call_id,
        asked_by=ask.requester.name if ask.requester else None,
        shop=wanted.account.shop,
        customer_id=records.order.customer_id,
        order_id=records.order.order_id,
        currency=records.order.currency,
        reason=ask.reason,
        items=items,
        **vars(units.price(ask.reason, items)),
        **_how_goods_are_stopped(wanted, policy, ask, items),
        paid_to=wanted.paid_to,
        policy_version=policy.version,
        order_payments=[p.payment_id for p in records.payments if p.origin == "search"],
        denial=verdict.denial,
        owed_minor=ask.most_minor,
        doubts=ask.doubts,
        messages_seen=wanted.messages_seen,
        approval_lasts=timedelta(hours=policy.approval_hours),
        created_at=now,
    )
    parts, first = ask.parts, _first_state(ask, verdict, now)
    if verdict.denial:
        parts = [PaymentShare(parts[0].payment_id if parts else "", ask.amount_minor)]
    legs, known = [], records.payments_by_id()
    is_credit_by_hand = wanted.paid_to == "store_credit" and not wanted.can_issue_credit
    for position, part in enumerate(parts):
        # Drop an unknown payment id: it could hold any text, and the audit trail cannot be erased.
        payment = known.get(part.payment_id)
        leg = Leg(
            **dict(decision),
            **first,
            intent_id=intent_id_of(*ids, position),
            payment_id=payment.payment_id if payment else "",
            amount_minor=part.amount_minor,
            tender="gift_card" if is_credit_by_hand else payment.tender if payment else "card",
            gateway=wanted.account.gateway,
            mode=wanted.account.mode,
            needs_approval=verdict.needs_approval,
            verdict=verdict.why,
            expires_at=now + decision.approval_lasts,
        )
        legs.append(leg)
    after: Json = {"still_owed_minor": _owed_once_paid(ask, legs, policy)}
    if wanted.draft and not verdict.denial:
        after["state"] = State.DRAFT
    return Grant.of([leg.model_copy(update=after) for leg in legs])


def lowered(
    grant: Grant, lower_to: str | None, items: list[Item] | None, by: str, now: datetime
) -> Grant:
    """An approved grant for a lower amount or fewer items, with new idempotency keys.

    Raises `ValueError` with a message for the approver.
    """
    if len(grant.waiting) < len(grant.legs):
        raise ValueError("Part of the refund has been sent. Approve or reject the rest.")
    if grant.was_agreed:
        raise ValueError(
            "The customer agreed to exactly these terms. Approve them, or reject them."
        )
    changes, most = Json(), total_minor(grant.legs)
    if items and count_of(items) != count_of(grant.items):
        changes = _changes_for_fewer_items(grant, items_of(count_of(items)))
        most = min(most, grant.model_copy(update=changes).price_minor)
    amount = most if lower_to is None else to_minor(lower_to, grant.currency)
    if amount > most:
        raise ValueError(
            f"A refund can be lowered, and never raised above {format_money(most, grant.currency)}."
        )
    if amount <= 0:
        raise ValueError("That leaves nothing to refund. Reject the request instead.")
    if amount < most and grant.reason == "unshipped":
        raise ValueError(
            "The refund cancels the whole order, so with less the customer would get neither the "
            "goods nor all of their money. Approve all of it, or reject it."
        )
    if amount < most and changes.get("to_stop", grant.to_stop):
        raise ValueError(
            "The refund stops units that have not shipped, so it must pay their whole price. Drop "
            "the units that should still ship, or reject it."
        )

    # The old grant's id takes the installation's place in the hash. It is derived from the
    # installation, and makes the new keys differ from the old.
    ids = grant.grant_id, grant.run_id, grant.call_id
    changes |= {"grant_id": grant_id_of(*ids), "supersedes": grant.grant_id, "created_at": now}
    changes |= {"state": State.APPROVED, "detail": "An approver lowered the request to this."}
    changes |= {"approver": by, "decided_at": now}
    changes["expires_at"] = now + grant.approval_lasts
    legs = []
    for position, leg in enumerate(grant.legs):
        if share := min(amount, leg.amount_minor):
            own = {"intent_id": intent_id_of(*ids, position), "amount_minor": share}
            legs.append(leg.model_copy(update=changes | own))
            amount -= share
    return Grant.of(legs)


def _changes_for_fewer_items(grant: Grant, items: list[Item]) -> Json:
    asked, lines = count_of(grant.items), {}
    for item in items:
        if item.quantity > (units := asked[item.line_id]):
            named = ", ".join(f"{other.quantity} of {other.line_id}" for other in grant.items)
            raise ValueError(
                f"Items can be dropped, and never added. The request is for {named or 'no items'}."
            )
        basis = grant.lines_basis[item.line_id]
        dropped = basis.price_through(units) - basis.price_through(item.quantity)
        lines[item.line_id] = max(0, grant.lines_minor[item.line_id] - dropped)
    # With fewer items the grant no longer completes the order, so it refunds no shipping.
    changes: Json = {"items": items, "lines_minor": lines, "shipping_minor": 0}
    to_stop = items_of(count_of(grant.to_stop) & count_of(items))
    return changes | {"to_stop": to_stop, "stop_by_hand": grant.stop_by_hand and bool(to_stop)}


def _first_state(ask: Ask, verdict: Verdict, now: datetime) -> Json:
    if verdict.denial:
        return {"state": State.DENIED}
    if ask.requester and not ask.requester.needs_another:
        return {"state": State.APPROVED, "approver": ask.requester.name, "decided_at": now}
    return {"state": State.AWAITING_APPROVAL if verdict.needs_approval else State.APPROVED}


def _how_goods_are_stopped(wanted: Request, policy: Policy, ask: Ask, items: list[Item]) -> Json:
    """How the grant keeps refunded goods from shipping: by cancelling the order, by a refund that
    stops its own units, or else by a case for staff."""
    order, units = ask.books.records.order, ask.books.units
    if ask.reason == "price_drop":
        return {}
    if items:
        to_stop = items_of(units.unshipped_among(ask.reason, items))
        tenders = {payment.payment_id: payment.tender for payment in ask.books.captures}
        goes_through_the_shop = any(tenders.get(part.payment_id) == "card" for part in ask.parts)
        pays_in_full = ask.amount_minor >= ask.most_minor
        stops_itself = wanted.can_stop_units and goes_through_the_shop and pays_in_full
        labelled = count_of(items) & units.only_labelled
        return {
            "to_stop": to_stop,
            "stop_by_hand": bool(labelled or (to_stop and not stops_itself)),
        }

    purchase = ask.books.owed["customer_request"]
    is_called_off = ask.reason in ("unshipped", "cancelled")
    pays_for_the_goods = ask.amount_minor >= purchase - order.shipping_minor and purchase > 0
    if ask.reason in ("duplicate", "edited") or not (is_called_off or pays_for_the_goods):
        return {}
    nothing_shipped = not order.has_shipped and order.status != "cancelled"
    may_cancel = ask.reason == "unshipped" and policy.cancels_orders and wanted.can_cancel
    if nothing_shipped and may_cancel and ask.amount_minor >= purchase:
        return {"cancels_order": True}
    # An order with no lines may be for a service, so a customer's request alone stops nothing.
    is_whole_order = nothing_shipped and not order.lines and ask.reason != "customer_request"
    by_hand = bool(units.still_to_ship or units.only_labelled) or is_whole_order
    return {"to_stop": items_of(units.still_to_ship), "stop_by_hand": by_hand}


def _owed_once_paid(ask: Ask, legs: list[Leg], policy: Policy) -> int:
    """What the records prove owed, for any reason, once these legs are paid in full."""
    books = balance(ask.books.records, ask.inputs.order_legs + legs, policy)
    owed, rejected = dict(books.owed), []
    if ask.by_staff and legs[0].state != State.DENIED:
        # The person saw the order's rejected refunds, and chose not to pay them now. If they named
        # an amount and no items, they have also decided that no more is due for this reason.
        rejected = [DecidedRefund.of(leg) for leg in books.legs if leg.state == State.REJECTED]
        if not ask.items:
            owed[ask.reason] = 0
    return still_owed(owed, rejected).to_hand_over_minor
