"""An order's books: what it is owed for each reason, and why the records may mislead.

`balance` is pure, and the order of rows does not matter to it. The gate, the tools, the reconciler
and every screen for staff call it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import get_args

from refund_agent.books.earlier import earlier_refunds, purpose_of
from refund_agent.books.item_doubts import (
    doubts_about_delivery,
    doubts_about_items,
    estimated_price,
    settled_otherwise,
)
from refund_agent.books.items import RefundedUnits, Units
from refund_agent.core.effects import ACCEPTED
from refund_agent.core.goods import Item, count_of
from refund_agent.core.grants import (
    ITEM_REASONS,
    PROVED_REASONS,
    REASON_IN_WORDS,
    Doubt,
    Leg,
    Reason,
)
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order, OrderRecords, Payment, Refund, oldest_first
from refund_agent.core.terms import Policy

FAR_APART = timedelta(hours=24)
ANY_REASON: list[Reason] = list(get_args(Reason))
# An extra charge is owed whatever became of the goods, and an order that we stop ourselves was not
# settled another way.
_CAN_BE_SETTLED: list[Reason] = [r for r in ANY_REASON if r not in ("duplicate", "unshipped")]


@dataclass(frozen=True)
class Books:
    """Amounts are in minor units."""

    records: OrderRecords
    legs: list[Leg]  # ours on this order's payments, in any state
    unlisted: list[Leg]  # those that hold money and that no list of refunds shows yet
    captures: list[Payment]  # oldest first
    surplus: list[Payment]  # duplicate captures, which the order's total does not need
    lowered_by_edit: int  # how far an edit took the order's total below what was paid for it
    refunded: int  # or reserved
    shop_only: int  # of that, what the shop shows and the gateway does not
    owed: dict[Reason, int]  # `returned`, `lost` and `edited` only where something is
    left: dict[str, int]  # of each capture, by its id
    units: Units
    doubts: list[Doubt]

    @property
    def captured(self) -> int:
        return _sum(self.captures)

    @property
    def proved_owed(self) -> int:
        return sum(self.owed.get(reason, 0) for reason in PROVED_REASONS)

    @property
    def refundable(self) -> int:
        """The most that anything but a proved duplicate can come to."""
        if self.units.for_staff:
            return max(0, self.captured - self.refunded)
        return self.owed["customer_request"]

    def most_for(self, reason: Reason, items: list[Item]) -> int:
        """What a new grant for this would come to."""
        if items:
            return min(self.refundable, self.units.price(reason, items).total_minor)
        is_whole = reason == "unshipped" or self.units.for_staff
        return self.refundable if is_whole else self.owed.get(reason, 0)

    def doubts_about(self, reason: Reason, items: list[Item]) -> list[Doubt]:
        """The order's doubts, and those that arise only once this refund is asked for."""
        more = list(estimated_price(self.units, reason, count_of(items) & self.units.ordered))
        if reason in _CAN_BE_SETTLED:
            owed = self.most_for(reason, items)
            more += settled_otherwise(self.records, self.units, owed, _CAN_BE_SETTLED)
        raised = {doubt.code for doubt in self.doubts if reason in doubt.needs_person_for}
        return self.doubts + [doubt for doubt in more if doubt.code not in raised]

    def for_staff(self) -> "Books":
        """For them an order is owed its captures less its refunds, whatever the reason."""
        return replace(self, units=replace(self.units, for_staff=True, unnamed_minor=0))

    def format(self, amount_minor: int) -> str:
        return format_money(amount_minor, self.records.order.currency)


