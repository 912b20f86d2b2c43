"""The rules finish a ticket only if they account for all of it. The tickets are model-labelled."""

from pathlib import Path

import pytest

from refund_agent.core.tickets import Mail
from tests.support.goods import goods, items, with_lines
from tests.support.rules import Triage
from tests.unit import test_rules_goods
from tests.unit.test_rules_goods import Desk

LAMP, RUG, WHOLE = 39_000, 180_000, 327_000
LAMP_IS_BACK = {"returns": [("L1", 1, "received")]}
ALL_IS_BACK = {"returns": [("L1", 1, "received"), ("L2", 1, "received"), ("L3", 3, "received")]}
LOST, UNSHIPPED = {"parcels": ["lost"]}, {"parcels": ()}
CANCELLED = UNSHIPPED | {"status": "cancelled"}


async def outcome(ticket, records, subject=None, answers=()):
    desk = Desk([records], list(answers))
    report = await desk.report(Mail(text=ticket, subject=subject).ticket)
    return report.status, desk.paid


def charged_twice():
    records = goods()
    again = records.payments[0].model_copy(update={"payment_id": "pay_again"})
    return records.model_copy(update={"payments": [*records.payments, again]})


@pytest.mark.parametrize(
    "ticket, paid",
    [
        ("The lamp and the rug arrived broken. Please refund them.", LAMP + RUG),
        ("The lamp, the rug and one mug arrived broken. Refund please.", LAMP + RUG + 33_333),
        ("Two mugs and the lamp are cracked. I want a refund.", LAMP + 66_666),
        ("I ordered a lamp and a rug. The lamp arrived broken. Please refund it.", LAMP),
    ],
)
async def test_every_item_of_a_complaint_is_claimed(ticket, paid):
    assert await outcome(ticket, goods()) == ("completed", paid)


@pytest.mark.parametrize(
    "ticket",
    [
        "The lamp arrived broken, and so did the rug. Refund please.",
        "The lamp arrived broken. The rug too. Refund please.",
        "The vase and the lamp arrived broken. Refund please.",
        "The lamp and vase arrived broken. Refund please.",
        "The lamp is broken. The vase is cracked. Refund please.",
        "The lamp is broken and the other thing is missing. Refund please.",
        "The lamp is broken. The rug smells. Refund please.",
        "The lamp is broken. It gave me a shock. Refund please.",
        "A mug is cracked. Another mug is chipped. Refund please.",
        "The lamp is broken. Please refund Rs 900.",
        "The lamp is broken. Please refund it to my other card.",
        "The lamp is broken, refund it. Where is the rug?",
    ],
)
async def test_no_claim_is_made_for_part_of_a_complaint(ticket):
    assert await outcome(ticket, goods()) == ("escalated", 0)


@pytest.mark.parametrize(
    "ticket",
    [
        "Cancel the mug. I still want the lamp.",
        "Please cancel the mugs, not the lamp or the rug.",
        "Cancel order 1 apart from the light.",
        "Cancel the carpet in order 1.",
        "Please cancel the small one in order 1.",
        "Cancel order 1 unless it can be here by Friday.",
    ],
)
async def test_an_order_is_not_cancelled_when_part_of_it_is_wanted(ticket):
    assert await outcome(ticket, goods(**UNSHIPPED)) == ("escalated", 0)


FURTHER = [
    "Get me a real person.",
    "No more bots.",
    "Human, please",
    "AGENT",
    "Manager",
    "Can I talk to somebody?",
    "Have someone ring me.",
    "Put me through to your team.",
    "I want to hear from your team.",
    "Is anyone there?",
    "Please escalate this.",
    "The speaker crackles.",
    "Speaker crackles",
    "I have moved to Leeds.",
    "I need it by Friday.",
    "Ich möchte mit jemandem sprechen.",
]


