"""What a run leaves for a person, whatever its decider reports. See G9 in docs/guarantees.md."""

from collections.abc import Iterator
from typing import NamedTuple

from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, UNCONFIRMED, State
from refund_agent.core.goods import count_of
from refund_agent.core.grants import (
    PROVED_REASONS,
    Doubt,
    Grant,
    Leg,
    describe,
    grants_of,
    total_minor,
)
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.report import SHIPMENT_TO_STOP
from refund_agent.core.results import Charges, GateAnswer, OrderBooks, actions_in, parsed
from refund_agent.core.terms import RunConfig
from refund_agent.core.transcript import Transcript
from refund_agent.replies.seen import REFUND_TOOLS

# Denials that do not mean "nothing is owed". None is a refund that passed, and was then stopped.
_OWED_ANYWAY = {None, "over_cap", "disputed", "no_limits", "mixed_currency"}
_OWED_ANYWAY |= {
    "no_delivery_date",
    "maybe_refunded",
    "paid_in_part",
    "priced_at_zero",
    "not_goods",
}
_UNPAID = {State.FAILED, State.EXPIRED, State.CANCELLED, State.DRAFT}
_ANSWERED = {State.SUCCEEDED, State.FAILED, State.DENIED, State.REJECTED}  # of an action
_READS = ("get_payments", "get_refund_status", *REFUND_TOOLS)


class OpenIssue(NamedTuple):
    text: str
    subjects: frozenset[str] = frozenset()  # a case about one of these covers it
    cause: str = ""  # in words that fit any ticket
    order_id: str | None = None
    money: tuple[int, str] | None = None  # in minor units, with its currency


class _Reading(NamedTuple):
    """What the run last saw of an order's books."""

    owed_minor: int
    currency: str
    doubts: list[Doubt]
    caveat: str = ""
    after_call: str | None = None  # whose grant it already takes as paid in full
    books: OrderBooks | None = None


def unfinished(
    terms: RunConfig | None, transcript: Transcript, legs: list[Leg], *, about_orders: bool = True
) -> list[OpenIssue]:
    """Money that is proved owed is always an issue. A mere doubt is one only `about_orders`."""
    if not terms:
        return []
    issues = [*_unpaid(legs), *_books_left_open(transcript, legs, about_orders)]
    for grant in grants_of(legs):
        if grant.stop_by_hand and any(leg.state in HOLDS_MONEY for leg in grant.legs):
            issues.append(_to_stop(grant))
    issues += [
        OpenIssue(action.describe(), frozenset({action.action_id}), "An action that was not done")
        for _, action in actions_in(transcript)
        if action.state not in _ANSWERED
    ]
    issues += [
        OpenIssue(f"{call.name} gave {seen.error.code}.", cause="A look-up that failed")
        for call, seen in transcript.observed()
        if seen.error and seen.error.code in terms.escalate_on
    ]
    if transcript.unheard:
        text = "The customer wrote again, and the run did not read that message."
        issues.append(OpenIssue(text, cause="A message that came too late"))
    if transcript.taken_over_by:
        text = f"{transcript.taken_over_by} rejected the refund, and took the ticket over."
        issues.append(OpenIssue(text, cause="Taken over by an approver"))
    return issues


def _to_stop(grant: Grant) -> OpenIssue:
    if grant.to_stop and grant.reason != "unshipped":
        units = ", ".join(f"{one.quantity} of line {one.line_id}" for one in grant.to_stop)
        text = (
            f"Order {grant.order_id} is being refunded for goods that have not shipped: {units}. "
            "Stop their shipment, and take them off the order in the shop."
        )
    else:
        text = (
            f"Order {grant.order_id} is being refunded, and the agent cannot cancel it. "
            "Stop its shipment, and cancel it in the shop."
        )
    return OpenIssue(text, cause=SHIPMENT_TO_STOP, order_id=grant.order_id)


def _unpaid(legs: list[Leg]) -> Iterator[OpenIssue]:
    """Legs that are not settled, and those that were stopped and that no later one made up for."""
    for place, leg in enumerate(legs):
        too_late = leg.denial == "outside_window" and leg.reason in PROVED_REASONS
        blocked = leg.state == State.DENIED and (too_late or leg.denial in _OWED_ANYWAY)
        later = [
            one
            for one in legs[place + 1 :]
            if one.state in ACCEPTED
            and one.order_id == leg.order_id
            and one.grant_id != leg.grant_id
        ]
        other_items = [one for one in later if one.items and not _shares_a_line(one, leg)]
        later = [one for one in later if one not in other_items]
        made_up = later and total_minor(later) >= min(leg.amount_minor, leg.owed_minor)
        if leg.state in UNCONFIRMED:
            asked = f"Did the gateway make refund {leg.intent_id}?"
            yield _about(
                leg, "A refund with no answer", f"{asked} It stays reserved until we know."
            )
        elif leg.state == State.BY_HAND:
            yield _about(leg, "A refund to pay by hand")
        elif (blocked or leg.state in _UNPAID) and not made_up:
            cause = "A refund that policy denied" if leg.denial else "A refund that was not paid"
            yield _about(leg, cause, leg.verdict if leg.denial else leg.detail)


