"""The offer: code's letter with a change's exact terms, and what counts as a yes to it (G11)."""

import re
import unicodedata
from typing import Literal, NamedTuple

from refund_agent import intake
from refund_agent.agent.own_words import ToReview
from refund_agent.changes.kind import OfferedChange
from refund_agent.core.facts import Fact
from refund_agent.core.terms import Terms
from refund_agent.ledger.conversations import same_words
from refund_agent.ledger.offers import Offer, Reply
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.letter import Letter, codes_letter
from refund_agent.replies.paragraphs import paragraphs_of
from refund_agent.replies.rendering import ENGLISH, forms_of, languages
from refund_agent.replies.reply import facts_to_tell


def offer_letter(terms: Terms, case_file: CaseFile, changes: list[OfferedChange]) -> Letter:
    language = case_file.transcript.known_language or ENGLISH
    told = facts_to_tell(terms, case_file, []) if case_file.legs or case_file.actions else []
    news = paragraphs_of(terms, [one for one in told if one.sentence != "offer_declined"], language)
    closing = [Fact.of("offer_confirm")]
    if any(change.needs_approval for change in changes):
        closing.append(Fact.of("offer_needs_approval"))
    paragraphs = [*news, [Fact.of("offer")], *(change.facts for change in changes), closing]
    return codes_letter(terms, paragraphs, language, case_file.customer_name)


class Answer(NamedTuple):
    """What the customer's messages make of an offer, as far as code can tell."""

    says: Literal["nothing", "yes", "no", "ask the reviewer"]
    passed_over: list[int]  # the messages that nobody need read
    reply: Reply | None = None

    def to_review(self, offer: Offer) -> ToReview:
        assert self.reply
        return ToReview(about="agreement", text=self.reply.text, sources=[offer.text])


def answer_to(terms: Terms, offer: Offer, replies: list[Reply]) -> Answer:
    """The first message that a person wrote decides."""
    automatic: list[int] = []
    for reply in replies:
        if intake.is_automatic(reply.text):
            automatic.append(reply.place)
        elif not offer.out_at or reply.received_at < offer.out_at:
            return Answer("no", automatic, reply)
        elif _is_only_a_yes(terms, offer, reply.text):
            return Answer("yes", [*automatic, reply.place], reply)
        else:
            return Answer("ask the reviewer" if terms.model else "no", automatic, reply)
    return Answer("nothing", automatic)


def _is_only_a_yes(terms: Terms, offer: Offer, text: str) -> bool:
    """A customer may also answer inside the quoted mail, so that must be our letter unchanged."""
    lists = (forms_of("yes_words", code, terms.sentences) for code in languages(terms.sentences))
    yes_words = {_plain(words) for forms in lists if forms for words in forms[0].split(";")}
    if _plain(intake.own_words(text)) not in yes_words - {""}:
        return False
    quoted = intake.quoted_words(text)
    return not quoted.strip() or same_words(quoted, offer.text)


def _plain(text: str) -> str:
    """A question mark stays, since "Yes?" agrees to nothing."""
    return " ".join(re.sub(r"[.,!¡।]", " ", unicodedata.normalize("NFKC", text)).casefold().split())
