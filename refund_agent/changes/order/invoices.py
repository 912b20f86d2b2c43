"""Asking the customer for a balance that a change has left, through the shop's own invoice (G12).

An invoice has no key, and leaves nothing to look for. So it is recorded before it is asked for, and
a lost answer opens a case instead of sending another.
"""

from datetime import timedelta

from refund_agent.backends.shop import CheckedShop
from refund_agent.books.changed import raised_by
from refund_agent.changes.kind import Runtime
from refund_agent.changes.order.follow_up import OpenOrder
from refund_agent.core.changes import OrderChange
from refund_agent.core.errors import NotSent, Refused, ToolError
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger import audit, cases
from refund_agent.ledger.money_lock import holds_sends

_NO_ANSWER = "No answer came."


async def send_invoice_if_due(
    runtime: Runtime, shop: CheckedShop, records: OrderRecords, *, may_wait: bool = False
) -> None:
    """Safe to repeat. The reconciler calls it for as long as the balance is unpaid.

    The shop bills all that it shows as outstanding. If that is not the agreed balance, a run
    `may_wait` for its own later steps to even it out, and the reconciler opens a case.
    """
    order, seconds = records.order, runtime.settings.send_timeout_seconds
    if not (order.outstanding_balance_minor and records.changes):
        return
    if not (await shop.abilities()).invoice:
        return
    async with runtime.ledger.transaction() as db:
        if await holds_sends(db, shop.name):
            return
        locked = await OpenOrder.locked(db, shop.account, records)
        if order.outstanding_balance_minor != locked.books.balance_due:
            why = f"The shop would bill {locked.books.format(order.outstanding_balance_minor)}."
            claimed = [] if may_wait else await _claim(locked, seconds)
            await _record(locked, claimed, Refused(why))
            return
        claimed = await _claim(locked, seconds)
    if not claimed:
        return
    failure = None
    try:
        await shop.send_invoice(seconds, order)
    except (Refused, ToolError) as error:
        failure = error
    async with runtime.ledger.transaction() as db:
        await _record(await OpenOrder.locked(db, shop.account, records), claimed, failure)


async def _claim(order: OpenOrder, timeout_seconds: float) -> list[OrderChange]:
    """The changes whose raise has had no invoice, as they were before this claim."""
    claimed = []
    for change in order.changes:
        raised = raised_by(change, order.books.records.changes)
        if asked_at := change.progress.invoice_asked_at:
            if order.now > asked_at + timedelta(seconds=2 * timeout_seconds):
                await order.note(change, invoice_asked_at=None)
                await _open_case(order, change, _NO_ANSWER)
        elif order.books.due_for(change) and raised > change.progress.invoiced_minor:
            await order.note(change, invoiced_minor=raised, invoice_asked_at=order.now)
            claimed.append(change)
    return claimed


async def _record(order: OpenOrder, claimed: list[OrderChange], failure: Exception | None) -> None:
    before = {change.change_id: change.progress.invoiced_minor for change in claimed}
    for change in [one for one in order.changes if one.change_id in before]:
        if isinstance(failure, NotSent):
            await order.note(change, invoice_asked_at=None, invoiced_minor=before[change.change_id])
            continue
        await order.note(change, invoice_asked_at=None)
        if failure:
            await _open_case(order, change, str(failure))
        else:
            await audit(order.db, "invoice_sent", change.run_id, change_id=change.change_id)


async def _open_case(order: OpenOrder, change: OrderChange, why: str) -> None:
    detail = (
        f"Order {change.order_id} has {order.books.format(order.books.balance_due)} to pay, and "
        f"its invoice may not have gone out. {why} Check the shop, and send it from there."
    )
    subject, about = f"the invoice of {change.change_id}", cases.About(change.order_id)
    await cases.raise_case(order.db, "not_done", change.run_id, subject, detail, about)
