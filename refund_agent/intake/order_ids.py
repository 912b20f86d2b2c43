"""Which orders a text names: the customer's own ids first, and then whatever else it calls one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from string import ascii_letters

from refund_agent.intake import is_quoted
from refund_agent.intake.cards import MASK, mask_cards

CACHED_TEXTS = 32
CONTEXT_CHARACTERS = 40
HISTORY_LIMIT = 20  # a history this long may leave out older orders
ID_PREFIX = ascii_letters + "#-_/"  # what can stand before an id's number
MAX_ID_LENGTH = 64
MIN_BARE_LENGTH = 3  # a shorter number is an order only where it is called one

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust)?"
_MONTH += r"(?:ember|ober)?"
_CURRENCY = r"(?:[$€£₹¥]|(?<![a-z])(?:rs|inr|usd|eur|gbp|aud|cad)(?![a-z])\.?)"
_NUMBER = r"\d{1,9}(?:,\d{2,3}){0,4}(?:\.\d{1,2})?"
_ORDER = r"\b(?:ord(?:er)?|oder|ordr|odrer|orde|oredr|purchase|booking)(?P<several>s?)"

# A currency between two numbers belongs to the second.
_MONEY = re.compile(
    rf"(?i){_CURRENCY} ?({_NUMBER})|(?<![\w.,#-])({_NUMBER}) ?"
    rf"(?:{_CURRENCY}(?!\.? ?\d)|/-|(?:rupees?|dollars?|bucks|euros?|pounds?|quid)\b)"
    r"|(?<![\w.,#-])(\d{1,9}(?:,\d{2,3}){0,4}\.\d\d)(?![.,]?\d)"
)
_THOUSANDS = re.compile(r"(?<![\w.,#-])(\d{1,3}(?:,\d\d){0,3}(?:,\d{3}){1,3})(?![.,]?\d)")
_NEVER_AN_ID = re.compile(
    r"(?i)(?<![\w#-])(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|\d\d?(?::\d\d){1,2}(?: ?[ap]m)?|\d{1,3}(?:st|nd|rd|th|x|[ap]m|k|kg|g|ml|cm|gb)|x\d"
    r"|\d{1,3}[ -](?:minute|min|hour|hr|(?:business |working )?day|week|month|year|time)s?"
    rf"|\d\d? (?:of )?{_MONTH}|[\w.+-]{{1,64}}@[\w.-]+)(?![\w-])"
)
# These are orders only if they are called one and the customer has it.
_SMALL_COUNT = re.compile(r"(?i)(?<![\w#-])(?:\d\d?/\d\d?|\d\d? items?)(?![\w-])")
# And these only if they are called one.
_UNLIKELY = re.compile(
    r"(?i)\+\d[\d ()-]{7,18}\d|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b|\b\d{5} \d{5,6}\b"
    r"|https?://\S+|\b(?:pay|py|ch|pi|txn|rf|re|rfnd|ri|cus|cust)_\w+"
)
_LABEL = re.compile(
    rf"(?i){_ORDER}(?:\W{{0,3}}(?:id|no|nr|num|number|ref|reference|code)s?){{0,2}}"
    r"(?: (?:is|was|are))?[\s:#=(\[\"'“‘*.–—№-]{0,5}$"
)
_NO_LABEL = re.compile(rf"(?i){_ORDER}(?:\.\s+| (?:is|was|are) )$")
_A_VERB = re.compile(r"(?i)\b(?:to|i|we|did) order $")
_LISTED = re.compile(r"(?i)\s*(?:[,&+/-]|,? ?and|,? ?or)\s*#?")
_SOMETHING_ELSE = re.compile(
    r"(?i)\b(?:ending|ends|digits|card|phone|mobile|tel|call(?: me)?|reach me|whatsapp|ext|zip"
    r"|postcode|pin|pincode|code|coupon|voucher|tracking|awb|ticket|case|invoice|account|flat|apt"
    rf"|suite|unit|room|box|sku|model|item|size|utr|otp|transaction|since|year|{_MONTH}(?: \d\d?)?)"
    r"(?:\W{1,3}(?:in|with|on|at|is|no|number|id|ref)){0,3}[\s:#*.,(-]{0,5}$"
)
_A_SUM = re.compile(r"(?i)\b(?:paid|charged|cost|worth|total|amount|of)(?: me| is| was)?:? $")
_A_QUANTITY = re.compile(r"(?i) ?(?:%|each\b|(?:\w+ )?(?:street|st|road|rd|avenue|ave|lane)\b)")
# A label or a word that is glued on is no part of it: "order8473-charged".
_WORD = re.compile(
    r"(?:(?i:order(?:no|id)?)(?=\d))?"
    r"([A-Za-z0-9]+(?:(?:_|-(?![A-Z]?[a-z]{3,}\b(?!-\d))|/(?=\d))[A-Za-z0-9]+)*)"
)
_GLUED_LABEL = re.compile(r"(?i)\bord(?:er)?[-_]?")
_PIECE = re.compile(r"\d+|[^\W\d_]+")


@dataclass(frozen=True)
class Mention:
    order_id: str  # as the shop spells it, if it is theirs
    start: int
    end: int
    certain: bool  # the customer called it an order, or has it; otherwise it only looks like an id


def orders_named(text: str, theirs: Iterable[str]) -> list[str]:
    """Those of their orders that it names. Quoted mail counts if their own words name none."""
    own = tuple(theirs)
    if not any(_could_be_in(text, order_id) for order_id in own):
        return []
    named = [mention for mention in find_mentions(text, own) if mention.certain]
    quoted = _numbers_in(text).quoted
    meant = [mention for mention in named if mention.start not in quoted] or named
    return list(dict.fromkeys(mention.order_id for mention in meant if mention.order_id in own))


def orders_beyond(text: str, theirs: Iterable[str]) -> list[str]:
    """The ids to look up for what may be an order of theirs that the history does not list.

    A bare number gets the prefix that their latest order has: "440011" is "LH-440011".
    """
    own = tuple(theirs)
    mentions, quoted = find_mentions(text, own), _numbers_in(text).quoted
    meant = [mention for mention in mentions if mention.start not in quoted]
    if not any(mention.certain or _is_like(mention.order_id, own) for mention in meant):
        meant = [mention for mention in mentions if mention.certain]
    ids = [m.order_id for m in meant if m.certain or _is_like(m.order_id, own)]
    prefixed = re.fullmatch(r"(\D+)\d+", own[0].lstrip("#")) if own else None
    prefix = prefixed[1] if prefixed else ""
    unlisted = (prefix + one if one.isdigit() else one for one in ids if one not in own)
    return list(dict.fromkeys(unlisted))


def _is_like(word: str, theirs: tuple[str, ...]) -> bool:
    """Whether a word has about as many digits as their ids. An older id can be shorter."""
    digits = sum(map(str.isdigit, word))
    return any(0 <= sum(map(str.isdigit, order_id)) - digits <= 2 for order_id in theirs)


@lru_cache(maxsize=CACHED_TEXTS)
def find_mentions(text: str, theirs: tuple[str, ...] = ()) -> tuple[Mention, ...]:
    numbers = _numbers_in(text)
    labelled: list[Mention] = []
    bare: list[Mention] = []
    for start, end, order_id in _candidates(numbers.words, text, theirs):
        is_theirs, word = order_id in theirs, text[start:end]
        if start in numbers.never or (start in numbers.counts and not is_theirs):
            continue
        is_listed = bool(labelled) and _goes_on_from(labelled[-1], text, start, word, is_theirs)
        if is_listed or numbers.is_labelled(start, end, is_theirs):
            labelled.append(Mention(order_id, start, end, certain=True))
        elif numbers.could_be_an_order(start, end):
            is_marked = text[start - 1 : start] == "#"
            bare.append(Mention(order_id, start, end, certain=is_theirs or is_marked))
    # Beside a labelled order, a plain number that is not like it is an amount or a count.
    shapes = {shape(text[m.start : m.end]) for m in labelled if m.start not in numbers.quoted}
    kept = [mention for mention in bare if not shapes or _stands_beside(shapes, text, mention)]
    return tuple(sorted(labelled + kept, key=lambda mention: mention.start))


def find_amounts(text: str) -> list[Decimal]:
    """Those written as money: with a currency, a thousands comma or two decimals."""
    marked = list(_MONEY.finditer(text))
    taken = {at for match in marked for at in range(*match.span())}
    found = marked + [match for match in _THOUSANDS.finditer(text) if match.start() not in taken]
    written = (next(filter(None, match.groups())) for match in sorted(found, key=re.Match.start))
    return [Decimal(amount.replace(",", "")) for amount in written]


def shape(word: str) -> str:
    return re.sub(r"[^\W_]", "x" if not word.isdigit() else "9", word)


class _Numbers:
    """What a text says of its own numbers, whoever wrote it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.never = _covered(text, _NEVER_AN_ID, _MONEY)
        self.counts = _covered(text, _SMALL_COUNT)
        self.thousands = _covered(text, _THOUSANDS)
        self.unlikely = _covered(text, _UNLIKELY) | self.counts | self.thousands
        lines = (line for line in re.finditer(r".+", text) if is_quoted(line[0]))
        self.quoted = {at for line in lines for at in range(*line.span())}
        self.words = [span for word in _WORD.finditer(text) for span in _ids_in(word)]

    def is_labelled(self, start: int, end: int, is_theirs: bool) -> bool:
        word, before = self.text[start:end], _before(self.text, start)
        if re.match(r"(?i)ord(?:er)?[-_]?\w", word):
            return True
        if not (label := _LABEL.search(before)) or _NO_LABEL.search(before):
            return False
        if start in self.thousands:  # "orders 101,102", and not "my order 1,500 is missing"
            return bool(label["several"]) or (is_theirs and len(word) >= MIN_BARE_LENGTH)
        return not (len(word) == 1 and _A_VERB.search(before))

    def could_be_an_order(self, start: int, end: int) -> bool:
        if end - start < MIN_BARE_LENGTH or start in self.unlikely:
            return False
        is_other = _SOMETHING_ELSE.search(_before(self.text, start))
        return not is_other and not _A_QUANTITY.match(self.text, end)


