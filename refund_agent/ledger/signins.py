"""Approvers' sign-ins to the console.

An approval is signed with the approver's token, so a sign-in has to keep the token. The browser
holds a random key, and the ledger holds the token encrypted with that key. Neither is of use alone.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import timedelta

from cryptography.fernet import Fernet

from refund_agent.core.approvals import Approver
from refund_agent.ledger import approvers, audit
from refund_agent.ledger.database import Connection

LIFETIME = timedelta(hours=12)


class AccessRemoved(Exception):
    """The credentials are right, but the approver has been revoked."""


@dataclass(frozen=True)
class SignIn:
    approver: Approver
    key: str = field(repr=False)
    token: str = field(repr=False)


async def begin(db: Connection, name: str, token: str) -> str | None:
    """Sign in, and return the key for the browser. Return `None` if the name or token is wrong."""
    if not (approver := await approvers.with_token(db, name, token)):
        return None
    if approver.revoked_at:
        raise AccessRemoved
    name, public_key = approver.name, approver.public_key
    key = Fernet.generate_key().decode()
    sealed = Fernet(key).encrypt(token.encode()).decode()
    await db.execute("delete from ledger.signins where expires_at <= now()")
    await db.execute(
        "insert into ledger.signins values ($1, $2, $3, $4, now() + $5)",
        _hash(key),
        name,
        public_key,
        sealed,
        LIFETIME,
    )
    await audit(db, "signed_in", name=name)
    return key


async def find(db: Connection, key: str) -> SignIn | None:
    row = await db.fetchrow(
        """select name, public_key, sealed_token from ledger.signins
        where key_hash = $1 and expires_at > now()""",
        _hash(key),
    )
    if not row:
        return None
    approver = await approvers.find(db, row["name"])
    if not approver or approver.public_key != row["public_key"]:
        return None
    if approver.revoked_at:
        raise AccessRemoved
    return SignIn(approver, key, Fernet(key).decrypt(row["sealed_token"]).decode())


async def end(db: Connection, key: str) -> None:
    name = await db.fetchval(
        "delete from ledger.signins where key_hash = $1 returning name", _hash(key)
    )
    if name:
        await audit(db, "signed_out", name=name)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
