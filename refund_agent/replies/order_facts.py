"""The facts about one order: its charges, its refunds, and what it is still owed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

from refund_agent.books.balance import surplus_of
from refund_agent.core.days import shop_day
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, UNCONFIRMED, State
from refund_agent.core.facts import Fact, Value, amount, identifier
from refund_agent.core.goods import PaidTo
from refund_agent.core.grants import (
    ITEM_REASONS,
    PROVED_REASONS,
    Leg,
    grants_of,
    superseded,
    total_minor,
)
from refund_agent.core.money import to_major, to_minor
from refund_agent.core.shop import REFUNDED_SUM, Payment
from refund_agent.replies.case_file import SeenOrder

REFUNDS_NAMED = 3  # more refunds than this in one state are told as a sum
# The sentence for a refund in each state. A refund in any other state is told as stopped.
_SENTENCES = {
    State.SUCCEEDED: "refunded",
    State.PROCESSING: "refunds_processing",
    State.DISPATCHED: "refund_unconfirmed",
    State.UNKNOWN: "refund_unconfirmed",
    State.APPROVED: "refund_approved",
    State.AWAITING_APPROVAL: "refund_in_review",
    State.DRAFT: "refund_in_review",
    State.BY_HAND: "refund_by_hand",
    State.REJECTED: "refund_rejected",
    State.FAILED: "refund_failed",
}
_AWAITS_CUSTOMER = "refund_awaits_customer"
_WITH_A_REFERENCE = ("refunded", "refunds_processing")
# These doubts say that the records may be incomplete. What the records do prove is still owed.
_INCOMPLETE_RECORDS = {"not_searched", "unsettled", "twin_order"}
# These doubts are about the goods, or about who decides. They leave the charges certain.
_NOT_OF_CHARGES = {"shipped", "marketplace", "return_terms", "settled_otherwise", "estimated_price"}
_NOT_OF_CHARGES |= {"with_staff", "restored", "shipping_left"}
# With `hand_over` "no", these doubts are about an order's lines, and not about its charges.
_ALSO_OF_LINES = {"unbalanced", "unattributed_refund"}


@dataclass(frozen=True)
class ToldRefund:
    """A refund as a reply tells it, whether a read, the gate or the ledger showed it last."""

    amount: Decimal
    currency: str
    state: State
    evidence: str  # the id of the call that showed the refund
    refund_id: str | None = None
    intent_id: str | None = None
    reason: str | None = None
    ours: bool = False  # asked for in this run
    lowered: bool = False  # an approver put a smaller grant in its place
    awaits_customer: bool = False
    play_money: bool = False
    made_at: datetime | None = None
    paid_to: PaidTo = "original"

    @property
    def is_news(self) -> bool:
        """Whether code must tell of it. A refund that was settled before this run is no news."""
        return self.ours or self.state != State.SUCCEEDED


def _refunds_of(seen: SeenOrder, ledger: list[Leg]) -> list[ToldRefund]:
    """Each refund once, in its latest known state. The ledger is newer than any read."""
    found: dict[str, ToldRefund] = {}
    read = seen.shown_by.get("books", "")
    for row in seen.books.refunds if seen.books else []:
        found[row.intent_id or row.refund_id] = ToldRefund(
            row.amount,
            row.currency,
            State(row.status),
            read,
            row.refund_id,
            row.intent_id,
            row.reason,
            awaits_customer=row.awaits_customer,
            made_at=row.created_at,
            paid_to=row.to,
        )
    was_read = set(found)
    others = [(read, leg) for leg in (seen.books.open_requests if seen.books else [])]
    for call_id, leg in [*others, *seen.legs_shown.values()]:
        ours = leg.intent_id in seen.legs_shown
        if leg.intent_id in found and leg.intent_id not in seen.legs_since_books:
            found[leg.intent_id] = replace(found[leg.intent_id], ours=ours)
        else:
            found[leg.intent_id] = ToldRefund(
                leg.amount,
                leg.currency,
                leg.state,
                call_id,
                leg.refund_id,
                leg.intent_id,
                leg.reason,
                ours,
                paid_to=leg.to,
            )
    for now in (leg for leg in ledger if leg.order_id == seen.order_id or leg.intent_id in found):
        new = ToldRefund(Decimal(now.amount), now.currency, now.state, now.call_id, ours=True)
        then = found.get(now.intent_id, new)
        # The gateway settles a refund before the ledger hears of it.
        lags = now.state == State.PROCESSING and then.state in (State.SUCCEEDED, State.FAILED)
        if not now.denial and not lags:
            refund_id = now.refund_id or then.refund_id
            found[now.intent_id] = replace(
                then,
                state=now.state,
                reason=now.reason,
                paid_to=now.paid_to,
                refund_id=refund_id,
                intent_id=now.intent_id,
                lowered=now.grant_id in superseded(ledger),
                awaits_customer=(then if now.intent_id in was_read else now).awaits_customer,
            )
        if now.account.is_play and now.state in ACCEPTED | UNCONFIRMED:
            found[now.intent_id] = replace(found.get(now.intent_id, new), play_money=True)
    return list(found.values())


def order_facts(seen: SeenOrder, ledger: list[Leg], zone: str | None) -> list[Fact]:
    refunds = _refunds_of(seen, ledger)
    return [
        *_about_charges(seen, refunds, zone),
        *_about_other_payments(seen),
        *_about_lowering(seen, ledger),
        *_about_refunds(seen, [one for one in refunds if not one.lowered], zone),
        *_about_what_is_left(seen),
    ]


def order_fact(
    seen: SeenOrder,
    sentence: str,
    evidence: list[str],
    about: str = "",
    always_told: bool = False,
    **values: Value | int | date,
) -> Fact:
    """A fact about this order. `about` tells it apart from other facts with the same sentence."""
    fact = Fact.of(sentence, about or seen.order_id, order=identifier(seen.order_id), **values)
    placed = {"evidence": evidence, "order_id": seen.order_id, "always_told": always_told}
    return fact.model_copy(update=placed)


def _about_charges(seen: SeenOrder, refunds: list[ToldRefund], zone: str | None) -> Iterator[Fact]:
    if not (order := seen.order):
        return
    total, calls = amount(order.total, order.currency), seen.calls("order", "payments")
    placed = shop_day(order.placed_at, zone, order.time_zone)
    yield order_fact(seen, "order_placed", calls[:1], amount=total, date=placed)
    # A charge is told unasked only to explain money that is on its way, or still to come.
    news = {one.reason for one in refunds if one.is_news}
    is_settled = bool(refunds) and not seen.owed.to_tell_minor
    if order.status == "cancelled":
        must_tell = seen.payments is not None and (bool(news) or not is_settled)
        fact = order_fact(seen, "order_cancelled", calls[:1], always_told=must_tell)
        by_this_run = any(leg.cancels_order and leg.sends for leg in seen.legs)
        yield fact.model_copy(update={"sentence": "order_cancelled_now"}) if by_this_run else fact
    if seen.payments is None:
        return
    count, extra, doubts = len(seen.captures), _extra_charges(seen), _doubt_codes(seen)
    agreed = any(one.reason == "duplicate" and one.state in ACCEPTED for one in refunds)
    if extra and (agreed or not doubts & {"far_apart", "not_theirs", "old_import"}):
        if count != extra + 1:
            sentence = "overcharged"
        else:
            sentence = "charged_twice" if count == 2 else "charged_often"
        is_owed = seen.owed.by_reason_minor.get("duplicate") or not refunds
        must_tell = bool(is_owed or news & {"duplicate", "cancelled", None})
        yield order_fact(seen, sentence, calls, always_told=must_tell, count=count)
    elif doubts - _NOT_OF_CHARGES:
        # Any other doubt could make "there is no extra charge" false.
        yield order_fact(seen, "in_doubt", calls)
    elif not count:
        yield order_fact(seen, "not_charged", calls)
    elif count == 1 and (_removed_minor(seen) or seen.captures[0].amount == order.total):
        paid = amount(seen.captures[0].amount, order.currency)
        yield order_fact(seen, "charged_once", calls, amount=paid, count=count)
    elif sum(payment.amount for payment in seen.captures) == order.total:
        yield order_fact(seen, "paid_in_parts", calls, amount=total, count=count)


def _doubt_codes(seen: SeenOrder, of_items: bool = False) -> set[str]:
    """The codes of the order's doubts. Those about its lines count only if `of_items`."""
    of_lines = [d for d in seen.doubts if d.code in _ALSO_OF_LINES and d.hand_over == "no"]
    return {doubt.code for doubt in seen.doubts if of_items or doubt not in of_lines}


