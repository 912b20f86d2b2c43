"""Whether a person's decision on a refund counts.

A proof is an Ed25519 signature over one decision. The ledger holds only public keys, and a
history only used proofs, so reading either gives nobody the power to approve.
"""

import hashlib
import json
import secrets
from datetime import datetime
from typing import Literal

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, field_validator

from refund_agent.core.money import spoken, to_minor
from refund_agent.core.record import Json, Record
from refund_agent.core.runs import Identifier

Signal = Literal["approve_refund", "reject_refund"]
PLACEHOLDER = "YOUR NAME"  # in the payload that the Temporal UI offers
_YES = {"true", "1", "yes", "approve", "approved", "approve_refund", "accept", "accepted"}
_NO = {"false", "0", "no", "reject", "rejected", "reject_refund", "deny", "denied", "decline"}


class Ruling(Record):
    """The payload of `approve_refund` and `reject_refund`."""

    intent_id: Identifier
    payment_id: Identifier
    amount: str
    approver: Identifier
    note: str | None = Field(None, max_length=4000)
    proof: str | None = None
    currency: str | None = None
    # How many of the customer's later messages the approver saw. Without it, they vouch for none.
    messages_seen: int | None = Field(None, ge=0, strict=True)

    @field_validator("approver")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if name.upper() == PLACEHOLDER:
            raise ValueError(f'put your own name in place of "{PLACEHOLDER}"')
        return name

    def is_for(self, amount_minor: int, currency: str) -> bool:
        try:
            same_amount = to_minor(self.amount, currency) == amount_minor
        except ValueError:
            return False
        return same_amount and (self.currency or currency).strip().upper() == currency


class Approver(Record):
    name: str
    public_key: str
    limits_minor: dict[str, int]  # by currency; none means that they cannot approve it
    added_at: datetime
    revoked_at: datetime | None = None


def new_token() -> str:
    return "rat_" + secrets.token_urlsafe(32)


def public_key_of(token: str) -> str:
    return _key(token).public_key().public_bytes_raw().hex()


def signed(ruling: Ruling, signal: Signal, token: str) -> Ruling:
    return ruling.model_copy(update={"proof": _key(token).sign(_terms(ruling, signal)).hex()})


def contradiction(signal: Signal, payload: Json) -> str | None:
    """A sender that puts its decision in the payload must agree with the signal's name."""
    agreeing = _YES if signal == "approve_refund" else _NO
    for key in ("approved", "decision"):
        if key in payload and str(payload[key]).strip().lower() not in agreeing:
            return f'Its "{key}" does not agree with the signal\'s name, {signal}.'
    return None


def objection_to_approver(
    ruling: Ruling, signal: Signal, approver: Approver | None, currency: str, total_minor: int
) -> str | None:
    """Why this person's word is not enough. `total_minor` is their sum on the order."""
    if not ruling.proof:
        return "It has no proof. Sign it with `refund-agent approve` and an approver's token."
    if not approver or approver.revoked_at or not _proves(ruling, signal, approver):
        return "Its proof is not from a current approver of that name, for this decision."
    limit = approver.limits_minor.get(currency, 0)
    if signal == "approve_refund" and total_minor > limit:
        return f"It is above {approver.name}'s limit of {spoken(limit, currency)} for one order."
    return None


def _proves(ruling: Ruling, signal: Signal, approver: Approver) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(approver.public_key))
        key.verify(bytes.fromhex(ruling.proof or ""), _terms(ruling, signal))
    except (InvalidSignature, ValueError):
        return False
    return True


def _key(token: str) -> Ed25519PrivateKey:
    seed = hashlib.sha256(token.strip().encode(errors="replace")).digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def _terms(ruling: Ruling, signal: Signal) -> bytes:
    # The intent id already stands for the installation, the run and the call.
    signed_fields = [ruling.intent_id, ruling.payment_id, ruling.amount, ruling.approver]
    seen = [] if ruling.messages_seen is None else [ruling.messages_seen]
    return json.dumps([signal, *signed_fields, ruling.note or "", *seen]).encode()
