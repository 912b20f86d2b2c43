"""The guided tour. It has its own worker, task queue and shop, so it touches nothing real."""

import asyncio
import secrets
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest

from refund_agent.agent import closing
from refund_agent.backends import store
from refund_agent.backends.sample_shop import sample_rows
from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.core.approvals import ruling_for
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.record import Json
from refund_agent.core.runs import RunRequest
from refund_agent.settings import Settings
from refund_ops.desk import Desk, open_desk
from refund_ops.screens import out, plain, say
from refund_ops.screens.books import records_table
from refund_ops.screens.run import LiveSteps, show_report
from refund_ops.stack import spawn_worker, stop_worker

_INHERITED_SETTINGS = {"home", "cache", "database_url", "temporal_address", "temporal_ui_url"}
_INHERITED_SETTINGS |= {"anthropic_api_key", "anthropic_base_url", "anthropic_workspace_id"}
_INHERITED_SETTINGS |= {"model", "model_provider", "model_prices", "history_key"}


async def run_demo(real: Settings) -> None:
    name = f"demo-{secrets.token_hex(4)}"
    own = {"task_queue": name, "reconcile_seconds": 0, "heartbeat_seconds": 3, "scratch_only": True}
    settings = Settings.model_validate(
        {key: getattr(real, key) for key in _INHERITED_SETTINGS} | own
    )
    # Open with the real settings, since an upgrade looks for old workers on the real task queue.
    async with open_desk(real) as desk:
        desk.settings = settings
        async with desk.ledger.transaction() as db:
            await store.save(db, SCRATCH_PREFIX + name, sample_rows())
        tour = _Tour(desk, name)
        try:
            async with tour.worker():
                await tour.already_refunding()
                await tour.approved_by_signal()
                await tour.one_damaged_item()
                await tour.return_seen_through()
            await tour.killed_mid_refund()
        finally:
            await tour.leave_nothing_open()
    _heading("The stack is still up. Next:")
    say('  refund-agent start "Order 8473 was charged twice." --customer cus_205')
    say("  refund-agent list")
    say("\nTo approve in a browser, register yourself and start the console:")
    say("  refund-agent approvers add YOUR_NAME --limit INR=5000")
    say("  refund-agent serve")
    say("\n`refund-agent down` stops it all.")
    if not shutil.which("refund-agent"):
        say(f"The command is in {Path(sys.executable).parent}. Put that folder on your PATH.")


class _Tour:
    def __init__(self, desk: Desk, name: str) -> None:
        self._desk = desk
        self._name = name
        self._run_ids: list[str] = []

    async def already_refunding(self) -> None:
        _heading("Act 1 of 5: a refund is already on its way, so nothing more is paid")
        ticket = (
            "Order 8472 was charged twice, and my refund has not arrived. "
            "Please investigate and resolve it."
        )
        run_id = await self._start(ticket, "cus_204")
        show_report(await self._desk.watch(run_id, LiveSteps()))

    async def approved_by_signal(self) -> None:
        _heading("Act 2 of 5: a large refund waits for a person")
        await self._with_approval("I was charged twice for order 8473. Please fix it.", "cus_205")

    async def one_damaged_item(self) -> None:
        _heading("Act 3 of 5: one item is refunded, at the price that code works out")
        ticket = "One of the tea glasses in order 8478 arrived broken. Please refund it."
        await self._with_approval(ticket, "cus_209")

    async def return_seen_through(self) -> None:
        _heading("Act 4 of 5: a return is started, and its refund follows with no second ticket")
        order_id, shop = "8482", SCRATCH_PREFIX + self._name
        ticket = f"I would like to return the teapot from order {order_id}."
        show_report(
            await self._desk.watch(await self._start(ticket, "customer@example.com"), LiveSteps())
        )
        if (await self._desk.books(order_id, shop)).awaited:  # a model may decide otherwise
            say(f"\n  The parcel arrives. Staff run: refund-agent receive {order_id}", "yellow")
            self._run_ids.append(await self._desk.receive(order_id, [], "demo", shop_name=shop))
            show_report(await self._desk.watch(self._run_ids[-1], LiveSteps()))

    async def _with_approval(self, ticket: str, customer_id: str) -> None:
        run_id, live = await self._start(ticket, customer_id), LiveSteps()
        run = await self._desk.watch(run_id, live)
        if pending := run.waiting:
            signal, ruling = ruling_for(pending.ruling_fields, True, "demo", None, None)
            say(f"  The run waits. {pending.verdict} The demo signals {signal}:", "yellow")
            say(f"  {ruling.model_dump_json(exclude_none=True)}", "dim")
            await self._desk.rule(run_id, signal, ruling)
            run = await self._desk.watch(run_id, live)
        show_report(run)

    async def killed_mid_refund(self) -> None:
        _heading("Act 5 of 5: the worker is killed in the middle of a refund")
        order_id, live = "8474", LiveSteps()
        async with self.worker(sandbox_fault="stall_after_refund") as process:
            run_id = await self._start(f"Order {order_id} was charged twice.", "cus_206")
            while not (await self._records(order_id))["refunds"]:
                live(run := await self._desk.document(run_id))
                if run.state != "running":  # a model may decide otherwise
                    return show_report(run)
                await asyncio.sleep(0.1)
            live(await self._desk.document(run_id))
            process.kill()
        await self._skip_the_wait_for_the_dead_worker(run_id)
        say("  The gateway has the refund. The worker gets SIGKILL before it hears so.", "red")
        say("  A new worker starts, and looks at the gateway before it sends anything.", "yellow")
        async with self.worker():
            show_report(await self._desk.watch(run_id, live))
        refunds = (await self._records(order_id))["refunds"]
        say(f"\nRefunds that the gateway holds for order {order_id}: {len(refunds)}", "bold")
        return out.print(records_table([], [], refunds))

    async def _skip_the_wait_for_the_dead_worker(self, run_id: str) -> None:
        """Temporal would otherwise hold the run for the dead worker for three more heartbeats."""
        client, run = await self._desk.client(), WorkflowExecution(workflow_id=run_id)
        request = ResetStickyTaskQueueRequest(namespace=client.namespace, execution=run)
        await client.workflow_service.reset_sticky_task_queue(request)

    @asynccontextmanager
    async def worker(self, **changes: object) -> AsyncIterator["subprocess.Popen[bytes]"]:
        settings = self._desk.settings.model_copy(update=changes)
        process = spawn_worker(settings, settings.home / "demo" / "worker.log")
        try:
            yield process
        finally:
            stop_worker(process, settings)

    async def leave_nothing_open(self) -> None:
        """Close every unfinished run, since no worker will poll the demo's task queue again."""
        for run_id in self._run_ids:
            if not (await self._desk.run(run_id)).status:
                stop = Stop(reason=StopReason.CANCELLED, detail="The demo ended.")
                await closing.close_run(self._desk.ledger, run_id, stop)
                await (await self._desk.client()).get_workflow_handle(run_id).terminate()

    async def _start(self, ticket: str, customer_id: str) -> str:
        out.print(plain(f'{customer_id} writes: "{ticket}"\n', "italic"))
        request = RunRequest(text=ticket, customer_id=customer_id, scratch_shop=self._name)
        self._run_ids.append(await self._desk.start(request))
        return self._run_ids[-1]

    async def _records(self, order_id: str) -> Json:
        return ((await self._desk.books(order_id, SCRATCH_PREFIX + self._name)).records).rows()


def _heading(text: str) -> None:
    out.print()
    say(text, "bold cyan")
