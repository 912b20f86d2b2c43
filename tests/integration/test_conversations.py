"""When staff have a conversation, and what the agent then leaves to them."""

from datetime import timedelta

import pytest

from refund_agent.core.runs import RunRequest
from refund_agent.ledger import cases, conversations, runs

THREAD = "chat-1"


async def after(world, history):
    """Why staff have a thread, after these events: each a kind, and how many days ago."""
    message = RunRequest(text="Any news?", customer_id="cus_1", thread_id=THREAD)
    async with world.desk.ledger.transaction() as db:
        run = await runs.admit(db, "run_now", message)
        for place, (kind, days_ago) in enumerate(history):
            at = run.now - timedelta(days=days_ago)
            if kind in ("open case", "handled case"):
                await cases.raise_case(db, "handed_over", run.run_id, str(place), "Left.")
                change = (
                    "update ledger.cases set opened_at = $2, handled_at = $3 where subject = $1"
                )
                await db.execute(change, str(place), at, at if kind == "handled case" else None)
            else:
                await conversations.record(db, THREAD, [conversations.HelpdeskEvent(kind, at)])
        return await conversations.why_staff_have(db, run)


@pytest.mark.parametrize(
    ("history", "why"),
    [
        ([("answered", 6.9)], "has answered"),
        ([("answered", 12), ("written", 6)], "has answered"),
        ([("solved", 3), ("handled case", 2), ("answered", 1)], "has answered"),
        ([("open case", 2), ("handled case", 1)], "still open"),
        ([("written", 1)], None),
        ([("answered", 7.1)], None),
        ([("answered", 9), ("written", 1)], None),
        ([("open case", 7.1)], None),
        ([("answered", 1), ("solved", 1)], None),
        ([("open case", 2), ("solved", 1)], None),
        ([("answered", 2), ("handled case", 1)], None),
    ],
)
async def test_staff_have_it_until_it_is_solved_handled_or_quiet_for_a_week(world, history, why):
    said = await after(world, history)
    assert why in said if why else said is None
