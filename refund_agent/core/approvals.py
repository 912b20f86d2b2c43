"""Decides whether a person's ruling on a refund or an action counts.

A proof is an Ed25519 signature over one decision. The ledger holds only public keys, and a history
holds only proofs that were already used, so reading either gives nobody the power to approve.
"""

import hashlib
import json
import secrets
import unicodedata
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Literal, Self, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field, field_validator, model_validator

from refund_agent.core.effects import Effect, State
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item, PaidTo
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.record import Json, Record, checked
from refund_agent.core.shop import Reason
from refund_agent.core.text import Identifier, admitted

Signal = Literal[
    "approve_refund", "reject_refund", "approve_less", "take_over",
    "approve_action", "reject_action",
]  # fmt: skip
Act = Literal[Signal, "start_refund", "start_change"]  # what a proof can sign
MAX_ITEMS = 250
MAX_TELL_CHARACTERS = 1000
PLACEHOLDER = "YOUR NAME"  # in the payload that the Temporal UI offers
_YES = {"true", "1", "yes", "approve", "approved", "accept", "accepted"}
_YES |= {"approve_refund", "approve_action", "approve_less"}
_NO = {"false", "0", "no", "reject", "rejected", "deny", "denied", "decline"}
_NO |= {"reject_refund", "reject_action", "take_over"}


class Signed(Record):
    """What a person puts their name to: a ruling, or a refund of their own."""

    approver: Identifier
    note: str | None = Field(None, max_length=4000)
    proof: str | None = None
    # How many of the customer's later messages the approver saw. If it is absent, the approval
    # covers none of them.
    messages_seen: int | None = Field(None, ge=0, strict=True)

    @field_validator("approver")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if name.upper() == PLACEHOLDER:
            raise ValueError(f'put your own name in place of "{PLACEHOLDER}"')
        return name

    @property
    def subject(self) -> list[str]:
        """The values that identify what is signed.

        Each id is already derived from the installation, the run and the call.
        """
        raise NotImplementedError

    @property
    def conditions(self) -> list[object]:
        """What a proof covers besides the subject, the name and the note."""
        return [] if self.messages_seen is None else [self.messages_seen]


R = TypeVar("R", bound=Signed)


class AnyRuling(Signed):
    """A decision on one round of a waiting request."""

    round: int = Field(1, ge=1, strict=True)
    tell: str | None = Field(None, max_length=MAX_TELL_CHARACTERS)  # for the customer to read

    @property
    def step_id(self) -> str:
        """The id of the first step that waits."""
        return self.subject[0]

    @property
    def conditions(self) -> list[object]:
        """These are signed with their names, so that neither can be mistaken for `messages_seen`.

        Round 1 and an absent `tell` are left out, so that proofs from senders that know nothing of
        them stay valid.
        """
        later_round = [] if self.round == 1 else [{"round": self.round}]
        return [*super().conditions, *later_round, *([{"tell": self.tell}] if self.tell else [])]


class ActionRuling(AnyRuling):
    """The payload of `approve_action` and `reject_action`."""

    action_id: Identifier
    digest: Identifier

    @property
    def subject(self) -> list[str]:
        return [self.action_id, self.digest]


class Ruling(AnyRuling):
    """The payload of `approve_refund`, `reject_refund` and `take_over`."""

    intent_id: Identifier
    payment_id: Identifier
    amount: str
    currency: str | None = None

    @property
    def subject(self) -> list[str]:
        return [self.intent_id, self.payment_id, self.amount]

    def is_for(self, amount_minor: int, currency: str) -> bool:
        try:
            same_amount = to_minor(self.amount, currency) == amount_minor
        except ValueError:
            return False
        return same_amount and (self.currency or currency).strip().upper() == currency


class Lowering(Ruling):
    """The payload of `approve_less`. Its `amount` is the request's, as in any ruling."""

    lower_to: str | None = Field(None, max_length=40)
    items: list[Item] | None = Field(None, min_length=1, max_length=MAX_ITEMS)  # the items to keep

    @property
    def subject(self) -> list[str]:
        return [
            *super().subject,
            self.lower_to or "",
            self.currency or "",
            *_items_as_text(self.items),
        ]

    @model_validator(mode="after")
    def _lowers_something(self) -> Self:
        if self.lower_to is None and not self.items:
            raise ValueError("give lower_to, items, or both")
        return self


