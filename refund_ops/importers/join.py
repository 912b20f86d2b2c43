"""Fits what all the files say into one set of records, in which each payment appears once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, timedelta
from typing import Any, TypeVar

from refund_agent.backends.goods import with_goods, with_time_zone
from refund_agent.backends.store import STAND_IN, ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Line
from refund_agent.core.record import Json
from refund_agent.core.shop import (
    GOODS,
    REFUNDED_SUM,
    Order,
    Payment,
    Refund,
    seems_to_be_for_another_order,
    unexplained_part_of,
)
from refund_ops.importers.refunded import OrderMoney, refunded_sums
from refund_ops.importers.sources import Charge, Sources, with_goods_left

_PAID_WITHIN = timedelta(days=2)
R = TypeVar("R", Order, Payment)


@dataclass
class Joined:
    rows: ShopRows = field(default_factory=ShopRows)
    # Payments that bear an order's number but seem to be someone else's. They are saved too, so
    # that the order's books can say that they were left out.
    strangers: list[Payment] = field(default_factory=list)
    not_joined: list[Json] = field(default_factory=list)
    outranked: list[str] = field(default_factory=list)  # plain rows that an export contradicts

    def leave_out(self, kind: str, key: str, why: str) -> None:
        self.not_joined.append({"kind": kind, "id": key, "why": why})

    def counts(self) -> dict[str, int]:
        goods = {name: sum(len(getattr(one, name)) for one in self.rows.orders) for name in GOODS}
        return {name: len(rows) for name, rows in vars(self.rows).items()} | goods

    def records(self) -> Iterator[tuple[str, str, Json]]:
        """Each row of a shop file, with its list's name and its order's id."""
        for order in self.rows.orders:
            yield "orders", order.order_id, order.row()
            for name, rows in order.goods_rows().items():
                yield from ((name, order.order_id, row) for row in rows)
        order_ids = {payment.payment_id: payment.order_id for payment in self.rows.payments}
        for payment in self.rows.payments:
            yield "payments", payment.order_id, payment.row()
        for refund in self.rows.refunds:
            yield "refunds", order_ids.get(refund.payment_id, ""), refund.row()


def join(sources: Sources) -> Joined:
    joined = Joined()
    orders = sources.orders | {
        key: _marked_as_exported(sale.order) for key, sale in sources.sales.items()
    }
    joined.outranked += [
        key for key, order in sources.orders.items() if order.row() != orders[key].row()
    ]
    orders |= {
        key: _export_with_plain_row(orders[key], sources.orders[key]) for key in joined.outranked
    }
    money_by_order = {key: OrderMoney(sources.sales.get(key)) for key in orders}
    owners = _place_payments(sources, orders, money_by_order, joined)
    for money in money_by_order.values():
        _merge_lookalikes(money, owners, joined)
    _place_refunds(sources, money_by_order, owners, joined)
    for order_id in sorted(orders):
        money = money_by_order[order_id]
        joined.rows.orders.append(orders[order_id])
        joined.rows.payments += money.payments.values()
        joined.strangers += [p for p in money.strangers if p.payment_id not in money.payments]
        joined.rows.refunds += money.listed + refunded_sums(money)
    _place_goods(sources, {key: money.listed for key, money in money_by_order.items()}, joined)
    joined.rows.orders = [
        with_time_zone(
            order, (p.captured_at for p in money_by_order[order.order_id].payments.values())
        )
        for order in joined.rows.orders
    ]
    joined.rows.payments = [_in_utc(payment) for payment in joined.rows.payments]
    return joined


def _in_utc(payment: Payment) -> Payment:
    if not (payment.captured_at and payment.captured_at.utcoffset()):
        return payment
    return payment.model_copy(update={"captured_at": payment.captured_at.astimezone(UTC)})


def _place_goods(sources: Sources, refunds: dict[str, list[Refund]], joined: Joined) -> None:
    """Attach lines, shipments and returns to their orders. `refunds` has a key for every order."""
    goods: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {name: [] for name in GOODS})
    for name in GOODS:
        rows = getattr(sources, name)
        for key in sorted(rows, key=lambda key: (len(key), key)):  # so L2 is before L10
            if (row := rows[key]).order_id in refunds:
                goods[row.order_id][name].append(row)
            else:
                why = f"order {row.order_id} is not loaded"
                joined.leave_out(name.removesuffix("s"), key.rpartition("\t")[2], why)
    fitted: dict[str, Refund] = {}
    for place, order in enumerate(joined.rows.orders):
        listed = refunds[order.order_id]
        if order.order_id not in goods and not listed:
            continue
        own = goods[order.order_id]
        lines = _lines_of(order, [line.priced(order.currency) for line in own["lines"]], joined)
        order, listed, orphans = with_goods(order, lines, own["shipments"], own["returns"], listed)
        joined.rows.orders[place] = order
        fitted |= {refund.refund_id: refund for refund in listed}
        for kind, key, line_id in orphans:
            joined.leave_out(kind, key, f"order {order.order_id} has no line {line_id}")
    joined.rows.refunds = [fitted.get(one.refund_id, one) for one in joined.rows.refunds]


def _lines_of(order: Order, plain: list[Line], joined: Joined) -> list[Line]:
    """An export lists all of an order's lines, so adding plain rows would count goods twice."""
    exported = {line.line_id: line for line in order.lines}
    for line in plain if exported else []:
        if line.line_id not in exported:
            joined.leave_out("line", line.line_id, f"order {order.order_id} has its export's lines")
        elif line.row(order.currency) != exported[line.line_id].row(order.currency):
            joined.outranked.append(line.line_id)
    return order.lines or plain