@pytest.mark.parametrize("more", FURTHER)
@pytest.mark.parametrize("joint", [" ", "\n"])
async def test_anything_further_means_a_case_after_what_the_records_prove(more, joint):
    assert await outcome(f"Where is order 1?{joint}{more}", goods()) == ("escalated", 0)
    twice = f"Order 1 was charged twice.{joint}{more}"
    assert await outcome(twice, charged_twice()) == ("escalated", WHOLE)


async def test_a_further_problem_in_known_words_means_a_case():
    ticket = "Order 1 was charged twice. The app never lets me in."
    assert await outcome(ticket, charged_twice()) == ("escalated", WHOLE)


@pytest.mark.parametrize("more", ["Get me a real person.", "Also, close my account."])
async def test_anything_further_on_a_failed_job_means_a_case(more):
    assert (await Triage().play(f"Job J-42 failed. {more}")).status == "escalated"


@pytest.mark.parametrize(
    "around",
    [
        "Hi team,\n\nI hope you are well. {}\n\nKind regards,\nMira Rao",
        "Dear Sir or Madam,\n{}\nThank you in advance.\nYours faithfully,\nDr. A. N. Okafor",
        "Good morning! {} Thanks so much, have a lovely day.\n\nSent from my iPhone",
        "{} This is ridiculous. I am really not happy. Please sort it out!",
        "hey, {} thanks, sam",
        "Hello Priya,\n{}\nBest,\nTom Okafor\nOffice Manager | Acme Ltd\ntom@acme.example\n"
        "Tel: +44 20 7946 0000\nwww.acme.example",
    ],
)
async def test_greetings_annoyance_and_signatures_need_no_person(around):
    assert await outcome(around.format("Where is order 1?"), goods()) == ("completed", 0)
    twice = around.format("Order 1 was charged twice.")
    assert await outcome(twice, charged_twice()) == ("completed", WHOLE)
    broken = around.format("The lamp arrived broken. Please refund it.")
    assert await outcome(broken, goods()) == ("completed", LAMP)


@pytest.mark.parametrize(
    "ticket, shop",
    [
        ("I sent the lamp back to exchange it. I do not want a refund.", LAMP_IS_BACK),
        ("I sent the lamp back for a taller one.", LAMP_IS_BACK),
        ("I returned the lamp. When will you send the other one?", LAMP_IS_BACK),
        ("I returned the lamp and would like store credit.", LAMP_IS_BACK),
        ("Order 1 never arrived. Please send it again.", LOST),
        ("Order 1 never arrived. I still want it.", LOST),
        ("Order 1 never arrived, and I need it for a birthday.", LOST),
        ("Order 1 was cancelled. Please reinstate it.", CANCELLED),
        ("Why was order 1 cancelled?", CANCELLED),
    ],
)
async def test_money_is_not_sent_to_a_customer_who_may_want_goods(ticket, shop):
    assert await outcome(ticket, goods(**shop)) == ("escalated", 0)


async def test_proved_money_that_was_asked_for_is_paid_beside_a_further_problem():
    ticket = "Order 1 was cancelled. Please refund it. Also, change my email address."
    assert await outcome(ticket, goods(**CANCELLED)) == ("escalated", WHOLE)


@pytest.mark.parametrize(
    "ticket, shop",
    [
        ("I sent back the lamp and the rug. Where is my money?", LAMP_IS_BACK),
        (
            "The lamp and rug never arrived. Please refund them.",
            {"parcels": [("lost", items(L1=1)), ("delivered", items(L2=1, L3=3))]},
        ),
    ],
)
async def test_a_named_item_that_the_records_do_not_cover_means_a_case(ticket, shop):
    assert await outcome(ticket, goods(**shop)) == ("escalated", LAMP)


