"""The SQL of actions. Any module may call the reads; only the gate may call the writes."""

import json
from datetime import datetime, timedelta

from refund_agent.core.actions import Action
from refund_agent.core.effects import Effect
from refund_agent.core.errors import BadInput
from refund_agent.core.text import storable
from refund_agent.ledger.database import Connection, columns

MAX_CHECK_INTERVAL = timedelta(hours=12)
_JSON_FIELDS = ("arguments", "result", "facts", "facts_if_made")
_MUTABLE_FIELDS = [name for name in Effect.model_fields if name not in ("run_id", "call_id")]
_MUTABLE_FIELDS += ["result", "facts", "hands_over"]


async def find(db: Connection, action_id: str) -> Action | None:
    return next(iter(await _where(db, "action_id = $1", storable(action_id))), None)


async def get(db: Connection, action_id: str) -> Action:
    if found := await find(db, action_id):
        return found
    raise BadInput(f"There is no action {action_id}. See `refund-agent list --needs-attention`.")


async def of_run(db: Connection, run_id: str) -> list[Action]:
    return await _where(db, "run_id = $1 order by created_at, position", run_id)


async def of_call(db: Connection, run_id: str, call_id: str) -> list[Action]:
    condition = "run_id = $1 and (call_id = $2 or $2 = any(repeat_call_ids)) order by position"
    return await _where(db, condition, run_id, call_id)


async def awaiting_approval(
    db: Connection, limit: int | None = None, skip: int = 0
) -> list[Action]:
    """The actions that wait for approval, soonest to expire first."""
    condition = """state = 'awaiting_approval' and expires_at > now()
        order by expires_at limit $1 offset $2"""
    return await _where(db, condition, limit, skip)


async def to_watch(
    db: Connection, since: datetime, *, everything: bool, limit: int
) -> list[Action]:
    """The actions that are due a check: those whose outcome is unknown, and those that a person
    resolved as failed. The pause between checks is half the time since the last send.
    """
    condition = """(state = 'unknown' and gave_up or state = 'failed' and resolved_by is not null
            and last_sent_at > now() - interval '35 days') and not erased
        and (checked_at is null or checked_at < $1::timestamptz - case when $2 then interval '0'
            else least((checked_at - last_sent_at) / 2, $3) end)
        order by checked_at nulls first limit $4"""
    return await _where(db, condition, since, everything, MAX_CHECK_INTERVAL, limit)


async def mark_checked(db: Connection, checked: list[Action]) -> None:
    query = "update ledger.actions set checked_at = now() where action_id = any($1)"
    await db.execute(query, [action.action_id for action in checked])


async def insert(db: Connection, action: Action) -> None:
    values = _stored(action)
    placeholders = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    query = f"insert into ledger.actions ({', '.join(values)}) values ({placeholders})"
    await db.execute(query, *values.values())


async def update(db: Connection, before: Action, after: Action) -> None:
    """A compare-and-set: it fails loudly if the action has moved since it was read."""
    changes = ", ".join(f"{name} = ${number}" for number, name in enumerate(_MUTABLE_FIELDS, 3))
    query = f"update ledger.actions set {changes} where action_id = $1 and state = $2 returning 1"
    values = _stored(after)
    if not await db.fetchval(
        query, before.key, before.state, *(values[n] for n in _MUTABLE_FIELDS)
    ):
        raise RuntimeError(f"{before.action_id} is no longer {before.state}")


async def note_messages_seen(
    db: Connection, plan: list[Action], count: int, repeat_call_id: str | None
) -> None:
    await db.execute(
        """update ledger.actions set messages_seen = greatest(messages_seen, $2),
            repeat_call_ids = array_remove(repeat_call_ids || $3::text, null)
        where action_id = any($1)""",
        [action.action_id for action in plan],
        count,
        repeat_call_id,
    )


async def _where(db: Connection, condition: str, *values: object) -> list[Action]:
    query = f"select {columns(Action)} from ledger.actions where {condition}"
    return [
        Action.model_validate(
            dict(row) | {key: json.loads(row[key] or "null") for key in _JSON_FIELDS}
        )
        for row in await db.fetch(query, *values)
    ]


def _stored(action: Action) -> dict[str, object]:
    values = action.model_dump()
    return (
        values
        | {"card": action.card and action.card.model_dump_json()}
        | {key: json.dumps(values[key]) for key in _JSON_FIELDS if values[key] is not None}
    )
