"""Decides whether staff have taken a conversation over from the agent.

Staff may have promised the customer something that no record shows. So while they have the
conversation, every change needs approval, and the agent's replies and questions are drafts.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from refund_agent.core.runs import Run
from refund_agent.ledger.database import Connection

QUIET_FOR = timedelta(days=7)

_WHY = {
    "handed_over": "Staff have this conversation: an earlier message in it was handed over, and "
    "its case is still open.",
    "answered": "Staff have this conversation: one of them has answered the customer, and may "
    "have promised something else.",
}

# The latest hand-over or staff answer that is still in force. Solving the ticket ends either, and
# so does a quiet period. Quiet periods are measured between events rather than back from now,
# because the message being worked on is itself a recent event.
_LATEST_CLAIM = """
    with thread as (select run_id, received_at from ledger.runs where thread_id = $1),
    hand_overs as (
        select opened_at, handled_at from ledger.cases join thread using (run_id)
        where kind = 'handed_over'),
    events (kind, at) as (
        select 'written', received_at from thread
        union all select 'written', signals.received_at
            from ledger.signals join thread using (run_id)
            where name = 'customer_message' and counted
        union all select case when in_own_words then 'answered' else 'written' end, sent_at
            from ledger.letters join thread using (run_id) where kind = 'staff'
        union all select 'handed_over', opened_at from hand_overs where handled_at is null
        union all select 'handled', handled_at from hand_overs where handled_at is not null
        union all select kind, at from ledger.conversation_events where thread_id = $1),
    spaced as (
        select kind, at, lead(at, 1, clock_timestamp()) over (order by at) - at as quiet_after
        from events)
    select kind from spaced as claim
    where kind in ('handed_over', 'answered') and not exists (
        select from spaced as later where later.at >= claim.at and (
            later.kind = 'solved' or later.quiet_after >= $2
            or (later.kind = 'handled' and claim.kind = 'answered')))
    order by at desc limit 1"""


class HelpdeskEvent(NamedTuple):
    kind: Literal["answered", "written", "solved"]
    at: datetime


async def why_conversation_is_with_staff(db: Connection, run: Run) -> str | None:
    """If staff have the run's conversation, a sentence that tells the approver why.

    This never holds up a refund that staff asked for themselves.
    """
    if not run.thread_id or run.asked_by:
        return None
    return _WHY.get(await db.fetchval(_LATEST_CLAIM, run.thread_id, QUIET_FOR))


async def record(db: Connection, thread_id: str, events: Sequence[HelpdeskEvent]) -> None:
    """Record what happened in the helpdesk. Recording an event twice changes nothing."""
    await db.execute(
        """insert into ledger.conversation_events (thread_id, kind, at)
        select $1, * from unnest($2::text[], $3::timestamptz[]) on conflict do nothing""",
        thread_id,
        [event.kind for event in events],
        [event.at for event in events],
    )


def same_words(one: str, other: str) -> bool:
    """Compare only the words, since a form or a helpdesk changes a draft's spacing and markup."""
    return re.findall(r"\w+", one) == re.findall(r"\w+", other)
