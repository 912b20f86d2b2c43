"""The next step on a ticket about orders and money: find, look up, refund, report."""

from dataclasses import replace

from refund_agent.core.errors import HELD_BACK
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules import accounting, goods, policy_questions, which_order
from refund_agent.deciders.rules.clauses import ABOUT_A_CHARGE, Sign
from refund_agent.deciders.rules.goods import Plan, Said
from refund_agent.deciders.rules.order_file import (
    LOOK_UPS,
    gate_answers,
    look_ups,
    order_file,
    still_to_ask,
)
from refund_agent.deciders.rules.outcomes import (
    Outcome,
    hand_over,
    hand_over_clauses,
    outcome_of,
    submit,
)
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.deciders.rules.reading import Concern, Reading, read
from refund_agent.replies.case_file import REFUND_TOOLS

TOOLS = (*LOOK_UPS, "read_ticket", "search_policy", "fetch_order_history")


def next_calls(run: Progress) -> list[Proposal]:
    reading = read(*which_order.messages_with_ids(run))
    of_goods = _about_goods(reading) if run.terms.handles_items else []
    more = [s.concern for s in of_goods if s.topic and s.concern not in reading.concerns]
    orders, unplaced = _by_order(run, [*reading.concerns, *more], of_goods)
    plans = _plans(run, orders, of_goods)
    # Drop an order that has been read, has no plan for its goods, and raises nothing about money.
    orders = {
        order_id: concern
        for order_id, concern in orders.items()
        if order_id in plans or concern.about_money or not order_file(run, order_id)
    }
    reading = _without_settled_questions(reading, plans)
    left = accounting.unaccounted(run, reading, orders, plans)
    reading = replace(reading, left_over=left)
    for order_id, concern in orders.items():
        said = reading.clauses if len(orders) == 1 else list(concern.clauses)
        concern = accounting.cautious(concern, said, is_accounted_for=not left)
        # A plan for some goods replaces any request to refund the whole order.
        orders[order_id] = _only_its_charges(concern) if order_id in plans else concern
    # The customer's word alone is acted on only when all of it was understood.
    planned = {key: replace(plan, calls=[]) if left else plan for key, (_, plan) in plans.items()}
    if run.attempts_left:
        calls = (
            _find_orders(run, reading, unplaced, of_goods)
            or _look_up(run, orders)
            or _refund(run, orders)
            or _next_planned_call(run, planned)
            or policy_questions.searches(run, reading.policy_questions)[: run.attempts_left]
        )
        if calls:
            return calls
    return submit(run, _outcomes(run, reading, orders, unplaced, planned))


def _about_goods(reading: Reading) -> list[Said]:
    concerns = [*reading.concerns, *reading.others] or [Concern()]
    if len(concerns) == 1:
        return [Said(concerns[0], reading.clauses)]
    return [Said(concern, list(concern.clauses)) for concern in concerns]


def _by_order(
    run: Progress, concerns: list[Concern], of_goods: list[Said]
) -> tuple[dict[str, Concern], Concern | None]:
    """The concerns by order id, and the concern whose order is not known."""
    orders: dict[str, Concern] = {}
    unplaced = None
    for concern in concerns:
        ids = [concern.order_id] if concern.order_id else _by_its_goods(run, concern, of_goods)
        if not concern.order_id and which_order.names_an_unknown_order(run):
            ids = []  # no other order may stand in for it
        if ids is None and not concern.about_money:
            continue
        ids = which_order.single_out(run, concern) if ids is None else ids
        orders |= dict.fromkeys(ids, concern)
        unplaced = unplaced if ids else concern
    return orders, unplaced


def _by_its_goods(run: Progress, concern: Concern, of_goods: list[Said]) -> list[str] | None:
    said = next((said for said in of_goods if said.concern is concern and said.topic), None)
    return goods.order_meant(run, said) if said else None


def _plans(
    run: Progress, orders: dict[str, Concern], of_goods: list[Said]
) -> dict[str, tuple[Said, Plan]]:
    found = {}
    for order_id, concern in orders.items():
        said = next((said for said in of_goods if said.concern is concern), None)
        file = order_file(run, order_id)
        if said and file and (plan := goods.plan_for(run, file, said)):
            found[order_id] = said, plan
    return found


def _without_settled_questions(reading: Reading, plans: dict[str, tuple[Said, Plan]]) -> Reading:
    """A question on how to return something needs no search where a plan answers it."""
    planned = {clause for said, _ in plans.values() for clause in said.clauses}
    questions = [c for c in reading.policy_questions if not (c in planned and goods.topics_of(c))]
    return replace(reading, policy_questions=questions)


