"""Tickets that come from Zendesk, and the events that go to the shop's webhook."""

import asyncio
from collections import Counter, defaultdict

from tests.chaos.patience import IS_THERE_TO_STAY, patiently, until
from tests.support.browser import in_process
from tests.support.fakes.zendesk import FakeZendesk, signed
from tests.support.webhooks import is_signed, webhook

STILL_TO_GO = "select from ledger.outbox union all select from ledger.helpdesk_hints limit 1"


class Helpdesk:
    def __init__(self, world, dice, faults):
        self.world, self.dice, self.faults = world, dice, faults
        self.tickets = {}  # by run

    async def open(self):
        world = self.world
        self.zendesk = await world.exits.enter_async_context(FakeZendesk())
        world.set(**self.zendesk.settings, console_url="https://console.test")
        self.receiver = await webhook(world)
        self._hooks = await in_process(world)

    async def start(self, text, customer):
        """The run that the ticket becomes. Its webhook comes twice."""
        requester = len(self.zendesk.users) + 1
        self.zendesk.users[requester] = {"role": "end-user", "email": customer}
        ticket_id = self.zendesk.open_ticket(text, requester=requester)
        if self.dice.random() < 0.3:
            self.faults["helpdesk and webhook fault"] += 1
            self.zendesk.faults.append(self.dice.choice(["drop", 429, 500]))
            self.receiver.statuses.append(500)

        async def is_taken():
            return (await self._hooks.post("/hooks/zendesk", **signed(ticket_id))).is_success

        for _ in range(2):
            await until(is_taken)
        query = f"select run_id from ledger.runs where thread_id = $1 and {IS_THERE_TO_STAY}"
        [(run_id,)] = await until(lambda: self.world.sql(query, f"zendesk:lamps:{ticket_id}"))
        self.tickets[run_id] = ticket_id
        return run_id

    async def all_has_gone_out(self):
        client = await self.world.desk.client()
        going = "ExecutionStatus = 'Running' and WorkflowType in ('DeliverWebhook', 'SyncTicket')"
        while await self.world.sql(STILL_TO_GO) or (
            (await patiently(lambda: client.count_workflows(going))).count
        ):
            await asyncio.sleep(1)

    def violations(self, runs):
        for run_id, ticket_id in self.tickets.items():
            replies, notes = (self.zendesk.ours(ticket_id, public) for public in (True, False))
            if max(Counter(replies).values(), default=0) > 1 or not (replies or notes):
                yield f"the ticket of {run_id} has {len(replies)} replies and {len(notes)} notes"
        events = defaultdict(set)
        for (headers, raw), body in zip(self.receiver.posts, self.receiver.bodies(), strict=True):
            if body["type"] == "run.finished" and is_signed(headers, raw):
                events[body["data"]["run_id"]].add(headers["webhook-id"])
        for run_id, run in runs.items():
            if len(events[run_id]) != run["announced"]:
                yield f"the end of {run_id} went out as {len(events[run_id])} events"