def balance(records: OrderRecords, legs: list[Leg], policy: Policy | None = None) -> Books:
    """`legs` may be of any order: those that do not bear on this one are passed over."""
    order, payments = records.order, records.payments_by_id()
    legs = [leg for leg in legs if leg.payment_id in payments or _is_by_hand_on(order, leg)]
    captures = oldest_first(p for p in records.payments if p.status == "captured")
    surplus = surplus_of(captures, order.total_minor, order.removed_minor)
    earlier = earlier_refunds(records, legs, surplus)
    listed, unlisted, shop_only = earlier.listed, earlier.unlisted, earlier.shop_only_minor
    order = _without_our_own_edits(order, earlier.taken)

    by_purpose = Counter({"unknown": shop_only})
    left = {payment.payment_id: payment.amount_minor for payment in captures}
    paid_back: list[Refund | Leg] = [*listed, *unlisted]
    for back in paid_back:
        purpose = "edited" if _is_for_an_edit(back, order) else purpose_of(back, surplus)
        by_purpose[purpose] += back.amount_minor
        if (payment := payments.get(back.payment_id)) and payment.payment_id in left:
            left[payment.payment_id] = max(0, left[payment.payment_id] - back.amount_minor)
    _take_from_other_tenders(left, captures, shop_only)

    # A refund of unknown purpose counts against the duplicate first, then against an edit, and
    # then against the purchase, so that every refund counts exactly once.
    kept = max(0, _sum(captures) - by_purpose.total())
    duplicate = _sum(surplus) - by_purpose["duplicate"] - by_purpose["unknown"]
    price_paid = min(order.total_minor, _sum(captures) - _sum(surplus))
    was_edited = any(line.removed for line in order.lines)
    lowered_by_edit = _sum(captures) - _sum(surplus) - price_paid if was_edited else 0
    edited = lowered_by_edit - by_purpose["edited"] + min(0, duplicate)
    purchase = max(0, price_paid - by_purpose["other"] + min(0, edited))
    owed: dict[Reason, int] = {
        "duplicate": min(kept, max(0, duplicate)),
        "cancelled": purchase if order.status == "cancelled" else 0,
        "customer_request": purchase,
    }
    if edited > 0 and kept > owed["duplicate"]:
        owed["edited"] = min(edited, kept - owed["duplicate"])
    # Goodwill is on top of what the goods cost, so it is not taken off a later refund of them.
    goodwill = sum(b.amount_minor for b in paid_back if b.reason == "goodwill" and not b.items)
    for_the_edit = sum(b.amount_minor for b in paid_back if b.items and _is_for_an_edit(b, order))
    for_items = max(0, earlier.for_items_minor - for_the_edit)
    units = Units(
        order,
        earlier.taken,
        unnamed_minor=max(0, price_paid - purchase - for_items - goodwill),
        return_fee_minor=policy.return_fee_minor(order.currency) if policy else 0,
        return_refunds_shipping=bool(policy and policy.return_refunds_shipping),
    )
    unclaimed = purchase - owed["cancelled"]  # so that what is proved adds up
    for reason in ("returned", "lost"):
        if amount := units.owed_minor(reason, unclaimed):
            owed[reason], unclaimed = amount, unclaimed - amount
    books = Books(
        records=records,
        legs=legs,
        unlisted=unlisted,
        captures=captures,
        surplus=surplus,
        lowered_by_edit=lowered_by_edit,
        refunded=by_purpose.total(),
        shop_only=shop_only,
        owed=owed,
        left=left,
        units=units,
        doubts=[],
    )
    doubts = [
        *_doubts_about_payments(books),
        *_doubts_about_refunds(books, by_purpose["duplicate"], by_purpose["unknown"] - shop_only),
        *_doubts_about_paying(books),
        *_doubts_about_what_is_proved(books, goodwill),
        *_gaps_in_the_picture(books),
        *(doubts_about_delivery(units) if purchase or not price_paid else []),
        *(doubts_about_items(units) if purchase else []),
    ]
    return replace(books, doubts=doubts)


def over_refunded(books: Books) -> int:
    """How far the gateway's refunds pass what our reasons for refunding could justify."""
    order, refunds = books.records.order, [one for one in books.records.refunds if one.counts]
    ours = [refund for refund in refunds if refund.intent_id]
    repeated = _sum(ours) - _sum(list({refund.intent_id: refund for refund in ours}.values()))
    paid = [leg for leg in books.legs if leg.state in ACCEPTED]
    reasons = {leg.reason for leg in paid}
    if not reasons:
        return repeated
    justified = _sum(books.surplus) + books.lowered_by_edit
    price_paid = min(order.total_minor, books.captured - justified)
    if reasons != {"duplicate"} or order.status == "cancelled":
        justified += price_paid
    else:  # only what was refunded for a stated reason of its own
        stated = [refund for refund in refunds if refund.reason not in (None, "duplicate")]
        justified += min(price_paid, _sum(stated))
    justified = min(books.captured, justified + _sum([leg for leg in paid if leg.asked_by]))
    return max(repeated, _sum(refunds) - justified)


