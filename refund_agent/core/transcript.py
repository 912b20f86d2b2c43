"""A run's transcript: what the decider was told, what it proposed, and each call's result."""

from datetime import UTC, date, datetime
from typing import Literal

from pydantic import Field

from refund_agent.core.approvals import ByStaff
from refund_agent.core.attachments import Attachment
from refund_agent.core.errors import Code
from refund_agent.core.facts import Fact
from refund_agent.core.record import Json, Record
from refund_agent.core.text import storable

FIRST_READ = "read_"  # the prefix of the call ids in `first_reads`
REVIEW = "review"  # the name of the attempts that ask the reviewer
_SPEAKING = ("ask_customer", "submit_report")
# Why a turn ended. Only `calls` runs tools.
Ending = Literal["calls", "no_call", "truncated", "malformed", "context_full", "refusal"]


class Failure(Record):
    code: Code
    message: str
    concealed: bool = False


class Observation(Record):
    """What one call showed. In `data`, a key named `note` is free text and never evidence."""

    call_id: str
    ok: bool
    source: str
    observed_at: datetime
    data: Json | None = None
    error: Failure | None = None
    # Set only for a profile's own tool. The bundled tools' facts are derived from `data`.
    facts: list[Fact] = Field(default_factory=list, exclude_if=lambda facts: not facts)


class Proposal(Record):
    name: str
    arguments: Json
    provider_id: str = ""  # only sent back to the provider; never used as our key


class Call(Proposal):
    call_id: str
    via: str | None = None  # the tool that the decider named, when code made this call for it


class Usage(Record):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_write_tokens: int = 0
    cache_read_tokens: int = 0

    @property
    def total(self) -> int:
        return sum(count for _, count in self)


class DeciderResponse(Record):
    """A decider's answer for one step."""

    ending: Ending = "calls"
    proposals: list[Proposal] = Field(default_factory=list)
    blocks: str = "[]"  # the provider's own content as JSON, to be sent back untouched
    model: str | None = None
    usage: Usage = Field(default_factory=Usage)


class ToolAnswer(Record):
    provider_id: str
    text: str
    is_error: bool


class OpenCase(Record):
    """All that the decider is told of a case. Its detail and its note are for staff."""

    kind: str
    cause: str | None = None
    order_id: str | None = None
    opened_on: date


class LastTicket(Record):
    received_on: date
    ticket: str
    status: str
    staff_replied: bool
    order_ids: list[str]


class Memory(Record):
    """The customer's open cases, and their last tickets outside this thread. The newest first."""

    open_cases: list[OpenCase] = Field(default_factory=list)
    last_tickets: list[LastTicket] = Field(default_factory=list)


class Inbox(Record):
    """What the decider was newly told at one step, in the exact words."""

    opening: str | None = None  # starts a conversation: the ticket, and on a restart a digest too
    answers: list[ToolAnswer] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    messages_heard: int = 0  # how many of the customer's later messages it has been given so far
    approver_notes_heard: int = 0
    images: list[Attachment] = Field(default_factory=list, exclude_if=lambda images: not images)
    # The first turn keeps it, so that a digest and a replay show what that turn was shown.
    memory: Memory | None = Field(None, exclude_if=lambda memory: not memory)


class Turn(Record):
    inbox: Inbox
    reply: DeciderResponse
    calls: list[Call]


class Verdict(Record):
    """What the reviewer made of one text. It passes if there is no objection."""

    text: str
    objections: list[str]
    model: str | None = None
    usage: Usage = Field(default_factory=Usage)


class EarlierRun(Record):
    """A summary of an earlier run in the same thread."""

    ticket: str
    status: str
    reply: str | None = None
    language: str | None = None  # of the reply
    staff_reply: str | None = None
    order_ids: list[str] = Field(default_factory=list)


OfferOutcome = Literal["agreed", "dropped", "expired"]


class AnsweredOffer(Record):
    call_ids: list[str]
    outcome: OfferOutcome
    agreed_through: int | None  # how many messages the run had once it was agreed
    passed_over: list[int]  # the places of a bare yes and of machines' mail, which need no reader


LostSend = Literal["money", "action"]


