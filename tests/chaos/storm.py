"""The tickets, the people and the faults."""

import asyncio
import random
import shutil
import signal
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import psutil
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.shop import Payment
from tests.chaos.boutique import Boutique
from tests.chaos.gateway import CarelessStripe
from tests.chaos.helpdesk import Helpdesk
from tests.chaos.leads import Lead
from tests.chaos.mail import Mailroom
from tests.chaos.model import WITHDRAWN, moody_reviewer, unreliable
from tests.chaos.patience import follow, patiently, until
from tests.chaos.privacy import RETAIN_DAYS
from tests.chaos.shopify import ShopifyStorm
from tests.chaos.warehouse import Warehouse
from tests.support.fakes.gateway import FAULTS
from tests.support.goods import goods
from tests.support.secrecy import new_key
from tests.support.staff import lower
from tests.support.trials import TrialService, write_profile

AT_ONCE = 24  # orders; each has up to five tickets
STUCK_AFTER_SECONDS = 900  # for one order; a back-off is a minute
THRESHOLD_MINOR = 100_000
UPSETS = ("kill", "freeze", "restart postgres", "kill", "freeze", "restart temporal")
UPSETS += ("throttle",)
ORDERS_A_ROUND = 20  # of all those upsets
MOST_ROUNDS = 20  # a long run spreads them out, or it would measure only restarts
# They approve; lower it, two at once; reject; refund it at the gateway and approve; approve after
# the customer has withdrawn the request; or approve during a pause and are revoked. Or Temporal
# loses the run while it waits for them.
STAFF = {"approve": 5, "lower": 2, "reject": 1, "refund": 1, "withdrawn": 2, "revoked": 2}
STAFF |= {"lost": 0.5}
REPLAYER = "a sender that retries"
PLAIN = "plain"  # the bundled profile with no first reads, and with code's letters alone
LANGUAGES = ("en", "es", "fr", "de", "pt", "hi")


@dataclass
class Case:
    """An order that is owed `amount_minor`: charged twice, paid in three parts and cancelled, or
    with a broken lamp of that price."""

    order_id: str
    amount_minor: int
    tickets: int
    staff: str  # what happens when a person is asked: one of STAFF
    split: bool  # two cards and a gift card
    lamp: bool
    extension: bool  # its customer also asks for an action
    unshipped: bool  # and cancels another order
    other_change: bool  # and someone asks for another kind of change
    on_shopify: bool  # and two tickets ask for changes to an order in another shop
    payments: list = field(default_factory=list)
    runs: dict = field(default_factory=dict)  # by the ticket's text
    asked: bool = False

    @property
    def customer(self):
        return f"{self.order_id}@example.com"

    @property
    def all_tickets(self):
        return (
            self.tickets + self.extension + self.unshipped + self.other_change + 2 * self.on_shopify
        )


def plan(dice, tickets):
    cases = []
    while tickets > 0:
        amount, repeats = dice.choice([30_000, 90_000, 210_000]), dice.choice([1, 2, 3])
        [staff] = dice.choices(list(STAFF), list(STAFF.values()))
        kind, others = dice.random(), [dice.random() < odds for odds in (0.3, 0.3, 0.3, 0.2)]
        case = Case(f"o{len(cases)}", amount, repeats, staff, kind < 0.3, kind > 0.75, *others)
        cases.append(case)
        tickets -= case.all_tickets
    return cases


