"""Lines, parcels and returns: from the shop file, plain CSVs, a case's shop and Shopify."""

import json
import random
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

from refund_agent.core.errors import BadInput
from refund_ops.evals.case_shop import shop_rows
from tests.support.exports import WHEN, check_texts, shopify, table

SHOP = json.loads((Path(__file__).parents[2] / "examples" / "shop.json").read_text())
LINE, PARCEL, RETURN = (SHOP[name][0] for name in ("lines", "shipments", "returns"))


@pytest.fixture
def read(tmp_path):
    return partial(check_texts, tmp_path)


def as_csv(*rows):
    columns = dict.fromkeys((key for row in rows for key in row), "")
    return table(*({key: str(value) for key, value in (columns | row).items()} for row in rows))


def test_the_shop_file_gives_its_goods_and_what_is_printed_reads_the_same(read):
    records = read(json.dumps(SHOP))["records"]

    assert (records["lines"], records["returns"]) == (SHOP["lines"], SHOP["returns"])
    assert records["orders"][0]["shipping"] == "50.00"
    times = {"shipped_at": "2026-09-19T09:00:00+05:30", "delivered_at": "2026-09-21T15:20:00+05:30"}
    assert records["shipments"] == [PARCEL | times]
    assert read(json.dumps(records))["records"] == records


def test_plain_csvs_give_the_same_even_before_their_order(read):
    shop = SHOP | {"shipments": [PARCEL | {"items": "L1=2; L2=1"}]}
    texts = [as_csv(*rows) for rows in reversed(shop.values())]
    assert read(*texts)["records"] == read(json.dumps(SHOP))["records"]


def test_a_case_has_the_goods_of_its_shop_and_no_strays():
    (order,) = shop_rows(SHOP).orders
    assert [line.total_minor for line in order.lines] == [50_000, 94_950]
    assert (order.shipping_minor, len(order.shipments), len(order.returns)) == (5_000, 1, 1)
    with pytest.raises(BadInput, match="has no line L9"):
        shop_rows(SHOP | {"returns": [RETURN | {"line_id": "L9"}]})


def test_what_names_no_line_or_order_is_listed_and_a_stray_parcel_still_left(read):
    strays = {
        "lines": [*SHOP["lines"], LINE | {"order_id": "9"}],
        "shipments": [PARCEL | {"items": [{"line_id": "L9", "quantity": 1}]}],
        "returns": [RETURN | {"line_id": "L9"}],
    }
    report = read(json.dumps(SHOP | strays))

    assert [row["kind"] for row in report["not_joined"]] == ["line", "return", "shipment"]
    assert report["records"]["shipments"] == report["records"]["returns"] == []
    assert report["records"]["orders"][0]["goods_left"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        *(("lines", {"quantity": n}, "lines row 1, column quantity") for n in (0, -1, 1.5, "two")),
        ("lines", {"title": " "}, "column title"),
        ("lines", {"total": "1.005"}, "Line L1 of order 2001"),
        ("lines", {"currency": "USD"}, "Line L1 of order 2001"),
        ("shipments", {"items": []}, "name the parcel's items"),
        ("shipments", {"items": "L1"}, "write them like"),
        ("shipments", {"tracking": "9.40011E+21"}, "a spreadsheet has changed"),
        ("returns", {"status": "lost"}, "one of requested, received, declined"),
    ],
)
def test_a_bad_row_of_goods_is_refused(read, name, change, message):
    with pytest.raises(BadInput, match=message):
        read(json.dumps(SHOP | {name: [SHOP[name][0] | change]}))


def export(items, **sums):
    """One order. Each item is a quantity, a price and the line's own discount."""
    head = {"Name": "#1", "Email": "a@example.com", "Financial Status": "paid", "Currency": "USD"}
    head |= {"Created at": WHEN} | {name.replace("_", " "): str(n) for name, n in sums.items()}
    rows = [
        (dict.fromkeys(head, "") | {"Name": "#1"} if place else head)
        | {"Lineitem name": f"Item {place}", "Lineitem quantity": str(quantity)}
        | {"Lineitem price": str(price), "Lineitem discount": str(off)}
        for place, (quantity, price, off) in enumerate(items)
    ]
    return table(*rows)