def _export_with_plain_row(exported: Order, plain: Order) -> Order:
    """The export wins. But it may be the older file, so it undoes no shipment and no refund."""
    refunded = max(exported.refunded_amount_minor, plain.refunded_amount_minor)
    return with_goods_left(exported, plain).model_copy(update={"refunded_amount_minor": refunded})


def _marked_as_exported(record: R) -> R:
    """Rows that 0.1.0 stored from an export have no origin, and become `old_export`."""
    return (
        record if record.origin == "export" else record.model_copy(update={"origin": "old_export"})
    )


def _place_payments(
    sources: Sources,
    orders: dict[str, Order],
    money_by_order: dict[str, OrderMoney],
    joined: Joined,
) -> dict[str, Payment]:
    """Give each payment to its order. Returns the payment that each id now refers to, whether the
    id is the payment's own, its intent's, or that of a stand-in which it replaced."""
    owners: dict[str, Payment] = {}
    plain = dict(sources.payments)
    for names, charge in _distinct_charges(sources.charges):
        twins = [plain.pop(name) for name in names if name in plain]
        order_id, why = (twins[0].order_id, "") if twins else _order_of(charge, orders)
        if order_id not in orders:
            why = why or f"order {order_id} is not loaded"
            joined.leave_out("payment", charge.payment.payment_id, why)
            continue
        disputed = any(payment.disputed for payment in (charge.payment, *twins))
        payment = _marked_as_exported(charge.payment)
        payment = payment.model_copy(update={"order_id": order_id, "disputed": disputed})
        elsewhere = seems_to_be_for_another_order(payment, orders[order_id], [])
        if elsewhere and twins:  # the shop's own row settles whose it is
            payment = payment.model_copy(update={"origin": "shop"})
        elif elsewhere:
            why = f"it has the number of order {order_id}, but another payer or order is on it"
            joined.leave_out("payment", payment.payment_id, why)
            money_by_order[order_id].strangers.append(payment)
            continue
        joined.outranked += [twin.payment_id for twin in twins if _differ(twin, payment)]
        money_by_order[order_id].payments[payment.payment_id] = payment
        money_by_order[order_id].charges.append(charge)
        owners |= dict.fromkeys(names, payment)

    # A stand-in comes back as a plain row when what `order` printed is imported.
    stand_ins = {key: plain.pop(key) for key in map(STAND_IN.__add__, orders) if key in plain}
    stand_ins |= {s.stand_in.payment_id: s.stand_in for s in sources.sales.values() if s.stand_in}
    for key, payment in [*sorted(plain.items()), *stand_ins.items()]:
        if not (money := money_by_order.get(payment.order_id)):
            joined.leave_out("payment", key, f"order {payment.order_id} is not loaded")
        elif key not in stand_ins:
            owners[key] = money.payments[key] = payment
        elif rest := unexplained_part_of(
            payment, orders[payment.order_id], money.payments.values()
        ):
            owners[key] = money.payments[key] = rest.model_copy(update={"origin": "stand_in"})
        elif real := money.gateway_payment():
            owners[key] = real
    return owners


