"""Finds the order ids in a text.

The customer's known order ids are matched first, and then anything else that the text calls an
order or that looks like an id.
"""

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
HISTORY_LIMIT = 20  # an order history of this length may be cut off, and lack older orders
ID_PREFIX = ascii_letters + "#-_/"  # what can stand before an id's number
MAX_ID_LENGTH = 64
MIN_BARE_LENGTH = 3  # a shorter number is an order id only if the text calls it an order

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
# Such a number is an order id only if the text calls it an order and the customer has that order.
_SMALL_COUNT = re.compile(r"(?i)(?<![\w#-])(?:\d\d?/\d\d?|\d\d? items?)(?![\w-])")
# Phone numbers, links and payment ids are order ids only if the text calls them an order.
_UNLIKELY = re.compile(
    r"(?i)\+\d[\d ()-]{7,18}\d|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b|\b\d{5} \d{5,6}\b"
    r"|https?://\S+|\b(?:pay|py|ch|pi|txn|rf|re|rfnd|ri|cus|cust)_\w+"
)
_LABEL = re.compile(
    rf"(?i){_ORDER}(?:\W{{0,3}}(?:id|no|nr|num|number|ref|reference|code)s?){{0,2}}"
    r"(?: (?:is|was|are))?[\s:#=(\[\"'“‘*.–—№-]{0,5}$"
)
_NOT_A_LABEL = re.compile(rf"(?i){_ORDER}(?:\.\s+| (?:is|was|are) )$")
_ORDER_AS_VERB = re.compile(r"(?i)\b(?:to|i|we|did) order $")
_LIST_SEPARATOR = re.compile(r"(?i)\s*(?:[,&+/-]|,? ?and|,? ?or)\s*#?")
_OTHER_LABEL = re.compile(
    r"(?i)\b(?:ending|ends|digits|card|phone|mobile|tel|call(?: me)?|reach me|whatsapp|ext|zip"
    r"|postcode|pin|pincode|code|coupon|voucher|tracking|awb|ticket|case|invoice|account|flat|apt"
    rf"|suite|unit|room|box|sku|model|item|size|utr|otp|transaction|since|year|{_MONTH}(?: \d\d?)?)"
    r"(?:\W{1,3}(?:in|with|on|at|is|no|number|id|ref)){0,3}[\s:#*.,(-]{0,5}$"
)
_AMOUNT_LABEL = re.compile(
    r"(?i)\b(?:paid|charged|cost|worth|total|amount|of)(?: me| is| was)?:? $"
)
_QUANTITY_OR_STREET = re.compile(
    r"(?i) ?(?:%|each\b|(?:\w+ )?(?:street|st|road|rd|avenue|ave|lane)\b)"
)
# A word that may be an id, without any label or word joined to it: "8473" in "order8473-charged".
_WORD = re.compile(
    r"(?:(?i:order(?:no|id)?)(?=\d))?"
    r"([A-Za-z0-9]+(?:(?:_|-(?![A-Z]?[a-z]{3,}\b(?!-\d))|/(?=\d))[A-Za-z0-9]+)*)"
)
_GLUED_LABEL = re.compile(r"(?i)\bord(?:er)?[-_]?")
_PIECE = re.compile(r"\d+|[^\W\d_]+")


@dataclass(frozen=True)
class Mention:
    order_id: str  # in the shop's spelling, if the order is the customer's
    start: int
    end: int
    # True if the text calls it an order or the customer has that order. False if it only looks like
    # an id.
    certain: bool


def orders_named(text: str, customer_order_ids: Iterable[str]) -> list[str]:
    """The customer's orders that the text names.

    Quoted mail counts only if the customer's own words name no order.
    """
    known_ids = tuple(customer_order_ids)
    if not any(_could_be_in(text, order_id) for order_id in known_ids):
        return []
    named = [mention for mention in find_mentions(text, known_ids) if mention.certain]
    quoted = _numbers_in(text).quoted
    meant = [mention for mention in named if mention.start not in quoted] or named
    return list(
        dict.fromkeys(mention.order_id for mention in meant if mention.order_id in known_ids)
    )


