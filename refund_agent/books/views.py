"""An order's records and books, as the typed results that look-ups and the gate return."""

from decimal import Decimal

from refund_agent.books.balance import Books, balance
from refund_agent.books.changed import added_minor
from refund_agent.core.goods import Resend, Variant, items_of
from refund_agent.core.grants import Doubt
from refund_agent.core.money import to_major
from refund_agent.core.results import (
    Charges,
    DoubtRow,
    LegRow,
    LineRow,
    OrderBooks,
    OrderRow,
    PaymentRow,
    Refundable,
    RefundRow,
    VariantRow,
)
from refund_agent.core.shop import Order, OrderRecords

TITLES_SHOWN = 4
TITLE_CHARACTERS = 40
VARIANTS_SHOWN = 20
DESCRIPTION_CHARACTERS = 300


def order_row(order: Order) -> OrderRow:
    return OrderRow(**order.row())


def history_row(order: Order) -> OrderRow:
    """An order with a few of its titles, because a ticket may name the goods and not the order."""
    titles = [title[:TITLE_CHARACTERS] for title in order.titles[:TITLES_SHOWN]]
    return order_row(order.model_copy(update={"address": None})).with_any(titles=titles)


def line_rows(books: Books) -> list[LineRow]:
    """Each line says how many of its units are refunded, or reserved to be."""
    order, refunded = books.records.order, books.units.refunded()
    return [
        LineRow(**line.row(order.currency), refunded=refunded[line.line_id]) for line in order.lines
    ]


def variant_row(variant: Variant, *, described: bool = False) -> VariantRow:
    row = VariantRow(**{k: v for k, v in variant.row().items() if k not in ("sku", "description")})
    return row.with_any(
        description=described and (variant.description or "")[:DESCRIPTION_CHARACTERS]
    )


def with_variants(books: OrderBooks, variants: list[Variant]) -> OrderBooks:
    """Add the versions of the order's products, as many as are worth the model's reading. Those
    that were bought come first, and those that are sold out last."""
    bought = {line.variant_id for line in books.lines}
    ranked = sorted(variants, key=lambda one: (one.variant_id not in bought, one.stock == 0))
    shown = {one.variant_id for one in ranked[:VARIANTS_SHOWN]}
    rows = [variant_row(one) for one in variants if one.variant_id in shown]
    return books.with_any(variants=rows, variants_left_out=len(variants) - len(rows))


def doubt_rows(doubts: list[Doubt]) -> list[DoubtRow]:
    return [DoubtRow(code=one.code, detail=one.detail, hand_over=one.hand_over) for one in doubts]


def charges_view(records: OrderRecords) -> Charges:
    """An order's payments, from records whose refunds were not read."""
    # Without the refunds nothing shows which units are still owed, so the goods are left out, and
    # with them all that a policy prices. An edited order keeps its lines, which explain its total.
    lines = records.order.lines if records.order.removed_minor else []
    order = records.order.model_copy(
        update={"refunded_amount_minor": 0, "lines": lines, "returns": []}
    )
    books = balance(records.model_copy(update={"order": order, "refunds": []}), [], None)
    return Charges(
        order_id=order.order_id,
        currency=order.currency,
        captured_total=_major(books.captured, order),
        unrecorded_payments_search="done" if records.searched else "not_possible",
        payments=_payment_rows(records),
    ).with_any(
        owed_unless_refunded=_major(books.proved_owed, order), doubts=doubt_rows(books.doubts)
    )


def books_view(books: Books) -> OrderBooks:
    """An order's refunds, with the sums, so that a decider has no arithmetic to get wrong."""
    order, changes, resends = books.records.order, books.records.changes, books.units.resends
    return OrderBooks(
        order_id=order.order_id,
        currency=order.currency,
        owed={reason: _major(owed, order) for reason, owed in books.owed.items()},
        refundable=[
            Refundable(payment_id=payment_id, amount=_major(left, order))
            for payment_id, left in books.left.items()
        ],
        open_requests=[LegRow(**leg.row()) for leg in books.unlisted],
        refunds=[RefundRow(**refund.row()) for refund in books.records.refunds],
    ).with_any(
        lines=line_rows(books),
        shipments=order.shipments,
        returns=order.returns,
        resends=[Resend(**swap.model_dump(include={*Resend.model_fields})) for swap in resends],
        balance_due=_major(books.balance_due, order),
        added_by_changes=_major(added_minor(changes), order),
        credit_due_for=items_of(books.units.credit_due),
        exchanges_due=list(books.exchanges_due()),
        doubts=doubt_rows(books.doubts),
    )


def whole_view(books: Books, gateway: str) -> OrderBooks:
    """All of an order in one look-up. What a customer could ask for is not called owed here."""
    view = books_view(books)
    owed = dict(view.owed)
    on_request = owed.pop("customer_request")
    return view.model_copy(
        update={
            "owed": owed,
            "refundable_on_request": on_request,
            "order": order_row(books.records.order),
            "payments": _payment_rows(books.records),
            "gateway": gateway,
        }
    )


def _payment_rows(records: OrderRecords) -> list[PaymentRow]:
    return [PaymentRow(**payment.row()) for payment in records.payments]


def _major(amount_minor: int, order: Order) -> Decimal:
    return Decimal(to_major(amount_minor, order.currency))
