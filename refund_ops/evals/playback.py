"""Answers a replay's tool calls from what the past run observed."""

import json
import re

from pydantic import ValidationError

from refund_agent.agent.proposals import check_report, question_of
from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.grants import Leg
from refund_agent.core.record import explain
from refund_agent.core.transcript import Call, Observation, Transcript, failed, observed
from refund_agent.profiles.refund.tools import ask_customer, submit_report
from refund_ops.evals.recording import Recording

_WORDING_ONLY_TOOLS = {"ask_customer", "draft_case_note"}


def decision(call: Call) -> str:
    """A key for comparing calls by what they decide, ignoring how they are worded."""
    given = {
        k: v.strip() if isinstance(v, str) else v
        for k, v in call.arguments.items()
        if v is not None
    }
    if call.name == "submit_report":
        given = {"status": given.get("status")}
    if isinstance(amount := given.get("amount"), str) and re.fullmatch(r"\d+\.\d+", amount):
        given["amount"] = amount.rstrip("0").rstrip(".")
    return (
        call.name
        if call.name in _WORDING_ONLY_TOOLS
        else call.name + json.dumps(given, sort_keys=True)
    )


class Playback:
    def __init__(self, past: Recording) -> None:
        self._past = past
        self._replies = iter(past.replies)
        self._recorded: dict[tuple[str, int], Observation] = {}
        self.intents: list[Leg] = []  # the past run's legs that the replay has asked for too
        for call, seen in past.transcript.observed():
            self._recorded.setdefault(self._key(past.transcript, call), seen)

    def decision(self, call: Call) -> str:
        """The call's key. Naming the payment and the amount that code would have chosen anyway is
        the same decision as leaving them out.
        """
        for leg in self._past.intents:
            whole = {"order_id": leg.order_id, "reason": leg.reason}
            named = whole | {"payment_id": leg.payment_id, "amount": leg.amount}
            is_whole = leg.amount_minor == leg.owed_minor
            if is_whole and decision(call) == decision(
                call.model_copy(update={"arguments": named})
            ):
                return decision(call.model_copy(update={"arguments": whole}))
        return decision(call)

    async def answer(self, transcript: Transcript, call: Call) -> Observation | None:
        """The recorded result of this call, or `None` if the past run made no such call."""
        terms = self._past.terms
        try:
            if call.name == "submit_report":
                report = submit_report.for_mode(terms.replies).arguments.model_validate(
                    call.arguments
                )
                assert isinstance(report, ProseReport | FactsReport)
                check_report(terms, transcript, report)
                return observed(call.call_id, "claim checker", {"accepted": True})
            if call.name == "ask_customer":
                return self._ask(transcript, call)
        except ValidationError as error:
            return failed(call.call_id, call.name, Code.INVALID_ARGUMENT, explain(error))
        except ToolError as error:
            return failed(call.call_id, call.name, error.code, str(error))
        if call.name == "draft_case_note":
            return observed(
                call.call_id, call.name, {"saved": True, "note": call.arguments.get("text")}
            )
        if not (seen := self._recorded.get(self._key(transcript, call))):
            return None
        renumbered = {"call_id": call.call_id}
        made = [intent for intent in self._past.intents if intent.call_id == seen.call_id]
        self.intents += [intent.model_copy(update=renumbered) for intent in made]
        return seen.model_copy(update=renumbered)

    def _ask(self, transcript: Transcript, call: Call) -> Observation | None:
        terms = self._past.terms
        asked = ask_customer.for_mode(terms.replies).arguments.model_validate(call.arguments)
        assert isinstance(asked, QuestionArguments | TypedQuestion)
        question_of(terms, transcript, asked)
        if self._past.run.dry_run:
            return observed(call.call_id, call.name, {"answered": False})
        if not (reply := next(self._replies, None)):
            return None
        transcript.messages.append(reply)
        return observed(call.call_id, "customer", {"answered": True})

    def _key(self, transcript: Transcript, call: Call) -> tuple[str, int]:
        """The call's decision, and how many refunds on its order came before it.

        A result recorded before a refund must not answer a call made after that refund.
        """
        paying = {tool.name for tool in self._past.terms.tools if tool.route in ("refund", "draft")}
        if call.name not in {*paying, "get_refund_status"}:
            return self.decision(call), 0
        earlier = transcript.calls[: transcript.calls.index(call)]
        on_order = [
            c for c in earlier if c.arguments.get("order_id") == call.arguments.get("order_id")
        ]
        return self.decision(call), sum(other.name in paying for other in on_order)
