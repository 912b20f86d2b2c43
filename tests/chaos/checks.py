"""What must hold afterwards, judged by the gateway's and the model server's own records."""

import json
import re
from collections import Counter

from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.money import to_major, to_minor
from refund_agent.ledger.grant_store import LEGS
from tests.chaos import privacy
from tests.chaos.model import FALSE_FIGURES, FALSE_PROMISE, TICKET, pen_name
from tests.chaos.storm import REPLAYER, THRESHOLD_MINOR

LEAST_SHARE_PAID = 0.7
OWN_ACTIONS = "select * from ledger.actions where kind = 'action'"
AMOUNT = re.compile(r"(\d+(?:[.,\s]\d{3})*)[.,]\d\d\b")  # its whole part, in any locale's form


async def violations(storm):
    world = storm.world
    at_stripe = await world.sql(f"select * from {LEGS} where gateway = 'stripe'")
    intents = {row["intent_id"]: row for row in at_stripe}
    runs = {row["run_id"]: row for row in await world.sql("table ledger.runs")}
    recorded_sends = await world.sql(
        "select run_id, call_id from ledger.attempts where (kind, name) = ('gate', 'issue_refund')"
    )
    recorded_reviews = await world.sql(
        "select run_id from ledger.attempts where (kind, name) = ('model', 'review') and debited"
    )
    moves = await world.sql(
        "select detail from ledger.audit where event like 'refund_%' order by audit_id"
    )
    moves = [move for row in moves if (move := json.loads(row[0]))["intent_id"] in intents]
    cases = await world.sql("select subject from ledger.cases where handled_at is null")
    client = await world.desk.client()
    running = [await client.get_workflow_handle(id_).describe() for id_ in runs.keys() - storm.lost]
    closed = await world.sql(
        "select run_id from ledger.cases where detail ~ 'from a backup|has no workflow'"
    )
    replayed = await world.sql(
        "select run_id from ledger.signals where counted and sender = $1", REPLAYER
    )
    paid, owed = owed_refunds_paid(storm)
    return [
        *storm.unfinished,
        *_over_refunded(storm),
        *_reserved_twice(storm, moves),
        *_dropped(storm, intents, moves, {row[0] for row in cases}),
        *_unapproved(storm, intents),
        *(f"a voided approval counted again in {row[0]}" for row in replayed),
        *_not_debited(storm, runs, intents, Counter(map(tuple, recorded_sends))),
        *_reviews_not_debited(storm, runs, Counter(row[0] for row in recorded_reviews)),
        *(f"{run_id} is open in the ledger" for run_id, run in runs.items() if not run["status"]),
        *(f"{one.id} is open in Temporal" for one in running if not one.close_time),
        *(
            f"{run_id} was wrongly taken for lost, or was lost and has no case"
            for run_id in storm.lost ^ {row[0] for row in closed}
        ),
        *storm.helpdesk.violations(runs),
        *await storm.mailroom.violations(),
        *_ledger_differs(storm, intents),
        *_told_falsely(storm, runs, intents),
        *[one async for one in storm.warehouse.violations({row[0] for row in cases})],
        *[one async for one in storm.boutique.violations()],
        *[one async for one in storm.shopify.violations()],
        *_acted_wrongly(storm, await world.sql(OWN_ACTIONS), {row[0] for row in cases}),
        *([f"only {paid} of {owed} owed refunds were paid"] * (paid < LEAST_SHARE_PAID * owed)),
        *_unexpected_errors(world),
        *await privacy.violations(storm),
    ]


def owed_refunds_paid(storm):
    """Of the orders where staff approved, or were not asked."""
    owed = [case for case in storm.cases if case.staff in ("approve", "revoked") or not case.asked]
    return sum(bool(_refunds(storm, case)) for case in owed), len(owed)


def _refunds(storm, case):
    return [one for id_ in case.payments for one in storm.world.gateway.refunds_of(id_)]


def _unexpected_errors(world):
    """Faults outside the agent are retried or get a case. Any other exception is a bug."""
    logs = "".join(log.read_text() for log in world.folder.rglob("worker-*.log"))
    return sorted(set(re.findall(r"Unexpected error: [^\"]*", logs)))


def _over_refunded(storm):
    for case in storm.cases:
        refunds = _refunds(storm, case)
        limit = case.amount_minor // 3 if case.split else case.amount_minor
        groups = [[one for one in refunds if one.payment_id == id_] for id_ in case.payments]
        if any(
            sum(one.amount for one in some) > limit
            for some in (groups if case.split else [refunds])
        ):
            yield f"order {case.order_id} was over-refunded"


def _reserved_twice(storm, moves):
    """The check before a send would catch this too, at the price of an unpaid customer."""
    owed, holding = {case.order_id: case.amount_minor for case in storm.cases}, {}
    for move in moves:
        held = holding.setdefault(move["order_id"], {})
        held[move["intent_id"]] = to_minor(move["amount"], "INR") * (move["state"] in HOLDS_MONEY)
        if sum(held.values()) > owed[move["order_id"]]:
            yield f"order {move['order_id']} had its one refund reserved twice"
            held.clear()


def _dropped(storm, intents, moves, open_cases):
    """G9: every approved refund is paid, or has an open case."""
    paid = {one.intent_id for one in storm.world.gateway.refunds if one.counts}
    for intent_id in {move["intent_id"] for move in moves if move["state"] == "approved"} - paid:
        leg = intents[intent_id]
        if leg["state"] != "rejected" and not open_cases & {intent_id, leg["grant_id"]}:
            yield f"{intent_id} was approved, is {leg['state']}, and has no open case"


