"""Replays a past ticket in this process. Only the decider is really called."""

from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path

from refund_agent.agent.report import final_report
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json
from refund_agent.core.report import Report
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Call, Transcript, Turn
from refund_agent.deciders.wiring import open_deciders
from refund_agent.files import read_text
from refund_agent.profiles import load_profiles
from refund_agent.profiles.loading import read_sections, with_instructions
from refund_agent.replies.facts import standing_facts_block
from refund_agent.settings import Settings
from refund_ops.evals.asking import Meter
from refund_ops.evals.loop import play
from refund_ops.evals.plan import DeciderName, choose_model
from refund_ops.evals.playback import Playback
from refund_ops.evals.recording import Recording


def replay_terms(
    settings: Settings,
    past: RunConfig,
    decider: DeciderName | None,
    model: str | None,
    instructions: Path | None,
) -> RunConfig:
    """The past run's terms, with the changes that the options ask for."""
    if instructions and decider == "rules":
        raise BadInput("The rule-based decider reads no instructions. Use --decider claude.")
    decider = decider or ("claude" if model or instructions or past.model else "rules")
    model = choose_model(settings, decider, model or (past.model if decider == "claude" else None))
    prompt = _prompt(settings, past, instructions) if instructions else past.instructions
    if instructions and past.replies == "facts":
        prompt += f"\n\n{standing_facts_block(past)}"
    return past.model_copy(update={"decider": decider, "model": model, "instructions": prompt})


def _prompt(settings: Settings, past: RunConfig, path: Path) -> str:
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


async def replay(settings: Settings, past: Recording, terms: RunConfig) -> Json:
    meter, playback, original = Meter(), Playback(past), past.transcript
    replayed = Transcript(
        ticket=original.ticket,
        language=original.language,
        first_reads=original.first_reads,
        observations={
            call.call_id: original.observations[call.call_id] for call in original.first_reads
        },
    )
    async with AsyncExitStack() as exits:
        decider = open_deciders(settings, exits)[terms.decider]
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
        report = final_report(ending, terms, replayed, playback.intents)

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


def _side(terms: RunConfig, report: Report | None) -> Json:
    facts = ("status", "detail", "customer_message")
    ended = report.model_dump(mode="json", include={*facts}) if report else dict.fromkeys(facts)
    return {"decider": terms.decider, "model": terms.model, **ended}
