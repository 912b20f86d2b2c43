"""Whether a ruling or a customer's message counts. The signal is recorded either way."""

import hashlib
import json
from typing import Any, get_args

from pydantic import ValidationError

from refund_agent.changes import gate
from refund_agent.changes.kinds import FORMS
from refund_agent.core.approvals import Signal, contradiction
from refund_agent.core.documents import Receipt
from refund_agent.core.record import Json, explain
from refund_agent.core.runs import TOO_MANY_MESSAGES, Message, Run, is_full
from refund_agent.core.text import admitted, storable
from refund_agent.ledger import attachments, lifecycle, offers, runs
from refund_agent.ledger.database import Connection, columns
from refund_agent.ledger.runs import count_messages
from refund_agent.ledger.signals import (
    may_signal,
    receipt_of,
    record,
    withdraw_last_tell,
)

_RULINGS: dict[str, Signal] = {name: name for name in get_args(Signal)}
NAMES = (*_RULINGS, "customer_message", "offer_shown")


async def take(
    db: Connection, run_id: str, signal_id: str, name: str, args: list[Any], *, verify: bool
) -> Receipt:
    """A signal that comes again, with the same id and content, gets its first receipt."""
    run = await runs.lock(db, run_id)
    digest = _digest(name, args)
    earlier = await db.fetchrow(
        f"""select {columns(Receipt)}, digest from ledger.signals
        where run_id = $1 and signal_id = $2""",
        run_id,
        signal_id,
    )
    if not earlier:
        receipt = await _judge(db, run, name, args, verify)
    elif earlier["name"] == name and earlier["digest"] in (digest, None):  # 0.1.0 kept no digest
        return Receipt.model_validate(dict(earlier))
    else:
        receipt = _refused(name, "Another signal has used that signal_id. Give each its own.")
        signal_id = f"{signal_id}/{digest[:16]}"
    await record(db, run_id, signal_id, receipt, digest)
    return receipt


async def take_if_unsignalled(
    db: Connection, run_id: str, signal_id: str, message: Message
) -> Receipt | None:
    """Take a message that is not to be signalled: a repeat, or one that the run's history has no
    room for. None means that the caller has to signal it."""
    if not await receipt_of(db, run_id, signal_id):
        if is_full(await count_messages(db, run_id)):  # unrecorded, or a flood would have no end
            return _refused("customer_message", TOO_MANY_MESSAGES)
        if await may_signal(db, run_id, signal_id):
            return None
    return await take(db, run_id, signal_id, "customer_message", [message.payload()], verify=True)


async def _judge(db: Connection, run: Run, name: str, args: list[Any], verify: bool) -> Receipt:
    if name not in NAMES:
        return _refused(name, f"There is no such signal. A run takes {', '.join(NAMES)}.")
    if len(args) != 1 or not isinstance(args[0], dict):
        return _refused(name, "It must be one JSON object.")
    try:
        if name == "customer_message":
            return await _take_message(db, run, Message.model_validate(args[0]))
        if name == "offer_shown":
            await offers.note_shown(db, run.run_id, storable(str(args[0].get("offer_id"))))
            return Receipt(name=name, counted=True, reason="Noted.")
        return await _take_ruling(db, run, _RULINGS[name], args[0], verify)
    except ValidationError as error:
        return _refused(name, f"It is malformed ({explain(error)}).")


async def _take_message(db: Connection, run: Run, message: Message) -> Receipt:
    if run.status:
        objection = "The run has finished. Start a new one with this message."
    elif is_full(earlier := await count_messages(db, run.run_id)):
        objection = TOO_MANY_MESSAGES
    else:
        objection = None
        await lifecycle.resume(db, run.run_id, "reply")
        if message.attachments:
            await attachments.attach(db, run.run_id, earlier + 1, message.attachments)
    reason = objection or "Added to the run."
    return Receipt(
        name="customer_message",
        counted=not objection,
        reason=reason,
        text=None if objection else message.text,
    )


async def _take_ruling(
    db: Connection, run: Run, signal: Signal, payload: Json, verify: bool
) -> Receipt:
    form = next(form for form in FORMS if signal in form.rulings)
    ruling = form.rulings[signal].model_validate(payload)
    objection = contradiction(signal, payload)
    objection = objection or await gate.rule(db, form, run, signal, ruling, verify)
    if ruling.round > 1 and not objection:
        await withdraw_last_tell(db, run.run_id)
    return Receipt(
        name=signal,
        counted=not objection,
        reason=objection or "It counted.",
        sender=ruling.approver,
        text=admitted(ruling.note) if ruling.note else None,
        tell=admitted(ruling.tell or "") or None,
    )


def _refused(name: str, reason: str) -> Receipt:
    return Receipt(name=name, counted=False, reason=reason)


def _digest(name: str, args: list[Any]) -> str:
    content = [
        {key: value for key, value in arg.items() if key != "signal_id"}
        if isinstance(arg, dict)
        else arg
        for arg in args
    ]
    return hashlib.sha256(json.dumps([name, content], sort_keys=True).encode()).hexdigest()
