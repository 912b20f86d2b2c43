"""What a kind of change supplies to the gate.

A change is a plan: an ordered list of steps, all covered by one approval. A `Kind` makes the plan
and carries out its steps. A `Form` keeps the steps in the ledger and puts them before an approver.
Kinds share the two forms: a change that pays a refund is a grant, and any other is an action.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol

from pydantic import BaseModel

from refund_agent.backends.wiring import Backends
from refund_agent.changes.moves import Hold, Move, on_failure
from refund_agent.core.actions import Done
from refund_agent.core.approvals import AnyRuling, Approver, Signal
from refund_agent.core.changes import OrderChange
from refund_agent.core.documents import Pending
from refund_agent.core.effects import E, FormName
from refund_agent.core.errors import ActionRefused, Refused, ToolError
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.terms import Policy, Terms
from refund_agent.core.transcript import Observation, Transcript
from refund_agent.ledger import Ledger, cases
from refund_agent.ledger.attempts import CallSlot
from refund_agent.ledger.database import Connection
from refund_agent.settings import Settings


class ActionCode(Protocol):
    """The functions of a profile's own action, bound to one call."""

    @property
    def idempotent(self) -> bool: ...
    @property
    def is_offered(self) -> bool: ...
    @property
    def is_trial(self) -> bool: ...
    @property
    def timeout_seconds(self) -> float: ...

    def needs_approval(self) -> bool: ...
    async def refusal(self) -> ActionRefused | None: ...
    async def offer(self) -> list[Fact]: ...
    async def value(self) -> tuple[int, str] | None: ...
    async def find(self) -> Done | None: ...
    async def perform(self) -> Done: ...


class Runtime(Protocol):
    """What a worker lends to a kind."""

    @property
    def settings(self) -> Settings: ...
    @property
    def ledger(self) -> Ledger: ...
    @property
    def backends(self) -> Backends: ...

    async def terms(self, run_id: str) -> Terms: ...

    def todays_policy(self, profile: str) -> Policy | None:
        """None if this worker lacks the profile."""

    async def action_code(
        self, run_id: str, call_id: str, name: str, arguments: Json
    ) -> ActionCode | None:
        """None if this worker lacks the action. Raises `ToolError` if its resources do not open."""

    async def claim_call(self, action_id: str) -> None:
        """Raises `ToolError` if a restore has lost an earlier call of this action."""


@dataclass(frozen=True)
class ProposedChange:
    """A decider's call of a tool that changes something. It has been debited and validated."""

    slot: CallSlot
    run: Run
    terms: Terms
    transcript: Transcript
    arguments: BaseModel
    is_draft: bool  # record what would happen, and change nothing

    @property
    def messages_seen(self) -> int:
        return self.transcript.messages_seen

    @property
    def has_a_customer_to_ask(self) -> bool:
        """Staff vouch for the customer's agreement, and a draft needs none."""
        return not (self.is_draft or self.transcript.staff)


class OfferedChange(NamedTuple):
    """One call's part of an offer."""

    terms: str  # a digest of all that a yes agrees to
    facts: list[Fact]
    needs_approval: bool
    reserves: OrderChange | None = None


# Plans a call's offer under the money lock, supposing that the turn's earlier changes are made.
# None means that the call is denied, or needs no agreement.
OfferMaker = Callable[
    [Connection, Run, datetime, list[OrderChange]], Awaitable[OfferedChange | None]
]


class NewCase(NamedTuple):
    kind: cases.Kind
    subject: str
    detail: str
    about: cases.About | None = None


class Lowered(NamedTuple, Generic[E]):
    """A smaller plan, already approved, that an approver puts in place of the request."""

    steps: list[E]
    why: str


