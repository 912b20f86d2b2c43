"""Returns and exchanges: starting one, and sending an exchange once its parcel has arrived."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from refund_agent.books.changed import shops_record_of
from refund_agent.books.granting import Ask
from refund_agent.books.policy import decide, delivered_at, window_denials
from refund_agent.changes.order.plan import HandOver, Plan, Situation
from refund_agent.changes.order.swaps import (
    facts_of_swaps,
    new_goods,
    priced,
    quoted,
    reasons_about_the_price,
)
from refund_agent.core.arguments import ExchangeArguments, ReturnArguments
from refund_agent.core.changes import Effects, Swap, difference_of
from refund_agent.core.days import shop_day
from refund_agent.core.documents import Card
from refund_agent.core.errors import ActionRefused
from refund_agent.core.facts import Fact, titled
from refund_agent.core.goods import Count, Item, PaidTo, count_of, items_of
from refund_agent.core.grants import Grant, total_minor
from refund_agent.core.shop import Reason

# The doubts that an exchange shares with a refund: that these units were made good already.
_OF_THE_GOODS = ("same_units", "settled_otherwise", "unattributed_refund", "books_differ")


def plan_return(now: Situation, asked: ReturnArguments) -> Plan:
    wanted = now.units_named(asked.items)
    needs_person = _require_returnable(now, wanted)
    require_in_time(now, "damaged", items_of(wanted), too_late_to_return=True)
    swaps = priced(now, asked.variants_wanted)
    plain = [swap for swap in swaps if not swap.variant_id]
    exchanged = [swap for swap in swaps if swap.variant_id]
    if plain and asked.to == "store_credit" and not now.policy.store_credit:
        raise ActionRefused("Policy allows no store credit.", facts=[Fact.of("no_store_credit")])

    effects = Effects(
        returns=swaps,
        as_credit=bool(plain) and asked.to == "store_credit",
        return_days=now.policy.return_days,
        known_return_ids=[row.lasting_id for row in now.order.returns if not row.change_id],
    )
    money: list[Fact] = []
    if plain:
        _require_the_shops_price(now, plain)
        grant = _payout(now.after(effects), "returned", plain, asked.to)
        paid = {"payout_minor": total_minor(grant.legs), "fee_minor": grant.fee_minor}
        effects = effects.model_copy(update=paid)
        sentence = "credit_on_receipt" if effects.as_credit else "refund_on_receipt"
        money.append(now.fact(sentence, amount=now.amount(effects.payout_minor)))
        if grant.fee_minor:
            money.append(now.fact("refund_less_fee", amount=now.amount(grant.fee_minor)))
    doubts = _require_paid_for(now, exchanged) if exchanged else []
    difference = _difference(now, exchanged) if exchanged else []

    last_day = shop_day(now.now, now.policy.time_zone, now.order.time_zone)
    last_day += timedelta(days=effects.return_days - 1)
    done = [*now.facts("return_started", plain), *money]
    done += [*facts_of_swaps(now, "exchange_started", swaps), *difference]
    offer = [*now.facts("offer_return", plain), *money]
    offer += [*facts_of_swaps(now, "offer_exchange", swaps), *difference]
    return Plan(
        effects,
        _card(now, effects, exchanged),
        [*done, Fact.of("return_by", date=last_day)],
        offer if exchanged or effects.as_credit else [],
        value_minor=abs(difference_of(swaps)),
        needs_person=[*needs_person, *reasons_about_the_price(now, swaps)],
        doubts=doubts,
    )


def plan_exchange(now: Situation, asked: ExchangeArguments) -> Plan:
    """The agreed price stands, whatever the catalogue asks today."""
    if not (swaps := now.books.exchanges_due().get(asked.change_id)):
        raise ActionRefused("That exchange has nothing to send now.")
    try:
        now.require_stock(swaps)
    except ActionRefused as missing:
        why = f"The exchange on order {now.order.order_id} cannot be sent. {missing}"
        raise HandOver(why, facts=missing.facts) from None
    exchange = next(one for one in now.books.records.changes if one.change_id == asked.change_id)
    doubts = _require_paid_for(now, swaps)
    doubts += ["The parcel arrived after its return had lapsed."] * exchange.progress.came_late
    shown, lines = now.books.records.unchanged or now.books.records, count_of(swaps)
    for row in shops_record_of(exchange, shown.order.returns):
        is_the_shops_own = row.exchange_for and not row.change_id
        if row.line_id in lines and (row.closed_unpaid or is_the_shops_own):
            doubts.append(
                "The shop has settled this return itself, and may have sent the exchange."
            )
    sends = [one for one in now.books.records.changes if one.effects.exchange_id == asked.change_id]
    if any(one.is_pending for one in sends):  # a shop could not tell the two apart
        raise HandOver("Another part of this exchange is still waiting to be sent.")
    sent_before = [swap for one in sends if one.stage == "made" for swap in one.effects.resends]
    is_held = now.books.balance_due and difference_of(swaps) > 0
    sentence = "exchange_held" if is_held else "exchange_sent"
    return Plan(
        Effects(resends=swaps, exchange_id=asked.change_id, exchanged_before=sent_before),
        Card(
            title="Exchange to send",
            before=[f"{now.in_words(swap)} came back" for swap in swaps],
            after=[f"{goods} goes to the order's address" for goods in new_goods(swaps)],
        ),
        [now.fact(sentence, items=titled([(s.title or "", s.quantity)])) for s in swaps],
        value_minor=abs(difference_of(swaps)),
        doubts=doubts,
    )


def require_in_time(
    now: Situation, reason: Reason, items: list[Item], *, too_late_to_return: bool = False
) -> None:
    """The window is that of a refund for this reason. It does not bind staff."""
    if now.blank.by_staff:
        return
    ask = Ask(reason, items, [], now.inputs, now.books, is_complaint=True)
    captured = [one.captured_at for one in now.books.captures if one.captured_at]
    for code, why in window_denials(now.policy, ask, captured):
        if code != "outside_window":
            raise HandOver(why)
        fact = now.fact("outside_window", count=now.policy.window_days)
        delivered = delivered_at(now.order, [item.line_id for item in items])
        if too_late_to_return and delivered and now.policy.window_from == "delivery":
            day = shop_day(delivered, now.policy.time_zone, now.order.time_zone)
            last = day + timedelta(days=now.policy.window_days)
            fact = Fact.of("return_too_late", order=fact.values["order"], delivered=day, date=last)
        raise ActionRefused(why, facts=[fact])


def _require_returnable(now: Situation, wanted: Count) -> list[str]:
    """Returns why a person has to decide, if the records cannot say that the goods arrived."""
    order, units = now.order, now.books.units
    arrived = units.in_parcels("delivered") if order.shipments else units.shipped
    may_have_arrived = arrived + units.in_untracked_parcels
    now.refuse_any(wanted - may_have_arrived, "These units were not delivered", "not_delivered")
    # Our own open returns hold their units already, and the shop's do not.
    rows = [row for row in order.returns if row.is_for_cash and row.status != "declined"]
    coming_back = count_of(row for row in rows if row.status == "received" or not row.change_id)
    now.refuse_used(
        wanted - (units.left_for("damaged") - (coming_back - units.refunded("returned")))
    )
    is_certain = not wanted - arrived and (order.shipments or order.status == "delivered")
    return [] if is_certain else ["No record shows that the goods were delivered."]


def _require_the_shops_price(now: Situation, plain: list[Swap]) -> None:
    """The shop would refuse the refund later. It knows nothing of our price drops."""
    units = now.books.units
    for swap in plain:
        if (adds_minor := quoted(now, swap)) is None:
            return
        ours = units.paid_for(swap.line_id, swap.quantity)
        dropped = sum(drop.amount_minor for drop in units.drops if drop.line_id == swap.line_id)
        if not ours - swap.quantity <= -adds_minor <= ours + dropped + swap.quantity:
            theirs = now.books.format(abs(adds_minor))
            raise HandOver(
                f"The shop prices {now.in_words(swap)} at {theirs}, and the agent at "
                f"{now.books.format(ours)}."
            )


def _require_paid_for(now: Situation, exchanged: list[Swap]) -> list[str]:
    """New goods go out only for units whose price the shop still holds. Returns the doubts."""
    books = now.books
    if any(payment.disputed for payment in books.records.payments):
        raise HandOver("A payment on this order is disputed, so a person must take the case.")
    paid = sum(books.units.paid_for(key, units) for key, units in count_of(exchanged).items())
    if now.order.status == "cancelled" or books.refundable < paid:
        raise HandOver(f"Order {now.order.order_id} is cancelled, or its payment was refunded.")
    doubts = [doubt.detail for doubt in books.doubts if doubt.code in _OF_THE_GOODS]
    if unnamed := books.units.offset_minor:
        doubts.append(f"A refund of {books.format(unnamed)} names no items, and may be for these.")
    return doubts


def _payout(then: Situation, reason: Reason, items: Sequence[Item], to: PaidTo) -> Grant:
    """What the run that follows the parcel would be granted. Nobody is told to send goods back for
    a refund that policy would then deny."""
    wanted = replace(then.request_for(reason, items), paid_to=to)
    grant = decide(wanted, then.policy, replace(then.inputs, run_id="", run_legs=[]), then.now)
    if not isinstance(grant, Grant) or grant.denial:
        why = grant.legs[0].verdict if isinstance(grant, Grant) else "Others' refunds cover it."
        raise HandOver(f"The return on order {then.order.order_id} could not be paid. {why}")
    return grant


def _difference(now: Situation, exchanged: list[Swap]) -> list[Fact]:
    sent = Effects(resends=exchanged, exchange_id=now.blank.change_id)
    refund, due = now.money_after(sent)
    if refund:
        _payout(now.after(sent), "edited", [], "original")
        return [now.fact("exchange_pays_back", amount=now.amount(refund))]
    if due:
        sentence = "exchange_costs_more" if due > 0 else "balance_lowered"
        return [now.fact(sentence, amount=now.amount(abs(due)))]
    return [now.fact("no_difference")]


def _card(now: Situation, effects: Effects, exchanged: list[Swap]) -> Card:
    after = [f"{goods} is sent once the parcel has arrived" for goods in new_goods(exchanged)]
    if effects.payout_minor:
        how = "in store credit" if effects.as_credit else "as a refund"
        after.append(f"{now.books.format(effects.payout_minor)} is paid {how} on receipt")
    if difference := difference_of(exchanged):
        who = "the customer pays" if difference > 0 else "the customer gets back"
        after.append(f"{who} the difference of {now.books.format(abs(difference))}")
    before = [f"{now.in_words(swap)} comes back" for swap in effects.returns]
    return Card(title="Exchange" if exchanged else "Return", before=before, after=after)
