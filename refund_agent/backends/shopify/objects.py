"""From Shopify's objects to the shop's records. Pure. Each connection is already a whole list."""

from collections.abc import Iterator
from datetime import datetime

from refund_agent.backends.goods import MAX_NOTE_CHARACTERS, as_code, as_label
from refund_agent.backends.shopify import LOCATION_SCOPES, goods, markers
from refund_agent.backends.shopify.folding import folded
from refund_agent.backends.shopify.goods import FAILED
from refund_agent.backends.shopify.scalars import minor, number_of
from refund_agent.core.customers import Address, Customer
from refund_agent.core.goods import Line, Shipment, items_of
from refund_agent.core.record import Json
from refund_agent.core.shop import (
    ListedOrder,
    Order,
    OrderRecords,
    OrderStatus,
    Payment,
    PaymentStatus,
    Refund,
    RefundStatus,
    customer_key,
)
from refund_agent.core.text import admitted, clip

_CAPTURES = ("SALE", "CAPTURE")
_CREDIT = ("gift_card", "shopify_store_credit")  # as gateways
_HOLDS = ("AUTHORIZATION", "EMV_AUTHORIZATION")


def order_id_of(order: Json) -> str:
    return str(order["name"]).removeprefix("#")


def customer_of(order: Json) -> str:
    """The customer's email address or phone number. An order with neither belongs to nobody."""
    address = ((order["customer"] or {}).get("defaultEmailAddress") or {}).get("emailAddress")
    known = order["email"] or address or order["phone"]
    return customer_key(known.strip()) if known else f"(nobody: {order['id']})"


def account_of(customer: Json | None, customer_id: str) -> Customer | None:
    """None unless the account is this customer's. Staff can attach any account to an order."""
    if not customer:
        return None
    email = (customer["defaultEmailAddress"] or {}).get("emailAddress")
    phone = (customer["defaultPhoneNumber"] or {}).get("phoneNumber")
    if customer_key(customer_id) not in (customer_key(email or ""), phone):
        return None
    name = as_label(f"{customer['firstName'] or ''} {customer['lastName'] or ''}")
    address = address_of(customer["defaultAddress"])
    return Customer(customer_id=customer_id, name=name or None, address=address)


def address_of(address: Json | None) -> Address | None:
    if not (address and address["address1"] and address["countryCodeV2"]):
        return None
    return Address(
        line1=as_code(address["address1"]),
        line2=as_code(address["address2"] or "") or None,
        city=as_code(address["city"] or ""),
        region=as_code(address["province"] or "") or None,
        postal_code=as_code(address["zip"] or ""),
        country=address["countryCodeV2"],
    )


def listed_order(order: Json) -> ListedOrder:
    status: OrderStatus = "paid"
    has_left = order["displayFulfillmentStatus"] == "FULFILLED" or any(
        one["status"] == "SUCCESS" and one["requiresShipping"] for one in order["fulfillments"]
    )
    if order["cancelledAt"] or has_left:
        status = "cancelled" if order["cancelledAt"] else "shipped"
    elif order["displayFinancialStatus"] in ("PENDING", "AUTHORIZED"):
        status = "pending"
    titles = [as_label(line["name"]) for line in order["lineItems"]["nodes"]]
    return ListedOrder(
        **_heading(order),
        status=status,
        first_titles=titles,
        confirmation_number=as_code(order["confirmationNumber"] or "") or None,
    )


def gateway_payments_of(order: Json) -> list[Payment]:
    """Without gift cards and store credit, with which a shop may pay for a replacement itself."""
    credit = {number_of(one["id"]) for one in order["transactions"] if one["gateway"] in _CREDIT}
    return [payment for payment in _payments(order) if payment.payment_id not in credit]


def records_of(as_read: Json) -> OrderRecords:
    order = folded(as_read)
    order_id, with_tax = order_id_of(order), not order["taxesIncluded"]
    payments = list(_payments(order))
    lines = list(goods.lines_of(order_id, order))
    parcels = list(goods.parcels_of(order_id, order))
    refunds = [
        one
        for refund in goods.refunds_without_edits(order)
        for one in refunds_in(refund, order["transactions"])
    ]
    paid = {payment.payment_id for payment in payments}
    outstanding_minor = minor(order["totalOutstandingSet"])
    made = Order(
        **_heading(order),
        status=_status(order, payments, lines, parcels),
        note=clip(admitted(order["note"]), MAX_NOTE_CHARACTERS) if order["note"] else None,
        outstanding_balance_minor=max(0, outstanding_minor),
        shipping_minor=sum(
            minor(one["discountedPriceSet"]) + goods.tax_minor(one) * with_tax
            for one in order["shippingLines"]
        ),
        edited_at=goods.first_removal_at(order),
        address=address_of(order["shippingAddress"]),
        lines=lines,
        shipments=parcels,
        returns=list(goods.returns_of(order_id, order)),
    )
    gift_cards = [one["id"] for one in order["transactions"] if one["gateway"] == "gift_card"]
    return OrderRecords(
        order=made,
        payments=payments,
        refunds=[refund for refund in refunds if refund.payment_id in paid],
        shop_refunds=[refund for refund in refunds if refund.payment_id not in paid],
        paid_back_first=list(map(number_of, gift_cards)),
        unclear_returns=[why for back in order["returns"] if (why := goods.why_unclear(back))],
        in_customers_favour_minor=max(0, -outstanding_minor),
        can_stop_units=bool(LOCATION_SCOPES & order["scopes"]),
        holds_unpaid_exchanges="write_returns" in order["scopes"],
    )


