"""Shopify's ids, amounts and search terms."""

import re

from refund_agent.core.money import to_major, to_minor
from refund_agent.core.record import Json
from refund_agent.core.text import printable


def number_of(gid: str) -> str:
    return gid.rpartition("/")[2]


def gid_of(kind: str, number: str) -> str:
    return f"gid://shopify/{kind}/{number_of(number)}"


def minor(money_bag: Json) -> int:
    money = money_bag["presentmentMoney"]
    amount = to_minor(money["amount"].removeprefix("-"), money["currencyCode"])
    return -amount if money["amount"].startswith("-") else amount


def money_input(amount_minor: int, currency: str) -> Json:
    return {"amount": to_major(amount_minor, currency), "currencyCode": currency}


def line_id_in(row: Json) -> str:
    """For anything that points to a line of the order."""
    return number_of(row["lineItem"]["id"])


def search_for(field: str, value: str) -> str:
    return f"{field}:{quoted(value)}"


def quoted(value: str) -> str:
    """Text that a search takes as text, whatever it holds."""
    return '"{}"'.format(re.sub(r'["\\]', r"\\\g<0>", printable(value)))
