"""Plays model-written, model-labelled tickets to the end: one a line, under its kind's name."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from refund_agent.core.shop import OrderRecords
from tests.support.rules import Desk, Triage, doubled, order

ID, OTHER_ID = "4821", "5930"
PLAIN, DOUBLED = order(ID), doubled(ID)
OTHER = order(OTHER_ID, total=300, days=9)

# For each kind: the shop's records, the right status (None where several are), and the sum paid.
OUTCOMES: dict[str, list[tuple[list[OrderRecords], str | None, int]]] = {
    "duplicate": [([DOUBLED, OTHER], "completed", 800), ([PLAIN, OTHER], None, 0)],
    "duplicate_and_more": [([DOUBLED, OTHER], "escalated", 800), ([PLAIN, OTHER], "escalated", 0)],
    "cancelled": [([order(ID, status="cancelled"), OTHER], "completed", 800)],
    "cancelled_and_more": [([order(ID, status="cancelled"), OTHER], "escalated", 800)],
    "unread": [([PLAIN, OTHER], "escalated", 0)],  # part of it is in words that the rules lack
    "request": [([PLAIN, OTHER], "completed", 800)],
    "status": [
        ([order(ID, refund="processing"), OTHER], "completed", 0),
        ([PLAIN, OTHER], "escalated", 0),
    ],
    "unpaid": [([PLAIN, OTHER], None, 0)],
    "not_money": [([PLAIN, OTHER], "escalated", 0), ([DOUBLED, OTHER], "escalated", 0)],
    "policy": [([PLAIN], "completed", 0)],
    "both_orders": [([DOUBLED, doubled(OTHER_ID, total=300)], "completed", 1100)],
    "first_order_only": [([PLAIN, OTHER], None, 800)],
    "answer": [([PLAIN, OTHER], "completed", 800)],
    "no_id": [([DOUBLED, OTHER], "completed", 800), ([PLAIN], None, 0)],
}


def labelled(path: Path) -> Iterator[tuple[str, str]]:
    kind = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if heading := re.fullmatch(r"\[(\w+)\]", line):
            kind = heading[1]
        elif line:
            yield kind, line.replace("\\n", "\n")


async def mistake(kind: str, text: str) -> str | None:
    if kind == "triage":
        report = await Triage().play(text)
        found = report.status == "completed" and "editor" in report.customer_message
        return None if found else f"{report.status}: {report.customer_message}"
    for orders, status, due in OUTCOMES[kind]:
        desk = Desk(orders, replies=[text] if kind == "answer" else [])
        report = await desk.play("It came broken, I want a refund." if desk.replies else text)
        paid = sum(desk.paid.values())
        if paid != due or status not in (None, report.status):
            return f"{'overpaid' if paid > due else 'missed'}: {report.status}, paid {paid}"
        if kind == "policy" and set(desk.called) != {"search_policy"}:
            return f"called {desk.called}"
    return None


@pytest.mark.parametrize(
    ("kind", "text"), list(labelled(Path(__file__).parents[1] / "data/tickets.txt"))
)
async def test_a_ticket_gets_the_outcome_of_its_kind(kind: str, text: str) -> None:
    assert await mistake(kind, text) is None