def refunds_in(refund: Json, transactions: list[Json]) -> Iterator[Refund]:
    """One `Refund` for each of a Shopify refund's transactions, since only those move money.

    Whatever it paid another way, or only took off the order, is one more `Refund` with no payment.
    """
    ours, number = markers.on_refund(refund), number_of(refund["id"])
    moved = [one for one in refund["transactions"] if one["kind"] == "REFUND"]
    shared: Json = {
        "currency": refund["totalRefundedSet"]["presentmentMoney"]["currencyCode"],
        "created_at": refund["createdAt"] or refund["processedAt"],
        "reason": ours.reason if ours else None,
        "settles_a_return": bool(refund["return"]),
        "note": clip(admitted(refund["note"]), MAX_NOTE_CHARACTERS)
        if refund["note"] and not ours
        else None,
    }
    items = items_of(goods.units_in(refund["refundLineItems"]))
    if ours and not moved:
        # Without credit, it only settled a further return, and another refund has the money.
        if ours.credit_payment_id:
            yield Refund(
                **shared,
                refund_id=number,
                payment_id=ours.credit_payment_id,
                amount_minor=ours.credit_minor,
                status="succeeded",
                intent_id=ours.intent_id,
                items=items,
                to="store_credit",
            )
        return
    for place, one in enumerate(moved):
        status: RefundStatus = "succeeded" if one["status"] == "SUCCESS" else "processing"
        yield Refund(
            **shared,
            refund_id=f"{number}-{place + 1}" if place else number,
            payment_id=_payment_behind(one, transactions),
            amount_minor=minor(one["amountSet"]),
            status="failed" if one["status"] in FAILED else status,
            intent_id=ours.intent_id if ours else None,
            items=[] if place else items,
        )
    rest = minor(refund["totalRefundedSet"]) - sum(minor(one["amountSet"]) for one in moved)
    if rest > 0 or (items and not moved):
        yield Refund(
            **shared,
            refund_id=f"{number}-0",
            payment_id="",
            amount_minor=max(0, rest),
            status="succeeded",
            items=[] if moved else items,
        )


def _heading(order: Json) -> Json:
    return {
        "order_id": order_id_of(order),
        "customer_id": customer_of(order),
        "total_minor": goods.total_after_edits_minor(order),
        "currency": order["totalPriceSet"]["presentmentMoney"]["currencyCode"],
        "placed_at": order["processedAt"],
        "cancelled_at": order["cancelledAt"],
        "customer": account_of(order["account"], customer_of(order)),
        "time_zone": order["shop"]["ianaTimezone"],
    }


def _status(
    order: Json, payments: list[Payment], lines: list[Line], parcels: list[Shipment]
) -> OrderStatus:
    if order["cancelledAt"]:
        return "cancelled"
    to_ship = sum(line.quantity - line.removed for line in lines if line.ships)
    if not parcels:
        # An order of digital goods alone has reached its customer once it is fulfilled.
        if not to_ship and any(one["status"] == "SUCCESS" for one in order["fulfillments"]):
            return "delivered"
        return "paid" if any(payment.status == "captured" for payment in payments) else "pending"
    arrived = [item for one in parcels if one.status == "delivered" for item in one.items or []]
    return "delivered" if sum(item.quantity for item in arrived) >= to_ship else "shipped"


def _payments(order: Json) -> Iterator[Payment]:
    """A hold or a pending sale gives way to the capture that follows from it."""
    is_disputed = any(dispute["status"] != "WON" for dispute in order["disputes"])
    for one in order["transactions"]:
        after = {t["kind"] for t in _children(one, order["transactions"])}
        is_captured = (
            one["kind"] in _CAPTURES and one["status"] == "SUCCESS" and "VOID" not in after
        )
        if one["kind"] not in (*_CAPTURES, *_HOLDS) or (after & {*_CAPTURES} and not is_captured):
            continue
        status: PaymentStatus = "authorized" if one["kind"] in _HOLDS else "pending"
        if is_captured or one["status"] in FAILED:
            status = "captured" if is_captured else "failed"
        elif "VOID" in after:
            status = "voided"
        yield Payment(
            payment_id=number_of(one["id"]),
            order_id=order_id_of(order),
            amount_minor=minor(one["amountSet"]),
            currency=one["amountSet"]["presentmentMoney"]["currencyCode"],
            status=status,
            captured_at=datetime.fromisoformat(one["processedAt"] or one["createdAt"])
            if is_captured
            else None,
            disputed=is_disputed and is_captured,
            # Shopify reports the refund of a manual payment as a success, though nobody has paid
            # it.
            tender="manual"
            if one["manualPaymentGateway"] and one["gateway"] != "gift_card"
            else "card",
        )


def _children(parent: Json, transactions: list[Json]) -> list[Json]:
    done = [one for one in transactions if one["status"] == "SUCCESS"]
    return [one for one in done if (one["parentTransaction"] or {}).get("id") == parent["id"]]


def _payment_behind(refund: Json, transactions: list[Json]) -> str:
    if not (parent := refund["parentTransaction"]):
        return ""
    captures = [one for one in _children(parent, transactions) if one["kind"] in _CAPTURES]
    is_a_capture = any(
        (one["id"], one["status"]) == (parent["id"], "SUCCESS") and one["kind"] in _CAPTURES
        for one in transactions
    )
    return number_of((captures[0] if captures and not is_a_capture else parent)["id"])
