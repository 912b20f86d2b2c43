"""The two transactions that let money move: reserving a refund, and clearing one send of it.

Each takes backend records that were read just before, and judges them with the ledger's own
under the money lock. Whatever another run sent since that read is in the ledger, so it counts.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from refund_agent.core.budget import Spend, Stopped
from refund_agent.core.errors import RefundRefused, ToolError
from refund_agent.core.intents import HOLDS_MONEY, IN_DOUBT, Intent, State
from refund_agent.core.policy import Ask, Books, judge
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords, Refund
from refund_agent.core.terms import Policy, Terms
from refund_agent.database import Connection
from refund_agent.ledger import attempts, audit, intents, runs
from refund_agent.ledger.attempts import Slot, Started
from refund_agent.ledger.money_lock import is_paused, lock_money

MAX_SENDS = 5
# Stripe may forget an idempotency key after 24 hours, and a resend would then be a new refund.
RESEND_WITHIN = timedelta(hours=12)


@dataclass(frozen=True)
class NotYet:
    """The send may go later."""

    why: str
    seconds: float | None = None


def send_slot(intent: Intent) -> Slot:
    return Slot(intent.run_id, intent.call_id, "gate", "issue_refund")


def may_send(run: Run, intent: Intent) -> bool:
    return intent.state in {State.APPROVED, *IN_DOUBT} and not (run.status or run.stopping)


async def reserve(
    db: Connection, slot: Slot, wanted: Intent, records: OrderRecords, policy: Policy
) -> Intent | None:
    """Judge a refund and record the verdict. A `wanted` draft stays a draft, and holds nothing."""
    run = await runs.lock(db, slot.run_id)
    if existing := await intents.find(db, wanted.intent_id):
        return existing
    if run.status or await attempts.has_result(db, slot):
        return None  # a stalled attempt: the run has gone on without it
    now = await lock_money(db)
    verdict = judge(policy, _ask(run, wanted), records, await _books(db, wanted, now))
    if verdict.denial:
        state = State.DENIED
    elif wanted.state == State.DRAFT:
        state = State.DRAFT
    else:
        state = State.AWAITING_APPROVAL if verdict.needs_approval else State.APPROVED
    intent = wanted.model_copy(
        update={
            "state": state,
            # Not a payment, so it could be any text, and the audit trail cannot be erased.
            "payment_id": "" if verdict.denial == "wrong_payment" else wanted.payment_id,
            "needs_approval": verdict.needs_approval,
            "verdict": verdict.why,
            "denial": verdict.denial,
            "owed_minor": verdict.owed_minor,
            "created_at": now,
            "expires_at": now + timedelta(hours=policy.approval_hours),
        }
    )
    await intents.insert(db, intent)
    if state == State.AWAITING_APPROVAL:
        await runs.stop_clock(db, run.run_id, "waiting_for_approval")
    return intent


async def clear_to_send(
    db: Connection,
    seen: Intent,
    records: OrderRecords,
    terms: Terms,
    policies: list[Policy],
    timeout_seconds: float,
) -> Started | NotYet | None:
    """Record one send, or say why not now, or return None when there must be no more.

    `seen` is the intent as it was before `records` were read. Every policy must pass.
    """
    run = await runs.lock(db, seen.run_id)
    now = await lock_money(db)
    intent = await intents.get(db, seen.intent_id, lock=True)
    if not may_send(run, intent):
        return None
    if intent.sends != seen.sends:
        return NotYet("Another attempt has sent it since this one looked.")
    if since := await attempts.silent_since(db, send_slot(intent)):
        wait_seconds = timeout_seconds - (now - since).total_seconds()
        if wait_seconds > 0:
            return NotYet("An earlier send may still be on its way.", min(wait_seconds, 2))

    if now >= intent.expires_at:
        await stop_sending(db, intent, State.EXPIRED, "Its approval expired before it was sent.")
        return None
    if await is_paused(db):
        return NotYet("Refunds are paused.")
    books = await _books(db, intent, now)
    if why := _objection(run, intent, records, books, policies, now):
        await stop_sending(db, intent, State.DENIED, why)
        return None

    debit = Spend(tool_calls=1) if intent.sends else None  # the first was paid for with the request
    try:
        started = await attempts.begin(db, send_slot(intent), intent.row(), terms.budget, debit)
    except Stopped as stopped:
        await stop_sending(db, intent, State.DENIED, stopped.stop.detail)
        return None
    if intent.sends:
        await intents.amend(db, intent, sends=intent.sends + 1)
        await audit(db, "refund_resent", intent.run_id, **intent.row())
    else:
        await intents.move(db, intent, State.DISPATCHED, "Sent.", sends=1, first_sent_at=now)
    assert isinstance(started, Started), "a send never has a final result"
    return started


async def record_answer(
    db: Connection, intent_id: str, answer: Refund | RefundRefused | ToolError
) -> None:
    """Record what the gateway said to one send, unless the intent has been settled since."""
    if isinstance(answer, Refund):
        await intents.record_sighting(db, intent_id, answer, read=False)
        return
    intent = await intents.get(db, intent_id, lock=True)
    # A refusal of a resend says nothing about the sends before it.
    if isinstance(answer, RefundRefused) and intent.sends == 1 and intent.state in IN_DOUBT:
        await intents.move(db, intent, State.FAILED, f"The gateway refused it: {answer}")
    elif intent.state == State.DISPATCHED:
        await intents.move(db, intent, State.UNKNOWN, str(answer))


async def stop_sending(db: Connection, intent: Intent, if_unsent: State, why: str) -> None:
    """Release an intent that was never sent. One that was stays reserved: it may have landed."""
    if intent.state == State.APPROVED:
        await intents.move(db, intent, if_unsent, why)
    elif intent.state == State.DISPATCHED:
        await intents.move(db, intent, State.UNKNOWN, f"No reply was recorded. {why}")
    elif intent.state == State.UNKNOWN:
        await audit(db, "refund_not_resent", intent.run_id, **intent.row(), why=why)


def _objection(
    run: Run,
    intent: Intent,
    records: OrderRecords,
    books: Books,
    policies: list[Policy],
    now: datetime,
) -> str | None:
    if intent.sends >= MAX_SENDS or now - (intent.first_sent_at or now) > RESEND_WITHIN:
        return "It may not be sent again."
    for policy in policies:
        verdict = judge(policy, _ask(run, intent), records, books)
        if verdict.denial or (verdict.needs_approval and not intent.approver):
            return f"It no longer passes policy. {verdict.why}"
    return None


def _ask(run: Run, intent: Intent) -> Ask:
    return Ask(
        run_id=run.run_id,
        customer_id=run.customer_id,
        received_at=run.as_of or run.received_at,
        payment_id=intent.payment_id,
        amount_minor=intent.amount_minor,
        currency=intent.currency,
        reason=intent.reason,
    )


async def _books(db: Connection, intent: Intent, now: datetime) -> Books:
    others = {
        other.intent_id: other
        for other in await intents.on_order(db, intent.shop, intent.gateway, intent.order_id)
    }
    for other in await intents.of_run(db, intent.run_id):
        # A draft holds no money, but a run's drafts must make sense together.
        as_held = other.state == intent.state == State.DRAFT
        others[other.intent_id] = other.model_copy(
            update={"state": State.APPROVED} if as_held else {}
        )
    is_recorded = others.pop(intent.intent_id, None)
    unapproved_today = await db.fetchval(
        """select coalesce(sum(amount_minor), 0) from ledger.intents
        where shop = $1 and currency = $2 and not needs_approval and state = any($3)
            and created_at > $4 and intent_id <> $5 and (gateway = 'sandbox') = ($6 = 'sandbox')""",
        *(intent.shop, intent.currency, list(HOLDS_MONEY), now - timedelta(days=1)),
        *(intent.intent_id, intent.gateway),
    )
    judged_at = intent.created_at if is_recorded else now
    later = frozenset(key for key, other in others.items() if other.created_at > judged_at)
    return Books(list(others.values()), int(unapproved_today), later)
