"""What must hold afterwards, judged by the gateway's and the model server's own records."""

import json
from collections import Counter

from refund_agent.core.intents import HOLDS_MONEY
from refund_agent.core.money import to_major
from tests.chaos.storm import THRESHOLD_MINOR

LEAST_SHARE_PAID = 0.7


async def violations(storm):
    world = storm.world
    intents = {row["intent_id"]: row for row in await world.sql("table ledger.intents")}
    runs = {row["run_id"]: row for row in await world.sql("table ledger.runs")}
    resends = await world.sql(
        "select run_id, call_id from ledger.attempts where kind = 'gate' and debited"
    )
    moves = await world.sql(
        "select detail from ledger.audit where event like 'refund_%' order by audit_id"
    )
    client = await world.desk.client()
    running = [(await client.get_workflow_handle(run_id).describe()) for run_id in runs]
    paid, owed = owed_refunds_paid(storm)
    return [
        *_over_refunded(storm),
        *_reserved_twice([json.loads(row[0]) for row in moves]),
        *_unapproved(storm),
        *_not_debited(storm, runs, intents, Counter(map(tuple, resends))),
        *(f"{run_id} is open in the ledger" for run_id, run in runs.items() if not run["status"]),
        *(f"{one.id} is open in Temporal" for one in running if not one.close_time),
        *_ledger_differs(storm, intents),
        *([f"only {paid} of {owed} owed refunds were paid"] * (paid < LEAST_SHARE_PAID * owed)),
    ]


def owed_refunds_paid(storm):
    """Of the orders where staff neither rejected the refund nor made it themselves."""
    owed = [case for case in storm.cases if case.staff == "approve" or not case.asked]
    return sum(bool(_refunds(storm, case)) for case in owed), len(owed)


def _refunds(storm, case):
    return [one for one in storm.world.gateway.refunds if one.payment_id in case.payments]


def _over_refunded(storm):
    for case in storm.cases:
        if sum(one.amount for one in _refunds(storm, case)) > case.amount_minor:
            yield f"order {case.order_id} was over-refunded"


def _reserved_twice(moves):
    """The check before a send would catch this too, at the price of an unpaid customer."""
    holding = {}
    for move in moves:
        held = holding.setdefault(move["order_id"], set())
        (held.add if move["state"] in HOLDS_MONEY else held.discard)(move["intent_id"])
        if len(held) > 1:
            yield f"order {move['order_id']} had its one refund reserved twice"
            held.clear()


def _unapproved(storm):
    for one in storm.world.gateway.refunds:
        named = (one.intent_id, one.payment_id, to_major(one.amount, "INR"))
        if one.intent_id and one.amount > THRESHOLD_MINOR and named not in storm.approved:
            yield f"{one.refund_id} had no approval"


def _not_debited(storm, runs, intents, resends):
    tickets = (body["messages"][0]["content"][0]["text"] for body in storm.world.model.requests)
    requests = Counter(opening.split("\n")[2] for opening in tickets)
    for case in storm.cases:
        for text, run_id in case.runs.items():
            if not 0 < requests[text] <= runs[run_id]["model_calls"] <= 14:
                yield f"{run_id} made {requests[text]} model requests"
    for key, sends in Counter(send.key for send in storm.world.gateway.sends).items():
        intent = intents[key]
        if sends > 1 + resends[intent["run_id"], intent["call_id"]]:
            yield f"{key} was sent {sends} times"


def _ledger_differs(storm, intents):
    made = {one.intent_id: one for one in storm.world.gateway.refunds if one.intent_id}
    for intent_id, intent in intents.items():
        one = made.get(intent_id)
        ours = (intent["refund_id"], intent["state"], intent["amount_minor"])
        if (ours != (one.refund_id, one.status, one.amount)) if one else intent["refund_id"]:
            yield f"{intent_id} is {intent['state']} in the ledger, and {one} at the gateway"
