"""Shopify's ids and amounts."""

from refund_agent.core.money import to_minor
from refund_agent.core.record import Json


def number_of(gid: str) -> str:
    return gid.rpartition("/")[2]


def gid_of(kind: str, number: str) -> str:
    return f"gid://shopify/{kind}/{number_of(number)}"


def minor(money_bag: Json) -> int:
    money = money_bag["presentmentMoney"]
    amount = to_minor(money["amount"].removeprefix("-"), money["currencyCode"])
    return -amount if money["amount"].startswith("-") else amount
