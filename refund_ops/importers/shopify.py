"""Shopify's orders export: a row for each line item, with the order's own columns on one."""

import hashlib
import re
import unicodedata
from collections import Counter
from fractions import Fraction

from refund_agent.backends.goods import as_code, as_label, as_note
from refund_agent.backends.rows import address_in
from refund_agent.backends.store import STAND_IN
from refund_agent.core.customers import Customer
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Line
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order, OrderStatus, Payment, PaymentStatus, Tender
from refund_ops.importers.rows import Row, key_of
from refund_ops.importers.shopify_prices import OrderSums, Price, SoldLine, prices_of
from refund_ops.importers.shopify_products import variant_id_of
from refund_ops.importers.sources import Sale
from refund_ops.importers.tables import Layout

_AMOUNTS = ("Total", "Refunded Amount", "Outstanding Balance")
_DATES = ("Created at", "Paid at", "Cancelled at")
_PHONES = ("Phone", "Billing Phone")  # the shipping address may be somebody else's
_TAXES = tuple(f"Tax {number} Value" for number in range(1, 6))
_TAX_NAMES = tuple(f"Tax {number} Name" for number in range(1, 6))
_RATE = re.compile(r"(?<![\d.,])(\d{1,2}(?:[.,]\d{1,6})?) ?%$", re.ASCII)  # as in "IGST 18%"
_ZERO = re.compile(r"0([.,]0+)?")
_LINE_AMOUNTS = ("Subtotal", "Shipping", "Taxes", "Discount Amount", "Lineitem price")
_LINE_COLUMNS = (
    *_LINE_AMOUNTS,
    *_TAXES,
    *_TAX_NAMES,
    "Lineitem discount",
    "Lineitem sku",
    "Lineitem taxable",
    "Lineitem requires shipping",
)
_ADDRESS = {
    "line1": "Shipping Address1",
    "line2": "Shipping Address2",
    "city": "Shipping City",
    "region": "Shipping Province",
    "postal_code": "Shipping Zip",
    "country": "Shipping Country",
}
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
        *_LINE_COLUMNS,
        "Billing Name",
        *_ADDRESS.values(),
    ],
    amounts=[*_AMOUNTS, *_LINE_AMOUNTS],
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


def customer_of(row: Row) -> Customer | None:
    """The name on the bill. A parcel may be a gift, and bear someone else's."""
    name = as_label(row.text("Billing Name"))
    return Customer(customer_id=_customer(row), name=name) if name else None


def sale_of(lines: list[Row]) -> tuple[Row, Sale | None, str | None]:
    """The order's own row, its sale, and why its lines do not add up, if they do not.

    There is no sale if the order is no customer's, as one from a till may not be.
    """
    heads = [row for row in lines if row.text("Total") or row.text("Financial Status")]
    first, *others = heads or lines
    # Checked first, so that a malformed row is refused rather than skipped for having no customer.
    first.choice("Financial Status", _STATUSES)
    if not _customer(first):
        return first, None, None
    sale = _sale(first, lines)
    for other in others:
        if _sale(other, lines) != sale:
            raise other.refuse("Name", f"{first.place} gives this order other values")
    order, fault = _with_lines(sale.order, first, lines)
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
    if _was_edited(lines) and not row.filled("Cancelled at"):
        paid += _owed_by_shop(row, currency)  # it was paid before the edit lowered the total
    methods = row.text("Payment Method").lower()
    order = Order(
        order_id=row.order_id("Name"),
        customer_id=_customer(row),
        status=_status(row, financial),
        total_minor=total,
        currency=currency,
        placed_at=row.moment("Created at"),
        note=_items_as_note(lines),
        goods_left=_goods_left(row, lines),
        refunded_amount_minor=max(refunded, paid) if financial == "refunded" else refunded,
        outstanding_balance_minor=outstanding,
        other_tender=_tender(methods) != "card",
        origin="export",
        cancelled_at=row.moment_if_any("Cancelled at"),
        time_zone=row.time_zone(_DATES),
        address=address_in(row, _ADDRESS),
    )
    paid_at = row.moment_if_any("Paid at") or order.placed_at
    stand_in = None
    unpaid_cash = financial == "pending" and _CASH.search(methods)  # no gateway will collect it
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
    """A negative balance is what the shop owes. The books work that out, so it is read as zero."""
    is_negative = _MINUS.search(row.text("Outstanding Balance"))
    return 0 if is_negative else row.minor_if_any("Outstanding Balance", currency)


def _owed_by_shop(row: Row, currency: str) -> int:
    size, signs = _MINUS.subn("", row.text("Outstanding Balance"))
    unsigned = Row(row.sheet, row.place, {key_of("Outstanding Balance"): 0}, [size.lstrip("'")])
    return unsigned.minor_if_any("Outstanding Balance", currency) if signs else 0


