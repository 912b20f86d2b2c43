"""The exceptions that cross a module boundary, one meaning each."""

import os
import traceback
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every command imports this module, and pydantic is slow to load
    from refund_agent.core.facts import Fact


class BadInput(Exception):
    """A person's input is wrong. The message names the cause and the fix. Exit status 2."""


class SetupError(Exception):
    """Something that we need is missing or down. The message names the fix. Exit status 1."""


class Code(StrEnum):
    PERMISSION_DENIED = "PERMISSION_DENIED"
    NOT_FOUND = "NOT_FOUND"
    TIMEOUT = "TIMEOUT"
    UNAVAILABLE = "UNAVAILABLE"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    UNKNOWN_TOOL = "UNKNOWN_TOOL"
    TOOL_FAILED = "TOOL_FAILED"
    POLICY_DENIED = "POLICY_DENIED"
    NOT_APPROVED = "NOT_APPROVED"
    REFUND_FAILED = "REFUND_FAILED"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    REPORT_REJECTED = "REPORT_REJECTED"
    # Only the words are wrong. A report or a question goes back with each of these at most once.
    UNSUPPORTED_FIGURE = "UNSUPPORTED_FIGURE"
    OTHER_OUTCOME = "OTHER_OUTCOME"
    UNREAD_MESSAGE = "UNREAD_MESSAGE"
    ACTION_REFUSED = "ACTION_REFUSED"
    NOT_AGREED = "NOT_AGREED"
    PHOTO_WANTED = "PHOTO_WANTED"  # code asks the customer for one, and the call is made again


# The call was not judged, because the customer has more to say. The same call may be made again.
HELD_BACK = (Code.UNREAD_MESSAGE, Code.PHOTO_WANTED)


class ToolError(Exception):
    """A tool or a backend failed. Raised by a refund's send, it means that the outcome is unknown.

    A `concealed` error keeps its code in the ledger, but the model and the customer cannot tell
    NOT_FOUND from PERMISSION_DENIED.
    """

    def __init__(
        self,
        code: Code,
        message: str,
        *,
        retry_after_seconds: float | None = None,
        concealed: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.retry_after_seconds = retry_after_seconds
        self.concealed = concealed

    @property
    def transient(self) -> bool:
        return self.code in (Code.TIMEOUT, Code.UNAVAILABLE)


class NotSent(ToolError):
    """The request was throttled, or never connected. It did nothing, and may be repeated."""


class Refused(Exception):
    """A definite refusal: this send changed nothing, and sending again would be refused too."""


class ActionRefused(Refused):
    """Raised by an action or its `check`. The model and staff read its message, and the customer
    is told its `facts`."""

    def __init__(self, *args: object, facts: "Sequence[Fact]" = ()) -> None:
        super().__init__(*args)
        self.facts = list(facts)


class RefundRefused(Refused):
    """The gateway definitely made no refund for this send, and would refuse a resend too."""


class ModelError(Exception):
    """A request to the model gave no usable reply."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        maybe_billed: bool = False,
        retry_after_seconds: float | None = None,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.maybe_billed = maybe_billed
        self.retry_after_seconds = retry_after_seconds


def without_message(error: BaseException) -> str:
    """Describe an error for a log by its type and location.

    Its message is left out, since it may hold a key or a customer's words.
    """
    if os.environ.get("REFUND_AGENT_DEBUG"):
        return "".join(traceback.format_exception(error))
    frames = traceback.extract_tb(error.__traceback__)
    places = ", ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}. REFUND_AGENT_DEBUG=1 logs its message."
