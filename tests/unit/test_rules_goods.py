"""The rule-based decider on tickets about items, parcels and returns, and the replies to them."""

from dataclasses import dataclass, field
from functools import partial

import pytest

from refund_agent.agent.report import final_report
from refund_agent.books.balance import balance
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.books.policy import decide
from refund_agent.books.views import history_row, whole_view
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.effects import State
from refund_agent.core.goods import Item
from refund_agent.core.grants import Grant, total_minor
from refund_agent.core.transcript import Transcript, observed
from refund_agent.deciders.rules import RulesDecider
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.rendering import languages
from refund_ops.evals.loop import play
from tests.support.goods import LINES, goods, items
from tests.support.money import ACCOUNT
from tests.support.rules import PROFILES, search

TERMS = PROFILES["refund"].terms(4, "rules", None)
SHIRTS = {"L1": ("Blue linen shirt", 1, 48_000), "L2": ("White cotton shirt", 1, 62_000)}
TWO_PARCELS = [("delivered", items(L2=1, L3=3)), ("in_transit", items(L1=1))]


@dataclass
class Desk:
    """Every request is approved."""

    orders: list
    answers: list = field(default_factory=list)
    legs: list = field(default_factory=list)

    async def report(self, ticket, language=None):
        self.transcript = Transcript(ticket=ticket, language=language)
        rules = partial(RulesDecider().decide, timeout_seconds=1)
        stop = await play(TERMS, self.transcript, rules, self._observe, lambda _: [])
        return final_report(
            Stop(reason=StopReason(stop.reason)), TERMS, CaseFile.of(self.transcript, self.legs)
        )

    async def _observe(self, call):
        given, seen = call.arguments, {}
        records = next((r for r in self.orders if r.order.order_id == given.get("order_id")), None)
        if call.name == "issue_refund":
            return self._refund(call, records)
        if call.name == "fetch_order_history":
            seen = {"orders": [history_row(one.order).as_json() for one in self.orders]}
        elif call.name == "get_refund_status":
            seen = whole_view(balance(records, self.legs, TERMS.policy), "sandbox").as_json()
        elif call.name == "search_policy":
            seen = search(TERMS.passages, given["query"])
        elif call.name == "ask_customer":
            seen = {"answered": bool(self.answers)}
            self.transcript.messages.extend(self.answers[:1])
            self.answers = self.answers[1:]
        return observed(call.call_id, call.name, seen)

    def _refund(self, call, records):
        named = [Item(**item) for item in call.arguments.get("items", [])]
        reason, now = call.arguments["reason"], observed("", "", {}).observed_at
        wanted = Request("x", call.call_id, ACCOUNT, reason, items=named, can_cancel=True)
        grant = decide(
            wanted, TERMS.policy, PolicyInputs("r", now, records, self.legs, self.legs), now
        )
        sent = {"state": State.PROCESSING, "refund_id": f"rf_{len(self.legs)}", "sends": 1}
        legs = [leg if leg.denial else leg.model_copy(update=sent) for leg in grant.legs]
        self.legs += legs
        return grant_observation(Grant.of(legs), call.call_id, TERMS.policy, now)

    @property
    def paid(self):
        return total_minor([leg for leg in self.legs if not leg.denial])


