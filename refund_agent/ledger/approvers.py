"""Registered approvers. The ledger keeps their public keys, never their tokens."""

import hmac
import json
from collections.abc import Sequence
from typing import Any

from refund_agent.core.approvals import Approver, name_key, new_token, public_key_of
from refund_agent.core.effects import Effect
from refund_agent.core.errors import BadInput
from refund_agent.core.text import storable
from refund_agent.ledger import audit
from refund_agent.ledger.database import Connection, columns
from refund_agent.ledger.money_lock import lock_money


async def add(
    db: Connection, name: str, limits_minor: dict[str, int], actions: Sequence[str] = ()
) -> str:
    """Register a new or previously revoked approver, and return their token."""
    token = new_token()
    added = await db.fetchval(
        """insert into ledger.approvers as old (name, public_key, limits_minor, actions)
        values ($1, $2, $3, $4)
        on conflict (name) do update
        set public_key = $2, limits_minor = $3, actions = $4, added_at = now(), revoked_at = null,
            daily_minor = default
        where old.revoked_at is not null returning true""",
        name,
        public_key_of(token),
        json.dumps(limits_minor),
        actions,
    )
    if not added:
        raise BadInput(
            f"{name} is already an approver. For a new token or limit, revoke them first."
        )
    await audit(db, "approver_added", name=name, limits_minor=limits_minor, actions=actions)
    return token


async def allow_refunds(db: Connection, name: str, daily_minor: dict[str, int]) -> None:
    """Set how much the approver may refund in 24 hours without a second approver."""
    allowed = await db.fetchval(
        """update ledger.approvers set daily_minor = $2
        where name = $1 and revoked_at is null returning true""",
        storable(name),
        json.dumps(daily_minor),
    )
    if not allowed:
        raise _not_current(name)
    await audit(db, "approver_allowed", name=name, daily_minor=daily_minor)


async def revoke(db: Connection, name: str) -> None:
    """Revoke an approver. A change that they approved, and that is not sent yet, goes back to
    waiting for approval when its send is due.
    """
    await lock_money(db)  # so that nothing they approved is cleared after this commits
    revoked = await db.fetchval(
        """update ledger.approvers set revoked_at = now(), last_revoked_at = clock_timestamp()
        where name = $1 and revoked_at is null returning true""",
        storable(name),
    )
    if not revoked:
        raise _not_current(name)
    await audit(db, "approver_revoked", name=name)


async def revoked_since(db: Connection, approved: Sequence[Effect]) -> frozenset[str]:
    """The keys of the changes whose approver has been revoked since approving them."""
    if not (names := [effect.approver for effect in approved if effect.approver]):
        return frozenset()
    query = """select name, last_revoked_at from ledger.approvers
        where name = any($1) and last_revoked_at is not null"""
    revoked_at = {row["name"]: row["last_revoked_at"] for row in await db.fetch(query, names)}
    return frozenset(
        effect.key
        for effect in approved
        if effect.approver in revoked_at and revoked_at[effect.approver] > effect.decided_at
    )


async def find(db: Connection, name: str) -> Approver | None:
    row = await db.fetchrow(
        f"select {columns(Approver)} from ledger.approvers where name = $1", storable(name)
    )
    return _approver(dict(row)) if row else None


async def called(db: Connection, name: str) -> Approver | None:
    """The approver with exactly this name, or else an approver with a variant spelling of it."""
    alike = [person for person in await everyone(db) if name_key(person.name) == name_key(name)]
    return min(
        alike, key=lambda person: (person.name != name, bool(person.revoked_at)), default=None
    )


async def with_token(db: Connection, name: str, token: str) -> Approver | None:
    """The approver, current or revoked, with this name and token.

    The name's case is ignored, since the token tells apart two names that differ only in case.
    """
    query = f"select {columns(Approver)} from ledger.approvers where lower(name) = lower($1)"
    named = (_approver(dict(row)) for row in await db.fetch(query, storable(name)))
    public_key = public_key_of(token)
    return next(
        (person for person in named if hmac.compare_digest(person.public_key, public_key)), None
    )


async def everyone(db: Connection) -> list[Approver]:
    rows = await db.fetch(f"select {columns(Approver)} from ledger.approvers order by name")
    return [_approver(dict(row)) for row in rows]


def _approver(row: dict[str, Any]) -> Approver:
    limits = {key: json.loads(row[key]) for key in ("limits_minor", "daily_minor")}
    return Approver.model_validate(row | limits)


def _not_current(name: str) -> BadInput:
    return BadInput(f"{name} is not a current approver. See `refund-agent approvers list`.")
