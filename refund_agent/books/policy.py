"""Decides whether a refund may be made, and whether it needs approval.

The decision rests only on the books and the ledger, never on what the model says that it saw.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime

from refund_agent.books.balance import Books, balance
from refund_agent.books.granting import (
    Ask,
    PaymentShare,
    PolicyInputs,
    Request,
    Verdict,
    ask_for,
    grant_for,
)
from refund_agent.books.limits import (
    given_by_the_agent,
    given_on_the_order,
    past_the_customers_total,
    past_the_daily_total,
    past_the_threshold,
)
from refund_agent.core.days import shop_day
from refund_agent.core.effects import State
from refund_agent.core.goods import Shipment, count_of
from refund_agent.core.grants import ITEM_REASONS, Grant, Leg, grants_of
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.shop import Order, Payment, Reason
from refund_agent.core.terms import Policy
from refund_agent.core.wording import REASON_IN_WORDS


def decide(wanted: Request, policy: Policy, inputs: PolicyInputs, now: datetime) -> Grant | Books:
    """Judge a request, and return its grant, which may be denied.

    If other runs' refunds already cover the request, return the books instead.
    """
    if wanted.draft:
        inputs = _with_drafts_held(inputs)
    ask = ask_for(wanted, policy, inputs)
    if not ask.by_staff and _is_covered(ask, policy):
        return ask.books
    return grant_for(wanted, policy, ask, judge(policy, ask), now)


def judge_again(grant: Grant, policies: list[Policy], inputs: PolicyInputs) -> list[Verdict]:
    """Judge what the grant has left to pay, once under each policy."""
    inputs = inputs.without(grant.to_pay)
    books = balance(inputs.records, inputs.order_legs, policies[0])
    books = books.for_staff() if grant.asked_by else books
    books = books.for_credit() if grant.paid_to == "store_credit" else books
    parts, paid_to = _parts(grant), grant.paid_to
    ask = Ask(grant.reason, grant.items, parts, inputs, books, again=grant, paid_to=paid_to)
    return [judge(policy, ask) for policy in policies]


def repeats(wanted: Request, held: Grant, policy: Policy, inputs: PolicyInputs) -> bool:
    """Whether a request asks for the same refund as the grant that is held back."""
    ask = ask_for(wanted, policy, inputs.without(held.to_pay))
    # If an approver lowered the grant, the decider repeats its original request, so compare with
    # that.
    of_its_call = grants_of([leg for leg in inputs.run_legs if leg.call_id == held.call_id])
    first = (
        next(grant for grant in of_its_call if not grant.supersedes) if held.supersedes else held
    )
    parts = (
        [PaymentShare(leg.payment_id, leg.amount_minor) for leg in first.legs]
        if held.supersedes
        else _parts(held)
    )
    same = (ask.reason, ask.items, ask.parts) == (first.reason, first.items, parts)
    return same and wanted.paid_to == held.paid_to and not wanted.draft


def judge(policy: Policy, ask: Ask) -> Verdict:
    for denial, why in _denials(policy, ask):
        return Verdict(why, denial=denial)
    if reasons := list(_reasons_of_staff(ask) or _reasons_for_a_person(policy, ask)):
        doubts = tuple(ask.doubts)
        return Verdict(
            " ".join(reasons), needs_approval=True, doubts=doubts, has_new_doubt=_has_new_doubt(ask)
        )
    return Verdict("It is within the limits for a refund without approval.")


def lacks_a_photo(policy: Policy, inputs: PolicyInputs, reason: str | None) -> bool:
    """The run that follows a parcel is sent none, and the parcel itself is its evidence."""
    is_seen_through = reason in ("returned", "edited") and bool(inputs.records.changes)
    return reason in policy.photo_required and not (inputs.has_photo or is_seen_through)


def _denials(policy: Policy, ask: Ask) -> Iterator[tuple[str, str]]:
    """Each reason to deny the request.

    Only the first is used, so each check may assume that the earlier checks passed.
    """
    books, inputs = ask.books, ask.inputs
    records, currency = books.records, books.records.order.currency
    if ask.requester and ask.requester.objection:
        yield "not_allowed", ask.requester.objection
    if ask.requester and ask.requester.refunded_minor != books.refunded:
        yield (
            "stale",
            f"The order's refunds now come to {books.format(books.refunded)}. Look again.",
        )
    known = records.payments_by_id()
    payments = [known[part.payment_id] for part in ask.parts if part.payment_id in known]
    if len(payments) < len(ask.parts):
        yield "wrong_payment", "That payment does not belong to this customer's order."
    if any(payment.disputed for payment in records.payments):
        yield "disputed", "A payment on this order is disputed, so a person must take the case."
    times = [p.captured_at for p in payments if p.status == "captured" and p.captured_at]
    if len(times) < len(payments):
        yield "not_captured", "That payment was not captured, so it holds no money to return."
    if any(payment.currency != currency for payment in books.captures):
        yield "mixed_currency", "The order and its payments are not in one currency."
    if currency not in policy.limits:
        yield "no_limits", f"Policy sets no limits for {currency}, so the agent cannot refund it."
    rejected = [leg.run_id for leg in books.legs if leg.state == State.REJECTED]
    if inputs.run_id in rejected and not (ask.again and ask.again.supersedes):
        yield "already_rejected", "An approver rejected a refund on this order in this run."
    if any(one.was_rejected and one.run_id == inputs.run_id for one in records.changes):
        yield "already_rejected", "An approver rejected a change to this order in this run."
    if ask.paid_to == "store_credit" and not policy.store_credit:
        yield "no_store_credit", "Policy allows no store credit."
    yield from denials(policy, ask)
    yield from window_denials(policy, ask, times)
    yield from _denials_of_the_amount(policy, ask, payments)


def _denials_of_the_amount(
    policy: Policy, ask: Ask, payments: list[Payment]
) -> Iterator[tuple[str, str]]:
    books, currency = ask.books, ask.books.records.order.currency
    if any(part.amount_minor <= 0 for part in ask.parts):
        yield "not_positive", "The amount must be more than zero."
    owed = ask.most_minor
    if not 0 < ask.amount_minor <= owed:
        most = (
            "The most that can be refunded is"
            if ask.by_staff
            else "For this reason the order is owed"
        )
        yield "not_owed", f"{most} {books.format(owed)}."
    for part, payment in zip(ask.parts, payments, strict=True):
        if part.amount_minor > (left := books.left[payment.payment_id]):
            yield "exceeds_payment", f"Only {books.format(left)} is left of that payment."
    limits = policy.limits[currency]
    if not ask.by_staff and _agents_total(ask, until=None) > to_minor(limits.cap, currency):
        yield (
            "over_cap",
            f"The agent's refunds would pass the cap of {format_money(limits.cap, currency)}.",
        )
    cap = limits.staff_cap or limits.cap
    on_order = given_on_the_order(books)
    if ask.amount_minor + on_order > to_minor(cap, currency):
        yield (
            "over_cap",
            f"The order's refunds would pass the cap of {format_money(cap, currency)}.",
        )


def _reasons_of_staff(ask: Ask) -> list[str]:
    """A refund by staff always needs an approver. Within their own limit, that is themselves."""
    if ask.requester:
        return [ask.requester.needs_another or f"It is within {ask.requester.name}'s own limit."]
    return ["The order's records leave a new doubt."] if ask.by_staff else []


def _reasons_for_a_person(policy: Policy, ask: Ask) -> Iterator[str]:
    # Leave out later grants: each was judged on a total that included this grant.
    until = ask.again.created_at if ask.again else None
    yield from past_the_threshold(policy, ask.inputs, _agents_total(ask, until))
    if ask.reason not in policy.reasons_without_approval:
        yield f"A refund for {REASON_IN_WORDS[ask.reason]} needs approval."
    lines = [ask.books.units.lines[item.line_id] for item in ask.items]
    if ask.reason == "price_drop" and any(line.unit_price_minor is None for line in lines):
        yield "Nothing shows what the catalogue asked when the order was placed."
    if lacks_a_photo(policy, ask.inputs, ask.reason):
        yield f"Policy wants a photo for {REASON_IN_WORDS[ask.reason]}, and the customer sent none."
    if _went_wrong_before(ask):
        yield "An earlier refund on this order failed or was rejected."
    yield from past_the_daily_total(policy, ask.inputs, ask.amount_minor)
    yield from past_the_customers_total(policy, ask.inputs, ask.amount_minor)
    if any(map(ask.needs_person_because_of, ask.doubts)):
        yield "The order's records leave a doubt."


def _has_new_doubt(ask: Ask) -> bool:
    if not ask.again:
        return False
    # An upgrade adds `old_import` without any change to the records, so it is never new.
    known = {"old_import", *(doubt.code for doubt in ask.again.doubts)}
    return any(d.code not in known and ask.needs_person_because_of(d) for d in ask.doubts)


def _went_wrong_before(ask: Ask) -> bool:
    """Whether an earlier refund on the order failed or was rejected.

    A failed leg of the same grant does not count, since the grant's other legs still stand.
    """
    own = {leg.intent_id for leg in ask.again.legs} if ask.again else set()
    ours = [leg for leg in ask.books.legs if leg.state in (State.REJECTED, State.FAILED)]
    listed = [refund for refund in ask.books.records.refunds if refund.status == "failed"]
    if any(change.was_rejected for change in ask.books.records.changes):
        return True
    return any(leg.intent_id not in own for leg in ours) or any(
        refund.intent_id not in own for refund in listed
    )


def _agents_total(ask: Ask, until: datetime | None) -> int:
    return ask.amount_minor + given_by_the_agent(ask.books, ask.inputs, until)


def _is_covered(ask: Ask, policy: Policy) -> bool:
    """Whether nothing is left to refund only because of another run's refund."""

    def has_some(books: Books) -> bool:
        return books.most_for(ask.reason, ask.items) > 0

    others = [leg for leg in ask.books.legs if leg.run_id != ask.inputs.run_id]
    if has_some(ask.books) or not others or count_of(ask.items) & ask.books.units.paid_in_part:
        return False
    ids, records = {leg.intent_id for leg in others}, ask.books.records
    refunds = [refund for refund in records.refunds if refund.intent_id not in ids]
    before = records.model_copy(update={"refunds": refunds})
    return has_some(balance(before, ask.inputs.without(others).order_legs, policy))