def paid(report):
    records = report["records"]
    return [line["total"] for line in records["lines"]], records["orders"][0].get("shipping", "0")


TWO = [(2, 10, 0), (1, 20, 0)]
ORDERS = {
    "spare cents of a discount go from the first line": (
        export([(1, 199, 0)] * 3, Discount_Amount=10, Shipping=5, Total=592),
        (["195.66", "195.67", "195.67"], "5.00"),
    ),
    "tax is added after the discount": (
        export([(2, 50, 0)], Subtotal=80, Discount_Amount=20, Taxes=8, Shipping=1, Total=89),
        (["88.00"], "1.00"),
    ),
    "tax is in the prices": (
        export(TWO, Subtotal=40, Taxes="6.67", Shipping=5, Total=45),
        (["20.00", "20.00"], "5.00"),
    ),
    "the discount is off the shipping": (
        export(TWO, Subtotal=40, Discount_Amount=3, Shipping=5, Total=42),
        (["20.00", "20.00"], "2.00"),
    ),
    "a line's own discount stays on it": (
        export([(2, 10, 4), (1, 20, 0)], Subtotal=36, Discount_Amount=4, Shipping=5, Total=41),
        (["16.00", "20.00"], "5.00"),
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_what_was_paid_for_shopifys_lines(read, name):
    text, expected = ORDERS[name]
    assert paid(read(text)) == paid(read(f"{text}\n{text}")) == expected


def test_shopifys_lines_and_shipping_add_up_to_the_last_cent(read):
    dice = random.Random(12)

    def cents(most):
        return Decimal(dice.randint(0, int(most * 100))) / 100

    for _ in range(60):
        items = [(dice.randint(1, 5), 1 + cents(90), cents(1)) for _ in range(dice.randint(1, 5))]
        net = sum(quantity * price - off for quantity, price, off in items)
        discount, tax, shipping = cents(net), cents(20), cents(9)
        total = net - discount + shipping + tax * dice.randint(0, 1)
        sums = {"Subtotal": net - discount, "Discount_Amount": discount, "Taxes": tax}
        lines, carriage = paid(read(export(items, **sums, Shipping=shipping, Total=total)))
        assert (sum(map(Decimal, lines)), Decimal(carriage)) == (total - shipping, shipping)


@pytest.mark.parametrize(
    ("items", "why"), [(TWO, r"lines and shipping are"), ([(1, "free", 0)], "cannot be read")]
)
def test_an_order_whose_lines_are_not_its_total_is_kept_and_named(read, items, why):
    report = read(export(items, Shipping=5, Total=47))

    assert report["records"]["orders"][0]["total"] == "47.00"
    assert [note for note in report["notes"] if "Order 1 (line 2)" in note and why in note]


def test_a_line_keeps_its_id_when_the_export_is_sorted(read):
    header, *rows = export(TWO, Total=40).splitlines()
    first, second = (read("\n".join([header, *turn]))["records"] for turn in (rows, rows[::-1]))
    assert first["lines"] == second["lines"][::-1]


def test_an_order_with_a_phone_and_no_email_is_loaded_under_the_number(read):
    (order,) = read(shopify(Email="", Phone="'+91 98765-43210"))["records"]["orders"]
    assert order["customer_id"] == "+919876543210"


def test_a_line_keeps_its_id_however_its_accents_are_composed(read):
    texts = (export(TWO, Total=40).replace("Item", word) for word in ("Caf\u00e9", "Cafe\u0301"))
    first, second = (read(text)["records"]["lines"][0]["line_id"] for text in texts)
    assert first == second
