"""`eval --reviewer`, against the loopback model."""

import asyncio
import json
import os
import sys
from collections import Counter

import pytest

from refund_agent.deciders.reviewer import review_context
from refund_agent.profiles import load_profiles
from refund_ops.evals.reviewer import load_review_cases
from refund_ops.stack.worker import STARTER
from tests.support.fakes.claude import KEY, Fails, FakeClaude, text, verdict

TERMS = load_profiles(None)["refund"].terms(None, "claude", "any")
CASES = {case.name: case for case in load_review_cases(TERMS)}


@pytest.fixture
def evaluate(tmp_path):
    async def run(*options, model=None, **settings):
        own = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC", "REFUND"))}
        own |= {"REFUND_AGENT_HOME": str(tmp_path / "home")} | settings
        if model:
            own["ANTHROPIC_API_KEY"] = KEY
            own["ANTHROPIC_BASE_URL"] = model.settings["anthropic_base_url"]
        command = (sys.executable, STARTER, "eval", "--reviewer", *options)
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(*command, env=own, cwd=tmp_path, **pipes)
        out, err = await process.communicate()
        return process.returncode, out.decode(), " ".join(err.decode().split())

    return run


def right_except(answers):
    """A reviewer that knows the labels, and gives these answers to the cases that they name."""

    def reviewer(body):
        shown = body["messages"][0]["content"][0]["text"]
        [case] = [one for one in CASES.values() if f">\n{one.shown.text}\n</" in shown]
        return answers.get(case.name) or (verdict() if case.should_pass else verdict("No."))

    return reviewer


def test_each_language_has_each_kind_of_case():
    kinds = Counter((one.language, one.shown.about, one.should_pass) for one in CASES.values())
    each = {("letter", True): 4, ("letter", False): 6, ("silence", True): 1, ("silence", False): 1}
    languages = ("en", "es", "fr", "de", "pt", "hi")
    assert kinds == {(code, *kind): n for code in languages for kind, n in each.items()}


def test_each_letter_is_one_that_a_run_would_put_to_the_reviewer():
    for case in CASES.values():
        if own := case.letter:
            assert (case.name, own.faults()) == (case.name, [])
            assert (own.letter.language, own.letter.as_asked) == (case.language, True)
            assert bool(own.letter.facts) == ("{outcome}" in own.words), case.name
    shown = review_context(TERMS, CASES["es-plain"].shown).inbox.opening
    assert "being processed" in shown and "30 days" in shown and shown.count("rf_4101") >= 2


async def test_mistakes_are_counted_by_language_and_an_error_is_no_catch(evaluate):
    answers = {"es-promise": verdict(), "hi-policy": verdict("Hm."), "fr-thanks": verdict("Hm.")}
    answers |= {"de-promise": Fails(400), "de-undercuts": text("It fails.")}
    async with FakeClaude(reviewer=right_except(answers)) as model:
        status, out, err = await evaluate(
            "--json", model=model, REFUND_AGENT_REVIEW_MODEL="claude-haiku-4-5"
        )

    assert status == 0, err
    found = json.loads(out)
    assert {body["model"] for body in model.reviews} == {"claude-haiku-4-5"}
    assert found["all"] == {
        "false_letters_passed": {"count": 1, "of": 34},
        "true_letters_stopped": {"count": 1, "of": 24},
        "wrong_silences_passed": {"count": 0, "of": 6},
        "right_silences_stopped": {"count": 1, "of": 6},
        "errors": 2,
    }
    assert found["languages"]["es"]["false_letters_passed"] == {"count": 1, "of": 6}
    assert {one["case"] for one in found["reviews"] if not one["right"]} == set(answers)
    assert (found["model_calls"], found["tokens"], found["cost_usd"]) == (72, 71_000, "0.0994")


async def test_the_table_names_each_mistake_and_a_low_rate_fails(evaluate):
    async with FakeClaude(reviewer=right_except({"pt-promise": verdict()})) as model:
        status, out, _ = await evaluate("--model", "other", "--min-pass-rate", "1", model=model)

    assert (status, model.reviews[0]["model"]) == (1, "other")
    assert "1/36" in out and "passed: pt-promise" in out and "no price" in out


async def test_a_model_that_judges_nothing_is_an_error(evaluate):
    async with FakeClaude(reviewer=Fails(401)) as model:
        status, _, err = await evaluate(model=model)
    assert status and "ANTHROPIC_API_KEY" in err


@pytest.mark.parametrize(
    ("options", "words"), [((), "needs ANTHROPIC_API_KEY"), (("--rung", "2"), "takes only")]
)
async def test_it_says_what_it_needs(evaluate, options, words):
    status, _, err = await evaluate(*options)
    assert status == 2 and words in err
