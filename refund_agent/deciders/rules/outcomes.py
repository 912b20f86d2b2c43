"""Words what was found and done about one order."""

from decimal import Decimal

from refund_agent.core.money import spoken
from refund_agent.core.record import Json
from refund_agent.core.shop import REFUNDED_SUM
from refund_agent.core.transcript import Observation
from refund_agent.deciders.rules.clauses import ABOUT_A_CHARGE, Sign
from refund_agent.deciders.rules.order_file import (
    LOOK_UPS,
    REFUND_TOOLS,
    OrderFile,
    gate_answers,
    is_concealed,
    order_file,
    still_to_ask,
)
from refund_agent.deciders.rules.progress import Progress, data_of
from refund_agent.deciders.rules.reading import Concern
from refund_agent.deciders.rules.report import Outcome, hand_over
from refund_agent.money.model import ACCEPTED, UNCONFIRMED, UNSENT, Reason, State

# An order can have any number of refunds, and a reply has to stay readable.
REFUNDS_TOLD = 5
_REFUND_STATUS = {
    "processing": "is still processing",
    "succeeded": "has been completed",
    "failed": "failed",
    "cancelled": "was cancelled",
}


def outcome_of(run: Progress, order_id: str, concern: Concern) -> Outcome:
    file = order_file(run, order_id)
    if not file:
        return _unread(run, order_id)
    outcome = Outcome()
    answers = [one for one in gate_answers(run, file.order_id) if one is not file.refunds_read]
    _tell_charges(outcome, file, concern)
    _tell_earlier_refunds(outcome, file)
    for answer in answers:
        _tell_answer(outcome, file, answer)
    if file.reasons_to_refund(concern):
        _tell_what_is_left(outcome, file, concern, still_to_ask(run, file, concern), answers)
    elif run.all_seen(*REFUND_TOOLS, order_id=file.order_id) and not file.money_is_going_back:
        if not answers:
            outcome.escalate(f"The customer took back a request on order {order_id}. Is it due?")
    elif not answers:
        _explain_no_refund(outcome, file, concern)
    if file.may_hide_a_duplicate(concern):
        outcome.escalate(f"Was order {file.order_id} also paid in a way that it does not show?")
    if any(payment["disputed"] for payment in file.payments):
        outcome.escalate(f"A payment on order {file.order_id} is disputed. How does that stand?")
    return outcome


def _unread(run: Progress, order_id: str) -> Outcome:
    if is_concealed(run, order_id):
        return hand_over(
            "The order that the customer names is not on their account. Which one do they mean?",
            "I could not find that order on your account. Please check the order number.",
        )
    reads = run.all_seen(*LOOK_UPS, order_id=order_id)
    if all(read.ok for read in reads):
        return hand_over(
            f"Order {order_id} was not looked at within this run's limits. What is it owed?",
            "I was not able to check everything that you asked about.",
        )
    outcome = hand_over(
        f"The records of order {order_id} could not be read. What is it owed?",
        "I am sorry, I could not read all of your order's records just now.",
    )
    for read in reads:
        if read.error:
            outcome.note(f"A look-up ended with {read.error.code}.", read)
    return outcome


