"""The outcome of each problem in a ticket: which facts answer the customer, and what is left for a
person. The outcomes add up to one report."""

from dataclasses import dataclass, field

from refund_agent.core.arguments import ReportArguments, Status
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.results import GateAnswer, OrderBooks
from refund_agent.core.text import clip
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import ABOUT_A_CHARGE, Clause, Sign
from refund_agent.deciders.rules.order_file import (
    LOOK_UPS,
    OrderFile,
    gate_answers,
    is_concealed,
    order_file,
    still_to_ask,
)
from refund_agent.deciders.rules.phrases import plain, says
from refund_agent.deciders.rules.progress import Progress
from refund_agent.deciders.rules.reading import Concern
from refund_agent.intake import own_words
from refund_agent.replies.case_file import REFUND_TOOLS, AnsweredCall
from refund_agent.replies.facts import facts_of
from refund_agent.replies.goods_facts import PARCELS, RETURNS
from refund_agent.replies.rendering import ENGLISH

WORST_FIRST: tuple[Status, ...] = ("escalated", "refused", "completed")
# The limits of a report.
MAX_PICKS = 100
MAX_QUOTES = 8
QUOTE_CHARACTERS = 200
_CHARGES = ("charged_once", "paid_in_parts", "not_charged")
_OTHER_PAYMENTS = ("hold", "attempt_failed", "not_collected", "payment_pending")


@dataclass
class Outcome:
    status: Status = "completed"
    wanted: list[str] = field(default_factory=list)  # facts' ids, or how they start
    hypotheses: list[str] = field(default_factory=list)
    open_questions: list[str] = field(default_factory=list)

    def say(self, about: str, *sentences: str) -> None:
        """Pick these facts. Any that the records do not support are dropped later."""
        self.wanted += [f"{sentence}:{about}" for sentence in sentences]

    def refuse(self) -> None:
        self.status = min(self.status, "refused", key=WORST_FIRST.index)

    def escalate(self, *questions: str) -> None:
        self.status = "escalated"
        self.open_questions += questions


def hand_over(question: str, *facts: str) -> Outcome:
    return Outcome("escalated", list(facts), open_questions=[question])


def hand_over_clauses(clauses: list[Clause]) -> list[Outcome]:
    quotes = [clip(clause.text, QUOTE_CHARACTERS) for clause in clauses[:MAX_QUOTES]]
    return [hand_over(f"The customer wrote “{q}”. What should be done about it?") for q in quotes]


def submit(run: Progress, outcomes: list[Outcome]) -> list[Proposal]:
    wanted = tuple(f"{name}:" for outcome in outcomes for name in outcome.wanted)
    facts = facts_of(run.terms, run.case_file)
    status = min((outcome.status for outcome in outcomes), key=WORST_FIRST.index)
    written = plain(own_words("\n".join(run.transcript.texts)))
    report = ReportArguments(
        status=status,
        urgent=status == "escalated" and says("urgent", written),
        language=ENGLISH,
        say=[name for name in facts if f"{name}:".startswith(wanted)][:MAX_PICKS],
        hypotheses=[guess for o in outcomes for guess in o.hypotheses],
        open_questions=list(dict.fromkeys(q for o in outcomes for q in o.open_questions)),
    )
    return [
        Proposal(
            name="submit_report",
            arguments=report.model_dump(exclude={"customer_message"}),
        )
    ]


def outcome_of(run: Progress, order_id: str, concern: Concern, of_goods: bool = False) -> Outcome:
    file = order_file(run, order_id)
    if not file:
        return _unread(run, order_id)
    outcome, order = Outcome(), f"order {file.order_id}"
    answers = [
        one for one in gate_answers(run, file.order_id) if not isinstance(one.result, OrderBooks)
    ]
    if concern.about_money or file.books.proved_owed or not of_goods:
        _tell_the_past(outcome, file)
    _raise_open_requests(outcome, file)
    outcome.wanted += ["sorry_trouble"] if Sign.GOODS in concern.signs else []
    for answer in answers:
        _judge_answer(outcome, file, answer)
    if reasons := file.reasons_to_refund(concern):
        left = still_to_ask(run, file, concern)
        if left and all(answer.ok for answer in answers):
            outcome.escalate(
                f"This run could not settle {order} ({left[0]}). Should it be refunded?"
            )
        elif reasons == ["duplicate"] and concern.asks_about_the_purchase:
            outcome.escalate(f"Does the customer also want money back for {order} itself?")
    elif (of_goods and not concern.signs) or file.books.proved_owed:
        pass  # the plan for the goods answers the ticket, or closing hands it over
    elif (
        run.case_file.calls_to(*REFUND_TOOLS, order_id=file.order_id)
        and not file.money_is_going_back
    ):
        if not answers:
            outcome.escalate(f"The customer took back a request on {order}. Is it due?")
    elif not answers or of_goods:
        _explain_no_refund(outcome, file, concern)
    _raise_open_matters(outcome, file, concern)
    return outcome


