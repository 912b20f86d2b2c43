"""Joining and loading: no payment is invented, and no refund is hidden or counted twice."""

import json
import uuid
from itertools import permutations

import pytest

from refund_agent.backends.payers import numbers_in
from refund_agent.backends.sandbox.gateway import Sandbox
from refund_agent.books.balance import balance
from refund_agent.core.errors import BadInput
from refund_agent.core.shop import Principal, RefundRequest
from refund_ops.importers.formats import read_file
from refund_ops.importers.load import load
from refund_ops.importers.rows import Spelling
from refund_ops.importers.staging import Staging
from tests.support.exports import EMAIL, NOW, WHEN, charge, checked, printed, shopify, table
from tests.support.fakes.stripe import FakeStripe


def payment(id):
    row = {"payment_id": id, "order_id": "1001", "amount": "800.00", "currency": "INR"}
    return table(row | {"status": "captured", "captured_at": f"{WHEN}Z"})


def refund(of, amount, **changes):
    row = {"refund_id": "re_1", "payment_id": of, "amount": amount, "currency": "INR"}
    return table(row | {"status": "succeeded", "created_at": f"{WHEN}Z"} | changes)


def money(records):
    """The captured payments' ids, and the refunds' amounts."""
    captures = [row["payment_id"] for row in records["payments"] if row["status"] == "captured"]
    return captures, sorted(row["amount"] for row in records["refunds"])


@pytest.fixture
def files(tmp_path):
    def files(*texts):
        paths = [tmp_path / uuid.uuid4().hex for _ in texts]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return [read_file(path, Spelling()) for path in paths]

    return files


@pytest.fixture
def shop(world, files):
    class Shop:
        async def load(self, *texts, **options):
            return await load(world.desk.ledger.database, files(*texts), **options)

        async def rows(self):
            return ((await world.desk.books("1001")).records).rows()

        async def agent_refunds(self, payment_id, amount_minor):
            asked = {"payment_id": payment_id, "amount_minor": amount_minor, "currency": "INR"}
            request = RefundRequest(**asked, intent_id=uuid.uuid4().hex, reason="cancelled")
            gateway = Sandbox(world.desk.ledger.database, "main")
            return await gateway.send_refund(Principal(customer_id=EMAIL), request)

    return Shop()


SHOPS = {
    "a stand-in alone": ([shopify("300.00")], ["shopify_1001"], ["300.00"]),
    "a charge replaces it": ([shopify(), table(charge())], ["ch_1"], []),
    "so does a plain payment": ([shopify(), payment("pay_1")], ["pay_1"], []),
    "a failed charge does not": ([shopify(), table(charge(Status="Failed"))], ["shopify_1001"], []),
    "a real duplicate": ([shopify(), table(charge(), charge("ch_2"))], ["ch_1", "ch_2"], []),
    "refunded in both": ([shopify("300"), table(charge(refunded="300"))], ["ch_1"], ["300.00"]),
    "more in Shopify": ([shopify("500"), table(charge(refunded="300"))], ["ch_1"], ["300.00"]),
    "more in Stripe": ([shopify("100"), table(charge(refunded="300"))], ["ch_1"], ["300.00"]),
    "also listed by id": (
        [shopify("300"), table(charge(refunded="300", intent="pi_1")), refund("pi_1", "100")],
        ["ch_1"],
        ["100.00", "200.00"],
    ),
    "listed as failed": (
        [shopify(), table(charge(refunded="300")), refund("ch_1", "100", status="failed")],
        ["ch_1"],
        ["100.00", "300.00"],
    ),
    "listed on the stand-in": (
        [shopify(), table(charge()), refund("shopify_1001", "100")],
        ["ch_1"],
        ["100.00"],
    ),
    "an old export": (
        [shopify(), table(charge()), table(charge(refunded="300"))],
        ["ch_1"],
        ["300.00"],
    ),
    "an intent and its charge": (
        [shopify(), table(charge(intent="pi_1", Description="")), payment("pi_1")],
        ["ch_1"],
        [],
    ),
    "both from Stripe": (
        [shopify(), table(charge(intent="pi_1")), table(charge("pi_1", "300"))],
        ["ch_1"],
        ["300.00"],
    ),
    "with nothing to link them": (
        [shopify(), payment("ch_1"), table(charge("pi_1", "300"))],
        ["ch_1"],
        ["300.00"],
    ),
    "another intent": (
        [shopify(), table(charge(intent="pi_1")), payment("pi_2")],
        ["ch_1", "pi_2"],
        [],
    ),
    "a retry after a failure": (
        [shopify(), table(charge(intent="pi_1", Status="Failed"), charge("ch_2", intent="pi_1"))],
        ["ch_2"],
        [],
    ),
    "a released hold": (
        [shopify(), table(charge(), charge("ch_2", "800", Status="Refunded", Captured="false"))],
        ["ch_1"],
        [],
    ),
    "metadata before description": (
        [shopify(), table(charge(**{"order_id (metadata)": "1002"}))],
        ["shopify_1001"],
        [],
    ),
}