class Form(ABC, Generic[E]):
    """How steps are stored, audited and approved. Only the gate calls the methods that write."""

    name: FormName
    id_prefix: str  # of its steps' ids
    rulings: dict[Signal, type[AnyRuling]]  # the signals that decide on it, and their payloads
    request_type: type[Pending]  # what staff see of a plan that waits
    unknown_request: str  # why a ruling does not count, when it names no step of the run

    @abstractmethod
    async def get(self, db: Connection, key: str) -> E:
        """Raises `BadInput` if there is no such step."""

    @abstractmethod
    async def plan_of(self, db: Connection, step: E) -> list[E]: ...

    @abstractmethod
    async def of_call(self, db: Connection, run_id: str, call_id: str) -> list[E]: ...

    @abstractmethod
    async def of_run(self, db: Connection, run_id: str) -> list[E]: ...

    @abstractmethod
    async def to_watch(
        self, db: Connection, since: datetime, *, everything: bool, limit: int
    ) -> list[E]:
        """The sent steps that the reconciler is due to check."""

    @abstractmethod
    async def mark_checked(self, db: Connection, steps: list[E]) -> None: ...

    @abstractmethod
    async def insert(self, db: Connection, plan: list[E]) -> None:
        """With an audit row for each step."""

    @abstractmethod
    async def update(self, db: Connection, move: Move[E], asked_again: list[E]) -> None:
        """With its audit row. `asked_again` are the steps that go back to an approver together."""

    @abstractmethod
    async def note_messages_seen(
        self, db: Connection, plan: list[E], count: int, repeat_call_id: str | None = None
    ) -> None: ...

    @abstractmethod
    def cases_for(self, moves: list[Move[E]]) -> list[NewCase]: ...

    @abstractmethod
    def listed(self, step: E) -> Json:
        """The step as staff's commands print it."""

    @abstractmethod
    def card(self, plan: list[E]) -> Json:
        """What the approver is asked, about the steps that wait."""

    def request(self, plan: list[E]) -> Pending:
        """The card, with the methods that word it for staff."""
        return self.request_type.model_validate(self.card(plan))

    @abstractmethod
    def mismatch(self, ruling: Any, waiting: list[E]) -> str | None:
        """How the ruling differs from the request that waits."""

    def replaced(self, step: E, of_run: list[E]) -> str | None:
        """Says so, if an approver has put a smaller plan in place of this step's."""
        return None

    def lowered(self, ruling: Any, plan: list[E], now: datetime) -> Lowered[E] | None:
        """None if the ruling is on the whole request. Raises `ValueError` with an objection."""
        return None

    @abstractmethod
    async def limit_on(self, db: Connection, steps: list[E]) -> Callable[[Approver], str | None]:
        """A function that says why approving these steps is beyond an approver's right."""

    async def why_not_unattended(self, db: Connection, run: Run) -> str | None:
        """Why a step that needed no approval when it was requested needs one now. A grant has no
        use for this, because policy judges it again before each send."""
        return None

    @abstractmethod
    def attempt_for(self, step: E) -> tuple[str, Json]:
        """The name and arguments under which a send of the step is recorded."""

    @abstractmethod
    def answer_row(self, step: E, answer: Any) -> tuple[str, Json]:
        """Who accepted a send, and what they said, for the send's record."""

    @abstractmethod
    def on_accepted(self, step: E, answer: Any) -> list[Move[E]]: ...

    def on_failure(
        self, step: E, answer: Refused | ToolError, sent_at: datetime | None
    ) -> list[Move[E]]:
        return on_failure(step, answer, sent_at)

    @abstractmethod
    def on_resolve(self, step: E, made: bool, by: str, reference: str | None) -> Move[E]: ...


@dataclass(frozen=True)
class Look(ABC, Generic[E]):
    """A fresh read of the other side. The plan's next sends are judged on it."""

    plan: list[E]  # as it stood before the read
    began_at: datetime
    timeout_seconds: float  # of one send

    @abstractmethod
    async def judge_again(
        self, db: Connection, run: Run, plan: list[E], now: datetime
    ) -> list[Move[E]]:
        """Called under the money lock. Any move stops the send; none lets it go ahead."""

    async def grounds(self, db: Connection, run: Run, now: datetime) -> object:
        """What `judge_again` reads from the ledger, apart from the plan's own steps.

        The gate compares this value before each later step. If it is unchanged, the gate sends the
        step without judging the plan again. Return None to have every step judged.
        """
        return None

    @abstractmethod
    def on_clearance(self, step: E, now: datetime) -> Move[E]:
        """The step is sent, or else handed to staff."""

    @abstractmethod
    async def send(self, step: E) -> object:
        """Make exactly one request, and return the answer. Raises `Refused` or `ToolError`."""


class Kind(ABC, Generic[E]):
    """A kind of change. To add one, list it in `kinds.KINDS`, and set `Tool.kind` to its name."""

    name: str
    form: Form[E]
    errors_may_be_logged = True  # not if the other side's errors can quote the customer

    async def prepare_offer(self, runtime: Runtime, proposed: ProposedChange) -> OfferMaker | None:
        """Read what the offer of this call needs. Raises `ToolError`."""
        return None

    @abstractmethod
    async def request(self, runtime: Runtime, proposed: ProposedChange) -> Observation:
        """Read what the plan needs, hand the planning to `gate.request`, and answer the decider."""

    @abstractmethod
    async def look(self, runtime: Runtime, plan: list[E], now: datetime) -> Look[E] | Hold | None:
        """Read the other side afresh. None means that the ledger has changed because of it."""

    @abstractmethod
    async def outcome(self, runtime: Runtime, plan: list[E], call_id: str) -> Observation:
        """What came of the call, once the gate has sent all that it could."""

    @abstractmethod
    async def reconcile(self, runtime: Runtime, steps: list[E], counts: Counter[str]) -> None:
        """Ask the other side about some sent steps of one plan. It must change nothing there."""
