"""The doubts about an order: the named ways in which its records may mislead.

`balance` works out the figures, and then asks here for the doubts. A doubt changes no figure. It
decides whether a refund needs an approver, and whether the run is handed over. The doubts
about lines, parcels and returns are in `item_doubts`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, get_args

from refund_agent.books.item_doubts import (
    doubts_about_delivery,
    doubts_about_items,
    estimated_price,
    settled_otherwise,
)
from refund_agent.core.effects import ACCEPTED
from refund_agent.core.goods import Count, Item, count_of
from refund_agent.core.grants import ITEM_REASONS, PROVED_REASONS, Doubt
from refund_agent.core.money import format_money
from refund_agent.core.shop import Payment, Reason, Refund, oldest_first
from refund_agent.core.wording import REASON_IN_WORDS

if TYPE_CHECKING:
    from refund_agent.books.balance import Books

FAR_APART = timedelta(hours=24)
ANY_REASON: list[Reason] = list(get_args(Reason))
# The reasons for which the shop may have compensated the customer another way. A duplicate charge
# is owed whatever became of the goods, and an order that we stop ourselves has no such history.
_CAN_BE_SETTLED: list[Reason] = [r for r in ANY_REASON if r not in ("duplicate", "unshipped")]


def doubts_about_order(
    books: Books,
    *,
    for_duplicate_minor: int,
    unattributed_minor: int,
    goodwill_minor: int,
    price_paid_minor: int,
) -> list[Doubt]:
    """The first three amounts are the order's earlier refunds, by what they were for."""
    purchase = books.owed["customer_request"]
    return [
        *_doubts_about_payments(books),
        *_doubts_about_refunds(books, for_duplicate_minor, unattributed_minor),
        *_doubts_about_refunding(books),
        *_doubts_about_what_is_proved(books, goodwill_minor),
        *_doubts_about_missing_records(books),
        *_doubts_about_our_changes(books),
        *(doubts_about_delivery(books.units) if purchase or not price_paid_minor else []),
        *(doubts_about_items(books.units) if purchase else []),
    ]


def doubts_about_request(books: Books, reason: Reason, items: list[Item]) -> list[Doubt]:
    """The doubts that arise only once this refund is asked for."""
    more = list(estimated_price(books.units, reason, count_of(items) & books.units.ordered))
    more += _sent_again(books, reason, count_of(items) if items else books.units.ordered)
    if (
        books.units.for_credit
        and reason == "returned"
        and count_of(items) - books.units.proved(reason)
    ):
        detail = "Units of that line were refunded before, and may be those that came back."
        more.append(Doubt(code="same_units", detail=detail, needs_person_for=["returned"]))
    if reason in _CAN_BE_SETTLED:
        owed = books.most_for(reason, items)
        more += settled_otherwise(books.records, books.units, owed, _CAN_BE_SETTLED)
    raised = {doubt.code for doubt in books.doubts if reason in doubt.needs_person_for}
    return [doubt for doubt in more if doubt.code not in raised]


def _doubts_about_our_changes(books: Books) -> Iterator[Doubt]:
    if books.balance_due:
        yield Doubt(
            code="balance_due",
            detail=f"A change raised the order's total, and {books.format(books.balance_due)} of "
            "it is unpaid. A refund at the new price would pay back money that never came.",
            needs_person_for=[*ITEM_REASONS, "customer_request", "price_drop"],
            hand_over="no",
        )
    if any(change.progress.came_late for change in books.records.changes):
        yield Doubt(
            code="late_return",
            detail="A return arrived after it had lapsed. The shop may still accept it, or not.",
            needs_person_for=["returned"],
            hand_over="no",
        )


def _sent_again(books: Books, reason: Reason, wanted: Count) -> Iterator[Doubt]:
    """A unit's replacement takes its place, and only a person can tell which is meant."""
    units = books.units
    made_good = units.sent_again + (units.being_made_good if reason == "cancelled" else Counter())
    if reason not in ("duplicate", "edited") and (lines := wanted & made_good):
        yield Doubt(
            code="sent_again",
            detail=f"Line {min(lines)} has been replaced, exchanged or returned. If this is about "
            "the units that were first sent, they have been made good. If it is about the new "
            "ones, they have not.",
            needs_person_for=[reason],
        )