def _with_drafts_held(inputs: PolicyInputs) -> PolicyInputs:
    """Count the run's drafts as approved.

    A draft holds no money, but two drafts must not claim the same money.
    """

    def held(legs: list[Leg]) -> list[Leg]:
        return [
            leg.model_copy(update={"state": State.APPROVED})
            if (leg.state, leg.run_id) == (State.DRAFT, inputs.run_id)
            else leg
            for leg in legs
        ]

    return replace(inputs, order_legs=held(inputs.order_legs), run_legs=held(inputs.run_legs))


def _parts(grant: Grant) -> list[PaymentShare]:
    return [PaymentShare(leg.payment_id, leg.amount_minor) for leg in grant.to_pay]


Denial = tuple[str, str]

MAX_LINES_NAMED = 20
_NO_WINDOW: tuple[Reason, ...] = ("returned", "lost", "unshipped", "edited")
_CONDITION_FOR_UNITS = {
    "returned": "were shipped, have been received back, and are not refunded yet",
    "lost": "were in a parcel that is recorded as lost, and are not refunded yet",
    "customer_request": "are not refunded yet",
    "price_drop": "are being kept, and have had no price drop yet",
}


def denials(policy: Policy, ask: Ask) -> Iterator[Denial]:
    order = ask.books.records.order
    if ask.by_staff and not (ask.again and ask.again.cancels_order):
        yield from _denials_of_items(ask)
    elif ask.reason == "goodwill":
        yield "staff_only", "Only staff can give a goodwill refund."
    elif ask.reason == "price_drop":
        yield from _denials_of_a_price_drop(policy, ask)
    elif ask.reason in ("unshipped", "customer_request") and not ask.items and ask.books.units.held:
        yield "needs_items", "Some units are being returned, replaced or changed. Name the others."
    elif ask.items and ask.reason not in (*ITEM_REASONS, "customer_request"):
        yield "no_items", "That reason is about the whole order. Leave `items` out."
    elif ask.reason == "unshipped":
        yield from _denials_of_stopping(policy, ask)
    elif ask.items:
        yield from _denials_of_items(ask)
    elif ask.reason in ITEM_REASONS and order.lines:
        if ask.reason in _CONDITION_FOR_UNITS and not ask.parts:
            yield "not_owed", f"The order has no units that {_CONDITION_FOR_UNITS[ask.reason]}."
        yield "needs_items", "Name the lines and quantities in `items`, and give no amount."