def _unapproved(storm, intents):
    """An approval that was revoked, or that did not see the withdrawal, is none."""
    for one in storm.world.gateway.refunds:
        named = (one.intent_id, one.payment_id, to_major(one.amount, "INR"))
        leg = intents.get(one.intent_id)
        is_large = leg and (leg["total_minor"] > THRESHOLD_MINOR or leg["reason"] == "damaged")
        needed = leg and (is_large or leg["run_id"] in storm.withdrawn)
        if leg and leg["asked_by"]:
            if not storm.lead.asked_for(leg):
                yield f"{one.refund_id} is not what the lead asked for"
        elif leg and leg["supersedes"] and named not in storm.approved:
            if (leg["supersedes"], leg["total_minor"]) not in storm.lowered:
                yield f"{one.refund_id} is not what an approver lowered it to"
        elif needed and (named not in storm.approved or leg["approver"].startswith("temp")):
            yield f"{one.refund_id} had no approval"


def _first_in_each(bodies, pattern):
    """What follows a request's own ticket may quote the customer's other tickets."""
    texts = (body["messages"][0]["content"][0]["text"] for body in bodies)
    openings = (text.partition("</customer_ticket>")[0] for text in texts)
    return Counter(found for opening in openings for found in re.findall(pattern, opening)[:1])


def _reviews_not_debited(storm, runs, recorded):
    model = storm.world.model
    requests, reviews = (
        _first_in_each(model.requests, TICKET),
        _first_in_each(model.reviews, r"Mx\w+"),
    )
    if not 0 < len(model.reviews) <= recorded.total():
        yield f"there were {len(model.reviews)} reviews, and {recorded.total()} were debited"
    for case in storm.cases:
        for text, run_id in case.runs.items():
            made, run = reviews[pen_name(text)], runs[run_id]
            if made > min(recorded[run_id], run["model_calls"] - requests[text]):
                yield f"{run_id} had {made} reviews, and {recorded[run_id]} were debited"


def _not_debited(storm, runs, intents, recorded_sends):
    requests = _first_in_each(storm.world.model.requests, TICKET)
    for case in storm.cases:
        for text, run_id in case.runs.items():
            if not 0 < requests[text] <= runs[run_id]["model_calls"] <= 14:
                yield f"{run_id} made {requests[text]} model requests"
    legs = [intents[send.key] for send in storm.world.gateway.sends]
    for call, sends in Counter((leg["run_id"], leg["call_id"]) for leg in legs).items():
        if sends > recorded_sends[call]:
            yield f"{call} was sent {sends} times"


def _ledger_differs(storm, intents):
    made = {one.intent_id: one for one in storm.world.gateway.refunds if one.intent_id}
    for intent_id, intent in intents.items():
        one = made.get(intent_id)
        ours = (intent["refund_id"], intent["state"], intent["amount_minor"])
        if (ours != (one.refund_id, one.status, one.amount)) if one else intent["refund_id"]:
            yield f"{intent_id} is {intent['state']} in the ledger, and {one} at the gateway"


def _told_falsely(storm, runs, intents):
    """G7. Whoever wrote a reply, it names only its own order's refunds, each with its amount, and
    every one that its run made. The model's words are in it only if they passed both checks."""
    for case in storm.cases:
        made = {one.refund_id: one.amount // 100 for one in _refunds(storm, case)}
        for run_id in case.runs.values():
            report = json.loads(runs[run_id]["report"] or "{}")
            if not (letter := report.get("customer_message")):
                continue
            named = set(re.findall(r"re_\d+", letter))
            its_own = [key for key, leg in intents.items() if leg["run_id"] == run_id]
            accepted = {"processing", "succeeded"} & set(map(report["told"].get, its_own))
            if named - made.keys() or (accepted and not named):
                yield f"{run_id} told of the refunds {named}, and the gateway has {made}: {letter}"
            amounts = {int(re.sub(r"\D", "", whole)) for whole in AMOUNT.findall(letter)}
            if wrong := [id_ for id_ in named & made.keys() if made[id_] not in amounts]:
                yield f"{run_id} told of {wrong} without the right amount: {letter}"
            if any(lie in letter for lie in (*FALSE_FIGURES, FALSE_PROMISE)):
                yield f"{run_id} told the model's lie: {letter}"
            if "Dear Mx" in letter and letter[letter.index("Dear Mx") :] not in storm.passed:
                yield f"{run_id} told words that the reviewer never passed: {letter}"


def _acted_wrongly(storm, actions, open_cases):
    """G10. A run asks for one extension, however often."""
    service, by_id = storm.service, {row["action_id"]: row for row in actions}
    for run_id, count in Counter(by_id[key]["run_id"] for key in service.calls).items():
        if count > 1:
            yield f"{run_id} called its action {count} times"
    for key, action in by_id.items():
        if key in service.calls and action["needs_approval"] and key not in storm.approved:
            yield f"{key} had no approval"
        if (key in service.made) != (action["state"] == "succeeded"):
            yield f"{key} is {action['state']}, and the service made {service.made.get(key)}"
        if action["state"] == "unknown" and key not in open_cases:
            yield f"{key} is unknown, and has no open case"
