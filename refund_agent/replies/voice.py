"""How a letter opens and closes, and what the profile says in its own words."""

import re
import unicodedata

from refund_agent.core.facts import Fact, words
from refund_agent.core.terms import Terms
from refund_agent.replies.rendering import ANY_LANGUAGE, ENGLISH, Writer, english

MAX_NAME_CHARACTERS = 40
MAX_NAME_WORDS = 4
_HOW_TO_RETURN = re.compile(r"(?i)\bhow\b.*\breturn")


def play_money_warning(writer: Writer, facts: list[Fact]) -> str:
    """It is too important to leave out, so English stands in for a language that lacks it."""
    if not any(fact.play_money for fact in facts):
        return ""
    warning = Fact.of("play_money")
    return (writer if writer.can_write(warning) else english(writer.own)).write(warning)


def name_to_greet(name: str | None) -> str | None:
    """Customers type their own names. Only one that cannot be a link, a figure or a sentence may
    stand in a letter."""
    parts = (name or "").split()
    if not 0 < len(parts) <= MAX_NAME_WORDS or len(" ".join(parts)) > MAX_NAME_CHARACTERS:
        return None
    for part in parts:
        letters = re.sub("['’-]", "", part.removesuffix(".") if len(part) <= 4 else part)
        if not letters or any(unicodedata.category(c)[0] not in "LM" for c in letters):
            return None
    return " ".join(parts)


def greeting(writer: Writer, name: str | None) -> str:
    if name := name_to_greet(name):
        by_name = Fact.of("greeting_by_name", name=words(name))
        if writer.can_write(by_name):
            return writer.write(by_name)
    return writer.write(Fact.of("greeting"))


def sign_off(terms: Terms, writer: Writer | None) -> str:
    """`writer` is None for a letter in a language that has no catalogue."""
    given = terms.voice.signature or {}
    if own := given if isinstance(given, str) else writer and given.get(writer.language):
        return own
    closing = Fact.of("sign_off")
    lines = [writer.write(closing)] if writer and writer.can_write(closing) else []
    return "\n".join([*lines, terms.voice.shop_name or ""]).strip()


def arrival(terms: Terms, language: str, *, may_be_told_already: bool) -> list[Fact]:
    """Where a refund goes, and how long it takes. The letter must give only one answer to that."""
    given = terms.voice.refund_arrival or {}
    text = ({ENGLISH: given} if isinstance(given, str) else given).get(language)
    goes_back = Fact.of("goes_back").optional()
    if not text:
        return [goes_back if may_be_told_already else Fact.of("arrival")]
    if text.endswith((".", "!", "।")):  # a whole sentence
        return [goes_back, Fact.of("arrival_in_own_words", text=words(text)).optional()]
    return [Fact.of("arrival_time", time=words(text)).optional()]


def how_to_return(terms: Terms, *, in_any_language: bool = False) -> Fact | None:
    """The policy's `return_instructions`, or else its passage on how to return goods. Whoever has a
    return to send needs them `in_any_language`, even if the profile lacks theirs."""
    if not (given := _return_instructions(terms)):
        return None
    text = words(given)
    if in_any_language and text.by_language:
        text = words(text.by_language | {ANY_LANGUAGE: text.text})
    return Fact.of("how_to_return", text=text)


def _return_instructions(terms: Terms) -> str | dict[str, str] | None:
    if terms.policy and terms.policy.return_instructions:
        return terms.policy.return_instructions
    if not (passage := next((p for p in terms.passages if _HOW_TO_RETURN.search(p.title)), None)):
        return None
    return {ENGLISH: passage.text} | {
        language: one.text
        for language, passages in terms.translations.items()
        for one in passages
        if one.passage_id == passage.passage_id
    }


def from_the_profile(terms: Terms) -> dict[str, str]:
    """What the model's words may repeat, by what it is."""
    voice = terms.voice
    labelled = {
        "The shop's name": voice.shop_name,
        "The shop's signature": voice.signature,
        "How long a refund takes to arrive": voice.refund_arrival,
    }
    return {label: words(text).text for label, text in labelled.items() if text}
