"""What people send to a run: rulings on a refund, and the customer's messages.

A signal handler only queues. Whether a signal counts is decided here, and recorded either way.
"""

from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError

from refund_agent.core.approvals import Ruling, Signal, objection_to, objection_to_approver
from refund_agent.core.intents import HOLDS_MONEY, Intent, State
from refund_agent.core.record import Record, explain
from refund_agent.core.runs import Run, Words
from refund_agent.core.text import admitted
from refund_agent.database import Connection
from refund_agent.ledger import approvers, audit, intents, runs
from refund_agent.ledger.money_lock import lock_money

MAX_MESSAGES = 20


class Message(Record):
    """The payload of `customer_message`."""

    text: Words


class Receipt(Record):
    name: str
    counted: bool
    reason: str
    sender: str | None = None
    text: str | None = None
    received_at: datetime | None = None


async def take(
    db: Connection, run_id: str, signal_id: str, name: str, args: list[Any], *, verify: bool
) -> Receipt:
    run = await runs.lock(db, run_id)
    if earlier := await receipt_of(db, run_id, signal_id):
        return earlier
    try:
        if len(args) != 1 or not isinstance(args[0], dict):
            receipt = Receipt(name=name, counted=False, reason="It must be one JSON object.")
        elif name == "customer_message":
            receipt = await _take_message(db, run, Message.model_validate(args[0]))
        else:
            signal: Signal = "approve_refund" if name == "approve_refund" else "reject_refund"
            receipt = await _take_ruling(db, run, signal, Ruling.model_validate(args[0]), verify)
    except ValidationError as error:
        receipt = Receipt(name=name, counted=False, reason=f"It is malformed ({explain(error)}).")
    await record(db, run_id, signal_id, receipt)
    return receipt


async def record(db: Connection, run_id: str, signal_id: str, receipt: Receipt) -> None:
    await db.execute(
        """insert into ledger.signals (run_id, signal_id, name, sender, text, counted, reason)
        values ($1, $2, $3, $4, $5, $6, $7) on conflict do nothing""",
        *(run_id, signal_id, receipt.name, receipt.sender, receipt.text),
        *(receipt.counted, receipt.reason),
    )
    event = "signal_counted" if receipt.counted else "signal_ignored"
    await audit(db, event, run_id, name=receipt.name, sender=receipt.sender, why=receipt.reason)


async def receipt_of(db: Connection, run_id: str, signal_id: str) -> Receipt | None:
    row = await db.fetchrow(
        "select * from ledger.signals where run_id = $1 and signal_id = $2", run_id, signal_id
    )
    return Receipt.model_validate(dict(row)) if row else None


async def of_run(db: Connection, run_id: str) -> list[Receipt]:
    rows = await db.fetch(
        "select * from ledger.signals where run_id = $1 order by position", run_id
    )
    return [Receipt.model_validate(dict(row)) for row in rows]


async def count_messages(db: Connection, run_id: str) -> int:
    return sum(one.name == "customer_message" and one.counted for one in await of_run(db, run_id))


async def _take_message(db: Connection, run: Run, message: Message) -> Receipt:
    if run.status:
        objection = "The run has finished. Start a new one with this message."
    elif await count_messages(db, run.run_id) >= MAX_MESSAGES:
        objection = f"A run takes at most {MAX_MESSAGES} messages."
    else:
        objection = None
        if run.state == "waiting_for_reply":
            await runs.restart_clock(db, run.run_id)
    reason = objection or "Added to the run."
    return Receipt(
        name="customer_message",
        counted=not objection,
        reason=reason,
        text=None if objection else message.text,
    )


async def _take_ruling(
    db: Connection, run: Run, signal: Signal, ruling: Ruling, verify: bool
) -> Receipt:
    await lock_money(db)  # an approver's limit spans the order's other runs
    ours = await intents.of_run(db, run.run_id, lock=True)
    intent = next((one for one in ours if one.intent_id == ruling.intent_id), None)
    objection = objection_to(ruling, intent, run.now)
    if intent and not objection and (verify or ruling.proof):
        approver = await approvers.find(db, ruling.approver)
        total = intent.amount_minor + await _approved_before(db, intent, ruling.approver)
        objection = objection_to_approver(ruling, signal, approver, intent.currency, total)

    if intent and not objection:
        to = State.APPROVED if signal == "approve_refund" else State.REJECTED
        # An approval given in the request's last second must still have time to be used.
        good_for: timedelta = intent.expires_at - intent.created_at
        await intents.move(
            *(db, intent, to, f"An approver {to} it."),
            approver=ruling.approver,
            decided_at=run.now,
            expires_at=run.now + good_for,
        )
        await runs.restart_clock(db, run.run_id)
    return Receipt(
        name=signal,
        counted=not objection,
        reason=objection or "It counted.",
        sender=ruling.approver,
        text=admitted(ruling.note) if ruling.note else None,
    )


async def _approved_before(db: Connection, intent: Intent, approver: str) -> int:
    others = await intents.on_order(db, intent.shop, intent.gateway, intent.order_id)
    return sum(i.amount_minor for i in others if i.approver == approver and i.state in HOLDS_MONEY)