def _shares_a_line(one: Leg, other: Leg) -> bool:
    return bool(count_of(one.items) & count_of(other.items))


def _about(leg: Leg, cause: str, more: str = "") -> OpenIssue:
    amount = leg.owed_minor if leg.denial else leg.amount_minor
    subjects, money = frozenset({leg.intent_id, leg.grant_id}), (amount, leg.currency)
    return OpenIssue(f"{describe(leg)} {more}".strip(), subjects, cause, leg.order_id, money)


def _books_left_open(
    transcript: Transcript, legs: list[Leg], about_orders: bool
) -> Iterator[OpenIssue]:
    for order_id, reading in _latest_readings(transcript, grants_of(legs)).items():
        ours = [leg for leg in legs if leg.order_id == order_id]
        refused_by_a_person = [
            leg
            for leg in ours
            if leg.state == State.REJECTED
            and leg.reason in PROVED_REASONS
            and leg.call_id != reading.after_call
        ]
        if (owed := reading.owed_minor - _excused(reading, refused_by_a_person)) > 0:
            text = (
                f"Order {order_id} is owed {format_money(owed, reading.currency)}{reading.caveat}."
            )
            money = owed, reading.currency
            yield OpenIssue(text, cause="Money owed and unpaid", order_id=order_id, money=money)
        if transcript.staff:
            continue  # they were shown the doubts
        # A grant that passed, and was not paid after all, is an issue of its own.
        passed = {leg.reason for leg in ours if not leg.denial}
        for doubt in reading.doubts:
            decided = passed & set(doubt.needs_person_for) if doubt.code == "same_units" else passed
            if doubt.hand_over == "always" or (
                doubt.hand_over != "no" and about_orders and not decided
            ):
                yield OpenIssue(
                    f"Order {order_id}: {doubt.detail}",
                    cause="A doubt in the records",
                    order_id=order_id,
                )


def _excused(reading: _Reading, refused: list[Leg]) -> int:
    """Refusing one reason's refund excuses nothing that is owed for another."""
    if not (books := reading.books):
        return total_minor(refused)
    return sum(
        min(
            total_minor([leg for leg in refused if leg.reason == reason]),
            to_minor(f"{books.owed_for(reason):f}", books.currency),
        )
        for reason in PROVED_REASONS
    )


def _latest_readings(transcript: Transcript, grants: list[Grant]) -> dict[str, _Reading]:
    """Each look-up of an order's refunds reads its books, and so does the gate."""
    by_call = {grant.call_id: grant for grant in grants}
    readings: dict[str, _Reading] = {}
    payments_only: dict[str, _Reading] = {}
    for call in transcript.calls:
        seen = transcript.observations.get(call.call_id)
        read = seen if seen and call.name in _READS else None
        if grant := by_call.get(call.call_id):
            readings[grant.order_id] = _Reading(
                grant.still_owed_minor, grant.currency, grant.doubts, after_call=grant.call_id
            )
            answer = parsed(GateAnswer, read)
            if answer and answer.books:  # read afresh, after it was stopped
                readings[grant.order_id] = _reading_of(answer.books)
        elif books := parsed(OrderBooks, read):
            readings[books.order_id] = _reading_of(books)
        elif charges := parsed(Charges, read):
            owed = to_minor(f"{charges.owed_unless_refunded:f}", charges.currency)
            doubts = [row.as_doubt() for row in charges.doubts]
            caveat = " unless that was refunded, which the run did not check"
            payments_only[charges.order_id] = _Reading(owed, charges.currency, doubts, caveat)
            earlier = readings.get(charges.order_id)
            if earlier and earlier.books and _has_a_new_capture(charges, earlier.books):
                del readings[charges.order_id]
    return payments_only | readings


def _has_a_new_capture(charges: Charges, books: OrderBooks) -> bool:
    known = {row.payment_id for row in books.refundable}
    return any(one.status == "captured" and one.payment_id not in known for one in charges.payments)


def _reading_of(books: OrderBooks) -> _Reading:
    owed = to_minor(f"{books.proved_owed:f}", books.currency)
    return _Reading(owed, books.currency, [row.as_doubt() for row in books.doubts], books=books)
