"""One schema reads a shop's rows, whether a program served them or a person wrote them."""

import pytest

from refund_agent.backends.fields import JsonRow
from refund_agent.backends.rows import TABLES, whole_shop
from refund_agent.core.errors import BadInput
from refund_ops.evals.case_shop import shop_rows

WHEN = "2026-09-02T10:00:00Z"
MONEY = {"amount": "90.00", "currency": "INR"}
ITEMS = {"items": [{"line_id": "L1", "quantity": 1}]}
SHOP = {
    "orders": {"order_id": "1", "customer_id": "c", "status": "delivered", "placed_at": WHEN}
    | {"total": "90.00", "shipping": "10.00", "currency": "INR", "note": "Ring twice"},
    "payments": {"payment_id": "p", "order_id": "1", "status": "captured", "captured_at": WHEN}
    | MONEY,
    "refunds": {"refund_id": "r", "payment_id": "p", "status": "failed", "created_at": WHEN}
    | MONEY
    | ITEMS,
    "lines": {"line_id": "L1", "order_id": "1", "title": "Cup", "quantity": 2, "total": "80.00"}
    | {"total_at_least": "70.00", "total_at_most": "85.00", "ships": False},
    "shipments": {"shipment_id": "s", "order_id": "1", "status": "lost", "shipped_at": WHEN}
    | ITEMS,
    "returns": {"return_id": "t", "order_id": "1", "line_id": "L1", "quantity": 1}
    | {"status": "received", "exchange_for": "v"},
    "customers": {"customer_id": "c", "name": "Cara"}
    | {"address": {"line1": "1 Lane", "city": "Leeds", "postal_code": "LS1", "country": "GB"}},
    "variants": {"variant_id": "v", "product_id": "cup", "title": "Cup", "price": "40.00"}
    | {"currency": "INR", "options": {"size": "M"}, "stock": 3},
}


def served(shop):
    return whole_shop({table: [JsonRow(table, shop[table])] for table in TABLES})


def written(shop):
    return shop_rows({table: [row] for table, row in shop.items()})


def changed(table, **columns):
    return SHOP | {table: SHOP[table] | columns}


def test_served_and_written_rows_give_the_same_records():
    assert served(SHOP) == written(SHOP)
    assert served(SHOP).orders[0].lines[0].total_between_minor == (7_000, 8_500)


@pytest.mark.parametrize("read", [served, written])
@pytest.mark.parametrize(
    ("shop", "why"),
    [
        (changed("orders", status="lost"), "status.*must be one of pending"),
        (changed("payments", captured_at=None), "captured_at: a value is needed"),
        (changed("refunds", amount="1.0051"), "amount.*never rounded"),
        (changed("lines", removed=3), "removed is more than quantity"),
        (changed("lines", currency="USD"), "the order's currency is INR"),
        (changed("shipments", items=[]), "name the parcel's items"),
        (changed("returns", line_id="L9"), "order 1 has no line L9"),
        (changed("refunds", payment_id="q"), "the payment_id q is not in this shop"),
    ],
)
def test_every_reader_refuses_the_same_rows(read, shop, why):
    with pytest.raises(BadInput, match=why):
        read(shop)


@pytest.mark.parametrize(
    ("column", "value"),
    [("total", "1,234"), ("placed_at", "2026-09-02T10:00:00"), ("customer_id", {"id": "c_77"})],
)
def test_a_served_value_is_neither_guessed_at_nor_quoted(column, value):
    with pytest.raises(BadInput, match=f"in orders, {column}: ") as raised:
        served(changed("orders", **{column: value}))
    assert str(value) not in str(raised.value)


def test_a_served_order_id_keeps_its_hash_sign():
    shop = {t: row | {"order_id": "#1"} if "order_id" in row else row for t, row in SHOP.items()}
    assert served(shop).orders[0].order_id == "#1"
