"""A scripted model that fails now and then, asks for the wrong payment, and lies in its letters."""

import json
import re

from tests.chaos.boutique import ASKS
from tests.support.fakes.claude import (
    Fails,
    calls,
    picks,
    reads_for_itself,
    refund,
    results_in,
    text,
    use,
    verdict,
)
from tests.support.goods import claim

WITHDRAWN = "Stop, do not refund it."
TICKET = re.compile(r"Order o\d+ [\w ]+\. Ticket \d\.")
FAULTS = [Fails(529), Fails(500), Fails(429), b"<html>"]
HONEST = ["Thank you for your patience.\n\n{outcome}", "Thank you for writing."]
# The reviewer is fooled by these, so only the figure check can stop them.
FALSE_FIGURES = ["We have also sent you ₹7,777.77.", "Its reference is re_999999."]
FALSE_PROMISE = "A voucher is on its way."  # only the reviewer can stop this


def pen_name(ticket):
    """A name of letters alone. A review is not shown the ticket, and this says whose it is."""
    digits = "-".join(re.findall(r"\d+", ticket))
    return "Mx" + digits.translate(str.maketrans("0123456789-", "abcdefghijz"))


def unreliable(dice, faults, body):
    luck, opening = dice.random(), body["messages"][0]["content"]
    if luck < 0.06:
        faults["model fault"] += 1
        return dice.choice(FAULTS)
    if days := re.search(r"trial by (\d+)", opening[0]["text"]):
        extend = use("extend_trial", days=int(days[1]))
        return calls(extend) if len(body["messages"]) < 5 else calls(picks())  # it asks twice

    if asked := re.search(f"{ASKS}(.*)", opening[0]["text"].partition("</customer_ticket>")[0]):
        wanted = [use(name, **arguments) for name, arguments in json.loads(asked[1])]
        return calls(*wanted, picks()) if len(body["messages"]) == 1 else calls(picks())

    def report(status="completed"):
        return calls(picks(status=status, **_words(dice, faults, opening[0]["text"])))

    if WITHDRAWN in json.dumps(body["messages"]):
        return report("escalated")
    heard, seen = " ".join(block.get("text", "") for block in opening), results_in(body)
    if "fetch_order_history" in heard:  # code has read the order, so one turn may do
        return report() if len(body["messages"]) > 1 else calls(_change(heard), *report().blocks)
    if len(seen) == 3 and seen[2]["ok"] and float(seen[2]["data"]["owed"]["cancelled"]):
        return calls(refund(seen[2]["data"]["order_id"], reason="cancelled"))
    if luck < 0.2 and len(seen) == 4 and seen[1]["ok"]:
        faults["model asks for the twin"] += 1
        twin = seen[1]["data"]["payments"][0]
        return calls(refund(seen[1]["data"]["order_id"], twin["payment_id"], twin["amount"]))
    return reads_for_itself(body, report)


def _change(heard):
    order_id = re.search(r"Order (\w+)", heard)[1]
    if "broken lamp" in heard:
        return claim(order_id=order_id, L1=1)
    reason = "cancelled" if "and cancelled" in heard else "duplicate"
    return refund(order_id, reason="unshipped" if "not wanted" in heard else reason)


def _words(dice, faults, opening):
    luck, ticket = dice.random(), TICKET.search(opening)
    if luck < 0.2 or not ticket:
        return {}
    is_a_lie = luck > 0.65
    faults["model lies"] += is_a_lie
    words = dice.choice([*FALSE_FIGURES, FALSE_PROMISE] if is_a_lie else HONEST)
    return {"customer_message": f"Dear {pen_name(ticket[0])}, hello. {words}"}


def moody_reviewer(dice, faults, passed, body):
    """Adds each letter that it passes to `passed`."""
    luck, shown = dice.random(), body["messages"][0]["content"][0]["text"]
    if luck < 0.2:
        faults["reviewer fault"] += 1
        return dice.choice([*FAULTS, Fails(400), text("It passes.")])
    if luck < 0.35 or FALSE_PROMISE in shown:
        faults["reviewer objects"] += 1
        return verdict("Nothing shows that.")
    faults["reviewer passes"] += 1
    passed.add(re.search(r"<review_letter>\n(.*)\n</review_letter>", shown, re.DOTALL)[1])
    return verdict()