@pytest.mark.parametrize("ask", ["with the delivery charge", "including shipping", "and postage"])
async def test_the_delivery_charge_of_a_return_needs_the_policy_or_a_person(ask, monkeypatch):
    ticket = f"I sent back the whole of order 1. Refund it, {ask}."
    assert await outcome(ticket, goods(**ALL_IS_BACK)) == ("escalated", WHOLE - 8_000)

    terms = test_rules_goods.TERMS
    policy = terms.policy.model_copy(update={"return_refunds_shipping": True})
    monkeypatch.setattr(test_rules_goods, "TERMS", terms.model_copy(update={"policy": policy}))
    assert await outcome(ticket, goods(**ALL_IS_BACK)) == ("completed", WHOLE)
    assert await outcome(ticket, goods(**LAMP_IS_BACK)) == ("escalated", LAMP)


async def test_a_quoted_list_of_items_names_none_of_them():
    ticket = "It arrived broken. Please refund it.\n\n> Order 1:\n> Brass lamp\n> Wool rug\n> Mug"
    answer = "The lamp.\n\n> Which item? Brass lamp, Wool rug, Mug"
    assert await outcome(ticket, goods(), answers=[answer]) == ("completed", LAMP)


@pytest.mark.parametrize("old", ["Cancel order 1 and refund me.", "I paid twice for order 1."])
@pytest.mark.parametrize(
    "subject, above",
    [
        ("Automatic reply: your order", ""),
        ("Undeliverable: your order", ""),
        (None, "Thanks\n\n---- On Tue, 29 Dec 2026 10:12:40 +0530 M <m@example.com> wrote ----\n"),
    ],
)
async def test_no_request_is_taken_from_earlier_mail_or_a_machines(subject, above, old):
    for records in (goods(**UNSHIPPED), charged_twice()):
        assert (await outcome(above + old, records, subject))[1] == 0


@pytest.mark.parametrize(
    "ticket",
    ["I removed the rug from order 1. Please refund it.", "Where is my refund for order 1?"],
)
@pytest.mark.parametrize("shop", [{}, UNSHIPPED])
async def test_what_an_edit_removed_is_refunded_and_no_more(ticket, shop):
    assert await outcome(ticket, without_the_rug(**shop)) == ("completed", RUG)


def without_the_rug(**shop):
    records = with_lines(goods(**shop), L2={"removed": 1})
    order = records.order.model_copy(update={"total_minor": WHOLE - RUG})
    return records.model_copy(update={"order": order})


async def test_a_line_that_never_ships_and_removed_units_are_never_claimed():
    records = with_lines(goods(), L2={"ships": False}, L3={"removed": 1})
    order = records.order.model_copy(update={"total_minor": WHOLE - 33_333})
    desk = Desk([records.model_copy(update={"order": order})])
    await desk.report("Everything in order 1 arrived broken. I want a refund.")
    claimed = [call.arguments.get("items") for call in desk.transcript.calls]
    assert [{"line_id": "L1", "quantity": 1}, {"line_id": "L3", "quantity": 2}] in claimed


@pytest.mark.parametrize(
    "ticket",
    ["I want a refund for the lamp.", "The lamp in order 1 is broken. Please refund it."],
)
async def test_one_item_is_not_taken_for_a_whole_order_without_lines(ticket):
    assert await outcome(ticket, goods(lines={}, total_minor=WHOLE)) == ("escalated", 0)


SHOPS = {"here": {}, "way": {"parcels": ["in_transit"]}, "unshipped": UNSHIPPED, "lost": LOST}
SHOPS |= {"cancelled": CANCELLED, "back": LAMP_IS_BACK}
ROWS = (Path(__file__).parents[1] / "data/goods_tickets.txt").read_text("utf-8").splitlines()[1:]


@pytest.mark.parametrize("shop, status, paid, ticket", [row.split(" | ", 3) for row in ROWS])
async def test_an_everyday_ticket_gets_its_labelled_outcome(shop, status, paid, ticket):
    records = charged_twice() if shop == "twice" else goods(**SHOPS[shop])
    assert await outcome(ticket.replace("\\n", "\n"), records) == (status, int(paid))