def _is_owed_for_items(seen: SeenOrder) -> bool:
    return bool(seen.books and (seen.books.owed_for("returned") or seen.books.owed_for("lost")))


def _extra_charges(seen: SeenOrder) -> int:
    """How many of the order's captures are duplicates."""
    assert seen.order
    captures = [
        Payment(
            **row.model_dump(include={"payment_id", "order_id", "currency", "status"}),
            amount_minor=to_minor(f"{row.amount:f}", row.currency),
        )
        for row in seen.captures
    ]
    total_minor = to_minor(f"{seen.order.total:f}", seen.order.currency)
    return len(surplus_of(captures, total_minor, _removed_minor(seen)))


def _removed_minor(seen: SeenOrder) -> int:
    """How far edits and exchanges can have taken the total below what was paid."""
    if not (books := seen.books):
        return 0
    removed = sum(
        to_minor(f"{line.total:f}", books.currency) * line.removed // line.quantity
        for line in books.lines
    )
    added = to_minor(f"{abs(books.added_by_changes):f}", books.currency)
    return max(0, removed - added if books.added_by_changes > 0 else removed + added)


def _about_other_payments(seen: SeenOrder) -> Iterator[Fact]:
    calls = seen.calls("payments")
    sentences = {"authorized": "hold", "voided": "hold", "failed": "attempt_failed"}
    if seen.gateway == "razorpay":  # Razorpay debits before a capture, and even on a failure
        sentences = dict.fromkeys(sentences, "not_collected")
    for payment in seen.payments or []:
        if sentence := (sentences | {"pending": "payment_pending"}).get(payment.status):
            about = f"{seen.order_id}:{payment.amount}"
            yield order_fact(
                seen, sentence, calls, about, amount=amount(payment.amount, payment.currency)
            )
        if payment.disputed:
            yield order_fact(seen, "disputed", calls, always_told=True)