def _is_by_hand_on(order: Order, leg: Leg) -> bool:
    """A reservation follows its payment. But no gateway will ever list what staff pay by hand, so
    that stays with its order, even when an import replaces the payment."""
    return leg.tender != "card" and leg.order_id == order.order_id


def _without_our_own_edits(order: Order, taken: list[RefundedUnits]) -> Order:
    """Staff take a unit off the order after we have refunded it, so that it does not ship. That
    unit is refunded already, so the books leave it on the order, and nothing is owed for it."""
    lines = {line.line_id: line for line in order.lines}
    for grant in (one.grant for one in taken if one.grant):
        for item in grant.to_stop:
            line, basis = lines.get(item.line_id), grant.lines_basis.get(item.line_id)
            if line and basis and (removed_since := basis.quantity - line.kept) > 0:
                removed = max(0, line.removed - min(item.quantity, removed_since))
                lines[item.line_id] = line.model_copy(update={"removed": removed})
    unedited = order.model_copy(update={"lines": list(lines.values())})
    total_minor = order.total_minor + order.removed_minor - unedited.removed_minor
    return unedited.model_copy(update={"total_minor": total_minor})


def _is_for_an_edit(back: Refund | Leg, order: Order) -> bool:
    """By its reason, or because it names only lines that are no longer on the order."""
    gone = {line.line_id for line in order.lines if not line.kept}
    return back.reason == "edited" or bool(back.items and count_of(back.items).keys() <= gone)


def surplus_of(captures: list[Payment], total: int, removed_minor: int = 0) -> list[Payment]:
    """The duplicate captures that fit in what was taken above the total. Equal captures alone
    prove nothing, as the halves of a split payment are equal too."""
    room = _sum(captures) - total if total > 0 else 0
    if room <= removed_minor:  # an edit explains all of it
        return []
    spare = Counter(payment.amount_minor for payment in captures)
    surplus = []
    # The largest first. Of equal ones the latest card, which the gateway can pay.
    latest_first = captures[::-1]
    for payment in sorted(latest_first, key=lambda p: (-p.amount_minor, p.tender != "card")):
        if spare[payment.amount_minor] > 1 and 0 < payment.amount_minor <= room:
            spare[payment.amount_minor] -= 1
            room -= payment.amount_minor
            surplus.append(payment)
    return surplus


def _take_from_other_tenders(left: dict[str, int], captures: list[Payment], amount: int) -> None:
    """What the gateway did not pay back is never booked to one of its payments."""
    for payment in captures:
        if payment.tender != "card":
            taken = min(amount, left[payment.payment_id])
            left[payment.payment_id] -= taken
            amount -= taken


def _sum(rows: list[Payment] | list[Refund] | list[Leg]) -> int:
    return sum(row.amount_minor for row in rows)


def _doubts_about_payments(books: Books) -> Iterator[Doubt]:
    records, order = books.records, books.records.order
    if strangers := oldest_first(p for p in records.not_theirs if p.status != "failed"):
        yield _needs_person(
            "not_theirs",
            f"Left out: {_named(strangers)}. The order's number is on it, but its payer or its "
            "description points elsewhere.",
        )
    elif len({p.payer for p in books.captures if p.payer and p.joined_by_number}) > 1:
        yield _needs_person(
            "not_theirs",
            f"More than one address paid {_named(books.captures)}, and nothing shows which is "
            "this customer's.",
        )
    elif unmatched := [p for p in books.captures if p.payment_id in records.unmatched_payments]:
        recorded = books.captured - _sum(unmatched)
        yield _needs_person(
            "not_theirs",
            f"Only the order's number ties {_named(unmatched)} to this customer, and another site "
            f"may use the same number. If it is theirs, they paid {books.format(books.captured)}. "
            f"If not, they paid {books.format(recorded)}.",
        )
    if why := _why_unbalanced(books):
        yield _needs_person("unbalanced", why)
    if "old_export" in {order.origin, *(payment.origin for payment in records.payments)}:
        yield _needs_person(
            "old_import",
            "Version 0.1.0 imported this order, and kept no payer, tender or fulfilment. "
            "Import the exports again.",
        )


