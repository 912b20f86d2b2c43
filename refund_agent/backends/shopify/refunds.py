"""Paying a grant in Shopify: by `returnProcess` for the units of an open return, so that the return
shows as settled, and otherwise by `refundCreate`."""

import re
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from refund_agent.backends import remote
from refund_agent.backends.shopify import LOCATION_SCOPES, markers, objects, processing, queries
from refund_agent.backends.shopify.api import NAME
from refund_agent.backends.shopify.folding import origins_in
from refund_agent.backends.shopify.orders import Orders
from refund_agent.backends.shopify.scalars import gid_of, minor, money_input, number_of
from refund_agent.core.errors import Code, NotSent, RefundRefused, Refused, ToolError
from refund_agent.core.goods import Count, count_of
from refund_agent.core.grants import Grant, Leg, total_minor
from refund_agent.core.money import format_money, to_major
from refund_agent.core.record import Json
from refund_agent.core.shop import Refund, RefundRequest, made_for

if TYPE_CHECKING:
    from refund_agent.backends import Payer

T = TypeVar("T")
# Shopify's user errors have no codes. An error about the idempotency key does not say whether
# the first send made a refund.
_ABOUT_THE_KEY = re.compile(r"(?i)idempoten|in progress|concurrent|being processed")


class Refunds:
    def __init__(self, orders: Orders) -> None:
        self._orders, self._api = orders, orders.api

    async def prepare(self, grant: Grant) -> "Payer":
        """The first leg that Shopify pays also marks the grant's lines and shipping as refunded.
        If staff pay every leg by hand, the record of the first leg does."""
        first = next((one for one in grant.legs if one.tender == "card"), grant.legs[0])
        pay_first: Payer = self._pay_an_amount
        if grant.units_used and (first.is_to_send or not first.sends):
            order = await self._orders.to_change(grant.customer_id, grant.order_id)
            by_return = await self._by_processing(order, grant, first)
            pay_first = by_return or await self._by_lines(order, grant)
        return lambda leg: (pay_first if leg.key == first.key else self._pay_an_amount)(leg)

    async def create(
        self, request: RefundRequest, goods: Json | None = None, *, as_credit: bool = False
    ) -> Refund:
        try:
            with remote.readable(NAME):
                payment = await self._orders.payment(request.payment_id)
                wanted = refund_input(request, payment, as_credit=as_credit) | (goods or {})
        except ToolError as error:  # nothing but reads have been sent so far
            raise NotSent(
                Code.UNAVAILABLE, str(error), retry_after_seconds=error.retry_after_seconds
            ) from None
        try:
            answer = await self._api.mutate(
                queries.CREATE_REFUND, input=wanted, key=request.intent_id
            )
        except Refused as refused:
            listed = await after_a_send(self.of_order(wanted["orderId"]))
            if _ABOUT_THE_KEY.search(str(refused)) or made_for(request.intent_id, listed):
                raise ToolError(Code.UNAVAILABLE, str(refused)) from None
            raise RefundRefused(str(refused)) from None
        with remote.readable(NAME):
            await after_a_send(self._api.unpage("Refund", answer["refund"]))
            made = made_for(request.intent_id, list(objects.refunds_in(answer["refund"], [])))
        if not made or made.amount_minor != request.amount_minor:
            raise ToolError(Code.UNAVAILABLE, f"{NAME} shows another refund under this key.")
        return made

    async def of_order(self, order_gid: str) -> list[Refund]:
        with remote.readable(NAME):
            return _refunds_of(order) if (order := await self._orders.read(order_gid)) else []

    async def _pay_an_amount(self, leg: Leg, goods: Json | None = None) -> Refund:
        return await self.create(leg.request, goods, as_credit=leg.paid_to == "store_credit")

    async def _by_lines(self, order: Json, grant: Grant) -> "Payer":
        to_stop = count_of([] if grant.stop_by_hand else grant.to_stop)
        lines = await self._stopping(order, to_stop)
        lines += _lines(order, count_of(grant.units_used) - to_stop, "NO_RESTOCK")
        if not grant.has_sent:  # a send may itself change Shopify's prices
            every_line = _lines(order, count_of(grant.units_used), "NO_RESTOCK")
            asked = {"lines": every_line, "shipping": bool(grant.shipping_minor)}
            data = await self._api.read(queries.SUGGESTED, id=order["id"], **asked)
            if not (suggested := data["order"]["suggestedRefund"]):
                raise Refused(f"{NAME} suggests no refund for these items.")
            theirs, most = minor(suggested["amountSet"]), minor(suggested["maximumRefundableSet"])
            _require_our_price(order, grant, theirs, most)
        shipping = {"shipping": {"fullRefund": True}} if grant.shipping_minor else {}
        return partial(self._pay_an_amount, goods={"refundLineItems": lines} | shipping)

    async def _by_processing(self, order: Json, grant: Grant, first: Leg) -> "Payer | None":
        """None unless the grant's units are all in open returns."""
        units = count_of(grant.units_used)
        if grant.reason != "returned" or "write_returns" not in order["scopes"]:
            return None
        if first.sends and processing.has_a_return_of(order, units):
            raise Refused(f"{NAME} takes no key for a return's refund, so it is not sent again.")
        # Staff may refund a return before its parcel has arrived.
        if not (
            inputs := processing.returns_holding(order, units, have_arrived=not grant.asked_by)
        ):
            return None
        theirs, most = grant.shipping_minor, 0
        for one in inputs:
            lines = [
                {"id": row["id"], "quantity": row["quantity"]} for row in one["returnLineItems"]
            ]
            data = await self._api.read(queries.RETURN_OUTCOME, id=one["returnId"], lines=lines)
            if not (outcome := data["return"]["suggestedFinancialOutcome"]):
                raise Refused(f"{NAME} suggests no refund for this return.")
            added_tax = 0 if order["taxesIncluded"] else minor(outcome["totalTax"])
            theirs += abs(minor(outcome["discountedSubtotal"])) + abs(added_tax)
            most = minor(outcome["maximumRefundable"])
        _require_our_price(order, grant, min(theirs, most), most)
        return partial(self._process, order, inputs)

    async def _process(self, order: Json, inputs: list[Json], leg: Leg) -> Refund:
        """The first return carries all the money, so that one leg is one refund. The others are
        closed only once that is paid, and stay open if that fails."""
        first, *others = inputs
        await self._api.mutate(queries.PROCESS_RETURN, input=first | money_for_a_return(leg))
        for other in others:
            with suppress(Refused, ToolError):
                settled = other | {"note": markers.refund_note(leg.request)}
                await self._api.mutate(queries.PROCESS_RETURN, input=settled)

        listed = await after_a_send(self.of_order(order["id"]))
        known = {refund.refund_id for refund in _refunds_of(order)}
        new = [one for one in listed if one.settles_a_return and one.refund_id not in known]
        made = made_for(leg.intent_id, listed) or next(
            (one for one in new if one.amount_minor == leg.amount_minor), None
        )
        if not made:
            raise ToolError(Code.UNAVAILABLE, f"{NAME} processed the return, and shows no refund.")
        return made

    async def _stopping(self, order: Json, units: Count) -> list[Json]:
        """The refund lines that keep these units from shipping. Raises `RefundRefused` if the
        units cannot be stopped."""
        if not units:
            return []
        if not LOCATION_SCOPES & order["scopes"]:
            raise _cannot_stop("the app lacks the scope read_locations")
        lines = _lines(order, units, "CANCEL")
        shown = (await self._api.read(queries.STOPPABLE, id=order["id"], lines=lines))["order"]
        suggested = (shown["suggestedRefund"] or {}).get("refundLineItems", [])
        by_line = {row["lineItem"]["id"]: row for row in suggested}
        for line in lines:
            row, name = by_line.get(line["lineItemId"]), f"line {number_of(line['lineItemId'])}"
            if not row or row["lineItem"]["unfulfilledQuantity"] < line["quantity"]:
                raise _cannot_stop(f"units of {name} have left since the refund was asked for")
            if not row["location"]:
                raise _cannot_stop(f"{NAME} names no location for {name}")
            line["locationId"] = row["location"]["id"]
        return lines


