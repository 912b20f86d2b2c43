"""Ten times the size: is the cost at most ten times as much?

A case's ratio is its cost at ten times the size, over ten times its cost. So 1 is in proportion,
0.1 is flat, and 10 is quadratic. The cost is CPU time: Postgres's, and that of this process, which
holds the worker, the console and the commands. Python's start is left out, as it would hide growth.
"""

import gc
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import psutil

from bench import import_scale
from bench.trial import LEAST_SECONDS, Trial
from refund_agent.core.goods import Item
from refund_ops.importers.formats import read_file
from refund_ops.importers.load import load
from refund_ops.importers.rows import Spelling
from tests.support import boutique
from tests.support.fakes.shopify_changes import number_of
from tests.support.shops import PUNE, StockedShopify
from tests.support.staff import add_lead, staff_refund
from tests.support.world import execute, open_world, states


async def long_order(trial, size):
    """Orders of `size` lines. Each change names all but the first two."""
    world = trial.world
    lines = boutique.LINES | {f"L{n}": (f"Print {n}", 2, 200) for n in range(3, size + 1)}
    items = [Item(line_id=line_id, quantity=1) for line_id in list(lines)[2:]]
    for order_id in "1234":
        customer = {"customer_id": f"cus_{order_id}"}
        await boutique.add_order(world, order_id, order_id != "4", lines, **customer)
    units = {f"units:{item.line_id}": "1" for item in items}
    await trial.form("/refund?order=3", "/refund", reason="damaged", **units)
    await trial.form("/change?order=3&kind=return", "/change", **units)
    await trial.change("return", "1", items=items)
    await trial.reads("/returns")
    await trial.once("receive", lambda: boutique.receive(world, by="lena"))
    await trial.change("replace", "2", items=items, reason="damaged")
    await trial.change("address", "4", address=boutique.MILL)
    await trial.change("edit", "4", items=items)
    run = await trial.once("refund", lambda: staff_refund(world, None, "damaged", "3", items=items))
    assert states(run) == ["processing"], run["detail"]
    await trial.once("ticket", lambda: world.run("Where is the refund for order 1?"))
    await trial.reads("order 1", "/orders/1", "/refund?order=3", "/change?order=3&kind=return")
    await _read_run(trial, run["run_id"])
    await trial.once("erase", partial(trial.command, "erase --customer cus_3 --yes"))


async def long_order_on_shopify(trial, size):
    """The cost includes that of the loopback Shopify, which runs in this process."""
    world, shop = trial.world, await trial.world.use_gateway(StockedShopify())
    token = await add_lead(world)
    await world.restart_worker()
    prints = [(shop.add_variant(n, f"Print {n}", 200), 2) for n in range(size)]
    wishes = {}
    for name in ("101", "102", "103"):
        order = shop.sell(name, shop.add_customer(f"{name}@example.com", "C Rao", PUNE), prints)
        items = [Item(line_id=number_of(line), quantity=1) for line in order["lineItems"]]
        wishes[name] = {"items": items, "token": token}
        if name != "103":
            shop.ship(order)
    await trial.reads("order 101")
    await trial.change("return", "101", **wishes["101"])
    await trial.once("receive", lambda: boutique.receive(world, "101", by="lena", token=token))
    run = await trial.once(
        "refund", lambda: staff_refund(world, None, "damaged", "102", **wishes["102"])
    )
    assert states(run) == ["succeeded"], run["detail"]
    await trial.change("edit", "103", **wishes["103"])


async def large_batch(trial, size):
    """`size` tickets, each for a refund of its own, and then what follows from that many."""
    world, rows = trial.world, ["request_id,customer_id,text"]
    for n in range(1000, 1000 + size):
        await world.add_order(str(n), "10.00", customer=f"cus_{n}")
        rows.append(f"t{n},cus_{n},Order {n} was charged twice.")
    (world.folder / "tickets.csv").write_text("\n".join(rows))
    await trial.once("batch", partial(trial.command, "batch tickets.csv"))
    assert await world.desk.waiting_drafts(1)
    await trial.reads("export", "reconcile", "/drafts", "/overview")
    await trial.form("/drafts", "/drafts/dismiss")


