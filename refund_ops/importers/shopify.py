"""Shopify's orders export: a row for each line item, with the order's own columns on one."""

import re
from collections.abc import Iterable, Iterator, Mapping

from refund_agent.backends.goods import as_note
from refund_agent.backends.store import STAND_IN
from refund_agent.core.shop import Order, OrderStatus, Payment, PaymentStatus, Tender
from refund_ops.importers import shopify_lines
from refund_ops.importers.rows import Row, Sheet, key_of
from refund_ops.importers.sources import Sale
from refund_ops.importers.spool import Spool
from refund_ops.importers.tables import Layout

_AMOUNTS = ("Total", "Refunded Amount", "Outstanding Balance")
_DATES = ("Created at", "Paid at", "Cancelled at")
_PHONES = ("Phone", "Billing Phone")  # the shipping address may be somebody else's
LAYOUT = Layout(
    "Shopify orders",
    ["Name", "Email", "Financial Status", "Currency", "Total", "Created at"],
    [
        *_AMOUNTS[1:],
        *_DATES[1:],
        "Fulfillment Status",
        "Lineitem quantity",
        "Lineitem name",
        "Fulfilled at",
        "Lineitem fulfillment status",
        "Payment Method",
        *_PHONES,
        *shopify_lines.COLUMNS,
    ],
    amounts=[*_AMOUNTS, *shopify_lines.AMOUNTS],
    dates=_DATES,
)
_PAYMENTS: dict[str, PaymentStatus | None] = {
    "paid": "captured",
    "partially_paid": "captured",
    "partially_refunded": "captured",
    "refunded": "captured",
    "authorized": "authorized",
    "voided": "voided",
    "expired": "voided",
    "pending": "pending",
    "unpaid": None,
    "due": None,
}
_GIFT_CARD = re.compile(r"gift[\s_-]*(card|voucher)|store[\s_-]*credit")
_CASH = re.compile(r"\bcash\b|\bcod\b")
_MANUAL = re.compile(rf"{_CASH.pattern}|paypal|bank|deposit|transfer|manual|money order|cheque")
_MINUS = re.compile("[-()\u2212]")
_SHIPPED = ("fulfilled", "partial", "partially_fulfilled", "partially fulfilled")
_STATUSES = {word: word for word in _PAYMENTS}


def rows_by_order(sheet: Sheet, rows: Iterable[Row]) -> Iterator[list[Row]]:
    """In a sheet that was sorted, an order's rows are far apart."""
    spool = Spool()
    columns: Mapping[str, int] = {}
    for row in rows:
        columns = row.columns
        spool.add(row.order_id("Name"), (row.place, row.cells))
    for group in spool.groups():
        yield [Row(sheet, place, columns, cells) for place, cells in group]


def sale_of(lines: list[Row]) -> tuple[Row, Sale | None, str | None]:
    """The order's own row, its sale, and why its lines do not add up, if they do not.

    There is no sale if the order is no customer's, as one from a till may not be.
    """
    heads = [row for row in lines if row.text("Total") or row.text("Financial Status")]
    first, *others = heads or lines
    first.choice("Financial Status", _STATUSES)  # a row that is no order has no customer either
    if not _customer(first):
        return first, None, None
    sale = _sale(first, lines)
    for other in others:
        if _sale(other, lines) != sale:
            raise other.refuse("Name", f"{first.place} gives this order other values")
    order, fault = shopify_lines.with_lines(sale.order, first, lines)
    return first, sale.model_copy(update={"order": order}), fault


