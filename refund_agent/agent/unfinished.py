"""What a run leaves for a person, whatever its decider reports (G9)."""

from collections.abc import Iterator
from typing import NamedTuple

from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, UNCONFIRMED, State
from refund_agent.core.goods import count_of
from refund_agent.core.grants import (
    PROVED_REASONS,
    Grant,
    Leg,
    describe,
    grants_of,
    total_minor,
)
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.report import SHIPMENT_TO_STOP
from refund_agent.core.terms import Terms
from refund_agent.replies.case_file import CaseFile, SeenOrder

# Denials that do not mean "nothing is owed". `None` means that policy allowed the refund and a
# later check stopped it.
_OWED_ANYWAY = {
    None, "over_cap", "disputed", "no_limits", "mixed_currency", "no_delivery_date",
    "maybe_refunded", "paid_in_part", "priced_at_zero", "not_goods",
}  # fmt: skip
_UNPAID = {State.FAILED, State.EXPIRED, State.CANCELLED, State.DRAFT}
# An action in one of these states has a definite outcome, which the reply tells.
_ANSWERED = {State.SUCCEEDED, State.FAILED, State.DENIED, State.REJECTED}


class OpenIssue(NamedTuple):
    """One thing that a person still has to do or decide."""

    text: str
    subjects: frozenset[str] = frozenset()  # an open case about one of these ids covers the issue
    cause: str = ""  # in words that fit any ticket
    order_id: str | None = None
    money: tuple[int, str] | None = None  # in minor units, with its currency


def unfinished(
    terms: Terms | None, case_file: CaseFile, *, about_orders: bool = True
) -> list[OpenIssue]:
    """Money that is proved owed is always an issue. Most doubts are issues only if the ticket is
    `about_orders`, rather than about parcels or policy."""
    if not terms:
        return []
    transcript, issues = case_file.transcript, list(_unpaid(case_file.legs))
    for order in case_file.orders_read.values():
        issues += _money_owed(order)
        if not transcript.staff:  # whoever starts a refund is shown the doubts first
            issues += _undecided_doubts(order, about_orders)
    for grant in grants_of(case_file.legs):
        if grant.stop_by_hand and any(leg.state in HOLDS_MONEY for leg in grant.legs):
            issues.append(_shipment_to_stop(grant))
    issues += _undone(case_file)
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


def _undone(case_file: CaseFile) -> Iterator[OpenIssue]:
    for action, answered in case_file.actions:
        subjects, order_id = frozenset({action.action_id}), answered.call.arguments.get("order_id")
        order_id = next((known for known in case_file.orders if known == order_id), None)
        is_stopped = action.hands_over or action.state == State.CANCELLED
        if is_stopped and case_file.was_put_right(answered):
            continue
        if action.hands_over and answered.error:
            yield OpenIssue(answered.error.message, subjects, "A change for a person", order_id)
        elif action.state not in _ANSWERED:
            yield OpenIssue(action.describe(), subjects, "An action that was not done", order_id)


def _shipment_to_stop(grant: Grant) -> OpenIssue:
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
    """Legs that are not settled, and stopped legs that no later refund made up for."""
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
            yield _issue_about(
                leg, "A refund with no answer", f"{asked} It stays reserved until we know."
            )
        elif leg.state == State.BY_HAND:
            yield _issue_about(leg, "A refund to pay by hand")
        elif (blocked or leg.state in _UNPAID) and not made_up:
            cause = "A refund that policy denied" if leg.denial else "A refund that was not paid"
            yield _issue_about(leg, cause, leg.verdict if leg.denial else leg.detail)


def _shares_a_line(one: Leg, other: Leg) -> bool:
    return bool(count_of(one.items) & count_of(other.items))


def _issue_about(leg: Leg, cause: str, more: str = "") -> OpenIssue:
    amount = leg.owed_minor if leg.denial else leg.amount_minor
    subjects, money = frozenset({leg.intent_id, leg.grant_id}), (amount, leg.currency)
    return OpenIssue(f"{describe(leg)} {more}".strip(), subjects, cause, leg.order_id, money)


def _money_owed(order: SeenOrder) -> Iterator[OpenIssue]:
    owed_minor, currency, caveat = order.owed.to_hand_over_minor, order.currency, ""
    if charges := order.unchecked_charges:
        owed_minor = to_minor(f"{charges.owed_unless_refunded:f}", currency)
        caveat = " unless that was refunded, which the run did not check"
    if owed_minor > 0:
        yield OpenIssue(
            f"Order {order.order_id} is owed {format_money(owed_minor, currency)}{caveat}.",
            cause="Money owed and unpaid",
            order_id=order.order_id,
            money=(owed_minor, currency),
        )


def _undecided_doubts(order: SeenOrder, about_orders: bool) -> Iterator[OpenIssue]:
    """A refund that policy allowed decides a doubt. If that refund then goes unpaid, `_unpaid`
    reports it."""
    allowed = {leg.reason for leg in order.legs if not leg.denial}
    for doubt in order.latest_doubts:
        decided = allowed & set(doubt.needs_person_for) if doubt.code == "same_units" else allowed
        if doubt.hand_over == "always" or (
            doubt.hand_over != "no" and about_orders and not decided
        ):
            yield OpenIssue(
                f"Order {order.order_id}: {doubt.detail}",
                cause="A doubt in the records",
                order_id=order.order_id,
            )
