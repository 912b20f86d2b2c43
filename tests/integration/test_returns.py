"""Seeing a return through, and the changes that a shop cannot make by itself."""

import asyncio

import pytest

from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.shop import Payment
from refund_ops.compliance import decisions, erase_customer
from tests.support.backups import tables_with
from tests.support.boutique import (
    PRICES,
    add_order,
    answer,
    ask_for,
    catalogue,
    changes_of,
    edit,
    goods_of,
    move,
    nothing_looks_restored,  # noqa: F401
    order,
    receive,
    replace,
    resends_of,
    rows_of,
    send_back,
)
from tests.support.fakes.claude import use
from tests.support.fakes.stripe import FakeStripe
from tests.support.goods import changed, claim, items
from tests.support.staff import lower, staff_refund
from tests.support.webhooks import webhook
from tests.support.world import eventually, open_cases

AGE = """update ledger.actions set first_sent_at = first_sent_at - interval '31 days'"""


async def followed(world):
    """Reconcile, and return the runs that have followed a change."""
    await world.desk.reconcile()
    runs = [run for run in await world.desk.latest_runs(20) if run.follows]
    return [await world.follow(run.run_id) for run in reversed(runs)]


async def test_the_rules_start_a_plain_return_and_its_refund_follows_in_the_same_thread(world):
    await add_order(world)
    asked = await world.run("How can I return the shirt from order 1?")
    assert asked["changes"] == [] and "You have until" in asked["customer_message"]
    run = await world.run(
        "I would like to return the shirt from order 1.", thread_id="t", language="de"
    )
    assert (run["status"], changes_of(run)) == ("completed", [("start_return", "succeeded")])
    assert "600,00" in run["customer_message"] and await world.refunded("1") == []

    results = await asyncio.gather(receive(world), receive(world), return_exceptions=True)
    [later] = [one for one in results if not isinstance(one, BadInput)]
    assert (later["status"], later["thread_id"], later["language"]) == ("completed", "t", "de")
    assert (later["model"], await world.refunded("1"), len(await followed(world))) == (
        None,
        ["600.00"],
        1,
    )


async def test_the_reconciler_notices_a_receipt_at_the_shop_and_pays_the_agreed_credit(world):
    await add_order(world)
    await answer(world, await ask_for(world, send_back(L2=2, to="store_credit")))
    assert await followed(world) == []
    await add_order(world, returns=[("L2", 2, "received")])

    [later] = await followed(world)
    [refund] = (await world.desk.books("1")).records.refunds
    assert (refund.to, refund.amount_minor, later["questions"]) == ("store_credit", 30_000, [])
    assert "₹300.00 in store credit" in later["customer_message"]
    assert "payment method" not in later["customer_message"]
    assert (len(await followed(world)), await world.desk.open_changes(5)) == (1, [])


async def test_units_that_arrive_apart_settle_their_own_difference_at_the_agreed_price(world):
    await add_order(world, lines={"L1": ("Shirt, M", 2, 120_000), "L2": ("Mug", 2, 30_000)})
    await answer(world, await ask_for(world, send_back(L1=(2, "S"))))
    await world.save(ShopRows(variants=catalogue(PRICES | {"S": 99_000})))
    await receive(world, items=items(L1=1))
    assert (await resends_of(world), await world.refunded("1")) == ([("S", 1)], ["100.00"])
    with pytest.raises(BadInput, match="awaits 1 of line L1"):
        await receive(world, items=items(L1=2))
    await receive(world)
    assert (await resends_of(world), await world.refunded("1")) == ([("S", 1)] * 2, ["100.00"] * 2)