class Storm:
    def __init__(self, world, stack, seed, tickets):
        self.world, self.stack, self.dice = world, stack, random.Random(seed)
        self.cases = plan(self.dice, tickets)
        self.approved = set()  # legs and actions, under an approval that stands
        self.withdrawn = set()  # runs
        self.passed = set()  # letters, by the reviewer
        self.faults = Counter()
        self._frozen = self._throttled = False
        self._first_rounds = {}  # by run: what was shown to an approver who was then revoked
        self._pausing = asyncio.Lock()
        self._workers = []
        self.lead = Lead(world, self.dice)
        self.lowered = set()  # grants, each with an amount that it may be lowered to
        self.warehouse = Warehouse(world, self.dice, "refund")
        self.boutique = Boutique(world, self.dice)
        self.shopify = ShopifyStorm(self)
        self.helpdesk = Helpdesk(world, self.dice, self.faults)
        self.mailroom = Mailroom(world, self.dice, self.faults)
        self.lost = set()  # runs
        self.unfinished = []
        self.orders_done = self.erased = 0
        self.memory_mb = {}  # of the worker that is never killed, by the orders done

    async def run(self):
        await self._set_up()
        at_once = asyncio.Semaphore(AT_ONCE)
        work = asyncio.gather(*(self._work(case, at_once) for case in self.cases))
        # Without an end to them, the last runs meet one at each retry, a minute apart.
        rounds = min(MOST_ROUNDS, 1 + len(self.cases) // ORDERS_A_ROUND)
        for number in range(rounds):
            while self.orders_done < len(self.cases) * number // rounds - AT_ONCE:
                await asyncio.sleep(1)
            self._note_memory()
            for upset in self.dice.sample(UPSETS, len(UPSETS)):
                await asyncio.wait([work], timeout=self.dice.uniform(1, 4))
                if not work.done():
                    await self._upset(upset)
        await work
        self._note_memory()
        stripe = self.world.gateway
        for made in stripe.refunds:
            if made.intent_id and self.dice.random() < 0.03:
                self.faults["refund failed late"] += 1
                made.status = "failed"
        await asyncio.sleep(stripe.hang_seconds)  # for sends that are still to land
        await patiently(self.world.desk.reconcile)
        await self.shopify.receive_every_return()
        await self.helpdesk.all_has_gone_out()

    def _note_memory(self):
        rss = psutil.Process(self._workers[0].pid).memory_info().rss
        self.memory_mb[self.orders_done] = rss // 10**6
        print(f"{self.orders_done} of {len(self.cases)} orders, {rss // 10**6} MB", flush=True)

    async def _set_up(self):
        world = self.world
        world.set(history_key=new_key(), retain_days=RETAIN_DAYS, reconcile_seconds=20)
        world.set(send_timeout_seconds=3, tool_timeout_seconds=5, heartbeat_seconds=3)
        world.change_profile(daily_total="100000000.00", send_replies=True)
        world.change_profile(replies="facts", evidence_first=False)
        shutil.copytree(world.settings.profiles / "refund", world.settings.profiles / PLAIN)
        world.change_profile(replies="prose", evidence_first=True)
        stripe = await world.use_gateway(CarelessStripe())
        stripe.pick_fault = self._gateway_fault
        # With the key forgotten, only the look-up can stop a second refund. A frozen worker's send
        # has nothing but the key, which a real gateway keeps for a day.
        stripe.forgets_dropped_keys = lambda: not self._frozen
        reviewer = partial(moody_reviewer, self.dice, self.faults, self.passed)
        await world.use_model(partial(unreliable, self.dice, self.faults), reviewer=reviewer)
        await self.helpdesk.open()
        await self.shopify.open()
        await self.mailroom.open()
        self.service = await world.exits.enter_async_context(TrialService().serving())
        self.service.pick_fault = self._service_fault
        options = "needs_approval=lambda days: days > 7, check=check, find=find"
        write_profile(world.settings.profiles / "trials", self.service.url, options)
        for case in self.cases:
            await self._place(case)
        self._workers = list(await asyncio.gather(world.spawn_worker(), world.spawn_worker()))

    async def _place(self, case):
        world, total = self.world, f"{case.amount_minor // 100}.00"
        add_order = partial(world.add_order, case.order_id, customer=case.customer)
        if case.lamp:  # the rug leaves room for a second refund
            lines = dict.fromkeys(("L1", "L2"), ("Lamp", 1, case.amount_minor))
            order = goods(case.order_id, lines=lines).order
            both = f"{case.amount_minor // 50}.00"
            case.payments = await add_order(
                both, captures=1, lines=order.lines, shipments=order.shipments
            )
            return
        if not case.split:
            case.payments = await add_order(total)
            return
        await add_order(total, captures=0, status="cancelled")
        part = case.amount_minor // 3
        case.payments = [world.gateway.add_payment(case.order_id, part, "INR") for _ in range(2)]
        paid = {"order_id": case.order_id, "amount_minor": part, "currency": "INR"}
        paid |= {"status": "captured", "captured_at": datetime.now(UTC)}
        rows = [Payment(**paid, payment_id=payment_id) for payment_id in case.payments]
        rows.append(Payment(**paid, payment_id=f"gift_{case.order_id}", tender="gift_card"))
        await world.save(ShopRows(payments=rows))

    async def _work(self, case, at_once):
        async with at_once:
            jobs = [self._ticket(case, number) for number in range(case.tickets)]
            jobs += [self._extension(case)] if case.extension else []
            jobs += [self.warehouse.race(case)] if case.unshipped else []
            jobs += [self.boutique.race(case)] if case.other_change else []
            jobs += [self.shopify.race(case)] if case.on_shopify else []
            jobs += [self.lead.race(case)] if self.dice.random() < 0.3 else []
            try:
                await asyncio.wait_for(asyncio.gather(*jobs), STUCK_AFTER_SECONDS)
            except Exception as error:  # so that a long run still gives its other findings
                self.unfinished.append(f"order {case.order_id} did not finish: {error!r}")
                print(self.unfinished[-1], flush=True)
            self.orders_done += 1

    async def _extension(self, case):
        """A ticket for an action. Over a week needs an approver."""
        world, days = self.world, self.dice.choice([7, 30])
        text = f"Extend my trial by {days} days. Account {case.order_id}."
        request = {"request_id": text, "profile": "trials"}
        run_id = await patiently(lambda: world.start(text, case.customer, **request))
        while (run := await follow(world, run_id))["state"] != "finished":
            await self._replay(run)
            if case.staff == "revoked" and run_id not in self._first_rounds:
                await self._approve_and_be_revoked(run)
                continue
            if case.staff != "reject":
                self.approved.add(run["pending_action"]["action_id"])
            ruling = "reject_action" if case.staff == "reject" else "approve_action"
            await patiently(partial(world.rule, run, ruling))

    async def _ticket(self, case, number):
        world, text = self.world, f"Order {case.order_id} was charged twice. Ticket {number}."
        text = text.replace("was charged twice", "has a broken lamp") if case.lamp else text
        text = text.replace("twice", "twice and cancelled") if case.split else text
        run_id = case.runs[text] = await self._start(case, text)
        while (run := await follow(world, run_id))["state"] != "finished":
            await self._replay(run)
            staff, case.asked = "approve" if case.asked else case.staff, True
            await self._decide(case, run, "reject" if case.staff == "reject" else staff)

    async def _start(self, case, text):
        if not case.lamp and self.dice.random() < 0.2:
            channel = self.dice.choice([self.helpdesk, self.mailroom])
            return await channel.start(text, case.customer)
        request = {"request_id": text, "thread_id": self.dice.choice([None, text])}
        if case.lamp or self.dice.random() < 0.5:
            request["language"] = self.dice.choice(LANGUAGES)
        else:
            request["profile"] = PLAIN
        return await patiently(lambda: self.world.start(text, case.customer, **request))

    async def _decide(self, case, run, staff):
        world = self.world
        self.faults[f"staff: {staff}"] += 1
        if staff == "revoked":
            return await self._approve_and_be_revoked(run)
        if staff == "lost":
            return await self._lose(run["run_id"])
        if staff == "lower":
            return await asyncio.gather(*(self._lower(run, amount) for amount in (10_000, 20_000)))
        if staff == "refund":
            share = case.amount_minor // 3 if case.split else case.amount_minor
            world.gateway.add_refund(case.payments[0], share)
        if staff == "withdrawn":
            await patiently(lambda: world.desk.add_message(run["run_id"], WITHDRAWN, "stop"))
            self.withdrawn.add(run["run_id"])
        elif staff != "reject":
            legs = run["pending_approval"]["legs"]
            self.approved |= {(leg["intent_id"], leg["payment_id"], leg["amount"]) for leg in legs}
        ruling = "reject_refund" if staff == "reject" else "approve_refund"
        return await patiently(lambda: world.rule(run, ruling))

    async def _lose(self, run_id):
        """Only the reconciler's schedule can end it."""
        self.lost.add(run_id)
        client, execution = await self.world.desk.client(), WorkflowExecution(workflow_id=run_id)
        request = DeleteWorkflowExecutionRequest(
            namespace=client.namespace, workflow_execution=execution
        )

        async def is_closed():
            with suppress(RPCError):  # it is gone already
                await client.workflow_service.delete_workflow_execution(request)
            return (await self.world.desk.run(run_id)).status

        await until(is_closed)

    async def _lower(self, run, amount_minor):
        self.lowered.add((run["pending_approval"]["grant_id"], amount_minor))
        less = str(amount_minor // 100)
        await patiently(lambda: lower(self.world, run, less, approver=less))

    async def _replay(self, run):
        """Send again an approval of a round that has been voided. Its sender is not revoked, so
        only the round can stop it."""
        first = self._first_rounds.get(run["run_id"])
        if first and (run["pending_approval"] or run["pending_action"])["round"] > 1:
            self.faults["replayed approval"] += 1
            await patiently(lambda: self.world.rule(first, approver=REPLAYER))

    async def _approve_and_be_revoked(self, run):
        desk, name = self.world.desk, f"temp of {run['run_id']}"
        self._first_rounds[run["run_id"]] = run
        async with self._pausing:
            await patiently(lambda: desk.set_paused(True, "chaos", None))
            await patiently(lambda: self.world.rule(run, approver=name))
            for action in (lambda: desk.add_approver(name, {}), lambda: desk.revoke_approver(name)):
                with suppress(BadInput):  # it committed, and the answer was lost
                    await patiently(action)
            await patiently(lambda: desk.set_paused(False, "chaos", None))

    async def _upset(self, upset):
        self.faults[upset] += 1
        if upset == "kill":  # the first worker lives on, to show what its memory does
            self._workers[1].kill()
            reviving = self.world.spawn_worker(), self.shopify.kill_its_worker()
            self._workers[1], _ = await asyncio.gather(*reviving)
        elif upset == "freeze":
            process = self.dice.choice(self._workers)
            self._frozen = True
            process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(self.dice.uniform(3, 7))
            process.send_signal(signal.SIGCONT)
            await asyncio.sleep(1)
            self._frozen = False
        elif upset == "throttle":
            self._throttled, self.world.gateway.throttled_searches = True, 2
            await asyncio.sleep(self.dice.uniform(3, 7))
            # Searches left over would meet each retry of a last run, whose back-off is a minute.
            self._throttled, self.world.gateway.throttled_searches = False, 0
        else:
            await asyncio.to_thread(self.stack.stop, upset.removeprefix("restart "))
            await asyncio.to_thread(self.stack.servers)

    def _gateway_fault(self):
        if self._throttled:
            self.faults["throttled send"] += 1
            return "429"
        if self.dice.random() > 0.3:
            return None
        self.faults["gateway fault"] += 1
        return self.dice.choice([*FAULTS, "commit_then_drop", "commit_then_drop"])

    def _service_fault(self):
        if self.dice.random() > 0.4:
            return None
        self.faults["service fault"] += 1
        return self.dice.choice(["hang", "hang_before", "error", "error_before", "refuse"])
