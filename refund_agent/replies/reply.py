"""Which facts a reply tells, and in what order. True facts must not add up to a false picture."""

from refund_agent.core.effects import State
from refund_agent.core.facts import Fact
from refund_agent.core.grants import COMPLAINTS
from refund_agent.core.report import Finding
from refund_agent.core.terms import Terms
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY, facts_of, passage_fact
from refund_agent.replies.goods_facts import which_item_fact
from refund_agent.replies.rendering import (
    ENGLISH,
    bundled,
    english,
    has_words_in,
    locale_of,
    writer_for,
)

ORDERS_OFFERED = 5
MAX_FINDINGS = 40
ON_ITS_WAY = {"refund_issued", "refund_processing", "refunds_processing", "refund_completed"}
_PAID = {*ON_ITS_WAY, "refunded", "refund_awaits_customer", "credit_issued"}
_OUR_FAULT = (*COMPLAINTS, "lost")  # a refund for one of these comes with an apology
_SETTLED = {"refund_completed", "refunded", "credit_issued", "refund_made_on"}
# Beside one of these, leaving out an order's settled refunds would suggest that money is missing.
_OF_CHARGES = {
    "charged_twice", "charged_often", "overcharged", "charged_once", "paid_in_parts", "in_doubt",
    "order_cancelled", "items_removed", "parcel_lost", "return_received", "owed", "refund_failed",
    "refund_stopped", "refund_less_earlier",
}  # fmt: skip


def facts_to_tell(terms: Terms, case_file: CaseFile, say: list[str]) -> list[Fact]:
    """The picked facts that still hold, and what code must tell of the orders that the ticket is
    about."""
    if case_file.transcript.lost_send:  # whatever the ledger still has of the run is out of date
        return []
    facts = facts_of(terms, case_file)
    about = {fact.order_id for fact in facts.values() if fact.id in say or fact.sentence == "owed"}
    read_first = {call.arguments.get("order_id") for call in case_file.transcript.first_reads}
    for order_id, seen in case_file.orders.items():
        has_leg = any(leg.order_id == order_id for leg in case_file.all_legs)
        if (
            has_leg
            or seen.gate_answers
            or order_id in read_first
            or case_file.customer_names(order_id)
        ):
            about.add(order_id)
    changes = {answered.call_id for _, answered in case_file.actions}
    about |= {fact.order_id for fact in facts.values() if changes & {*fact.evidence}}
    about |= {case_file.transcript.follows}
    if not about - {None}:
        about |= case_file.orders.keys()
    about.add(None)
    told = [
        fact
        for fact in facts.values()
        if (fact.part_of or fact.id) in say or (fact.always_told and fact.order_id in about)
    ]
    of_charges = {fact.order_id for fact in told if fact.sentence in _OF_CHARGES}
    of_charges |= {leg.order_id for leg in case_file.legs if leg.state == State.DENIED}
    told += [
        fact
        for fact in facts.values()
        if fact.sentence in _SETTLED and fact.order_id in of_charges and fact not in told
    ]
    if not case_file.orders and "order_not_found" in facts and facts["order_not_found"] not in told:
        told.append(facts["order_not_found"])
    if any(leg.reason in _OUR_FAULT and not leg.denial for leg in case_file.legs):
        told += [] if any(fact.sentence in SYMPATHY for fact in told) else [facts["sorry_trouble"]]
    return in_order(told)


def answers_something(facts: list[Fact]) -> bool:
    return any(fact.sentence not in SYMPATHY for fact in facts)


def left_open(facts: list[Fact]) -> list[Fact]:
    """The facts that tell of something wrong, which nobody would follow up if the run closed."""
    paid = {fact.order_id for fact in facts if fact.sentence in _PAID}
    return [
        fact
        for fact in facts
        if fact.sentence in ("owed", "in_doubt", "unreadable")
        or (fact.sentence in ("refund_failed", "refund_stopped") and fact.order_id not in paid)
    ]


def in_language(terms: Terms, facts: list[Fact], language: str) -> list[Fact]:
    """The facts with their passages translated. A passage with no translation is left out."""
    locale = locale_of(language)
    if not locale or locale.language == ENGLISH:
        return facts
    with_words = [fact for fact in facts if has_words_in(locale.language, fact)]
    if not writer_for(language, with_words, terms.sentences):
        return facts
    translated = {one.passage_id: one for one in terms.translations.get(locale.language, [])}
    kept = []
    for fact in with_words:
        if fact.sentence not in QUOTING.values():
            kept.append(fact)
        elif passage := translated.get(fact.id.partition(":")[2]):
            kept.append(
                fact.model_copy(update={"values": passage_fact(fact.sentence, passage).values})
            )
    return kept


def which_order(terms: Terms, case_file: CaseFile) -> list[list[Fact]]:
    """The question that asks the customer to pick one of their latest orders."""
    facts = facts_of(terms, case_file)
    orders = [
        facts[f"order_placed:{order.order_id}"] for order in case_file.history[:ORDERS_OFFERED]
    ]
    return [[Fact.of("which_order")], orders]


def which_item(case_file: CaseFile, order_id: str) -> list[list[Fact]]:
    """The question that asks for an item. Empty unless the run has read that order's lines."""
    seen = case_file.orders.get(order_id)
    question = which_item_fact(seen) if seen else None
    return [[question]] if question else []


def findings_of(terms: Terms, facts: list[Fact]) -> list[Finding]:
    """The facts in English with their evidence, for staff."""
    writer = english(terms.sentences)
    return [
        Finding(
            claim=(writer.write(fact) + (f" ({fact.remark})" if fact.remark else ""))[:2000],
            evidence=fact.evidence,
        )
        for fact in facts[:MAX_FINDINGS]
        if fact.sentence not in (*SYMPATHY, "which_job", "how_to_return", "approver_says")
    ]


def in_order(facts: list[Fact]) -> list[Fact]:
    """Sympathy, then each order, then the rest. Each group follows the English catalogue."""
    sentences, orders = list(bundled(ENGLISH)), [fact.order_id for fact in facts]

    by_id = {fact.id: fact for fact in facts}

    def place(fact: Fact) -> tuple[int, int]:
        fact = by_id.get(fact.part_of, fact)
        rank = sentences.index(fact.sentence) if fact.sentence in sentences else len(SYMPATHY)
        if fact.sentence in SYMPATHY:
            return -1, rank
        return orders.index(fact.order_id) if fact.order_id else len(orders), rank

    return sorted(facts, key=place)