@pytest.mark.parametrize("paid_by", ["a capture", "staff"])
async def test_a_dearer_exchange_is_sent_once_its_balance_is_paid(world, paid_by):
    await add_order(world)
    run = await answer(world, await ask_for(world, send_back(L1="XL")))
    told = (await receive(world))["customer_message"]
    assert "₹150.00 is still to be paid" in told and await resends_of(world) == []

    if paid_by == "staff":
        paid = ("resolve", run["changes"][0]["change_id"], "--as", "succeeded", "--by", "asha")
        assert (await world.cli_json(*paid, "--note", "Bank transfer."))["balance_paid"]
    else:
        capture = {"status": "captured", "captured_at": (await world.desk.run(run["run_id"])).now}
        payment = Payment(
            payment_id="p", order_id="1", amount_minor=15_000, currency="INR", **capture
        )
        await world.save(ShopRows(payments=[payment]))
    assert "sending “Shirt (XL)”" in (await followed(world))[-1]["customer_message"]
    books = await world.desk.books("1")
    assert (await resends_of(world), books.balance_due, books.proved_owed) == ([("XL", 1)], 0, 0)


async def test_missing_stock_opens_a_case(world):
    await add_order(world)
    await answer(world, await ask_for(world, send_back(L1="L")))
    await world.save(ShopRows(variants=catalogue(L=0)))
    later = await receive(world)
    assert "cannot be sent" in open_cases(later)["handed_over"]
    assert (await resends_of(world), await world.refunded("1")) == ([], [])

    await staff_refund(world, reason="returned", items=items(L1=1))
    assert await world.refunded("1") == ["600.00"]
    assert (await world.desk.books("1")).exchanges_due() == {}


@pytest.mark.parametrize("how", ["refunded", "exchanged", "declined"])
async def test_an_exchange_that_the_shop_settled_itself_is_not_sent_unattended(world, how):
    await add_order(world)
    await answer(world, await ask_for(world, send_back(L1="L")))
    records = order(returns=[("L1", 1, "declined" if how == "declined" else "received")])
    closed = [
        row.model_copy(update={"closed_unpaid": how == "exchanged"})
        for row in records.order.returns
    ]
    await world.save(rows_of(changed(records, returns=closed)))
    if how == "refunded":
        await world.add_refund("rf_staff", "pay_1", "600.00")
    later = await followed(world)
    assert (await resends_of(world), (await world.desk.books("1")).awaited) == ([], {})
    assert all(run["pending_action"] or run["cases"] for run in later)


async def test_a_return_for_cash_is_paid_after_one_for_credit_on_the_same_line(world):
    await add_order(world)
    await answer(world, await ask_for(world, send_back(L2=1, to="store_credit"), send_back(L2=1)))
    for _ in range(2):
        await receive(world, items=items(L2=1))
    refunds = (await world.desk.books("1")).records.refunds
    assert sorted((one.to, one.amount_minor) for one in refunds) == [
        ("original", 15_000),
        ("store_credit", 15_000),
    ]


async def test_a_return_lapses_and_frees_its_units_and_a_late_parcel_needs_a_person(world):
    await add_order(world)
    await ask_for(world, send_back(L1=1))
    assert (await ask_for(world, claim(L1=1)))["refunds"][0]["denial"] == "not_left"
    await world.tamper(AGE)
    assert (await followed(world), (await world.desk.books("1")).units.held) == ([], {})
    later = await receive(world)
    assert "late_return" in [doubt["code"] for doubt in later["pending_approval"]["doubts"]]


async def test_a_balance_that_stays_unpaid_opens_a_case_and_a_removal_cancels_it_first(world):
    await add_order(world, delivered=False)
    await answer(world, await ask_for(world, edit(L1="XL")))
    [change] = await world.desk.open_changes(5)
    assert change.progress.due_minor == 15_000
    await world.tamper(
        "update ledger.changes set progress = replace(progress, $1, '2020')",
        str(change.created_at.year),
    )
    await world.desk.reconcile()
    assert [case.kind for case in await world.desk.open_cases()] == ["balance_due"]

    await answer(world, await ask_for(world, edit(L2=2)))
    await world.desk.reconcile()
    assert (await world.refunded("1"), (await world.desk.books("1")).balance_due) == (["150.00"], 0)
    assert (await world.desk.open_cases(), await world.desk.open_changes(5)) == ([], [])


