"""What counts as evidence, and properties that hold whatever the wording."""

from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refund_agent.changes.refund.views import grant_observation
from refund_agent.core.arguments import Finding, ProseReport
from refund_agent.core.effects import ACCEPTED, State
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.record import Json
from refund_agent.core.terms import Policy
from refund_agent.replies.claims import check_draft, check_text
from refund_agent.replies.claims.amounts import Amount
from refund_agent.replies.claims.mentions import mark
from tests.support.drafts import DATA, NOW, SITUATIONS, draft_of, labelled, transcript_of

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
TEXTS = [draft.text for path in sorted(DATA.glob("tuning*.txt")) for draft in labelled(path)]
AMOUNT_FORMS = ["INR {:,}", "Rs. {}/-", "₹{:,}.00", "{} rupees", "INR{}", "{:,}"]
DATE_FORMS = ["{:%Y-%m-%d}", "{0.day} {0:%b}", "{0:%B} {0.day}, {0.year}", "{0.day} {0:%B %Y}"]

facts = st.tuples(
    st.from_regex(r"rf_[0-9][a-z0-9]{3,12}", fullmatch=True),
    st.integers(100, 9_999_999),
    st.dates(NOW.date().replace(month=1), NOW.date().replace(month=11)),
)


def refund_read(**fields: object) -> Json:
    refund = {"refund_id": "rf_1", "amount": "10.00", "status": "processing"} | fields
    data = {"order_id": "ord_1", "currency": "INR", "refunds": [refund]}
    return {"tool": "get_refund_status", "data": data}


def reasons(text: str, *steps: Json) -> list[str]:
    return check_text(text, transcript_of(list(steps)))


@seeded
@given(facts, facts, st.sampled_from(AMOUNT_FORMS), st.sampled_from(DATE_FORMS))
def test_changing_any_id_amount_or_date_is_caught(
    true: tuple[Any, ...], other: tuple[Any, ...], amount_form: str, date_form: str
) -> None:
    read = refund_read(refund_id=true[0], amount=f"{true[1]}.00", created_at=f"{true[2]}T09:00:00Z")
    for place in range(3):
        for said in (true, (*true[:place], other[place], *true[place + 1 :])):
            amount, day = amount_form.format(said[1]), date_form.format(said[2])
            text = f"Refund {said[0]} of {amount} was issued on {day} and is processing."
            assert bool(reasons(text, read)) == (said != true), text


@seeded
@given(facts)
def test_notes_arguments_error_messages_and_the_ticket_are_no_evidence(
    fact: tuple[Any, ...],
) -> None:
    for said in (fact[0], f"INR {fact[1]}", str(fact[2])):
        hidden = {"refund_id": fact[0], "amount": str(fact[1]), "created_at": str(fact[2])}
        steps = [
            refund_read(note=said),
            {"tool": "custom", "data": {"currency": "INR", "rows": [{"note": hidden}]}},
            {"tool": "custom", "arguments": hidden, "error": {"code": "TIMEOUT", "message": said}},
            {"tool": "submit_report", "data": hidden},
        ]
        assert check_text(f"It mentions {said}.", transcript_of(steps, ticket=said))


@seeded
@given(st.sampled_from(TEXTS), st.sampled_from(sorted(SITUATIONS)))
def test_a_note_never_changes_a_verdict(text: str, situation: str) -> None:
    steps = SITUATIONS[situation]
    noted = [step | {"data": step.get("data", {}) | {"note": text}} for step in steps]
    assert reasons(text, *noted) == reasons(text, *steps)


def test_no_verdict_betrays_a_concealed_code() -> None:
    missing, foreign = (
        {"tool": "get_order", "error": {"code": code, "message": "No.", "concealed": True}}
        for code in ("NOT_FOUND", "PERMISSION_DENIED")
    )
    for text in [*TEXTS[::5], "It was NOT_FOUND.", "It was PERMISSION_DENIED.", "No such order."]:
        assert reasons(text, missing) == reasons(text, foreign)


@pytest.mark.parametrize("state", State)
def test_only_a_refund_that_the_gate_saw_accepted_was_issued(state: State) -> None:
    ids = dict.fromkeys(("run_id", "shop", "gateway", "customer_id", "policy_version"), "x")
    intent = Leg.model_validate(
        ids
        | {"intent_id": "ri_1", "call_id": "call_1", "order_id": "ord_1", "payment_id": "pay_1"}
        | {"amount_minor": 49900, "currency": "INR", "reason": "duplicate", "state": state}
        | {"created_at": NOW, "expires_at": NOW}
    )
    policy = Policy(version="1", window_days=30, reasons_without_approval=[], limits={})
    observations = {"call_1": grant_observation(Grant.of([intent]), intent.call_id, policy, NOW)}
    run = transcript_of([{"tool": "issue_refund"}]).model_copy(
        update={"observations": observations}
    )
    assert (not check_text("I have issued a refund of INR 499.", run)) == (state in ACCEPTED)
    assert (not check_text("You have been refunded.", run)) == (state == State.SUCCEEDED)


def test_the_latest_observation_wins_even_over_a_cited_one() -> None:
    run = transcript_of([refund_read(status="succeeded"), refund_read(status="failed")])
    assert check_draft(draft_of("Refund rf_1 succeeded.", ["call_1"]), run)
    assert not check_draft(draft_of("Refund rf_1 failed.", ["call_2"]), run)


