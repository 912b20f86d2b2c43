"""An order as it stands once the ledger's changes are applied to what the shop shows. Pure.

A change that the shop already shows is not applied again, so no import undoes or doubles one.
"""

from collections import Counter
from collections.abc import Iterator

from refund_agent.core.changes import OrderChange, Removal, Swap, difference_of, exchanges_to_send
from refund_agent.core.customers import Address, Customer
from refund_agent.core.goods import Line, Return
from refund_agent.core.shop import Order, OrderRecords, Payment

BALANCE = "balance_"  # starts the id of a payment that only staff vouch for


def with_changes(records: OrderRecords, customers_changes: list[OrderChange]) -> OrderRecords:
    """It starts from what the shop gave, so it can be repeated with newer changes."""
    shown = records.unchanged or records
    if not customers_changes:
        return shown
    own = [one for one in customers_changes if one.order_id == shown.order.order_id]
    changes, order = _with_receipts_at_the_shop(shown.order, own)
    for change in _made(changes):
        order = _edited(order, change)
    order = _with_exchanges(order, changes)
    changed = {
        "order": with_addresses(order, customers_changes),
        "payments": [*shown.payments, *_paid_by_hand(shown, changes)],
        "variants": records.variants,
    }
    return shown.model_copy(update=changed | {"changes": changes, "unchanged": shown})


def order_with_changes(order: Order, customers_changes: list[OrderChange]) -> Order:
    bare = OrderRecords(order=order, payments=[], refunds=[])
    return with_changes(bare, customers_changes).order


def with_addresses(order: Order, changes: list[OrderChange]) -> Order:
    customer = order.customer
    if any(change.order_id is None for change in changes):
        customer = customer_with_changes(
            customer or Customer(customer_id=order.customer_id), changes
        )
    address = _moved(order.address, [one for one in changes if one.order_id == order.order_id])
    return order.model_copy(update={"address": address, "customer": customer})


def customer_with_changes(customer: Customer, changes: list[OrderChange]) -> Customer:
    address = _moved(customer.address, [one for one in changes if one.order_id is None])
    return customer.model_copy(update={"address": address})


def exchanged_minor(changes: list[OrderChange]) -> int:
    """What exchanges add to the order's total. A dearer one counts once its return has arrived, so
    that it is paid before it is sent. A cheaper one counts once it is sent."""
    sent = sum(difference_of(change.effects.resends) for change in _made(changes))
    return sent + sum(_raise_by_unsent(change, changes) for change in _made(changes))


def added_minor(changes: list[OrderChange]) -> int:
    """What swaps and exchanges add to the order's total. It may be negative."""
    removals = [removal for change in _made(changes) for removal in change.effects.removals]
    return _added_by(removals) + exchanged_minor(changes)


def raised_by(change: OrderChange, changes: list[OrderChange]) -> int:
    """How much more the customer has to pay because of this change. An exchange's raise stays with
    its return, even once the new goods are sent."""
    if change.stage != "made":
        return 0
    sendings = [one for one in _made(changes) if one.effects.exchange_id == change.change_id]
    raised = sum(max(0, difference_of(one.effects.resends)) for one in sendings)
    return max(0, change.effects.edit_adds_minor) + raised + _raise_by_unsent(change, changes)


def _added_by(removals: list[Removal]) -> int:
    """The new lines, and whatever a platform takes off besides the removed units' price."""
    return sum(one.new_total_minor if one.variant_id else one.odd_minor for one in removals)


def _raise_by_unsent(change: OrderChange, changes: list[OrderChange]) -> int:
    return max(0, difference_of(exchanges_to_send(change, changes, "made")))


def _made(changes: list[OrderChange]) -> list[OrderChange]:
    return [change for change in changes if change.stage == "made"]


def _moved(address: Address | None, changes: list[OrderChange]) -> Address | None:
    """If the shop shows neither the old address nor the new, staff have set a later one. A shop
    that set the address itself always shows the latest."""
    for change in _made(changes):
        effects = change.effects
        is_shown = change.made_at and effects.balance_before_minor is not None
        if effects.address and address in (effects.replaces, None) and not is_shown:
            address = effects.address
    return address


def _edited(order: Order, change: OrderChange) -> Order:
    lines, removals = {line.line_id: line for line in order.lines}, change.effects.removals
    wanted = {one.line_id: one.removed_before + one.quantity for one in removals}
    if wanted.keys() - lines.keys() or all(lines[key].removed >= n for key, n in wanted.items()):
        return order
    for key, removed in wanted.items():
        removed = min(lines[key].quantity, max(removed, lines[key].removed))
        lines[key] = lines[key].model_copy(update={"removed": removed})
    added = [
        Line(
            line_id=one.new_line_id,
            order_id=order.order_id,
            title=one.title or "",
            quantity=one.quantity,
            total_minor=one.new_total_minor,
            variant_id=one.variant_id,
            unit_price_minor=one.unit_price_minor,
        )
        for one in removals
        if one.new_line_id and one.new_line_id not in lines
    ]
    edited = order.model_copy(update={"lines": [*lines.values(), *added]})
    total_minor = order.total_minor - (edited.removed_minor - order.removed_minor)
    total_minor += sum(line.total_minor for line in added)
    total_minor += _added_by([one for one in removals if not one.variant_id])
    edited_at = order.edited_at or change.made_at or change.created_at
    return edited.model_copy(update={"total_minor": total_minor, "edited_at": edited_at})


