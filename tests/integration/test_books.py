"""Records as real shops keep them: money moves unattended only if they balance."""

import json
from datetime import timedelta

import pytest
from aiohttp import web

from refund_agent.backends.store import ShopRows
from refund_agent.core.shop import Payment
from tests.support.browser import signed_in_client, submit, words
from tests.support.exports import EMAIL, NOW, WHEN, charge, import_texts, shopify, table
from tests.support.fakes.claude import (
    calls,
    look_ups,
    refund,
    report,
    results_in,
    use,
    verdict,
)
from tests.support.fakes.razorpay import FakeRazorpay
from tests.support.fakes.stripe import FakeStripe
from tests.support.world import CUSTOMER, doubts, error_codes, open_cases, states

CANCELLED = "Order 1001 was cancelled. Please refund it."
TWICE = "Order 1001 was charged twice."
IS_CANCELLED = {"Cancelled at": f"{WHEN} +0000"}


def made(gateway):
    return [(one.payment_id, one.amount) for one in gateway.refunds if one.intent_id]


def order_row(total, status="cancelled", order_id="1001"):
    row = {"order_id": order_id, "customer_id": CUSTOMER, "status": status, "total": total}
    return row | {"currency": "INR", "placed_at": f"{WHEN}Z"}


def payment_row(payment_id, amount, order_id="1001", **more):
    row = {"payment_id": payment_id, "order_id": order_id, "amount": amount, "currency": "INR"}
    return row | {"status": "captured", "captured_at": f"{WHEN}Z"} | more


