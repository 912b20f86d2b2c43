"""Paying a grant's legs: the look at the order before a send, and reading a leg back after it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from refund_agent.backends import Abilities
from refund_agent.backends.shop import CheckedShop
from refund_agent.books.earlier import CLOCK_SKEW
from refund_agent.books.limits import past_the_daily_total
from refund_agent.books.policy import judge_again
from refund_agent.changes import gate
from refund_agent.changes.kind import Look, Runtime
from refund_agent.changes.moves import Hold, Move
from refund_agent.changes.refund import machine
from refund_agent.changes.refund.form import GRANTS
from refund_agent.core.effects import UNCONFIRMED, UNSENT, StepEvent, plans_of
from refund_agent.core.errors import Code, Refused, ToolError
from refund_agent.core.goods import count_of
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords, Refund, made_for
from refund_agent.core.terms import Policy
from refund_agent.ledger import grant_store
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import policy_inputs_of

if TYPE_CHECKING:
    from refund_agent.backends import Payer


@dataclass(frozen=True)
class OrderLook(Look[Leg]):
    shop: CheckedShop
    records: OrderRecords
    policies: list[Policy]  # the one that the run froze, and today's: the grant must pass both
    pay: "Payer"

    @property
    def grant(self) -> Grant:
        return Grant.of(self.plan)

    async def judge_again(
        self, db: Connection, run: Run, plan: list[Leg], now: datetime
    ) -> list[Move[Leg]]:
        grant = Grant.of(plan)
        inputs = await policy_inputs_of(db, self.shop.account, self.records, now, run)
        verdicts = judge_again(grant, self.policies, inputs)
        moves = machine.on_verdicts(grant.to_pay, verdicts, now)
        if any(move.event == StepEvent.APPROVAL_VOIDED for move in moves):
            doubts = next(verdict.doubts for verdict in verdicts if verdict.needs_approval)
            await grant_store.note_doubts(db, grant.grant_id, doubts)
        return moves

    async def grounds(self, db: Connection, run: Run, now: datetime) -> object:
        account, grant_id = self.shop.account, self.plan[0].grant_id
        inputs = await policy_inputs_of(db, account, self.records, now, run, without_grant=grant_id)
        # The day's total moves with every refund in the shop. All that counts is whether it fits.
        with_limits = [one for one in self.policies if self.plan[0].currency in one.limits]
        is_past = [any(past_the_daily_total(policy, inputs, 0)) for policy in with_limits]
        return replace(inputs, auto_approved_today_minor=0), is_past

    def on_clearance(self, step: Leg, now: datetime) -> Move[Leg]:
        return machine.on_clearance(step, now)

    async def send(self, step: Leg) -> Refund:
        return await self.pay(step)


async def look_at_order(runtime: Runtime, grant: Grant, now: datetime) -> OrderLook | Hold | None:
    """Read the order afresh, and record any leg that the gateway already has (G3)."""
    terms = await runtime.terms(grant.run_id)
    if not (terms.policy and (todays_policy := runtime.todays_policy(terms.profile))):
        return Hold("worker", "This worker lacks the run's profile, and so its limits.")
    shop, seconds = runtime.backends.shop(grant.shop), runtime.settings.tool_timeout_seconds
    try:
        records = await _reread(shop, seconds, grant)
        if await _record_any_made(runtime, grant, records, await shop.abilities()):
            return None
        pay = await shop.prepare_refund(seconds, grant)
    except Refused as error:
        objection = str(error)
    except ToolError as error:
        objection = f"It could not be checked before sending. {error}"
        if error.transient:
            return Hold("gateway", objection, error.retry_after_seconds)
    else:
        policies, send_seconds = (
            [terms.policy, todays_policy],
            runtime.settings.send_timeout_seconds,
        )
        return OrderLook(grant.legs, now, send_seconds, shop, records, policies, pay)
    async with runtime.ledger.transaction() as db:
        await gate.deny(db, GRANTS, grant.legs, objection)
    return None


async def read_back(runtime: Runtime, leg: Leg) -> Leg:
    """Ask the leg's own gateway what became of it. A read that fails changes nothing."""
    if shop := runtime.backends.shop_as_it_was(*leg.account):
        with suppress(ToolError):
            listed = await shop.refunds_for(runtime.settings.tool_timeout_seconds, leg)
            return await _record_read(runtime, leg, await _refund_of(runtime, leg, listed))
    return leg


async def find_unsent(runtime: Runtime, legs: list[Leg]) -> None:
    """A ledger that was restored from a backup may not know that these legs were sent."""
    for plan in plans_of([leg for leg in legs if leg.state in UNSENT and leg.tender == "card"]):
        for leg in plan:  # they are sent in this order
            if (await read_back(runtime, leg)).state in UNSENT:
                break


async def _reread(shop: CheckedShop, seconds: float, grant: Grant) -> OrderRecords:
    if not shop.is_at(grant.account):
        mode = f" in {grant.account.mode} mode" if grant.account.mode else ""
        raise ToolError(Code.NOT_FOUND, f"The gateway is no longer {grant.account.gateway}{mode}.")
    return await shop.reread(seconds, grant)


async def _record_any_made(
    runtime: Runtime, grant: Grant, records: OrderRecords, can: Abilities
) -> bool:
    """Returns whether that left any leg with nothing more to send."""
    listed = records.refunds + (records.shop_refunds if can.record_refunds else [])
    found = [
        await _record_read(runtime, leg, refund)
        for leg in grant.to_pay
        if (refund := await _refund_of(runtime, leg, listed))
    ]
    return any(not leg.is_to_send for leg in found)


async def _refund_of(runtime: Runtime, leg: Leg, listed: list[Refund]) -> Refund | None:
    """A refund that settles a return may lack our id. After a lost answer it is known by its
    payment, amount, items and time, unless another leg has it."""
    if found := made_for(leg.intent_id, listed, leg.refund_id):
        return found
    if leg.state not in UNCONFIRMED or not leg.first_sent_at:
        return None
    payment_id = leg.payment_id if leg.paid_to == "original" else ""
    alike = [
        refund
        for refund in listed
        if refund.settles_a_return
        and not refund.intent_id
        and (refund.payment_id, refund.amount_minor) == (payment_id, leg.amount_minor)
        and count_of(refund.items) <= count_of(leg.items)
        and abs(refund.created_at - leg.first_sent_at) <= CLOCK_SKEW
    ]
    if not alike:
        return None
    async with runtime.ledger.reading() as db:
        taken = {one.refund_id for one in await grant_store.on_order(db, leg.account, leg.order_id)}
    return next((refund for refund in alike if refund.refund_id not in taken), None)


async def _record_read(runtime: Runtime, seen: Leg, refund: Refund | None) -> Leg:
    """A read of the gateway showed this refund for the leg, or none."""

    def on_read(leg: Leg, now: datetime) -> list[Move[Leg]]:
        if refund:
            return machine.on_refund_seen(leg, refund, now)
        # A read says nothing about a `resolve` that came after the read began.
        return machine.on_not_listed(leg) if leg == seen else []

    async with runtime.ledger.transaction() as db:
        return await gate.record_read(db, GRANTS, seen, on_read)
