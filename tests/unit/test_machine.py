"""No order of events breaks G3, G4 or G9, and the search would see it if one did."""

from dataclasses import replace

import pytest

from refund_agent.agent import unfinished
from refund_agent.books import granting, policy
from refund_agent.changes import gate, moves
from refund_agent.changes.refund import machine
from refund_agent.core.effects import State, StepEvent
from tests.support.money import NOW, leg
from tests.support.search import BOTH, ONE, Search


@pytest.mark.parametrize("keeps_keys", [False, True])
def test_two_runs_that_want_one_twin_through_any_number_of_mishaps(keeps_keys):
    states, fault = Search((ONE, ONE), keeps_keys).run()
    assert (fault, states > 10_000) == (None, True)


@pytest.mark.parametrize("keeps_keys", [False, True])
def test_a_grant_of_two_legs_beside_another_run_through_any_one_mishap(keeps_keys):
    search = Search((BOTH, ONE), keeps_keys, mishaps=1)
    assert search.run()[1] is None
    assert search.events >= {StepEvent.APPROVAL_VOIDED, StepEvent.EXPIRED, StepEvent.NOT_LISTED}


def any_answer_is_of_the_only_send(real):
    return lambda leg, *rest: real(leg.model_copy(update={"sends": min(leg.sends, 1)}), *rest)


def no_other_run_counts(real):
    return lambda records, legs, *fee: real(records, [], *fee)


GUARDS = {
    "waiting out an earlier send": (
        moves,
        "hold_for_earlier_send",
        lambda _: lambda *_: None,
        "G3",
    ),
    "a resend's refusal releases nothing": (
        moves,
        "on_failure",
        any_answer_is_of_the_only_send,
        "G3",
    ),
    "the ledger's legs count": (policy, "balance", no_other_run_counts, "G3"),
    "the threshold": (policy, "_reasons_for_a_person", lambda _: lambda *_: [], "G4"),
    "expiry": (
        *(moves, "lapsed"),
        lambda real: lambda grant, now: real(grant, replace(now, now=NOW.replace(year=2000))),
        "G4",
    ),
    "revoking": (
        *(moves, "lapsed"),
        lambda real: lambda grant, now: real(grant, replace(now, revoked=frozenset())),
        "G4",
    ),
    "rounds": (gate, "objection_to_timing", lambda _: lambda *_: None, "G4"),
    "a case for what goes unpaid": (machine, "cases_for", lambda _: lambda _: [], "G9"),
    "the books at the close": (unfinished, "_money_owed", lambda _: lambda *_: [], "G9"),
}


@pytest.mark.parametrize("guard", GUARDS)
def test_the_search_finds_the_fault_when_a_guard_is_gone(monkeypatch, guard):
    module, name, without, guarantee = GUARDS[guard]
    monkeypatch.setattr(module, name, without(getattr(module, name)))
    monkeypatch.setattr(granting, "balance", policy.balance)  # both read the books
    asks = (ONE, ONE) if guarantee == "G3" else (BOTH, ONE)
    assert Search(asks, keeps_keys=False).run()[1][-1].startswith(guarantee)


def test_a_move_that_the_table_lacks_is_a_bug():
    with pytest.raises(RuntimeError, match="is succeeded, so it cannot be sent"):
        moves.move(leg(state=State.SUCCEEDED), StepEvent.SENT, "")
    assert moves.MOVES.keys() == set(StepEvent)
