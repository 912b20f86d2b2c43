"""Where each refund stands, by the latest observation of it."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import product

from refund_agent.core.claims.dates import Day, iso_day
from refund_agent.core.claims.evidence import Money, Row, number_in, rows
from refund_agent.core.intents import ACCEPTED
from refund_agent.core.transcript import Observation


@dataclass(frozen=True)
class SeenRefund:
    ids: frozenset[str]  # the gateway's and the intent's
    order_id: str | None
    payment_id: str | None
    amount: Decimal | None  # a denied request shows none
    currency: str | None
    state: str
    days: frozenset[Day]
    ours: bool  # asked for in this run
    needed_approval: bool | None


@dataclass
class RefundRecord:
    refunds: list[SeenRefund] = field(default_factory=list)
    orders_read: set[str | None] = field(default_factory=set)  # those whose refunds were listed
    order_of: dict[str, str] = field(default_factory=dict)  # by order id and by payment id
    statuses: dict[tuple[str, str], str] = field(default_factory=dict)  # of all else: kind, id


def read_refunds(observations: list[Observation]) -> RefundRecord:
    record = RefundRecord()
    latest: dict[str, SeenRefund] = {}
    for observation in sorted(observations, key=lambda seen: seen.observed_at.timestamp()):
        for row in rows(observation.data):
            order_id = row.context.get("order_id", "").casefold() or None
            if observation.ok and isinstance(row.fields.get("refunds"), list):
                record.orders_read.add(order_id)
            if order_id:
                record.order_of[order_id] = order_id
                record.order_of[_key(row, "payment_id") or order_id] = order_id
            if refund := _refund_in(row, order_id, observation):
                for earlier in {latest[key] for key in refund.ids if key in latest}:
                    refund = _updated(earlier, refund)
                latest |= dict.fromkeys(refund.ids, refund)
            elif (status := _key(row, "status")) and (own_id := _own_id(row)):
                record.statuses[row.name.removesuffix("s"), own_id] = status
    record.refunds = list(dict.fromkeys(latest.values()))
    return record


def totals(refunds: list[SeenRefund]) -> dict[Money, list[SeenRefund]]:
    """The sums that a person may speak of: this run's refunds, an order's, or all of them."""
    groups: dict[tuple[object, ...], list[SeenRefund]] = {}
    for refund in refunds:
        owners = ["any run", "this run"] if refund.ours else ["any run"]
        states = [refund.state, "accepted"] if refund.state in ACCEPTED else [refund.state]
        for group in product([refund.currency], {None, refund.order_id}, owners, states):
            groups.setdefault(group, []).append(refund)
    return {
        (Decimal(sum(r.amount or 0 for r in group)), group[0].currency): group
        for group in groups.values()
        if len(group) > 1
    }


def _refund_in(row: Row, order_id: str | None, observation: Observation) -> SeenRefund | None:
    ids = frozenset(filter(None, (_key(row, "refund_id"), _key(row, "intent_id"))))
    state = _key(row, "state") or _key(row, "status")
    if not ids or not state:
        return None
    # Only the gate answers with an intent at the top of its data.
    ours = not row.name and "intent_id" in row.fields and "state" in row.fields
    days = [iso_day(value) for value in row.fields.values() if isinstance(value, str)]
    days += [observation.observed_at.timetuple()[:3]] if ours else []
    return SeenRefund(
        ids=ids,
        order_id=order_id,
        payment_id=_key(row, "payment_id"),
        amount=number_in(row.fields.get("amount")),
        currency=row.context.get("currency", "").upper() or None,
        state="processing" if state == "pending" else state,
        days=frozenset(filter(None, days)),
        ours=ours,
        needed_approval=bool(row.fields.get("needs_approval")) if ours else None,
    )


def _updated(earlier: SeenRefund, later: SeenRefund) -> SeenRefund:
    return replace(
        later,
        ids=earlier.ids | later.ids,
        order_id=later.order_id or earlier.order_id,
        days=earlier.days | later.days,
        ours=earlier.ours or later.ours,
        needed_approval=later.needed_approval if later.ours else earlier.needed_approval,
    )


def _own_id(row: Row) -> str | None:
    return _key(row, row.name.removesuffix("s") + "_id") or _key(row, "id")


def _key(row: Row, name: str) -> str | None:
    value = row.fields.get(name)
    return str(value).casefold() if value and isinstance(value, str | int) else None
