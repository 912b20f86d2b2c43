"""A thread is a conversation of several runs. A message joins the open run, or starts the next."""

from typing import NamedTuple

from refund_agent.agent.signals import take
from refund_agent.core.errors import BadInput
from refund_agent.core.runs import Run, RunRequest, WorkflowPlace
from refund_agent.core.shop import customer_key
from refund_agent.ledger import Ledger, runs, signals
from refund_agent.ledger.database import Connection


class PlacedMessage(NamedTuple):
    """Where a message went. Temporal has yet to hear of it."""

    run: Run
    request: RunRequest
    signal_id: str | None = None  # set if the message joined an open run
    is_to_signal: bool = False  # whether to signal the run, whose history has limited room


def signal_id_of(message_id: str) -> str:
    return f"message:{runs.digest_of(message_id)[:32]}"


async def place(
    ledger: Ledger, db: Connection, message: RunRequest, where: WorkflowPlace
) -> PlacedMessage:
    """Give a message to its thread's open run, or to a new one. A repeated request id counts once.
    The ledger decides, so no worker is needed, and a run that is just closing cannot lose the
    message."""
    assert message.thread_id and message.request_id
    await db.execute("select pg_advisory_xact_lock(hashtextextended($1, 1))", message.thread_id)
    earlier = await runs_of(db, message.thread_id)
    who = customer_key(message.customer_id), message.workspace
    if any((customer_key(run.customer_id), run.workspace) != who for run in earlier):
        raise BadInput(
            f"The thread {message.thread_id} is another customer's. Give each their own."
        )

    signal_id, run_id = signal_id_of(message.request_id), runs.run_id_of(ledger, message.request_id)
    if not await runs.find(db, run_id):
        joined = [run for run in earlier if await signals.receipt_of(db, run.run_id, signal_id)]
        open_runs = [
            r for r in earlier if r.is_a_ticket and not r.status and r.dry_run == message.dry_run
        ]
        for run in joined or open_runs[-1:]:
            if joined or not (await runs.lock(db, run.run_id)).status:
                is_to_signal = not run.status and await signals.may_signal(
                    db, run.run_id, signal_id
                )
                await _join(db, run, signal_id, message)
                return PlacedMessage(run, message, signal_id, is_to_signal)
    return PlacedMessage(await runs.admit(db, run_id, message, where), message)


async def runs_of(db: Connection, thread_id: str) -> list[Run]:
    """A thread's runs, oldest first."""
    query = (
        f"select {runs.COLUMNS}, now() from ledger.runs where thread_id = $1 order by received_at"
    )
    return [Run.model_validate(dict(row)) for row in await db.fetch(query, thread_id)]


async def _join(db: Connection, run: Run, signal_id: str, message: RunRequest) -> None:
    payload = [message.as_a_message.payload()]
    receipt = await take(db, run.run_id, signal_id, "customer_message", payload, verify=True)
    if not receipt.counted:
        raise BadInput(f"The message {message.request_id} was not added. {receipt.reason}")
