"""Where a line's price in Shopify's export is certain, and where it is our estimate."""

import json

import pytest

from refund_ops.importers.formats import read_file
from refund_ops.importers.rows import Spelling
from refund_ops.importers.sources import Sale
from tests.support.exports import WHEN, check_texts, table

COAT, SCARF = {"Lineitem price": "2000"}, {"Lineitem price": "600"}


def sale(folder, *items, **sums):
    head = {"Name": "#1", "Email": "a@example.com", "Financial Status": "paid", "Currency": "JPY"}
    head |= {"Created at": WHEN} | {name.replace("_", " "): str(n) for name, n in sums.items()}
    rows = [
        ({"Name": "#1"} if place else head)
        | {"Lineitem name": f"Item {place}", "Lineitem quantity": "1"}
        | item
        for place, item in enumerate(items)
    ]
    empty = {column: "" for row in rows for column in row}
    (path := folder / "orders.csv").write_text(table(*(empty | row for row in rows)))
    ((_, _, body),) = read_file(path, Spelling()).entries
    return Sale.model_validate_json(body)


ORDERS = {
    "a discount may be for one line alone": (
        [COAT, SCARF],
        {"Subtotal": 2100, "Discount_Amount": 500, "Total": 2100},
        [(1615, (1500, 2000)), (485, (100, 600))],
    ),
    "no discount": ([COAT, SCARF], {"Total": 2600}, [(2000, None), (600, None)]),
    "one line": ([COAT], {"Discount_Amount": 500, "Taxes": 90, "Total": 1590}, [(1590, None)]),
    "the line gives its own discount": (
        [COAT | {"Lineitem discount": "500"}, SCARF],
        {"Subtotal": 2100, "Discount_Amount": 500, "Total": 2100},
        [(1500, None), (600, None)],
    ),
    "the discount is off the shipping": (
        [COAT, SCARF],
        {"Subtotal": 2600, "Shipping": 80, "Discount_Amount": 80, "Total": 2600},
        [(2000, None), (600, None)],
    ),
    "with no subtotal, it may be off the goods or the shipping": (
        [COAT],
        {"Shipping": 80, "Discount_Amount": 80, "Total": 2000},
        [(1920, (1920, 2000))],
    ),
    "tax is in the prices": (
        [COAT, SCARF],
        {"Taxes": 300, "Total": 2600},
        [(2000, None), (600, None)],
    ),
    "added tax may be at several rates": (
        [COAT, SCARF],
        {"Taxes": 130, "Total": 2730},
        [(2100, (2000, 2130)), (630, (600, 730))],
    ),
    "the named rates give all of the tax": (
        [COAT, SCARF],
        {"Taxes": 130, "Tax_1_Name": "CGST 2.5%", "Tax_2_Name": "SGST 2.5%", "Total": 2730},
        [(2100, None), (630, None)],
    ),
    "the named rate does not": (
        [COAT, SCARF],
        {"Taxes": 130, "Tax_1_Name": "VAT 6.5%", "Total": 2730},
        [(2100, (2000, 2130)), (630, (600, 730))],
    ),
    "the shipping keeps its own tax": (
        [COAT, SCARF],
        {"Shipping": 200, "Taxes": 140, "Tax_1_Name": "VAT 5%", "Total": 2940},
        [(2100, None), (630, None)],
    ),
    "each line gives its tax": (
        [COAT | {"Tax 1 Value": "240"}, SCARF | {"Tax 1 Value": "30"}],
        {"Taxes": 270, "Total": 2870},
        [(2240, None), (630, None)],
    ),
    "one line is taxable": (
        [COAT, SCARF | {"Lineitem taxable": "false"}],
        {"Taxes": 100, "Total": 2700},
        [(2100, None), (600, None)],
    ),
    "tax follows an uncertain discount": (
        [COAT, SCARF],
        {"Discount_Amount": 1300, "Taxes": 130, "Tax_1_Name": "VAT 10%", "Total": 1430},
        [(1100, (770, 1430)), (330, (0, 660))],
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_price_is_an_estimate_only_where_another_fits(tmp_path, name):
    items, sums, expected = ORDERS[name]
    order = sale(tmp_path, *items, **sums).order
    assert [(line.total_minor, line.total_between_minor) for line in order.lines] == expected
    assert sum(line.total_minor for line in order.lines) + order.shipping_minor == sums["Total"]


def test_an_estimate_stays_one_when_it_is_printed_and_imported_elsewhere(tmp_path):
    sale(tmp_path, COAT, SCARF, Discount_Amount=500, Total=2100)
    printed = check_texts(tmp_path, (tmp_path / "orders.csv").read_text())["records"]
    lines = check_texts(tmp_path, json.dumps(printed))["records"]["lines"]
    bounds = {(line["total_at_least"], line["total_at_most"]) for line in lines}
    assert bounds == {("1500", "2000"), ("100", "600")}


def test_a_line_that_requires_no_shipping_never_ships(tmp_path):
    tip = SCARF | {"Lineitem requires shipping": "false"}
    lines = sale(tmp_path, COAT, tip, Total=2600).order.lines
    assert [line.ships for line in lines] == [True, False]


@pytest.mark.parametrize(("balance", "units"), [("-600", "0"), ("'-600", "0"), ("(600)", "0.0")])
def test_what_the_shop_owes_after_an_edit_was_paid_too(tmp_path, balance, units):
    removed = SCARF | {"Lineitem quantity": units}
    edited = sale(tmp_path, COAT, removed, Total=2000, Outstanding_Balance=balance)
    assert (edited.order.total_minor, edited.stand_in.amount_minor) == (2000, 2600)
    returned = sale(tmp_path, COAT, SCARF, Total=2600, Outstanding_Balance=balance)
    assert returned.stand_in.amount_minor == 2600
