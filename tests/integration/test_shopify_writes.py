"""Each change on Shopify, judged by Shopify's own records."""

import pytest

from tests.support.boutique import answer, changes_of, edit, move, replace, send_back
from tests.support.fakes.claude import use
from tests.support.fakes.shopify import SCOPES
from tests.support.goods import claim
from tests.support.world import doubts, open_cases, states


@pytest.mark.parametrize("passes_notes_on", [True, False])
@pytest.mark.parametrize("to", ["original", "store_credit"])
async def test_a_return_received_in_shopify_is_paid_told_and_settled(on, to, passes_notes_on):
    on.shop.passes_notes_on, order = passes_notes_on, on.sell()
    await on.ask(send_back(L2=1, to=to))
    [back] = order["returns"]
    assert await on.followed() == []
    on.shop.receive(back)
    [later] = await on.followed()
    assert "₹150.00" in later["customer_message"] and states(later) == ["succeeded"]
    [refund] = order["refunds"]
    assert (back["status"], refund["credit"] + sum(on.paid_back)) == ("CLOSED", 15_000)
    assert bool(refund["credit"]) == (to == "store_credit") and await on.is_balanced()
    await on.ask(claim(L2=1))
    assert on.paid_back[-1] == 15_000 and await on.is_balanced()


async def test_two_returns_received_at_once_are_both_settled_by_one_refund_less_the_fee(on):
    on.world.change_profile(return_fee="40.00")
    order = on.sell()
    await on.ask(send_back(L1=1))
    await on.ask(send_back(L2=1))
    await on.receive()
    assert ([back["status"] for back in order["returns"]], on.paid_back) == (
        ["CLOSED"] * 2,
        [71_000],
    )
    assert await on.is_balanced()


async def test_the_shops_own_return_is_processed_when_a_ticket_pays_it(on):
    order = on.sell()
    back = on.shop.send_back(order, order["lineItems"][0], 1, "RESTOCKED")
    await on.ask(claim("returned", L1=1))
    assert (back["status"], on.paid_back, on.shop.sends) == ("CLOSED", [60_000], [])


async def test_an_exchange_keeps_its_discount_is_priced_with_tax_and_a_later_refund_is_right(on):
    on.shop.tax_percent = 10
    order = on.sell(discount=12_000)
    await on.ask(send_back(L1="S"))
    assert "₹110.00" in on.offer
    assert "sending “Shirt (S)”" in (await on.receive())["customer_message"]
    new = order["lineItems"][-1]
    assert (new["paid"], on.paid_back, await on.is_balanced()) == (41_800, [11_000], True)

    on.shop.ship(order, days_ago=-0.001)
    run = await on.propose(claim(L1=1))
    assert doubts(run["pending_approval"]) == ["sent_again"]
    await on.see_through(run)
    [row] = order["refunds"][-1]["refundLineItems"]
    assert (row["lineItem"] is new, on.paid_back) == (True, [11_000, 41_800])


async def test_shopify_holds_a_dearer_exchange_and_invoices_it_once(on):
    order = on.sell()
    await on.ask(send_back(L1="XL"))
    assert on.shop.invoices == []
    told = (await on.receive())["customer_message"]
    assert "once the balance has been paid" in told and "₹150.00 is still to be paid" in told
    assert (len(await on.followed()), on.shop.invoices) == (1, [("#101", 15_000)])
    on.shop.pay(order, 15_000)
    assert (len(await on.followed()), await on.world.desk.open_changes(5)) == (1, [])
    assert on.shop.made["returnProcess"] == 1 and await on.is_balanced()


async def test_an_exchange_that_staff_process_in_shopify_is_not_sent_again(on):
    order = on.sell()
    await on.ask(send_back(L1="S", L2=1))
    on.shop.receive(back := order["returns"][0])
    on.shop.process_exchange(back)
    [later] = await on.followed()
    assert (changes_of(later)[0], len(order["lineItems"])) == (("send_exchange", "succeeded"), 3)
    assert (sorted(on.paid_back), back["status"]) == ([10_000, 15_000], "CLOSED")
    assert await on.is_balanced()