async def after_a_send(read: Awaitable[T]) -> T:
    """A read that was not sent says nothing of the mutation before it, which was."""
    try:
        return await read
    except NotSent as error:
        raise ToolError(Code.UNAVAILABLE, str(error)) from None


def refund_input(request: RefundRequest, payment: Json, *, as_credit: bool) -> Json:
    """The same on every send of one leg. Without a transaction or a method, nothing is paid."""
    order_gid = payment["order"]["id"]
    wanted: Json = {"orderId": order_gid, "currency": request.currency, "notify": False}
    wanted["note"] = markers.refund_note(request, as_credit=as_credit)
    if as_credit:
        return wanted | {"transactions": [], "refundMethods": _as_credit(request)}
    transaction = {
        "orderId": order_gid,
        "parentId": gid_of("OrderTransaction", request.payment_id),
        "kind": "REFUND",
        "gateway": payment["gateway"] or "",
        "amount": to_major(request.amount_minor, request.currency),
    }
    return wanted | {"transactions": [transaction]}


def money_for_a_return(leg: Leg) -> Json:
    as_credit = leg.paid_to == "store_credit"
    transaction = {
        "parentId": gid_of("OrderTransaction", leg.payment_id),
        "transactionAmount": money_input(leg.amount_minor, leg.currency),
    }
    refund: Json = {"orderTransactions": [transaction]}
    if as_credit:
        refund = {"orderTransactions": [], "refundMethods": _as_credit(leg.request)}
    shipping = {"refundShipping": {"fullRefund": True}} if leg.shipping_minor else {}
    note = markers.refund_note(leg.request, as_credit=as_credit)
    return {"note": note, "financialTransfer": {"issueRefund": refund}} | shipping