class Transcript(Record):
    ticket: str
    messages: list[str] = Field(default_factory=list)  # the customer's, after the ticket
    attachments: list[Attachment] = Field(default_factory=list, exclude_if=lambda files: not files)
    language: str | None = None  # if the ticket came with one
    approver_notes: list[str] = Field(default_factory=list)  # never for the customer
    approver_words: list[str] = Field(default_factory=list)  # always for the customer
    staff: ByStaff | None = None  # set if the run is a refund or a change by staff
    follows: str | None = None  # set if the run sees a change to this order through
    offers: list[AnsweredOffer] = Field(default_factory=list)
    taken_over_by: str | None = None
    lost_send: LostSend | None = None  # what the run may have sent, if a restore lost that part
    earlier: list[EarlierRun] = Field(default_factory=list)  # oldest first
    memory: Memory | None = None
    first_reads: list[Call] = Field(default_factory=list)  # made by code before the first turn
    turns: list[Turn] = Field(default_factory=list)
    observations: dict[str, Observation] = Field(default_factory=dict)  # by call id
    verdicts: dict[str, Verdict] = Field(default_factory=dict)  # by the id of the reviewed call

    @property
    def calls(self) -> list[Call]:
        return self.first_reads + self.proposed_calls

    @property
    def proposed_calls(self) -> list[Call]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def earlier_order_ids(self) -> list[str]:
        """The order ids of the latest earlier run that had any."""
        return next((run.order_ids for run in reversed(self.earlier) if run.order_ids), [])

    @property
    def known_language(self) -> str | None:
        """The language that the ticket came with, or else the one that the decider last named, or
        else that of the thread's last reply."""
        named = [run.language for run in self.earlier]
        named += [call.arguments.get("language") for call in self._calls_to(*_SPEAKING)]
        return self.language or next((x for x in reversed(named) if x and isinstance(x, str)), None)

    @property
    def proposed_reports(self) -> list[Json]:
        """The arguments of each report, unchecked. One may wait behind an approval."""
        return [call.arguments for call in self._calls_to("submit_report")]

    @property
    def is_urgent(self) -> bool:
        return any(report.get("urgent") is True for report in self.proposed_reports)

    def _calls_to(self, *names: str) -> list[Call]:
        return [call for call in self.proposed_calls if call.name in names]

    @property
    def texts(self) -> list[str]:
        return [self.ticket, *self.messages]

    @property
    def unheard_notes(self) -> list[str]:
        return self.approver_notes[self.turns[-1].inbox.approver_notes_heard if self.turns else 0 :]

    @property
    def unheard(self) -> list[str]:
        heard = self.turns[-1].inbox.messages_heard if self.turns else 0
        passed_over = {place for offer in self.offers for place in offer.passed_over}
        return [
            text for at, text in enumerate(self.messages) if at >= heard and at not in passed_over
        ]

    @property
    def messages_seen(self) -> int:
        """How many messages the last turn's changes rest on: those that the decider had read, and
        any yes to its offer."""
        agreed = (offer.agreed_through or 0 for offer in self.offers)
        return max([self.turns[-1].inbox.messages_heard, *agreed])

    def outcome_of_offer(self, call_id: str) -> OfferOutcome | None:
        return next((one.outcome for one in reversed(self.offers) if call_id in one.call_ids), None)

    def call(self, call_id: str) -> Call:
        return next(call for call in self.calls if call.call_id == call_id)

    def observed(self, *names: str) -> list[tuple[Call, Observation]]:
        """The answered calls, oldest first: all of them, or those of the named tools."""
        return [
            (call, self.observations[call.call_id])
            for call in self.calls
            if call.call_id in self.observations and (not names or call.name in names)
        ]


def observed(call_id: str, source: str, data: Json) -> Observation:
    return Observation(
        call_id=call_id, ok=True, source=source, observed_at=datetime.now(UTC), data=storable(data)
    )


def failed(
    call_id: str, source: str, code: Code, message: str, *, concealed: bool = False
) -> Observation:
    error = Failure(code=code, message=storable(message), concealed=concealed)
    return Observation(
        call_id=call_id, ok=False, source=source, observed_at=datetime.now(UTC), error=error
    )
