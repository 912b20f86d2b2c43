"""What was paid for each line of a Shopify order. The export gives only prices and sums."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class SoldLine:
    title: str
    sku: str | None
    quantity: int
    price_minor: int  # of all its units
    discount_minor: int  # the line's own discount, without its share of the order's
    taxable: bool
    tax_minor: int
    ships: bool

    @property
    def net_minor(self) -> int:
        return max(0, self.price_minor - self.discount_minor)


@dataclass(frozen=True)
class OrderSums:
    """The order's own figures, in minor units."""

    total: int
    subtotal: int | None
    shipping: int
    taxes: int
    discount: int
    tax_rate: Fraction  # all the rates that its taxes are named with, or 0


@dataclass(frozen=True)
class Price:
    """Our share-out for one line, and the least and the most that any share-out gives it."""

    paid_minor: int
    least_minor: int
    most_minor: int

    @property
    def between_minor(self) -> tuple[int, int] | None:
        return (self.least_minor, self.most_minor) if self.least_minor < self.most_minor else None


@dataclass(frozen=True)
class _Reading:
    """One way in which the sums make the order's total, in minor units."""

    off_goods: int
    added_tax: int
    shipping: int


def prices_of(items: list[SoldLine], sums: OrderSums) -> tuple[list[Price], int] | None:
    """Each line's price, and the shipping. None if no reading of the sums gives the total."""
    net = sum(item.net_minor for item in items)
    readings = list(_readings(items, sums)) if items else []
    readings = [one for one in readings if net - one.off_goods == sums.subtotal] or readings
    if not readings:
        return None
    by_reading = [_priced(items, reading, sums.tax_rate) for reading in readings]
    prices = [
        Price(
            ways[0].paid_minor,
            min(way.least_minor for way in ways),
            max(way.most_minor for way in ways),
        )
        for ways in zip(*by_reading, strict=True)
    ]
    return prices, sums.total - sum(price.paid_minor for price in prices)


def _readings(items: list[SoldLine], sums: OrderSums) -> Iterator[_Reading]:
    """The export does not say whether its tax is in its prices, whether its discount came off the
    goods or the shipping, or whether that discount includes the lines' own."""
    net = sum(item.net_minor for item in items)
    discounts = (sums.discount, sums.discount - sum(item.discount_minor for item in items), 0)
    subtotals = [] if sums.subtotal is None else [sums.subtotal]
    for goods in dict.fromkeys((*subtotals, *(net - off for off in discounts))):
        for added_tax in dict.fromkeys((sums.taxes, 0)):
            shipping = sums.total - goods - added_tax
            taken_off = (net - goods) + (sums.shipping - shipping)
            if 0 <= goods <= net and 0 <= shipping <= sums.shipping and taken_off in discounts:
                yield _Reading(net - goods, added_tax, shipping)


def _priced(items: list[SoldLine], reading: _Reading, tax_rate: Fraction) -> list[Price]:
    nets = [item.net_minor for item in items]
    discounts, goods = _shares(reading.off_goods, nets), sum(nets) - reading.off_goods
    # The discount may have been for this line alone, or for all the others.
    untaxed = [
        Price(net - off, max(0, net - reading.off_goods), min(net, goods))
        for net, off in zip(nets, discounts, strict=True)
    ]
    taxes = _taxes(items, untaxed, reading, tax_rate)
    return [
        Price(
            price.paid_minor + tax.paid_minor,
            price.least_minor + tax.least_minor,
            price.most_minor + tax.most_minor,
        )
        for price, tax in zip(untaxed, taxes, strict=True)
    ]


def _taxes(
    items: list[SoldLine], untaxed: list[Price], reading: _Reading, rate: Fraction
) -> list[Price]:
    """Each line's added tax. What the lines do not take is the tax on the shipping."""
    tax, own = reading.added_tax, [item.tax_minor for item in items]
    # Tax that is on one row alone, or repeated on every row, is the whole order's.
    if sum(map(bool, own)) > 1 and (sum(own) == tax or (sum(own) < tax and reading.shipping)):
        return [Price(amount, amount, amount) for amount in own]

    bases = [price.paid_minor * item.taxable for item, price in zip(items, untaxed, strict=True)]
    bases = bases if any(bases) else [price.paid_minor for price in untaxed]
    # No line is taxed above the named rates. So if they give all of the tax, each line paid them.
    rounding = len(items) + 1
    for on_shipping in (0, round(reading.shipping * rate)):
        if rate and on_shipping <= tax and abs(sum(bases) * rate + on_shipping - tax) <= rounding:
            shares = _shares(tax - on_shipping, bases)
            return [_at_rate(share, price) for share, price in zip(shares, untaxed, strict=True)]

    is_shared = sum(map(bool, bases)) > 1
    return [
        Price(share, 0, tax) if is_shared and base else Price(share, share, share)
        for share, base in zip(_shares(tax, bases), bases, strict=True)
    ]


def _at_rate(tax_minor: int, untaxed: Price) -> Price:
    """A line's tax, which goes up and down with its price."""
    rate = Fraction(tax_minor, untaxed.paid_minor or 1)
    return Price(tax_minor, round(untaxed.least_minor * rate), round(untaxed.most_minor * rate))


def _shares(amount: int, weights: list[int]) -> list[int]:
    """Share an amount by weight. As in Shopify, spare minor units go one each to the first
    lines."""
    weights = weights if any(weights) else [1] * len(weights)
    whole = sum(weights)
    shares = [amount * weight // whole for weight in weights]
    for place in [place for place, weight in enumerate(weights) if weight][: amount - sum(shares)]:
        shares[place] += 1
    return shares