def _tender(methods: str) -> Tender:
    """For mixed methods such as "Gift Card + Stripe", the tender that no gateway will show."""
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


def _items_as_note(lines: list[Row]) -> str | None:
    items = [
        f"{row.text('Lineitem quantity') or 1} x {name}"
        for row in lines
        if (name := row.text("Lineitem name"))
    ]
    return as_note("; ".join(items))


def _with_lines(order: Order, head: Row, rows: list[Row]) -> tuple[Order, str | None]:
    """The order with its lines and shipping, and an explanation if they do not make its total."""
    if not (head.has("Lineitem price") and head.has("Lineitem name")):
        return order, None
    try:
        items = [_sold_line(row, order.currency) for row in rows if _is_sold(row)]
        sums = _sums(order, head)
    except BadInput as error:
        return order, f"its lines cannot be read: {str(error).rstrip('.')}"
    # Where exports that overlap were put in one file, an order's rows are there twice.
    for reading in (items, list(dict.fromkeys(items))):
        if paid := prices_of(reading, sums):
            return _with_priced_lines(order, reading, *paid), None
    nets = [item.net_minor for item in items]
    found, total = (
        format_money(n, order.currency) for n in (sum(nets) + sums.shipping, order.total_minor)
    )
    why = f"lines and shipping are {found}, and its discount and tax do not make that {total}"
    return _with_priced_lines(
        order, items, [Price(net, net, net) for net in nets], sums.shipping
    ), why


def _was_edited(rows: list[Row]) -> bool:
    """The export shows only that an edit took a whole line off, and not how many units it had."""
    return any(row.text("Lineitem name") and not _is_sold(row) for row in rows)


def _is_sold(row: Row) -> bool:
    """A line that an edit took off the order stays in the export, with no units."""
    return bool(row.text("Lineitem name")) and not _ZERO.fullmatch(row.text("Lineitem quantity"))


def _sold_line(row: Row, currency: str) -> SoldLine:
    quantity = row.quantity("Lineitem quantity")
    return SoldLine(
        title=as_label(row.text("Lineitem name")),
        sku=as_code(row.text("Lineitem sku")) or None,
        quantity=quantity,
        price_minor=quantity * row.minor("Lineitem price", currency),
        discount_minor=row.minor_if_any("Lineitem discount", currency),
        taxable=row.flag("Lineitem taxable", default=True),
        tax_minor=sum(row.minor_if_any(name, currency) for name in _TAXES if row.peek(name)),
        ships=row.flag("Lineitem requires shipping", default=True),
    )


def _sums(order: Order, head: Row) -> OrderSums:
    rates = [_RATE.search(head.peek(name)) for name in _TAX_NAMES if head.peek(name)]
    percent = sum(Fraction(rate[1].replace(",", ".")) for rate in rates if rate)
    return OrderSums(
        total=order.total_minor,
        subtotal=head.minor("Subtotal", order.currency) if head.filled("Subtotal") else None,
        shipping=head.minor_if_any("Shipping", order.currency),
        taxes=head.minor_if_any("Taxes", order.currency),
        discount=head.minor_if_any("Discount Amount", order.currency),
        tax_rate=Fraction(percent if all(rates) else 0, 100),
    )


def _with_priced_lines(
    order: Order, items: list[SoldLine], prices: list[Price], shipping_minor: int
) -> Order:
    lines = [
        Line(
            line_id=line_id,
            order_id=order.order_id,
            title=item.title,
            sku=item.sku,
            quantity=item.quantity,
            total_minor=price.paid_minor,
            total_between_minor=price.between_minor,
            ships=item.ships,
            variant_id=variant_id_of(item.sku and item.sku.removeprefix("'"), item.title),
            unit_price_minor=item.price_minor // item.quantity,
        )
        for line_id, item, price in zip(_line_ids(items), items, prices, strict=True)
    ]
    return order.model_copy(update={"lines": lines, "shipping_minor": shipping_minor})


def _line_ids(items: list[SoldLine]) -> list[str]:
    """The export has no line ids, so they are made from titles. Unlike a row's position, a title
    survives a sorted sheet and an edit of the order."""
    titles = (unicodedata.normalize("NFC", item.title) for item in items)
    ids = ["L" + hashlib.sha256(title.encode()).hexdigest()[:6] for title in titles]
    seen: Counter[str] = Counter()
    unit_prices = [item.price_minor // item.quantity for item in items]
    for place in sorted(range(len(items)), key=lambda place: -unit_prices[place]):
        seen[line_id := ids[place]] += 1
        if seen[line_id] > 1:
            ids[place] = f"{line_id}-{seen[line_id]}"
    return ids
