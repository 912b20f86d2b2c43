"""Every fact that a run's results support. Pure: the same results give the same facts."""

from collections.abc import Iterator

from refund_agent.core.effects import UNCONFIRMED, State
from refund_agent.core.errors import Code
from refund_agent.core.facts import Fact, Value, identifier
from refund_agent.core.grants import Leg
from refund_agent.core.record import Json
from refund_agent.core.results import (
    ACTION_GATE,
    JobStatus,
    Passages,
    Services,
    actions_in,
    parsed,
)
from refund_agent.core.terms import Passage, RunConfig
from refund_agent.core.transcript import Call, Observation, Transcript
from refund_agent.replies.goods_facts import goods_facts
from refund_agent.replies.order_facts import order_facts
from refund_agent.replies.rendering import english
from refund_agent.replies.seen import SeenOrder, seen_orders

# These rest on no record, so by themselves they answer nothing.
SYMPATHY = ("sorry_damaged", "sorry_waiting", "sorry_trouble")
QUOTING = {"search_policy": "policy", "search_docs": "documentation"}
_JOB_ERRORS = {Code.NOT_FOUND: "job_not_found", Code.PERMISSION_DENIED: "job_no_access"}
_NOT_READS = ("submit_report", "ask_customer", "draft_case_note")


def facts_of(terms: RunConfig, transcript: Transcript, ledger: list[Leg]) -> dict[str, Fact]:
    """By id. `ledger` has what the ledger now says of the run's legs, and of any that it saw."""
    found = standing_facts(terms)
    for order in orders_of(transcript, ledger).values():
        found += order_facts(order, ledger, terms.policy.time_zone if terms.policy else None)
        found += goods_facts(order, ledger, terms.policy)
    own: list[Fact] = []  # of a profile's tools
    for call, seen in transcript.observed():
        shown: Json = {"evidence": [call.call_id]}
        found += [fact.model_copy(update=shown) for fact in _of_call(call, seen)]
        if seen.source == ACTION_GATE:  # what it has changed is told, and is no longer as it was
            changed = {_subject(fact) for fact in seen.facts} - {""}
            own = [fact for fact in own if _subject(fact) not in changed or fact.always_told]
            shown["always_told"] = True
            own = [_set_aside(fact, seen) for fact in own]
        own += [fact.model_copy(update=shown) for fact in seen.facts]
    return {fact.id: fact for fact in [*found, *own, *_of_actions_not_done(transcript)]}


def orders_of(transcript: Transcript, ledger: list[Leg]) -> dict[str, SeenOrder]:
    orders = seen_orders(transcript)
    calls = {call.call_id for call in transcript.calls}
    for leg in ledger:  # a run can end before the gate has answered it
        if not orders or leg.call_id in calls:
            orders.setdefault(leg.order_id, SeenOrder(leg.order_id))
    return orders


def standing_facts(terms: RunConfig) -> list[Fact]:
    """Those that need no call. The prompt lists them."""
    found = [Fact.of(name) for name in SYMPATHY]
    if terms.tool("read_job_status"):
        found.append(Fact.of("which_job"))
    return found + [passage_fact("policy", one) for one in terms.passages if terms.policy_in_prompt]


def passage_fact(sentence: str, passage: Passage) -> Fact:
    title, text = (Value(kind="passage", text=words) for words in (passage.title, passage.text))
    return Fact.of(sentence, passage.passage_id, title=title, text=text)


def _subject(fact: Fact) -> str:
    return fact.id.partition(":")[2]


def _set_aside(earlier: Fact, seen: Observation) -> Fact:
    """An earlier action's fact is still told when a later one's has its id, and other values."""
    if any(fact.id == earlier.id and fact.values != earlier.values for fact in seen.facts):
        return earlier.model_copy(update={"id": f"{earlier.id}@{earlier.evidence[0]}"})
    return earlier


def _of_actions_not_done(transcript: Transcript) -> Iterator[Fact]:
    actions = actions_in(transcript)
    for place, (call_id, action) in enumerate(actions):
        made_later = {one.name for _, one in actions[place:] if one.state == State.SUCCEEDED}
        was_corrected = action.state == State.DENIED and action.name in made_later
        if action.state != State.SUCCEEDED and not was_corrected:
            fact = Fact.of(
                "change_unconfirmed" if action.state in UNCONFIRMED else "change_not_made"
            )
            yield fact.model_copy(update={"evidence": [call_id], "always_told": True})


def _of_call(call: Call, seen: Observation) -> Iterator[Fact]:
    if seen.error and not seen.data and call.name not in _NOT_READS:
        yield from _of_error(call, seen.error.code, seen.error.concealed)
    if call.name in QUOTING and (read := parsed(Passages, seen)):
        yield from (passage_fact(QUOTING[call.name], passage) for passage in read.passages)
    if call.name == "read_job_status" and (status := parsed(JobStatus, seen)):
        job_id, code = identifier(status.job.job_id), status.job.error_code
        if code:
            yield Fact.of("job_failed", job_id.text, job=job_id, code=identifier(code))
        else:
            yield Fact.of("job_status", job_id.text, job=job_id, status=status.job.status)
        yield Fact.of("role", role=status.account.role)
    if call.name == "read_service_status" and (services := parsed(Services, seen)):
        for one in services.services:
            incident = {"incident": identifier(one.incident_id)} if one.incident_id else {}
            sentence = "service_incident" if incident else "service_status"
            yield Fact.of(sentence, one.service, service=one.service, status=one.status, **incident)


def _of_error(call: Call, code: Code, concealed: bool) -> Iterator[Fact]:
    """The call's arguments came from the decider or the ticket, so none of them is repeated."""
    if concealed:
        yield Fact.of("order_not_found")
    elif call.name == "read_job_status" and code in _JOB_ERRORS:
        yield Fact.of(_JOB_ERRORS[code]).model_copy(update={"remark": code.value})
    elif code in (Code.TIMEOUT, Code.UNAVAILABLE, Code.TOOL_FAILED):
        yield Fact.of("unreadable").model_copy(update={"remark": code.value})


def standing_facts_block(terms: RunConfig) -> str:
    """For the prompt, which all runs share."""
    writer, lines = english(terms.sentences), ["## Facts that need no call"]
    for fact in standing_facts(terms):
        says = fact.values["text"].text if "text" in fact.values else writer.write(fact)
        lines.append(f"- `{fact.id}`: {says}")
    return "\n".join(lines)
