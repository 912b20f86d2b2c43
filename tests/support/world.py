"""One installation for one test: its own database and task queue, on real servers."""

import asyncio
import json
import re
import uuid
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import asyncpg
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.service import RPCError

import worker
from refund_agent.backends import store
from refund_agent.core.approvals import approves, ruling_for
from refund_agent.core.errors import SetupError
from refund_agent.core.money import to_minor
from refund_agent.core.runs import RunRequest
from refund_agent.core.shop import Order, Payment, Refund
from refund_agent.ledger import Ledger
from refund_agent.ledger.database import Database
from refund_agent.profiles.code import BUNDLED
from refund_ops.desk import open_desk
from refund_ops.desk import ruling_on as ruling_on
from refund_ops.testing.installation import PATIENCE_SECONDS as PATIENCE_SECONDS
from refund_ops.testing.installation import Installation, new_settings
from refund_ops.testing.installation import new_database as new_database
from tests.support import forked

CUSTOMER = "cus_1"


async def eventually(condition):
    """Wait for a function, plain or async, to return something true."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.05)


def attempts_of(run, name=None, kind=None):
    return [a for a in run["attempts"] if name in (None, a["name"]) and kind in (None, a["kind"])]


def outcomes(run, name=None, kind=None):
    return [attempt["outcome"] for attempt in attempts_of(run, name, kind)]


def error_codes(run, name=None):
    seen = [attempt["observation"] or {} for attempt in attempts_of(run, name)]
    return [one["error"]["code"] for one in seen if one.get("error")]


def states(run):
    return [refund["state"] for refund in run["refunds"]]


def open_cases(run):
    return {case["kind"]: case["detail"] for case in run["cases"] if not case["handled_at"]}


def doubts(pending):
    return [doubt["code"] for doubt in pending["doubts"]]


async def reset(world, run_id):
    """To the first workflow task, as the Temporal UI offers."""
    client, history = await world.desk.client(), await (await world.handle(run_id)).fetch_history()
    done = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    await client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run_id),
            workflow_task_finish_event_id=next(
                e.event_id for e in history.events if e.event_type == done
            ),
            request_id=uuid.uuid4().hex,
        )
    )


async def execute(settings, *statements):
    db = await asyncpg.connect(settings.database_url.get_secret_value())
    for statement in statements:
        await db.execute(statement)
    await db.close()


async def migrated_template(servers):
    """A database to copy, which is quicker than migrating one for each test."""
    url = await new_database(servers)
    database = await Database.connect(url)
    await Ledger.open(database)
    await database.aclose()
    return url.rpartition("/")[2]


@asynccontextmanager
async def open_world(servers, folder, template=None):
    settings = await new_settings(servers, folder, template or "template1")
    if template:  # run ids come from it, and all worlds share one Temporal
        await execute(settings, "update ledger.installation set installation_id = default")
    async with AsyncExitStack() as exits:
        desk = await exits.enter_async_context(open_desk(settings))
        world = World(desk, folder, exits)
        try:
            yield world
        finally:
            await world.close()


class World(Installation):
    """Set it up, then `start` or `run` a ticket: the first of those starts a worker in-process."""

    def __init__(self, desk, folder, exits):
        self.desk = desk
        super().__init__(desk.settings, folder)
        self.exits = exits
        self.gateway = self.services = self._worker = None
        self.interceptors = []
        self.changes = {}
        self._start = forked.detach

    @property
    def settings(self):
        return self.desk.settings

    @settings.setter
    def settings(self, settings):
        self.desk.settings = settings

    async def cli(self, *args, input="", **environment):
        given = args, self.environment | environment, self.folder, input, PATIENCE_SECONDS * 2
        return await asyncio.to_thread(forked.run, *given)

    def change_profile(self, name="refund", **values):
        """Replace the first value of each key in a bundled profile. Changes add up."""
        toml = (BUNDLED / name / "profile.toml").read_text()
        values = self.changes[name] = self.changes.get(name, {}) | values
        for key, value in values.items():
            toml, found = re.subn(
                rf"(?m)^{key} = .*$", f"{key} = {json.dumps(value)}", toml, count=1
            )
            toml = toml if found else f"{key} = {json.dumps(value)}\n{toml}"
        folder = self.folder / "profiles" / name
        folder.mkdir(parents=True, exist_ok=True)
        base = "" if "based_on" in toml else f'based_on = "{name}"\n'
        (folder / "profile.toml").write_text(base + toml)
        (folder / "instructions.md").write_text("")
        self.set(profiles=folder.parent)

    async def use_gateway(self, fake):
        self.gateway = await self.exits.enter_async_context(fake)
        self.set(**fake.settings)
        return fake

    async def add_order(
        self, order_id, total, captures=2, *, customer=CUSTOMER, refunds=(), **more
    ):
        """An order paid `captures` times, as pay_ID_1, pay_ID_2… Returns the payments' ids."""
        currency = more.pop("currency", "INR")
        when = datetime.now(UTC) - timedelta(days=more.pop("days_ago", 3))
        money = {"amount_minor": to_minor(total, currency), "currency": currency}
        ids = [f"pay_{order_id}_{number}" for number in range(1, captures + 1)]
        if self.gateway:
            ids = [self.gateway.add_payment(order_id, money["amount_minor"], currency) for _ in ids]
        order = {"order_id": order_id, "customer_id": customer, "status": "paid", "placed_at": when}
        rows = store.ShopRows(
            [Order(**order | more, total_minor=money["amount_minor"], currency=currency)]
        )
        for place, payment_id in enumerate(ids):
            captured = {"status": "captured", "captured_at": when + timedelta(seconds=place)}
            rows.payments.append(
                Payment(payment_id=payment_id, order_id=order_id, **money, **captured)
            )
        await self.save(rows)
        for refund_id, status in refunds:
            await self.add_refund(refund_id, ids[-1], total, status, currency)
        return ids

    async def add_refund(self, refund_id, payment_id, amount, status="succeeded", currency="INR"):
        """A refund that staff made, in the sandbox."""
        money = {"amount_minor": to_minor(amount, currency), "currency": currency}
        ids = {"refund_id": refund_id, "payment_id": payment_id}
        refund = Refund(**ids, **money, status=status, created_at=datetime.now(UTC))
        await self.save(store.ShopRows(refunds=[refund]))

    async def save(self, rows):
        async with self.desk.ledger.transaction() as db:
            await store.save(db, store.MAIN_SHOP, rows)

    async def refunded(self, order_id):
        """The amounts of the agent's refunds, by the gateway's own records."""
        records = (await self.desk.books(order_id)).records
        return [refund.row()["amount"] for refund in records.refunds if refund.intent_id]

    async def sql(self, query, *values):
        async with self.desk.ledger.transaction() as db:
            return await db.fetch(query, *values)

    async def tamper(self, query, *values):
        """Past the ledger's triggers, as a restore from a backup goes."""
        async with self.desk.ledger.transaction() as db:
            await db.execute("set local session_replication_role = replica")
            await db.execute(query, *values)

    async def start_worker(self):
        self._worker = AsyncExitStack()
        self.services = await self._worker.enter_async_context(worker.open_services(self.settings))
        client = await worker.connect(self.settings, runtime=self.services.telemetry.runtime)
        built = worker.build_worker(client, self.services, *self.interceptors)
        await self._worker.enter_async_context(built)

    async def stop_worker(self):
        if self._worker:
            await self._worker.aclose()
            self._worker = None

    async def restart_worker(self):
        await self.stop_worker()
        await self.start_worker()

    async def start(self, text="Order 1 was charged twice.", customer=CUSTOMER, **request):
        if not (self._worker or self.processes):
            await self.start_worker()
        return await self.desk.start(RunRequest(text=text, customer_id=customer, **request))

    async def run(self, *args, **request):
        """Start a run, and return it once it has ended or waits for a person."""
        return await self.follow(await self.start(*args, **request))

    async def follow(self, run_id):
        return await asyncio.wait_for(self.desk.follow(run_id), PATIENCE_SECONDS)

    async def finished(self, run_id):
        async def done():
            return (await self.desk.run(run_id)).status

        await eventually(done)
        return await self.desk.view(run_id)

    async def waits_for(self, run_id, kind):
        async def waits():
            return (await self.desk.run(run_id)).waiting_for == kind

        await eventually(waits)
        return await self.desk.view(run_id)

    async def rule(self, run, signal="approve_refund", approver="asha", token=None, **changes):
        pending = (run["pending_approval"] or run["pending_action"]) | changes
        signal, ruling = ruling_for(pending, approves(signal), approver, None, token)
        return await asyncio.wait_for(
            self.desk.rule(run["run_id"], signal, ruling), PATIENCE_SECONDS
        )

    async def approve(self, run, **options):
        assert (await self.rule(run, **options)).counted
        return await self.follow(run["run_id"])

    async def reject(self, run):
        return await self.approve(run, signal="reject_refund")

    async def handle(self, run_id):
        return (await self.desk.client()).get_workflow_handle(run_id)

    async def close(self):
        for process in self.processes:  # before a gateway that holds their requests lets go
            process.kill()
        if self.model:
            self.model.released.set()
        if hasattr(self.gateway, "release"):
            self.gateway.release()
        await self.stop_worker()
        if self.settings.has_helpdesk or self.settings.reconcile_seconds:
            await self._delete_schedules()
        await super().close()

    async def _delete_schedules(self):
        """They would go on firing, some every second, in the Temporal that all the tests share."""
        for job in ("helpdesk", "reconciler"):
            with suppress(RPCError, SetupError):  # there is none, or the test has stopped Temporal
                client = await self.desk.client()
                schedule = client.get_schedule_handle(f"{self.settings.task_queue}-{job}")
                await schedule.delete(rpc_timeout=timedelta(seconds=2))
