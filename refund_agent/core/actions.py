"""An action: one call that changes something in another service, and pays no refund."""

import hashlib
import json
from datetime import datetime

from pydantic import Field

from refund_agent.core.documents import Card
from refund_agent.core.effects import UNCONFIRMED, UNSENT, Effect, State
from refund_agent.core.errors import Code
from refund_agent.core.facts import Fact
from refund_agent.core.money import to_major
from refund_agent.core.record import Json, Record, Stored
from refund_agent.core.results import ACTION_GATE, ActionAnswer
from refund_agent.core.transcript import Failure, Observation, Transcript

ID_PREFIX = "ra_"
OF_A_PROFILE = "action"  # the kind of a profile's own action
TERMS_CHANGED = "Its terms changed before it was carried out. The same call makes a new offer."
_HELD_BACK = (
    "It is approved and not done, because the customer has written again. Read their message. "
    "To do it, make the same call again; otherwise it is cancelled."
)


class Done(Record):
    """What the action, or its `find`, returned."""

    result: Json
    facts: list[Fact] = Field(default_factory=list)
    differs: str | None = None  # how the shop's result is not what was agreed


class Action(Effect):
    action_id: str
    repeat_call_ids: list[str] = Field(default_factory=list)  # later calls that repeated this call
    name: str
    arguments: Json
    digest: str
    idempotent: bool
    kind: str = OF_A_PROFILE  # a profile's own, or a bundled kind that pays no refund
    position: int = 0  # its place in its change's plan
    created_at: datetime
    result: Json | None = None
    facts: list[Fact] = Field(default_factory=list)
    facts_if_made: list[Fact] = Field(default_factory=list)  # of a bundled kind, from its plan
    terms: str = ""  # the digest of its plan, or of its offer
    erased: bool = False
    order_id: str | None = None
    value_minor: int = 0  # what an approver's limit must cover
    currency: str | None = None
    card: Stored[Card | None] = None
    hands_over: bool = False  # it was denied for a reason that a person can overrule

    @property
    def is_a_profiles(self) -> bool:
        """An approver needs the right to a profile's action by its name."""
        return self.kind == OF_A_PROFILE

    @property
    def key(self) -> str:
        return self.action_id

    @property
    def change_id(self) -> str:
        return f"{self.run_id} {self.call_id}"

    @property
    def kind_name(self) -> str:
        return self.kind

    @property
    def is_reserved(self) -> bool:
        return bool(self.sends) or self.state in UNSENT | {State.BY_HAND}

    def describe(self) -> str:
        return self.answer().describe()

    def for_history(self) -> Json:
        return {"action_id": self.action_id, "state": self.state}

    def row(self) -> Json:
        shown = {"action_id", "name", "arguments", "state", "detail", "needs_approval", "approver"}
        shown |= {"card"}
        return self.model_dump(mode="json", include=shown)

    def request(self) -> Json:
        """What an approver is asked."""
        shown = {"run_id", "action_id", "name", "arguments", "digest", "created_at", "expires_at"}
        shown |= {"round", "verdict", "order_id", "currency", "card"}
        has_value = self.currency and self.value_minor
        amount = to_major(self.value_minor, self.currency or "") if has_value else None
        return self.model_dump(mode="json", include=shown) | {"amount": amount}

    def answer(self) -> ActionAnswer:
        answer = ActionAnswer(action_id=self.action_id, name=self.name, state=self.state)
        result = {} if self.result is None else {"result": self.result}
        return answer.model_copy(update=result).with_any(hands_over=self.hands_over)


def repeated(earlier: list[Action], digest: str, *, is_offered: bool) -> Action | None:
    """The run's last action, if a call with this digest only asks for it again."""
    if not earlier or (last := earlier[-1]).digest != digest:
        return None
    may_pass_now = last.state == State.DENIED and (is_offered or not last.is_a_profiles)
    # The customer has written since their yes, so that yes no longer stands.
    was_overtaken = is_offered and last.state in (State.APPROVED, State.CANCELLED)
    return None if may_pass_now or was_overtaken else last


def action_id_of(installation: str, run_id: str, call_id: str) -> str:
    return ID_PREFIX + _hash([installation, run_id, call_id])[:32]


def digest_of(name: str, arguments: object) -> str:
    return _hash([name, arguments])


def observation_of(
    action: Action, call_id: str, now: datetime, *, settled: bool = True
) -> Observation:
    """What the decider is told about an action.

    If the gate has `settled` all that it could, an action that is still only approved was held back
    by a customer's message.
    """
    failure = _failure(action, settled)
    return Observation(
        call_id=call_id,
        ok=not failure,
        source=ACTION_GATE,
        observed_at=now,
        data=action.answer().model_dump(mode="json"),
        error=failure,
        facts=action.facts or (action.facts_if_made if action.state == State.SUCCEEDED else []),
    )


def with_books(seen: Observation, books: Json) -> Observation:
    return seen.model_copy(update={"data": (seen.data or {}) | {"books": books}})


def with_actions(transcript: Transcript, actions: list[Action], now: datetime) -> Transcript:
    """The transcript with each action's current state, which may be newer than the decider saw."""
    latest = {}
    for action in actions:
        for call_id in (action.call_id, *action.repeat_call_ids):
            then = transcript.observations.get(call_id)
            books = (then.data or {}).get("books") if then else None
            seen = observation_of(action, call_id, then.observed_at if then and books else now)
            latest[call_id] = with_books(seen, books) if books else seen
    return transcript.model_copy(update={"observations": transcript.observations | latest})


def _failure(action: Action, settled: bool) -> Failure | None:
    if action.state == State.APPROVED and settled:
        return Failure(code=Code.UNREAD_MESSAGE, message=_HELD_BACK)
    if action.state in UNCONFIRMED:
        message = "It was called, and whether it took effect is not known. Do not try it again."
        return Failure(code=Code.OUTCOME_UNKNOWN, message=message)
    if action.state in (State.DENIED, State.FAILED):
        return Failure(code=Code.ACTION_REFUSED, message=action.detail)
    if action.state in (State.REJECTED, State.EXPIRED, State.CANCELLED):
        return Failure(code=Code.NOT_APPROVED, message=action.detail)
    return None


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
