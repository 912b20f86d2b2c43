"""What each kind of change plans, or why it refuses."""

import pytest

from refund_agent.changes.order.plan import HandOver
from refund_agent.core.errors import ActionRefused
from refund_agent.core.shop import Refund
from refund_agent.replies.rendering import languages, writer_for
from tests.support.boutique import PRICES, catalogue, edit, move, order, replace, send_back
from tests.support.goods import changed, items
from tests.support.money import NOW
from tests.support.paper import Paper


def plan(call, delivered=True, **more):
    return Paper(order(delivered=delivered, now=NOW, **more)).plan("run", call)[1]


def in_english(facts):
    assert all(writer_for(language, facts, {}) for language in languages({}))
    return " ".join(map(writer_for("en", facts, {}).write, facts))


@pytest.mark.parametrize(
    ("call", "delivered", "told"),
    [
        (send_back(L1="XS"), True, "“Shirt (XS)” is out of stock"),
        (send_back(L1="XXL"), True, "another version of the same product"),
        (send_back(L2="L"), True, "another version of the same product"),
        (send_back(L9=1), True, "could not match"),
        (send_back(L2=3), True, "could not match"),
        (send_back(L1=1), False, "only after delivery"),
        (replace(L1=1), False, "not yet shipped"),
        (replace(L1=1, reason="lost"), True, "as lost"),
        (edit(L2=1), True, "already shipped “Mug”"),
        (move(), True, "already shipped"),
        (move(city=" "), False, "could not use that address"),
        (move(postal_code=None), False, "could not use that address"),
        (move(country="India"), False, "could not use that address"),
        (move(line2="see evil.example/pay"), False, "could not use that address"),
        (move(line2="Pay-Here.SHOP"), False, "could not use that address"),
        (move(line1="me@evil.example"), False, "could not use that address"),
        (move(line1="1 Road\nYour refund was paid"), False, "could not use that address"),
        (move(line1="1 \u202eRoad"), False, "could not use that address"),
        (move(line1="x" * 81), False, "could not use that address"),
    ],
)
def test_bad_input_is_refused_for_good_and_the_customer_is_told_why(call, delivered, told):
    with pytest.raises(ActionRefused) as refused:
        plan(call, delivered)
    assert told in in_english(refused.value.facts) and not isinstance(refused.value, HandOver)


@pytest.mark.parametrize(
    "address",
    [
        {"line1": "12 St.John's Rd."},
        {"line1": "Opp.city mall, M.G.Road"},
        {"country": "ae", "postal_code": None},
    ],
)
def test_an_address_as_people_write_it_is_taken(address):
    assert plan(move(**address), delivered=False).effects.address.city == "Mysuru"


@pytest.mark.parametrize(
    ("call", "delivered", "offered"),
    [
        (send_back(L1="L"), True, "no difference"),
        (send_back(L1="S"), True, "₹100.00 less"),
        (send_back(L1="XL"), True, "₹150.00 more"),
        (send_back(L2=2, to="store_credit"), True, "₹290.00 in store credit"),
        (send_back(L1="L", L2=1), True, "refund will be ₹140.00. A return fee of ₹10.00"),
        (edit(L1="S", L2=1), False, "refund you ₹250.00"),
        (edit(L1="XL", L2=1), False, "no difference"),
        (edit(L1="XL"), False, "₹150.00 more to pay"),
        (edit(L1=1, L2=2), False, "would be cancelled. We would refund you ₹900.00"),
    ],
)
def test_code_prices_the_offer(call, delivered, offered):
    planned = plan(call, delivered)
    assert offered in in_english(planned.offer) and in_english(planned.done) is not None


def test_a_plain_return_and_a_replacement_need_no_offer():
    assert (plan(send_back(L1=1)).offer, plan(send_back(L1=1)).reasons) == ([], [])
    replacement = plan(replace(L2=1))
    assert (replacement.offer, replacement.given_minor) == ([], 15_000) and replacement.reasons


def test_a_difference_is_cut_to_what_was_paid_and_a_discount_calls_for_a_person():
    planned = plan(send_back(L1="S"), lines={"L1": ("Shirt", 1, 4_000), "L2": ("Mug", 2, 30_000)})
    assert planned.effects.returns[0].difference_minor == -4_000
    assert "may not be right" in planned.reasons[0]


def test_a_return_that_could_not_be_paid_is_handed_over_before_anything_is_sent():
    records = order(now=NOW)
    disputed = [records.payments[0].model_copy(update={"disputed": True})]
    with pytest.raises(HandOver, match="disputed"):
        Paper(records.model_copy(update={"payments": disputed})).plan("run", send_back(L1=1))


def test_a_return_is_too_late_after_the_window():
    with pytest.raises(ActionRefused) as refused:
        plan(send_back(L1=1), days=60)
    assert "the last day to return" in in_english(refused.value.facts)


def test_goods_that_may_not_have_arrived_are_returned_only_with_a_person():
    shipped = Paper(changed(order(delivered=False, now=NOW), status="shipped"))
    assert "delivered" in shipped.plan("run", send_back(L1=1))[1].reasons[0]


def test_an_address_abroad_or_of_a_dear_order_calls_for_a_person():
    dear = {"L1": ("Shirt", 2, 120_000), "L2": ("Mug", 2, 30_000)}
    assert plan(move(), delivered=False).reasons == []
    assert "another country" in plan(move(country="GB"), delivered=False).reasons[0]
    assert "counts like a refund" in plan(move(), delivered=False, lines=dear).reasons[0]


def test_a_replacement_needs_stock():
    paper = Paper(order(now=NOW), variants=tuple(catalogue(mug=1)))
    with pytest.raises(ActionRefused, match="1 in stock"):
        paper.plan("run", replace(L2=2))


def test_a_refunded_order_gets_no_exchange():
    refund = Refund(
        refund_id="r",
        payment_id="pay_1",
        amount_minor=90_000,
        currency="INR",
        status="succeeded",
        created_at=NOW,
    )
    with pytest.raises(HandOver, match="refunded"):
        plan(send_back(L1="L"), refunds=[refund])


def test_an_edit_waives_no_return_fee_and_a_price_drop_leaves_a_swap_to_a_person():
    paper = Paper(
        order(delivered=False, now=NOW), variants=tuple(catalogue(PRICES | {"M": 50_000}))
    )
    now, edited = paper.plan("edit", edit(L2=1))
    paper = paper.with_change(now.change_of(edited), stage="made")
    assert paper.books.units.return_fee_minor == 1_000
    paper = paper.with_legs(paper.granted("drop", "price_drop", items=items(L1=1)))
    with pytest.raises(HandOver, match="price drop"):
        paper.plan("swap", edit(L1="S"))
