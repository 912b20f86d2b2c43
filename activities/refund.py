"""`issue_refund` as three activities: request, send, verify. `refund_agent.money` does the work."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from temporalio import activity

from activities.attempt import attempt
from activities.messages import ToolCall, ToolResult
from activities.sending import interruptions_of, retry_after
from activities.services import Services
from activities.tools import Job, call_tool
from activities.waiting import approval_wait
from refund_agent.agent.context import shorten
from refund_agent.agent.turns import check_probing
from refund_agent.backends.shop import Shop
from refund_agent.books.balance import Books, balance
from refund_agent.books.granting import PaymentShare, Request
from refund_agent.changes.refund import gate
from refund_agent.changes.refund.views import covered_view, grant_observation, whole_view
from refund_agent.core.arguments import RefundArguments
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.goods import Item
from refund_agent.core.grants import Grant
from refund_agent.core.money import to_minor
from refund_agent.core.shop import OrderRecords
from refund_agent.core.terms import Policy, RunConfig
from refund_agent.core.transcript import Observation, Transcript, observed
from refund_agent.ledger import grant_store, lifecycle, runs
from refund_agent.ledger.attempts import CallSlot, Outcome, Started
from refund_agent.ledger.staff_refunds import capped_by, policy_of_ticket

READS_AT_ONCE = 8


class RefundActivities:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger

    async def issue_refund(self, call: ToolCall) -> ToolResult:
        """Judge the refund, and reserve it if it passes. It is also `propose_refund`."""
        transcript = await self._services.transcript(call.run_id)
        if call.call_id not in transcript.observations:
            check_probing(transcript)
        request = partial(self._request, transcript)
        seen = shorten(await call_tool(self._services, call, request))
        grant = await self._find_grant(call)
        if not grant or grant.denial or grant.legs[0].state == State.DRAFT:
            return ToolResult(observation=seen)
        return (await self._standing(grant)).model_copy(update={"observation": seen})

    @activity.defn
    async def send_refund(self, call: ToolCall) -> ToolResult:
        """Temporal repeats it until each leg is settled, or a person or the decider is needed."""
        terms, grant = await self._services.terms(call.run_id), await self._grant(call)
        # Both the limits that the run froze and today's must pass.
        policies = [one for one in (terms.policy, self._todays_policy(terms.profile)) if one]
        both = policies if len(policies) == 2 else None
        hold = await self._services.sender.settle(grant, both, interruptions_of(call.run_id))
        retry_after(hold)
        return await self._standing(await self._grant(call))

    @activity.defn
    async def verify_refund(self, call: ToolCall) -> ToolResult:
        """Read the refund back, and tell the decider what came of its call. It debits nothing."""
        terms = await self._services.terms(call.run_id)
        slot = CallSlot(call.run_id, call.call_id, "gate", "verify_refund")
        result = await attempt(
            self._ledger, slot, {}, terms.budget, None, partial(self._verify, terms, call)
        )
        return ToolResult(observation=shorten(Observation.model_validate_json(result)))

    @activity.defn
    async def mark_stopping(self, call: ToolCall) -> None:
        async with self._ledger.transaction() as db:
            await lifecycle.mark_stopping(db, call.run_id)

    async def _request(self, transcript: Transcript, job: Job) -> Observation:
        run, asked, policy = job.run, job.arguments, job.terms.policy
        assert isinstance(asked, RefundArguments) and policy and run.shop
        shop = self._services.backends.shop(run.shop)
        records = await shop.records(run.principal, asked.order_id)
        wanted = Request(
            installation=self._ledger.installation,
            call_id=job.call.call_id,
            account=shop.account,
            reason=asked.reason,
            part=_part(asked, records.order.currency),
            draft=run.dry_run or job.tool.route == "draft",
            messages_seen=transcript.turns[-1].inbox.messages_heard,
            items=[Item(**dict(item)) for item in asked.items or []],
            can_cancel=shop.canceller is not None,
            can_stop_units=records.can_stop_units,
        )
        verify = job.terms.verify_approvers or self._services.settings.verify_approvers
        async with self._ledger.transaction() as db:
            if staff := transcript.staff:
                of_ticket = await policy_of_ticket(
                    self._ledger, db, run.shop, run.customer_id, staff.case_id, self._todays_policy
                )
                policy = capped_by(policy, of_ticket, verify)
            granted = await gate.request(db, job.slot, wanted, records, policy, staff, verify)
        if isinstance(granted, Books):
            return observed(job.call.call_id, "refund gate", covered_view(granted))
        seen = grant_observation(granted, job.call.call_id, policy, datetime.now(UTC))
        if granted.denial and job.terms.replies == "facts":
            return await self._with_books(seen, shop, records, policy)
        return seen

    def _todays_policy(self, name: str) -> Policy | None:
        profile = self._services.profiles.get(name)
        return profile.file.policy if profile else None

    async def _verify(self, terms: RunConfig, call: ToolCall, started: Started) -> Outcome:
        asked = (await self._grant(call)).legs
        legs = {leg.intent_id: leg for leg in asked}
        sent = [leg for leg in asked if leg.sends]
        for start in range(0, len(sent), READS_AT_ONCE):
            reads = map(self._services.sender.read_back, sent[start : start + READS_AT_ONCE])
            legs |= {leg.intent_id: leg for leg in await asyncio.gather(*reads)}
        assert terms.policy
        grant, now = Grant.of(list(legs.values())), datetime.now(UTC)
        seen = grant_observation(grant, call.call_id, terms.policy, now, settled=True)
        stopped = grant.legs[0].state in (State.REJECTED, State.DENIED, State.EXPIRED)
        # Someone may have refunded the order while this one waited, or it is now cancelled.
        has_changed = stopped or grant.cancels_order or await self._was_overtaken(grant)
        if has_changed and terms.replies == "facts":
            shop = self._services.backends.shop(grant.shop)
            with suppress(ToolError):
                records = await shop.reread(self._services.settings.tool_timeout_seconds, grant)
                seen = await self._with_books(seen, shop, records, terms.policy)
        return Outcome("ok" if seen.ok else "error", seen)

    async def _was_overtaken(self, grant: Grant) -> bool:
        """Whether more of the order's items were asked for while this grant waited."""
        if not (grant.items and grant.legs[0].needs_approval):
            return False
        async with self._ledger.reading() as db:
            legs = await grant_store.on_order(db, grant.account, grant.order_id)
        return any(leg.items and leg.created_at > grant.created_at for leg in legs)

    async def _with_books(
        self, seen: Observation, shop: Shop, records: OrderRecords, policy: Policy
    ) -> Observation:
        """So that the reply rests on no older read. Notes stay out, as `erase` keeps this."""
        async with self._ledger.reading() as db:
            ours = await grant_store.bearing_on(db, shop.account, records)
        books = whole_view(balance(records, ours, policy), shop.gateway.name)
        for row in (books["order"], *books["refunds"]):
            row["note"] = None
        return seen.model_copy(update={"data": (seen.data or {}) | {"books": books}})

    async def _standing(self, grant: Grant) -> ToolResult:
        wait = None
        if grant.waiting:
            async with self._ledger.reading() as db:
                wait = approval_wait(grant, (await runs.get(db, grant.run_id)).now)
        return ToolResult(observation=grant.legs[0].row(), wait=wait, reserved=True)

    async def _find_grant(self, call: ToolCall) -> Grant | None:
        async with self._ledger.reading() as db:
            return await grant_store.grant_of_call(db, call.run_id, call.call_id)

    async def _grant(self, call: ToolCall) -> Grant:
        grant = await self._find_grant(call)
        assert grant, "it was reserved before its send was scheduled"
        return grant


def _part(asked: RefundArguments, currency: str) -> PaymentShare | None:
    if asked.payment_id is None or asked.amount is None:
        return None
    try:
        return PaymentShare(asked.payment_id, to_minor(asked.amount, currency))
    except ValueError as error:
        raise ToolError(Code.INVALID_ARGUMENT, f"amount: {error}") from None