def _about_lowering(seen: SeenOrder, ledger: list[Leg]) -> Iterator[Fact]:
    grants = grants_of([leg for leg in ledger if leg.order_id == seen.order_id])
    for grant in grants:
        stands = (
            grant.legs[0].intent_id in seen.legs_shown and grant.legs[0].state != State.REJECTED
        )
        if grant.supersedes and stands and not grant.asked_by:
            paid = amount(to_major(total_minor(grant.legs), grant.currency), grant.currency)
            yield order_fact(seen, "refund_lowered", [grant.call_id], always_told=True, amount=paid)


def _about_refunds(seen: SeenOrder, refunds: list[ToldRefund], zone: str | None) -> Iterator[Fact]:
    if seen.books and not refunds and "books_differ" not in {d.code for d in seen.doubts}:
        yield order_fact(seen, "no_refund", seen.calls("books"))
    groups: dict[tuple[str, str], list[ToldRefund]] = {}
    for one in refunds:
        if not _was_made_another_way(seen, one):
            groups.setdefault((_sentence_for(one), one.currency), []).append(one)
    for (sentence, currency), group in groups.items():
        named = [one for one in group if one.state in ACCEPTED and _has_reference(one)]
        named = named if len(named) <= REFUNDS_NAMED and sentence in _WITH_A_REFERENCE else []
        for one in named:
            own = "refund_issued" if one.ours else "refund_processing"
            own = "refund_completed" if one.state == State.SUCCEEDED else own
            figure, reference = amount(one.amount, currency), identifier(one.refund_id or "")
            fact = order_fact(
                seen, own, [one.evidence], reference.text, amount=figure, reference=reference
            )
            yield (fact := _telling_of([one], fact))
            if one.made_at and not one.ours and seen.order:
                day = shop_day(one.made_at, zone, seen.order.time_zone)
                yield _continued(fact, Fact.of("refund_made_on", date=day))
        if rest := [one for one in group if one not in named]:
            calls = list(dict.fromkeys(one.evidence for one in rest))
            total = amount(_total(rest), currency)
            yield (fact := _telling_of(rest, order_fact(seen, sentence, calls, amount=total)))
            if sentence == "refund_failed" and _was_made_again(rest, refunds):
                yield _continued(fact, Fact.of("refund_made_again"))


