"""The look-ups' typed results keep the JSON that is stored, and that the model reads."""

import json

from refund_agent.books.balance import balance
from refund_agent.books.views import books_view, charges_view, history_row, whole_view
from refund_agent.core.customers import Address
from refund_agent.core.goods import Line
from refund_agent.core.shop import ListedOrder, Order
from refund_agent.profiles.calling import data_of
from tests.support.goods import changed, goods, items, with_lines
from tests.support.money import NOW, refund

OF_AN_ORDER = {
    "note": "Leave it at the door",
    "goods_left": True,
    "refunded_amount_minor": 100,
    "outstanding_balance_minor": 200,
    "cancelled_at": NOW,
    "edited_at": NOW,
    "time_zone": "+05:30",
    "address": Address(line1="1 Lane", city="Pune", postal_code="411001", country="IN"),
    "customer": None,
}
OF_A_LINE = {"sku": "MUG", "removed": 1, "ships": False, "total_between_minor": (1, 200_000)}
OF_A_LINE |= {"variant_id": "mug", "unit_price_minor": 100, "added_tax_minor": 5}


def with_every_field():
    made = refund("pay_1", 100, note="Torn", intent_id="ri_1", reason="damaged", items=items(L1=1))
    made = made.model_copy(update={"awaits_customer": True})
    records = goods(now=NOW, returns=[("L2", 1, "received")], refunds=[made])
    paid = records.payments[0].model_copy(update={"tender": "gift_card", "marketplace": True})
    records = records.model_copy(update={"payments": [paid]})
    return with_lines(changed(records, **OF_AN_ORDER), L3=OF_A_LINE)


def test_a_look_up_shows_each_record_exactly_as_its_public_row():
    records = with_every_field()
    assert set(Order.model_fields) - records.order.model_fields_set <= {"other_tender", "origin"}
    assert records.order.lines[2].model_fields_set == set(Line.model_fields)
    shown = data_of(whole_view(balance(records, [], None), "stripe"))
    for line in shown["lines"]:
        assert list(line)[-1] == "refunded"
        del line["refunded"]
    for name, rows in records.rows().items():
        assert name == "customer" or json.dumps(shown[name]) == json.dumps(rows)


def test_a_history_shows_an_orders_public_row_and_then_its_titles():
    order = ListedOrder(
        **dict(with_every_field().order), first_titles=["Lamp"], confirmation_number="AB12"
    )
    row = {key: value for key, value in order.row().items() if key != "address"}
    assert json.dumps(data_of(history_row(order))) == json.dumps(row | {"titles": ["Lamp"]})


def test_results_keep_the_order_of_their_keys_and_leave_out_what_is_empty():
    plain = goods(lines={}, parcels=())
    always = ["order_id", "currency", "owed", "refundable", "open_requests", "refunds"]
    assert list(data_of(books_view(balance(plain, [], None)))) == always
    assert list(data_of(whole_view(balance(with_every_field(), [], None), "stripe"))) == [
        *always,
        *("lines", "shipments", "returns", "doubts"),
        *("refundable_on_request", "order", "payments", "gateway"),
    ]
    assert list(data_of(charges_view(plain))) == [
        *("order_id", "currency", "captured_total", "unrecorded_payments_search", "payments")
    ]