async def test_a_return_that_staff_cancel_frees_its_units(on):
    order = on.sell()
    await on.ask(send_back(L1=1))
    order["returns"][0]["status"] = "CANCELED"
    assert (await on.followed(), (await on.world.desk.books("101")).units.held) == ([], {})


async def test_an_edit_and_its_refund_have_one_approval_and_shopifys_price(on):
    on.world.change_profile(without_approval="100.00")
    on.shop.tax_percent = 7
    order = on.sell(delivered=False, shirts=3, discount=100)
    run = await on.ask(edit(L1=(2, "S"), L2=1))
    assert (run["status"], on.shop.made["orderEditCommit"]) == ("completed", 1)
    assert f"₹{on.paid_back[0] / 100:.2f}" in on.offer and await on.is_balanced()
    assert [line["unfulfilledQuantity"] for line in order["lineItems"]] == [1, 1, 2]


async def test_an_exchanges_invoice_goes_out_at_the_first_pass_that_is_not_throttled(on):
    on.sell()
    await on.ask(send_back(L1="XL"))
    on.shop.pick_fault = lambda name: "THROTTLED" if name == "SendInvoice" else None
    await on.receive()
    await on.world.desk.reconcile()
    assert (on.shop.operations.count("SendInvoice"), on.shop.invoices) == (2, [])
    on.shop.pick_fault = lambda name: None
    for _ in range(2):
        await on.world.desk.reconcile()
        assert (on.shop.invoices, await on.world.desk.open_cases()) == ([("#101", 15_000)], [])


async def test_a_dearer_swap_is_invoiced(on):
    on.sell(delivered=False)
    run = await on.ask(edit(L1="XL"))
    await on.world.desk.reconcile()
    assert (on.shop.invoices, open_cases(run)) == ([("#101", 15_000)], {})


@pytest.mark.parametrize("fault, invoices, cases", [("THROTTLED", 1, 0), ("drop", 1, 1)])
async def test_an_invoice_is_sent_again_only_if_it_never_left(on, fault, invoices, cases):
    faults = [fault]
    on.shop.pick_fault = lambda name: faults.pop() if name == "SendInvoice" and faults else None
    on.sell(delivered=False)
    await on.ask(edit(L1="XL"))
    await on.world.desk.reconcile()
    assert (len(on.shop.invoices), len(await on.world.desk.open_cases())) == (invoices, cases)


async def test_a_replacement_is_a_free_order_that_takes_the_first_units_place(on):
    order = on.sell()
    await on.ask(replace(L1=1))
    free = on.shop.orders[-1]
    assert (free["total"], on.shop.goods["M"]["inventoryQuantity"]) == (0, 4)
    assert free["shippingAddress"].items() >= order["shippingAddress"].items() - {
        ("province", None)
    }
    assert (await on.world.desk.books("101")).units.held.total() == 1

    on.shop.ship(free, days_ago=-0.001)
    await on.ask(send_back(L2=1))
    await on.receive()
    assert on.paid_back == [15_000] and await on.is_balanced()
    assert doubts((await on.propose(claim(L1=1)))["pending_approval"]) == ["sent_again"]


async def test_addresses_keep_their_recipient_and_a_later_change_by_staff_shows(on):
    order = on.sell(delivered=False)
    before = order["shippingAddress"]
    await on.ask(move(region="Karnataka"))
    run = await on.ask(move(None, region="KA"))
    for address in (order["shippingAddress"], on.shop.cara["defaultAddress"]):
        assert (address["city"], address["province"], address["phone"]) == (
            "Mysuru",
            "Karnataka",
            "+91123",
        )
    assert order["shippingAddress"]["firstName"] == "Cara" and "Cara" in run["customer_message"]
    order["shippingAddress"] = before
    assert (await on.world.desk.books("101")).records.order.address.city == "Pune"


