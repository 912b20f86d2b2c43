"""What an approver typed to lower a request, checked as the gate will check it."""

from datetime import UTC, datetime
from typing import NamedTuple

from refund_agent.books.balance import Books
from refund_agent.books.granting import lowered
from refund_agent.core.effects import State
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Item, count_of
from refund_agent.core.grants import Grant, total_minor
from refund_ops.typed import typed_amount, typed_major


class PartialApproval(NamedTuple):
    lower_to: str | None
    items: list[Item] | None
    amount_minor: int  # what the lowered request pays


def has_several_units(grant: Grant) -> bool:
    """With several units, a lower amount alone does not say which units it pays for."""
    return count_of(grant.items).total() > 1


def stops_goods(grant: Grant) -> bool:
    """A request that stops goods can lose units, but its other units must be paid in full."""
    return grant.reason == "unshipped" or bool(grant.to_stop)


def leaves_units_open(grant: Grant, amount: str | None, items: list[Item] | None) -> bool:
    """Whether the approver has to be asked which units their lower amount is for."""
    if amount is None or items is not None or stops_goods(grant) or not has_several_units(grant):
        return False
    return 0 < typed_amount(amount, grant.currency) < total_minor(grant.legs)


def partial_approval_of(
    grant: Grant, amount: str | None, items: list[Item] | None
) -> PartialApproval | None:
    """None if the whole request is approved. Raises `BadInput` for more than that, or nothing."""
    if amount is None and items is None:
        return None
    if items == []:
        raise BadInput("That leaves nothing to refund. Reject the request instead.")
    lower_to = typed_major(amount, grant.currency)
    # Check the input as if every leg still waited. The gate refuses a request that has moved on.
    waiting = [leg.model_copy(update={"state": State.AWAITING_APPROVAL}) for leg in grant.legs]
    try:
        less = lowered(Grant.of(waiting), lower_to, items, "", datetime.now(UTC))
    except ValueError as error:
        raise BadInput(f"{error} The request is still waiting.") from None
    if (total_minor(less.legs), less.items) == (total_minor(grant.legs), grant.items):
        return None
    return PartialApproval(lower_to, items, total_minor(less.legs))


def require_refundable(less: PartialApproval, grant: Grant, books: Books) -> None:
    """Raises `BadInput` if the gate would deny the lower amount, which would spend the request."""
    if any(payment.disputed for payment in books.records.payments):
        raise BadInput("A payment on this order is now disputed. The request is still waiting.")
    items = less.items or grant.items
    most = books.most_for(grant.reason, items)
    # Later grants may have changed each line's rounding by one minor unit. The gate allows that.
    if less.amount_minor > most + len(items):
        now = f"Only {books.format(most)}" if most else "Nothing"
        advice = "Approve no more than that" if most else "Reject the request instead"
        raise BadInput(f"{now} can be refunded now. {advice}. The request is still waiting.")