def _why_unbalanced(books: Books) -> str | None:
    order, payments = books.records.order, books.records.payments
    total = books.format(order.total_minor)
    if not books.captures:
        attempts = {payment.status for payment in payments}
        never_paid = (
            order.status == "pending"
            or order.outstanding_balance_minor >= order.total_minor
            or attempts & {"authorized", "pending"}
            or (attempts and order.status == "cancelled")
        )
        return None if never_paid else f"The order comes to {total}, and no payment is recorded."
    if other := {payment.currency for payment in books.captures} - {order.currency}:
        return f"The order is in {order.currency}, and a payment in {min(other)}."
    difference = books.captured - _sum(books.surplus) - order.total_minor
    edited_lines = sum(1 for line in order.lines if line.removed)  # each may be rounded up
    if not 0 <= difference <= order.removed_minor + edited_lines:
        taken = f"{books.format(books.captured)} was captured"
        if books.surplus:
            taken += f", {books.format(_sum(books.surplus))} of it twice"
        gap = f"{books.format(abs(difference))} too {'much' if difference > 0 else 'little'}"
        return f"The order comes to {total}, and {taken}: that leaves {gap}."
    if order.outstanding_balance_minor:
        unpaid = books.format(order.outstanding_balance_minor)
        return f"The payments come to {total}, but the shop shows {unpaid} as outstanding."
    if order.other_tender and all(payment.tender == "card" for payment in books.captures):
        return f"The gateway took all of {total}, though the shop names another tender for it."
    inferred = [payment for payment in books.captures if payment.origin == "stand_in"]
    if inferred and len(books.captures) > 1:
        rest = books.format(_sum(inferred))
        return f"No payment is recorded for {rest} of {total}. Another tender is assumed for it."
    return None


def _doubts_about_refunds(books: Books, for_duplicate: int, unknown: int) -> Iterator[Doubt]:
    if books.shop_only and books.refunded - books.shop_only < books.captured:
        shown = f"The shop shows {books.format(books.shop_only)} as refunded"
        if any(leg.state in ACCEPTED for leg in books.legs):
            yield _may_be_short(
                "books_differ",
                f"{shown}, and not how. It counts on top of the agent's refunds; if it is the "
                "shop's record of one of them, so much more is owed.",
            )
        elif books.captured < books.records.order.total_minor:
            yield _may_be_short(
                "books_differ",
                f"{shown} that the gateway does not. It counts; if it went to a tender that is not "
                "recorded, so much more is owed.",
            )
        else:
            yield _needs_person(
                "books_differ",
                f"{shown} that the gateway does not, as with store credit. It counts as paid back.",
            )
    # A cancelled order is owed all that is left, whatever an earlier refund was for.
    otherwise = _sum(books.surplus) - for_duplicate
    if unknown and otherwise > 0 and books.records.order.status != "cancelled":
        yield _needs_person(
            "unattributed_refund",
            f"{books.format(unknown)} was refunded for no recorded reason. Counting it, the "
            f"duplicate is owed {books.format(books.owed['duplicate'])}; if it was for something "
            f"else, {books.format(otherwise)}.",
        )
    if released := [r for r in books.records.refunds if r.counts and r.may_be_released_hold]:
        yield _may_be_short(
            "unattributed_refund",
            f"A refund of {books.format(_sum(released))} equals the part of a payment that was "
            "never captured. It counts; if it only released that hold, so much more is owed.",
        )


def _doubts_about_paying(books: Books) -> Iterator[Doubt]:
    """These change no figure, so they matter only to a refund."""
    order, owed = books.records.order, books.owed

    def doubt(code: str, detail: str, *reasons: Reason) -> Doubt:
        return Doubt(code=code, detail=detail, needs_person_for=list(reasons), hand_over="no")

    for amount in sorted({twin.amount_minor for twin in books.surplus if owed["duplicate"]}):
        times = [p.captured_at for p in books.captures if p.amount_minor == amount]
        if times[0] and times[-1] and times[-1] - times[0] > FAR_APART:
            yield doubt(
                "far_apart",
                f"The {len(times)} charges of {books.format(amount)} run from {times[0]:%d %b %Y} "
                f"to {times[-1]:%d %b %Y}, so they may be renewals or instalments.",
                "duplicate",
            )
    if order.has_shipped and owed["cancelled"]:
        yield doubt(
            "shipped",
            "The order was cancelled after goods left, so the customer may have both them and "
            f"{books.format(owed['cancelled'])}.",
            "cancelled",
            "customer_request",
            "unshipped",
            "returned",
            "lost",
        )
    for why in books.records.unclear_returns if owed["customer_request"] else []:
        yield doubt("return_terms", why, "returned")
    if (passed_on := [p for p in books.captures if p.marketplace]) and any(owed.values()):
        yield doubt(
            "marketplace",
            f"A seller was passed {_named(passed_on)}, so a refund would come out of the "
            "platform's own money.",
            *ANY_REASON,
        )


