"""Every fact that a run's results support. Pure: the same results give the same facts."""

from collections.abc import Iterator

from refund_agent.core.effects import UNCONFIRMED, State
from refund_agent.core.errors import Code
from refund_agent.core.facts import Fact, Value, amount, identifier, titled
from refund_agent.core.goods import name_of
from refund_agent.core.record import Json
from refund_agent.core.results import (
    ACTION_GATE,
    JobStatus,
    OrderBooks,
    Passages,
    Products,
    Service,
    Services,
    VariantRow,
)
from refund_agent.core.terms import Passage, Terms
from refund_agent.core.transcript import Call, Transcript
from refund_agent.replies.case_file import AnsweredCall, CaseFile
from refund_agent.replies.goods_facts import goods_facts
from refund_agent.replies.order_facts import order_facts
from refund_agent.replies.voice import how_to_return

# These sentences rest on no record, so by themselves they answer nothing.
SYMPATHY = ("sorry_damaged", "sorry_waiting", "sorry_trouble")
# The tools whose passages a reply can quote, and the sentence that quotes each.
QUOTING = {"search_policy": "policy", "search_docs": "documentation"}
_JOB_ERRORS = {Code.NOT_FOUND: "job_not_found", Code.PERMISSION_DENIED: "job_no_access"}
_OF_AN_EDIT = ("items_taken_off", "items_swapped")  # they say more than `items_removed`
_ACTION_SENTENCES = {
    State.SUCCEEDED: "change_made",
    State.BY_HAND: "change_by_hand",
    **dict.fromkeys(UNCONFIRMED, "change_unconfirmed"),
}
_NOT_READS = ("submit_report", "ask_customer", "draft_case_note")


def facts_of(terms: Terms, case_file: CaseFile) -> dict[str, Fact]:
    """Every fact, by its id."""
    found = standing_facts(terms)
    for order in case_file.orders.values():
        found += order_facts(
            order, case_file.all_legs, terms.policy.time_zone if terms.policy else None
        )
        found += goods_facts(order, case_file.all_legs, terms.policy)
    for answered in case_file.answered:
        evidence = {"evidence": [answered.call_id]}
        found += [fact.model_copy(update=evidence) for fact in _of_bundled_call(answered)]
    found += [*_given_with_results(case_file), *_of_actions(case_file)]
    found += [*_of_approvers(case_file.transcript), *_of_changes(terms, case_file)]
    edited = {fact.order_id for fact in found if fact.sentence in _OF_AN_EDIT}
    return {
        fact.id: fact
        for fact in found
        if not (fact.sentence == "items_removed" and fact.order_id in edited)
    }


def standing_facts(terms: Terms) -> list[Fact]:
    """The facts that need no call. The prompt lists them."""
    found = [Fact.of(name) for name in SYMPATHY]
    if terms.tool("read_job_status"):
        found.append(Fact.of("which_job"))
    if terms.handles_items and (instructions := how_to_return(terms)):
        found.append(instructions)
    return found + [passage_fact("policy", one) for one in terms.passages if terms.policy_in_prompt]


def passage_fact(sentence: str, passage: Passage) -> Fact:
    title, text = (Value(kind="passage", text=words) for words in (passage.title, passage.text))
    return Fact.of(sentence, passage.passage_id, title=title, text=text)


def _of_approvers(transcript: Transcript) -> Iterator[Fact]:
    for number, text in enumerate(transcript.approver_words, 1):
        fact = Fact.of("approver_says", str(number), text=Value(kind="passage", text=text))
        yield fact.model_copy(update={"always_told": True})


def _given_with_results(case_file: CaseFile) -> list[Fact]:
    """The facts of changes, and of a profile's own tools. An action's are always told, and replace
    what look-ups said of the same subjects."""
    facts: list[Fact] = []
    for answered in case_file.answered:
        new = answered.observation.facts
        update: Json = {"evidence": [answered.call_id]}
        if not answered.ok and case_file.was_put_right(answered):
            continue
        if answered.observation.source == ACTION_GATE:
            changed = {_subject(fact) for fact in new} - {""}
            facts = [fact for fact in facts if _subject(fact) not in changed or fact.always_told]
            facts = [_with_a_free_id(fact, new) for fact in facts if not _is_undone(fact, new)]
            update["always_told"] = True
        facts += [fact.model_copy(update=update) for fact in new]
    return facts


def _subject(fact: Fact) -> str:
    return fact.id.partition(":")[2]


def _is_undone(earlier: Fact, new: list[Fact]) -> bool:
    """Whether a later action set the same thing again, as a second new address does. A fact with an
    amount or a count tells of something that adds up, and is never undone."""
    adds_up = any(value.kind in ("amount", "count") for value in earlier.values.values())
    return bool(_subject(earlier)) and not adds_up and any(fact.id == earlier.id for fact in new)


