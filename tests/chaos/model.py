"""A scripted model that fails now and then, and sometimes asks for the wrong payment."""

import json
import re

from tests.support.fakes.claude import (
    Fails,
    calls,
    diligent_in_prose,
    picks,
    prose_report,
    refund,
    results_in,
    use,
)
from tests.support.goods import claim

WITHDRAWN = "Stop, do not refund it."


def unreliable(dice, faults, body):
    luck = dice.random()
    if luck < 0.06:
        faults["model fault"] += 1
        return dice.choice([Fails(529), Fails(500), Fails(429), b"<html>"])
    if days := re.search(r"trial by (\d+)", body["messages"][0]["content"][0]["text"]):
        extend = use("extend_trial", days=int(days[1]))
        return calls(extend) if len(body["messages"]) < 5 else calls(picks())  # it asks twice
    if "say" in body["tools"][-1]["input_schema"]["properties"]:
        return _on_facts(body)
    seen = results_in(body)
    if WITHDRAWN in json.dumps(body["messages"]):
        return prose_report(status="escalated")
    if len(seen) == 3 and seen[2]["ok"] and float(seen[2]["data"]["owed"]["cancelled"]):
        return calls(refund(seen[2]["data"]["order_id"], reason="cancelled"))
    if luck < 0.2 and len(seen) == 4 and seen[1]["ok"]:
        faults["model asks for the twin"] += 1
        twin = seen[1]["data"]["payments"][0]
        return calls(refund(twin["order_id"], twin["payment_id"], twin["amount"]))
    return diligent_in_prose(body)


def _on_facts(body):
    """Asks for the refund beside its report, and picks no fact."""
    heard = " ".join(block.get("text", "") for block in body["messages"][0]["content"])
    if WITHDRAWN in json.dumps(body["messages"]):
        return calls(picks(status="escalated"))
    if len(body["messages"]) > 1:
        return calls(picks())
    reason = "cancelled" if "and cancelled" in heard else "duplicate"
    order_id = re.search(r"Order (\w+)", heard)[1]
    if "broken lamp" in heard:
        return calls(claim(order_id=order_id, L1=1), picks())
    return calls(refund(order_id, reason="unshipped" if "not wanted" in heard else reason), picks())
