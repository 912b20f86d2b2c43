"""A decider's turn: which of its calls may run, whether its report or its question may stand, and
when the run should give up."""

import json

from refund_agent.agent.own_words import ToReview, facts_at_the_time
from refund_agent.agent.proposed_report import ProposedReport
from refund_agent.agent.questions import question_of
from refund_agent.core.arguments import ReportArguments
from refund_agent.core.budget import Stop, Stopped, StopReason
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Json, is_nested_too_deeply
from refund_agent.core.terms import THROUGH_THE_GATE, Terms
from refund_agent.core.transcript import (
    FIRST_READ,
    Call,
    DeciderResponse,
    Inbox,
    Observation,
    Proposal,
    Transcript,
    Turn,
    failed,
    observed,
)
from refund_agent.intake import own_words
from refund_agent.intake.order_ids import find_mentions, orders_named
from refund_agent.replies.case_file import CaseFile

# Past these a turn would strain the workflow's history, and no honest turn comes near them.
MAX_CALLS_PER_TURN = 32
MAX_TURN_CHARACTERS = 100_000
MAX_CONCEALED_ORDERS = 2
MAX_ORDERS_NAMED = 50  # far more than any budget can read
MAX_ORDERS_READ_FIRST = 3
HISTORY_READ = Call(call_id=f"{FIRST_READ}1", name="fetch_order_history", arguments={})

_GAVE_UP = {
    "no_call": "The model twice ended its turn without a tool call, so it made no report.",
    "truncated": "The model's reply was truncated at max_tokens, also after a reminder.",
    "malformed": "The model's reply was unusable, also after a reminder.",
    "context_full": "The conversation did not fit the model's context window.",
}
MAX_FACTS_LISTED = 60
_UNREAD = "The customer has written again. Read their message, then report."
_UNFORESEEN = "A call in this turn did not go as asked. Read its result, then report again."
_NO_SILENCE = "no_reply is only for a ticket that asks for nothing. {why} Report again."
# The reply can tell these outcomes without the decider's help.
_FORESEEN = (Code.NOT_APPROVED, Code.OUTCOME_UNKNOWN)


def make_turn(terms: Terms, transcript: Transcript, inbox: Inbox, reply: DeciderResponse) -> Turn:
    """Give the reply's calls their ids, which continue from the run's earlier calls."""
    given = [dict(proposal) for proposal in reply.proposals]
    too_long = len(given) > MAX_CALLS_PER_TURN or len(json.dumps(given)) > MAX_TURN_CHARACTERS
    if too_long or is_nested_too_deeply(given):
        reply = DeciderResponse(ending="malformed", model=reply.model, usage=reply.usage)
    proposals = reply.proposals if reply.ending == "calls" else []
    expanded = [pair for proposal in proposals for pair in _expand(terms, proposal)]
    calls = [
        Call(call_id=f"call_{number}", via=via, **dict(proposal))
        for number, (proposal, via) in enumerate(expanded, len(transcript.proposed_calls) + 1)
    ]
    return Turn(inbox=inbox, reply=reply, calls=calls)


def _expand(terms: Terms, proposal: Proposal) -> list[tuple[Proposal, str | None]]:
    tool = terms.tool(proposal.name)
    if not tool or not tool.expands_to:
        return [(proposal, None)]
    given = proposal.arguments
    handed = {
        name: {k: given[k] for k in keys if k in given} for name, keys in tool.expands_to.items()
    }
    return [
        (proposal.model_copy(update={"name": name, "arguments": arguments}), tool.name)
        for name, arguments in handed.items()
    ]


def is_free(terms: Terms, name: str) -> bool:
    """Asking the customer and reporting debit no tool attempt."""
    tool = terms.tool(name)
    return tool is not None and tool.route in ("question", "report")


def refusal_of(terms: Terms, turn: Turn, call: Call) -> str | None:
    """Why this call may not run at all, or None if it may."""
    if not terms.tool(call.via or call.name):
        return f"There is no such tool here. Yours are: {', '.join(t.name for t in terms.tools)}."
    if (
        is_free(terms, call.name)
        and len(turn.calls) > 1
        and not _follows_refunds(terms, turn, call)
    ):
        return f"{call.name} counts only when it is the one call of its turn. It was not run."
    return None