class StaffRequest(Signed):
    """A refund that a person starts. Its run has its `request_id`, so a proof serves once."""

    request_id: Identifier
    profile: Identifier
    order_id: Identifier
    reason: Reason
    items: list[Item] = Field(default_factory=list, max_length=MAX_ITEMS)
    amount_minor: int = Field(gt=0, lt=10**18, strict=True)
    refunded_minor: int = Field(ge=0, strict=True)  # the order's total when they looked
    case_id: int | None = Field(None, gt=0, lt=10**18, strict=True)  # the case to close
    to: PaidTo = "original"

    @property
    def act(self) -> Act:
        return "start_refund"

    @property
    def conditions(self) -> list[object]:
        return [*super().conditions, *([] if self.to == "original" else [{"to": self.to}])]

    @property
    def subject(self) -> list[str]:
        named = self.request_id, self.profile, self.order_id, self.reason
        figures = self.amount_minor, self.refunded_minor, self.case_id
        return [*named, *map(str, figures), *_items_as_text(self.items)]


class StaffChange(Signed):
    """Any other change that a person starts. They vouch that the customer agrees to its terms."""

    request_id: Identifier
    profile: Identifier
    tool: Identifier
    arguments: Json
    terms: Identifier  # the digest of the plan that they were shown
    case_id: None = None

    @property
    def act(self) -> Act:
        return "start_change"

    @property
    def order_id(self) -> str:
        return str(self.arguments.get("order_id") or "")

    @property
    def subject(self) -> list[str]:
        arguments = json.dumps(self.arguments, sort_keys=True)
        return [self.request_id, self.profile, self.tool, arguments, self.terms]


ByStaff = StaffRequest | StaffChange


def read_staff_request(stored: str) -> ByStaff:
    given = json.loads(stored)
    return (StaffChange if "tool" in given else StaffRequest).model_validate(given)


class Approver(Record):
    name: str
    public_key: str
    limits_minor: dict[str, int]  # by currency; they cannot approve a currency that is missing
    added_at: datetime
    revoked_at: datetime | None = None
    actions: list[str] = Field(default_factory=list)  # the names of the actions they may approve
    # How much they may refund in 24 hours without a second approver. If it is empty, they cannot
    # start a refund.
    daily_minor: dict[str, int] = Field(default_factory=dict)


def name_key(name: str) -> str:
    """A key for comparing names, which ignores case, spacing, punctuation and character width."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in plain if unicodedata.category(c)[0] not in "CPZ")


def new_token() -> str:
    return "rat_" + secrets.token_urlsafe(32)


def public_key_of(token: str) -> str:
    return _private_key(token).public_key().public_bytes_raw().hex()


def approves(signal: Act) -> bool:
    return signal.startswith("approve_")


def signed(ruling: R, signal: Act, token: str) -> R:
    return ruling.model_copy(
        update={"proof": _private_key(token).sign(_signed_bytes(ruling, signal)).hex()}
    )


def ruling_for(
    pending: Json,
    approving: bool,
    approver: str,
    note: str | None,
    token: str | None,
    messages_seen: int | None = None,
    *,
    lower_to: str | None = None,
    items: list[Item] | None = None,
    take_over: bool = False,
    tell: str | None = None,
) -> tuple[Signal, AnyRuling]:
    """A ruling on exactly the refund or action that the approver was shown. Raises `BadInput`."""
    given: Json = {"approver": approver, "note": admitted(note) if note else None}
    given["tell"] = admitted(tell or "") or None
    given["round"] = pending.get("round", 1)
    shape: type[AnyRuling] = Ruling
    signal: Signal = "approve_refund" if approving else "reject_refund"
    keys, is_less = ["intent_id", "payment_id", "amount"], lower_to is not None or items is not None
    if "action_id" in pending:
        if is_less or take_over:
            raise BadInput("An action can only be approved or rejected as it is.")
        signal = "approve_action" if approving else "reject_action"
        shape, keys = ActionRuling, ["action_id", "digest"]
    elif approving and is_less:
        signal, shape, given = (
            "approve_less",
            Lowering,
            given | {"lower_to": lower_to, "items": items},
        )
    elif take_over and not approving:
        signal = "take_over"
    ruling = checked(shape, **{k: pending[k] for k in keys}, **given, messages_seen=messages_seen)
    return signal, signed(ruling, signal, token) if token else ruling


def contradiction(signal: Signal, payload: Json) -> str | None:
    """An objection if the payload states a decision that disagrees with the signal's name."""
    agreeing = _YES if approves(signal) else _NO
    for key in ("approved", "decision"):
        if key in payload and str(payload[key]).strip().lower() not in agreeing:
            return f"The payload's \"{key}\" does not agree with the signal's name, {signal}."
    if signal == "approve_refund" and "lower_to" in payload:
        return "This signal would approve the whole request. To approve less, send `approve_less`."
    return None


