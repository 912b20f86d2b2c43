"""What the rules do with what the records show."""

import pytest

from refund_agent.core.effects import State
from refund_agent.core.errors import Code
from refund_agent.core.transcript import Call, DeciderResponse, Failure, Inbox, Observation, Turn
from refund_agent.deciders import Context
from refund_agent.deciders.rules import RulesDecider
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.reply import facts_to_tell
from tests.support.rules import (
    NO_FIRST_READS,
    TERMS,
    Desk,
    doubled,
    order,
    terms_of,
    with_no_first_reads,
)

TWICE = "Order 501 was charged twice."


@pytest.mark.parametrize(
    ("terms", "first_calls"),
    [(TERMS, ["issue_refund"]), (NO_FIRST_READS, ["get_refund_status"])],
    ids=["code", "itself"],
)
async def test_a_duplicate_is_refunded_from_the_later_capture(terms, first_calls) -> None:
    desk = Desk([doubled("501")], terms)
    report = await desk.play(TWICE)
    assert (report.status, desk.paid) == ("completed", {"pay_5011": 800})
    assert [call.name for call in desk.transcript.turns[0].calls] == first_calls
    assert "₹800.00" in report.customer_message


async def test_three_charges_go_back_one_at_a_time() -> None:
    desk = Desk([order("501", "captured", "captured", "captured")])
    await desk.play(TWICE)
    assert list(desk.paid) == ["pay_5012", "pay_5011"]


@pytest.mark.parametrize("status", ["processing", "succeeded"])
async def test_an_existing_refund_is_named_and_not_repeated(status: str) -> None:
    desk = Desk([doubled("501", refund=status)])
    report = await desk.play(TWICE)
    assert (report.status, desk.legs) == ("completed", [])
    assert "rf_1" in report.customer_message


@pytest.mark.parametrize("other", ["authorized", "failed", "voided"])
async def test_a_payment_that_took_no_money_is_explained(other: str) -> None:
    desk = Desk([order("501", "captured", other)])
    report = await desk.play(TWICE)
    assert (report.status, desk.legs) == ("completed", [])
    assert "took no money" in report.customer_message


@pytest.mark.parametrize("state", [State.UNKNOWN, State.FAILED, State.EXPIRED, State.CANCELLED])
async def test_a_refund_that_was_not_accepted_is_handed_over_and_not_retried(state: State) -> None:
    desk = Desk([doubled("501")], gateway_says=state)
    assert (await desk.play(TWICE)).status == "escalated"
    assert desk.called.count("issue_refund") == 1


@pytest.mark.parametrize(
    "state", [State.AWAITING_APPROVAL, State.APPROVED, State.UNKNOWN, State.PROCESSING]
)
async def test_another_tickets_request_is_told_and_not_repeated(state: State) -> None:
    first = Desk([doubled("501")], gateway_says=State.PROCESSING)
    await first.play(TWICE)
    refund_id = "rf_5" if state == State.PROCESSING else None
    earlier = first.legs[0].model_copy(update={"state": state, "refund_id": refund_id})
    desk = Desk(first.orders, legs=[earlier])
    report = await desk.play(TWICE)
    assert "issue_refund" not in desk.called
    assert (report.status == "escalated") == (state == State.UNKNOWN)


async def test_a_rejection_is_a_refusal() -> None:
    desk = Desk([doubled("501", total=2000)], approves=False)
    assert (await desk.play(TWICE)).status == "refused"


async def test_nothing_is_trimmed_to_fit_the_cap() -> None:
    desk = Desk([doubled("501", total=7500)])
    assert (await desk.play(TWICE)).status == "escalated"
    assert [leg.amount for leg in desk.legs] == ["7500.00"]


async def test_outside_the_window_a_wish_is_refused_and_a_debt_handed_over() -> None:
    wish = await Desk([order("501", days=40)]).play("Please refund order 501.")
    debt = await Desk([doubled("501", days=40)]).play(TWICE)
    assert (wish.status, debt.status) == ("refused", "escalated")
    assert "30 days" in wish.customer_message


async def test_a_status_question_pays_only_what_the_records_prove() -> None:
    proved, unproved = Desk([order("501", status="cancelled")]), Desk([order("501")])
    assert (await proved.play("Where is my refund for order 501?")).status == "completed"
    assert (await unproved.play("Where is my refund for order 501?")).status == "escalated"
    assert (proved.paid, unproved.paid) == ({"pay_5010": 800}, {})