def window_denials(policy: Policy, ask: Ask, captured: list[datetime]) -> Iterator[Denial]:
    if ask.by_staff or ask.reason == "price_drop":
        return
    made = [change.effects for change in ask.books.records.changes if change.stage == "made"]
    if ask.reason in ("returned", "edited") and any(one.returns or one.removals for one in made):
        return  # the change was asked for in time, however long its parcel took
    order, start, event = ask.books.records.order, min(captured, default=None), "payment"
    if policy.window_from == "delivery" and ask.reason != "duplicate":
        if ask.reason in _NO_WINDOW:
            return
        if ask.reason == "cancelled":
            if order.cancelled_at:
                start, event = order.cancelled_at, "cancellation"
        elif delivered := delivered_at(order, [item.line_id for item in ask.items]):
            start, event = delivered, "delivery"

    def day_of(moment: datetime) -> date:
        return shop_day(moment, policy.time_zone, order.time_zone)

    if not start or (day_of(ask.inputs.received_at) - day_of(start)).days <= policy.window_days:
        return
    late = f"The ticket came over {policy.window_days} days after the {event}."
    if policy.window_from == "delivery" and event == "payment" and ask.is_complaint:
        yield "no_delivery_date", f"{late} No delivery date is on record, so a person must decide."
    yield "outside_window", late