def _tell_charges(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order, count = f"Order {file.order_id}", len(file.captures)
    total = file.spoken(file.order["total"])
    taken = file.spoken(data_of(file.payments_read)["captured_total"])
    payments = {0: "no payment", 1: f"one payment of {taken}"}.get(
        count, f"{count} payments, {taken} in all"
    )
    charges = f"{order} comes to {total}, and we took {payments}."
    outcome.note(charges, file.order_read, file.payments_read)
    if concern.signs & (ABOUT_A_CHARGE | {Sign.MONEY}) or count != 1:
        outcome.say(charges)
    if file.order["status"] == "cancelled":
        outcome.tell(f"{order} was cancelled.", file.order_read)


def _tell_earlier_refunds(outcome: Outcome, file: OrderFile) -> None:
    for refund in file.refunds[-REFUNDS_TOLD:]:
        outcome.tell(_refund_sentence(file, refund, refund["status"]), file.refunds_read)
    for request in file.open_requests[-REFUNDS_TOLD:]:
        subject = f"An earlier request for {_amount(request)} on order {file.order_id}"
        if request["state"] in UNSENT:
            stage = "approval" if request["state"] == State.AWAITING_APPROVAL else "its turn"
            outcome.tell(f"{subject} is waiting for {stage}.", file.refunds_read)
        elif request["state"] in UNCONFIRMED:
            outcome.tell(f"{subject} has an outcome that is not known yet.", file.refunds_read)
            if request["state"] == State.UNKNOWN:
                outcome.escalate(f"What became of the earlier request on order {file.order_id}?")
        elif request["state"] == State.BY_HAND:
            outcome.tell(f"{subject} is with a colleague.", file.refunds_read)
            outcome.escalate(f"When will the refund on order {file.order_id} be paid by hand?")
        else:
            outcome.tell(_refund_sentence(file, request, request["state"]), file.refunds_read)


def _tell_answer(outcome: Outcome, file: OrderFile, answer: Observation) -> None:
    """Word the gate's answer to one request of this run."""
    data = answer.data or {}
    if data.get("denial"):
        return _tell_denial(outcome, file, answer)
    if not data:
        outcome.say(
            f"I asked for a refund on order {file.order_id}, and cannot confirm the outcome yet."
        )
        return outcome.escalate(f"What became of the refund request on order {file.order_id}?")
    by_state: dict[str, list[Json]] = {}
    for leg in data.get("legs", [data]):
        by_state.setdefault(leg["state"], []).append(leg)
    for state, legs in by_state.items():
        total = {"amount": str(sum(Decimal(leg["amount"]) for leg in legs)), "refund_id": None}
        for leg in legs if len(legs) <= REFUNDS_TOLD and state in ACCEPTED else [legs[0] | total]:
            _tell_leg(outcome, f"order {file.order_id}", leg, answer)
    return None


def _tell_leg(outcome: Outcome, order: str, leg: Json, answer: Observation) -> None:
    """What has a case of its own, or is named when the run closes, needs no question here."""
    state, amount = leg["state"], _amount(leg)
    if state in ACCEPTED and not leg["refund_id"]:
        outcome.tell(f"We have issued refunds of {amount} in total for {order}.", answer)
    elif state in ACCEPTED:
        stage = "is now processing" if state == State.PROCESSING else "has been completed"
        issued = f"We have issued refund {leg['refund_id']} of {amount} for {order}"
        outcome.tell(f"{issued}, and it {stage}.", answer)
    elif state == State.DRAFT:
        drafted = f"I have drafted a request for a refund of {amount} on {order}"
        outcome.tell(f"{drafted}, for a colleague to review.", answer)
        outcome.escalate(f"Should the drafted refund on {order} be made?")
    elif state == State.REJECTED:
        outcome.tell(f"The request for {amount} on {order} was not approved.", answer)
        outcome.refuse()
    elif state == State.BY_HAND:
        outcome.tell(
            f"The request for {amount} on {order} has to be handled by a colleague.", answer
        )
        outcome.escalate()
    elif state in UNCONFIRMED:
        outcome.say(f"I asked for a refund on {order}, and cannot confirm the outcome yet.")
        outcome.escalate()
    else:
        outcome.tell(f"The request for {amount} on {order} did not go through.", answer)
        outcome.escalate()


def _tell_denial(outcome: Outcome, file: OrderFile, answer: Observation) -> None:
    intent, order = answer.data or {}, f"order {file.order_id}"
    denial, limits = intent["denial"], intent["limits"]
    if denial == "outside_window":
        why = f"the payment is outside our refund window of {limits['window_days']} days"
    elif denial == "over_cap":
        why = f"it would pass my limit of {file.spoken(limits['cap'])}"
    elif denial == "disputed":
        why = "a payment on it is disputed"
    else:
        why = "it needs a check by a person"
    outcome.tell(
        f"I cannot make this refund on {order}, because {why}.", answer, file.payments_read
    )
    proved = file.owed_minor("duplicate") or file.owed_minor("cancelled")
    if denial == "outside_window" and not proved:
        outcome.refuse()
    else:
        outcome.escalate(f"Should the refund that policy stopped on {order} be made?")


def _tell_what_is_left(
    outcome: Outcome,
    file: OrderFile,
    concern: Concern,
    left: list[Reason],
    answers: list[Observation],
) -> None:
    order = f"order {file.order_id}"
    if left and all(answer.ok for answer in answers):
        if answers or left == ["customer_request"]:
            outcome.say(f"I cannot settle all of your request on {order} myself.")
        else:
            owed = file.spoken(file.owed_minor(left[0]))
            outcome.tell(f"Our records show that {owed} is owed on {order}.", file.refunds_read)
        outcome.escalate(f"This run could not settle {order} ({left[0]}). Should it be refunded?")
    elif file.reasons_to_refund(concern) == ["duplicate"] and concern.asks_about_the_purchase:
        outcome.escalate(f"Does the customer also want money back for {order} itself?")


def _explain_no_refund(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order = f"order {file.order_id}"
    if file.doubts_about(concern):
        outcome.say(f"I cannot tell from our records alone whether all is right with {order}.")
        outcome.escalate()
    elif concern.signs & ABOUT_A_CHARGE:
        _explain_charges(outcome, file, concern)
    elif not file.captures:
        outcome.say("So there is no payment to return.")
        _explain_other_payments(outcome, file)
    elif not file.owed_minor("customer_request"):
        return
    elif concern.asks_about_the_purchase:
        outcome.say(f"I cannot settle your request on {order} myself.")
        outcome.escalate(f"How much of {order} does the customer want back, and on what terms?")
    elif not file.money_is_going_back:
        if not file.refunds:
            outcome.tell(f"There is no refund on record for {order}.", file.refunds_read)
        outcome.escalate(f"The records prove nothing owed on {order}. Is a refund due?")
    elif concern.signs & {Sign.PARTIAL, Sign.REQUEST}:
        outcome.escalate(f"The customer expects more back on {order}. Is more due?")


def _explain_charges(outcome: Outcome, file: OrderFile, concern: Concern) -> None:
    order = f"order {file.order_id}"
    if Sign.DUPLICATE not in concern.signs:
        outcome.escalate(f"The records prove nothing owed on {order}. Is the charge right?")
    elif Decimal(data_of(file.payments_read)["captured_total"]) <= Decimal(file.order["total"]):
        _explain_no_duplicate(outcome, file)
        if Sign.STATUS in concern.signs and not file.money_is_going_back:
            outcome.escalate(f"The customer expects a refund on {order}. Was one promised?")


def _explain_no_duplicate(outcome: Outcome, file: OrderFile) -> None:
    outcome.say("That is no more than the order's total, so I found no extra charge.")
    _explain_other_payments(outcome, file)
    if data_of(file.payments_read)["unrecorded_payments_search"] != "done":
        outcome.escalate(f"Does the gateway hold a payment that order {file.order_id} lacks?")


def _explain_other_payments(outcome: Outcome, file: OrderFile) -> None:
    statuses = {payment["status"] for payment in file.payments}
    if statuses & {"authorized", "voided"}:
        outcome.tell("Your bank may also show a hold, which took no money.", file.payments_read)
    if "failed" in statuses:
        outcome.tell("A payment attempt failed and took no money.", file.payments_read)


def _refund_sentence(file: OrderFile, row: Json, status: str) -> str:
    has_real_id = row["refund_id"] and not row["refund_id"].startswith(REFUNDED_SUM)
    name = f"Refund {row['refund_id']}" if has_real_id else "A refund"
    return f"{name} of {_amount(row)} for order {file.order_id} {_REFUND_STATUS[status]}."


def _amount(row: Json) -> str:
    return spoken(row["amount"], row["currency"])