def _raise_open_matters(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order = f"order {file.order_id}"
    if concern.may_want_goods and file.books.proved_owed > file.owed("duplicate"):
        outcome.escalate(f"Money is owed on {order}. Does the customer want that, or goods?")
    if file.may_hide_a_duplicate(concern):
        outcome.escalate(f"Was {order} also paid in a way that it does not show?")
    if any(payment.disputed for payment in file.payments):
        outcome.escalate(f"A payment on {order} is disputed. How does that stand?")


def _tell_the_past(outcome: Outcome, file: OrderFile) -> None:
    """Pick the facts about the order's past. That makes the reply about this order, however the
    ticket pointed to it."""
    outcome.say(file.order_id, "order_cancelled", "charged_twice", "charged_often", "overcharged")
    if file.owed("lost"):
        outcome.say(file.order_id, *PARCELS)
    if file.owed("returned"):
        outcome.say(file.order_id, *RETURNS)
    for refund in file.books.refunds:
        outcome.say(refund.refund_id, "refund_processing", "refund_completed")
    outcome.say(file.order_id, "refunded")


def _raise_open_requests(outcome: Outcome, file: OrderFile) -> None:
    order = f"order {file.order_id}"
    for request in file.books.open_requests:
        if request.state == State.UNKNOWN:
            outcome.escalate(f"What became of the earlier request on {order}?")
        elif request.state == State.BY_HAND:
            outcome.escalate(f"When will the refund on {order} be paid by hand?")


def _unread(run: Progress, order_id: str) -> Outcome:
    if is_concealed(run, order_id):
        return hand_over(
            "The order that the customer names is not on their account. Which one do they mean?",
            "order_not_found",
        )
    if all(read.ok for read in run.case_file.calls_to(*LOOK_UPS, order_id=order_id)):
        return hand_over(
            f"Order {order_id} was not looked at within this run's limits. What is it owed?"
        )
    return hand_over(
        f"The records of order {order_id} could not be read. What is it owed?", "unreadable"
    )


def _judge_answer(outcome: Outcome, file: OrderFile, seen: AnsweredCall) -> None:
    """Set the outcome from the gate's answer. A leg that was not paid needs no question here,
    because closing names it."""
    answer, order = seen.result, f"order {file.order_id}"
    if not isinstance(answer, GateAnswer):
        outcome.escalate(f"What became of the refund request on {order}?")
    elif answer.denial == "outside_window" and not file.books.proved_owed:
        outcome.refuse()
    elif answer.denial:
        outcome.escalate(f"Should the refund that policy stopped on {order} be made?")
    for leg in seen.legs:
        if leg.state == State.DRAFT:
            outcome.escalate(f"Should the drafted refund on {order} be made?")
        elif leg.state == State.REJECTED:
            outcome.refuse()
        elif leg.state not in ACCEPTED:
            outcome.escalate()


def _explain_no_refund(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order = f"order {file.order_id}"
    if file.doubts_about(concern):
        outcome.say(file.order_id, "in_doubt")
        outcome.escalate()
    elif concern.signs & ABOUT_A_CHARGE:
        _explain_charges(outcome, file, concern)
    elif not file.captures:
        outcome.say(file.order_id, *_CHARGES, *_OTHER_PAYMENTS)
    elif not file.books.on_request:
        return
    elif concern.asks_about_the_purchase:
        outcome.escalate(f"How much of {order} does the customer want back, and on what terms?")
    elif not file.money_is_going_back:
        charges = _CHARGES if Sign.MONEY in concern.signs else ()
        outcome.say(file.order_id, "no_refund", *charges)
        outcome.escalate(f"The records prove nothing owed on {order}. Is a refund due?")
    elif concern.signs & {Sign.PARTIAL, Sign.REQUEST}:
        outcome.escalate(f"The customer expects more back on {order}. Is more due?")


def _explain_charges(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order = f"order {file.order_id}"
    outcome.say(file.order_id, *_CHARGES)
    if Sign.DUPLICATE not in concern.signs:
        outcome.escalate(f"The records prove nothing owed on {order}. Is the charge right?")
    elif sum(file.captures) <= file.order.total:
        outcome.say(file.order_id, *_OTHER_PAYMENTS)
        if any(doubt.code == "not_searched" for doubt in file.books.doubts):
            outcome.escalate(f"Does the gateway hold a payment that {order} lacks?")
        if Sign.STATUS in concern.signs and not file.money_is_going_back:
            outcome.escalate(f"The customer expects a refund on {order}. Was one promised?")
