"""What the look-ups showed about one order, and the refunds that follow from it."""

from dataclasses import dataclass
from decimal import Decimal

from refund_agent.core.intents import Reason
from refund_agent.core.money import spoken, to_major, to_minor
from refund_agent.core.record import Json
from refund_agent.core.transcript import Observation, Proposal
from refund_agent.deciders.rules.progress import Progress, call, data_of
from refund_agent.deciders.rules.reading import Concern

LOOK_UPS = ("get_order", "get_payments", "get_refund_status")
REFUND_TOOLS = ("issue_refund", "propose_refund")
# People round: "refund my $80" is a request for all of 79.99.
ROUNDING = Decimal(1)


@dataclass(frozen=True)
class OrderFile:
    order: Json
    order_read: Observation
    payments_read: Observation
    refunds_read: Observation

    @property
    def order_id(self) -> str:
        return str(self.order["order_id"])

    @property
    def currency(self) -> str:
        return str(self.order["currency"])

    @property
    def payments(self) -> list[Json]:
        return list(data_of(self.payments_read)["payments"])

    @property
    def captures(self) -> list[Json]:
        return [payment for payment in self.payments if payment["status"] == "captured"]

    @property
    def refunds(self) -> list[Json]:
        return list(data_of(self.refunds_read)["refunds"])

    @property
    def open_requests(self) -> list[Json]:
        return list(data_of(self.refunds_read)["open_requests"])

    @property
    def money_is_going_back(self) -> bool:
        live = (refund["status"] in ("processing", "succeeded") for refund in self.refunds)
        return any(live) or bool(self.open_requests)

    def owed_minor(self, reason: Reason) -> int:
        return to_minor(data_of(self.refunds_read)["owed"][reason], self.currency)

    def spoken(self, amount: int | str) -> str:
        return spoken(amount, self.currency)

    def reason_to_refund(self, concern: Concern) -> Reason | None:
        """What the records prove comes first. The customer's word alone needs a plain request."""
        proved: tuple[Reason, ...] = ("cancelled", "duplicate")
        if reason := next((reason for reason in proved if self.owed_minor(reason)), None):
            return reason
        kept = Decimal(data_of(self.refunds_read)["owed"]["customer_request"])
        whole = all(amount > kept - ROUNDING for amount in concern.amounts_asked)
        return "customer_request" if kept and whole and concern.wants_it_all_back else None

    def refunds_due(self, reason: Reason, tool: str) -> list[Proposal]:
        """All that is owed, from the latest capture back; for a duplicate, from the twins."""
        amounts = [payment["amount"] for payment in self.captures]
        refundable = data_of(self.refunds_read)["refundable"]
        left = {row["payment_id"]: to_minor(row["amount"], self.currency) for row in refundable}
        in_turn = sorted(self.captures, key=lambda p: (amounts.count(p["amount"]) > 1, _when(p)))
        due, owed = [], self.owed_minor(reason)
        for payment_id in (payment["payment_id"] for payment in reversed(in_turn)):
            if part := min(owed, left.get(payment_id, 0)):
                owed -= part
                asked = {"payment_id": payment_id, "amount": to_major(part, self.currency)}
                due.append(call(tool, order_id=self.order_id, reason=reason, **asked))
        return due


def history(run: Progress) -> list[Json]:
    return list(data_of(run.seen("fetch_order_history")).get("orders", []))


def look_ups(run: Progress, order_id: str) -> list[Proposal]:
    """Those still to make. The history already holds what `get_order` would say."""
    listed = any(order["order_id"] == order_id for order in history(run))
    names = [name for name in LOOK_UPS if not (listed and name == "get_order")]
    return run.untried(*(call(name, order_id=order_id) for name in names))


def is_concealed(run: Progress, order_id: str) -> bool:
    return any(o.error and o.error.concealed for o in run.all_seen(*LOOK_UPS, order_id=order_id))


def order_file(run: Progress, order_id: str) -> OrderFile | None:
    """None unless every look-up answered: a failed read is not an empty one."""
    order_read, payments, refunds = (run.seen(name, order_id=order_id) for name in LOOK_UPS)
    order = data_of(order_read).get("order")
    if not order:
        order = next((row for row in history(run) if row["order_id"] == order_id), None)
        order_read = run.seen("fetch_order_history")
    if order and order_read and payments and payments.ok and refunds and refunds.ok:
        return OrderFile(order, order_read, payments, refunds)
    return None


def _when(payment: Json) -> str:
    # Without the zone, a time with no fraction of a second sorts before one that has it.
    return str(payment["captured_at"] or "").removesuffix("Z")
