"""An older file undoes nothing, and a newer one is taken."""

import json

import pytest

from refund_ops.importers.formats import read_file
from refund_ops.importers.load import check
from refund_ops.importers.rows import Spelling
from tests.support.exports import WHEN, charge, check_texts, printed, shopify, table

AT = f"{WHEN.replace(' ', 'T')}Z"
MONEY = {"amount": "800.00", "currency": "INR"}
ROWS = {
    "orders": {"order_id": "1001", "customer_id": "c", "status": "paid", "placed_at": AT}
    | {"total": "800.00", "currency": "INR"},
    "payments": {"payment_id": "p", "order_id": "1001", "status": "captured", "captured_at": AT}
    | MONEY,
    "refunds": {"refund_id": "r", "payment_id": "p", "status": "processing", "created_at": AT}
    | MONEY,
    "lines": {"line_id": "L1", "order_id": "1001", "title": "Cup", "quantity": 2, "total": "800"},
    "shipments": {"shipment_id": "s", "order_id": "1001", "status": "in_transit", "shipped_at": AT},
    "returns": {"return_id": "b", "order_id": "1001", "line_id": "L1", "quantity": 1}
    | {"status": "requested"},
}


def shop_file(name, change):
    return json.dumps({key: [row | (change if key == name else {})] for key, row in ROWS.items()})


@pytest.mark.parametrize(
    ("name", "yesterday", "today"),
    [
        ("payments", {}, {"disputed": True}),
        ("payments", {}, {"marketplace": True}),
        ("payments", {"status": "pending"}, {}),
        ("payments", {}, {"status": "voided"}),
        ("orders", {}, {"status": "shipped"}),
        ("orders", {}, {"goods_left": True}),
        ("orders", {}, {"status": "cancelled", "cancelled_at": AT}),
        ("orders", {}, {"refunded_amount": "100.00"}),
        ("orders", {}, {"edited_at": AT, "total": "400.00"}),
        ("lines", {}, {"removed": 1}),
        ("refunds", {}, {"status": "failed"}),
        ("refunds", {"status": "failed"}, {"status": "succeeded"}),
        ("refunds", {"amount": "100.00"}, {}),
        ("shipments", {}, {"status": "lost"}),
        ("shipments", {"status": "lost"}, {"status": "delivered", "delivered_at": AT}),
        ("returns", {}, {"status": "received"}),
        ("returns", {"status": "received"}, {"status": "declined"}),
        ("returns", {"status": "received"}, {"status": "received", "closed_unpaid": True}),
    ],
)
def test_yesterdays_row_undoes_nothing_unless_it_is_forced(tmp_path, name, yesterday, today):
    old, new = shop_file(name, yesterday), shop_file(name, today)
    as_of_old, as_of_new = (check_texts(tmp_path, text)["records"] for text in (old, new))
    assert as_of_old != as_of_new

    forward = check_texts(tmp_path, old, new)
    assert (forward["records"], forward["notes"]) == (as_of_new, [])

    backward = check_texts(tmp_path, new, old)
    (note,) = backward["notes"]
    assert backward["records"] == as_of_new
    assert f"{ROWS[name][f'{name[:-1]}_id']}. If the file is right, give --overwrite" in note

    files = [read_file(tmp_path / f"file{number}.txt", Spelling()) for number in range(2)]
    assert printed(check(files, overwrite=True))["records"] == as_of_old


def test_a_row_that_lacks_one_fact_still_brings_another(tmp_path):
    texts = shop_file("payments", {"marketplace": True}), shop_file("payments", {"disputed": True})
    (payment,) = check_texts(tmp_path, *texts)["records"]["payments"]
    assert payment["marketplace"] and payment["disputed"]


@pytest.mark.parametrize("turn", [1, -1])
@pytest.mark.parametrize("shipped_in_export", [False, True])
@pytest.mark.parametrize("cancelled_in_export", [False, True])
def test_goods_that_left_have_left_though_the_order_is_cancelled(
    tmp_path, turn, shipped_in_export, cancelled_in_export
):
    shipped, cancelled = (table(ROWS["orders"] | {"status": s}) for s in ("shipped", "cancelled"))
    if shipped_in_export:
        shipped = shopify(**{"Fulfillment Status": "fulfilled"})
    if cancelled_in_export:
        cancelled = shopify(**{"Cancelled at": AT})
    (order,) = check_texts(tmp_path, *[shipped, cancelled][::turn])["records"]["orders"]
    assert order["goods_left"]


def test_an_export_with_a_later_refund_and_no_dispute_columns_keeps_the_dispute(tmp_path):
    texts = table(charge(**{"Dispute Status": "needs_response"})), table(charge(refunded="100"))
    records = check_texts(tmp_path, shopify(), *texts)["records"]
    assert (records["payments"][0]["disputed"], records["refunds"][0]["amount"]) == (True, "100.00")


def test_an_export_does_not_undo_a_plain_rows_refund(tmp_path):
    plain = table(ROWS["orders"] | {"refunded_amount": "200"})
    (order,) = check_texts(tmp_path, plain, shopify())["records"]["orders"]
    assert order["refunded_amount"] == "200.00"