def _doubts_about_what_is_proved(books: Books, goodwill_minor: int) -> Iterator[Doubt]:
    """The records prove money owed for goods, but the customer may have had it another way."""
    units = books.units
    due = {r: books.owed[r] for r in PROVED_REASONS if r != "duplicate" and books.owed.get(r)}
    if not due:
        return
    if not any(leg.cancels_order for leg in books.legs):
        yield from settled_otherwise(books.records, units, sum(due.values()), _CAN_BE_SETTLED)
    for reason, owed in due.items() if goodwill_minor else []:
        prices = [units.price(reason, [Item(line_id=key, quantity=1)]) for key in units.lines]
        cheapest = min([owed, *filter(None, (price.total_minor for price in prices))])
        if reason != "cancelled" and goodwill_minor >= cheapest:
            yield Doubt(
                code="same_units",
                detail=f"Staff refunded {books.format(goodwill_minor)} as goodwill. If that was "
                f"for {REASON_IN_WORDS[reason]}, {books.format(max(0, owed - goodwill_minor))} is "
                f"owed. If not, {books.format(owed)} is.",
                needs_person_for=[reason],
            )
    if "edited" in due and books.lowered_by_edit in (p.amount_minor for p in books.captures[1:]):
        yield Doubt(
            code="unbalanced",
            detail=f"The {books.format(books.lowered_by_edit)} paid above the edited total "
            "is also one whole payment. It may be owed for the edit, or be for something else.",
            needs_person_for=["edited"],
        )
    edited_lines = {line.line_id for line in units.order.lines if line.removed}
    by_others = [one for one in units.taken if not one.grant and one.reason not in ITEM_REASONS]
    on_edited_line = any(item.line_id in edited_lines for one in by_others for item in one.items)
    if "edited" in due and (units.unnamed_minor or on_edited_line):
        yield Doubt(
            code="unattributed_refund",
            detail="An earlier refund may have been for the units that were removed. If it was "
            f"not, {books.format(due['edited'])} is owed for them.",
            needs_person_for=["edited"],
        )


def _gaps_in_the_picture(books: Books) -> Iterator[Doubt]:
    """None of these makes a proved refund wrong. Each makes "nothing is owed" unsafe to say."""
    records = books.records
    if pending := oldest_first(p for p in records.payments if p.status == "pending"):
        detail = f"Still settling: {_named(pending)}. That money may yet arrive."
        yield Doubt(code="unsettled", detail=detail, hand_over="always")

    gaps = {}
    if any(p.origin == "stand_in" and p.status != "voided" for p in records.payments):
        gaps["not_searched"] = "Only the shop's export shows how this order was paid"
    elif not records.searched:
        gaps["not_searched"] = "The search for payments that the shop did not record cannot be made"
    if records.twin_orders and not books.surplus:
        gaps["twin_order"] = (
            f"Order {min(records.twin_orders)} was placed within an hour of this one, also for "
            f"{books.format(records.order.total_minor)}"
        )
    for code, gap in gaps.items():
        # With money going back, the ticket is likely about that, and not about a second order.
        refunded = books.refunded if code == "twin_order" else 0 < books.captured <= books.refunded
        explained = books.surplus or refunded
        detail = f"{gap}, so the customer may have paid twice without this order showing it."
        yield Doubt(code=code, detail=detail, hand_over="no" if explained else "unless_decided")


def _needs_person(code: str, detail: str) -> Doubt:
    return Doubt(code=code, detail=detail, needs_person_for=ANY_REASON)


def _may_be_short(code: str, detail: str) -> Doubt:
    return Doubt(code=code, detail=detail, needs_person_for=ANY_REASON, hand_over="always")


def _named(payments: list[Payment]) -> str:
    names = [f"{p.payment_id} ({format_money(p.amount_minor, p.currency)})" for p in payments[:3]]
    more = f" and {len(payments) - 3} more" if len(payments) > 3 else ""
    return ("payment " if len(payments) == 1 else "payments ") + ", ".join(names) + more
