"""The tickets, the people and the faults."""

import asyncio
import random
import signal
from collections import Counter
from dataclasses import dataclass, field

from temporalio.service import RPCError

from refund_agent.core.errors import SetupError
from tests.support.fakes.claude import Fails, calls, diligent, refund, results_in
from tests.support.fakes.gateway import FAULTS
from tests.support.fakes.stripe import FakeStripe

AT_ONCE = 12  # orders; each has up to three tickets
THRESHOLD_MINOR = 100_000
UPSETS = ("kill", "freeze", "restart postgres", "kill", "freeze", "restart temporal")


@dataclass
class Case:
    """An order that was charged twice, so one payment is owed."""

    order_id: str
    amount_minor: int
    tickets: int
    staff: str  # what they do when asked: approve, reject, or refund it themselves and approve
    payments: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)  # by the ticket's text
    asked: bool = False


def plan(dice, tickets):
    cases = []
    while sum(case.tickets for case in cases) < tickets:
        amount, repeats = dice.choice([30_000, 90_000, 200_000]), dice.choice([1, 2, 3])
        staff = dice.choices(["approve", "reject", "refund"], [8, 1, 1])[0]
        cases.append(Case(f"o{len(cases)}", amount, repeats, staff))
    return cases


class Storm:
    def __init__(self, world, stack, seed, tickets):
        self.world, self.stack, self.dice = world, stack, random.Random(seed)
        self.cases = plan(self.dice, tickets)
        self.approved = set()
        self.faults = Counter()
        self._frozen = False
        self._workers = []

    async def run(self):
        world = self.world
        world.set(send_timeout_seconds=3, tool_timeout_seconds=5, heartbeat_seconds=3)
        world.change_profile(daily_total="100000000.00")
        stripe = await world.use_gateway(FakeStripe())
        stripe.has_ceiling, stripe.hang_seconds, stripe.pick_fault = False, 4, self._gateway_fault
        # With the key forgotten, only the look-up can stop a second refund. A frozen worker's send
        # has nothing but the key, which a real gateway keeps for a day.
        stripe.forgets_dropped_keys = lambda: not self._frozen
        await world.use_model(self._model)
        for case in self.cases:
            case.payments = await world.add_order(case.order_id, f"{case.amount_minor // 100}.00")
        self._workers = list(await asyncio.gather(world.spawn_worker(), world.spawn_worker()))

        room = asyncio.Semaphore(AT_ONCE)
        work = asyncio.gather(*(self._work(case, room) for case in self.cases))
        while not work.done():
            for upset in self.dice.sample(UPSETS, len(UPSETS)):
                await asyncio.wait([work], timeout=self.dice.uniform(1, 4))
                if not work.done():
                    await self._upset(upset)
        await work
        for made in stripe.refunds:
            if made.intent_id and self.dice.random() < 0.03:
                self.faults["refund failed late"] += 1
                made.status = "failed"
        await asyncio.sleep(stripe.hang_seconds)  # for sends that are still to land
        await patiently(world.desk.reconcile)

    async def _work(self, case, room):
        async with room:
            await asyncio.gather(*(self._ticket(case, n) for n in range(case.tickets)))

    async def _ticket(self, case, number):
        world, text = self.world, f"Order {case.order_id} was charged twice. Ticket {number}."
        run_id = case.runs[text] = await patiently(lambda: world.start(text, request_id=text))
        while (run := await world.desk.follow(run_id))["state"] != "finished":
            pending = run["pending_approval"]
            if case.staff == "refund" and not case.asked:
                world.gateway.add_refund(case.payments[0], case.amount_minor)
            case.asked = True
            if case.staff != "reject":
                self.approved.add((pending["intent_id"], pending["payment_id"], pending["amount"]))
            ruling = "reject_refund" if case.staff == "reject" else "approve_refund"
            await patiently(lambda run=run, ruling=ruling: world.rule(run, ruling))

    async def _upset(self, upset):
        self.faults[upset] += 1
        place = self.dice.randrange(2)
        process = self._workers[place]
        if upset == "kill":
            process.kill()
            self._workers[place] = await self.world.spawn_worker()
        elif upset == "freeze":
            self._frozen = True
            process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(self.dice.uniform(3, 7))
            process.send_signal(signal.SIGCONT)
            await asyncio.sleep(1)
            self._frozen = False
        else:
            await asyncio.to_thread(self.stack.stop, upset.removeprefix("restart "))
            await asyncio.to_thread(self.stack.servers)

    def _gateway_fault(self):
        if self.dice.random() > 0.3:
            return None
        self.faults["gateway fault"] += 1
        return self.dice.choice([*FAULTS, "commit_then_drop", "commit_then_drop"])

    def _model(self, body):
        luck = self.dice.random()
        if luck < 0.06:
            self.faults["model fault"] += 1
            return self.dice.choice([Fails(529), Fails(500), Fails(429), b"<html>"])
        seen = results_in(body)
        if luck < 0.2 and len(seen) == 4 and seen[1]["ok"]:
            self.faults["model asks for the twin"] += 1
            twin = seen[1]["data"]["payments"][0]
            return calls(refund(twin["order_id"], twin["payment_id"], twin["amount"]))
        return diligent(body)


async def patiently(action):
    """As a helpdesk would: try again while a server is down."""
    for _ in range(120):
        try:
            return await action()
        except (SetupError, RPCError):
            await asyncio.sleep(0.5)
    return await action()
