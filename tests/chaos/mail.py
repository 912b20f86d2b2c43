"""Tickets that come by mail."""

import asyncio
from collections import Counter

from tests.chaos.patience import IS_THERE_TO_STAY, until
from tests.support.mail import MailServers, a_mail


class Mailroom:
    def __init__(self, world, dice, faults):
        self.world, self.dice, self.faults = world, dice, faults
        self.runs = set()

    async def open(self):
        self.servers = await self.world.exits.enter_async_context(MailServers())
        self.world.set(**self.servers.settings | {"mail_poll_seconds": 2})

    async def start(self, text, customer):
        """The run that the mail becomes. It is delivered twice, after a forgery."""
        if self.dice.random() < 0.3:
            self.faults["mail fault"] += 1
            self.servers.faults.append(self.dice.choice(["drop", "451 Try later"]))
        forged, mail = a_mail(text, customer, stamps=[]), a_mail(text, customer)
        await asyncio.to_thread(self.servers.deliver, forged, mail, mail)
        query = f"""select run_id from ledger.runs where {IS_THERE_TO_STAY}
            and thread_id = (select thread_id from ledger.mails where message_id = $1)"""
        [(run_id,)] = await until(lambda: self.world.sql(query, mail["Message-ID"]))
        self.runs.add(run_id)
        return run_id

    async def violations(self):
        sent = Counter(mail["Message-ID"] for mail in self.servers.sent)
        found = [f"the mail {one} went {times} times" for one, times in sent.items() if times > 1]
        rows = await self.world.sql("select message_id, kind from ledger.mails")
        recorded = {one for one, kind in rows if kind in ("sending", "sent")}
        found += [f"the mail {one} has no record" for one in sent.keys() - recorded]
        found += [f"{one} never left" for one, kind in rows if kind == "sent" and one not in sent]
        for run_id, is_told in await self.world.sql(
            """select run_id, exists (select from ledger.cases where run_id = runs.run_id)
                or exists (select from ledger.letters
                    where run_id = runs.run_id and delivery in ('posted', 'held'))
            from ledger.runs where starts_with(thread_id, 'mail:')"""
        ):
            found += [] if run_id in self.runs else [f"{run_id} is of a forged or repeated mail"]
            found += [] if is_told else [f"the mail of {run_id} has no reply, draft or case"]
        return found
