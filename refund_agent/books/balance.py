"""An order's books: what the customer is owed for each reason.

`balance` is pure, and does not depend on the order of its rows. The gate, the tools, the reconciler
and every screen for staff call it. The ways in which its records may mislead are in `doubts`.
"""

from collections import Counter
from dataclasses import dataclass, replace

from refund_agent.books.changed import added_minor, raised_by
from refund_agent.books.doubts import doubts_about_order, doubts_about_request
from refund_agent.books.earlier import earlier_refunds, purpose_of
from refund_agent.books.items import RefundedUnits, Units
from refund_agent.core.changes import OrderChange, Swap, difference_of, exchanges_to_send
from refund_agent.core.effects import ACCEPTED
from refund_agent.core.goods import Count, Item, count_of
from refund_agent.core.grants import PROVED_REASONS, Doubt, Leg
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order, OrderRecords, Payment, Reason, Refund, oldest_first
from refund_agent.core.terms import Policy


@dataclass(frozen=True)
class Books:
    """One order's figures, in minor units, and the doubts about them."""

    records: OrderRecords
    legs: list[Leg]  # our legs on this order's payments, in any state
    unlisted: list[Leg]  # the legs that hold money and that no list of refunds shows yet
    captures: list[Payment]  # oldest first
    surplus: list[Payment]  # duplicate captures, which the order's total does not need
    lowered_by_edit: int  # how far an edit took the order's total below what was paid
    refunded: int  # including what is only reserved
    shop_only: int  # the part of `refunded` that the shop shows and the gateway does not
    owed: dict[Reason, int]  # has `returned`, `lost` and `edited` only if they are above zero
    left: dict[str, int]  # the unrefunded part of each capture, by payment id
    units: Units
    doubts: list[Doubt]
    raised: int = 0  # how much more our own changes have made the customer pay
    balance_due: int = 0  # the part of that which is unpaid

    @property
    def most_lowered(self) -> int:
        """How far edits and exchanges can have taken the total below what was paid."""
        return _most_lowered(self.records, self.raised)

    @property
    def captured(self) -> int:
        return _sum(self.captures)

    @property
    def proved_owed(self) -> int:
        return sum(self.owed.get(reason, 0) for reason in PROVED_REASONS)

    @property
    def refundable(self) -> int:
        """The most that can be refunded for any reason other than a proved duplicate."""
        if self.units.for_staff:
            return max(0, self.captured - self.refunded)
        return self.owed["customer_request"]

    def most_for(self, reason: Reason, items: list[Item]) -> int:
        """The amount of a new grant for this reason and these items."""
        if items:
            return min(self.refundable, self.units.price(reason, items).total_minor)
        is_whole = reason == "unshipped" or self.units.for_staff
        return self.refundable if is_whole else self.owed.get(reason, 0)

    def doubts_about(self, reason: Reason, items: list[Item]) -> list[Doubt]:
        """The order's doubts, and those that arise only once this refund is asked for."""
        return self.doubts + doubts_about_request(self, reason, items)

    def for_staff(self) -> "Books":
        """The books for a refund by staff, who may refund all that was captured and not yet
        refunded, whatever the reason.
        """
        return replace(self, units=replace(self.units, for_staff=True, unnamed_minor=0))

    @property
    def awaited(self) -> Count:
        """The units of our returns that have not arrived."""
        made = (change for change in self.records.changes if change.stage == "made")
        return count_of(swap for change in made for swap in change.awaited)

    def due_for(self, change: OrderChange) -> int:
        """The part of the balance that is this change's."""
        raised = raised_by(change, self.records.changes)
        return max(0, min(self.balance_due, raised - change.progress.paid_by_hand_minor))

    def exchanges_due(self) -> dict[str, list[Swap]]:
        """By change id, the units that have come back and whose exchange can be sent now."""
        return {
            change_id: swaps
            for change_id, swaps in self.units.exchanges_left().items()
            if not (self.waits_for_a_balance and difference_of(swaps) > 0)
        }

    @property
    def waits_for_a_balance(self) -> bool:
        """Whether we have to keep a dearer exchange back, because the shop would not."""
        return bool(self.balance_due) and not self.records.holds_unpaid_exchanges

    def for_credit(self) -> "Books":
        return replace(self, units=replace(self.units, for_credit=True))

    def format(self, amount_minor: int) -> str:
        return format_money(amount_minor, self.records.order.currency)