def _was_made_again(failed: list[ToldRefund], refunds: list[ToldRefund]) -> bool:
    made = [one for one in refunds if one.ours and one.state in ACCEPTED]
    return bool(made) and not any(one.ours for one in failed) and _total(made) == _total(failed)


def _telling_of(refunds: list[ToldRefund], fact: Fact) -> Fact:
    is_news, is_play = any(one.is_news for one in refunds), any(one.play_money for one in refunds)
    return fact.model_copy(update={"always_told": is_news, "play_money": is_play})


def _continued(fact: Fact, more: Fact) -> Fact:
    """A detail that is told right after the fact, and only with it."""
    detail = {"sentence": more.sentence, "values": more.values, "is_optional": True}
    return fact.model_copy(update=detail | {"id": f"{fact.id}+1", "part_of": fact.id})


def _sentence_for(refund: ToldRefund) -> str:
    if refund.paid_to == "store_credit" and refund.state in {*ACCEPTED, State.BY_HAND}:
        return "credit_by_hand" if refund.state == State.BY_HAND else "credit_issued"
    if refund.state == State.PROCESSING and refund.awaits_customer:
        return _AWAITS_CUSTOMER
    return _SENTENCES.get(refund.state, "refund_stopped")


def _total(refunds: list[ToldRefund]) -> Decimal:
    """The legs of one request add up. Failed attempts at the same refund count only once."""
    last = refunds[-1]
    if last.state not in HOLDS_MONEY:
        refunds = [one for one in refunds if one.ours and one.evidence == last.evidence] or [last]
    return sum((one.amount for one in refunds), Decimal(0))


def _has_reference(refund: ToldRefund) -> bool:
    return bool(refund.refund_id) and not (refund.refund_id or "").startswith(REFUNDED_SUM)


def _was_made_another_way(seen: SeenOrder, refund: ToldRefund) -> bool:
    """Whether staff made the refund themselves while the request waited. If so, the reply does not
    say that the request was stopped."""
    stopped = refund.state in (State.REJECTED, State.DENIED, State.EXPIRED)
    if (
        not (stopped and seen.books and seen.books.refunds)
        or refund.intent_id in seen.legs_since_books
    ):
        return False
    left = {str(reason): seen.books.owed_for(reason) for reason in PROVED_REASONS}
    if refund.reason in ITEM_REASONS and any(doubt.code == "same_units" for doubt in seen.doubts):
        return False
    return not left.get(refund.reason or "", seen.books.on_request)


def _about_what_is_left(seen: SeenOrder) -> Iterator[Fact]:
    owed_minor = seen.owed.to_tell_minor
    in_doubt = _doubt_codes(seen, of_items=_is_owed_for_items(seen)) - _INCOMPLETE_RECORDS
    is_disputed = any(payment.disputed for payment in seen.payments or [])
    if owed_minor and not (in_doubt or is_disputed):
        calls = seen.calls("books")
        if not calls and seen.grant_since_books:
            calls = [seen.grant_since_books.call_id]
        owed = amount(to_major(owed_minor, seen.currency), seen.currency)
        yield order_fact(seen, "owed", calls, always_told=True, amount=owed)
    if (books := seen.books) and books.balance_due:
        due = amount(books.balance_due, books.currency)
        yield (fact := order_fact(seen, "balance_due", seen.calls("books"), "", True, amount=due))
        if any(row.exchange_for and row.status == "received" for row in books.returns):
            yield from [] if books.resends else [_continued(fact, Fact.of("exchange_waits"))]
    for call_id, answer in seen.gate_answers:
        if answer.denial == "outside_window" and not owed_minor:
            yield order_fact(
                seen, "outside_window", [call_id], always_told=True, count=answer.limits.window_days
            )
