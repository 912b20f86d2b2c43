"""Before a change that needs the customer's agreement is asked for, it is offered (G11).

The offer is made in the activity of the change's own tool, which runs again once the wait is over.
"""

import asyncio
from contextlib import suppress
from functools import partial

from activities.messages import ToolCall, ToolResult, Wait
from activities.model_calls import PATIENCE_WITH_A_REVIEW, ModelCall
from activities.services import Services
from activities.tools import validated
from refund_agent.agent import closing
from refund_agent.agent.offers import Answer, answer_to, offer_letter
from refund_agent.agent.turns import refusal_of
from refund_agent.changes import gate
from refund_agent.changes.kind import OfferedChange, OfferMaker, ProposedChange
from refund_agent.changes.kinds import FORMS, KINDS
from refund_agent.core.budget import Stop, Stopped, StopReason
from refund_agent.core.errors import ToolError
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import REVIEW, OfferOutcome, Transcript, Verdict
from refund_agent.deciders.reviewer import review_context, verdict_in
from refund_agent.ledger import letters, lifecycle, offers, order_changes, questions, runs
from refund_agent.ledger.attempts import CallSlot
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money
from refund_agent.ledger.offers import Offer

_UNANSWERED = "The customer did not answer the offer in time, so it was not carried out."
_NO_ROOM = "The run can take no more messages, so it did not make the customer an offer."


class Offers:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger

    async def before(self, call: ToolCall) -> ToolResult | None:
        """What the call has to wait for. None if it may be made now, or has to fail now."""
        terms = await self._services.terms(call.run_id)
        async with self._ledger.transaction() as db:
            run = await runs.lock(db, call.run_id)
            offer = await offers.covering(db, call.run_id, call.call_id)
            if offer and not offer.outcome:
                if waiting := await _hear(db, run, terms, offer):
                    return waiting
                offer = await offers.covering(db, call.run_id, call.call_id)
        if offer and offer.outcome == "expired":
            return ToolResult(stop=_stop_for_expired(offer))
        if (offer and offer.outcome == "dropped") or run.dry_run or not run.is_a_ticket:
            return None
        return await self._offer_unless_agreed(run, terms, call, offer)

    async def review(self, call: ToolCall) -> ToolResult:
        """Ask the reviewer whether the reply is a yes. With no verdict, it is not."""
        terms, agrees = await self._services.terms(call.run_id), False
        async with self._ledger.reading() as db:
            offer = await offers.covering(db, call.run_id, call.call_id)
            assert offer
            answer = answer_to(terms, offer, await offers.replies_to(db, call.run_id, offer))
        if answer.says == "ask the reviewer" and not offer.outcome:
            asked = answer.to_review(offer)
            slot = CallSlot(call.run_id, offer.offer_id, "model", REVIEW)
            context, read = review_context(terms, asked), partial(verdict_in, asked=asked)
            request = ModelCall(self._services, slot, context, read, PATIENCE_WITH_A_REVIEW)
            with suppress(Stopped):
                verdict = Verdict.model_validate_json(
                    await request.make(asked.model_dump(), steps=0)
                )
                agrees = not verdict.objections
            async with self._ledger.transaction() as db:
                await runs.lock(db, call.run_id)
                await _settle(db, call.run_id, offer, "agreed" if agrees else "dropped", answer)
        return ToolResult(again=True)

    async def _offer_unless_agreed(
        self, run: Run, terms: Terms, call: ToolCall, agreed: Offer | None
    ) -> ToolResult | None:
        """One offer covers this call and the rest of its turn. If the call's terms are those that
        were agreed, there is none."""
        transcript = await self._services.transcript(run.run_id)
        makers = await self._makers(run, terms, transcript, call)
        if call.call_id not in makers:
            return None
        async with self._ledger.transaction() as db:
            run = await runs.lock(db, run.run_id)
            is_overtaken = await runs.count_messages(db, run.run_id) > transcript.messages_seen
            if (
                run.status
                or is_overtaken
                or await offers.covering(db, run.run_id, call.call_id) != agreed
            ):
                return None
            now, offered = await lock_money(db), dict[str, OfferedChange]()
            for form in FORMS:
                await gate.cancel_agreed(db, form, run.run_id)
            for call_id, make in makers.items():
                supposed = [one.reserves.as_made() for one in offered.values() if one.reserves]
                if change := await make(db, run, now, supposed):
                    offered[call_id] = change
                if call_id == call.call_id and (not change or _was_agreed(agreed, call_id, change)):
                    return None
            return await _make_offer(db, run, terms, transcript.messages_seen, offered)

    async def _makers(
        self, run: Run, terms: Terms, transcript: Transcript, call: ToolCall
    ) -> dict[str, OfferMaker]:
        """A call that is wrong, or whose records cannot be read, is left to fail by itself."""
        profile, turn = (
            await self._services.profile(run.run_id, terms.profile),
            transcript.turns[-1],
        )
        first = next(at for at, one in enumerate(turn.calls) if one.call_id == call.call_id)
        makers = {}
        for one in turn.calls[first:][: terms.budget.tool_calls - run.tool_calls]:
            given = one.model_dump(include={"call_id", "name", "arguments"})
            planned = ToolCall(run_id=run.run_id, refusal=refusal_of(terms, turn, one), **given)
            with suppress(ToolError, TimeoutError):
                tool, arguments = validated(profile, terms, planned)
                if tool.needs_agreement(arguments):
                    slot = CallSlot(run.run_id, one.call_id, "tool", one.name)
                    proposed = ProposedChange(slot, run, terms, transcript, arguments, False)
                    async with asyncio.timeout(self._services.timeout_of(tool)):
                        if make := await KINDS[tool.kind].prepare_offer(self._services, proposed):
                            makers[one.call_id] = make
        return makers


