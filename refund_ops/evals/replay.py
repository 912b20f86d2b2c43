"""Replays a past ticket in this process.

Only the decider is really called. `Playback` answers its calls from what the past run observed.
"""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from pydantic import ValidationError

from refund_agent.agent.questions import question_of, stop_for_unsent
from refund_agent.agent.report import final_report
from refund_agent.agent.turns import check_call, to_review
from refund_agent.core.budget import Stopped
from refund_agent.core.errors import BadInput, Code, ToolError
from refund_agent.core.grants import Leg
from refund_agent.core.record import Json, explain
from refund_agent.core.report import Report
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import (
    Call,
    DeciderResponse,
    Observation,
    Transcript,
    Turn,
    failed,
    observed,
)
from refund_agent.deciders import Context
from refund_agent.deciders.reviewer import review_context, verdict_in
from refund_agent.deciders.wiring import open_deciders
from refund_agent.files import read_text
from refund_agent.profiles import load_profiles
from refund_agent.profiles.loading import read_sections, with_instructions
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.prompt import whole_prompt
from refund_agent.settings import Settings
from refund_ops.evals.loop import Meter, play
from refund_ops.evals.plan import DeciderName, choose_model
from refund_ops.evals.recording import Recording

_WORDING_ONLY_TOOLS = {"ask_customer", "draft_case_note"}


def _decision_key(call: Call) -> str:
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
    def __init__(
        self, past: Recording, terms: Terms, review: Callable[[Context], Awaitable[DeciderResponse]]
    ) -> None:
        self._past = past
        self._terms = terms
        self._review = review
        self._replies = iter(past.replies)
        self._recorded: dict[tuple[str, int], Observation] = {}
        self.legs: list[Leg] = []  # the past run's legs that the replay has asked for too
        for call, seen in past.transcript.observed():
            self._recorded.setdefault(self._key(past.transcript, call), seen)

    def decision(self, call: Call) -> str:
        """The call's key. Naming the payment and the amount that code would have chosen anyway is
        the same decision as leaving them out.
        """
        for leg in self._past.legs:
            whole = {"order_id": leg.order_id, "reason": leg.reason}
            named = whole | {"payment_id": leg.payment_id, "amount": leg.amount}
            is_whole = leg.amount_minor == leg.owed_minor
            if is_whole and _decision_key(call) == _decision_key(
                call.model_copy(update={"arguments": named})
            ):
                return _decision_key(call.model_copy(update={"arguments": whole}))
        return _decision_key(call)

    async def answer(self, transcript: Transcript, call: Call) -> Observation | None:
        """The recorded result of this call, or `None` if the past run made no such call."""
        try:
            if call.name in ("submit_report", "ask_customer"):
                return await self._speak(transcript, call)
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
        made = [leg for leg in self._past.legs if leg.call_id == seen.call_id]
        self.legs += [leg.model_copy(update=renumbered) for leg in made]
        return seen.model_copy(update=renumbered)

    async def _speak(self, transcript: Transcript, call: Call) -> Observation | None:
        """Check and review a report or a question. Raises `Stopped` if a question cannot go."""
        terms, is_dry = self._terms, self._past.run.dry_run
        case_file = CaseFile.of(transcript, self.legs)
        seen = check_call(terms, case_file, call, dry_run=is_dry)
        if seen.data and seen.data.get("to_review"):
            asked = to_review(terms, case_file, call)
            assert asked
            with suppress(Stopped):
                reply = await self._review(review_context(terms, asked))
                transcript.verdicts[call.call_id] = verdict_in(reply, asked)
        if call.name == "submit_report" or is_dry:
            return seen
        if stop := stop_for_unsent(question_of(terms, case_file, call)):
            raise Stopped(stop.reason, stop.detail)
        if not (answer := next(self._replies, None)):
            return None
        transcript.messages.append(answer)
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


