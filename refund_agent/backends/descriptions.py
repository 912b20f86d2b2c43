"""The order numbers in a payment's description."""

import re

_MAX_DESCRIPTION_CHARACTERS = 1_000
# Whole, so that no piece of a date, a price or a longer code is taken for an order's number.
_NUMBER = r"(?<![\w.-])(?=[\w-]*\d)\w+(?:[-./:]\w+|,\d{2,3}\b)*"
_LIST = rf"{_NUMBER}(?:\s*(?:,|&|\+|and\b)\s*#?{_NUMBER})*"
_AFTER_ORDER = re.compile(rf"(?i)\borders?(?:[ _]?(?:id|no|number|ref)\b\.?)?[\s:#=-]*({_LIST})")
_AFTER_HASH = re.compile(rf"(?i)(\w*)\s*#({_LIST})")
_NOT_ORDERS = ("invoice", "receipt", "ticket", "subscription", "customer", "item", "sku", "card")


def numbers_in(description: str) -> tuple[list[str], list[str]]:
    """The numbers that a description calls orders or, if there are none, all its numbers."""
    text = description[:_MAX_DESCRIPTION_CHARACTERS].strip()
    if re.fullmatch(_NUMBER, text):
        return [text], []
    lists = _AFTER_ORDER.findall(text) or [
        numbers for word, numbers in _AFTER_HASH.findall(text) if word.lower() not in _NOT_ORDERS
    ]
    named = []
    for numbers in lists:
        first, *rest = re.findall(_NUMBER, numbers)
        # "Order 1001, 1002" names two orders, and "Order 1001, 2 items" one.
        named += [first, *(number for number in rest if len(number) >= len(first) - 1)]
    others = [] if named else re.findall(_NUMBER, text)
    return list(dict.fromkeys(named)), list(dict.fromkeys(others))