def _merge_lookalikes(money: OrderMoney, owners: dict[str, Payment], joined: Joined) -> None:
    """Treat an intent and a charge of the same amount as one payment, unless the charge names
    another intent. Counting both would invent a duplicate."""
    if len(money.payments) < 2:
        return
    known = {charge.payment.payment_id for charge in money.charges if charge.payment_intent}
    captured = [p for _, p in sorted(money.payments.items()) if p.status == "captured"]
    charges = [p for p in captured if p.payment_id[:3] == "ch_" and p.payment_id not in known]
    for intent in (p for p in captured if p.payment_id.startswith("pi_")):
        if not (same := next((p for p in charges if not _differ(p, intent)), None)):
            continue
        charges.remove(same)
        same = same.model_copy(update={"disputed": same.disputed or intent.disputed})
        del money.payments[intent.payment_id]
        owners[intent.payment_id] = money.payments[same.payment_id] = same
        if STAND_IN + same.order_id in owners:
            owners[STAND_IN + same.order_id] = same
        money.charges = [
            row.model_copy(update={"payment": same})
            if row.payment.payment_id == intent.payment_id
            else row
            for row in money.charges
        ]
        why = f"it may be {same.payment_id} again; Stripe's PaymentIntent ID column would tell"
        joined.leave_out("payment", intent.payment_id, why)


def _differ(one: Payment, other: Payment) -> bool:
    return (one.amount_minor, one.status) != (other.amount_minor, other.status)


def _distinct_charges(charges: dict[str, Charge]) -> list[tuple[list[str], Charge]]:
    """Each payment once, with all its ids. An intent and its charge are one payment, but a failed
    charge stands alone, because its intent may be charged again."""
    groups = defaultdict(list)
    for key, charge in sorted(charges.items()):
        failed = charge.payment.status == "failed"
        groups[key if failed else charge.payment_intent or key].append(charge)
    found = []
    for key, same in groups.items():
        latest = max(same, key=lambda charge: charge.progress)
        if len(same) > 1:
            first = min(same, key=lambda charge: charge.payment.payment_id)  # ch_ before pi_
            named = max(same, key=lambda charge: bool(charge.named_orders))
            payment = latest.payment.model_copy(update={"payment_id": first.payment.payment_id})
            update = {"payment": payment, "named_orders": named.named_orders}
            latest = latest.model_copy(update=update)
        found.append((sorted({key, *(charge.payment.payment_id for charge in same)}), latest))
    return found


def _order_of(charge: Charge, orders: dict[str, Order]) -> tuple[str, str]:
    """The id of the charge's order and an empty reason, or an empty id and why none was found."""
    found = charge.named_orders or [
        number
        for number in charge.other_numbers
        if number in orders and plausibly_paid_by(orders[number], charge)
    ]
    if len(found) > 1:
        return "", f"its Description names several orders ({', '.join(found[:5])})"
    if found:
        return found[0], ""
    if charge.other_numbers:
        return "", "no number in its Description is that of a loaded order that fits it"
    return "", "it has no order_id (metadata), and no order number in its Description"


def plausibly_paid_by(order: Order, charge: Charge) -> bool:
    """Whether the payer, time and amount fit the order. A bare number in a description may be a
    year or an invoice number, and a wrong join would invent a duplicate."""
    payment = charge.payment
    if charge.email and "@" in order.customer_id and charge.email != order.customer_id.lower():
        return False
    soon = abs((payment.captured_at or order.placed_at) - order.placed_at) <= _PAID_WITHIN
    return soon and (payment.amount_minor, payment.currency) == (order.total_minor, order.currency)


def _place_refunds(
    sources: Sources,
    money_by_order: dict[str, OrderMoney],
    owners: dict[str, Payment],
    joined: Joined,
) -> None:
    held = [(one.payment, one.refund) for one in sources.held.values()]
    ours = {refund.refund_id for _, refund in held if refund.intent_id}
    for key, refund in sorted(sources.refunds.items()):
        if key in ours:
            continue
        if not (payment := owners.get(refund.payment_id)):
            joined.leave_out(
                "refund", key, f"payment {refund.payment_id} is not loaded, or not joined"
            )
            continue
        if refund.currency != payment.currency:
            raise BadInput(
                f"Refund {key} is in {refund.currency}, and its payment {refund.payment_id} in "
                f"{payment.currency}. Correct one of them. Nothing was loaded."
            )
        money = money_by_order[payment.order_id]
        is_sum = key == REFUNDED_SUM + refund.payment_id
        moved = refund.model_copy(update={"payment_id": payment.payment_id})
        (money.printed if is_sum else money.listed).append(moved)

    for was, refund in held:
        payment = owners.get(was.payment_id, was)
        if payment.order_id not in money_by_order:
            continue
        money = money_by_order[payment.order_id]
        if not refund.intent_id:
            money.summed_before_minor += refund.amount_minor
            continue
        money.ours.append(refund.model_copy(update={"payment_id": payment.payment_id}))
        # The ledger finds the agent's refund by this payment's id, so the id has to stay.
        emptied = was.model_copy(update={"status": "voided", "captured_at": None})
        money.payments.setdefault(was.payment_id, emptied)