def replay_terms(
    settings: Settings,
    past: Terms,
    decider: DeciderName | None,
    model: str | None,
    instructions: Path | None,
) -> Terms:
    """The past run's terms, with the changes that the options ask for."""
    if instructions and decider == "rules":
        raise BadInput("The rule-based decider reads no instructions. Use --decider claude.")
    decider = decider or ("claude" if model or instructions or past.model else "rules")
    model = choose_model(settings, decider, model or (past.model if decider == "claude" else None))
    prompt = past.instructions
    if instructions:
        prompt = whole_prompt(_prompt(settings, past, instructions), past)
    models = {"model": model, "review_model": settings.review_model if model else None}
    return past.model_copy(update={"decider": decider, "instructions": prompt, **models})


def _prompt(settings: Settings, past: Terms, path: Path) -> str:
    if not read_sections(path) and (text := read_text(path).strip()):
        return text  # plain instructions need no profile
    if not (profile := load_profiles(settings.profiles).get(past.profile)):
        raise BadInput(f"There is no profile {past.profile} here. Set REFUND_AGENT_PROFILES.")
    profile = with_instructions(profile, path)
    # The limits and tools that the instructions mention must be those of the past run.
    file = profile.file.model_copy(update={"policy": past.policy})
    frozen = {"tools": [tool.name for tool in past.tools], "budget": past.budget}
    rung = profile.rung(None)[1].model_copy(update=frozen)
    try:
        return replace(profile, file=file).instructions(rung)
    except BadInput as error:
        raise BadInput(f"{path}: {error}.") from None


async def replay(settings: Settings, past: Recording, terms: Terms) -> Json:
    meter, original = Meter(), past.transcript
    replayed = Transcript(
        ticket=original.ticket,
        language=original.language,
        earlier=original.earlier,
        memory=original.memory,
        first_reads=original.first_reads,
        observations={
            call.call_id: original.observations[call.call_id] for call in original.first_reads
        },
    )
    async with AsyncExitStack() as exits:
        decider = open_deciders(settings, exits)[terms.decider]
        playback = Playback(past, terms, partial(meter.ask, decider, steps=0))
        ending = await play(
            terms,
            replayed,
            partial(meter.ask, decider),
            partial(playback.answer, replayed),
            lambda step: [
                message.text for message in past.unprompted if message.before_step == step
            ],
        )
    report, unrecorded = None, None
    if isinstance(ending, Call):
        unrecorded = ending.model_dump(include={"name", "arguments"})
    else:
        report = final_report(ending, terms, CaseFile.of(replayed, playback.legs))

    steps = [
        {
            "step": number,
            "same": bool(was and now and _decisions(playback, was) == _decisions(playback, now)),
            "original": _step(was, past.transcript),
            "replay": _step(now, replayed),
        }
        for number, (was, now) in enumerate(zip_longest(past.transcript.turns, replayed.turns), 1)
    ]
    cost = meter.cost_microusd
    return {
        "run_id": past.run.run_id,
        "original": _side(past.terms, past.report),
        "replay": _side(terms, report),
        "instructions_changed": terms.instructions != past.terms.instructions,
        "steps": steps,
        "parts_at": next((step["step"] for step in steps if not step["same"]), None),
        "unrecorded_call": unrecorded,
        "model_calls": meter.model_calls,
        "tokens": meter.tokens,
        "cost_usd": None if cost is None else f"{cost / 1e6:.4f}",
    }


def _decisions(playback: Playback, turn: Turn) -> list[str]:
    return sorted(map(playback.decision, turn.calls))


def _step(turn: Turn | None, transcript: Transcript) -> Json | None:
    if not turn:
        return None
    calls = []
    for call in turn.calls:
        seen = transcript.observations.get(call.call_id)
        result = seen and (seen.error.code.value if seen.error else "ok")
        error = seen and seen.error and seen.error.message
        shown = call.model_dump(include={"call_id", "name", "arguments"})
        calls.append(shown | {"result": result, "error": error})
    return {"ending": turn.reply.ending, "calls": calls}


def _side(terms: Terms, report: Report | None) -> Json:
    facts = ("status", "detail", "customer_message")
    ended = report.model_dump(mode="json", include={*facts}) if report else dict.fromkeys(facts)
    return {"decider": terms.decider, "model": terms.model, **ended}