def _was_agreed(agreed: Offer | None, call_id: str, change: OfferedChange) -> bool:
    return bool(agreed and agreed.terms[call_id] == change.terms)


async def _make_offer(
    db: Connection, run: Run, terms: Terms, messages_seen: int, offered: dict[str, OfferedChange]
) -> ToolResult:
    if not await questions.can_take_an_answer(db, run.run_id):
        return ToolResult(stop=Stop(reason=StopReason.ESCALATED, detail=_NO_ROOM))
    await order_changes.release_offered(db, run.run_id)
    for change in offered.values():
        if change.reserves:
            await order_changes.save(db, change.reserves)
    case_file = await closing.case_file_now(db, run.run_id, terms)
    letter = offer_letter(terms, case_file, list(offered.values()))
    await questions.ask(
        db,
        run.run_id,
        f"offer_{len(await offers.of_run(db, run.run_id)) + 1}",
        letter.text,
        messages_seen,
        terms.reply_hours,
        draft=not letter.as_asked,
        send_replies=terms.send_replies,
        play_money=letter.play_money,
        offer_terms={call_id: change.terms for call_id, change in offered.items()},
    )
    return _wait_for(run, terms, (await offers.of_run(db, run.run_id))[-1])


async def _hear(db: Connection, run: Run, terms: Terms, offer: Offer) -> ToolResult | None:
    """Settle an open offer if code can. Otherwise, return what it waits for."""
    answer = answer_to(terms, offer, await offers.replies_to(db, run.run_id, offer))
    if answer.says == "ask the reviewer":
        return ToolResult(to_review=True)
    if answer.says == "nothing" and run.now < offer.expires_at and not run.status:
        await lifecycle.wait(db, run.run_id, "reply")  # a machine's mail has ended the wait
        return _wait_for(run, terms, offer)
    outcomes: dict[str, OfferOutcome] = {"yes": "agreed", "no": "dropped", "nothing": "expired"}
    await _settle(db, run.run_id, offer, outcomes[answer.says], answer)
    return None


async def _settle(
    db: Connection, run_id: str, offer: Offer, outcome: OfferOutcome, answer: Answer
) -> None:
    through = answer.reply.place + 1 if answer.reply and outcome == "agreed" else None
    await offers.settle(db, run_id, offer, outcome, answer.passed_over, through)
    await letters.unqueue_draft(db, run_id)
    if outcome != "agreed":
        await order_changes.release_offered(db, run_id)


def _wait_for(run: Run, terms: Terms, offer: Offer) -> ToolResult:
    shown = offer.model_dump(mode="json", include={"offer_id", "text", "expires_at"})
    wait = Wait(
        state="waiting_for_reply",
        seconds_left=(offer.expires_at - run.now).total_seconds(),
        expires_at=offer.expires_at,
        request=shown | {"ready_to_send": terms.send_replies and not offer.draft},
    )
    return ToolResult(wait=wait)


def _stop_for_expired(offer: Offer) -> Stop:
    if offer.out_at:
        return Stop(reason=StopReason.COMPLETED, detail=_UNANSWERED)
    detail = f"The offer expired, and the customer may never have seen it. It was: {offer.text}"
    return Stop(reason=StopReason.ESCALATED, detail=detail)