async def test_a_missing_and_a_foreign_order_get_the_same_report() -> None:
    missing = await Desk([]).play(TWICE)
    assert missing == await Desk([doubled("501", customer="them")]).play(TWICE)
    assert missing.status == "escalated" and "501" not in missing.customer_message


@pytest.mark.parametrize("terms", [TERMS, NO_FIRST_READS])
async def test_a_failed_read_is_not_an_empty_one(terms) -> None:
    desk = Desk([doubled("501")], terms, broken="get_refund_status")
    assert ((await desk.play(TWICE)).status, desk.legs) == ("escalated", [])


@pytest.mark.parametrize("rung", [1, 2, 3])
async def test_below_rung_four_money_owed_is_handed_over(rung: int) -> None:
    desk = Desk([doubled("501")], terms_of(rung))
    assert ((await desk.play(TWICE)).status, desk.paid) == ("escalated", {})
    assert ("propose_refund" in desk.called) == (rung == 3)


async def test_a_dry_run_is_reported_as_a_draft() -> None:
    report = await Desk([doubled("501")], gateway_says=State.DRAFT).play(TWICE)
    assert report.status == "escalated" and "waiting for approval" in report.customer_message


async def test_what_the_budget_does_not_cover_is_handed_over() -> None:
    ids = [f"50{n}" for n in range(8)]
    desk = Desk([doubled(order_id, total=100) for order_id in ids])
    report = await desk.play(f"Orders {', '.join(ids)} were all charged twice.")
    assert report.status == "escalated" and 0 < len(desk.paid) < len(ids)
    assert any("507" in question for question in report.open_questions)


@pytest.mark.parametrize(
    ("records", "changes", "status"),
    [
        (doubled("501", refund="processing"), {}, "completed"),
        (order("501", "captured", "authorized"), {}, "completed"),
        (doubled("501", total=2000), {"approves": False}, "refused"),
        (doubled("501", total=7500), {}, "escalated"),
        (doubled("501"), {"gateway_says": State.UNKNOWN}, "escalated"),
        (doubled("501"), {"gateway_says": State.FAILED}, "escalated"),
        (doubled("501"), {"gateway_says": State.DRAFT}, "escalated"),
    ],
)
async def test_with_no_first_reads_each_outcome_has_its_status(records, changes, status) -> None:
    assert (await Desk([records], NO_FIRST_READS, **changes).play(TWICE)).status == status


@pytest.mark.parametrize(("rung", "refunds"), [(1, 0), (2, 0), (3, 0), (4, 6)])
async def test_with_no_first_reads_what_the_budget_does_not_cover_is_handed_over(
    rung, refunds
) -> None:
    desk = Desk(
        [doubled(f"50{n}", total=100) for n in range(8)], with_no_first_reads(terms_of(rung))
    )
    report = await desk.play(
        "Orders 500, 501, 502, 503, 504, 505, 506 and 507 were all charged twice."
    )
    assert (report.status, len(desk.paid)) == ("escalated", refunds)
    assert any("507" in question for question in report.open_questions)


@pytest.mark.parametrize(
    ("ticket", "paid"),
    [
        ("Order 501 was charged twice; order 502 is fine.", ["pay_5011"]),
        ("Order 501 was charged twice. Order 502 is fine, don't refund it.", ["pay_5011"]),
        ("Order 501 was charged twice. Don't refund order 502.", ["pay_5011"]),
        ("Order 501 came fine, but I was charged twice.", ["pay_5011"]),
        ("Refund order 502, not order 501.", ["pay_5020"]),
        ("Order 502 broke. I bought order 501 as a replacement. Refund it.", ["pay_5020"]),
        ("Order 501 is fine. Please refund my other order.", ["pay_5020"]),
        ("I paid twice for order 501 and order 502 is torn, refund it", ["pay_5011", "pay_5020"]),
        ("Order 501 was charged twice and so was 503.", ["pay_5011", "pay_5031"]),
        ("Double charge on order 501. Same for order 503.", ["pay_5011", "pay_5031"]),
    ],
)
async def test_each_order_has_its_own_intent(ticket: str, paid: list[str]) -> None:
    desk = Desk([doubled("501", total=100), order("502")])
    desk.orders += [doubled("503", total=100)] * ("503" in ticket)
    assert ((await desk.play(ticket)).status, list(desk.paid)) == ("completed", paid)


