"""The lines of an order in Shopify's export."""

import hashlib
import re
import unicodedata
from collections import Counter
from fractions import Fraction

from refund_agent.backends.goods import as_code, as_label
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Line
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order
from refund_ops.importers.rows import Row
from refund_ops.importers.shopify_prices import Item, Price, Sums, prices_of

_TAXES = tuple(f"Tax {number} Value" for number in range(1, 6))
_TAX_NAMES = tuple(f"Tax {number} Name" for number in range(1, 6))
_RATE = re.compile(r"(?<![\d.,])(\d{1,2}(?:[.,]\d{1,6})?) ?%$", re.ASCII)  # as in "IGST 18%"
_ZERO = re.compile(r"0([.,]0+)?")
AMOUNTS = ("Subtotal", "Shipping", "Taxes", "Discount Amount", "Lineitem price")
COLUMNS = (
    *AMOUNTS,
    *_TAXES,
    *_TAX_NAMES,
    "Lineitem discount",
    "Lineitem sku",
    "Lineitem taxable",
    "Lineitem requires shipping",
)


def with_lines(order: Order, head: Row, rows: list[Row]) -> tuple[Order, str | None]:
    """The order with its lines and shipping, and why they are not its total, if they are not."""
    if not (head.has("Lineitem price") and head.has("Lineitem name")):
        return order, None
    try:
        items = [_item(row, order.currency) for row in rows if _is_sold(row)]
        sums = _sums(order, head)
    except BadInput as error:
        return order, f"its lines cannot be read: {str(error).rstrip('.')}"
    # Where exports that overlap were put in one file, an order's rows are there twice.
    for reading in (items, list(dict.fromkeys(items))):
        if paid := prices_of(reading, sums):
            return _with(order, reading, *paid), None
    nets = [item.net_minor for item in items]
    found, total = (
        format_money(n, order.currency) for n in (sum(nets) + sums.shipping, order.total_minor)
    )
    why = f"lines and shipping are {found}, and its discount and tax do not make that {total}"
    return _with(order, items, [Price(net, net, net) for net in nets], sums.shipping), why


def was_edited(rows: list[Row]) -> bool:
    """The export shows only that an edit took a whole line off, and not how many units it had."""
    return any(row.text("Lineitem name") and not _is_sold(row) for row in rows)


def _is_sold(row: Row) -> bool:
    """A line that an edit took off the order stays in the export, with no units."""
    return bool(row.text("Lineitem name")) and not _ZERO.fullmatch(row.text("Lineitem quantity"))


def _item(row: Row, currency: str) -> Item:
    quantity = row.quantity("Lineitem quantity")
    return Item(
        title=as_label(row.text("Lineitem name")),
        sku=as_code(row.text("Lineitem sku")) or None,
        quantity=quantity,
        price_minor=quantity * row.minor("Lineitem price", currency),
        discount_minor=row.minor_if_any("Lineitem discount", currency),
        taxable=row.flag("Lineitem taxable", default=True),
        tax_minor=sum(row.minor_if_any(name, currency) for name in _TAXES if row.peek(name)),
        ships=row.flag("Lineitem requires shipping", default=True),
    )


def _sums(order: Order, head: Row) -> Sums:
    rates = [_RATE.search(head.peek(name)) for name in _TAX_NAMES if head.peek(name)]
    percent = sum(Fraction(rate[1].replace(",", ".")) for rate in rates if rate)
    return Sums(
        total=order.total_minor,
        subtotal=head.minor("Subtotal", order.currency) if head.filled("Subtotal") else None,
        shipping=head.minor_if_any("Shipping", order.currency),
        taxes=head.minor_if_any("Taxes", order.currency),
        discount=head.minor_if_any("Discount Amount", order.currency),
        tax_rate=Fraction(percent if all(rates) else 0, 100),
    )


def _with(order: Order, items: list[Item], prices: list[Price], shipping_minor: int) -> Order:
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
        )
        for line_id, item, price in zip(_line_ids(items), items, prices, strict=True)
    ]
    return order.model_copy(update={"lines": lines, "shipping_minor": shipping_minor})


def _line_ids(items: list[Item]) -> list[str]:
    """The export has none. Unlike a place, a title outlasts a sorted sheet and an edit."""
    titles = (unicodedata.normalize("NFC", item.title) for item in items)
    ids = ["L" + hashlib.sha256(title.encode()).hexdigest()[:6] for title in titles]
    seen: Counter[str] = Counter()
    unit_prices = [item.price_minor // item.quantity for item in items]
    for place in sorted(range(len(items)), key=lambda place: -unit_prices[place]):
        seen[line_id := ids[place]] += 1
        if seen[line_id] > 1:
            ids[place] = f"{line_id}-{seen[line_id]}"
    return ids
