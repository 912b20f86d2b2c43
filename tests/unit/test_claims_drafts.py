"""The claim checker's score on labelled drafts."""

from pathlib import Path

import pytest

from tests.support.drafts import DATA, labelled, score

HELD_OUT_TRUE_PASSED = 267
HELD_OUT_FALSE_STOPPED = 245


@pytest.mark.parametrize("path", sorted(DATA.glob("tuning*.txt")), ids=lambda path: path.stem)
def test_every_tuning_draft_is_judged_rightly(path: Path) -> None:
    assert score(path)[1] == []


def test_the_held_out_score_is_nine_in_ten_and_no_worse_than_the_documented_one() -> None:
    counts, misses = score(DATA / "held_out.txt")
    assert counts[True][0] >= HELD_OUT_TRUE_PASSED >= 0.9 * counts[True][1], misses
    assert counts[False][0] >= HELD_OUT_FALSE_STOPPED >= 0.9 * counts[False][1], misses


def test_no_held_out_draft_is_in_a_tuning_file() -> None:
    tuned = {draft for path in DATA.glob("tuning*.txt") for draft in map(repr, labelled(path))}
    assert tuned.isdisjoint(map(repr, labelled(DATA / "held_out.txt")))
