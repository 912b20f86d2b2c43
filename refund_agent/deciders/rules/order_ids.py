"""Finds order ids among the other numbers in a ticket."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

CACHED_TEXTS = 32
CONTEXT_CHARACTERS = 40
MAX_ID_LENGTH = 64
MIN_BARE_LENGTH = 3

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust)?"
_MONTH += r"(?:ember|ober)?"
_CURRENCY = r"(?:[$€£₹¥]|\b(?:rs|inr|usd|eur|gbp|aud|cad)\.?)"
_UNIT = r"(?:rs|inr|usd|eur|gbp|rupees?|dollars?|bucks|euros?|pounds?|quid)\b"
_NUMBER = r"\d{1,9}(?:,\d{2,3}){0,4}(?:\.\d{1,2})?"
_ORDER = r"\b(?:ord(?:er)?|oder|ordr|odrer|orde|oredr|purchase|booking)s?"

_TOKEN = re.compile(r"[A-Za-z0-9]+(?:[-_/][A-Za-z0-9]+)*")
_AMOUNT = re.compile(
    rf"(?i){_CURRENCY} ?({_NUMBER})|(?<![\w.,#-])({_NUMBER}) ?(?:{_UNIT}|/-|[$€£₹])"
    r"|(?<![\w.,#-])(\d{1,3}(?:,\d\d){0,3}(?:,\d{3}){1,3}(?:\.\d\d)?|\d{1,9}\.\d\d)(?![.,]?\d)"
)
_NEVER_AN_ID = re.compile(
    r"(?i)(?<![\w#-])(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?/\d\d?"
    r"|\d\d?(?::\d\d){1,2}(?: ?[ap]m)?|\d{1,3}(?:st|nd|rd|th|x|[ap]m|k|kg|g|ml|cm|gb)|x\d"
    r"|(?:pay|py|ch|pi|txn|rf|re|rfnd|ri|cus|cust)[_-]\w+"
    r"|\d{1,3}[ -](?:minute|min|hour|hr|(?:business |working )?day|week|month|year|time|item)s?"
    rf"|\d\d? (?:of )?{_MONTH}|[\w.+-]{{1,64}}@[\w.-]+)(?![\w-])"
)
_PHONE_OR_LINK = re.compile(
    r"\+\d[\d ()-]{7,18}\d|(?<![\w-])\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b|\b\d{5} \d{5,6}\b"
    r"|https?://\S+"
)
_LABELLED = re.compile(
    rf"(?i){_ORDER}(?:\W{{0,3}}(?:id|no|nr|num|number|ref|reference|code)s?\b){{0,2}}"
    r"(?: (?:is|was|are))?[\s:#=(\[\"'“‘*.–—№-]{0,5}$"
)
_ENDS_A_SENTENCE = re.compile(rf"(?i){_ORDER}(?:\.\s+| (?:is|was|are) )$")
_GLUED = re.compile(r"(?i)order(?:no|id)?(?=\d)")
_PREFIXED = re.compile(r"(?i)ord(?:er)?[-_]?\w")
_LISTED = re.compile(r"(?i)\s*(?:,|&|\+|,? ?and|,? ?or)\s*#?")
_SOMETHING_ELSE = re.compile(
    r"(?i)\b(?:ending|ends|digits|card|phone|mobile|tel|call(?: me)?|reach me|whatsapp|ext|zip"
    r"|postcode|pin|pincode|code|coupon|voucher|tracking|awb|ticket|case|invoice|account|flat|apt"
    rf"|suite|unit|room|box|sku|model|item|size|utr|otp|transaction|since|year|{_MONTH}(?: \d\d?)?)"
    r"(?:\W{1,3}(?:in|with|on|at|is|no|number|id|ref)){0,3}[\s:#*.,(-]{0,5}$"
)
_A_QUANTITY = re.compile(r"(?i) ?(?:%|each\b|(?:\w+ )?(?:street|st|road|rd|avenue|ave|lane)\b)")


@dataclass(frozen=True)
class Mention:
    order_id: str
    start: int
    end: int
    certain: bool  # the customer called it an order; otherwise it only looks like an id


@lru_cache(maxsize=CACHED_TEXTS)
def find_mentions(text: str) -> tuple[Mention, ...]:
    never = _covered(text, _NEVER_AN_ID, _AMOUNT)
    unlikely = _covered(text, _PHONE_OR_LINK)
    found: list[Mention] = []
    for token in _TOKEN.finditer(text):
        start, end = token.span()
        if start in never or len(token[0]) > MAX_ID_LENGTH:
            continue
        if glued := _GLUED.match(token[0]):
            start += glued.end()
        word, before = text[start:end], text[max(0, start - CONTEXT_CHARACTERS) : start]
        if not re.search(r"\d|^ord_", word):
            continue
        if _is_labelled(word, before) or _continues_a_list(text, start, word, found):
            found.append(Mention(word, start, end, certain=True))
        elif start in unlikely or _SOMETHING_ELSE.search(before) or _A_QUANTITY.match(text, end):
            continue
        elif len(word) >= MIN_BARE_LENGTH:
            found.append(Mention(word, start, end, certain=before.endswith("#")))
    return tuple(found)


def find_amounts(text: str) -> list[Decimal]:
    """Those written as money: with a currency, a thousands comma or two decimals."""
    written = (next(filter(None, match.groups())) for match in _AMOUNT.finditer(text))
    return [Decimal(amount.replace(",", "")) for amount in written]


def bare_id(order_id: str) -> str:
    """People drop an id's case, punctuation and "ORD" prefix."""
    return re.sub(r"^ord(?:er)?|[\W_]", "", order_id.lower())


def shape(word: str) -> str:
    return re.sub(r"[^\W_]", "x" if not word.isdigit() else "9", word)


def _covered(text: str, *patterns: re.Pattern[str]) -> set[int]:
    return {at for each in patterns for hit in each.finditer(text) for at in range(*hit.span())}


def _is_labelled(word: str, before: str) -> bool:
    if _PREFIXED.match(word):
        return True
    counts_things = len(word) == 1 and re.search(r"(?i)\b(?:to|i|we|did) order $", before)
    return bool(_LABELLED.search(before) and not _ENDS_A_SENTENCE.search(before)) and (
        not counts_things
    )


def _continues_a_list(text: str, start: int, word: str, found: list[Mention]) -> bool:
    last = found[-1] if found else None
    if not last or not last.certain or not _LISTED.fullmatch(text, last.end, start):
        return False
    return shape(word) == shape(last.order_id)
