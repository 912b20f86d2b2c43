"""Fitting all that the files say into one set of records, in which each payment is there once."""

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
    points_elsewhere,
    rest_of,
)
from refund_ops.importers.refunded import Account, refunded_sums
from refund_ops.importers.sources import Charge, Sources
from refund_ops.importers.updates import with_goods_left

_PAID_WITHIN = timedelta(days=2)
R = TypeVar("R", Order, Payment)


@dataclass
class Joined:
    rows: ShopRows = field(default_factory=ShopRows)
    # Saved too, so that the order's books can say that they were left out.
    strangers: list[Payment] = field(default_factory=list)
    not_joined: list[Json] = field(default_factory=list)
    outranked: list[str] = field(default_factory=list)  # plain rows that an export contradicts

    def leave(self, kind: str, key: str, why: str) -> None:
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
    orders = sources.orders | {key: _exported(sale.order) for key, sale in sources.sales.items()}
    joined.outranked += [
        key for key, order in sources.orders.items() if order.row() != orders[key].row()
    ]
    orders |= {key: _beside(orders[key], sources.orders[key]) for key in joined.outranked}
    accounts = {key: Account(sources.sales.get(key)) for key in orders}
    owners = _place_payments(sources, orders, accounts, joined)
    for account in accounts.values():
        _merge_lookalikes(account, owners, joined)
    _place_refunds(sources, accounts, owners, joined)
    for order_id in sorted(orders):
        account = accounts[order_id]
        joined.rows.orders.append(orders[order_id])
        joined.rows.payments += account.payments.values()
        joined.strangers += [p for p in account.strangers if p.payment_id not in account.payments]
        joined.rows.refunds += account.listed + refunded_sums(account)
    _place_goods(sources, {key: account.listed for key, account in accounts.items()}, joined)
    joined.rows.orders = [
        with_time_zone(order, (p.captured_at for p in accounts[order.order_id].payments.values()))
        for order in joined.rows.orders
    ]
    joined.rows.payments = [_in_utc(payment) for payment in joined.rows.payments]
    return joined


def _in_utc(payment: Payment) -> Payment:
    if not (payment.captured_at and payment.captured_at.utcoffset()):
        return payment
    return payment.model_copy(update={"captured_at": payment.captured_at.astimezone(UTC)})


def _place_goods(sources: Sources, refunds: dict[str, list[Refund]], joined: Joined) -> None:
    """`refunds` has each loaded order's."""
    goods: dict[str, dict[str, list[Any]]] = defaultdict(lambda: {name: [] for name in GOODS})
    for name in GOODS:
        rows = getattr(sources, name)
        for key in sorted(rows, key=lambda key: (len(key), key)):  # so L2 is before L10
            if (row := rows[key]).order_id in refunds:
                goods[row.order_id][name].append(row)
            else:
                why = f"order {row.order_id} is not loaded"
                joined.leave(name.removesuffix("s"), key.rpartition("\t")[2], why)
    fitted: dict[str, Refund] = {}
    for place, order in enumerate(joined.rows.orders):
        listed = refunds[order.order_id]
        if order.order_id not in goods and not listed:
            continue
        own = goods[order.order_id]
        lines = _lines_of(order, [line.priced(order.currency) for line in own["lines"]], joined)
        order, listed, strays = with_goods(order, lines, own["shipments"], own["returns"], listed)
        joined.rows.orders[place] = order
        fitted |= {refund.refund_id: refund for refund in listed}
        for kind, key, line_id in strays:
            joined.leave(kind, key, f"order {order.order_id} has no line {line_id}")
    joined.rows.refunds = [fitted.get(one.refund_id, one) for one in joined.rows.refunds]


def _lines_of(order: Order, plain: list[Line], joined: Joined) -> list[Line]:
    """An export's lines are the whole order, so any other would count its goods twice."""
    exported = {line.line_id: line for line in order.lines}
    for line in plain if exported else []:
        if line.line_id not in exported:
            joined.leave("line", line.line_id, f"order {order.order_id} has its export's lines")
        elif line.row(order.currency) != exported[line.line_id].row(order.currency):
            joined.outranked.append(line.line_id)
    return order.lines or plain


def _beside(exported: Order, plain: Order) -> Order:
    """The export counts, but it may be the older: it undoes no shipment and no refund."""
    refunded = max(exported.refunded_amount_minor, plain.refunded_amount_minor)
    return with_goods_left(exported, plain).model_copy(update={"refunded_amount_minor": refunded})


def _exported(record: R) -> R:
    """A row that 0.1.0 kept from an export does not say that it is from one."""
    return (
        record if record.origin == "export" else record.model_copy(update={"origin": "old_export"})
    )


