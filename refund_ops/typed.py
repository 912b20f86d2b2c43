"""Amounts and items as staff type them, on a terminal or a page."""

import re

from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item
from refund_agent.core.money import exponent, to_major, to_minor
from refund_agent.core.record import checked
from refund_ops.importers.amounts import read_amount

MOST_CHARACTERS = 40
# In "1,234" or "1.234", the mark could separate thousands or decimals.
_AMBIGUOUS = re.compile(r"\D*[1-9][0-9]{0,2}([.,])[0-9]{3}\D*")


def typed_amount(text: str, currency: str) -> int:
    """Reads "1.200,50" and "₹1,200". Raises `BadInput` rather than guess or round."""
    text, decimal = text.strip()[: MOST_CHARACTERS + 1], None
    if ambiguous := _AMBIGUOUS.fullmatch(text):
        if ambiguous[1] != ("." if exponent(currency) == 3 else ","):
            raise BadInput(f"“{text}” can be read two ways. Leave out the mark for thousands.")
        decimal = "point"
    try:
        if len(text) > MOST_CHARACTERS:
            raise ValueError("it is too long")
        return to_minor(read_amount(text, decimal, currency), currency)
    except ValueError as error:
        raise BadInput(f"The amount “{text}” cannot be used: {error}.") from None


def typed_major(text: str | None, currency: str) -> str | None:
    return None if text is None else to_major(typed_amount(text, currency), currency)


def typed_item(text: str) -> Item:
    """`LINE` for one unit, or `LINE=N`."""
    line_id, equals, units = text.rpartition("=")
    return typed_units(line_id, units) if equals else typed_units(text, "1")


def typed_units(line_id: str, units: str) -> Item:
    if not re.fullmatch(r"[0-9]{1,6}", units.strip()) or not int(units):
        raise BadInput(f"Give the units of line {line_id} as a whole number above zero.")
    return checked(Item, line_id=line_id.strip(), quantity=int(units))
