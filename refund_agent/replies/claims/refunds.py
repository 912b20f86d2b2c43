"""Where each refund, payment and other record stands, by the latest observation of it."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import product

from refund_agent.core.effects import ACCEPTED
from refund_agent.core.transcript import Observation
from refund_agent.replies.claims.dates import Day, iso_day
from refund_agent.replies.claims.evidence import Money, Row, number_in

# A row with none of these says nothing of where anything stands.
_TELLING = {"status", "state", "refunds", "role", "order_id", "payment_id", "duplicate", "cap"}
_FIGURES = {
    "": ("captured_total", "owed"),
    "order": ("total",),
    "payments": ("amount",),
    "refundable": ("amount",),
    "owed": ("duplicate", "cancelled", "customer_request"),
    "limits": ("without_approval", "cap"),
}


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


@dataclass(frozen=True)
class SeenPayment:
    status: str
    disputed: bool


@dataclass
class RefundRecord:
    refunds: list[SeenRefund] = field(default_factory=list)
    orders_read: set[str | None] = field(default_factory=set)  # those whose refunds were listed
    order_of: dict[str, str] = field(default_factory=dict)  # by order id and by payment id
    statuses: dict[tuple[str, str], str] = field(default_factory=dict)  # of all else: kind, id
    payments: dict[str, dict[str, SeenPayment]] = field(default_factory=dict)  # by order, then id
    owed: dict[str, Decimal | None] = field(default_factory=dict)  # for a duplicate, by order
    in_doubt: set[str] = field(default_factory=set)  # orders whose books may hide what is owed
    paid_on: set[Day] = field(default_factory=set)  # the dates on orders and payments
    roles: set[str] = field(default_factory=set)
    blank: bool = True  # no call answered with anything but passages
    # By order, then by a name such as "limits.cap".
    figures: dict[str, dict[str, set[Decimal]]] = field(default_factory=dict)

    def orders_named(self, names: list[str]) -> set[str]:
        return {self.order_of[name] for name in names if name in self.order_of}

    def is_id(self, number: str) -> bool:
        ids = [*self.order_of, *(key for refund in self.refunds for key in refund.ids)]
        return any(key.rpartition("_")[2] == number for key in ids)


def read_refunds(observed: list[tuple[Observation, list[Row]]]) -> RefundRecord:
    record = RefundRecord()
    latest: dict[str, SeenRefund] = {}
    for observation, rows in sorted(observed, key=lambda pair: pair[0].observed_at.timestamp()):
        fields = (observation.data or {}).keys() - {"note"}
        if fields and "passages" not in fields:
            record.blank = False
        data = observation.data or {}
        doubts = data["doubts"] if isinstance(data.get("doubts"), list) else []
        if any(isinstance(one, dict) and one.get("hand_over") != "no" for one in doubts):
            record.in_doubt.add(str(data.get("order_id")).casefold())
        for row in (row for row in rows if not _TELLING.isdisjoint(row.fields)):
            if observation.ok and isinstance(row.fields.get("refunds"), list):
                record.orders_read.add(row.order_id)
            if row.order_id:
                _add_to_order(record, row, row.order_id)
            if refund := _refund_in(row, observation):
                for earlier in {latest[key] for key in refund.ids if key in latest}:
                    refund = _updated(earlier, refund)
                latest |= dict.fromkeys(refund.ids, refund)
            elif (own_id := _own_id(row)) and (status := _key(row, "status")):
                record.statuses[row.name.removesuffix("s"), own_id] = status
            if role := _key(row, "role"):
                record.roles.add(role)
    record.refunds = list(dict.fromkeys(latest.values()))
    return record


def _add_to_order(record: RefundRecord, row: Row, order_id: str) -> None:
    payment_id = _key(row, "payment_id")
    record.order_of[order_id] = record.order_of[payment_id or order_id] = order_id
    for key in _FIGURES.get(row.name, ()):
        if (figure := number_in(row.fields.get(key))) is not None:
            figures = record.figures.setdefault(order_id, {})
            name = f"{row.name}.{payment_id if row.name == 'refundable' else key}"
            figures.setdefault(name.lstrip("."), set()).add(figure)
    if row.name in ("order", "orders", "payments"):
        record.paid_on.update(_days(row))
    if row.name == "owed":
        record.owed[order_id] = number_in(row.fields.get("duplicate"))
    elif row.name == "payments" and payment_id and (status := _key(row, "status")):
        payment = SeenPayment(status, bool(row.fields.get("disputed")))
        record.payments.setdefault(order_id, {})[payment_id] = payment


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


def _refund_in(row: Row, observation: Observation) -> SeenRefund | None:
    if "refund_id" not in row.fields and "intent_id" not in row.fields:
        return None
    ids = frozenset(filter(None, (_key(row, "refund_id"), _key(row, "intent_id"))))
    state = _key(row, "state") or _key(row, "status")
    if not ids or not state:
        return None
    # Only the gate answers with an intent at the top of its data, or with legs.
    ours = row.name in ("", "legs") and "intent_id" in row.fields and "state" in row.fields
    days = _days(row) + ([observation.observed_at.timetuple()[:3]] if ours else [])
    return SeenRefund(
        ids=ids,
        order_id=row.order_id,
        payment_id=_key(row, "payment_id"),
        amount=number_in(row.fields.get("amount")),
        currency=row.currency,
        state="processing" if state == "pending" else state,
        days=frozenset(days),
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


def _days(row: Row) -> list[Day]:
    texts = (value for value in row.fields.values() if isinstance(value, str))
    return list(filter(None, map(iso_day, texts)))


def _own_id(row: Row) -> str | None:
    kind = row.name.removesuffix("s")
    keys = row.fields.keys() & {f"{kind}_id", "id", kind, "name"}
    return _key(row, min(keys, key=lambda key: (not key.endswith("id"), key))) if keys else None


def _key(row: Row, name: str) -> str | None:
    value = row.fields.get(name)
    return str(value).casefold() if value and isinstance(value, (str, int)) else None