@pytest.mark.parametrize("name", SHOPS)
def test_money_counts_once_in_whichever_order_the_files_come(files, name):
    texts, captures, refunds = SHOPS[name]
    for in_turn in permutations(files(*texts)):
        assert money(checked(in_turn)["records"]) == (captures, refunds)


async def test_files_loaded_one_by_one_end_as_they_would_together(world, shop, files):
    for texts, _, _ in SHOPS.values():
        together = checked(files(*texts))["records"]
        for in_turn in (texts, texts[::-1]):
            await world.sql("delete from sandbox.shops")
            for text in in_turn:
                await shop.load(text)
            rows = await shop.rows()
            assert money(rows) == money(together)
            assert (await shop.load(*texts))["changed"] == 0
            assert (await shop.load(json.dumps(rows)))["changed"] == 0


@pytest.mark.parametrize("name", SHOPS)
def test_what_order_prints_imports_again_and_still_gives_way_to_the_exports(files, name):
    texts, captures, refunds = SHOPS[name]
    records = checked(files(*texts))["records"]
    printed = json.dumps(records)

    # Printed rows do not say which intent is a charge's own, so alone they leave that one out.
    assert (checked(files(printed))["records"] == records) == (name != "another intent")
    assert money(checked(files(printed, *texts))["records"]) == (captures, refunds)


def test_a_printed_stand_in_gives_way_to_the_gateways_rows(files):
    printed = json.dumps(checked(files(shopify("800")))["records"])
    report = checked(files(printed, table(charge(), charge("ch_2", "800"))))
    assert money(report["records"]) == (["ch_1", "ch_2"], ["800.00"])


@pytest.mark.parametrize(
    ("description", "named"),
    [
        ("Example Shop 24 - Order 1001, 2 items, 2026-09-02", ["1001"]),
        ("Invoice #77 for order no. EX-1001", ["EX-1001"]),
        ("Shop #1001 (2026 calendar)", ["1001"]),
        ("Order#1001.", ["1001"]),
        ("1001", ["1001"]),
        ("Orders 1001 and #1002", ["1001", "1002"]),
        ("Order 1001, 1002", ["1001", "1002"]),
        ("Invoice #1001", []),
        ("Reorder 1001", []),
    ],
)
def test_the_order_in_a_description(description, named):
    assert numbers_in(description)[0] == named


def test_a_bare_number_joins_only_an_order_that_fits(files):
    def left(**changes):
        row = charge(**{"Description": "Payment 1001 of 2026"} | changes)
        return [row["id"] for row in checked(files(shopify(), table(row)))["not_joined"]]

    assert left() == []
    assert left(Amount="5.00") == left(**{"Customer Email": "ben@example.com"}) == ["ch_1"]
    assert left(Description="Order 1001 and 1002") == ["ch_1"]


def test_a_dispute_is_kept_and_an_order_with_no_email_is_listed(files):
    disputed = table(charge(**{"Dispute Status": "needs_response"}))
    assert checked(files(shopify(), disputed))["records"]["payments"][0]["disputed"]
    with pytest.raises(BadInput, match="line 3, column Financial Status"):
        files(shopify() + "\nAll of May,,,,800.00,,")
    assert "no Email" in checked(files(shopify(Email="")))["not_joined"][0]["why"]


async def test_goods_that_come_before_or_after_their_order_are_loaded_with_it(shop):
    line = {"line_id": "L1", "order_id": "1001", "title": "Cup", "quantity": 2, "total": "800.00"}
    back = {"return_id": "r1", "order_id": "1001", "line_id": "L1", "quantity": 1}
    back |= {"status": "received"}
    for text in (json.dumps({"lines": [line]}), shopify(), json.dumps({"returns": [back]})):
        await shop.load(text)

    rows = await shop.rows()
    assert (rows["lines"], rows["returns"]) == ([line], [back])
    assert (await shop.load(json.dumps(rows)))["changed"] == 0


async def test_an_export_that_shows_the_agents_own_refund_counts_it_once(shop):
    await shop.load(shopify(), table(charge()))
    await shop.agent_refunds("ch_1", 30_000)
    for _ in range(2):
        await shop.load(shopify("300"), table(charge(refunded="300", on=f"{NOW:%Y-%m-%d}")))
        assert money(await shop.rows())[1] == ["300.00"]
    assert (await shop.load(json.dumps(await shop.rows())))["changed"] == 0


