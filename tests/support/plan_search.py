"""Every state that a plan of two steps can reach: an edit, and then its refund.

Two runs ask to take the same mug off an order, and a third asks for a refund of that mug. Each step
is one transaction of the gate, through the real planner and policy. Any may follow any other, the
warehouse may ship at any moment, and a run may end between any two of its steps.
"""

from collections import deque
from contextlib import suppress

from refund_agent.books.policy import judge_again
from refund_agent.core.effects import HOLDS_MONEY, State
from refund_agent.core.errors import ActionRefused
from refund_agent.core.grants import Grant, total_minor
from tests.support.boutique import edit, order
from tests.support.goods import changed, items
from tests.support.money import NOW
from tests.support.paper import POLICY, Paper

MUG_MINOR = 15_000
LINES = {"L1": ("Shirt", 1, 60_000), "L2": ("Mug", 1, MUG_MINOR)}
EDIT = edit(L2=1)


def search():
    """The number of states, and the shortest way to a broken guarantee, if there is one."""
    start = Paper(order(delivered=False, lines=LINES, now=NOW))
    ways, queue = {key_of(start): []}, deque([start])
    while queue:
        paper = queue.popleft()
        way = ways[key_of(paper)]
        for name, after in steps(paper):
            if fault := broken(paper, after):
                return len(ways), [*way, name, fault]
            if key_of(after) not in ways:
                ways[key_of(after)] = [*way, name]
                queue.append(after)
    return len(ways), None


def steps(paper):
    if not paper.shown.order.has_shipped:
        yield "ship", paper._replace(shown=changed(paper.shown, status="shipped"))
    for run_id in ("edit 1", "edit 2", "refund"):
        legs = [leg for leg in paper.legs if leg.run_id == run_id]
        if not legs:
            with suppress(ActionRefused):
                yield f"{run_id}: request", requested(paper, run_id)
        elif legs[0].state == State.APPROVED:
            yield f"{run_id}: end", stopped(paper, legs)
            yield f"{run_id}: go on", gone_on(paper, legs)


def requested(paper, run_id):
    if run_id == "refund":
        legs = paper.granted(run_id, "customer_request", items=items(L2=1))
        return paper.with_legs(legs, State.APPROVED)
    now, plan = paper.plan(run_id, EDIT)
    legs = paper.granted(run_id, "edited", now.after(plan.effects).inputs)
    paper = paper.with_change(now.change_of(plan), pays_a_refund=True)
    return paper.with_legs(legs, State.APPROVED)


def gone_on(paper, legs):
    """`EditAndRefund.look` and `gate.clear`, without their SQL."""
    run_id = legs[0].run_id
    if judge_again(Grant.of(legs), [POLICY], paper.inputs(run_id))[0].denial:
        return stopped(paper, legs)
    for change in (one for one in paper.changes if one.run_id == run_id and one.stage == "held"):
        with suppress(ActionRefused):
            if paper.plan(run_id, EDIT)[1].effects.terms == change.effects.terms:
                return paper.with_change(change, stage="made")
        return stopped(paper, legs)
    return paper.with_legs(legs)


def stopped(paper, legs):
    for change in paper.changes:
        if change.run_id == legs[0].run_id and change.stage == "held":
            paper = paper.with_change(change, stage="dropped")
    return paper.with_legs(legs, State.CANCELLED)


def broken(before, after):
    made = [[one.run_id for one in p.changes if one.stage == "made"] for p in (before, after)]
    held = [leg for leg in after.legs if leg.state in HOLDS_MONEY]
    paid = [leg for leg in held if leg.state == State.SUCCEEDED]
    if total_minor(held) > MUG_MINOR or len(made[1]) > 1:
        return "G3: the mug was made good twice"
    if made[0] != made[1] and before.shown.order.has_shipped:
        return "G3: goods that had shipped were taken off the order"
    if any(leg.reason == "edited" and leg.run_id not in made[1] for leg in paid):
        return "G3: money went ahead of its edit"
    if made[1] and not held and after.books.owed.get("edited") != MUG_MINOR:
        return "G9: an edit was made, and the books do not show its refund as owed"
    return None


def key_of(paper):
    stages = frozenset((one.run_id, one.stage) for one in paper.changes)
    return paper.shown.order.status, stages, frozenset((x.run_id, x.state) for x in paper.legs)