def orders_not_in_history(text: str, customer_order_ids: Iterable[str]) -> list[str]:
    """Ids in the text that may be the customer's orders, though the order history lacks them.

    A bare number gets the prefix of the customer's latest order: "440011" becomes "LH-440011".
    """
    known_ids = tuple(customer_order_ids)
    mentions, quoted = find_mentions(text, known_ids), _numbers_in(text).quoted
    meant = [mention for mention in mentions if mention.start not in quoted]
    if not any(
        mention.certain or _has_similar_length(mention.order_id, known_ids) for mention in meant
    ):
        meant = [mention for mention in mentions if mention.certain]
    ids = [m.order_id for m in meant if m.certain or _has_similar_length(m.order_id, known_ids)]
    prefixed = re.fullmatch(r"(\D+)\d+", known_ids[0].lstrip("#")) if known_ids else None
    prefix = prefixed[1] if prefixed else ""
    unlisted = (
        prefix + candidate if candidate.isdigit() else candidate
        for candidate in ids
        if candidate not in known_ids
    )
    return list(dict.fromkeys(unlisted))


def _has_similar_length(word: str, customer_order_ids: tuple[str, ...]) -> bool:
    """Whether a word has about as many digits as the customer's ids. Older ids can be shorter."""
    digits = sum(map(str.isdigit, word))
    return any(
        0 <= sum(map(str.isdigit, order_id)) - digits <= 2 for order_id in customer_order_ids
    )


@lru_cache(maxsize=CACHED_TEXTS)
def find_mentions(text: str, customer_order_ids: tuple[str, ...] = ()) -> tuple[Mention, ...]:
    """Every place where the text names an order, or seems to."""
    numbers = _numbers_in(text)
    labelled: list[Mention] = []
    bare: list[Mention] = []
    for start, end, order_id in _candidates(numbers.words, text, customer_order_ids):
        is_known, word = order_id in customer_order_ids, text[start:end]
        if start in numbers.never or (start in numbers.counts and not is_known):
            continue
        is_listed = bool(labelled) and _continues_list(labelled[-1], text, start, word, is_known)
        if is_listed or numbers.is_labelled(start, end, is_known):
            labelled.append(Mention(order_id, start, end, certain=True))
        elif numbers.could_be_an_order(start, end):
            is_marked = text[start - 1 : start] == "#"
            bare.append(Mention(order_id, start, end, certain=is_known or is_marked))
    # Once the text has labelled an order, a bare number of another shape is an amount or a count.
    shapes = {shape(text[m.start : m.end]) for m in labelled if m.start not in numbers.quoted}
    kept = [
        mention for mention in bare if not shapes or _is_plausible_beside(shapes, text, mention)
    ]
    return tuple(sorted(labelled + kept, key=lambda mention: mention.start))


def find_amounts(text: str) -> list[Decimal]:
    """The numbers written as money: with a currency, a thousands comma or two decimals."""
    marked = list(_MONEY.finditer(text))
    taken = {at for match in marked for at in range(*match.span())}
    found = marked + [match for match in _THOUSANDS.finditer(text) if match.start() not in taken]
    written = (next(filter(None, match.groups())) for match in sorted(found, key=re.Match.start))
    return [Decimal(amount.replace(",", "")) for amount in written]


def shape(word: str) -> str:
    """A word's pattern, for comparing ids: "8473" is "9999", and "LH-44" is "xx-xx"."""
    return re.sub(r"[^\W_]", "x" if not word.isdigit() else "9", word)


class _Numbers:
    """Classifies the numbers in a text. This needs no customer, so it is cached by text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.never = _positions_matched(text, _NEVER_AN_ID, _MONEY)
        self.counts = _positions_matched(text, _SMALL_COUNT)
        self.thousands = _positions_matched(text, _THOUSANDS)
        self.unlikely = _positions_matched(text, _UNLIKELY) | self.counts | self.thousands
        lines = (line for line in re.finditer(r".+", text) if is_quoted(line[0]))
        self.quoted = {at for line in lines for at in range(*line.span())}
        self.words = [span for word in _WORD.finditer(text) for span in _ids_in(word)]

    def is_labelled(self, start: int, end: int, is_known: bool) -> bool:
        word, before = self.text[start:end], _before(self.text, start)
        if re.match(r"(?i)ord(?:er)?[-_]?\w", word):
            return True
        if not (label := _LABEL.search(before)) or _NOT_A_LABEL.search(before):
            return False
        if start in self.thousands:  # "orders 101,102", and not "my order 1,500 is missing"
            return bool(label["several"]) or (is_known and len(word) >= MIN_BARE_LENGTH)
        return not (len(word) == 1 and _ORDER_AS_VERB.search(before))

    def could_be_an_order(self, start: int, end: int) -> bool:
        if end - start < MIN_BARE_LENGTH or start in self.unlikely:
            return False
        is_other = _OTHER_LABEL.search(_before(self.text, start))
        return not is_other and not _QUANTITY_OR_STREET.match(self.text, end)


_numbers_in = lru_cache(maxsize=CACHED_TEXTS)(_Numbers)


def _ids_in(word: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The spans in a word that could be ids. "8472/8473" is two ids, and "2026/118" is one."""
    if len(word[1]) > MAX_ID_LENGTH or not re.search(r"\d|^ord_", word[1]):
        return
    parts, start = word[1].split("/"), word.start(1)
    for part in parts if len({shape(part) for part in parts}) == 1 else [word[1]]:
        yield start, start + len(part)
        start += len(part) + 1