async def test_the_agents_refund_does_not_hide_an_equal_one_by_staff(shop):
    await shop.load(shopify("300"))
    await shop.agent_refunds("shopify_1001", 30_000)

    assert (await shop.load(shopify("300")))["changed"] == 0
    await shop.load(table(charge(refunded="300")))
    assert money(await shop.rows()) == (["ch_1"], ["300.00", "300.00"])


async def test_a_refund_of_a_stand_in_still_counts_once_the_charge_has_come(world, shop):
    await shop.load(shopify())
    made = await shop.agent_refunds("shopify_1001", 80_000)
    await shop.load(table(charge()))

    records = (await world.desk.books("1001")).records
    assert [(r.refund_id, r.payment_id) for r in records.refunds] == [
        (made.refund_id, "shopify_1001")
    ]
    owed = balance(records, [], None).owed
    assert owed["customer_request"] == owed["duplicate"] == 0


async def test_an_older_export_is_passed_over_unless_it_is_to_overwrite(shop):
    await shop.load(shopify("300"))
    assert "--overwrite" in (await shop.load(shopify()))["notes"][0]
    assert money(await shop.rows())[1] == ["300.00"]
    await shop.load(shopify(), overwrite=True)
    assert money(await shop.rows())[1] == []


async def test_a_fault_that_shows_only_in_joining_loads_nothing(world, shop):
    await world.desk.books("8472")
    with pytest.raises(BadInput, match="Refund re_1 is in USD"):
        await shop.load(shopify(), payment("p"), refund("p", "1", currency="USD"))
    assert [row["shop"] for row in await world.sql("select * from sandbox.shops")] == ["sample"]


async def test_a_real_gateway_is_never_asked_for_a_stand_in(world, shop):
    await shop.load(shopify())
    stripe = await world.use_gateway(FakeStripe())
    assert money(await shop.rows()) == (["shopify_1001"], [])

    payment_id = stripe.add_payment("1001", 80_000, "INR")
    assert money(await shop.rows()) == ([payment_id], [])


async def test_the_command(world, tmp_path):
    (tmp_path / "orders.csv").write_text(shopify())
    (tmp_path / "bad.csv").write_text(table(charge(Amount="many")))
    await world.desk.books("8472")

    refused = await world.cli("import", "orders.csv", "bad.csv")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert 'bad.csv, line 2, column Amount ("many")' in refused.stderr
    report = await world.cli_json("import", "orders.csv")
    assert (report["changed"], report["sample_removed"]) == (2, True)
    with pytest.raises(BadInput, match="no order 8472"):
        await world.desk.books("8472")


def another_order(number, **charged):
    paid = charge(f"ch_{number}", Description=f"Order #{number}") | charged
    return shopify(Name=f"#{number}"), table(paid)


async def test_an_import_reads_only_the_rows_that_are_linked_to_its_own(shop, monkeypatch):
    await shop.load(shopify(), table(charge()), *another_order(2002))
    recalled, recall = set(), Staging.recall

    def noting(staging, kind, key, body):
        recalled.add(key)
        recall(staging, kind, key, body)

    monkeypatch.setattr(Staging, "recall", noting)
    report = await shop.load(refund("ch_1", "300.00"))

    assert recalled == {"1001", "ch_1"}
    assert [report["shop"][name] for name in ("orders", "payments", "refunds")] == [2, 2, 1]


async def test_each_import_leaves_what_joining_the_whole_shop_would(world, shop):
    texts = [
        table(charge("ch_bare", Description="Invoice 3003")),
        refund("ch_1", "100.00"),
        table(charge(refunded="300")),
        shopify("300"),
        *another_order(2002, **{"Customer Email": "stranger@example.com"}),
        shopify(Name="#3003"),
        table(charge("ch_nobodys", Description="")),
        payment("pay_moved"),
        payment("pay_moved").replace("1001", "2002"),
        table(charge(refunded="500")),
    ]
    for text in texts:
        report = printed(await shop.load(text))
        if text == shopify("300"):
            await shop.agent_refunds("ch_1", 20_000)
        await world.sql("update sandbox.imported set always_read = true")
        whole = printed(await shop.load(text))

        assert whole["changed"] == 0, text
        assert (report["shop"], report["not_joined"]) == (whole["shop"], whole["not_joined"])


async def test_the_report_counts_the_shop_as_a_check_of_all_its_files_does(shop, files):
    stranger = another_order(2002, **{"Customer Email": "stranger@example.com"})
    texts = [*stranger, shopify("300"), table(charge())]
    for text in texts:
        report = printed(await shop.load(text))

    whole = checked(files(*texts))
    assert (report["shop"], report["not_joined"]) == (whole["shop"], whole["not_joined"])
    assert report["not_joined"]
