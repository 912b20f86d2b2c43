"""Edits, lines that never ship, closed returns and time zones, in the shop's files."""

import json
from pathlib import Path

import pytest

from refund_agent.core.errors import BadInput
from refund_ops.importers.dates import zone_named
from tests.support.exports import check_texts, shopify, table

SHOP = json.loads((Path(__file__).parents[2] / "examples" / "shop.json").read_text())
WINTER = "2026-12-22 18:30"
ORDER = {"order_id": "1", "customer_id": "c", "status": "paid", "total": "5", "currency": "USD"}


def changed(**changes):
    return SHOP | {name: [SHOP[name][0] | row, *SHOP[name][1:]] for name, row in changes.items()}


def test_edits_and_closed_returns_are_read_and_printed(tmp_path):
    shop = changed(
        orders={"edited_at": "2026-09-18T12:00:00Z"},
        lines={"removed": 1, "ships": False},
        returns={"closed_unpaid": True},
    )
    records = check_texts(tmp_path, json.dumps(shop))["records"]

    assert records["orders"][0]["edited_at"] == "2026-09-18T12:00:00Z"
    assert (records["lines"], records["returns"]) == (shop["lines"], shop["returns"])
    again = check_texts(tmp_path, json.dumps(records))
    assert (again["records"], again["notes"]) == (records, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lines": {"removed": 3}}, "column removed.*more than quantity"),
        ({"lines": {"removed": -1}}, "column removed.*from 0 to"),
        ({"lines": {"ships": "maybe"}}, "column ships"),
        ({"orders": {"time_zone": "IST"}}, "column time_zone.*Asia/Kolkata"),
    ],
)
def test_a_bad_edit_is_refused(tmp_path, change, message):
    with pytest.raises(BadInput, match=message):
        check_texts(tmp_path, json.dumps(changed(**change)))


@pytest.mark.parametrize(
    ("written", "option", "zone"),
    [
        (f"{WINTER}Z", None, None),
        (WINTER, None, None),
        (f"{WINTER} -0800", None, "-08:00"),
        (WINTER, "+05:30", "+05:30"),
        (WINTER, "Asia/Kolkata", "Asia/Kolkata"),
        (f"{WINTER}Z", "Asia/Kolkata", "Asia/Kolkata"),
        (f"{WINTER} -0800", "America/Los_Angeles", "America/Los_Angeles"),
        (f"{WINTER} -0800", "Asia/Kolkata", "-08:00"),
    ],
)
def test_an_order_keeps_the_zone_that_it_came_with(tmp_path, written, option, zone):
    texts = table(ORDER | {"placed_at": written}), shopify(**{"Created at": written})
    orders = check_texts(tmp_path, *texts, zone=option and zone_named(option))["records"]["orders"]
    assert [order.get("time_zone") for order in orders] == [zone, zone]


@pytest.mark.parametrize(
    "row",
    [
        {"shipment_id": "s", "status": "in_transit", "shipped_at": f"{WINTER}-08:00"},
        {"payment_id": "p", "status": "captured", "captured_at": f"{WINTER}-08:00"}
        | {"amount": "5", "currency": "USD"},
    ],
)
def test_an_order_in_utc_takes_the_zone_of_its_other_records(tmp_path, row):
    texts = table(ORDER | {"placed_at": f"{WINTER}Z"}), table(row | {"order_id": "1"})
    assert check_texts(tmp_path, *texts)["records"]["orders"][0]["time_zone"] == "-08:00"