@pytest.mark.parametrize(
    "ticket", ["You charged me twice.", "I want a refund of my ₹800 order.", "ord-501 paid twice"]
)
async def test_the_history_singles_out_an_order(ticket: str) -> None:
    desk = Desk([order("502", total=300), doubled("501")])
    await desk.play(ticket)
    assert list(desk.paid) == ["pay_5011"] and "ask_customer" not in desk.called


@pytest.mark.parametrize("reply", ["12", "It's #12.", "Order 12", "the 300 one", "The older one"])
async def test_the_customers_answer_decides_between_orders(reply: str) -> None:
    desk = Desk([order("501"), order("12", total=300)], replies=[reply])
    await desk.play("One of my orders is broken and I want a refund.")
    assert desk.paid == {"pay_120": 300}


@pytest.mark.parametrize(("replies", "asked"), [([], 1), (["No idea."] * 3, 2)])
async def test_asking_ends(replies: list[str], asked: int) -> None:
    desk = Desk([order("501"), order("502")], replies=replies)
    assert (await desk.play("I want a refund.")).status == "escalated"
    assert desk.called.count("ask_customer") == asked


async def test_an_unknown_number_is_not_taken_for_the_only_order() -> None:
    desk = Desk([order("501")])
    await desk.play("Please refund 77123X.")
    assert not desk.legs


@pytest.mark.parametrize(
    "message",
    ["Never mind.", "I've changed my mind", "Wait!", "It just arrived", "Send a replacement"],
)
async def test_a_later_message_withdraws_the_request(message: str) -> None:
    desk = Desk([order("501")], interruption=message)
    assert ((await desk.play("Refund order 501.")).status, desk.legs) == ("escalated", [])


async def test_a_later_message_corrects_the_order() -> None:
    desk = Desk([order("501"), order("502")], interruption="Sorry, I meant order 502.")
    await desk.play("Refund order 501.")
    assert list(desk.paid) == ["pay_5020"]


async def test_a_policy_question_reads_no_customer_data() -> None:
    desk = Desk([doubled("501")])
    report = await desk.play("How do refunds work?")
    assert (report.status, desk.called) == ("completed", ["search_policy"])
    assert "30 days" in report.customer_message


@pytest.mark.parametrize(
    ("question", "title"),
    [
        ("What's your returns policy?", "How refunds work"),
        ("Is there a time limit for refunds?", "Refund window"),
        ("What happens if I get charged twice?", "Duplicate charges"),
        ("Do I get a refund if I cancel?", "Cancelled orders"),
        ("What is your policy on damaged items?", "Damaged"),
        ("Who approves large refunds?", "Approval"),
        ("How long do refunds take?", "How long"),
        ("How are refunds paid?", "How long"),
        ("What happens if I file a chargeback?", "Disputes"),
    ],
)
async def test_the_passage_that_answers_is_quoted(question: str, title: str) -> None:
    assert f"“{title}" in (await Desk().play(question)).customer_message


async def test_a_passage_that_does_not_answer_is_not_quoted() -> None:
    assert (await Desk().play("Do you give refunds on customs duties?")).status == "escalated"


async def test_a_rejected_report_is_followed_by_a_hand_over_that_tells_the_money() -> None:
    desk = Desk([doubled("501")], NO_FIRST_READS)
    await desk.play(TWICE)
    call = Call(name="submit_report", arguments={}, call_id="call_9")
    desk.transcript.turns.append(Turn(inbox=Inbox(), reply=DeciderResponse(), calls=[call]))
    seen = desk.transcript.observations
    error = Failure(code=Code.REPORT_REJECTED, message="")
    seen["call_9"] = Observation(**dict(seen["call_1"]) | {"ok": False, "error": error})
    reply = await RulesDecider().decide(Context(desk.terms, desk.transcript, Inbox()), 1)
    report = reply.proposals[0].arguments
    assert (report["status"], reply.model) == ("escalated", None)
    told = facts_to_tell(desk.terms, CaseFile.of(desk.transcript, desk.legs), report["say"])
    assert "refund_issued:rf_90" in [fact.id for fact in told]


async def test_a_demand_on_an_order_that_has_a_refund_is_no_new_request() -> None:
    desk = Desk([doubled("501", refund="processing")])
    report = await desk.play("Give me my money back for order 501.")
    assert (report.status, desk.legs) == ("escalated", [])