async def test_an_address_that_changes_the_tax_opens_a_case(on):
    on.shop.tax_percent_by_city["Mysuru"] = 5
    order = on.sell(delivered=False)
    on.shop.edit(order, add=[("Card", 1, 0, 0, 0)])
    run = await on.ask(move())
    assert "asks INR 45.00 more for the order" in open_cases(run)["contradicted"]


async def test_a_swap_does_not_pay_out_a_price_drop_unattended(on):
    on.sell(delivered=False)
    on.shop.goods["M"]["minor"] = on.shop.goods["L"]["minor"] = 30_000
    run = await answer(on.world, await on.propose(edit(L1="L")))
    assert "may not be right" in run["pending_approval"]["verdict"]


async def test_a_refused_refund_closes_none_of_its_returns(on):
    order = on.sell()
    for call in (send_back(L1=1), send_back(L2=1)):
        await on.ask(call)
    on.shop.refusals["returnProcess"] = "The payment is under review."
    assert "under review" in open_cases(await on.receive())["failed"]
    assert (on.shop.operations.count("ProcessReturn"), len(order["refunds"])) == (1, 0)


async def test_an_invoice_for_another_sum_is_not_sent(on):
    on.sell(delivered=False)["outstanding"] = 2_000
    await on.ask(edit(L1="XL"))
    await on.world.desk.reconcile()
    [case] = [one for one in await on.world.desk.open_cases() if one.kind == "not_done"]
    assert "would bill INR 170.00" in case.detail and on.shop.invoices == []


async def test_store_credit_counts_as_refunded(on):
    order = on.sell()
    run = await on.ask(use("issue_refund", **claim(L2=1)["input"], to="store_credit"))
    assert ([one["credit"] for one in order["refunds"]], on.paid_back) == ([15_000], [])
    assert "₹150.00 in store credit" in run["customer_message"] and await on.is_balanced()


async def test_a_price_drop_keeps_its_tax_and_lowers_a_later_refund(on):
    on.shop.tax_percent = 10
    on.sell()
    on.shop.goods["M"]["minor"] = 50_000
    await on.ask(claim("price_drop", L1=1))
    await on.ask(claim(L1=1))
    assert on.paid_back == [11_000, 55_000]


@pytest.mark.parametrize(
    "call, mutation",
    [
        (send_back(L1=1), "returnCreate"),
        (replace(L1=1), "orderCreate"),
        (edit(L2=1), "orderEditCommit"),
        (move(), "orderUpdate"),
    ],
)
async def test_a_user_error_reaches_staff_in_shopifys_words(on, call, mutation):
    on.sell(delivered=call["name"] in ("start_return", "replace_items"))
    on.shop.refusals[mutation] = "This order is locked by a fulfilment service."
    run = await on.ask(call)
    assert "locked by a fulfilment service" in open_cases(run)["not_done"] and on.paid_back == []
    assert (
        "has not been made" in run["customer_message"] and "locked" not in run["customer_message"]
    )


@pytest.mark.parametrize("call", [edit(L2=1), edit(L1="XL"), move()])
async def test_an_order_that_ships_during_the_offer_is_not_changed(on, call):
    order = on.sell(delivered=False)
    run = await on.propose(call)
    on.shop.ship(order, "IN_TRANSIT")
    await on.see_through(run)
    assert (on.shop.made.total(), on.paid_back) == (0, [])


@pytest.mark.parametrize("call", [send_back(L1=1), replace(L1=1), edit(L2=1), move(None)])
async def test_a_change_whose_scope_the_app_lacks_is_made_by_hand(on, call):
    on.shop.scopes = SCOPES
    on.sell(delivered=call["name"] != "edit_order")
    run = await on.ask(call)
    assert (list(open_cases(run)), on.shop.made.total(), on.paid_back) == (["by_hand"], 0, [])
