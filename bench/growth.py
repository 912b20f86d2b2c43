"""Ten times the size: is the cost at most ten times as much?

A case's ratio is its cost at ten times the size, over ten times its cost. So 1 is in proportion,
0.1 is flat, and 10 is quadratic. The cost is CPU time: Postgres's, and that of this process, which
holds the worker, the console and the commands. Python's start is left out, as it would hide growth.
"""

import asyncio
import gc
import os
import tempfile
import time
import uuid
from contextlib import AsyncExitStack, chdir, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
from typer.testing import CliRunner

from bench import import_scale
from refund_agent.core.goods import Item
from refund_ops.commands import app
from refund_ops.desk.changes import ChangeForm
from refund_ops.importers.formats import read_file
from refund_ops.importers.load import load
from refund_ops.importers.rows import Spelling
from tests.support import boutique
from tests.support.browser import API_TOKEN, BEARER, in_process, signed_in_client, ticket
from tests.support.staff import run_request, staff_refund
from tests.support.world import execute, open_world, states

LEAST_SECONDS = 0.3  # a case is repeated for this long, as Postgres's time comes in 10 ms ticks


class Trial:
    """One installation at one size, and the cost of each case on it."""

    def __init__(self, world, postgres, least_seconds):
        self.world, self.postgres, self.least_seconds = world, postgres, least_seconds
        self.costs = {}

    def cpu_seconds(self):
        seconds = time.process_time() + sum(self.postgres.cpu_times()[:4])  # with ended children
        for child in self.postgres.children():
            with suppress(psutil.NoSuchProcess):
                seconds += sum(child.cpu_times()[:2])
        return seconds

    async def once(self, name, action):
        began = self.cpu_seconds()
        result = await action()
        self.costs[name] = self.cpu_seconds() - began
        return result

    async def repeated(self, name, action):
        began, until, times = self.cpu_seconds(), time.process_time() + self.least_seconds, 0
        while not times or time.process_time() < until:
            await action()
            times += 1
        self.costs[name] = (self.cpu_seconds() - began) / times

    async def reads(self, *reads, **ids):
        """Each is an address to get, or a command's words, with `{names}` for the ids."""
        for read in reads:
            action = self.get if read.startswith("/") else self.command
            await self.repeated(read, partial(action, read.format(**ids)))

    async def get(self, path):
        client = self.api if path.startswith("/api") else self.console
        (await client.get(path)).raise_for_status()

    async def command(self, words):
        with patch.dict(os.environ, self.world.environment, clear=True), chdir(self.world.folder):
            done = await asyncio.to_thread(CliRunner().invoke, app, words.split())
        assert done.exit_code == 0, (words, done.exception)

    async def open_clients(self):
        self.world.set(api_token=API_TOKEN)
        self.console = await signed_in_client(self.world)
        self.api = await in_process(self.world, headers=BEARER)

    async def post_ticket(self, **fields):
        posted = ticket(request_id=uuid.uuid4().hex, **fields)
        return (await self.api.post("/api/tickets", json=posted)).raise_for_status().json()

    async def change(self, kind, order_id, **wish):
        async def make():
            form = ChangeForm(kind, order_id, "lena", **wish)
            preview = await self.world.desk.preview_change(form)
            return await run_request(self.world, preview.request(uuid.uuid4().hex))

        run = await self.once(f"change {kind}", make)
        assert run["status"] == "completed", run["detail"]
        return run


async def long_order(trial, size):
    """Orders of `size` lines. Each change names all but the first two."""
    world = trial.world
    lines = boutique.LINES | {f"L{n}": (f"Print {n}", 2, 200) for n in range(3, size + 1)}
    items = [Item(line_id=line_id, quantity=1) for line_id in list(lines)[2:]]
    for order_id in "1234":
        customer = {"customer_id": f"cus_{order_id}"}
        await boutique.add_order(world, order_id, order_id != "4", lines, **customer)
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


async def many_legs(trial, size):
    """One grant that pays back `size` duplicate charges."""
    world = trial.world
    await world.add_order("1", str(2000 // size), captures=size + 1)
    run = await trial.once("ticket", world.run)
    await trial.repeated("approval page", partial(trial.get, f"/runs/{run['run_id']}"))
    run = await trial.once("approve and pay", lambda: world.approve(run, approver="lena"))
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
    await trial.reads("/", "/cases", "/runs", "/drafts", "/overview")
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