def balance(records: OrderRecords, legs: list[Leg], policy: Policy | None) -> Books:
    """Work out an order's books. Any of `legs` that belong to other orders are ignored.

    `policy` prices returns. Pass None only if there is no policy, or if nothing reads `owed`.
    """
    order, payments = records.order, records.payments_by_id()
    legs = [leg for leg in legs if leg.payment_id in payments or _is_by_hand_on(order, leg)]
    captures = oldest_first(p for p in records.payments if p.status == "captured")
    raises = [(one, n) for one in records.changes if (n := raised_by(one, records.changes))]
    raised = sum(amount for _, amount in raises)
    # A payment that came after a raise may be its balance, so it is never taken for a duplicate.
    first_raise = min((change.created_at for change, _ in raises), default=None)
    before = [
        p for p in captures if not (first_raise and p.captured_at) or p.captured_at < first_raise
    ]
    surplus = surplus_of(before, order.total_minor - raised, _most_lowered(records, raised))
    earlier = earlier_refunds(records, legs, surplus)
    listed, unlisted, shop_only = earlier.listed, earlier.unlisted, earlier.shop_only_minor
    order = _without_our_own_edits(order, earlier.taken, records.changes)
    units = Units(
        order,
        earlier.taken,
        unnamed_minor=0,
        return_fee_minor=_return_fee(records, policy),
        return_refunds_shipping=bool(policy and policy.return_refunds_shipping),
        changes=records.changes,
        drops=earlier.drops,
        variants={variant.variant_id: variant for variant in records.variants},
    )

    by_purpose = Counter({"unknown": shop_only})
    left = {payment.payment_id: payment.amount_minor for payment in captures}
    paid_back: list[Refund | Leg] = [*listed, *unlisted]
    for refund in paid_back:
        purpose = "edited" if _is_for_an_edit(refund, order) else purpose_of(refund, surplus)
        by_purpose[purpose] += refund.amount_minor
        if (payment := payments.get(refund.payment_id)) and payment.payment_id in left:
            left[payment.payment_id] = max(0, left[payment.payment_id] - refund.amount_minor)
    _take_from_other_tenders(left, captures, shop_only)
    # The price drop of a unit that an edit then removed has paid for that much of the edit.
    dropped = sum(units.dropped_on(line.line_id, line.removed) for line in order.lines)
    by_purpose.update(edited=dropped, other=-dropped)

    # A refund of unknown purpose counts against the duplicate first, then against an edit, and
    # then against the purchase, so that every refund counts exactly once.
    unrefunded = max(0, _sum(captures) - by_purpose.total())
    duplicate = _sum(surplus) - by_purpose["duplicate"] - by_purpose["unknown"]
    price_paid = min(order.total_minor, _sum(captures) - _sum(surplus))
    was_edited = any(line.removed for line in order.lines) or bool(difference_of(units.resends))
    was_edited = was_edited or bool(raised)
    lowered_by_edit = _sum(captures) - _sum(surplus) - price_paid if was_edited else 0
    edited = lowered_by_edit - by_purpose["edited"] + min(0, duplicate)
    purchase = max(0, price_paid - by_purpose["other"] + min(0, edited))
    owed: dict[Reason, int] = {
        "duplicate": min(unrefunded, max(0, duplicate)),
        "cancelled": purchase if order.status == "cancelled" else 0,
        "customer_request": purchase,
    }
    if edited > 0 and unrefunded > owed["duplicate"]:
        owed["edited"] = min(edited, unrefunded - owed["duplicate"])
    # Goodwill is paid on top of the goods' price, so it is not deducted from a later refund of the
    # goods.
    goodwill = sum(b.amount_minor for b in paid_back if b.reason == "goodwill" and not b.items)
    for_the_edit = sum(b.amount_minor for b in paid_back if b.items and _is_for_an_edit(b, order))
    for_items = max(0, earlier.for_items_minor - for_the_edit - dropped)
    overpaid_for_edits = min(raised, max(0, by_purpose["edited"] - lowered_by_edit))
    balance_due = min(raised, order.total_minor - price_paid + overpaid_for_edits)
    balance_due = max(0, balance_due - _called_off_minor(units))
    unnamed = price_paid - purchase - for_items - goodwill - overpaid_for_edits
    units = replace(units, unnamed_minor=max(0, unnamed))
    unclaimed = purchase - owed["cancelled"]  # so that no amount is proved owed for two reasons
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
        raised=raised,
        balance_due=balance_due if order.status != "cancelled" else 0,
    )
    doubts = doubts_about_order(
        books,
        for_duplicate_minor=by_purpose["duplicate"],
        unattributed_minor=by_purpose["unknown"] - shop_only,
        goodwill_minor=goodwill,
        price_paid_minor=price_paid,
    )
    return replace(books, doubts=doubts)


