"""The price of another version of the same product, for a swap or an exchange. Pure."""

from collections import Counter
from collections.abc import Iterator, Sequence

from refund_agent.changes.order.plan import HandOver, Situation
from refund_agent.core.arguments import ItemArguments
from refund_agent.core.changes import Swap
from refund_agent.core.errors import ActionRefused, Refused
from refund_agent.core.facts import Fact, titled
from refund_agent.core.goods import Item, Variant


def counted(wanted: Sequence[tuple[ItemArguments, str | None]]) -> list[Swap]:
    """Each item with the variant that it is to become, if any. Like items are counted together."""
    units: Counter[tuple[str, str | None]] = Counter()
    for item, variant_id in wanted:
        units[item.line_id, variant_id] += item.quantity
    return [Swap(line_id=key, variant_id=new, quantity=n) for (key, new), n in units.items()]


def priced(now: Situation, wanted: Sequence[tuple[ItemArguments, str | None]]) -> list[Swap]:
    swaps = [_swap(now, one.line_id, one.variant_id, one.quantity) for one in counted(wanted)]
    now.require_stock(swaps)
    return [_at_the_shops_price(now, swap) if swap.variant_id else swap for swap in swaps]


def quoted(now: Situation, swap: Swap) -> int | None:
    """What the shop says that these units add to the total, if the shop prices changes."""
    if isinstance(now.quote, Refused):
        raise HandOver(f"The shop would not make that change. {now.quote}")
    return now.quote[swap.line_id, swap.variant_id] if now.quote else None


def reasons_about_the_price(now: Situation, swaps: Sequence[Swap]) -> Iterator[str]:
    """After a discount, a tax or a change of price, the catalogue's difference may not be fair."""
    for swap in swaps:
        if not swap.variant_id:
            continue
        listed, line = _bought(now, swap.line_id).price_minor, now.books.units.lines[swap.line_id]
        paid = now.books.units.paid_for(swap.line_id, swap.quantity)
        is_in_doubt = swap.unit_price_minor != listed and paid != listed * swap.quantity
        if now.quote:  # the shop's price stands, unless it would pay out a price drop
            is_in_doubt = listed * line.quantity < line.total_minor - line.added_tax_minor
        if is_in_doubt:
            yield (
                f"{now.in_words(swap)} cost {now.books.format(paid)}, and the catalogue asks "
                f"{now.books.format(listed * swap.quantity)}, so the difference may not be right."
            )


def facts_of_swaps(now: Situation, sentence: str, swaps: Sequence[Swap]) -> list[Fact]:
    return [
        now.fact(
            sentence,
            items=titled([(now.books.units.lines[swap.line_id].title, swap.quantity)]),
            new=titled([(swap.title or "", swap.quantity)]),
        )
        for swap in swaps
        if swap.variant_id
    ]


def new_goods(swaps: Sequence[Swap]) -> list[str]:
    """For a card."""
    return [f"{swap.quantity} × {swap.title}" for swap in swaps if swap.variant_id]


def _swap(now: Situation, line_id: str, variant_id: str | None, units: int) -> Swap:
    if not variant_id:
        return Swap(line_id=line_id, quantity=units)
    old, new = _bought(now, line_id), now.variants.get(variant_id)
    if not new or new.product_id != old.product_id:
        facts = now.facts("no_such_version", [Item(line_id=line_id, quantity=1)])
        raise ActionRefused(f"That is no variant of the product on line {line_id}.", facts=facts)
    if {old.currency, new.currency} != {now.order.currency}:
        raise HandOver(f"The catalogue has no price in {now.order.currency} for that product.")
    line = now.books.units.lines[line_id]
    paid_each = min(
        now.books.units.paid_for(line_id, units) // units, line.total_minor // line.quantity
    )
    return Swap(
        line_id=line_id,
        quantity=units,
        variant_id=variant_id,
        title=new.name,
        unit_price_minor=new.price_minor,
        difference_minor=max(new.price_minor - old.price_minor, -paid_each),
    )


def _at_the_shops_price(now: Situation, swap: Swap) -> Swap:
    if (adds_minor := quoted(now, swap)) is None:
        return swap
    if -adds_minor > now.books.units.paid_for(swap.line_id, swap.quantity):
        raise HandOver(f"The shop would give back more for line {swap.line_id} than was paid.")
    each, odd = divmod(adds_minor, swap.quantity)
    return swap.model_copy(update={"difference_minor": each, "odd_minor": odd})


def _bought(now: Situation, line_id: str) -> Variant:
    units = now.books.units
    if units.sent_again[line_id]:
        raise HandOver(f"Line {line_id} was sent again before, so a person has to price this.")
    if not (variant := now.variants.get(units.lines[line_id].variant_id or "")):
        raise HandOver(f"The catalogue lacks the product on line {line_id}, so nothing prices it.")
    return variant