_numbers_in = lru_cache(maxsize=CACHED_TEXTS)(_Numbers)


def _ids_in(word: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Where a word could be an id. "8472/8473" is two, and "2026/118" is one."""
    if len(word[1]) > MAX_ID_LENGTH or not re.search(r"\d|^ord_", word[1]):
        return
    parts, start = word[1].split("/"), word.start(1)
    for part in parts if len({shape(part) for part in parts}) == 1 else [word[1]]:
        yield start, start + len(part)
        start += len(part) + 1


def _candidates(
    words: list[tuple[int, int]], text: str, theirs: tuple[str, ...]
) -> list[tuple[int, int, str]]:
    """Each of their ids where it stands whole, and the other words that could be one."""
    inside = {at for start, end in words for at in range(start + 1, end)}
    inside -= {label.end() for label in _GLUED_LABEL.finditer(text)}
    found, taken = [], set[int]()
    for start, end, order_id in sorted(_spellings(text, theirs), key=lambda hit: hit[0] - hit[1]):
        if not {start, end} & inside and taken.isdisjoint(range(start, end)):
            found.append((start, end, order_id))
            taken.update(range(start, end))
    return sorted(found + [(a, b, text[a:b]) for a, b in words if taken.isdisjoint(range(a, b))])


def _spellings(text: str, theirs: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
    """People drop an id's case, punctuation and prefix. That counts where one order fits."""
    pieces = {order_id: tuple(_PIECE.findall(order_id.lower())) for order_id in theirs}
    short = {order_id: _without_prefix(whole) for order_id, whole in pieces.items()}
    wholes, shorts = Counter(map("".join, pieces.values())), Counter(map("".join, short.values()))
    for order_id in (one for one in pieces if _could_be_in(text, one)):
        forms = []
        if wholes["".join(pieces[order_id])] == 1:
            forms.append(pieces[order_id])
        if shorts["".join(short[order_id])] == 1:
            forms.append(short[order_id])
        loose = ["[-_/ ]?".join(form) for form in forms if form]
        either = "|".join([re.escape(order_id.lstrip("#")), *(f"(?i:{form})" for form in loose)])
        for hit in re.finditer(rf"(?:{either})(?![^\W_])", text):
            glued_to = text[hit.start() - 1 : hit.start()]
            if not glued_to.isalnum() or _LABEL.search(_before(text, hit.start())):
                yield *hit.span(), order_id
    yield from _masked_id(text, theirs)


def _masked_id(text: str, theirs: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
    """An id that passes for a card number is masked. It is known if only one of theirs does."""
    if MASK not in text or len(theirs) >= HISTORY_LIMIT:
        return
    hidden = [order_id for order_id in theirs if MASK in mask_cards(order_id)]
    if len(hidden) == 1:
        for hit in re.finditer(re.escape(mask_cards(hidden[0].lstrip("#"))), text):
            if hit[0] != MASK or _LABEL.search(_before(text, hit.start())):
                yield *hit.span(), hidden[0]


def _without_prefix(pieces: tuple[str, ...]) -> tuple[str, ...]:
    return next((pieces[n:] for n, piece in enumerate(pieces) if piece.isdigit()), pieces)


def _could_be_in(text: str, order_id: str) -> bool:
    return any(piece in text.lower() for piece in _PIECE.findall(order_id.lower())[-1:])


def _goes_on_from(last: Mention, text: str, start: int, word: str, is_theirs: bool) -> bool:
    if not (joint := _LISTED.fullmatch(text, last.end, start)):
        return False
    is_joined_by_a_word = is_theirs and "and" in joint[0].lower()
    return is_joined_by_a_word or shape(word) == shape(text[last.start : last.end])


def _stands_beside(shapes: set[str], text: str, mention: Mention) -> bool:
    word, before = text[mention.start : mention.end], _before(text, mention.start)
    if not word.isdigit() or before.endswith("#"):
        return True
    return shape(word) in shapes and not _A_SUM.search(before)


def _before(text: str, start: int) -> str:
    return text[max(0, start - CONTEXT_CHARACTERS) : start]


def _covered(text: str, *patterns: re.Pattern[str]) -> set[int]:
    return {at for each in patterns for hit in each.finditer(text) for at in range(*hit.span())}
