"""A decider's turn: which of its calls may run, whether its report or its question may stand, and
when the run should give up."""

import json
from dataclasses import dataclass

from refund_agent.core.arguments import FactsReport, ProseReport, QuestionArguments, TypedQuestion
from refund_agent.core.budget import Stop, Stopped, StopReason
from refund_agent.core.effects import State
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Json, is_nested_too_deeply
from refund_agent.core.terms import Terms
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
)
from refund_agent.intake import own_words
from refund_agent.intake.order_ids import find_mentions, orders_named
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.claims import check_draft, check_text
from refund_agent.replies.facts import facts_of
from refund_agent.replies.reply import Text, which_item, which_order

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
    """Whether this is a report that ends a turn of refunds or actions. Code writes the reply from
    facts after their outcome is known, so the report need not wait for another turn."""
    *before, last = (tool.route if (tool := terms.tool(c.name)) else None for c in turn.calls)
    is_report = last == "report" and call == turn.calls[-1]
    return terms.replies == "facts" and is_report and set(before) <= {"refund", "draft", "action"}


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


def stop_after(name: str, arguments: Json, seen: Observation) -> Stop | None:
    """An accepted report ends the run."""
    accepted = name == "submit_report" and seen.ok
    return Stop(reason=StopReason(arguments["status"].lower())) if accepted else None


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


@dataclass(frozen=True)
class Question:
    text: str
    may_go_unread: bool  # whether it can be sent without staff, if the profile sends replies


def check_report(terms: Terms, transcript: Transcript, report: ProseReport | FactsReport) -> None:
    """Raises `ToolError` if the decider has to report again."""
    if transcript.unheard:
        faults = [_UNREAD]
    elif isinstance(report, ProseReport):
        faults = check_draft(report, transcript)
    else:
        case_file = CaseFile.of(transcript)
        faults = (
            [_UNFORESEEN] if _is_unforeseen(case_file) else _unknown_facts(terms, case_file, report)
        )
    if faults:
        raise ToolError(Code.REPORT_REJECTED, " ".join(faults))


def question_of(
    terms: Terms, transcript: Transcript, asked: QuestionArguments | TypedQuestion
) -> Question:
    """Raises `ToolError` if it may not be asked."""
    if isinstance(asked, TypedQuestion) and asked.about != "other":
        case_file, language = CaseFile.of(transcript), transcript.language or asked.language
        text: Text | None = which_order(terms, case_file, language)
        if asked.about == "which_item":
            text = which_item(terms, case_file, asked.order_id or "", language)
        if not text:
            raise ToolError(Code.INVALID_ARGUMENT, "Give an order_id whose lines you were shown.")
        return Question(text.words, may_go_unread=text.as_asked)
    assert asked.question
    if isinstance(asked, TypedQuestion):
        return Question(asked.question, may_go_unread=False)
    if faults := check_text(asked.question, transcript):
        raise ToolError(Code.INVALID_ARGUMENT, " ".join(faults))
    return Question(asked.question, may_go_unread=True)


def _is_unforeseen(case_file: CaseFile) -> bool:
    """Whether a call in the report's own turn had an outcome that the decider has to read."""
    for answered in case_file.last_turn:
        if answered.error and answered.error.code not in _FORESEEN:
            return True
        if case_file.transcript.unheard_notes and State.REJECTED in answered.states:
            return True
    return False


def _unknown_facts(terms: Terms, case_file: CaseFile, picks: FactsReport) -> list[str]:
    """A fact that this turn's own refund has outdated is dropped later, and is no fault."""
    valid, turns = facts_of(terms, case_file), case_file.transcript.turns
    unknown = [name for name in picks.say if name not in valid]
    if unknown and len(turns[-1].calls) > 1:
        before_this_turn = CaseFile.of(
            case_file.transcript.model_copy(update={"turns": turns[:-1]})
        )
        valid_before = facts_of(terms, before_this_turn)
        unknown = [name for name in unknown if name not in valid_before]
    if not unknown:
        return []
    ids = [name for name, fact in valid.items() if not fact.part_of]
    named, listed = ", ".join(unknown[:5]), ", ".join(ids[-MAX_FACTS_LISTED:])
    return [f"These are not facts, or no longer: {named}. The valid ids are: {listed}."]