def _doubts_about_payments(books: Books) -> Iterator[Doubt]:
    records, order = books.records, books.records.order
    if not_theirs := oldest_first(p for p in records.not_theirs if p.status != "failed"):
        yield _needs_person(
            "not_theirs",
            f"Left out: {_list_payments(not_theirs)}. It has the order's number, but its payer "
            "or its description suggests another order.",
        )
    elif len({p.payer for p in books.captures if p.payer and p.joined_by_number}) > 1:
        yield _needs_person(
            "not_theirs",
            f"More than one address paid {_list_payments(books.captures)}, and nothing shows "
            "which is this customer's.",
        )
    elif unmatched := [p for p in books.captures if p.payment_id in records.unmatched_payments]:
        recorded = books.captured - _sum(unmatched)
        yield _needs_person(
            "not_theirs",
            f"Only the order's number ties {_list_payments(unmatched)} to this customer, and "
            "another site may use the same number. If it is theirs, they paid "
            f"{books.format(books.captured)}. If not, they paid {books.format(recorded)}.",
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
    if not -books.raised <= difference <= books.most_lowered + edited_lines:
        taken = f"{books.format(books.captured)} was captured"
        if books.surplus:
            taken += f", {books.format(_sum(books.surplus))} of it twice"
        gap = f"{books.format(abs(difference))} too {'much' if difference > 0 else 'little'}"
        return f"The order comes to {total}, and {taken}: that leaves {gap}."
    if order.outstanding_balance_minor > books.raised:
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
            yield _may_be_owed_more(
                "books_differ",
                f"{shown}, without saying how. We counted it on top of the agent's refunds. If it "
                "is the shop's record of one of those refunds, that amount is still owed.",
            )
        elif books.captured < books.records.order.total_minor:
            yield _may_be_owed_more(
                "books_differ",
                f"{shown} that the gateway does not. We counted it as a refund. If it went to a "
                "tender that is not recorded, that amount is still owed.",
            )
        else:
            yield _needs_person(
                "books_differ",
                f"{shown} that the gateway does not, as happens with store credit. We counted it "
                "as a refund.",
            )
    # A cancelled order is owed all that is left, whatever an earlier refund was for.
    owed_if_unrelated = _sum(books.surplus) - for_duplicate
    if unknown and owed_if_unrelated > 0 and books.records.order.status != "cancelled":
        yield _needs_person(
            "unattributed_refund",
            f"{books.format(unknown)} was refunded for no recorded reason. If it was for the "
            f"duplicate charge, {books.format(books.owed['duplicate'])} is still owed. If it was "
            f"for something else, {books.format(owed_if_unrelated)} is.",
        )
    if released := [r for r in books.records.refunds if r.counts and r.may_be_released_hold]:
        yield _may_be_owed_more(
            "unattributed_refund",
            f"A refund of {books.format(_sum(released))} equals the part of a payment that was "
            "never captured. We counted it as a refund. If it only released a hold, that amount is "
            "still owed.",
        )


def _doubts_about_refunding(books: Books) -> Iterator[Doubt]:
    """Doubts that matter only when a refund is asked for, and so never cause a hand-over."""
    order, owed = books.records.order, books.owed

    def doubt(code: str, detail: str, *reasons: Reason) -> Doubt:
        return Doubt(code=code, detail=detail, needs_person_for=list(reasons), hand_over="no")

    for amount in sorted({extra.amount_minor for extra in books.surplus if owed["duplicate"]}):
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
            "The order was cancelled after goods left, so the customer may have both the goods and "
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
            f"The money of {_list_payments(passed_on)} was passed on to a seller, so a refund "
            "would come out of the platform's own money.",
            *ANY_REASON,
        )


def _doubts_about_what_is_proved(books: Books, goodwill_minor: int) -> Iterator[Doubt]:
    """The records prove that money is owed for goods, but the customer may already have been
    compensated.
    """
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
    by_others = [
        refund for refund in units.taken if not refund.grant and refund.reason not in ITEM_REASONS
    ]
    on_edited_line = any(
        item.line_id in edited_lines for refund in by_others for item in refund.items
    )
    if "edited" in due and (units.unnamed_minor or on_edited_line):
        yield Doubt(
            code="unattributed_refund",
            detail="An earlier refund may have been for the units that were removed. If it was "
            f"not, {books.format(due['edited'])} is owed for them.",
            needs_person_for=["edited"],
        )


def _doubts_about_missing_records(books: Books) -> Iterator[Doubt]:
    """These make no proved refund wrong, but they make "nothing is owed" unsafe to say."""
    records = books.records
    if pending := oldest_first(p for p in records.payments if p.status == "pending"):
        detail = f"Still settling: {_list_payments(pending)}. That money may yet arrive."
        yield Doubt(code="unsettled", detail=detail, hand_over="always")

    gaps = {}
    if any(p.origin == "stand_in" and p.status != "voided" for p in records.payments):
        gaps["not_searched"] = "Only the shop's export shows how this order was paid"
    elif not records.searched:
        gaps["not_searched"] = "The search for payments that the shop did not record cannot be made"
    if records.twin_orders and not books.surplus:
        gaps["twin_order"] = (
            f"Order {min(records.twin_orders)} was placed within an hour of this one, "
            "for the same amount"
        )
    for code, gap in gaps.items():
        # If money has already been refunded, the ticket is probably about that refund, and not
        # about a second order.
        refunded = books.refunded if code == "twin_order" else 0 < books.captured <= books.refunded
        explained = books.surplus or refunded
        detail = f"{gap}, so the customer may have paid twice without this order showing it."
        yield Doubt(code=code, detail=detail, hand_over="no" if explained else "unless_decided")


def _needs_person(code: str, detail: str) -> Doubt:
    """A doubt that makes every refund on the order wait for an approver."""
    return Doubt(code=code, detail=detail, needs_person_for=ANY_REASON)


def _may_be_owed_more(code: str, detail: str) -> Doubt:
    """A doubt that needs an approver, and always opens a case because more may be owed."""
    return Doubt(code=code, detail=detail, needs_person_for=ANY_REASON, hand_over="always")


def _list_payments(payments: list[Payment]) -> str:
    names = [f"{p.payment_id} ({format_money(p.amount_minor, p.currency)})" for p in payments[:3]]
    more = f" and {len(payments) - 3} more" if len(payments) > 3 else ""
    return ("payment " if len(payments) == 1 else "payments ") + ", ".join(names) + more


def _sum(rows: list[Payment] | list[Refund]) -> int:
    return sum(row.amount_minor for row in rows)