async def many_legs(trial, size):
    """One grant that pays back `size` duplicate charges."""
    world = trial.world
    await world.add_order("1", str(2000 // size), captures=size + 1)
    run = await trial.once("ticket", world.run)
    await trial.repeated("approval page", partial(trial.get, f"/runs/{run['run_id']}"))
    run = await trial.once("approve and pay", lambda: world.approve(run, approver="lena"))
    await trial.reads("export")
    assert states(run) == ["processing"] * size
    await trial.reads("order 1", "/orders/1")
    await _read_run(trial, run["run_id"])


async def long_thread(trial, size):
    """`size` messages to a run that waits for an approver."""
    world = trial.world
    await world.add_order("1", "2000.00")
    run_id = (await world.run(thread_id="thread"))["run_id"]
    text = "I am still waiting to hear about the second charge. " * 5

    async def write():
        for _ in range(size):
            await trial.post_ticket(text=text, thread_id="thread")

    await trial.once("POST /api/tickets", write)
    path = f"/api/runs/{run_id}/messages"
    answer = await trial.once("POST messages", lambda: trial.api.post(path, json={"text": text}))
    assert answer.json()["counted"]
    await _read_run(trial, run_id)
    await trial.form(f"/runs/{run_id}", "/runs/", signal="reject_refund")


async def large_catalogue(trial, size):
    """A shirt that comes in `size` variants."""
    prices = boutique.PRICES | {f"V{n}": 60_000 for n in range(size)}
    await boutique.add_order(trial.world, variants=boutique.catalogue(prices))
    await trial.reads("order 1", "/change?order=1&kind=return")
    await trial.change("return", "1", variants={"L1": "L"})
    await trial.once("receive", lambda: boutique.receive(trial.world, by="lena"))


async def long_queues(trial, size):
    """`size` requests that wait for an approver, each with a case: copies of one real run."""
    world = trial.world
    await world.add_order("1", "2000.00")
    run = await world.run()
    own = "'copy' || n"
    copies = {
        "runs": {"run_id": own, "request_id": own},
        "grants": {"run_id": own, "grant_id": own, "order_id": own},
        "intents": {"grant_id": own, "intent_id": own, "payment_id": own},
    }
    for table, changes in copies.items():
        [row] = await world.sql(f"select * from ledger.{table}")
        values = ", ".join(changes.get(name, name) for name in dict(row))
        await world.tamper(
            f"""insert into ledger.{table}
            select {values} from ledger.{table}, generate_series(2, {size}) n"""
        )
    await world.tamper(
        """insert into ledger.cases (kind, subject, run_id, detail)
        select 'handed_over', run_id, run_id, 'It needs a person.' from ledger.runs"""
    )
    await world.sql("analyze")
    await trial.reads("list", "list --needs-attention", "approvals", "approvals --json")
    await trial.reads("/", "/cases", "/runs", "/overview", "/next")
    await trial.reads("/runs/{run}", run=run["run_id"])


async def large_shop(trial, size):
    """An export of `size` orders, and then one that repeats ten of them."""

    async def import_orders(orders):
        shopify, stripe = trial.world.folder / "shopify.csv", trial.world.folder / "stripe.csv"
        import_scale.write_export(shopify, import_scale.SHOPIFY, import_scale.shopify_rows, orders)
        import_scale.write_export(stripe, import_scale.STRIPE, import_scale.stripe_rows, orders)
        files = [read_file(path, Spelling()) for path in (shopify, stripe)]
        await load(trial.world.desk.ledger.database, files)

    await trial.once("import it all", partial(import_orders, size))
    await trial.repeated("import ten orders", partial(import_orders, 10))
    await trial.reads("order 5", "/runs?q=5")


async def _read_run(trial, run_id):
    reads = ("show {run}", "/runs/{run}", "/runs/{run}/trace", "/api/runs/{run}")
    await trial.reads(*reads, run=run_id)


# Each subject's smaller size.
SIZES = {
    long_order: 25,
    long_order_on_shopify: 25,
    large_batch: 10,
    many_legs: 20,
    long_thread: 20,
    large_catalogue: 200,
    long_queues: 200,
    large_shop: 500,
}


async def costs_of(servers, subject, size, least_seconds=LEAST_SECONDS):
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        world = await exits.enter_async_context(open_world(servers, folder))
        [(pid,)] = await world.sql("select pg_backend_pid()")
        trial = Trial(world, psutil.Process(pid).parent(), least_seconds)
        await trial.open_clients()
        await world.start_worker()
        gc.collect()
        gc.freeze()  # as the worker does, or one case would pay for a pass over the SDKs
        exits.callback(gc.unfreeze)
        await subject(trial, size)
        return trial.costs


async def growth(servers):
    # Otherwise one case would pay for vacuuming what another wrote.
    await execute(servers, "alter system set autovacuum = off", "select pg_reload_conf()")
    ratios, milliseconds = {}, {}
    for subject, size in SIZES.items():
        await costs_of(servers, subject, size, 0)  # so that no first use counts for the small size
        small, large = [await costs_of(servers, subject, n) for n in (size, 10 * size)]
        for case in small:
            name = f"{subject.__name__}: {case}"
            ratios[name] = large[case] / (10 * small[case])
            milliseconds[name] = [round(1000 * costs[case]) for costs in (small, large)]
    return {
        "worst_growth_ratio": max(ratios.values()),
        "growth_ratios": ratios,
        "growth_cpu_milliseconds": milliseconds,
    }
