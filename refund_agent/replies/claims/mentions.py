"""Finds a text's ids, amounts and dates, and leaves a placeholder such as AMOUNT3 for each."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass

from refund_agent.replies.claims.amounts import AMOUNT, Amount, read_amount
from refund_agent.replies.claims.dates import DATES, Date, read_date
from refund_agent.replies.claims.words import TABLES, ends, phrase

TOKEN = re.compile(r"(?<!\w)[A-Za-z0-9]++(?:[_-]++[A-Za-z0-9]++)*+")
_ERROR_CODE = re.compile(r"[A-Z]+(?:_[A-Z]+)+")
_PREFIXED_ID = re.compile(r"[a-z]{2,5}_[a-z]*[A-Z]\w*")
_CONTRACTION = re.compile("(?:" + "|".join(TABLES["contractions"]) + r")\b")
_PUNCTUATION = str.maketrans("’‘“”–−‐‑", "''\"\"----", "*`")
_EMPHASIS = re.compile(r"\b_{1,2}|_{1,2}\b")
_PLACEHOLDER = re.compile(r"\b(?:ID|REFUND|AMOUNT|DATE)(\d+)\b")
# While the text is still being searched, a mention is held as one private-use character.
_HELD = 0xF0000
_HELD_CHARACTER = re.compile("[\U000f0000-\U0010ffff]")
MOST_MENTIONS = 0x10FFFF - _HELD


@dataclass(frozen=True)
class Id:
    text: str

    @property
    def key(self) -> str:
        return self.text.casefold()


Mention = Id | Amount | Date


@dataclass(frozen=True)
class Marked:
    text: str  # in small letters, apart from the placeholders
    mentions: list[Mention]

    def within(self, part: str) -> list[Mention]:
        return [self.mentions[int(number)] for number in _PLACEHOLDER.findall(part)]

    def names(self, part: str) -> list[str]:
        """The mentions in that part, spelt as the record keys its ids."""
        return [mention.text.casefold() for mention in self.within(part)]

    def quote(self, part: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self.mentions[int(found[1])].text, part).strip(" ,")


def mark(text: str, refund_ids: Collection[str] = ()) -> Marked:
    """A refund's id gets a placeholder of its own, since it can be the subject of a status."""
    mentions: list[Mention] = []

    def take(pattern: re.Pattern[str], read: Callable[..., Mention | None], text: str) -> str:
        def hold(match: re.Match[str]) -> str:
            if len(mentions) >= MOST_MENTIONS or not (mention := read(match)):
                return match[0]
            mentions.append(mention)
            return chr(_HELD + len(mentions) - 1)

        return pattern.sub(hold, text)

    def placeholder(held: re.Match[str]) -> str:
        number = ord(held[0]) - _HELD
        mention = mentions[number]
        is_refund = isinstance(mention, Id) and mention.key in refund_ids
        return f" {'REFUND' if is_refund else type(mention).__name__.upper()}{number} "

    text = _plain(text)
    for form in DATES:
        text = take(form, read_date, text)
    text = take(AMOUNT, read_amount, take(TOKEN, _read_id, text))
    text = _CONTRACTION.sub(lambda short: TABLES["contractions"][short[0]], text.lower())
    text = _HELD_CHARACTER.sub(placeholder, text.replace("awaiting_", "awaiting "))
    return Marked(re.sub(" +", " ", text), mentions)


def _plain(text: str) -> str:
    """Undo the typography that would hide a word or a digit from a pattern."""
    text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION)
    if not text.isascii():
        shown = (c for c in text if unicodedata.category(c) != "Cf" and ord(c) < _HELD)
        text = "".join(str(unicodedata.decimal(c, c)) for c in shown)
    return re.sub(r"[^\S\n]+", " ", _EMPHASIS.sub("", text))


def _read_id(match: re.Match[str]) -> Id | None:
    token = match[0]
    if _ERROR_CODE.fullmatch(token) or _PREFIXED_ID.fullmatch(token):
        return Id(token)
    if not any(c.isdigit() for c in token) or phrase("<not_an_id>").fullmatch(token.lower()):
        return None
    if not token.isdigit():
        return None if AMOUNT.fullmatch(token) else Id(token)
    before = match.string[max(0, match.start() - 30) : match.start()].lower()
    named = before.endswith("#") or (
        before.endswith((" ", ":", ".")) and ends("<before_id>", before)
    )
    goes_on = re.match(r"[.,]\d| (?:business |working )?(?:day|time|hour|week)", _after(match))
    return Id(token) if named and not goes_on else None


def _after(match: re.Match[str]) -> str:
    return match.string[match.end() : match.end() + 20]
