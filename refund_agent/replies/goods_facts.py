"""The facts about an order's goods: its parcels, its returns, and what a refund was for."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal

from refund_agent.core.days import shop_day
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.facts import Fact, Value, amount, identifier, titled, told_together
from refund_agent.core.goods import Item, Shipment, count_of, items_of
from refund_agent.core.grants import Leg, grants_of, total_minor
from refund_agent.core.money import to_major
from refund_agent.core.results import LineRow, OrderBooks
from refund_agent.core.terms import Policy
from refund_agent.replies.case_file import SeenOrder
from refund_agent.replies.order_facts import order_fact
from refund_agent.replies.rendering import PLAIN_LINK

# Picking any one of these sentences tells of all of an order's parcels.
PARCELS = (
    "parcel_in_transit", "parcel_sent", "parcel_delivered", "parcel_arrived", "parcel_lost",
    "parcel_not_left", "parcel_ready_to_collect", "parcel_undelivered",
    "order_not_shipped", "order_shipped", "order_delivered",
)  # fmt: skip
RETURNS = ("return_requested", "return_received", "return_declined", "return_awaited", "no_return")
RETURN_TERMS = ("return_until", "return_too_late")
MOST_LINES_PRICED = 10
_HAS_LEFT = ("ready_to_collect", "undelivered")


def goods_facts(seen: SeenOrder, ledger: list[Leg], policy: Policy | None) -> list[Fact]:
    if not (seen.books and seen.order and seen.books_read_at):
        return []
    goods = _GoodsFacts(seen, seen.books, seen.books_read_at, policy.time_zone if policy else None)
    return [
        *goods.removed(),
        *goods.resends(),
        *goods.line_costs(),
        *(goods.shipping_kept() if policy and not policy.return_refunds_shipping else []),
        *told_together(list(goods.parcels()), seen.order_id),
        *told_together(list(goods.returns()), seen.order_id),
        *told_together(list(goods.return_terms(policy)) if policy else [], seen.order_id),
        *(goods.what_returns_would_pay(policy) if policy else []),
        *goods.what_refunds_are_for([leg for leg in ledger if leg.order_id == seen.order_id]),
    ]


def which_item_fact(seen: SeenOrder) -> Fact | None:
    lines = [line for line in seen.books.lines if line.goods] if seen.books else []
    titles = titled([(line.title, 1) for line in lines])
    return order_fact(seen, "which_item", [], items=titles) if lines else None


class _GoodsFacts:
    def __init__(self, seen: SeenOrder, books: OrderBooks, now: datetime, zone: str | None) -> None:
        self._seen = seen
        self._books = books
        self._zone = zone
        self._today = self._day_of(now)
        self._goods = [line for line in books.lines if line.goods]
        self._titles = {line.line_id: line.title for line in books.lines}

    def removed(self) -> Iterator[Fact]:
        """The units that an edit removed. This is always told beside a refund for the edit."""
        lines = [line for line in self._books.lines if line.removed]
        items = [Item(line_id=line.line_id, quantity=line.removed) for line in lines]
        if items:
            fact = self._fact("items_removed", items=self._titled(items))
            is_about_money = self._books.owed_for("edited") or self._has_refunded("edited")
            yield fact.model_copy(update={"always_told": bool(is_about_money)})

    def resends(self) -> Iterator[Fact]:
        if (named := self._titled([*self._books.resends])).items:
            yield self._fact("sent_again", items=named)

    def line_costs(self) -> Iterator[Fact]:
        for line in self._lines_with_a_sure_price() if self._seen.captures else []:
            yield self._about_line("line_cost", line, line.total)

    def what_returns_would_pay(self, policy: Policy) -> Iterator[Fact]:
        """Only for an order that nothing has been taken off, and that can all still be returned."""
        books, sentences = self._books, {fact.sentence for fact in self.return_terms(policy)}
        is_untouched = not (books.refunds or books.open_requests or self._seen.legs_shown)
        has_arrived = all(one.status == "delivered" for one in books.shipments)
        if not (is_untouched and has_arrived) or books.returns or self._not_shipped():
            return
        if "return_until" in sentences and "return_too_late" not in sentences:
            fee = Decimal(to_major(policy.return_fee_minor(books.currency), books.currency))
            for line in self._lines_with_a_sure_price():
                if line.goods and fee < line.total <= books.on_request:
                    yield self._about_line("return_would_pay", line, line.total - fee).optional()

    def shipping_kept(self) -> Iterator[Fact]:
        """That the shipping is not refunded. This is always told when the run refunds a return of
        the whole order."""
        order = self._seen.order
        if not (order and order.shipping and self._books.shipments and self._books.on_request):
            return
        if order.status == "cancelled" or self._books.owed_for("lost"):
            return
        received = [one for one in self._books.returns if one.status == "received"]
        back = count_of(Item(line_id=one.line_id, quantity=one.quantity) for one in received)
        is_all_back = all(back[line.line_id] >= line.goods for line in self._goods)
        fact = self._fact("shipping_kept", amount=amount(order.shipping, order.currency))
        yield fact.model_copy(
            update={"always_told": is_all_back and self._has_refunded("returned")}
        )

    def parcels(self) -> Iterator[Fact]:
        order, books = self._seen.order, self._books
        assert order
        for parcel in sorted(books.shipments, key=lambda one: (one.shipped_at, one.shipment_id)):
            yield from self._parcel(parcel)
        if books.shipments:
            if rest := self._not_shipped() if order.status != "cancelled" else []:
                yield self._fact("rest_not_shipped", date=self._today, items=self._titled(rest))
        elif order.status in ("shipped", "delivered"):
            yield self._fact(f"order_{order.status}", date=self._today)
        # A shop that records no lines may record no shipping either.
        elif self._goods and order.status != "cancelled" and not order.goods_left:
            yield self._fact("order_not_shipped", date=self._today)
            is_kept = books.on_request >= order.total and not self._seen.legs_shown
            if order.status == "paid" and is_kept:
                yield self._fact("order_received_on", date=self._day_of(order.placed_at)).optional()

    def returns(self) -> Iterator[Fact]:
        for status in ("received", "requested", "declined"):
            returns = [one for one in self._books.returns if one.status == status]
            if status == "requested":  # that sentence promises a refund, so skip paid lines
                paid = {line.line_id for line in self._books.lines if line.refunded >= line.goods}
                returns = [one for one in returns if one.line_id not in paid]
            by_sentence: dict[str, list[Item]] = {}
            for one in returns:
                is_for_goods = status == "requested" and not one.is_for_cash
                items = by_sentence.setdefault("awaited" if is_for_goods else status, [])
                items.append(Item(line_id=one.line_id, quantity=one.quantity))
            for name, items in by_sentence.items():
                if (named := self._titled(items)).items:
                    yield self._fact(f"return_{name}", date=self._today, items=named)
        if self._books.lines and self._books.shipments and not self._books.returns:
            yield self._fact("no_return", date=self._today)

    def return_terms(self, policy: Policy) -> Iterator[Fact]:
        if policy.window_from != "delivery" or not self._books.on_request:
            return
        delivered = [one.delivered_at for one in self._books.shipments if one.status == "delivered"]
        days = sorted({self._day_of(when) for when in delivered if when})
        for day in days:
            last = day + timedelta(days=policy.window_days)
            sentence = "return_until" if self._today <= last else "return_too_late"
            yield self._fact(sentence, delivered=day, date=last)
        in_time = days and self._today <= days[-1] + timedelta(days=policy.window_days)
        if in_time and (fee := policy.return_fee_minor(self._books.currency)):
            yield self._fact("return_fee", amount=self._amount(fee))

    def what_refunds_are_for(self, legs: list[Leg]) -> Iterator[Fact]:
        for grant in grants_of([leg for leg in legs if leg.intent_id in self._seen.legs_shown]):
            named = self._titled(grant.items)
            if not (named.items and all(leg.state in HOLDS_MONEY for leg in grant.legs)):
                continue
            whole = self._amount(total_minor(grant.legs))
            sentence = "credit_items" if grant.paid_to == "store_credit" else "refund_items"
            sentence = "refund_price_drop" if grant.reason == "price_drop" else sentence
            lead = self._fact(sentence, amount=whole, items=named)
            parts = {
                "refund_shipping": grant.shipping_minor,
                "refund_less_fee": grant.fee_minor,
                "refund_less_earlier": grant.offset_minor,
            }
            parts = parts if total_minor(grant.legs) == grant.price_minor else {}
            rest = [self._fact(name, amount=self._amount(n)) for name, n in parts.items() if n]
            for fact in told_together([lead, *rest], grant.grant_id):
                yield fact.model_copy(update={"always_told": True, "evidence": [grant.call_id]})

    def _parcel(self, parcel: Shipment) -> Iterator[Fact]:
        if parcel.status == "delivered" and parcel.delivered_at:
            yield self._fact("parcel_delivered", date=self._day_of(parcel.delivered_at))
        elif parcel.status == "in_transit" and parcel.stage:
            yield self._fact(f"parcel_{parcel.stage}", date=self._today)
        else:
            state: str = "arrived" if parcel.status == "delivered" else parcel.status
            state = "sent" if parcel.untracked else state
            yield self._fact(
                f"parcel_{state}", sent=self._day_of(parcel.shipped_at), date=self._today
            )
        if (parcel.delivered_at and parcel.status == "delivered") or parcel.stage in _HAS_LEFT:
            yield self._fact("parcel_left_on", sent=self._day_of(parcel.shipped_at)).optional()
        is_one_of_several = len(self._books.shipments) > 1 or self._not_shipped()
        if is_one_of_several and (named := self._titled(parcel.items or [])).items:
            yield self._fact("parcel_contents", items=named)
        if parcel.status == "lost":
            return
        known: dict[str, Value] = {}
        if parcel.carrier:
            known["carrier"] = Value(kind="text", text=parcel.carrier)
        if parcel.tracking:
            known["tracking"] = identifier(parcel.tracking)
        if known:
            yield self._fact("_".join(["parcel", *known]), **known)
        if parcel.status == "in_transit" and PLAIN_LINK.fullmatch(parcel.tracking_url or ""):
            yield self._fact("parcel_link", link=Value(kind="link", text=parcel.tracking_url or ""))

    def _lines_with_a_sure_price(self) -> list[LineRow]:
        if self._seen.doubts:
            return []
        lines = [one for one in self._books.lines if not one.removed and one.total_at_least is None]
        return [line for line in lines if line.total][:MOST_LINES_PRICED]

    def _about_line(self, sentence: str, line: LineRow, major: Decimal) -> Fact:
        items, figure = titled([(line.title, line.quantity)]), amount(major, self._books.currency)
        fact = self._fact(sentence, items=items, amount=figure)
        return fact.model_copy(update={"id": f"{fact.id}:{line.line_id}"})

    def _not_shipped(self) -> list[Item]:
        if not all(parcel.items for parcel in self._books.shipments):
            return []
        sent = count_of(item for parcel in self._books.shipments for item in parcel.items or [])
        # A unit that was refunded may never be sent.
        wanted = [line for line in self._goods if line.refunded < line.goods]
        ordered = count_of(Item(line_id=line.line_id, quantity=line.goods) for line in wanted)
        return items_of(ordered - sent)

    def _has_refunded(self, reason: str) -> bool:
        legs = [leg for _, leg in self._seen.legs_shown.values()]
        return any(leg.reason == reason and leg.state in HOLDS_MONEY for leg in legs)

    def _day_of(self, moment: datetime) -> date:
        assert self._seen.order
        return shop_day(moment, self._zone, self._seen.order.time_zone)

    def _titled(self, items: list[Item]) -> Value:
        """The items by their titles. Lines that the order does not have are left out."""
        counted = count_of(items)
        return titled([(self._titles[key], n) for key, n in counted.items() if key in self._titles])

    def _amount(self, minor: int) -> Value:
        return amount(to_major(minor, self._books.currency), self._books.currency)

    def _fact(self, sentence: str, **values: Value | date) -> Fact:
        return order_fact(self._seen, sentence, self._seen.calls("books"), "", False, **values)