def _as_credit(request: RefundRequest) -> list[Json]:
    return [{"storeCreditRefund": {"amount": money_input(request.amount_minor, request.currency)}}]


def _lines(order: Json, units: Count, restock_type: str) -> list[Json]:
    """Shopify's lines for these units. Those that were exchanged are now on the exchange's line."""
    origins, left = origins_in(order), units.copy()
    taken: dict[str, int] = {}
    for line in sorted(order["lineItems"], key=lambda line: number_of(line["id"]) in origins):
        line_id = origins.get(number_of(line["id"]), number_of(line["id"]))
        taken[line["id"]] = min(left[line_id], line["refundableQuantity"])
        left[line_id] -= taken[line["id"]]
    if left := +left:
        raise Refused(f"{NAME} has too few units of line {min(left)} that can be refunded.")
    return [
        {"lineItemId": gid, "quantity": quantity, "restockType": restock_type}
        for gid, quantity in taken.items()
        if quantity
    ]


def _require_our_price(order: Json, grant: Grant, theirs: int, most: int) -> None:
    """Shopify's price of the items does not fall with a price drop that we have paid."""
    ours = sum(grant.lines_minor.values()) + grant.shipping_minor
    rounding = sum(item.quantity for item in grant.units_used) + bool(grant.shipping_minor)
    drops = [one for one in _refunds_of(order) if one.reason == "price_drop" and one.counts]
    if ours - rounding <= theirs <= ours + rounding + sum(one.amount_minor for one in drops):
        return
    if theirs >= most and total_minor(grant.legs) - rounding <= theirs < ours:
        return  # it is all that is left of the payments
    figures = [format_money(amount, grant.currency) for amount in (theirs, ours)]
    raise Refused(f"{NAME} prices these items at {figures[0]}, and the agent at {figures[1]}.")


def _refunds_of(order: Json) -> list[Refund]:
    records = objects.records_of(order)
    return records.refunds + records.shop_refunds


def _cannot_stop(why: str) -> RefundRefused:
    return RefundRefused(
        f"The refund is for units that had not shipped, and they cannot be stopped: {why}. "
        f"Stop them and refund them in {NAME}."
    )