def refused(terms: Terms, turn: Turn, call: Call) -> Observation | None:
    why = refusal_of(terms, turn, call)
    return failed(call.call_id, call.name, refusal_code(terms, call.name), why) if why else None


def refusal_code(terms: Terms, name: str) -> Code:
    return Code.INVALID_ARGUMENT if terms.tool(name) else Code.UNKNOWN_TOOL


def _follows_refunds(terms: Terms, turn: Turn, call: Call) -> bool:
    """Whether this is a report that ends a turn of changes. Code fills in their outcome
    once it is known, so the report need not wait for another turn."""
    *before, last = (tool.route if (tool := terms.tool(c.name)) else None for c in turn.calls)
    is_report = last == "report" and call == turn.calls[-1]
    return is_report and set(before) <= set(THROUGH_THE_GATE)


def reads_after_history(terms: Terms, transcript: Transcript) -> list[Call]:
    """What code reads after `HISTORY_READ`, before the first turn: the orders that are meant."""
    case_file, ticket = CaseFile.of(transcript), transcript.ticket
    theirs = [order.order_id for order in case_file.history]
    meant = theirs if len(theirs) == 1 else orders_named(ticket, theirs)
    meant = list(dict.fromkeys(meant + case_file.orders_confirmed_in(ticket)))
    meant += case_file.older_orders_named_in(ticket)
    meant = meant or [one for one in transcript.earlier_order_ids if one in theirs]
    most = min(MAX_ORDERS_READ_FIRST, terms.budget.tool_calls // 2)
    return [
        Call(call_id=f"{FIRST_READ}{number}", name="get_refund_status", arguments={"order_id": one})
        for number, one in enumerate(meant[:most], 2)
    ]


def within_budget(terms: Terms, before: Transcript, turn: Turn) -> tuple[list[Call], Stop | None]:
    """The calls to make, and the stop that follows them if the turn asked for more."""
    calls = affordable(terms, before.turns, turn, len(before.first_reads))
    limit = f"The run reached its limit of {terms.budget.tool_calls} tool calls."
    over_budget = Stop(reason=StopReason.BUDGET_EXHAUSTED, detail=limit)
    return calls, over_budget if len(calls) < len(turn.calls) else None


def affordable(terms: Terms, earlier: list[Turn], turn: Turn, read_first: int = 0) -> list[Call]:
    """The first calls that fit the budget. They are chosen here because calls run at the same time,
    and would otherwise race for the last attempts."""
    left = terms.budget.tool_calls - read_first
    left -= sum(not is_free(terms, call.name) for past in earlier for call in past.calls)
    for index, call in enumerate(turn.calls):
        left -= not is_free(terms, call.name)
        if left < 0:
            return turn.calls[:index]
    return turn.calls


def stop_after(name: str, arguments: Json) -> Stop | None:
    """How a call that was accepted ends the run. Only a report does."""
    if name != "submit_report":
        return None
    return Stop(reason=ReportArguments.model_validate(arguments).stop_reason)


def check_progress(transcript: Transcript) -> None:
    """Raise `Stopped` if the decider should not be asked again."""
    endings = [turn.reply.ending for turn in transcript.turns if turn.reply.ending != "calls"]
    if "refusal" in endings:
        raise Stopped(StopReason.ESCALATED, "The model declined to work on this ticket.")
    if len(endings) > 1:
        raise Stopped(StopReason.ESCALATED, _GAVE_UP[endings[-1]])
    check_probing(transcript)
    if any(_count_orders(transcript, text) > MAX_ORDERS_NAMED for text in transcript.texts):
        detail = f"The customer names more than {MAX_ORDERS_NAMED} orders."
        raise Stopped(StopReason.ESCALATED, detail)


def _count_orders(transcript: Transcript, text: str) -> int:
    """How many orders the text names. In a run that reads orders, any number that the customer
    wrote may be an order's id."""
    named = {mention.order_id for mention in find_mentions(text) if mention.certain}
    if any(call.name == HISTORY_READ.name for call in transcript.calls):
        named |= {mention.order_id for mention in find_mentions(own_words(text))}
    return len(named)


def check_probing(transcript: Transcript) -> None:
    """Raise `Stopped` if the run has been trying order ids that are not its customer's."""
    concealed = {
        str(call.arguments.get("order_id")).strip()
        for call, observation in transcript.observed()
        if observation.error and observation.error.concealed
    }
    if len(concealed) > MAX_CONCEALED_ORDERS:
        detail = "The run asked for three orders that are not on this customer's account."
        raise Stopped(StopReason.ESCALATED, detail)


def check_call(
    terms: Terms, case_file: CaseFile, call: Call, *, dry_run: bool = False
) -> Observation:
    """Accept a report or a question, and say whether the reviewer has to read it first.

    Raises `ToolError` if the decider has to try again.
    """
    answer: Json
    if call.name == "submit_report":
        _check_report(terms, case_file, call)
        answer = {"accepted": True}
    else:
        if own := question_of(terms, case_file, call).own:
            _send_back_once(case_file, call, Code.UNSUPPORTED_FIGURE, " ".join(own.faults()))
        if dry_run:
            return observed(call.call_id, call.name, {"answered": False})
        answer = {"asked": True}
    if to_review(terms, case_file, call):
        answer["to_review"] = True
    return observed(call.call_id, call.name, answer)


def to_review(terms: Terms, case_file: CaseFile, call: Call) -> ToReview | None:
    """What the reviewer has to pass before this report or question counts. None if it holds no
    words of the model's, or if those words cannot go out whatever the verdict."""
    if call.name != "submit_report":
        own = question_of(terms, case_file, call).own
    elif (proposed := ProposedReport.of(terms, case_file, call)).is_silent:
        return None if proposed.objection_to_silence() else proposed.silence_to_review()
    else:
        own = proposed.own_letter if proposed.words and proposed.may_have_own_words() else None
    return own.to_review() if own and own.needs_review and not own.faults() else None


def _check_report(terms: Terms, case_file: CaseFile, call: Call) -> None:
    proposed = ProposedReport.of(terms, case_file, call)
    if case_file.transcript.unheard:
        raise ToolError(Code.REPORT_REJECTED, _UNREAD)
    if _is_unforeseen(terms, case_file):
        raise ToolError(Code.REPORT_REJECTED, _UNFORESEEN)
    _require_known_facts(terms, case_file, proposed.arguments.say)
    if proposed.is_silent and (why := proposed.objection_to_silence()):
        _send_back_once(case_file, call, Code.OTHER_OUTCOME, _NO_SILENCE.format(why=why))
    # In a dry run no change goes as asked, and another turn would not mend that.
    is_drafted = any(State.DRAFT in answered.states for answered in case_file.last_turn)
    if (own := proposed.own_letter) and terms.replies == "prose" and not is_drafted:
        if why := proposed.other_outcome():
            _send_back_once(case_file, call, Code.OTHER_OUTCOME, f"{why} Write for that outcome.")
        _send_back_once(case_file, call, Code.UNSUPPORTED_FIGURE, " ".join(own.faults()))


def _send_back_once(case_file: CaseFile, call: Call, code: Code, why: str) -> None:
    """The second time the call is accepted, and the model's words do not go out."""
    earlier = [one.error.code for one in case_file.calls_to(call.name) if one.error]
    if why and code not in earlier:
        raise ToolError(code, why)


def _is_unforeseen(terms: Terms, case_file: CaseFile) -> bool:
    """Whether a call in the report's own turn had an outcome that the decider has to read."""
    has_a_note = terms.replies == "facts" and case_file.transcript.unheard_notes
    for answered in case_file.last_turn:
        if answered.error and answered.error.code not in _FORESEEN:
            return True
        if has_a_note and State.REJECTED in answered.states:
            return True
    return False


def _require_known_facts(terms: Terms, case_file: CaseFile, say: list[str]) -> None:
    """A fact that this turn's own refund has outdated is dropped later, and is no fault."""
    if not say:
        return
    valid = facts_at_the_time(terms, case_file)
    if unknown := [name for name in say if name not in valid]:
        named, listed = ", ".join(unknown[:5]), ", ".join(valid[-MAX_FACTS_LISTED:])
        why = f"These are not facts, or no longer: {named}. The valid ids are: {listed}."
        raise ToolError(Code.REPORT_REJECTED, why)
