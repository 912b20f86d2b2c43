"""Hiding card numbers and security codes, however they are spelt.

Digits that only punctuation parts are a run. Any stretch of a run's groups that a card network
could have issued is a card, whatever the words around it call it.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

MASK = "[card number removed]"
CODE_MASK = "[security code removed]"
LABEL_CHARACTERS = 40

_RUN = re.compile(r"\d+(?:(?:[^\w$€£₹¥%#]|_){1,5}\d+)*")
# Letters and signs end a run, so they part a card only between the groups that are printed on it.
_GAP = r"(?: ?[^\d\s] ?|[^\d\s]{2,5}| (?i:dash|hyphen|space|then) )"
_PRINTED = re.compile(
    rf"(?<!\w)\d{{4}}{_GAP}(?:\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{4}}|\d{{6}}{_GAP}\d{{4,5}})(?!\d)"
)
_LIST_OF_FIGURES = re.compile(r"[ ,][#$€£₹¥]\d")  # "#4111 #1111 …" are four orders
_ISSUED = re.compile(
    r"(4\d|5\d|6\d|35)\d{14}(\d{3})?|(2[2-7]|8[12])\d{14}|3[47]\d{13}|3[0689]\d{12}"
)
_LENGTHS = (14, 15, 16, 19)
_SHORTEST, _LONGEST = 13, 19  # of what is masked only because it is called a card
_DOUBLED = str.maketrans("0123456789", "0246813579")
_POSTAL_TRACKING = re.compile(r"9\d{3}( \d{4}){4} \d\d")  # as USPS prints it

_CARD_LABEL = re.compile(
    r"(?i)(?:card|visa|amex|rupay)\b(?! number removed)"
    r"(?:[ _-]?(?:id|no|nr|number|ref|reference|code)s?\b\.?)?(?: is| was)?\W{0,5}$"
)
_CODE_LABEL = (
    r"\b(?:(?:cv[vc]2?(?!\d{3}\b)|cv[vc]|cv2|cvn|csc|ccv|cid)"
    r"|(?:security|card|verification) (?:code|number|value)(?! removed)"
    r"|(?:digits|code|numbers?) on the back)"
    r"(?:\W{1,3}(?:code|no|number|is|was|are|on|of|the|my|back|card)){0,6}\W{0,5}"
)
_EXPIRY = r"\W{1,5}(?:(?:exp\w{0,7}|valid \w{4,7})(?: date)?\W{1,3})?\d\d? ?[/|-] ?\d\d(?:\d\d)?"
_CODE = re.compile(
    rf"(?im)({_CODE_LABEL})\d{{3,4}}(?!\d)"
    rf"|({re.escape(MASK)}{_EXPIRY}[\s,;|/]{{1,3}})\d{{3,4}}(?![\w.,]\d|\w)"
    rf"|({re.escape(MASK)}[ ,;|/]{{1,3}})\d{{3}}(?=\.?\r?$|{_EXPIRY})"
)


def mask_cards(text: str) -> str:
    pieces, done = [], 0
    for start, end in sorted(_cards_in(text)):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    masked = "".join(pieces) + text[done:]
    return _CODE.sub(lambda code: (code[1] or code[2] or code[3]) + CODE_MASK, masked)


def _cards_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each card is in the text. They may overlap."""
    for run in _RUN.finditer(text):
        if len(run[0]) >= _SHORTEST and not _POSTAL_TRACKING.fullmatch(run[0]):
            before = text[max(0, run.start() - LABEL_CHARACTERS) : run.start()].rpartition("\n")[2]
            yield from _cards_in_run(run, is_called_a_card=bool(_CARD_LABEL.search(before)))
    for printed in _PRINTED.finditer(text):
        if _is_issued(_digits(printed[0])) and not _LIST_OF_FIGURES.search(printed[0]):
            yield printed.span()


def _cards_in_run(run: re.Match[str], is_called_a_card: bool) -> Iterator[tuple[int, int]]:
    parts = re.split(r"(\D+)", run[0])
    groups, gaps, digits = parts[::2], parts[1::2], _digits(run[0])
    places = list(accumulate(map(len, parts), initial=run.start()))
    counts = list(accumulate(map(len, groups), initial=0))
    ends = {count: group for group, count in enumerate(counts)}
    found = [
        (first, end)
        for first, count in enumerate(counts)
        for length in _LENGTHS
        if (end := ends.get(count + length))
        and _is_issued(digits[count : count + length])
        and (length == len(digits) or _is_even(groups[first:end], gaps[first : end - 1]))
    ]
    if not found and is_called_a_card:  # a mistyped number is still most of a card number
        end = next((ends[n] for n in range(_SHORTEST, _LONGEST + 1) if n in ends), 0)
        found = [(0, end)] if end and _is_even(groups[:end], gaps[: end - 1]) else []
    yield from ((places[2 * first], places[2 * end - 1]) for first, end in found)


def _digits(text: str) -> str:
    """The digits of any script, as ASCII."""
    return "".join(str(int(digit)) for digit in re.findall(r"\d", text))


def _is_even(groups: list[str], gaps: list[str]) -> bool:
    """A piece of a date, a time and an amount is not."""
    return len(set(gaps)) <= 1 or min(map(len, groups)) >= 3


def _is_issued(digits: str) -> bool:
    if not _ISSUED.fullmatch(digits):
        return False
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0  # Luhn's
