"""What counts toward the policy's limits. Refunds and every other kind of change share them."""

from collections.abc import Iterator
from datetime import datetime

from refund_agent.books.balance import Books
from refund_agent.books.granting import CUSTOMER_PERIOD, PolicyInputs
from refund_agent.core.changes import OrderChange
from refund_agent.core.effects import HOLDS_MONEY
from refund_agent.core.grants import Leg, total_minor
from refund_agent.core.money import format_money, to_minor
from refund_agent.core.terms import Policy

MAX_REFUNDS_NAMED = 5


def given_on_the_order(books: Books) -> int:
    """By staff and the agent together."""
    return _given(books, books.legs, books.records.changes) + _missing_from_ledger(books)


def given_by_the_agent(books: Books, inputs: PolicyInputs, until: datetime | None = None) -> int:
    """In this run or on this order, whichever is more."""

    def given(legs: list[Leg], changes: list[OrderChange]) -> int:
        legs = [leg for leg in legs if not leg.asked_by and not (until and leg.created_at > until)]
        changes = [c for c in changes if not c.by_staff and not (until and c.created_at > until)]
        return _given(books, legs, changes)

    of_run = [change for change in inputs.customers_changes if change.run_id == inputs.run_id]
    on_order = given(books.legs, books.records.changes) + _missing_from_ledger(books)
    return max(given(inputs.run_legs, of_run), on_order)


def past_the_threshold(policy: Policy, inputs: PolicyInputs, total: int) -> Iterator[str]:
    currency = inputs.records.order.currency
    limit = policy.limits[currency].without_approval
    if total > to_minor(limit, currency):
        yield f"Refunds over {format_money(limit, currency)} in sum need approval."


def past_the_daily_total(policy: Policy, inputs: PolicyInputs, more_minor: int) -> Iterator[str]:
    currency = inputs.records.order.currency
    limit = policy.limits[currency].daily_total
    if inputs.auto_approved_today_minor + more_minor > to_minor(limit, currency):
        yield f"Refunds without approval would pass {format_money(limit, currency)} today."


def past_the_customers_total(
    policy: Policy, inputs: PolicyInputs, more_minor: int
) -> Iterator[str]:
    others, currency = inputs.customers_auto_approved, inputs.records.order.currency
    limit, so_far = policy.limits[currency].customer_total, sum(one.amount_minor for one in others)
    if limit is not None and so_far + more_minor > to_minor(limit, currency):
        yield (
            f"This customer's refunds without approval would pass {format_money(limit, currency)} "
            f"in {CUSTOMER_PERIOD.days} days."
        )
        for leg in others[-MAX_REFUNDS_NAMED:]:
            yield f"They got {format_money(leg.amount_minor, currency)} on order {leg.order_id}."


def past_any_limit(policy: Policy, books: Books, inputs: PolicyInputs, more: int) -> list[str]:
    """Why giving this much more needs a person."""
    if (currency := books.records.order.currency) not in policy.limits:
        return [f"Policy sets no limits for {currency}."]
    return [
        *past_the_threshold(policy, inputs, given_by_the_agent(books, inputs) + more),
        *past_the_daily_total(policy, inputs, more),
        *past_the_customers_total(policy, inputs, more),
    ]


def _given(books: Books, legs: list[Leg], changes: list[OrderChange]) -> int:
    currency = books.records.order.currency
    held = [leg for leg in legs if leg.currency == currency and leg.state in HOLDS_MONEY]
    standing = [
        one for one in changes if one.currency == currency and one.stage in ("held", "made")
    ]
    return total_minor(held) + sum(change.given_minor for change in standing)


def _missing_from_ledger(books: Books) -> int:
    """Our refunds that the gateway lists, and that a ledger restored from a backup lacks."""
    known = {leg.intent_id for leg in books.legs if leg.state in HOLDS_MONEY}
    return sum(
        refund.amount_minor
        for refund in books.records.refunds
        if refund.counts and refund.intent_id and refund.intent_id not in known
    )