def _sale(row: Row, lines: list[Row]) -> Sale:
    financial = row.choice("Financial Status", _STATUSES)
    currency = row.currency("Currency")
    total = row.minor("Total", currency)
    outstanding = total if _PAYMENTS[financial] != "captured" else _outstanding(row, currency)
    if financial == "partially_paid":
        outstanding = row.minor("Outstanding Balance", currency)
    paid = total - outstanding if financial == "partially_paid" else total
    refunded = row.minor("Refunded Amount", currency) if row.text("Refunded Amount") else 0
    if financial == "partially_refunded" and not refunded:
        raise row.refuse("Refunded Amount", "the order is partially refunded, so it is needed")
    if shopify_lines.was_edited(lines) and not row.filled("Cancelled at"):
        paid += _owed_by_shop(row, currency)  # it was paid before the edit lowered the total
    methods = row.text("Payment Method").lower()
    order = Order(
        order_id=row.order_id("Name"),
        customer_id=_customer(row),
        status=_status(row, financial),
        total_minor=total,
        currency=currency,
        placed_at=row.moment("Created at"),
        note=_items(lines),
        goods_left=_goods_left(row, lines),
        refunded_amount_minor=max(refunded, paid) if financial == "refunded" else refunded,
        outstanding_balance_minor=outstanding,
        other_tender=_tender(methods) != "card",
        origin="export",
        cancelled_at=row.moment_if_any("Cancelled at"),
        time_zone=row.time_zone(_DATES),
    )
    paid_at = row.moment_if_any("Paid at") or order.placed_at
    stand_in = None
    unpaid_cash = financial == "pending" and _CASH.search(methods)  # nothing is on its way
    if (status := _PAYMENTS[financial]) and paid > 0 and not unpaid_cash:
        stand_in = Payment(
            payment_id=STAND_IN + order.order_id,
            order_id=order.order_id,
            amount_minor=paid,
            currency=currency,
            status=status,
            captured_at=paid_at if status == "captured" else None,
            tender=_tender(methods),
            origin="stand_in",
        )
    return Sale(order=order, stand_in=stand_in, refunded_minor=order.refunded_amount_minor)


def _customer(row: Row) -> str:
    """The address, or else the phone number's digits with its plus. Empty if there is neither."""
    if row.filled("Email"):
        return row.identifier("Email").lower()
    numbers = (re.sub(r"[\s'()-]", "", row.text(column)) for column in _PHONES)
    return next((number for number in numbers if re.fullmatch(r"\+?[0-9]{7,15}", number)), "")


def _outstanding(row: Row, currency: str) -> int:
    """Below zero it is what the shop owes, which the books work out for themselves."""
    is_negative = _MINUS.search(row.text("Outstanding Balance"))
    return 0 if is_negative else row.minor_if_any("Outstanding Balance", currency)


def _owed_by_shop(row: Row, currency: str) -> int:
    size, signs = _MINUS.subn("", row.text("Outstanding Balance"))
    unsigned = Row(row.sheet, row.place, {key_of("Outstanding Balance"): 0}, [size.lstrip("'")])
    return unsigned.minor_if_any("Outstanding Balance", currency) if signs else 0


def _tender(methods: str) -> Tender:
    """Of "Gift Card + Stripe", the part that no gateway's records will account for."""
    if _GIFT_CARD.search(methods):
        return "gift_card"
    return "manual" if "+" in methods or _MANUAL.search(methods) else "card"


def _goods_left(row: Row, lines: list[Row]) -> bool:
    statuses = [line.text("Lineitem fulfillment status") for line in lines]
    statuses.append(row.text("Fulfillment Status"))
    return row.filled("Fulfilled at") or any(status.lower() in _SHIPPED for status in statuses)


def _status(row: Row, financial: str) -> OrderStatus:
    if row.moment_if_any("Cancelled at"):
        return "cancelled"
    if row.text("Fulfillment Status").lower() == "fulfilled":
        return "shipped"
    return "paid" if _PAYMENTS[financial] == "captured" else "pending"


def _items(lines: list[Row]) -> str | None:
    items = [
        f"{row.text('Lineitem quantity') or 1} x {name}"
        for row in lines
        if (name := row.text("Lineitem name"))
    ]
    return as_note("; ".join(items))