def _only_its_charges(concern: Concern) -> Concern:
    return replace(concern, clauses={}, signs=concern.signs & ABOUT_A_CHARGE)


def _next_planned_call(run: Progress, plans: dict[str, Plan]) -> list[Proposal]:
    """The plans' next call. An order gets no more calls once the gate has refused one. A call that
    a new message held back is made again."""
    for order_id, plan in plans.items():
        answers = gate_answers(run, order_id)
        for wanted in plan.calls if all(answer.ok for answer in answers) else []:
            made = run.case_file.calls_to(wanted.name, **wanted.arguments)
            if all(one.error and one.error.code in HELD_BACK for one in made):
                return [wanted]
    return []


def _find_orders(
    run: Progress, reading: Reading, unplaced: Concern | None, of_goods: list[Said]
) -> list[Proposal]:
    history = run.untried(call("fetch_order_history"))
    concerns = [*reading.concerns, *(said.concern for said in of_goods if said.topic)]
    if history and which_order.history_would_help(run, concerns):
        return history
    if concerns and (older := which_order.look_ups_beyond_history(run)):
        return older
    if not unplaced:
        return []
    if which_order.names_an_unknown_order(run):
        return [which_order.question(run)] if run.may_ask else []
    by_money = _by_its_goods(run, unplaced, of_goods) is None
    searches = which_order.searches(run, unplaced) if by_money else []
    if searches:
        return searches
    return [which_order.question(run)] if run.may_ask else []


def _look_up(run: Progress, orders: dict[str, Concern]) -> list[Proposal]:
    """Read as many orders as the budget could also refund."""
    if run.offers("read_ticket"):
        if run.transcript.calls or not orders or run.attempts_left < len(LOOK_UPS):
            return []
        order_id, concern = next(iter(orders.items()))
        return [call("read_ticket", intent=_intent(concern), order_id=order_id)]
    if _refund(run, orders):
        return []
    for_a_refund = any(map(run.offers, REFUND_TOOLS))
    calls: list[Proposal] = []
    spare = run.attempts_left
    for reads in filter(None, (look_ups(run, order_id) for order_id in orders)):
        if len(reads) + (for_a_refund if calls else 0) <= spare:
            calls += reads
            spare -= len(reads) + for_a_refund
    return calls


def _refund(run: Progress, orders: dict[str, Concern]) -> list[Proposal]:
    """The next refund to ask for. An order gets no more once the gate has refused one."""
    tool = next(filter(run.offers, REFUND_TOOLS), None)
    for order_id, concern in orders.items():
        file = order_file(run, order_id)
        if tool and file and all(answer.ok for answer in gate_answers(run, order_id)):
            for reason in still_to_ask(run, file, concern):
                # A complaint is paid as a request, and is not refused for want of a delivery date.
                is_complaint = reason == "customer_request" and Sign.GOODS in concern.signs
                named = "damaged" if is_complaint and run.terms.handles_items else reason
                return [call(tool, order_id=file.order_id, reason=named)]
    return []


def _outcomes(
    run: Progress,
    reading: Reading,
    orders: dict[str, Concern],
    unplaced: Concern | None,
    plans: dict[str, Plan],
) -> list[Outcome]:
    outcomes = [outcome_of(run, key, concern, key in plans) for key, concern in orders.items()]
    for order_id, plan in plans.items():
        outcomes.append(plan.outcome)
        if plan.calls and not any(
            run.case_file.calls_to(c.name, **c.arguments) for c in plan.calls
        ):
            outcomes.append(hand_over(f"This run could not settle the items of order {order_id}."))
    # A request may be withdrawn after the gate has answered it. The answer is still told.
    asked = (c.arguments["order_id"] for c in run.transcript.calls if c.name in REFUND_TOOLS)
    told = {file.order_id for o in orders if (file := order_file(run, o))}
    outcomes += [outcome_of(run, o, Concern(o)) for o in dict.fromkeys(asked) if o not in told]
    if unplaced:
        outcomes.append(hand_over("Which order does the customer mean?"))
    outcomes += policy_questions.answers(run, reading.policy_questions)
    outcomes += hand_over_clauses(reading.left_over)
    return outcomes or [hand_over("The rules did not understand the ticket. What is it about?")]


def _intent(concern: Concern) -> str:
    names = {Sign.DUPLICATE: "duplicate", Sign.CANCELLED: "cancelled"}
    fallback = "refund_request" if concern.wants_it_all_back else "refund_status"
    return next((name for sign, name in names.items() if sign in concern.signs), fallback)