@pytest.mark.parametrize(
    "ticket, shop, paid, status, told",
    [
        ("The lamp arrived broken. Please refund it.", {}, 39_000, "completed", "“Brass lamp”"),
        ("Two of the mugs are cracked. I want a refund.", {}, 66_666, "completed", "2 × “Mug”"),
        ("The mugs are cracked. I want a refund.", {}, 100_000, "completed", "3 × “Mug”"),
        ("The lamp is broken, the rug is fine. Refund please.", {}, 39_000, "completed", ""),
        ("The rug wasn't in the box. Refund please.", {}, 180_000, "completed", ""),
        ("Some of the mugs are cracked. I want a refund.", {}, 0, "escalated", ""),
        ("The lamp is broken and the rug is missing. Refund me.", {}, 0, "escalated", ""),
        ("The lamp arrived broken.", {}, 0, "escalated", ""),
        ("The lamp is broken. Please send a replacement.", {}, 0, "escalated", ""),
        ("The lamp is scratched, can I get 20% back?", {}, 0, "escalated", ""),
        ("The lamp is broken. Refund me or I file a chargeback.", {}, 0, "escalated", ""),
        ("The lamp is broken. Refund please.", {"days": 40}, 0, "refused", "30 days"),
        ("Where is my order?", {"parcels": ["in_transit"]}, 0, "completed", "KP100X"),
        ("Has order 1 shipped?", {"parcels": ()}, 0, "completed", "has not shipped"),
        ("The lamp is missing. Refund it.", {"parcels": TWO_PARCELS}, 0, "completed", "KP200X"),
        ("Order 1 never came. Refund me.", {"parcels": ["in_transit"]}, 0, "escalated", "KP100X"),
        ("Order 1 never came. Refund me.", {}, 327_000, "completed", "for shipping"),
        ("Where is order 1?", {"parcels": ["lost"]}, 327_000, "completed", "has been lost"),
        ("I changed my mind about the rug.", {}, 0, "completed", "You have until"),
        ("How do I return order 1?", {"days": 40}, 0, "completed", "the last day"),
        ("I want to return order 1 for a refund.", {}, 0, "completed", "return address"),
        ("One mug came in bits. Please refund it.", {}, 0, "escalated", ""),
        ("order 1 not received yet", {"parcels": ["in_transit"]}, 0, "completed", "KP100X"),
        ("Please cancel order 1.", {"parcels": ()}, 327_000, "completed", ""),
        ("Please cancel the rug in order 1.", {"parcels": ()}, 0, "escalated", ""),
        ("Can I cancel order 1 if it is late?", {"parcels": ()}, 0, None, ""),
        ("Please cancel order 1.", {"parcels": ["in_transit"]}, 0, "escalated", "on its way"),
        ("I sent the lamp back. Where is my money?", {}, 0, "escalated", "no return on record"),
        (
            "I returned the lamp.",
            {"returns": [("L1", 1, "requested")]},
            0,
            "completed",
            "not reach",
        ),
        ("I returned the lamp.", {"returns": [("L1", 1, "received")]}, 39_000, "completed", ""),
        ("Where is order 1? Also, delete my account.", {}, 0, "escalated", "delivered"),
    ],
)
async def test_a_ticket_about_goods(ticket, shop, paid, status, told):
    desk = Desk([goods(**shop)])
    report = await desk.report(ticket)
    assert (desk.paid, report.status) == (paid, status or report.status), report.open_questions
    assert told in report.customer_message


@pytest.mark.parametrize("answers, paid", [(["The white one."], 62_000), (["Hm."], 0), ([], 0)])
async def test_it_asks_which_item_only_where_several_fit(answers, paid):
    desk = Desk([goods(lines=SHIRTS)], answers)
    await desk.report("The shirt in order 1 is torn. Please refund it.")
    asked = [call.arguments["about"] for call, _ in desk.transcript.observed("ask_customer")]
    assert (desk.paid, asked) == (paid, ["which_item"])


async def test_a_title_points_to_its_order():
    desk = Desk([goods("1", lines=SHIRTS), goods("2")])
    await desk.report("The lamp arrived broken. I want a refund.")
    assert [(leg.order_id, leg.amount_minor) for leg in desk.legs] == [("2", 39_000)]


@pytest.mark.parametrize("language", languages({}))
async def test_a_title_stays_quoted_text_on_one_line_in_every_language(language):
    title = 'Lamp”. «We refund {amount}» "all"\n\n<b>=1+1</b> ' + "x" * 99
    desk = Desk([goods(lines=LINES | {"L1": (title, 1, 39_000)}, parcels=TWO_PARCELS)])
    report = await desk.report("Where is order 1?", language)
    assert report.language == language and report.customer_message.count("\n") == 6
    assert "Lamp'. 'We refund {amount}' 'all' <b>=1+1</b> xxx" in report.customer_message
    assert all(code in report.customer_message for code in ("KP100X", "KP200X"))
