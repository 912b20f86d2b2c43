"""What happens to outside text where it enters, and where it is printed."""

import re
from typing import Any

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_DIGIT_GROUPS = re.compile(r"\d+(?:(?:[^\S\n]{1,3}|\r?\n| ?[-.–_/] ?)\d+)*")
_CARD_LAYOUTS = [(4, 4, 4, 4, 3), (4, 4, 4, 4), (4, 4, 4, 3), (4, 6, 5), (4, 6, 4), (8, 8)]
_CARD_LAYOUTS += [(length,) for length in range(13, 20)]
_ISSUED = re.compile(
    r"4\d{15}(\d{3})?|(5\d|2[2-7]|35|6\d|8[12])\d{14}|62\d{17}|3[47]\d{13}|3[0689]\d{12}"
)
_AFTER_ORDER = re.compile(r"(?i)\bord(er)?s?[\s_-]*(id|no\.?|number|ref)?\s*(is)?[\s:#_-]*$")
_AFTER_CARD = re.compile(r"(?i)(card|visa|amex|rupay)\b\W*(no|number)?\W*(is|was)?\W*$")


def storable(value: Any) -> Any:
    """Replace NULs, which Postgres refuses, and lone surrogates, which UTF-8 cannot hold."""
    if isinstance(value, str):
        return _UNSTORABLE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [storable(item) for item in value]
    return value


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or reverse a line."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… [{len(text) - limit} characters cut]"


def admitted(text: str) -> str:
    """Text from a person, as it may be stored and sent on."""
    return mask_cards(storable(text)).strip()


def mask_cards(text: str) -> str:
    """Hide card numbers. An unbroken number straight after the word "order" is an order id."""

    def mask_run(run: re.Match[str]) -> str:
        groups = list(re.finditer(r"\d+", run[0]))
        pieces, done = [], 0
        for index, first in enumerate(groups):
            start = run.start() + first.start()
            before = text[max(0, start - 30) : start]
            if first.start() >= done and (last := _card_end(groups[index : index + 5], before)):
                pieces += [run[0][done : first.start()], "[card number removed]"]
                done = last
        return "".join(pieces) + run[0][done:]

    return _DIGIT_GROUPS.sub(mask_run, text)


def _card_end(groups: list[re.Match[str]], before: str) -> int | None:
    if _AFTER_ORDER.search(before) and len(groups[0][0]) > 4:
        return None
    lengths = tuple(len(group[0]) for group in groups)
    fitting = [groups[: len(shape)] for shape in _CARD_LAYOUTS if lengths[: len(shape)] == shape]
    for card in fitting:
        digits = "".join(str(int(digit)) for group in card for digit in group[0])
        if _ISSUED.fullmatch(digits) and _passes_luhn(digits):
            return card[-1].end()
    # A mistyped card number is still most of a card number.
    return fitting[0][-1].end() if fitting and _AFTER_CARD.search(before) else None


def _passes_luhn(digits: str) -> bool:
    weighted = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(value, 10)) for value in weighted) % 10 == 0
