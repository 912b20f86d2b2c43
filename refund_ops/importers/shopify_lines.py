"""What was paid for each line of a Shopify order. The export gives only prices and sums."""

import hashlib
import unicodedata
from collections import Counter
from dataclasses import dataclass

from refund_agent.backends.goods import as_code, as_label
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Line
from refund_agent.core.money import format_money
from refund_agent.core.shop import Order
from refund_ops.importers.rows import Row

_TAXES = tuple(f"Tax {number} Value" for number in range(1, 6))
AMOUNTS = ("Subtotal", "Shipping", "Taxes", "Discount Amount", "Lineitem price")
COLUMNS = (
    *AMOUNTS,
    *_TAXES,
    "Lineitem discount",
    "Lineitem sku",
    "Lineitem taxable",
    "Lineitem requires shipping",
)


@dataclass(frozen=True)
class _Item:
    title: str
    sku: str | None
    quantity: int
    price_minor: int  # of all its units
    discount_minor: int  # its own, apart from the order's
    taxable: bool
    tax_minor: int
    ships: bool

    @property
    def net_minor(self) -> int:
        return max(0, self.price_minor - self.discount_minor)


def with_lines(order: Order, head: Row, rows: list[Row]) -> tuple[Order, str | None]:
    """The order with its lines and shipping, and why they are not its total, if they are not."""
    if not (head.has("Lineitem price") and head.has("Lineitem name")):
        return order, None
    try:
        items = [_item(row, order.currency) for row in rows if _is_sold(row)]
        # Where exports that overlap were put in one file, an order's rows are there twice.
        for reading in (items, list(dict.fromkeys(items))):
            if paid := _paid(order, head, reading):
                return _with(order, reading, *paid), None
        shipping = head.minor_if_any("Shipping", order.currency)
    except BadInput as error:
        return order, f"its lines cannot be read: {str(error).rstrip('.')}"
    totals = [item.net_minor for item in items]
    found, total = (
        format_money(n, order.currency) for n in (sum(totals) + shipping, order.total_minor)
    )
    why = f"lines and shipping are {found}, and its discount and tax do not make that {total}"
    return _with(order, items, totals, shipping), why


def was_edited(rows: list[Row]) -> bool:
    """The export shows only that an edit took a whole line off, and not how many units it had."""
    return any(row.text("Lineitem name") and not _is_sold(row) for row in rows)


def _is_sold(row: Row) -> bool:
    """A line that an edit took off the order stays in the export, with no units."""
    return bool(row.text("Lineitem name")) and row.text("Lineitem quantity") != "0"


def _item(row: Row, currency: str) -> _Item:
    quantity = row.quantity("Lineitem quantity")
    return _Item(
        title=as_label(row.text("Lineitem name")),
        sku=as_code(row.text("Lineitem sku")) or None,
        quantity=quantity,
        price_minor=quantity * row.minor("Lineitem price", currency),
        discount_minor=row.minor_if_any("Lineitem discount", currency),
        taxable=row.flag("Lineitem taxable", default=True),
        tax_minor=sum(row.minor_if_any(name, currency) for name in _TAXES if row.peek(name)),
        ships=row.flag("Lineitem requires shipping", default=True),
    )


def _paid(order: Order, head: Row, items: list[_Item]) -> tuple[list[int], int] | None:
    """Each line's total and the shipping, by the first reading that gives the order's total.

    The export does not say whether its tax is in its prices, whether its discount came off the
    goods or the shipping, or whether that discount includes the lines' own.
    """
    shipping, taxes, discount = (
        head.minor_if_any(name, order.currency) for name in ("Shipping", "Taxes", "Discount Amount")
    )
    net = sum(item.net_minor for item in items)
    discounts = (discount, discount - sum(item.discount_minor for item in items), 0)
    subtotals = [head.minor("Subtotal", order.currency)] if head.filled("Subtotal") else []
    for goods in (*subtotals, *(net - off for off in discounts)) if items else ():
        for added_tax in (taxes, 0):
            carriage = order.total_minor - goods - added_tax
            taken_off = (net - goods) + (shipping - carriage)
            if 0 <= goods <= net and 0 <= carriage <= shipping and taken_off in discounts:
                return _spread(items, net - goods, added_tax), carriage
    return None


def _spread(items: list[_Item], discount: int, tax: int) -> list[int]:
    nets = [item.net_minor for item in items]
    nets = [net - off for net, off in zip(nets, _shares(discount, nets), strict=True)]
    weights = [item.tax_minor for item in items]
    # Tax on one row alone, or repeated on each, is the order's and says nothing of its lines.
    if sum(map(bool, weights)) < 2 or sum(weights) > tax:
        weights = [net * item.taxable for net, item in zip(nets, items, strict=True)]
    shares = _shares(tax, weights if any(weights) else nets)
    return [net + share for net, share in zip(nets, shares, strict=True)]


def _shares(amount: int, weights: list[int]) -> list[int]:
    """In proportion. Spare minor units go singly from the first line, as Shopify's do."""
    weights = weights if any(weights) else [1] * len(weights)
    whole = sum(weights)
    shares = [amount * weight // whole for weight in weights]
    for place in [place for place, weight in enumerate(weights) if weight][: amount - sum(shares)]:
        shares[place] += 1
    return shares


def _with(order: Order, items: list[_Item], totals: list[int], shipping_minor: int) -> Order:
    lines = [
        Line(
            line_id=line_id,
            order_id=order.order_id,
            title=item.title,
            sku=item.sku,
            quantity=item.quantity,
            total_minor=total,
            ships=item.ships,
        )
        for line_id, item, total in zip(_line_ids(items), items, totals, strict=True)
    ]
    return order.model_copy(update={"lines": lines, "shipping_minor": shipping_minor})


def _line_ids(items: list[_Item]) -> list[str]:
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
