"""An edit: units that have not shipped are removed, or swapped for another version."""

from collections import Counter
from dataclasses import replace

from refund_agent.books.granting import Request, Requester
from refund_agent.books.limits import past_any_limit
from refund_agent.books.policy import decide
from refund_agent.changes.order.plan import HandOver, Plan, Situation
from refund_agent.changes.order.swaps import (
    facts_of_swaps,
    new_goods,
    priced,
    quoted,
    reasons_about_the_price,
)
from refund_agent.core.arguments import EditArguments
from refund_agent.core.changes import Effects, Removal, Swap
from refund_agent.core.documents import Card
from refund_agent.core.errors import ActionRefused
from refund_agent.core.facts import Fact
from refund_agent.core.goods import Count, items_of
from refund_agent.core.grants import Grant, total_minor


def plan_edit(now: Situation, asked: EditArguments) -> Plan:
    wanted = now.units_named(asked.items)
    _require_unshipped(now, wanted)
    swaps = priced(now, asked.variants_wanted)
    removed = [swap for swap in swaps if not swap.variant_id]
    is_all = wanted == now.books.units.left_for("customer_request") and not now.order.has_shipped
    if is_all and removed == swaps:
        return _plan_cancelling(now, wanted)

    effects = Effects(removals=_removals(now, swaps), return_days=now.policy.return_days)
    refund_minor, due = now.money_after(effects)
    effects = effects.model_copy(update={"payout_minor": refund_minor})
    needs_person, refund = list(reasons_about_the_price(now, swaps)), None
    after = new_goods(swaps) or ["taken off the order"]
    money: list[Fact] = []
    if refund_minor:
        refund = replace(now.request_for("edited"), up_to_minor=refund_minor)
        grant = _granted(now.after(effects), refund)
        needs_person += [grant.legs[0].verdict] if grant.waiting else []
        money.append(now.fact("offer_refund", amount=now.amount(refund_minor)))
        after.append(f"{now.books.format(refund_minor)} is refunded")
    if due > 0:
        needs_person += past_any_limit(now.policy, now.books, now.inputs, due)
        money.append(now.fact("offer_balance", amount=now.amount(due)))
        after.append(f"{now.books.format(due)} becomes due")
    elif due:
        money.append(now.fact("balance_lowered", amount=now.amount(-due)))
    elif not refund_minor:
        money.append(now.fact("no_difference" if now.books.captured else "nothing_was_paid"))

    doubts = now.books.doubts + now.inputs.ledger_doubts
    is_paid_with_it = not now.can.is_by_hand(now.blank.ability)  # or else after staff have made it
    return Plan(
        effects,
        Card(title="Edit of the order", before=[now.in_words(s) for s in swaps], after=after),
        [*now.facts("items_taken_off", removed), *facts_of_swaps(now, "items_swapped", swaps)],
        [*now.facts("offer_removal", removed), *facts_of_swaps(now, "offer_swap", swaps), *money],
        value_minor=max(refund_minor, due),
        given_minor=max(0, due),
        needs_person=needs_person,
        doubts=[doubt.detail for doubt in doubts if "edited" in doubt.needs_person_for],
        refund=refund if is_paid_with_it else None,
    )


def _require_unshipped(now: Situation, wanted: Count) -> None:
    if now.order.status == "cancelled":
        raise ActionRefused("The order is cancelled.", facts=[now.fact("order_cancelled")])
    if any(payment.disputed for payment in now.books.records.payments):
        raise HandOver("A payment on this order is disputed, so a person must take the case.")
    units = now.books.units
    unshipped = units.ordered - units.shipped
    now.refuse_any(wanted - unshipped, "These units have shipped", "items_shipped")
    free = units.still_to_ship & units.left_for("customer_request")
    # An edit counts on the line as it stands, so a line takes one at a time.
    for change in now.books.records.changes:
        for removal in change.effects.removals if change.is_pending else []:
            free[removal.line_id] = 0
    now.refuse_used(wanted - free)


def _removals(now: Situation, swaps: list[Swap]) -> list[Removal]:
    lines, removals = {line.line_id: line for line in now.order.lines}, []
    removed = Counter({key: line.removed for key, line in lines.items()})
    for swap in swaps:
        line, before = lines[swap.line_id], removed[swap.line_id]
        if swap.variant_id and any(drop.line_id == line.line_id for drop in now.books.units.drops):
            raise HandOver(
                f"Line {line.line_id} had a price drop, so a person has to price a swap."
            )
        removed[line.line_id] += swap.quantity
        paid_minor = line.total_minor * removed[line.line_id] // line.quantity
        paid_minor -= line.total_minor * before // line.quantity
        new_line_id = f"{line.line_id}-{before + 1}" if swap.variant_id else None
        while new_line_id in lines:
            new_line_id = f"{new_line_id}a"
        removal = Removal(
            **dict(swap), removed_before=before, paid_minor=paid_minor, new_line_id=new_line_id
        )
        if not swap.variant_id and (adds_minor := quoted(now, swap)) is not None:
            removal = removal.model_copy(update={"odd_minor": adds_minor + paid_minor})
        removals.append(removal)
    return removals


def _plan_cancelling(now: Situation, wanted: Count) -> Plan:
    """With nothing left on it, the order is called off as for any `unshipped` refund."""
    refund, items = now.request_for("unshipped"), items_of(wanted)
    grant = _granted(now, refund)
    amount_minor = total_minor(grant.legs)
    return Plan(
        Effects(held=items, payout_minor=amount_minor),
        Card(
            title="Cancellation",
            before=[now.in_words(item) for item in items],
            after=[f"the order is cancelled, and {now.books.format(amount_minor)} is refunded"],
        ),
        [],
        [now.fact("offer_cancels"), now.fact("offer_refund", amount=now.amount(amount_minor))],
        value_minor=amount_minor,
        needs_person=[grant.legs[0].verdict] if grant.waiting else [],
        refund=refund,
    )


def _granted(then: Situation, refund: Request) -> Grant:
    if then.blank.by_staff:
        amount_minor = refund.up_to_minor or then.books.refundable
        refund = replace(refund, requester=Requester("", amount_minor, then.books.refunded))
    grant = decide(refund, then.policy, then.inputs, then.now)
    if not isinstance(grant, Grant) or grant.denial:
        why = grant.legs[0].verdict if isinstance(grant, Grant) else "Others' refunds cover it."
        raise HandOver(f"The refund for that edit would be denied. {why}")
    return grant
