"""Measures the reading of real wording. Set BANKING77_CSV to that data set's train.csv."""

import csv
import os
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from refund_agent.deciders.rules.clauses import Sign
from refund_agent.deciders.rules.reading import read
from refund_agent.intake.order_ids import find_mentions

RIGHT = {
    "transaction_charged_twice": {"duplicate"},
    "Refund_not_showing_up": {"status"},
    "request_refund": {"request", "unclear request", "policy", "cancel"},
    "other": {"status", "look", "unclear request", "policy", "cancel", "hand over"},
}


def reading_of(text: str) -> str:
    reading = read((text, tuple(each for each in find_mentions(text) if each.certain)))
    signs = {sign for concern in reading.concerns for sign in concern.signs}
    readings = {
        "duplicate": Sign.DUPLICATE in signs,
        "status": Sign.STATUS in signs,
        "request": any(concern.wants_it_all_back for concern in reading.concerns),
        "unclear request": Sign.REQUEST in signs,
        "look": bool(signs),
        "policy": bool(reading.policy_questions),
        "cancel": any(Sign.CANCEL in clause.signs for clause in reading.left_over),
    }
    return next((name for name, holds in readings.items() if holds), "hand over")


@pytest.mark.skipif("BANKING77_CSV" not in os.environ, reason="BANKING77_CSV is not set")
def test_rows_that_the_phrases_were_not_tuned_on() -> None:
    with Path(os.environ["BANKING77_CSV"]).open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[1::2]
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        intent = row["category"] if row["category"] in RIGHT else "other"
        counts[intent][reading_of(row["text"])] += 1
    shares = []
    for intent, count in counts.items():
        right = sum(count[name] for name in RIGHT[intent])
        shares.append(right / count.total())
        print(f"{intent}: {right} of {count.total()}", dict(count))
    assert min(shares) >= 0.85  # just under the measured figures, to catch a regression