def _candidates(
    words: list[tuple[int, int]], text: str, customer_order_ids: tuple[str, ...]
) -> list[tuple[int, int, str]]:
    """The spans of the customer's ids, unless inside a longer word, and of other id-like words."""
    inside = {at for start, end in words for at in range(start + 1, end)}
    inside -= {label.end() for label in _GLUED_LABEL.finditer(text)}
    found, taken = [], set[int]()
    for start, end, order_id in sorted(
        _spellings(text, customer_order_ids), key=lambda hit: hit[0] - hit[1]
    ):
        if not {start, end} & inside and taken.isdisjoint(range(start, end)):
            found.append((start, end, order_id))
            taken.update(range(start, end))
    return sorted(found + [(a, b, text[a:b]) for a, b in words if taken.isdisjoint(range(a, b))])


def _spellings(text: str, customer_order_ids: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
    """Where the text spells one of the customer's ids.

    People drop an id's case, punctuation and prefix, so a loose spelling counts if only one order
    fits it.
    """
    pieces = {order_id: tuple(_PIECE.findall(order_id.lower())) for order_id in customer_order_ids}
    short = {order_id: _without_prefix(whole) for order_id, whole in pieces.items()}
    wholes, shorts = Counter(map("".join, pieces.values())), Counter(map("".join, short.values()))
    for order_id in (candidate for candidate in pieces if _could_be_in(text, candidate)):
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
    yield from _masked_id(text, customer_order_ids)


def _masked_id(text: str, customer_order_ids: tuple[str, ...]) -> Iterator[tuple[int, int, str]]:
    """An order id that looks like a card number has been masked in the text.

    We can still tell which order is meant if only one of the customer's ids would be masked.
    """
    if MASK not in text or len(customer_order_ids) >= HISTORY_LIMIT:
        return
    hidden = [order_id for order_id in customer_order_ids if MASK in mask_cards(order_id)]
    if len(hidden) == 1:
        for hit in re.finditer(re.escape(mask_cards(hidden[0].lstrip("#"))), text):
            if hit[0] != MASK or _LABEL.search(_before(text, hit.start())):
                yield *hit.span(), hidden[0]


def _without_prefix(pieces: tuple[str, ...]) -> tuple[str, ...]:
    return next((pieces[n:] for n, piece in enumerate(pieces) if piece.isdigit()), pieces)


def _could_be_in(text: str, order_id: str) -> bool:
    return any(piece in text.lower() for piece in _PIECE.findall(order_id.lower())[-1:])


def _continues_list(last: Mention, text: str, start: int, word: str, is_known: bool) -> bool:
    if not (separator := _LIST_SEPARATOR.fullmatch(text, last.end, start)):
        return False
    is_joined_by_a_word = is_known and "and" in separator[0].lower()
    return is_joined_by_a_word or shape(word) == shape(text[last.start : last.end])


def _is_plausible_beside(shapes: set[str], text: str, mention: Mention) -> bool:
    word, before = text[mention.start : mention.end], _before(text, mention.start)
    if not word.isdigit() or before.endswith("#"):
        return True
    return shape(word) in shapes and not _AMOUNT_LABEL.search(before)


def _before(text: str, start: int) -> str:
    return text[max(0, start - CONTEXT_CHARACTERS) : start]


def _positions_matched(text: str, *patterns: re.Pattern[str]) -> set[int]:
    return {at for each in patterns for hit in each.finditer(text) for at in range(*hit.span())}
