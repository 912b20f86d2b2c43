"""A run's loop in one process, with no ledger. It shares the workflow's rules: `agent.turns`."""

from collections.abc import Awaitable, Callable
from itertools import count

from refund_agent.agent.proposals import inbox_for
from refund_agent.agent.turns import check_progress, make_turn, refused, stop_after, within_budget
from refund_agent.core.budget import Stop, Stopped
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Call, DeciderResponse, Observation, Transcript
from refund_agent.deciders import Context


async def play(
    terms: RunConfig,
    transcript: Transcript,
    decide: Callable[[Context], Awaitable[DeciderResponse]],
    answer: Callable[[Call], Awaitable[Observation | None]],
    messages_before: Callable[[int], list[str]],
) -> Stop | Call:
    """Play a run, adding to `transcript`.

    Return why it stopped, or the first call that `answer` has no result for.
    """
    for step in count(1):
        transcript.messages.extend(messages_before(step))
        try:
            check_progress(transcript)
            inbox = inbox_for(terms, transcript)
            reply = await decide(Context(terms, transcript, inbox))
        except Stopped as stopped:
            return stopped.stop
        turn = make_turn(terms, transcript, inbox, reply)
        calls, then_stop = within_budget(terms, transcript, turn)
        transcript.turns.append(turn)
        for call in calls:
            if not (seen := refused(terms, turn, call) or await answer(call)):
                return call
            transcript.observations[call.call_id] = seen
            if stop := stop_after(call.name, call.arguments, seen):
                return stop
        if then_stop:
            return then_stop
    raise AssertionError("count() does not end")