async def endpoint(world, **shop):
    async def answer(_):
        return web.json_response(shop)

    app = web.Application()
    app.router.add_get("/", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    world.exits.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    world.set(orders_url=f"http://127.0.0.1:{runner.addresses[0][1]}/")


@pytest.fixture
async def stripe(world):
    return await world.use_gateway(FakeStripe())


@pytest.mark.parametrize(
    "strangers",
    [
        {"Amount": "350.00", "Customer Email": "ben@example.com"},
        {"Customer Email": "ben@example.com", "order_id (metadata)": "1001", "Description": ""},
        {"order_id (metadata)": "1001", "Description": "Order #2002"},
    ],
)
async def test_a_strangers_charge_is_left_out_of_an_import_and_listed(world, strangers):
    ours = table(charge(**{"Customer Email": EMAIL.upper()}))
    texts = shopify(**IS_CANCELLED), ours, table(charge("ch_2", **strangers))
    assert [row["id"] for row in (await import_texts(world, *texts))["not_joined"]] == ["ch_2"]
    assert (await import_texts(world, *texts))["changed"] == 0

    waiting = await world.run(CANCELLED, EMAIL)
    assert doubts(waiting["pending_approval"]) == ["not_theirs"]
    run = await world.approve(waiting)
    assert [(one["payment_id"], one["amount"]) for one in run["refunds"]] == [("ch_1", "800.00")]
    assert "ben@" not in json.dumps(run)


async def test_a_strangers_charge_that_the_search_finds_cannot_be_refunded(world, stripe):
    await world.add_order("1001", "400.00", captures=1, customer=EMAIL)
    theirs = stripe.add_payment("1001", 40_000, "INR", receipt_email="ben@example.com")
    await world.use_model(look_ups("1001"), calls(refund("1001", theirs, "400")), report())
    run = await world.run(TWICE, EMAIL)

    assert (run["refunds"][0]["denial"], stripe.sends) == ("wrong_payment", [])
    assert theirs in open_cases(run)["handed_over"]


async def test_renewals_are_refunded_only_by_a_person(world):
    await world.add_order("1001", "499.00", captures=1, days_ago=29)
    renewal = {"order_id": "1001", "amount_minor": 49_900, "currency": "INR", "status": "captured"}
    months = [
        Payment(**renewal, payment_id=f"m{n}", captured_at=NOW - timedelta(n)) for n in (15, 1)
    ]
    await world.save(ShopRows(payments=months))
    run = await world.run("What is this charge for order 1001? I was charged again.")

    assert (doubts(run["pending_approval"]), await world.refunded("1001")) == (["far_apart"], [])


async def test_a_payment_shared_with_another_order_gives_only_this_ones_share(world, stripe):
    shared = stripe.add_payment("1001", 90_000, "INR")
    await endpoint(world, orders=[order_row("100.00")], payments=[payment_row(shared, "100.00")])
    await world.approve(await world.run(CANCELLED))
    assert (made(stripe), (await world.desk.reconcile()).over_refunded) == ([(shared, 10_000)], 0)

    stripe.add_refund(shared, 80_000)
    assert (await world.desk.reconcile()).over_refunded == 1


async def test_an_endpoint_gives_tenders_refunds_reasons_and_parcels(world, stripe):
    card = stripe.add_payment("1001", 60_000, "INR")
    credit = {"refund_id": "credit_1", "payment_id": card, "amount": "50", "currency": "INR"}
    await endpoint(
        world,
        orders=[order_row("900.00") | {"outstanding_balance": "0"}],
        payments=[payment_row(card, "600"), payment_row("gc_1", "300", tender="gift_card")],
        refunds=[
            credit | {"status": "succeeded", "created_at": f"{WHEN}Z", "reason": "Said sorry"}
        ],
        shipments=[{"shipment_id": "s1", "order_id": "1001"}],
    )
    printed = await world.cli_json("order", "1001")

    assert (doubts(printed), printed["owed"]["cancelled"]) == (
        ["books_differ", "shipped"],
        "850.00",
    )
    assert not any("gc_1" in path for path in stripe.requests)


async def test_what_went_back_as_store_credit_is_not_paid_again(world, stripe):
    stripe.add_payment("1001", 80_000, "INR", "ch_1")
    refunded = shopify("800", **IS_CANCELLED, **{"Financial Status": "refunded"})
    await import_texts(world, refunded, table(charge()))
    run = await world.run(CANCELLED, EMAIL)

    assert (run["status"], stripe.sends) == ("escalated", [])
    assert "INR 800.00 as refunded that the gateway does not" in open_cases(run)["handed_over"]


@pytest.mark.parametrize(
    ("live", "other"), [(False, "Gift Card"), (True, "Gift Card"), (True, "Klarna")]
)
async def test_another_tenders_refund_is_not_taken_from_the_card(world, live, other):
    if live:
        (await world.use_gateway(FakeStripe())).add_payment("1001", 60_000, "INR", "ch_1")
    split = {"Total": "900.00", "Payment Method": f"{other} + Stripe"}
    await import_texts(world, shopify("300", **IS_CANCELLED, **split), table(charge(Amount="600")))
    run = await world.approve(await world.run(CANCELLED, EMAIL))

    assert [(one["payment_id"], one["amount"]) for one in run["refunds"]] == [("ch_1", "600.00")]
    assert (run["status"], run["action_taken"]) == ("completed", "refund_issued")


@pytest.mark.parametrize(
    "left", [{"Fulfillment Status": "fulfilled"}, {"Lineitem fulfillment status": "partial"}]
)
async def test_an_order_cancelled_after_goods_left_needs_a_person(world, left):
    await import_texts(world, shopify(**IS_CANCELLED, **left), table(charge()))
    assert doubts((await world.run(CANCELLED, EMAIL))["pending_approval"]) == ["shipped"]


@pytest.mark.parametrize("live", [False, True])
async def test_a_paypal_order_known_only_from_an_export_is_handed_over(world, live):
    if live:
        await world.use_gateway(FakeStripe())
    world.change_profile(send_replies=True)
    await import_texts(world, shopify(**{"Payment Method": "PayPal Express Checkout"}))
    await world.use_model(report("no_extra_charge:1001"), report())
    by_rules = await world.run("PayPal charged me twice for order 1001.", EMAIL, decider="rules")
    by_model = await world.run("PayPal took it twice, order 1001.", EMAIL)

    for run in (by_rules, by_model):
        assert "no extra charge" not in run["customer_message"]
        assert (run["status"], run["ready_to_send"]) == ("escalated", False)
        assert "Only the shop's export" in open_cases(run)["handed_over"]


async def test_charges_that_leave_nothing_for_a_named_tender_do_not_balance(world):
    halves = table(*(charge(f"ch_{n}", Amount="400") for n in "12"))
    await import_texts(world, shopify(**{"Payment Method": "Gift Card + Stripe"}), halves)
    assert "names another tender" in open_cases(await world.run(TWICE, EMAIL))["handed_over"]


async def test_a_refund_for_a_cancellation_does_not_answer_an_unsearched_double_charge(
    world, stripe
):
    await world.add_order("1001", "500.00", captures=1, status="cancelled")
    stripe.search_down = True
    await world.use_model(report("no_extra_charge:1001"), report())
    by_model = await world.run(TWICE)
    await world.cli_json("handled", by_model["cases"][0]["case_id"], "--by", "asha")
    by_rules = await world.run(f"{CANCELLED} You also charged me twice.", decider="rules")

    assert error_codes(by_model) == ["REPORT_REJECTED"]
    assert (by_rules["status"], by_rules["action_taken"]) == ("escalated", "refund_issued")


async def test_a_twin_order_matters_only_to_a_report_of_a_double_charge(world):
    await world.add_order("1001", "500.00", captures=1, refunds=[("rf_1", "processing")])
    await world.add_order("1002", "500.00", captures=1)
    tickets = "What is the status of my refund for order 1001?", "Order 1002 was charged twice."
    assert [(await world.run(text))["status"] for text in tickets] == ["completed", "escalated"]


async def test_a_doubt_that_arises_after_approval_goes_before_a_person(world):
    def export(**more):
        return shopify(Total="2000", **IS_CANCELLED, **more)

    await import_texts(world, export(), table(charge(Amount="2000")))
    waiting = await world.run(CANCELLED, EMAIL)
    await import_texts(world, export(**{"Fulfillment Status": "fulfilled"}))
    again = await world.approve(waiting)

    assert (doubts(again["pending_approval"]), await world.refunded("1001")) == (["shipped"], [])
    assert (await world.approve(again))["status"] == "completed"


async def test_a_reservation_follows_its_payment_to_a_renamed_order(world, stripe):
    stripe.has_ceiling, stripe.hide_new_refunds, stripe.totals_lag = False, True, True
    stripe.fail_next("commit_then_drop", "refuse")
    ids = await world.add_order("1001", "300.00")
    assert states(await world.run(TWICE)) == ["unknown"]
    rows = [payment_row(id_, "300", "001001") for id_ in ids]
    shop = {"orders": [order_row("300", "paid", "001001")], "payments": rows}
    await import_texts(world, json.dumps(shop))

    assert (await world.run("Order 001001 was charged twice."))["refunds"] == []
    assert len(stripe.refunds) == 1


@pytest.mark.parametrize(
    ("captured", "paid", "status"), [(600, 300, "escalated"), (300, 300, "completed")]
)
async def test_the_released_part_of_a_partial_capture_never_closes_a_ticket_short(
    world, stripe, captured, paid, status
):
    stripe.has_ceiling = False
    payment_id = stripe.add_payment("1001", 90_000, "INR", captured_minor=captured * 100)
    stripe.add_refund(payment_id, 90_000 - captured * 100)
    shop = {
        "orders": [order_row(str(captured))],
        "payments": [payment_row(payment_id, str(captured))],
    }
    await import_texts(world, json.dumps(shop))
    run = await world.run(CANCELLED)
    if status == "escalated":
        run = await world.approve(run)
        assert "that amount is still owed" in open_cases(run)["handed_over"]

    assert (made(stripe), run["status"]) == ([(payment_id, paid * 100)], status)


async def test_a_search_that_cannot_find_a_twin_is_not_done(world, stripe):
    [known] = await world.add_order("1001", "300.00", captures=1)
    stripe.payments[known].order_id = None
    stripe.add_payment(None, 30_000, "INR")
    run = await world.run(TWICE)

    assert (run["status"], "no extra charge" in run["customer_message"]) == ("escalated", False)
    assert doubts(await world.cli_json("order", "1001")) == ["not_searched", "with_staff"]


@pytest.mark.parametrize("fake", [FakeStripe, FakeRazorpay])
async def test_a_throttled_search_is_made_again_and_finds_the_second_order_or_intent(world, fake):
    gateway = await world.use_gateway(fake())
    await world.add_order("1001", "300.00", captures=1)
    unrecorded = gateway.add_payment("1001", 30_000, "INR", razorpay_order="order_again")
    gateway.throttled_searches = 2
    run = await world.run(TWICE)

    assert (run["status"], made(gateway)) == ("completed", [(unrecorded, 30_000)])


@pytest.mark.parametrize("how", ["destination", "route", "export"])
async def test_a_payment_that_went_to_a_seller_needs_a_person_who_is_told_why(world, how):
    if how == "export":
        await import_texts(world, shopify(**IS_CANCELLED), table(charge(Destination="acct_1")))
    else:
        gateway = await world.use_gateway(FakeRazorpay() if how == "route" else FakeStripe())
        [id_] = await world.add_order("1001", "800", 1, customer=EMAIL, status="cancelled")
        gateway.transfers = {id_: "processed"}
        gateway.payments[id_].fields = {"transfer_data": {"destination": "acct_1"}}
    [doubt] = (await world.run(CANCELLED, EMAIL))["pending_approval"]["doubts"]

    assert (doubt["code"], "platform's own money" in doubt["detail"]) == ("marketplace", True)


async def test_a_payout_in_the_transfer_column_is_no_marketplace(world):
    await import_texts(world, shopify(**IS_CANCELLED), table(charge(Transfer="po_1")))
    assert (await world.run(CANCELLED, EMAIL))["status"] == "completed"


async def test_one_approval_covers_every_payment_and_what_the_gateway_cannot_pay_has_a_case(world):
    tenders = [payment_row("gc", "500", tender="gift_card"), payment_row("a", "700")]
    shop = {"orders": [order_row("2000")], "payments": [*tenders, payment_row("b", "800")]}
    await import_texts(world, json.dumps(shop))
    waiting = await world.run(CANCELLED)
    pending = waiting["pending_approval"]
    assert await world.cli_json("approvals") == [pending]
    assert (pending["amount"], [leg["payment_id"] for leg in pending["legs"]]) == (
        "2000.00",
        ["gc", "a", "b"],
    )
    for partly in ({"amount": "500.00"}, pending["legs"][1]):
        assert not (await world.rule(waiting, **partly)).counted

    run = await world.approve(waiting)
    assert (run["status"], states(run)) == ("escalated", ["by_hand", "processing", "processing"])
    assert "INR 500.00" in open_cases(run)["by_hand"] and len(run["cases"]) == 1
    assert (await world.desk.reconcile()).refunds_checked == 2
    assert (await world.run(CANCELLED))["refunds"] == []

    await world.desk.resolve(pending["intent_id"], True, "asha", "Put back on the gift card.")
    run = await world.desk.view(run["run_id"])
    assert (open_cases(run), "was paid by hand" in run["statement"]) == ({}, True)
    assert (await world.desk.books("1001")).proved_owed == 0


async def test_a_leg_by_hand_is_never_worded_as_sent_and_one_argument_alone_is_refused(world):
    shop = {"orders": [order_row("600")], "payments": [payment_row("cod", "600", tender="manual")]}
    await import_texts(world, json.dumps(shop))
    model = await world.use_model(
        calls(use("issue_refund", order_id="1001", reason="cancelled", amount="600")),
        calls(refund("1001", reason="cancelled")),
        report("refund_issued:1001"),
        report(status="escalated", customer_message="We have issued your refund of INR 600.00."),
        reviewer=verdict("It has not been sent."),
    )
    run = await world.run(CANCELLED)

    assert error_codes(run) == ["INVALID_ARGUMENT", "REPORT_REJECTED"]
    assert "has not been sent yet" in model.reviews[0]["messages"][0]["content"][0]["text"]
    assert "issued" not in run["customer_message"]
    assert (results_in(model.requests[-1])[1]["data"]["state"], run["status"]) == (
        "by_hand",
        "escalated",
    )


async def test_an_approver_sees_each_doubt_and_can_decide_when_the_records_are_down(world, stripe):
    ids = [stripe.add_payment("1001", 81_888, "INR") for _ in range(2)]
    shop = {
        "orders": [order_row("800", "paid")],
        "payments": [payment_row(i, "818.88") for i in ids],
    }
    await import_texts(world, json.dumps(shop))
    run_id = (await world.run(TWICE))["run_id"]
    client = await signed_in_client(world)
    assert "INR 18.88 too much" in words(await client.get(f"/runs/{run_id}"))

    stripe.reads_down = True
    page = await client.get(f"/runs/{run_id}")
    asked = await world.cli("approve", run_id, "--approver", "asha", input="n\n")
    for said in (words(page), " ".join(asked.stdout.split())):
        assert "could not be read just now" in said and "INR 18.88 too much" in said
    assert "and it counted" in await submit(client, page, signal="approve_refund")
    stripe.reads_down = False
    assert (await world.finished(run_id))["status"] == "completed"
