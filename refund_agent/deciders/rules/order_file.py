"""What the look-ups showed about one order, and the refunds that follow from it."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from refund_agent.core.errors import Code
from refund_agent.core.money import spoken, to_minor
from refund_agent.core.record import Json
from refund_agent.core.transcript import Observation, Proposal
from refund_agent.deciders.rules.clauses import Sign
from refund_agent.deciders.rules.progress import Progress, call, data_of
from refund_agent.deciders.rules.reading import Concern
from refund_agent.money.model import PROVED_REASONS, Reason

LOOK_UPS = ("get_order", "get_payments", "get_refund_status")
REFUND_TOOLS = ("issue_refund", "propose_refund")
# People round: "refund my $80" is a request for all of 79.99.
ROUNDING = Decimal(1)
_GAPS = ("not_searched", "twin_order")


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

    def doubts_about(self, concern: Concern) -> bool:
        """Whether "nothing more is owed" may be the wrong answer to it."""
        doubts = data_of(self.refunds_read).get("doubts", [])
        codes = {doubt["code"] for doubt in doubts if doubt["hand_over"] != "no"}
        return bool(codes - {"twin_order"}) or self.may_hide_a_duplicate(concern)

    def may_hide_a_duplicate(self, concern: Concern) -> bool:
        doubts = data_of(self.refunds_read).get("doubts", [])
        amounts = [payment["amount"] for payment in self.captures]
        unproved = Sign.DUPLICATE in concern.signs and len(set(amounts)) == len(amounts)
        return unproved and any(doubt["code"] in _GAPS for doubt in doubts)

    def reasons_to_refund(self, concern: Concern) -> list[Reason]:
        """What the records prove comes first. The customer's word alone needs a plain request."""
        if proved := [reason for reason in PROVED_REASONS if self.owed_minor(reason)]:
            return proved
        kept = Decimal(data_of(self.refunds_read)["owed"]["customer_request"])
        whole = all(amount > kept - ROUNDING for amount in concern.amounts_asked)
        return ["customer_request"] if kept and whole and concern.wants_it_all_back else []


def gate_answers(run: Progress, order_id: str) -> list[Observation]:
    """Without those that only said to read a new message first."""
    return [
        answer
        for answer in run.all_seen(*REFUND_TOOLS, order_id=order_id)
        if not (answer.error and answer.error.code == Code.UNREAD_MESSAGE)
    ]


def still_to_ask(run: Progress, file: OrderFile, concern: Concern) -> list[Reason]:
    granted: Counter[str] = Counter()
    for answer in map(data_of, gate_answers(run, file.order_id)):
        if "amount" in answer:
            granted[answer["reason"]] += to_minor(answer["amount"], file.currency)
    return [r for r in file.reasons_to_refund(concern) if granted[r] < file.owed_minor(r)]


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
    # When another ticket's refund came first, the gate answers with the books as they are now.
    covered = [one for one in gate_answers(run, order_id) if "already_refunding" in data_of(one)]
    refunds = covered[-1] if covered else refunds
    order = data_of(order_read).get("order")
    if not order:
        order = next((row for row in history(run) if row["order_id"] == order_id), None)
        order_read = run.seen("fetch_order_history")
    if order and order_read and payments and payments.ok and refunds and refunds.ok:
        return OrderFile(order, order_read, payments, refunds)
    return None
