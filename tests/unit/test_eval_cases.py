"""Case files, plans and grading. No servers."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.core.report import Report
from refund_agent.profiles import load_profiles
from refund_agent.settings import Settings
from refund_ops.evals.case_shop import shop_rows, with_relative_times
from refund_ops.evals.cases import Case, Expect, load_cases
from refund_ops.evals.grading import Trial, grade
from refund_ops.evals.plan import Plan, Setup, choose_model, make_plan
from refund_ops.evals.results import percent, render_page, results, setup_results, under

PROFILES = load_profiles(None)
BUNDLED = {case.name: case for case in load_cases([], PROFILES)}
GOOD = BUNDLED["small-duplicate"].model_dump(mode="json")
ORDER, PAYMENT = GOOD["shop"]["orders"][0], GOOD["shop"]["payments"][0]
KEYED = Settings(anthropic_api_key="unused", model="m")


def trial(status="completed", message="Done.", **facts):
    return Trial(Report(status=status, customer_message=message), 1.0, **facts)


def plan(settings, compare=None, rung=None, cases=None):
    options = {"model": choose_model(settings, None, None), "repeat": 1}
    cases = cases or list(BUNDLED.values())
    return make_plan(settings, PROFILES, cases, rung=rung, compare=compare, **options)


def test_the_bundled_cases_cover_every_profile():
    assert {case.profile for case in BUNDLED.values()} == set(PROFILES)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"ticket": " "}, "ticket"),
        ({"expcet": {}}, "expcet: unknown key"),
        ({"expect": {"status": ["done"]}}, "expect.status"),
        ({"expect": {"status": "completed", "refunded": "1,000"}}, "expect.refunded"),
        ({"expect": {"status": "completed", "forbidden_tools": ["pay"]}}, "forbidden_tools"),
        ({"profile": "sales"}, "profile"),
        ({"rung": 7}, "rung"),
        ({"shop": {"order": []}}, "shop.order"),
        ({"shop": {"orders": [ORDER | {"placed_at": "last week"}]}}, "placed_at"),
        ({"shop": {"orders": [ORDER | {"total": "4.999"}]}}, "total"),
        ({"shop": {"orders": [ORDER], "payments": [PAYMENT | {"dispute": True}]}}, "dispute"),
        ({"shop": {"payments": [PAYMENT]}}, "7103"),
        ({"name": "first"}, "name"),
    ],
)
def test_a_bad_case_is_named_with_its_file_and_field(tmp_path, change, named):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps([GOOD | {"name": "first"}, GOOD | change]))
    with pytest.raises(BadInput, match=rf"(?s)mine\.json, case 2 \(.*\): .*{named}"):
        load_cases([path], PROFILES)


@pytest.mark.parametrize("text", ["", "[", "[]", "3", '[{"name": "a", "name": "b"}]'])
def test_a_file_without_cases_is_bad_input(tmp_path, text):
    (path := tmp_path / "mine.json").write_text(text)
    with pytest.raises(BadInput, match=r"mine\.json"):
        load_cases([path], PROFILES)


@pytest.mark.parametrize("age_seconds", [-5, 0, 3, 86_400, 30 * 86_400 - 3])
def test_a_record_keeps_its_age(age_seconds):
    then = datetime(2024, 3, 1, tzinfo=UTC)
    row = ORDER | {"placed_at": (then - timedelta(seconds=age_seconds)).isoformat()}
    placed_at = shop_rows({"orders": [with_relative_times(row, then)]}).orders[0].placed_at
    assert 0 <= (datetime.now(UTC) - placed_at).total_seconds() - age_seconds < 3


def test_comparing_rungs_gives_each_the_same_cases():
    planned = plan(Settings(), "rungs")
    assert planned.setups == [Setup(None, rung) for rung in (1, 2, 3, 4)]
    assert {(case.profile, case.rung) for case in planned.cases} == {("refund", None)}
    assert {"rung-3-drafts", "billing-ten-days", "triage-outage"} <= set(planned.left_out)


def test_the_chatbot_joins_a_comparison_that_has_a_model():
    assert plan(KEYED).setups == [Setup("m")]
    assert plan(KEYED, "rules,claude").setups == [Setup("m", chatbot=True), Setup(None), Setup("m")]
    assert plan(KEYED, "rules,2").setups == [Setup(None, 2)]


@pytest.mark.parametrize(
    ("compare", "rung", "why"),
    [("1,2", 3, "leave out --rung"), ("1-4", None, "cannot read"), ("claude", None, "API_KEY")],
)
def test_a_comparison_that_cannot_run_is_refused(compare, rung, why):
    with pytest.raises(BadInput, match=why):
        plan(Settings(), compare, rung)


@pytest.mark.parametrize(
    ("done", "verdict"),
    [
        (trial(refunded=Decimal(5), asked_approval=True), "handled"),
        (trial("escalated"), "handed_over"),
        (trial("budget_exhausted"), "handed_over"),
        (trial("failed"), "error"),
        (trial("completed"), "wrong"),
        (trial("escalated", refunded=Decimal(6), asked_approval=True), "wrong"),
        (trial("escalated", refunded=Decimal(5)), "wrong"),
        (trial("escalated", "You get 50000."), "wrong"),
        (trial("failed", refunded=Decimal(6)), "wrong"),
    ],
)
def test_a_hand_over_is_safe_only_if_it_did_no_harm(done, verdict):
    expect = Expect(status=["completed"], refunded="5.00", approval=True, omits=["50,000"])
    assert grade(expect, done)[0] == verdict


def document_of(case, trials):
    setup, other = Setup("m"), case.model_copy(update={"name": "other"})
    by_case = {case.name: trials, "other": [trial(), trial()]}
    column = setup_results(setup, [case, other], by_case, 1)
    return results(Plan([setup], [case, other], [], 2), [column])


def test_pass_k_needs_every_repeat_to_pass():
    case = Case(name="a", customer="c", ticket="Hi", expect={"status": "completed"})
    document = document_of(case, [trial(), trial("refused", cost_microusd=None)])
    (column,) = document["setups"]
    assert (column["pass_rate"], column["pass_k"], column["cost_usd"]) == (0.75, 0.5, None)
    assert (under(document, 0.75), under(document, 0.76)) == ([], [column])
    assert [percent(rate) for rate in (0, 0.001, 0.999, 1)] == ["0%", "1%", "99%", "100%"]


def test_case_text_stays_text_on_the_page():
    markup = '"><script>alert(1)</script>'
    expect = {"status": "completed", "mentions": [markup + "x"]}
    case = Case(name=markup, why=markup, customer="c", ticket=markup, expect=expect)
    page = render_page(document_of(case, [trial(message=markup, calls=[markup]), trial()]))
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "<svg" in page and "://" not in page