def objection_to_timing(ruling: AnyRuling, effect: Effect, now: datetime) -> str | None:
    if effect.state != State.AWAITING_APPROVAL:
        by = f" ({effect.approver} decided it)" if effect.approver else ""
        return f"That request is no longer waiting: it is {effect.state}{by}."
    if now >= effect.expires_at:
        return "That request has expired."
    if ruling.round < effect.round:
        return (
            f"This ruling is for round {ruling.round}, whose approval was voided. {effect.verdict} "
            f"Look at the request again, and decide on round {effect.round}."
        )
    return f"The request is in round {effect.round}." if ruling.round > effect.round else None


def objection_to_person(
    ruling: Signed,
    signal: Act,
    approver: Approver | None,
    verify: bool,
    beyond_their_right: Callable[[Approver], str | None],
) -> str | None:
    """Why this person's decision does not count, if it does not.

    `approver` is whoever is registered under the ruling's name, in any spelling. A proof that is
    given is always checked, even if `verify` is off.
    """
    if not ruling.proof:
        if approver:
            return objection_to_bare_name(approver)
        if verify:
            return (
                "The decision has no proof. Sign it with `refund-agent approve` and an "
                "approver's token."
            )
        return None
    if not approver or approver.revoked_at or not _proves(ruling, signal, approver):
        return "The proof is not from a current approver of that name, for this decision."
    if approver.name != ruling.approver:  # limits are totalled by exact name
        return f"Give the name as it is registered: {approver.name}."
    return beyond_their_right(approver) if approves(signal) else None


def objection_to_bare_name(approver: Approver) -> str:
    """A registered name always needs its token, whether or not all approvers are verified."""
    if approver.revoked_at:
        return f"{approver.name} has been revoked as an approver."
    return (
        f"The decision has no proof, and {approver.name} is a registered approver. "
        "Give their token, which the command line reads from REFUND_AGENT_APPROVER_TOKEN."
    )


def above_limit(currency: str, total_minor: int, approver: Approver) -> str | None:
    """Why this total is beyond the approver's limit, if it is.

    `total_minor` is all that they would have approved on the order.
    """
    limit = approver.limits_minor.get(currency, 0)
    if total_minor <= limit:
        return None
    if not limit:
        return f"{approver.name} may not approve refunds in {currency}."
    most = format_money(limit, currency)
    return f"The amount is above {approver.name}'s limit of {most} for one order."


def objection_to_approver(
    ruling: Ruling, signal: Signal, approver: Approver | None, currency: str, total_minor: int
) -> str | None:
    """`objection_to_person` for a refund, with a proof required."""
    beyond = partial(above_limit, currency, total_minor)
    return objection_to_person(ruling, signal, approver, True, beyond)


def _proves(ruling: Signed, signal: Act, approver: Approver) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(approver.public_key))
        key.verify(bytes.fromhex(ruling.proof or ""), _signed_bytes(ruling, signal))
    except (InvalidSignature, ValueError):
        return False
    return True


def _items_as_text(items: list[Item] | None) -> list[str]:
    return [f"{item.quantity} {item.line_id}" for item in items or []]


def _private_key(token: str) -> Ed25519PrivateKey:
    seed = hashlib.sha256(token.strip().encode(errors="replace")).digest()
    return Ed25519PrivateKey.from_private_bytes(seed)


def _signed_bytes(ruling: Signed, signal: Act) -> bytes:
    said = [signal, *ruling.subject, ruling.approver, ruling.note or ""]
    return json.dumps([*said, *ruling.conditions]).encode()