def _place_payments(
    sources: Sources, orders: dict[str, Order], accounts: dict[str, Account], joined: Joined
) -> dict[str, Payment]:
    """Returns the payment that each id stands for: its own, its intent's, or a stand-in's."""
    owners: dict[str, Payment] = {}
    plain = dict(sources.payments)
    for names, charge in _each_once(sources.charges):
        twins = [plain.pop(name) for name in names if name in plain]
        order_id, why = (twins[0].order_id, "") if twins else _order_of(charge, orders)
        if order_id not in orders:
            why = why or f"order {order_id} is not loaded"
            joined.leave("payment", charge.payment.payment_id, why)
            continue
        disputed = any(payment.disputed for payment in (charge.payment, *twins))
        payment = _exported(charge.payment)
        payment = payment.model_copy(update={"order_id": order_id, "disputed": disputed})
        elsewhere = points_elsewhere(payment, orders[order_id], [])
        if elsewhere and twins:  # the shop's own row settles whose it is
            payment = payment.model_copy(update={"origin": "shop"})
        elif elsewhere:
            why = f"it has the number of order {order_id}, but another payer or order is on it"
            joined.leave("payment", payment.payment_id, why)
            accounts[order_id].strangers.append(payment)
            continue
        joined.outranked += [twin.payment_id for twin in twins if _differ(twin, payment)]
        accounts[order_id].payments[payment.payment_id] = payment
        accounts[order_id].charges.append(charge)
        owners |= dict.fromkeys(names, payment)

    # A stand-in comes back as a plain row when what `order` printed is imported.
    stand_ins = {key: plain.pop(key) for key in map(STAND_IN.__add__, orders) if key in plain}
    stand_ins |= {s.stand_in.payment_id: s.stand_in for s in sources.sales.values() if s.stand_in}
    for key, payment in [*sorted(plain.items()), *stand_ins.items()]:
        if not (account := accounts.get(payment.order_id)):
            joined.leave("payment", key, f"order {payment.order_id} is not loaded")
        elif key not in stand_ins:
            owners[key] = account.payments[key] = payment
        elif rest := rest_of(payment, orders[payment.order_id], account.payments.values()):
            owners[key] = account.payments[key] = rest.model_copy(update={"origin": "stand_in"})
        elif real := account.gateway_payment():
            owners[key] = real
    return owners


def _merge_lookalikes(account: Account, owners: dict[str, Payment], joined: Joined) -> None:
    """An intent beside an equal charge is taken for its own, unless the charge names another."""
    if len(account.payments) < 2:
        return
    known = {charge.payment.payment_id for charge in account.charges if charge.payment_intent}
    captured = [p for _, p in sorted(account.payments.items()) if p.status == "captured"]
    charges = [p for p in captured if p.payment_id[:3] == "ch_" and p.payment_id not in known]
    for intent in (p for p in captured if p.payment_id.startswith("pi_")):
        if not (same := next((p for p in charges if not _differ(p, intent)), None)):
            continue
        charges.remove(same)
        same = same.model_copy(update={"disputed": same.disputed or intent.disputed})
        del account.payments[intent.payment_id]
        owners[intent.payment_id] = account.payments[same.payment_id] = same
        if STAND_IN + same.order_id in owners:
            owners[STAND_IN + same.order_id] = same
        account.charges = [
            row.model_copy(update={"payment": same})
            if row.payment.payment_id == intent.payment_id
            else row
            for row in account.charges
        ]
        why = f"it may be {same.payment_id} again; Stripe's PaymentIntent ID column would tell"
        joined.leave("payment", intent.payment_id, why)


def _differ(one: Payment, other: Payment) -> bool:
    return (one.amount_minor, one.status) != (other.amount_minor, other.status)


def _each_once(charges: dict[str, Charge]) -> list[tuple[list[str], Charge]]:
    """An intent and its charge are one payment. A failed charge is not: the intent outlives it."""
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
    """The order's id, or else why there is none."""
    found = charge.named_orders or [
        number
        for number in charge.other_numbers
        if number in orders and bears_out(orders[number], charge)
    ]
    if len(found) > 1:
        return "", f"its Description names several orders ({', '.join(found[:5])})"
    if found:
        return found[0], ""
    if charge.other_numbers:
        return "", "no number in its Description is that of a loaded order that fits it"
    return "", "it has no order_id (metadata), and no order number in its Description"


def bears_out(order: Order, charge: Charge) -> bool:
    """A bare number may be a year or an invoice's, and a wrong join would invent a duplicate."""
    payment = charge.payment
    if charge.email and "@" in order.customer_id and charge.email != order.customer_id.lower():
        return False
    soon = abs((payment.captured_at or order.placed_at) - order.placed_at) <= _PAID_WITHIN
    return soon and (payment.amount_minor, payment.currency) == (order.total_minor, order.currency)


def _place_refunds(
    sources: Sources, accounts: dict[str, Account], owners: dict[str, Payment], joined: Joined
) -> None:
    held = [(one.payment, one.refund) for one in sources.held.values()]
    ours = {refund.refund_id for _, refund in held if refund.intent_id}
    for key, refund in sorted(sources.refunds.items()):
        if key in ours:
            continue
        if not (payment := owners.get(refund.payment_id)):
            joined.leave("refund", key, f"payment {refund.payment_id} is not loaded, or not joined")
            continue
        if refund.currency != payment.currency:
            raise BadInput(
                f"Refund {key} is in {refund.currency}, and its payment {refund.payment_id} in "
                f"{payment.currency}. Correct one of them. Nothing was loaded."
            )
        account = accounts[payment.order_id]
        is_sum = key == REFUNDED_SUM + refund.payment_id
        moved = refund.model_copy(update={"payment_id": payment.payment_id})
        (account.printed if is_sum else account.listed).append(moved)

    for was, refund in held:
        payment = owners.get(was.payment_id, was)
        if payment.order_id not in accounts:
            continue
        account = accounts[payment.order_id]
        if not refund.intent_id:
            account.summed_before_minor += refund.amount_minor
            continue
        account.ours.append(refund.model_copy(update={"payment_id": payment.payment_id}))
        # The ledger finds the agent's refund by this payment's id, so the id has to stay.
        emptied = was.model_copy(update={"status": "voided", "captured_at": None})
        account.payments.setdefault(was.payment_id, emptied)