def _with_exchanges(order: Order, changes: list[OrderChange]) -> Order:
    exchanged = exchanged_minor(changes)
    goods = sum(line.total_minor - line.removed_minor for line in order.lines)
    if not exchanged or order.total_minor == goods + order.shipping_minor + exchanged:
        return order
    return order.model_copy(update={"total_minor": max(0, order.total_minor + exchanged)})


def _with_receipts_at_the_shop(
    order: Order, changes: list[OrderChange]
) -> tuple[list[OrderChange], Order]:
    """Our rows take the place of the shop's record of our returns, and count what that shows as
    received."""
    left = Counter({row.return_id: row.quantity for row in order.returns})
    received_first = sorted(order.returns, key=lambda row: row.status != "received")
    updated, ours = [], list[Return]()
    for change in changes:
        if change.stage == "made" and change.effects.returns:
            rows = shops_record_of(change, received_first)
            matches = [_take_matching(swap, rows, left) for swap in change.effects.returns]
            change = _with_received(change, [match["received"] for match in matches])
            change = _with_declined(change, [match["declined"] for match in matches])
            ours += _rows_of(change, matches)
        updated.append(change)
    theirs = [
        r.model_copy(update={"quantity": n}) for r in order.returns if (n := left[r.return_id])
    ]
    return updated, order.model_copy(update={"returns": theirs + ours})


def shops_record_of(change: OrderChange, rows: list[Return]) -> list[Return]:
    """The rows that carry the change's id. Without any, those that the shop has listed since."""
    marked = [row for row in rows if row.change_id == change.change_id]
    known = change.effects.known_return_ids
    return marked or [row for row in rows if not (row.change_id or row.lasting_id in known)]


def _take_matching(swap: Swap, rows: list[Return], left: Counter[str]) -> Counter[str]:
    """Take the shop's rows for these units out of `left`, and count them by their status."""
    taken: Counter[str] = Counter()
    closed_unpaid = 0
    for row in (row for row in rows if row.line_id == swap.line_id):
        units = min(left[row.return_id], swap.quantity - taken.total())
        left[row.return_id] -= units
        taken[row.status] += units
        closed_unpaid += units * row.closed_unpaid
    taken["closed_unpaid"] = closed_unpaid
    return taken


def _with_received(change: OrderChange, at_the_shop: list[int]) -> OrderChange:
    received = [max(pair) for pair in zip(change.received, at_the_shop, strict=True)]
    if received == change.received:
        return change
    came_late = change.progress.came_late or change.progress.lapsed
    progress = change.progress.model_copy(update={"received": received, "came_late": came_late})
    return change.model_copy(update={"progress": progress})


def _with_declined(change: OrderChange, at_the_shop: list[int]) -> OrderChange:
    """Only what the shop shows now counts, since it may change its mind."""
    listed = zip(change.effects.returns, change.received, at_the_shop, strict=True)
    declined = [min(units, swap.quantity - received) for swap, received, units in listed]
    progress = change.progress.model_copy(update={"declined": declined if any(declined) else []})
    return change.model_copy(update={"progress": progress})


def _rows_of(change: OrderChange, matches: list[Counter[str]]) -> Iterator[Return]:
    assert change.order_id
    listed = zip(change.effects.returns, change.received, matches, strict=True)
    for number, (swap, received, match) in enumerate(listed, 1):
        declined = min(match["declined"], swap.quantity - received)
        awaited = 0 if change.progress.lapsed else swap.quantity - received - declined
        units = {"received": received, "requested": awaited, "declined": declined}
        is_credit = change.effects.as_credit and not swap.variant_id
        for place, (status, quantity) in enumerate(item for item in units.items() if item[1]):
            yield Return.model_validate(
                {
                    "return_id": f"rt_{change.change_id[3:11]}_{number}{'b' * place}",
                    "order_id": change.order_id,
                    "line_id": swap.line_id,
                    "quantity": quantity,
                    "status": status,
                    "closed_unpaid": bool(match["closed_unpaid"]) and not swap.variant_id,
                    "exchange_for": swap.variant_id,
                    "to": "store_credit" if is_credit else "original",
                    "change_id": change.change_id,
                }
            )


def _paid_by_hand(shown: OrderRecords, changes: list[OrderChange]) -> Iterator[Payment]:
    """The balances that staff recorded as paid, less what the shop has shown as captured since."""
    captured = sum(one.amount_minor for one in shown.payments if one.status == "captured")
    for change in _made(changes):
        progress = change.progress
        expected = progress.captured_before_minor + progress.paid_by_hand_minor
        if (unshown := min(progress.paid_by_hand_minor, expected - captured)) > 0:
            captured += unshown
            yield Payment(
                payment_id=BALANCE + change.change_id,
                order_id=shown.order.order_id,
                amount_minor=unshown,
                currency=shown.order.currency,
                status="captured",
                captured_at=change.progressed_at or change.created_at,
                tender="manual",
            )
