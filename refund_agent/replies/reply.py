"""Which facts a reply tells, and in what order. True facts must not add up to a false picture."""

from itertools import groupby

from refund_agent.core.facts import Fact
from refund_agent.core.report import Finding
from refund_agent.core.terms import Terms
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY, facts_of, passage_fact
from refund_agent.replies.goods_facts import which_item_fact
from refund_agent.replies.rendering import ENGLISH, Writer, bundled, english, locale_of, writer_for

ORDERS_OFFERED = 5
MAX_FINDINGS = 40
_ON_ITS_WAY = {"refund_issued", "refund_processing", "refunds_processing", "refund_completed"}
_PAID = {*_ON_ITS_WAY, "refunded", "refund_awaits_customer"}
# After one of these sentences, a hand-over is about that matter, not "the rest" of the ticket.
_LEFT_OPEN = {
    "owed", "in_doubt", "disputed", "no_refund", "refund_failed", "refund_stopped",
    "refund_by_hand", "refund_unconfirmed", "refund_in_review", "unreadable", "order_not_found",
    "change_not_made", "change_unconfirmed", "no_return", "return_declined", "refund_rejected",
}  # fmt: skip


def facts_to_tell(terms: Terms, case_file: CaseFile, say: list[str]) -> list[Fact]:
    """The picked facts that still hold, and the money on each order that the ticket is about."""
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
    if not about - {None}:
        about |= case_file.orders.keys()
    about.add(None)
    told = [
        fact
        for fact in facts.values()
        if (fact.part_of or fact.id) in say or (fact.always_told and fact.order_id in about)
    ]
    if not case_file.orders and "order_not_found" in facts and facts["order_not_found"] not in told:
        told.append(facts["order_not_found"])
    return _in_order(told)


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
    if not locale or locale.language == ENGLISH or not writer_for(language, facts, terms.sentences):
        return facts
    translated = {one.passage_id: one for one in terms.translations.get(locale.language, [])}
    kept = []
    for fact in facts:
        if fact.sentence not in QUOTING.values():
            kept.append(fact)
        elif passage := translated.get(fact.id.partition(":")[2]):
            kept.append(
                fact.model_copy(update={"values": passage_fact(fact.sentence, passage).values})
            )
    return kept


def paragraphs_of(
    facts: list[Fact], *, terms: Terms, handed_over: bool = False, in_own_words: bool = False
) -> list[list[Fact]]:
    """A paragraph for each order, and then what happens next. `in_own_words` means that the model's
    words stand around them."""
    sentences = {fact.sentence for fact in facts}
    paragraphs = [list(group) for _, group in groupby(facts, key=lambda fact: fact.order_id)]
    if len(paragraphs) > 1 and not answers_something(paragraphs[0]):
        paragraphs[:2] = [paragraphs[0] + paragraphs[1]]
    next_steps = ["arrival"] if sentences & _ON_ITS_WAY else []
    if handed_over and (in_own_words or sentences & _LEFT_OPEN):
        next_steps.append("handed_over")
    elif handed_over:
        next_steps.append("rest_handed_over" if answers_something(facts) else "all_handed_over")
    return [*paragraphs, [Fact.of(name) for name in next_steps]]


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
        if fact.sentence not in (*SYMPATHY, "which_job")
    ]


def body_of(writer: Writer, paragraphs: list[list[Fact]]) -> str:
    return "\n\n".join(paragraph_of(writer, facts) for facts in paragraphs if facts)


def paragraph_of(writer: Writer, facts: list[Fact]) -> str:
    """Drop repeated sentences, but not those that continue a fact, like a parcel's carrier."""
    written = {(writer.write(fact), fact.part_of and fact.id): None for fact in facts}
    return " ".join(words for words, _ in written)


def _in_order(facts: list[Fact]) -> list[Fact]:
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
