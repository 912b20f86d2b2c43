"""Arranges the facts of a letter: one apology, like sentences joined, and what happens next."""

from collections import Counter
from itertools import groupby

from babel.lists import format_list

from refund_agent.core.facts import Fact, words
from refund_agent.core.terms import Terms
from refund_agent.replies.facts import QUOTING, SYMPATHY
from refund_agent.replies.rendering import Writer, locale_of
from refund_agent.replies.reply import ON_ITS_WAY, answers_something, in_order
from refund_agent.replies.voice import arrival

Paragraphs = list[list[Fact]]

_BAD_NEWS = {
    "charged_twice", "charged_often", "overcharged", "parcel_undelivered", "parcel_lost",
    "return_declined", "return_too_late", "refund_failed", "refund_stopped", "refund_rejected",
    "outside_window", "unreadable", "service_incident", "variant_sold_out", "too_few_in_stock",
    "items_shipped", "address_too_late", "terms_changed",
}  # fmt: skip
# After one of these sentences, a hand-over is about that matter, not "the rest" of the ticket.
_LEFT_OPEN = {
    "owed", "in_doubt", "disputed", "no_refund", "refund_failed", "refund_stopped",
    "refund_by_hand", "refund_unconfirmed", "refund_in_review", "unreadable", "order_not_found",
    "change_not_made", "change_unconfirmed", "no_return", "return_declined", "refund_rejected",
    "change_by_hand", "credit_by_hand",
}  # fmt: skip
# Several facts with one of these sentences become its `_joined` form, which lists each by a phrase.
_PHRASES = {
    "charged_twice": "each_order",
    "order_cancelled": "each_order",
    "owed": "each_amount",
    "refund_issued": "each_refund",
    "refund_completed": "each_refund",
}


def paragraphs_of(
    terms: Terms,
    facts: list[Fact],
    language: str,
    *,
    handed_over: bool = False,
    in_own_words: bool = False,
) -> Paragraphs:
    """A paragraph for each order, and then what happens next. `in_own_words` means that the model's
    words stand around them, and do the apologising."""
    paragraphs = _by_order(facts)
    if not in_own_words:
        paragraphs = _with_one_apology(paragraphs)
    sentences, next_steps = {fact.sentence for fact in facts}, []
    if sentences & ON_ITS_WAY:
        locale, quotes = locale_of(language), bool(sentences & {*QUOTING.values()})
        code = locale.language if locale and not quotes else ""
        next_steps += arrival(terms, code, may_be_told_already=in_own_words or quotes)
    if handed_over and (in_own_words or sentences & _LEFT_OPEN):
        next_steps.append(Fact.of("handed_over"))
    elif handed_over:
        rest = "rest_handed_over" if answers_something(facts) else "all_handed_over"
        next_steps.append(Fact.of(rest))
    return [*paragraphs, next_steps]


def body_of(writer: Writer, paragraphs: Paragraphs) -> str:
    return "\n\n".join(filter(None, (paragraph_of(writer, facts) for facts in paragraphs)))


def paragraph_of(writer: Writer, facts: list[Fact]) -> str:
    """Drop repeated sentences, but not those that continue a fact, like a parcel's carrier."""
    facts = [fact for fact in facts if not fact.is_optional or writer.can_write(fact)]
    for sentence in _PHRASES:
        facts = _joined(writer, facts, sentence)
    written = {(writer.write(fact), fact.part_of and fact.id): None for fact in facts}
    return " ".join(text for text, _ in written)


def _by_order(facts: list[Fact]) -> Paragraphs:
    """Orders with the same thing to tell share a paragraph, so that it can be told once."""
    alike = Counter(s for s, _ in {(fact.sentence, fact.order_id) for fact in _joinable(facts)})
    shared = {fact.order_id for fact in _joinable(facts) if alike[fact.sentence] > 1}
    first = next((fact.order_id for fact in facts if fact.order_id in shared), None)
    facts = [f.model_copy(update={"order_id": first}) if f.order_id in shared else f for f in facts]
    paragraphs = [list(group) for _, group in groupby(in_order(facts), lambda fact: fact.order_id)]
    if len(paragraphs) > 1 and not answers_something(paragraphs[0]):
        paragraphs[:2] = [paragraphs[0] + paragraphs[1]]
    return paragraphs


def _with_one_apology(paragraphs: Paragraphs) -> Paragraphs:
    """The first apology that the decider picked opens the letter. If it picked none, one follows
    the first bad news."""
    picked = [fact for facts in paragraphs for fact in facts if fact.sentence in SYMPATHY]
    if picked:
        return [[fact for fact in facts if fact not in picked[1:]] for facts in paragraphs]
    for number, facts in enumerate(paragraphs):
        if bad := next((fact for fact in facts if fact.sentence in _BAD_NEWS), None):
            ids = {fact.part_of or fact.id for fact in facts if fact.sentence == bad.sentence}
            end = max(n for n, fact in enumerate(facts, 1) if (fact.part_of or fact.id) in ids)
            with_it = [*facts[:end], Fact.of("sorry").optional(), *facts[end:]]
            return [*paragraphs[:number], with_it, *paragraphs[number + 1 :]]
    return paragraphs


def _joinable(facts: list[Fact]) -> list[Fact]:
    """A fact that another one continues has to stand by itself."""
    continued = {fact.part_of for fact in facts}
    return [fact for fact in facts if fact.sentence in _PHRASES and fact.id not in continued]


def _joined(writer: Writer, facts: list[Fact], sentence: str) -> list[Fact]:
    alike = [fact for fact in _joinable(facts) if fact.sentence == sentence]
    phrases = [fact.model_copy(update={"sentence": _PHRASES[sentence]}) for fact in alike]
    if len(alike) < 2 or not all(map(writer.can_write, phrases)):
        return facts
    each = format_list([writer.write(phrase) for phrase in phrases], locale=writer.locale)
    if not writer.can_write(joined := Fact.of(f"{sentence}_joined", each=words(each))):
        return facts
    return [joined if fact is alike[0] else fact for fact in facts if fact not in alike[1:]]
