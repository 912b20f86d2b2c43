"""The one composer. Every reply, question and notice to a customer is put together here.

A letter is either code's alone, or the model's words with code's sentences filled in. In the
model's words, `{FACT_ID}` stands for that fact's sentence, and `{outcome}` for all that code must
tell.
"""

import re
import unicodedata
from dataclasses import dataclass

from refund_agent.core.facts import Fact
from refund_agent.core.terms import Terms
from refund_agent.replies.paragraphs import body_of, paragraph_of
from refund_agent.replies.rendering import Writer, english, locale_of, writer_for
from refund_agent.replies.voice import greeting, play_money_warning, sign_off

OUTCOME = "{outcome}"
_PLACEHOLDER = re.compile(r"\{([^{}\n]{1,300})\}")
_JOINERS = "\u200c\u200d"  # invisible, but Hindi and Persian spell with them


@dataclass(frozen=True)
class Letter:
    body: str
    language: str
    as_asked: bool  # False if a sentence does not exist in the language that was asked for
    facts: list[Fact]  # all that it tells in code's sentences
    warning: str = ""  # of play money. It denies the sources, so the reviewer is not shown it.

    @property
    def text(self) -> str:
        return _joined([self.warning, self.body])

    @property
    def play_money(self) -> bool:
        return any(fact.play_money for fact in self.facts)


def codes_letter(
    terms: Terms, paragraphs: list[list[Fact]], language: str, name: str | None = None
) -> Letter:
    """A greeting, these paragraphs, and the signature. `name` is the customer's."""
    facts = [fact for paragraph in paragraphs for fact in paragraph]
    writer, as_asked = _writer(terms, facts, language)
    parts = [greeting(writer, name), body_of(writer, paragraphs), sign_off(terms, writer)]
    warning = play_money_warning(writer, facts)
    return Letter(_joined(parts), writer.language, as_asked, facts, warning)


def models_letter(
    terms: Terms, words: str, known: dict[str, Fact], outcome: list[list[Fact]], language: str
) -> Letter:
    """The model's words, with the `known` facts that they name, the `outcome`, and the signature.

    Placeholders are filled in one pass over the model's words, so braces in a title stay text. One
    that names no known fact becomes nothing: the run's own change may have outdated that fact.
    """
    named = {name: _with_its_parts(name, known) for name in facts_named_in(words)}
    inline = [fact for facts in named.values() for fact in facts]
    outcome = [[fact for fact in paragraph if fact not in inline] for paragraph in outcome]
    facts = inline + [fact for paragraph in outcome for fact in paragraph]
    writer, as_asked = _writer(terms, facts, language)

    def filled(text: str) -> str:
        text = _PLACEHOLDER.sub(lambda found: f" {paragraph_of(writer, named[found[1]])} ", text)
        return "\n".join(re.sub(" +", " ", line).strip() for line in text.split("\n"))

    before, after = _around_the_outcome(tidied(words))
    signature = sign_off(terms, writer if as_asked else None)
    body = _joined([filled(before), body_of(writer, outcome), filled(after), signature])
    locale = locale_of(language)
    if facts or not locale:
        return Letter(body, writer.language, as_asked, facts, play_money_warning(writer, facts))
    # A letter of the model's words alone needs no catalogue.
    return Letter(body, locale.language, as_asked=True, facts=[])


def facts_named_in(words: str) -> list[str]:
    found = _PLACEHOLDER.findall(tidied(words).replace(OUTCOME, " "))
    return list(dict.fromkeys(found))


def own_words_in(words: str) -> str:
    """The model's words without their placeholders. Each leaves a digit in its place only if a
    number stands right before it, since a sentence that opens with an amount would join that
    number."""
    text = tidied(words).replace(OUTCOME, "\n")
    return _PLACEHOLDER.sub("\n", re.sub(r"(?<=\d)\W?(?=\{)", " 000 ", text))


def tidied(words: str) -> str:
    """Without the characters that could hide or reverse a sentence, or push it out of sight."""
    lines = [
        "".join(c for c in " ".join(line.split()) if c in _JOINERS or _is_visible(c))
        for line in words.splitlines()
    ]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) not in ("Cc", "Cf", "Cs")


def _around_the_outcome(words: str) -> tuple[str, str]:
    """The outcome always has paragraphs of its own: where the model put it, or after the first."""
    before, _, after = words.partition(OUTCOME if OUTCOME in words else "\n\n")
    return before, after.replace(OUTCOME, " ")


def _with_its_parts(name: str, known: dict[str, Fact]) -> list[Fact]:
    return [fact for fact in known.values() if (fact.part_of or fact.id) == name]


def _writer(terms: Terms, facts: list[Fact], language: str) -> tuple[Writer, bool]:
    """English stands in if the language has no catalogue, or lacks one of these sentences."""
    asked = writer_for(language, [*facts, Fact.of("greeting")], terms.sentences)
    return asked or english(terms.sentences), asked is not None


def _joined(parts: list[str]) -> str:
    return "\n\n".join(part.strip() for part in parts if part.strip())
