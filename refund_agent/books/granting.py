"""Making a grant: from a judged request, or from one that an approver lowers. Pure."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from refund_agent.books.asking import Ask, PaymentShare, Request
from refund_agent.books.balance import balance
from refund_agent.core.effects import State
from refund_agent.core.goods import Item, count_of, items_of
from refund_agent.core.grants import (
    PROVED_REASONS,
    Decision,
    Doubt,
    Grant,
    Leg,
    grant_id_of,
    intent_id_of,
    total_minor,
)
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.record import Json
from refund_agent.core.terms import Policy


@dataclass(frozen=True)
class Verdict:
    why: str
    denial: str | None = None
    needs_approval: bool = False
    doubts: tuple[Doubt, ...] = ()
    has_new_doubt: bool = False  # one that its approver was not asked about


def grant_for(wanted: Request, policy: Policy, ask: Ask, verdict: Verdict, now: datetime) -> Grant:
    records, ids = ask.books.records, (wanted.installation, ask.inputs.run_id, wanted.call_id)
    units = ask.books.units
    # What names no line could be any text, and a grant cannot be erased.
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
        **_stopping(wanted, policy, ask, items),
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
    for position, part in enumerate(parts):
        # What names no payment could be any text, and the audit trail cannot be erased.
        payment = known.get(part.payment_id)
        leg = Leg(
            **dict(decision),
            **first,
            intent_id=intent_id_of(*ids, position),
            payment_id=payment.payment_id if payment else "",
            amount_minor=part.amount_minor,
            tender=payment.tender if payment else "card",
            gateway=wanted.account.gateway,
            mode=wanted.account.mode,
            needs_approval=verdict.needs_approval,
            verdict=verdict.why,
            expires_at=now + decision.approval_lasts,
        )
        legs.append(leg)
    after: Json = {"still_owed_minor": _still_owed(ask, legs, policy)}
    if wanted.draft and not verdict.denial:
        after["state"] = State.DRAFT
    return Grant.of([leg.model_copy(update=after) for leg in legs])


def lowered(
    grant: Grant, lower_to: str | None, items: list[Item] | None, by: str, now: datetime
) -> Grant:
    """An approved grant for less, under new keys. Raises `ValueError` with the objection."""
    if len(grant.waiting) < len(grant.legs):
        raise ValueError("Part of it has been sent. Approve or reject the rest.")
    changes, most = Json(), total_minor(grant.legs)
    if items and count_of(items) != count_of(grant.items):
        changes = _with_fewer(grant, items_of(count_of(items)))
        most = min(most, grant.model_copy(update=changes).price_minor)
    amount = most if lower_to is None else to_minor(lower_to, grant.currency)
    if amount > most:
        raise ValueError(
            f"It can be lowered, and never raised above {format_money(most, grant.currency)}."
        )
    if amount <= 0:
        raise ValueError("That leaves nothing to refund. Reject the request instead.")
    if amount < most and grant.reason == "unshipped":
        raise ValueError(
            "It cancels the whole order, so the customer would get neither the goods nor all of "
            "their money. Approve all of it, or reject it."
        )
    if amount < most and changes.get("to_stop", grant.to_stop):
        raise ValueError(
            "It stops units that have not shipped, so it must pay their whole price. Drop the "
            "units that should still ship, or reject it."
        )

    # The old grant's id already stands for the installation, and makes the new keys differ.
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


def _with_fewer(grant: Grant, items: list[Item]) -> Json:
    asked, lines = count_of(grant.items), {}
    for item in items:
        if item.quantity > (units := asked[item.line_id]):
            named = ", ".join(f"{one.quantity} of {one.line_id}" for one in grant.items)
            raise ValueError(f"Items can be dropped, and never added. It is for {named or 'none'}.")
        basis = grant.lines_basis[item.line_id]
        dropped = basis.price_through(units) - basis.price_through(item.quantity)
        lines[item.line_id] = max(0, grant.lines_minor[item.line_id] - dropped)
    # It no longer completes the order, so the shipping goes too.
    changes: Json = {"items": items, "lines_minor": lines, "shipping_minor": 0}
    to_stop = items_of(count_of(grant.to_stop) & count_of(items))
    return changes | {"to_stop": to_stop, "stop_by_hand": grant.stop_by_hand and bool(to_stop)}


def _first_state(ask: Ask, verdict: Verdict, now: datetime) -> Json:
    if verdict.denial:
        return {"state": State.DENIED}
    if ask.requester and not ask.requester.needs_another:
        return {"state": State.APPROVED, "approver": ask.requester.name, "decided_at": now}
    return {"state": State.AWAITING_APPROVAL if verdict.needs_approval else State.APPROVED}


def _stopping(wanted: Request, policy: Policy, ask: Ask, items: list[Item]) -> Json:
    """How the grant keeps refunded goods from shipping: by cancelling the order, by a refund that
    stops its own units, or else by a case for staff."""
    order, units = ask.books.records.order, ask.books.units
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
    nothing_left = not order.has_shipped and order.status != "cancelled"
    may_cancel = ask.reason == "unshipped" and policy.cancels_orders and wanted.can_cancel
    if nothing_left and may_cancel and ask.amount_minor >= purchase:
        return {"cancels_order": True}
    # An order with no lines may be for a service, so a customer's request alone stops nothing.
    is_whole_order = nothing_left and not order.lines and ask.reason != "customer_request"
    by_hand = bool(units.still_to_ship or units.only_labelled) or is_whole_order
    return {"to_stop": items_of(units.still_to_ship), "stop_by_hand": by_hand}


def _still_owed(ask: Ask, legs: list[Leg], policy: Policy) -> int:
    """A person who names an amount for a reason has decided on it, as has one who rejected one."""
    books = balance(ask.books.records, ask.inputs.order_legs + legs, policy)
    if not ask.by_staff or legs[0].state == State.DENIED:
        return books.proved_owed
    owed = Counter({reason: books.owed.get(reason, 0) for reason in PROVED_REASONS})
    for leg in books.legs:
        if leg.state == State.REJECTED:
            owed[leg.reason] -= leg.amount_minor
    if not ask.items:
        owed[ask.reason] = 0
    return (+owed).total()