def _with_a_free_id(earlier: Fact, new: list[Fact]) -> Fact:
    """Rename an earlier action's fact if a different, new fact has its id, so both are told."""
    if any(fact.id == earlier.id and fact.values != earlier.values for fact in new):
        return earlier.model_copy(update={"id": f"{earlier.id}@{earlier.evidence[0]}"})
    return earlier


def _of_actions(case_file: CaseFile) -> Iterator[Fact]:
    """What came of each action whose own facts do not say."""
    for place, (action, answered) in enumerate(case_file.actions):
        made_later = {
            one.name for one, _ in case_file.actions[place:] if one.state == State.SUCCEEDED
        }
        was_corrected = action.state == State.DENIED and action.name in made_later
        if was_corrected or answered.observation.facts:
            continue
        if action.state == State.CANCELLED and case_file.was_put_right(answered):
            continue
        fact = Fact.of(_ACTION_SENTENCES.get(action.state, "change_not_made"))
        why = [Fact.of("change_rejected").optional()] if action.state == State.REJECTED else []
        for one in (fact, *why):
            yield one.model_copy(update={"evidence": [answered.call_id], "always_told": True})


def _of_changes(terms: Terms, case_file: CaseFile) -> Iterator[Fact]:
    """What a run that asks for changes must tell, besides their own facts."""
    told: list[Fact] = []
    for place, answered in enumerate(case_file.answered):
        error, evidence = answered.error, {"evidence": [answered.call_id]}
        if any(fact.sentence == "return_by" for fact in answered.observation.facts):
            told += filter(None, [how_to_return(terms, in_any_language=True)])
        if not error or any(one.is_made for one in case_file.answered[place:]):
            continue
        if error.code == Code.NOT_AGREED:
            told.append(Fact.of("offer_declined").model_copy(update=evidence))
        elif error.concealed and terms.route_of(answered.call.name) == "change":
            told.append(Fact.of("order_not_found").model_copy(update=evidence))
    if any(offer.outcome == "expired" for offer in case_file.transcript.offers):
        told = [fact for fact in told if fact.sentence != "offer_declined"]
        told.append(Fact.of("offer_expired"))
    return (fact.model_copy(update={"always_told": True}) for fact in told)


def _of_bundled_call(answered: AnsweredCall) -> Iterator[Fact]:
    """The facts that are about no order: errors, passages, variants, jobs and services."""
    call, error = answered.call, answered.error
    if error and not answered.observation.data and call.name not in _NOT_READS:
        yield from _of_error(call, error.code, error.concealed)
    match answered.result:
        case Passages(passages=passages):
            yield from (passage_fact(QUOTING[call.name], passage) for passage in passages)
        case JobStatus(job=job, account=account):
            job_id = identifier(job.job_id)
            if job.error_code:
                yield Fact.of("job_failed", job.job_id, job=job_id, code=identifier(job.error_code))
            else:
                yield Fact.of("job_status", job.job_id, job=job_id, status=job.status)
            yield Fact.of("role", role=account.role)
        case Products(variants=variants):
            yield from map(_of_variant, variants)
            yield from [] if variants else [Fact.of("no_product_found")]
        case OrderBooks(variants=variants):
            yield from map(_of_variant, variants)
        case Services(services=services):
            yield from map(_of_service, services)


def _of_variant(row: VariantRow) -> Fact:
    sentence = {None: "variant_price", 0: "variant_sold_out"}.get(row.stock, "variant_in_stock")
    items, price = titled([(name_of(row.title, row.options), 1)]), amount(row.price, row.currency)
    fact = Fact.of(sentence, items=items, amount=price)
    return fact.model_copy(update={"id": f"variant:{row.variant_id}"})


def _of_service(service: Service) -> Fact:
    name, status = service.service, service.status
    if service.incident_id:
        incident = identifier(service.incident_id)
        return Fact.of("service_incident", name, service=name, status=status, incident=incident)
    return Fact.of("service_status", name, service=name, status=status)


def _of_error(call: Call, code: Code, concealed: bool) -> Iterator[Fact]:
    """The call's arguments came from the decider or the ticket, so none of them is repeated."""
    if concealed:
        yield Fact.of("order_not_found")
    elif call.name == "read_job_status" and code in _JOB_ERRORS:
        yield Fact.of(_JOB_ERRORS[code]).model_copy(update={"remark": code.value})
    elif code in (Code.TIMEOUT, Code.UNAVAILABLE, Code.TOOL_FAILED):
        yield Fact.of("unreadable").model_copy(update={"remark": code.value})