def test_a_reason_says_where_the_fault_is_and_how_to_fix_it() -> None:
    run = transcript_of([refund_read(), {"tool": "submit_report"}])
    draft = ProseReport(
        status="completed",
        findings=[Finding(claim="It concerns rf_1.", evidence=["call_2"])],
        customer_message="The refund is complete.",
        hypotheses=["Refund rf_2 of INR 99 failed."],
    )
    assert check_draft(draft, run) == [
        "Finding 1: it cites 'call_2', which is no answered tool call of this run.",
        "Finding 1: the id 'rf_1' is not in the calls that it cites; cite the call that shows it.",
        'customer_message: "the refund is complete" says that a refund has been completed, but '
        "the record shows that rf_1 (INR 10.00, order ord_1) is 'processing'.",
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Rs. 2000/-", "2000"),
        ("₹2k", "2000"),
        ("1,00,000", "100000"),
        ("$19.99", "19.99"),
        ("1.5 lakh", "150000"),
        ("two lakh fifty thousand rupees", "250000"),
        ("fifteen hundred", "1500"),
        ("a thousand and five dollars", "1005"),
        ("two and a half thousand", "2500"),
        ("nineteen dollars and ninety-nine cents", "19.99"),
        ("INR ２\u200b０００", "2000"),
        ("₹२०००", "2000"),
        ("2 payments, twice, in 120 days", None),
    ],
)
def test_amounts_are_read_in_everyday_forms(text: str, value: str | None) -> None:
    read = [mention.value for mention in mark(text).mentions if isinstance(mention, Amount)]
    assert read == ([Decimal(value)] if value else [])


@seeded
@given(st.lists(st.one_of(st.text(max_size=8), st.sampled_from(" ".join(TEXTS).split()))))
def test_any_text_gets_a_verdict(words: list[str]) -> None:
    reasons(" ".join(words), *SITUATIONS["remainder"])


def test_rows_past_the_limit_are_no_evidence() -> None:
    rows = [{"row_id": f"row_{n}", "amount": f"{n}.00", "status": "open"} for n in range(50_000)]
    run = transcript_of([{"tool": "custom", "data": {"rows": rows}}])
    assert not check_text("See row_2999.", run)
    assert check_text("See row_49999.", run)


def test_a_draft_too_long_to_check_is_rejected() -> None:
    assert not reasons("Your refund is processing. " * 100, refund_read())
    for text in ("Your refund is processing. " * 200, "a" * 20_000):
        assert "shorten it" in reasons(text, refund_read())[0]


def test_a_deed_needs_a_tool_that_did_it() -> None:
    assert reasons("I have reset your password.", refund_read())
    assert not reasons("I have reset your password.", {"tool": "reset_password", "data": {}})


def test_a_failed_look_up_casts_doubt_only_on_what_it_asked_for() -> None:
    failed = {"tool": "get_job", "error": {"code": "TIMEOUT", "message": "No answer."}}
    assert reasons("I could not find the job.", failed)
    assert not reasons("I could not find the job.", failed, {"tool": "get_job", "data": {}})
    assert not reasons("I could not find a payment.", failed, {"tool": "get_payments", "data": {}})


def test_a_quoted_passage_claims_nothing() -> None:
    rule = "It shows as processing at first. Your refund is then sent to the card."
    search = {"tool": "search_policy", "data": {"passages": [{"text": rule}]}}
    assert not reasons(f"Our refund policy says: “{rule}”", search)
    assert reasons(f"Our refund policy says: “{rule}” Your refund was sent.", search)
    assert reasons("Your refund is then sent to the card.", search)


@pytest.mark.parametrize(
    "text", ["The money has been {}.", "We {} the surplus.", "The refund was started and {}."]
)
def test_an_unknown_verb_for_the_money_needs_a_refund_that_succeeded(text: str) -> None:
    said = text.format("florped")
    assert "'the refund is processing'" in reasons(said, refund_read())[0]
    assert not reasons(said, refund_read(status="succeeded"))


def test_a_plain_status_governs_unknown_wording_but_not_known_wording() -> None:
    plain = "Your refund is processing."
    assert not reasons(f"{plain} We florped the surplus.", refund_read())
    assert reasons(f"{plain} We florped the money into your account.", refund_read())
    assert reasons(f"{plain} The money has arrived.", refund_read())
    assert reasons("The refund was processing. We florped the surplus.", refund_read())


def test_an_unknown_verb_in_a_promise_needs_a_refund_that_was_sent() -> None:
    assert reasons("We will florp the money.", *SITUATIONS["none"])
    assert not reasons("We will florp the money.", refund_read())


@pytest.mark.parametrize(
    ("situation", "text"),
    [
        ("processing", "The refund is processing."),
        ("awaiting", "The refund is awaiting approval."),
        ("failed", "The refund failed."),
        ("none", "No refund has been issued. You were charged twice, and you are owed INR 2,000."),
    ],
)
def test_the_wording_that_a_reason_recommends_is_accepted(situation: str, text: str) -> None:
    assert not reasons(text, *SITUATIONS[situation])
