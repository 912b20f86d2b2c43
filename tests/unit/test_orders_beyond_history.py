"""Orders that a ticket names and the history does not list: older ones, masked ones, too many."""

from dataclasses import dataclass

import pytest

from refund_agent.agent.turns import HISTORY_READ, check_progress, reads_after_history
from refund_agent.core.budget import Stopped
from refund_agent.core.text import admitted
from refund_agent.core.transcript import Transcript, observed
from refund_agent.intake.order_ids import HISTORY_LIMIT, orders_named
from tests.support.rules import NO_FIRST_READS, TERMS, Desk, doubled, order

LIKE_A_CARD = "4242424242424242"


@dataclass
class ExactShop(Desk):
    """As an order endpoint does, it lists the latest orders, and finds only an exact id."""

    async def answer(self, call):
        found = await super().answer(call)
        return {"orders": found["orders"][:HISTORY_LIMIT]} if "orders" in found else found


def latest(prefix=""):
    """A full history, in which one order is owed money of its own."""
    others = [order(f"{prefix}{5000 + n}", total=300 + n) for n in range(1, HISTORY_LIMIT)]
    return [doubled(f"{prefix}5000", total=100), *others]


def after_the_history(ticket, orders):
    rows = {"orders": [one.order.row() for one in orders]}
    seen = {HISTORY_READ.call_id: observed(HISTORY_READ.call_id, HISTORY_READ.name, rows)}
    return Transcript(ticket=ticket, first_reads=[HISTORY_READ], observations=seen)


@pytest.mark.parametrize("prefix", ["", "LH-"])
@pytest.mark.parametrize("number", ["4101", "987"])
async def test_an_older_order_is_found_by_its_bare_number(prefix, number):
    ticket = f"I was charged twice for {number}."
    desk = ExactShop([*latest(prefix), doubled(prefix + number)])
    assert ((await desk.play(ticket)).status, desk.paid) == (
        "completed",
        {f"pay_{prefix}{number}1": 800},
    )
    reads = reads_after_history(TERMS, after_the_history(ticket, latest(prefix)))
    assert [read.arguments["order_id"] for read in reads] == [prefix + number]


async def test_an_older_order_is_found_by_its_number_after_the_word_order():
    desk = ExactShop([*latest("LH-"), doubled("LH-4101")])
    report = await desk.play("Order 4101 was charged twice.")
    assert (report.status, desk.paid) == ("completed", {"pay_LH-41011": 800})


@pytest.mark.parametrize(
    ("count", "terms"),
    [(HISTORY_LIMIT, TERMS), (3, TERMS), (1, NO_FIRST_READS)],
    ids=["full", "3", "1"],
)
async def test_no_other_order_stands_in_for_a_number_that_is_not_found(count, terms):
    desk = ExactShop(latest()[:count], terms)
    report = await desk.play("I was charged twice for 4101.")
    assert (report.status, desk.paid) == ("escalated", {})
    assert "5000" not in report.customer_message


async def test_a_customers_only_order_is_not_refunded_for_a_number_that_is_not_found():
    """Code reads an only order unasked, so what that order is owed goes to a person."""
    desk = ExactShop(latest()[:1])
    report = await desk.play("I was charged twice for 4101.")
    assert (report.status, desk.paid) == ("escalated", {})
    assert "Order 5000 is owed INR 100.00." in report.open_questions


def test_a_sum_is_not_looked_up_as_an_older_order():
    assert not reads_after_history(TERMS, after_the_history("You took 301 twice.", latest()))


@pytest.mark.parametrize("lead_in", ["Refund orders", "Refund these:"])
def test_a_ticket_with_1600_order_numbers_is_handed_over_before_any_decider_runs(lead_in):
    ticket = admitted(f"{lead_in} " + ", ".join(str(number) for number in range(7000, 8600)))
    with pytest.raises(Stopped) as stopped:
        check_progress(after_the_history(ticket, latest()[:2]))
    assert stopped.value.stop.reason == "escalated" and "50 orders" in stopped.value.stop.detail


async def test_an_order_id_that_passes_for_a_card_is_masked_and_still_found():
    ticket = admitted(f"Order {LIKE_A_CARD} was charged twice.")
    desk = Desk([doubled("5000"), doubled(LIKE_A_CARD)])
    assert LIKE_A_CARD not in ticket
    assert ((await desk.play(ticket)).status, list(desk.paid)) == (
        "completed",
        [f"pay_{LIKE_A_CARD}1"],
    )
    assert not orders_named(ticket, [LIKE_A_CARD, "4111111111111111"])
    assert not orders_named(admitted(f"I paid with {LIKE_A_CARD}."), [LIKE_A_CARD])


async def test_no_other_order_stands_in_for_a_masked_id():
    desk = Desk([doubled("5000")])
    report = await desk.play(admitted(f"Order {LIKE_A_CARD} was charged twice."))
    assert (report.status, desk.paid) == ("escalated", {})
