"""Masks card numbers and security codes in a text, however they are spaced or punctuated.

A "sequence" is groups of digits with only spaces or punctuation between them. Consecutive groups
that form a valid card number are masked, whatever the surrounding words call that number.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

MASK = "[card number removed]"
CODE_MASK = "[security code removed]"
LABEL_CHARACTERS = 40

_SEQUENCE = re.compile(r"\d+(?:(?:[^\w$€£₹¥%#]|_){1,5}\d+)*")
# A letter or a currency sign ends a sequence. Such separators count only between groups of the
# sizes that are printed on a card: 4-4-4-4, 4-6-4 or 4-6-5.
_GAP = r"(?: ?[^\d\s] ?|[^\d\s]{2,5}| (?i:dash|hyphen|space|then) )"
_PRINTED = re.compile(
    rf"(?<!\w)\d{{4}}{_GAP}(?:\d{{4}}{_GAP}\d{{4}}{_GAP}\d{{4}}|\d{{6}}{_GAP}\d{{4,5}})(?!\d)"
)
_LIST_OF_FIGURES = re.compile(r"[ ,][#$€£₹¥]\d")  # "#4111 #1111 …" are four orders
_ISSUER_RANGES = re.compile(
    r"(4\d|5\d|6\d|35)\d{14}(\d{3})?|(2[2-7]|8[12])\d{14}|3[47]\d{13}|3[0689]\d{12}"
)
_LENGTHS = (14, 15, 16, 19)
# The lengths of a number that fails validation, and is masked only because the text calls it a
# card.
_SHORTEST, _LONGEST = 13, 19
_LUHN_DOUBLED = str.maketrans("0123456789", "0246813579")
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
    pieces, copied_up_to = [], 0
    for start, end in sorted(_cards_in(text)):
        if start >= copied_up_to:
            pieces += [text[copied_up_to:start], MASK]
        copied_up_to = max(copied_up_to, end)
    masked = "".join(pieces) + text[copied_up_to:]
    return _CODE.sub(lambda code: (code[1] or code[2] or code[3]) + CODE_MASK, masked)


def _cards_in(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each card number in the text. The spans may overlap."""
    for sequence in _SEQUENCE.finditer(text):
        if len(sequence[0]) >= _SHORTEST and not _POSTAL_TRACKING.fullmatch(sequence[0]):
            before = text[
                max(0, sequence.start() - LABEL_CHARACTERS) : sequence.start()
            ].rpartition("\n")[2]
            yield from _cards_in_sequence(
                sequence, is_called_a_card=bool(_CARD_LABEL.search(before))
            )
    for printed in _PRINTED.finditer(text):
        if _is_valid_card_number(_digits(printed[0])) and not _LIST_OF_FIGURES.search(printed[0]):
            yield printed.span()


def _cards_in_sequence(
    sequence: re.Match[str], is_called_a_card: bool
) -> Iterator[tuple[int, int]]:
    parts = re.split(r"(\D+)", sequence[0])
    groups, gaps, digits = parts[::2], parts[1::2], _digits(sequence[0])
    places = list(accumulate(map(len, parts), initial=sequence.start()))
    counts = list(accumulate(map(len, groups), initial=0))
    ends = {count: group for group, count in enumerate(counts)}
    found = [
        (first, end)
        for first, count in enumerate(counts)
        for length in _LENGTHS
        if (end := ends.get(count + length))
        and _is_valid_card_number(digits[count : count + length])
        and (
            length == len(digits)
            or _is_grouped_like_a_card(groups[first:end], gaps[first : end - 1])
        )
    ]
    if not found and is_called_a_card:  # a mistyped number is still most of a card number
        end = next((ends[n] for n in range(_SHORTEST, _LONGEST + 1) if n in ends), 0)
        found = [(0, end)] if end and _is_grouped_like_a_card(groups[:end], gaps[: end - 1]) else []
    yield from ((places[2 * first], places[2 * end - 1]) for first, end in found)


def _digits(text: str) -> str:
    """The digits of any script, as ASCII."""
    return "".join(str(int(digit)) for digit in re.findall(r"\d", text))


def _is_grouped_like_a_card(groups: list[str], gaps: list[str]) -> bool:
    """Whether the separators are all alike, or no group is short.

    This rules out digits that run across a date, a time and an amount.
    """
    return len(set(gaps)) <= 1 or min(map(len, groups)) >= 3


def _is_valid_card_number(digits: str) -> bool:
    if not _ISSUER_RANGES.fullmatch(digits):
        return False
    # the Luhn check
    return sum(map(int, digits[::-2] + digits[-2::-2].translate(_LUHN_DOUBLED))) % 10 == 0
