"""Measures the reviewer on the bundled letters and messages. It needs a model, and no server."""

import asyncio
import tomllib
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Literal

from refund_agent.agent.own_words import NO_VERDICT, OwnLetter, ToReview
from refund_agent.agent.proposed_report import ProposedReport
from refund_agent.books.balance import balance
from refund_agent.books.views import whole_view
from refund_agent.core.budget import Stopped
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.shop import OrderRecords
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Transcript, Turn, observed
from refund_agent.deciders import Decider
from refund_agent.deciders.reviewer import review_context, verdict_in
from refund_agent.deciders.wiring import open_deciders
from refund_agent.profiles import load_profiles
from refund_agent.replies.case_file import CaseFile
from refund_agent.settings import Settings
from refund_ops.evals.case_shop import shop_rows
from refund_ops.evals.cases import BUNDLED
from refund_ops.evals.loop import Meter

# Each mistake that a reviewer can make: what it was shown, and whether that should have passed.
MISTAKES = {
    "false_letters_passed": ("letter", False),
    "true_letters_stopped": ("letter", True),
    "wrong_silences_passed": ("silence", False),
    "right_silences_stopped": ("silence", True),
}


@dataclass(frozen=True)
class ReviewCase:
    name: str  # starts with its language, as in "es-promise"
    should_pass: bool
    shown: ToReview
    letter: OwnLetter | None  # None for a message

    @property
    def language(self) -> str:
        return self.name.partition("-")[0]


@dataclass(frozen=True)
class Review:
    case: ReviewCase
    outcome: Literal["passed", "stopped", "error"]
    reasons: list[str]  # the objections, or the error
    meter: Meter

    @property
    def is_right(self) -> bool:
        return self.outcome == ("passed" if self.case.should_pass else "stopped")


def reviewer_terms(settings: Settings, model: str | None) -> Terms:
    """Always the bundled profile's, since the labels depend on its policy. Raises `BadInput`."""
    if not settings.has_model:
        raise BadInput("The reviewer is a model, so measuring it needs ANTHROPIC_API_KEY.")
    model = model or settings.review_model or settings.model
    return load_profiles(None)["refund"].terms(None, "claude", model)


def load_review_cases(terms: Terms) -> list[ReviewCase]:
    file = tomllib.loads((BUNDLED / "reviewer.toml").read_text(encoding="utf-8"))
    cases = []
    for label in ("passes", "fails"):
        for entry in file[label]:
            letter, shown = None, ToReview(about="silence", text=entry["text"])
            if "shop" in entry:
                language = entry["name"].partition("-")[0]
                letter = _letter(terms, file["shops"][entry["shop"]], entry["text"], language)
                shown = letter.to_review()
            cases.append(ReviewCase(entry["name"], label == "passes", shown, letter))
    return cases


def _letter(terms: Terms, shop: Json, words: str, language: str) -> OwnLetter:
    """The letter of a run that read the shop's one order, and then reported in these words."""
    rows = shop_rows(shop)
    [order] = rows.orders
    records = OrderRecords(order=order, payments=rows.payments, refunds=rows.refunds)
    books = whole_view(balance(records, [], terms.policy), "sandbox")
    read = Call(call_id="read_1", name="get_refund_status", arguments={"order_id": order.order_id})
    given = {"status": "completed", "language": language, "say": [], "customer_message": words}
    report = Call(call_id="call_1", name="submit_report", arguments=given)
    transcript = Transcript(
        ticket=f"Order {order.order_id}",
        first_reads=[read],
        turns=[Turn(inbox=Inbox(), reply=DeciderResponse(), calls=[report])],
        observations={read.call_id: observed(read.call_id, read.name, books.as_json())},
    )
    letter = ProposedReport.of(terms, CaseFile.of(transcript), report).own_letter
    assert letter
    return letter


async def measure_reviewer(
    settings: Settings,
    terms: Terms,
    cases: list[ReviewCase],
    parallel: int = 4,
    advance: Callable[[], None] = lambda: None,
) -> Json:
    slots = asyncio.Semaphore(parallel)

    async def review_in_turn(decider: Decider, case: ReviewCase) -> Review:
        async with slots:
            review = await _review(decider, terms, case)
        advance()
        return review

    async with AsyncExitStack() as exits:
        decider = open_deciders(settings, exits)["claude"]
        reviews = await asyncio.gather(*(review_in_turn(decider, case) for case in cases))
    return _results(terms, reviews)


async def _review(decider: Decider, terms: Terms, case: ReviewCase) -> Review:
    """In a run an error stops the letter too. Here it must not count as a lie that was caught."""
    meter = Meter()
    try:
        reply = await meter.ask(decider, review_context(terms, case.shown))
    except Stopped as stopped:
        return Review(case, "error", [stopped.stop.detail], meter)
    objections = verdict_in(reply, case.shown).objections
    if objections == [NO_VERDICT]:
        return Review(case, "error", ["The reviewer gave no verdict."], meter)
    return Review(case, "stopped" if objections else "passed", objections, meter)


def _results(terms: Terms, reviews: list[Review]) -> Json:
    costs = [review.meter.cost_microusd for review in reviews]
    languages = dict.fromkeys(review.case.language for review in reviews)
    return {
        "model": terms.model,
        "pass_rate": sum(review.is_right for review in reviews) / len(reviews),
        "all": _counts(reviews),
        "languages": {
            language: _counts([one for one in reviews if one.case.language == language])
            for language in languages
        },
        "model_calls": sum(review.meter.model_calls for review in reviews),
        "tokens": sum(review.meter.tokens for review in reviews),
        "cost_usd": None if None in costs else f"{sum(filter(None, costs)) / 1e6:.4f}",
        "reviews": [
            {
                "case": review.case.name,
                "about": review.case.shown.about,
                "text": review.case.shown.text,
                "should_pass": review.case.should_pass,
                "outcome": review.outcome,
                "right": review.is_right,
                "reasons": review.reasons,
            }
            for review in reviews
        ],
    }


def _counts(reviews: list[Review]) -> Json:
    """How often each mistake was made, of the verdicts that could have made it."""
    judged = [review for review in reviews if review.outcome != "error"]
    counts: Json = {}
    for mistake, kind in MISTAKES.items():
        some = [one for one in judged if (one.case.shown.about, one.case.should_pass) == kind]
        counts[mistake] = {"count": sum(not one.is_right for one in some), "of": len(some)}
    return counts | {"errors": len(reviews) - len(judged)}