def over_refunded(books: Books) -> int:
    """By how much the gateway's refunds exceed what our reasons for refunding could justify."""
    order = books.records.order
    refunds = [refund for refund in books.records.refunds if refund.counts]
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
    else:  # we refunded only duplicates, so count only refunds with another stated reason
        stated = [refund for refund in refunds if refund.reason not in (None, "duplicate")]
        justified += min(price_paid, _sum(stated))
    justified = min(books.captured, justified + _sum([leg for leg in paid if leg.asked_by]))
    return max(repeated, _sum(refunds) - justified)


def _called_off_minor(units: Units) -> int:
    """What dearer exchanges would have cost, whose units were refunded instead."""
    left, called_off = units.exchanges_left(), 0
    for change in units.changes:
        unsent = exchanges_to_send(change, units.changes, "held", "made")
        called_off += max(0, difference_of(unsent))
        called_off -= max(0, difference_of(left.get(change.change_id, [])))
    return called_off


def _most_lowered(records: OrderRecords, raised: int) -> int:
    return max(0, records.order.removed_minor - added_minor(records.changes) + raised)


def _return_fee(records: OrderRecords, policy: Policy | None) -> int:
    """A return that we started keeps the fee that the customer was told, if that is lower."""
    returns = [one.effects for one in records.changes if one.effects.returns]
    told = [effects.fee_minor for effects in returns if effects.payout_minor]
    fee = policy.return_fee_minor(records.order.currency) if policy else 0
    return min(fee, max(told)) if told else fee


def _is_by_hand_on(order: Order, leg: Leg) -> bool:
    """Whether staff pay this leg by hand, for this order.

    Other legs follow their payment. But no gateway will ever list this one, so it stays with its
    order even if an import replaces the payment.
    """
    return leg.tender != "card" and leg.order_id == order.order_id


def _without_our_own_edits(
    order: Order, taken: list[RefundedUnits], changes: list[OrderChange]
) -> Order:
    """The order without the edits that only followed our own refunds.

    Staff remove a unit that we have refunded so that it does not ship. Counting that edit would
    make the unit owed a second time.
    """
    lines = {line.line_id: line for line in order.lines}
    for grant in (refund.grant for refund in taken if refund.grant):
        later = [
            one for one in changes if one.stage == "made" and one.created_at > grant.created_at
        ]
        by_agreement = count_of(removal for one in later for removal in one.effects.removals)
        for item in grant.to_stop:
            line, basis = lines.get(item.line_id), grant.lines_basis.get(item.line_id)
            kept = line.kept + by_agreement[item.line_id] if line else 0
            if line and basis and (removed_since := basis.quantity - kept) > 0:
                removed = max(0, line.removed - min(item.quantity, removed_since))
                lines[item.line_id] = line.model_copy(update={"removed": removed})
    unedited = order.model_copy(update={"lines": list(lines.values())})
    total_minor = order.total_minor + order.removed_minor - unedited.removed_minor
    return unedited.model_copy(update={"total_minor": total_minor})


def _is_for_an_edit(refund: Refund | Leg, order: Order) -> bool:
    """Whether a refund was for an edit: by its reason, or because it names only removed lines."""
    gone = {line.line_id for line in order.lines if not line.kept}
    if refund.reason == "price_drop":
        return False
    return refund.reason == "edited" or bool(refund.items and count_of(refund.items).keys() <= gone)


def surplus_of(captures: list[Payment], total: int, removed_minor: int = 0) -> list[Payment]:
    """The duplicate captures: repeats of an equal capture that fit within the amount paid above the
    total. Equal captures alone prove nothing, since the halves of a split payment are equal too.
    """
    overpaid = _sum(captures) - total if total > 0 else 0
    if overpaid <= removed_minor:  # an edit explains the whole overpayment
        return []
    charges_by_amount = Counter(payment.amount_minor for payment in captures)
    surplus = []
    # Try the largest first. Among equal captures prefer the latest card payment, which the gateway
    # can refund.
    latest_first = captures[::-1]
    for payment in sorted(latest_first, key=lambda p: (-p.amount_minor, p.tender != "card")):
        if charges_by_amount[payment.amount_minor] > 1 and 0 < payment.amount_minor <= overpaid:
            charges_by_amount[payment.amount_minor] -= 1
            overpaid -= payment.amount_minor
            surplus.append(payment)
    return surplus


def _take_from_other_tenders(left: dict[str, int], captures: list[Payment], amount: int) -> None:
    """Deduct a refund that only the shop shows from gift-card and manual payments.

    The gateway did not make that refund, so it is never deducted from a card payment.
    """
    for payment in captures:
        if payment.tender != "card":
            taken = min(amount, left[payment.payment_id])
            left[payment.payment_id] -= taken
            amount -= taken


def _sum(rows: list[Payment] | list[Refund] | list[Leg]) -> int:
    return sum(row.amount_minor for row in rows)