def _denials_of_stopping(policy: Policy, ask: Ask) -> Iterator[Denial]:
    order = ask.books.records.order
    if order.has_shipped:
        yield "shipped", "Goods have left, so the order cannot be stopped."
    if order.status == "cancelled" and not ask.again:
        yield "already_cancelled", "The order is cancelled already. Ask for `cancelled`."
    if ask.amount_minor < ask.most_minor and not ask.again:
        yield "not_whole", "Stopping an order refunds all of it. Give no amount."
    if ask.again and ask.again.cancels_order and not policy.cancels_orders:
        yield "may_not_cancel", "Policy no longer lets the agent cancel an order."


def _denials_of_a_price_drop(policy: Policy, ask: Ask) -> Iterator[Denial]:
    order, days = ask.books.records.order, policy.price_drop_days
    if not days:
        yield "no_price_drops", "Policy refunds no price drops."
    if not ask.items:
        yield "needs_items", "Name the lines and quantities in `items`, and give no amount."
    placed, asked = (
        shop_day(moment, policy.time_zone, order.time_zone)
        for moment in (order.placed_at, ask.inputs.received_at)
    )
    if (asked - placed).days > (days or 0):
        yield "late_price_drop", f"The ticket came over {days} days after the order."
    yield from _denials_of_items(ask)


def _denials_of_items(ask: Ask) -> Iterator[Denial]:
    units = ask.books.units.without(ask.again.grant_id) if ask.again else ask.books.units
    left = units.left_for(ask.reason)
    if any(item.line_id not in units.lines for item in ask.items):
        known = ", ".join(list(units.lines)[:MAX_LINES_NAMED])
        fix = f"Its lines are {known}." if known else "It has none on record: leave `items` out."
        yield "unknown_line", f"That line is not on this order. {fix}"
    for item in ask.items:
        if item.quantity > left[item.line_id]:
            if not (ask.by_staff or units.lines[item.line_id].ships):
                yield "not_goods", f"Line {item.line_id} never ships, so only staff can refund it."
            if units.paid_in_part[item.line_id] and not ask.by_staff:
                yield (
                    "paid_in_part",
                    f"An earlier refund paid only part of line {item.line_id}'s price, so a "
                    "person must decide on the rest.",
                )
            reason = "customer_request" if ask.by_staff else ask.reason
            needs = _CONDITION_FOR_UNITS.get(reason, "were shipped, and are not refunded yet")
            held = " A return or another change holds others." if units.held[item.line_id] else ""
            yield (
                "not_left",
                f"Line {item.line_id} has {left[item.line_id]} units that {needs}.{held}",
            )
    price = units.price(ask.reason, ask.items)
    if price.offset_minor and not price.total_minor:
        yield "maybe_refunded", "An earlier refund that names no items may have been for these."
    if ask.items and not any(units.lines[item.line_id].total_minor for item in ask.items):
        fix = "Refund an amount, with no items." if ask.by_staff else "A person must price them."
        yield "priced_at_zero", f"Those lines are priced at zero, as a bundle's parts are. {fix}"
    if ask.again and not ask.again.has_sent and count_of(ask.again.to_stop) - units.still_to_ship:
        yield "shipped", "Some of the units have shipped or been cancelled since the request."


def delivered_at(order: Order, line_ids: list[str]) -> datetime | None:
    """When the order was fully delivered or, if lines are given, when the first of them was."""

    def last_of(parcels: list[Shipment]) -> datetime | None:
        if any(parcel.status == "in_transit" for parcel in parcels):
            return None
        dates = [parcel.delivered_at for parcel in parcels if parcel.status == "delivered"]
        return max(filter(None, dates), default=None)

    def holding(line_id: str) -> list[Shipment]:
        return [
            parcel
            for parcel in order.shipments
            if not parcel.items or any(item.line_id == line_id for item in parcel.items)
        ]

    dates = [last_of(holding(line_id)) for line_id in line_ids] or [last_of(order.shipments)]
    return None if None in dates else min(filter(None, dates))
