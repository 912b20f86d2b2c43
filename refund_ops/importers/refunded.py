"""Counts refunded money once, when exports give only sums and several files show the same money."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from refund_agent.core.shop import REFUNDED_SUM, Payment, Refund
from refund_ops.importers.sources import Charge, Sale

_ROUNDED_BY = timedelta(days=1)  # a spreadsheet may have cut the time off a date
_DATED = "The sum of the refunds in an export, dated by the last of them."
_UNDATED = "The sum of the refunds in an export, which does not say when they were made."


@dataclass(slots=True)
class OrderMoney:
    """All that is known of one order's money."""

    sale: Sale | None
    payments: dict[str, Payment] = field(default_factory=dict)
    charges: list[Charge] = field(default_factory=list)
    # Refunds that a file lists, each with its own id.
    listed: list[Refund] = field(default_factory=list)
    # Sums that `order --json` printed, imported again.
    printed: list[Refund] = field(default_factory=list)
    ours: list[Refund] = field(default_factory=list)  # refunds that the agent made in the sandbox
    strangers: list[Payment] = field(default_factory=list)  # see `seems_to_be_for_another_order`
    summed_before_minor: int = 0

    def gateway_payment(self) -> Payment | None:
        """The payment that replaces a stand-in. A failed attempt does not, as it paid nothing."""
        real = [payment for payment in self.payments.values() if payment.status != "failed"]
        return max(real, key=lambda payment: payment.status == "captured", default=None)


def refunded_sums(money: OrderMoney) -> list[Refund]:
    """For each payment, one made-up refund for whatever the exports show as refunded beyond the
    refunds that have ids."""
    sale_minor = money.sale.refunded_minor if money.sale else 0
    if not (sale_minor or money.printed or any(c.refunded_minor for c in money.charges)):
        return []
    listed = _by_payment(money.listed)
    sums: Counter[str] = Counter()
    for charge in money.charges:
        key = charge.payment.payment_id
        sums[key] = max(sums[key], charge.refunded_minor - listed[key])
    printed = _by_payment(money.printed)
    for key, amount in printed.items():
        sums[key] += max(0, min(amount - sums[key], printed.total() - sums.total()))
    # Shopify does not say which payment it refunded. Beside a gateway's payment that does not show
    # it, it may be store credit: it stays in the order's refunded amount, and on no payment.
    alone = all(p.origin == "stand_in" or not p.captured_at for p in money.payments.values())
    unplaced = max(0, sale_minor - listed.total() - sums.total()) if alone else 0
    unplaced = _leave_out_ours(money, sums, unplaced)

    ours, refunds = _by_payment(money.ours), []
    captures = [(p.captured_at, key, p) for key, p in money.payments.items() if p.captured_at]
    for captured_at, key, payment in sorted(captures, reverse=True):
        room = max(0, payment.amount_minor - listed[key] - ours[key])
        amount = min(room, sums[key] + unplaced)
        unplaced -= max(0, amount - sums[key])
        dates = [c.refunded_at for c in money.charges if c.payment.payment_id == key]
        date = next(filter(None, dates), None)
        made = Refund(
            refund_id=REFUNDED_SUM + key,
            payment_id=key,
            amount_minor=amount,
            currency=payment.currency,
            status="succeeded",
            created_at=date or captured_at,
            note=_DATED if date else _UNDATED,
        )
        as_printed = {(r.refund_id, r.amount_minor): r for r in money.printed if not date}
        refunds += [as_printed.get((made.refund_id, amount), made)] if amount else []
    return refunds


def _leave_out_ours(money: OrderMoney, sums: Counter[str], unplaced: int) -> int:
    """Take the agent's refunds out of `sums`, and return what is left of `unplaced`.

    An export can include one only in what it has grown by since the last import. What it showed
    before the agent acted is other money.
    """
    growth = max(0, sums.total() + unplaced - money.summed_before_minor)
    last_refund = {c.payment.payment_id: c.refunded_at for c in money.charges}
    for refund in money.ours:
        key = refund.payment_id
        too_late = (last := last_refund.get(key)) and refund.created_at > last + _ROUNDED_BY
        shown = min(growth, refund.amount_minor) if refund.counts else 0
        of_payment = 0 if too_late else min(shown, sums[key])
        of_order = min(shown - of_payment, unplaced)
        sums[key] -= of_payment
        unplaced -= of_order
        growth -= of_payment + of_order
    return unplaced


def _by_payment(refunds: list[Refund]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for refund in refunds:
        amounts[refund.payment_id] += refund.amount_minor * refund.counts
    return amounts
