"""A run's stored results, read into one case file."""

import json
from pathlib import Path

import pytest

from refund_agent.agent.unfinished import unfinished
from refund_agent.books.balance import balance
from refund_agent.books.views import charges_view, whole_view
from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.effects import State
from refund_agent.core.grants import Grant
from refund_agent.core.transcript import Call, Observation, Transcript, observed
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import facts_of
from tests.support.money import NOW, POLICY, leg, shop
from tests.support.rules import TERMS

HISTORIES = Path(__file__).parents[1] / "data" / "histories"
READS = {"fetch_order_history", "get_order", "get_payments", "get_refund_status", "issue_refund"}


def case_file_of(*steps):
    """A step is a look-up's name and its result, or the one leg of a grant."""
    transcript, legs = Transcript(ticket="Help"), []
    for number, step in enumerate(steps):
        call_id = f"call_{number}"
        if isinstance(step, tuple):
            name, seen = step[0], observed(call_id, step[0], step[1].as_json())
        else:
            ids = {"call_id": call_id, "intent_id": f"i{number}", "grant_id": f"g{number}"}
            legs.append(step.model_copy(update=ids))
            name, seen = (
                "issue_refund",
                grant_observation(Grant.of(legs[-1:]), call_id, POLICY, NOW),
            )
        transcript.first_reads.append(Call(call_id=call_id, name=name, arguments={}))
        transcript.observations[call_id] = seen
    return CaseFile.of(transcript, legs)


def books(records):
    return "get_refund_status", whole_view(balance(records, [], POLICY), "sandbox")


def owed(case_file):
    """What the customer is told is owed, and the issues that say so to staff."""
    told = facts_of(TERMS, case_file).get("owed:o")
    issues = [one.text for one in unfinished(TERMS, case_file) if " is owed " in one.text]
    return told and told.values["amount"].text, issues


def stored_observations(release):
    ledger = json.loads((HISTORIES / release / "ledger.json").read_text("utf-8"))
    rows = [row for row in ledger["rows"]["ledger.attempts"] if row["kind"] in ("tool", "gate")]
    return [Observation.model_validate_json(row["result"]) for row in rows if row["result"]]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_results_that_a_release_stored_are_read_whole(release):
    tools = set()
    for seen in stored_observations(release):
        name = "issue_refund" if seen.source == "refund gate" else seen.source
        if name not in READS or not seen.data:
            continue
        call = Call(call_id=seen.call_id, name=name, arguments={})
        transcript = Transcript(ticket="", first_reads=[call], observations={seen.call_id: seen})
        [answered] = CaseFile.of(transcript).answered
        if name == "issue_refund":
            assert [row.intent_id for row in answered.legs] == [seen.data["intent_id"]]
        else:
            assert json.dumps(answered.result.as_json()) == json.dumps(seen.data)
        tools.add(name)
    assert {"get_refund_status", "issue_refund"} <= tools


def test_the_reply_and_the_hand_over_name_the_same_debt():
    read = books(shop(status="cancelled"))
    assert owed(case_file_of(read)) == ("20.00", ["Order o is owed INR 20.00."])
    paid = leg(state=State.PROCESSING, still_owed_minor=1000)
    assert owed(case_file_of(read, paid)) == ("10.00", ["Order o is owed INR 10.00."])


def test_asking_again_after_a_rejection_leaves_only_the_other_debt():
    rejected = leg(state=State.REJECTED, still_owed_minor=1000)
    denied = leg(state=State.DENIED, denial="already_rejected", still_owed_minor=2000)
    case_file = case_file_of(books(shop(status="cancelled")), rejected, denied)
    assert owed(case_file) == ("10.00", ["Order o is owed INR 10.00."])


def test_a_payment_that_the_books_never_showed_goes_to_staff_and_is_not_promised():
    charges = "get_payments", charges_view(shop())
    told, [issue] = owed(case_file_of(books(shop(paid=(1000,))), charges))
    assert told is None and "INR 10.00 unless that was refunded" in issue
