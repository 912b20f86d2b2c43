"""The only sender of refunds: a grant's part in `ledger.sending`, and reading a leg back."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from refund_agent.backends.shop import Shop
from refund_agent.backends.wiring import Backends
from refund_agent.changes import sending
from refund_agent.changes.moves import Hold
from refund_agent.changes.refund import gate
from refund_agent.changes.refund.gate import Look
from refund_agent.changes.refund.machine import Answer
from refund_agent.changes.sending import Interruptions, Review, Send
from refund_agent.core.effects import UNSENT
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.grants import Grant, Leg, grants_of
from refund_agent.core.shop import OrderRecords, Refund, made_for
from refund_agent.core.terms import Policy
from refund_agent.ledger import Ledger
from refund_agent.ledger.attempts import Started
from refund_agent.ledger.database import Connection

# A shop refuses to cancel while it is still cancelling. So many tries outlast that by minutes.
CANCELS_IN_DOUBT = 10


@dataclass(frozen=True)
class Sender:
    ledger: Ledger
    backends: Backends
    read_timeout_seconds: float
    send_timeout_seconds: float

    async def settle(
        self, grant: Grant, policies: list[Policy] | None, interruptions: Interruptions
    ) -> Hold | None:
        """`policies` is None on a worker that lacks the run's profile."""
        payout = _Payout(self, self.backends.shop(grant.shop), grant, policies or [])
        return await sending.settle(self.ledger, payout, interruptions)

    async def read_back(self, leg: Leg) -> Leg:
        """Ask the leg's own gateway what became of it. A read that fails changes nothing."""
        if shop := self.backends.shop_as_it_was(*leg.account):
            with suppress(ToolError):
                refund = await shop.find_refund(self.read_timeout_seconds, leg)
                async with self.ledger.transaction() as db:
                    return await gate.record_read(db, leg, refund)
        return leg

    async def find_unsent(self, legs: list[Leg]) -> None:
        """A ledger that was restored from a backup may not know that these were sent."""
        for grant in grants_of(
            [leg for leg in legs if leg.state in UNSENT and leg.tender == "card"]
        ):
            for leg in grant.legs:  # they are sent in this order
                if (await self.read_back(leg)).state in UNSENT:
                    break


@dataclass(frozen=True)
class _Payout:
    sender: Sender
    shop: Shop
    grant: Grant
    policies: list[Policy]

    @property
    def run_id(self) -> str:
        return self.grant.run_id

    @property
    def timeout_seconds(self) -> float:
        return self.sender.send_timeout_seconds

    async def review(self, db: Connection) -> Review[Leg]:
        return await gate.review(db, self.grant)

    async def look(self, review: Review[Leg]) -> Look | Hold | None:
        """Read the order afresh, and record any leg that the gateway already has."""
        if not self.policies:
            return Hold("worker", "This worker lacks the run's profile, and so its limits.")
        grant = Grant.of(review.effects)
        try:
            records = await self._reread(grant)
            listed = records.refunds + (records.shop_refunds if self.shop.platform else [])
            made = {leg.intent_id: made_for(leg.intent_id, listed) for leg in grant.to_pay}
            seconds = self.sender.read_timeout_seconds
            objection = None if any(made.values()) else await self.shop.objection_to(seconds, grant)
        except ToolError as error:
            objection = f"It could not be checked before sending. {error}"
            if error.transient:
                return Hold("gateway", objection, error.retry_after_seconds)
        if objection:
            async with self.sender.ledger.transaction() as db:
                await gate.deny(db, grant, objection)
            return None
        for leg in grant.to_pay:
            if refund := made[leg.intent_id]:
                async with self.sender.ledger.transaction() as db:
                    await gate.record_read(db, leg, refund)
        look = Look(grant, review.now, self.shop.account, records)
        if grant.cancels_order and records.order.status != "cancelled":
            return await self._cancel(look)
        return look

    async def clear(self, db: Connection, look: Look) -> Send[Leg] | Hold | None:
        return await gate.clear(db, look, self.policies, timedelta(seconds=self.timeout_seconds))

    async def send(self, effect: Leg) -> Refund:
        return await self.shop.send_refund(self.grant, effect)

    async def record(self, db: Connection, send: Send[Leg], answer: Answer) -> Leg:
        return await gate.record_answer(db, send, answer)

    async def _cancel(self, look: Look) -> Hold | None:
        """Nothing is paid until a later look shows the order as cancelled. So a lost answer needs
        no key: the request is repeated only while the order still stands."""
        grant, ledger = look.grant, self.sender.ledger
        async with ledger.transaction() as db:
            attempt = await gate.clear_cancel(db, look, self.policies)
        if not isinstance(attempt, Started):
            return attempt
        failure = None
        try:
            await self.shop.cancel(self.timeout_seconds, grant)
        except (Refused, ToolError) as error:
            failure = error
        if isinstance(failure, Refused) and 1 < attempt.attempt <= CANCELS_IN_DOUBT:
            failure = ToolError(Code.UNAVAILABLE, f"An earlier request may yet do it. {failure}")
        async with ledger.transaction() as db:
            await gate.record_cancel(db, grant, attempt, failure)
        if isinstance(failure, ToolError):
            why = f"The order is not known to be cancelled. {failure}"
            return Hold("gateway", why, failure.retry_after_seconds)
        return None

    async def _reread(self, grant: Grant) -> OrderRecords:
        if not self.shop.is_at(grant.account):
            mode = f" in {grant.account.mode} mode" if grant.account.mode else ""
            why = f"The gateway is no longer {grant.account.gateway}{mode}."
            raise ToolError(Code.NOT_FOUND, why)
        return await self.shop.reread(self.sender.read_timeout_seconds, grant)