async def test_a_later_import_neither_undoes_a_change_nor_doubles_it(world):
    await add_order(world, delivered=False)
    await answer(world, await ask_for(world, [edit(L2=1), move()]))
    await add_order(world, delivered=False)
    books = await world.desk.books("1")
    assert (await goods_of(world), books.records.order.address.city) == (
        {"M": 1, "mug": 1},
        "Mysuru",
    )
    assert (books.records.order.total_minor, books.proved_owed, books.doubts) == (75_000, 0, [])


async def test_one_approval_covers_an_edit_and_its_refund_and_cannot_be_lowered(world):
    world.change_profile(without_approval="100.00")
    await add_order(world, delivered=False)
    run = await answer(world, await ask_for(world, edit(L2=2)))
    assert "2 × Mug" in run["pending_approval"]["edit_summary"]
    less = await world.cli(
        "approve", run["run_id"], "--approver", "asha", "--amount", "50", "--yes"
    )
    assert "approved or rejected as it is" in less.stderr
    assert "exactly these terms" in (await lower(world, run, "50")).reason
    assert await goods_of(world) == {"M": 1, "mug": 2}
    run = await world.approve(run)
    assert (await goods_of(world), await world.refunded("1")) == ({"M": 1}, ["300.00"])


async def test_beside_a_real_gateway_no_money_goes_ahead_of_an_edit_by_hand(world):
    stripe, records = await world.use_gateway(FakeStripe()), order(delivered=False)
    paid = records.payments[0].model_copy(
        update={"payment_id": stripe.add_payment("1", 90_000, "INR")}
    )
    await world.save(rows_of(records.model_copy(update={"payments": [paid]})))
    run = await answer(world, await ask_for(world, edit(L2=1)))
    assert "1 × Mug" in open_cases(run)["by_hand"] and "by hand" in run["customer_message"]
    assert (await followed(world), stripe.refunds) == ([], [])

    await world.desk.resolve(run["changes"][0]["change_id"], True, "asha", "Removed in the shop.")
    [later] = await followed(world)
    assert ([one.amount for one in stripe.refunds], later["status"]) == ([15_000], "completed")


async def test_a_price_drop_needs_a_person_and_is_paid_once(world):
    await add_order(world, variants=catalogue(PRICES | {"M": 52_000}))
    run = await world.approve(await ask_for(world, claim("price_drop", L1=1)))
    assert "₹80.00 makes up for the drop" in run["customer_message"]
    again = await ask_for(world, claim("price_drop", L1=1))
    assert (again["state"], await world.refunded("1")) == ("finished", ["80.00"])


async def test_the_catalogue_is_searched_and_told(world):
    await add_order(world)
    say = use("submit_report", status="completed", language="en", say=["variant:XL", "variant:XS"])
    run = await ask_for(world, use("find_products", query="shirts"), say)
    assert "“Shirt (XL)” costs ₹750.00, and is in stock" in run["customer_message"]
    assert "“Shirt (XS)” is out of stock" in run["customer_message"]


async def test_a_change_is_announced_exported_and_erased(world):
    receiver = await webhook(world)
    await add_order(world, delivered=False)
    await add_order(world, "2")
    run = await answer(world, await ask_for(world, [move(), move(None)]))
    await world.approve(await ask_for(world, replace("2", L2=1)), signal="approve_action")
    await world.spawn_worker()  # it relays events
    settled = await eventually(
        lambda: receiver.bodies("change.settled")[2:] and receiver.bodies("change.settled")
    )
    assert run["changes"][0]["change_id"] in [event["data"]["change_id"] for event in settled]
    rows = [
        (row["action"], row["order_id"], row["value"])
        async for row in decisions(world.desk.ledger, None)
    ]
    assert rows[1:] == [("change_address", None, None), ("replace_items", "2", "150.00")]

    await erase_customer(world.desk, "cus_1")
    for private in ("Mill Lane", "Lake Road", "Rao"):
        assert (private, await tables_with(world, private)) == (private, [])
    assert await resends_of(world, "2") == [("mug", 1)]
