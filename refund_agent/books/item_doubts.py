"""Doubts about an order's lines, parcels and returns."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from refund_agent.books.changed import exchanged_minor
from refund_agent.books.items import Units
from refund_agent.core.goods import Count, Item, count_of
from refund_agent.core.grants import ITEM_REASONS, Doubt, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.shop import OrderRecords, Reason

# a parcel that leaves sooner is part of the same shipment, not a resend
RESENT_AFTER = timedelta(days=2)


def doubts_about_items(units: Units) -> Iterator[Doubt]:
    """The doubts that matter only to a refund of items."""
    order = units.order
    yield from _doubts_about_parcels(units)
    yield from _doubts_about_part_refunds(units)
    yield from _shipping_left_over(units)
    yield from _closed_with_nothing_received(units)
    if not units.left_for("customer_request"):
        return
    reasons: list[Reason] = [] if order.status == "cancelled" else ["returned", "lost"]
    due = [reason for reason in reasons if units.left_for(reason)]

    def doubt(code: str, detail: str, may_hand_over: bool = False) -> Doubt:
        raised = Doubt(code=code, detail=detail, needs_person_for=list(ITEM_REASONS))
        return raised if may_hand_over else raised.model_copy(update={"hand_over": "no"})

    summed = sum(line.total_minor - line.removed_minor for line in order.lines)
    summed += order.shipping_minor + exchanged_minor(units.changes)
    # The shop may round the price of removed units the other way.
    if abs(summed - order.total_minor) > sum(1 for line in order.lines if line.removed):
        yield doubt(
            "unbalanced",
            f"The order comes to {format_money(order.total_minor, order.currency)}, and its lines "
            f"and shipping to {format_money(summed, order.currency)}.",
        )
    if units.unnamed_minor:
        yield doubt(
            "unattributed_refund",
            f"{format_money(units.unnamed_minor, order.currency)} was refunded, and names no "
            "items. We take it off the first refund of items. If it was for something else, "
            "that amount is still owed.",
            may_hand_over=bool(due),
        )
    for reason in due:
        yield from estimated_price(units, reason, units.left_for(reason))
        if unsure := units.left_for(reason) - units.proved(reason):
            yield Doubt(
                code="same_units",
                detail=f"Line {min(unsure)} has units that were {reason}, and units that were "
                "refunded for another reason. They may be the same ones.",
                needs_person_for=[reason],
                hand_over="always" if units.proved(reason) else "unless_decided",
            )


def estimated_price(units: Units, reason: Reason, wanted: Count) -> Iterator[Doubt]:
    """The doubt that a line's price is an estimate.

    It does not arise when all lines are refunded, since how they share the order's price then makes
    no difference.
    """
    priced = Counter({key: line.kept for key, line in units.lines.items() if line.total_minor})
    if not (priced | units.ordered) - wanted:
        return
    currency, lines = units.order.currency, [units.lines[key] for key in sorted(wanted)]
    for line in lines:
        paid = format_money(line.total_minor, currency)
        if line.total_between_minor and line.total_minor:
            least, most = (format_money(bound, currency) for bound in line.total_between_minor)
            detail = (
                f"Line {line.line_id} is priced at {paid} by sharing out the order's discount or "
                f"tax. The records also fit any price from {least} to {most}."
            )
        elif not line.total_minor:
            detail = (
                f"Line {line.line_id} is priced at {paid}. If it was a gift, nothing is owed for "
                "it. If it is part of a bundle, it is worth a share of the bundle's price."
            )
        else:
            continue
        # If every line is free there will be no approval request, so only a hand-over reaches a
        # person.
        is_free = not any(each_line.total_minor for each_line in lines)
        yield Doubt(
            code="estimated_price",
            detail=detail,
            needs_person_for=[reason],
            hand_over="always" if is_free else "unless_decided",
        )
        return


def doubts_about_delivery(units: Units) -> Iterator[Doubt]:
    """Doubts about parcels that count as shipped but are not on their way.

    These apply even to an unpaid order.
    """
    to_receive = units.ordered - (units.refunded() | units.in_parcels("delivered"))
    was_delivered = any(parcel.status == "delivered" for parcel in units.order.shipments)
    is_any_awaited = bool(to_receive) if units.ordered else not was_delivered
    for parcel in units.order.shipments:
        is_awaited = count_of(parcel.items) & to_receive if parcel.items else is_any_awaited
        if parcel.stage == "undelivered" and is_awaited:
            yield Doubt(
                code="undelivered",
                detail=f"Parcel {parcel.shipment_id} could not be delivered, or its label was "
                "voided. The customer may be owed the goods or their price.",
                needs_person_for=[*ITEM_REASONS, "customer_request"],
                hand_over="always",
            )
        elif parcel.stage == "not_left" and is_awaited:
            yield Doubt(
                code="not_left",
                detail=f"Parcel {parcel.shipment_id} has its label, and has not left. A refund "
                "does not stop it.",
                needs_person_for=[*ITEM_REASONS, "customer_request"],
                hand_over="no",
            )


def _doubts_about_parcels(units: Units) -> Iterator[Doubt]:
    parcels = units.order.shipments
    if not (lost := [parcel for parcel in parcels if parcel.status == "lost"]):
        return
    others = [parcel for parcel in parcels if parcel.status != "lost"]
    said_delivered = units.order.status == "delivered" and not others
    if (
        said_delivered
        or (units.received_back - units.in_parcels("in_transit", "delivered")) & units.lost
    ):
        yield Doubt(
            code="parcels_differ",
            detail="A parcel is recorded as lost, though its goods were delivered or came back.",
            needs_person_for=["returned", "lost"],
        )
    sent_again = any(parcel.shipped_at - lost[-1].shipped_at > RESENT_AFTER for parcel in others)
    if others and not (units.lost or sent_again or all(parcel.items for parcel in parcels)):
        yield Doubt(
            code="parcels_differ",
            detail="One of the order's parcels is lost, and nothing shows what it held.",
            needs_person_for=["lost"],
            hand_over="always",
        )


def _doubts_about_part_refunds(units: Units) -> Iterator[Doubt]:
    """A refund uses up the units that it names, even when it paid only part of their price."""
    unpaid = units.received_back - units.refunded("returned") - units.left_for("returned")
    short = [refund for refund in units.taken if refund.is_short and refund.reason != "returned"]
    if lines := unpaid & count_of(item for refund in short for item in refund.items):
        yield Doubt(
            code="same_units",
            detail=f"Line {min(lines)} came back after only part of its price was refunded, so the "
            "rest may be owed.",
            hand_over="always",
        )
        return
    for grant in (refund.grant for refund in short if refund.grant and len(refund.items) > 1):
        paid, price = (
            format_money(amount, grant.currency)
            for amount in (total_minor(grant.legs), grant.price_minor)
        )
        yield Doubt(
            code="same_units",
            detail=f"{paid} was refunded for {len(grant.items)} lines that cost {price}. If it was "
            "meant for only some of them, the others can still be claimed.",
        )


def _shipping_left_over(units: Units) -> Iterator[Doubt]:
    """Shipping that nobody refunded because two requests overlapped, so that neither completed the
    order when it was priced.
    """
    order, grants = units.order, units.grants
    if not (order.shipping_minor and grants) or len(grants) < len(units.taken):
        return
    set_by_a_person = any(grant.asked_by or grant.supersedes for grant in grants)
    if set_by_a_person or any(grant.waiting or grant.shipping_minor for grant in grants):
        return
    last = max(grants, key=lambda grant: grant.created_at)
    if units.refunds_shipping(last.reason) and not units.ordered - units.refunded():
        shipping = format_money(order.shipping_minor, order.currency)
        yield Doubt(
            code="shipping_left",
            detail=f"All of the order's goods are refunded, and its shipping of {shipping} is not.",
            hand_over="always",
        )


def _closed_with_nothing_received(units: Units) -> Iterator[Doubt]:
    """A return that was closed with no refund and never received.

    It proves no money owed, so without this doubt no person would see it.
    """
    left = units.left_for("customer_request")
    for sent_back in units.order.returns:
        if sent_back.closed_unpaid and sent_back.status != "received" and left[sent_back.line_id]:
            item = Item(line_id=sent_back.line_id, quantity=sent_back.quantity)
            price = units.price("customer_request", [item]).total_minor
            yield Doubt(
                code="settled_otherwise",
                detail=f"Return {sent_back.return_id} was closed with no refund, and nothing "
                "shows that it arrived. If the shop settled it another way, nothing is owed. "
                f"If not, {format_money(price, units.order.currency)} may be.",
                needs_person_for=[*ITEM_REASONS, "customer_request"],
            )
            return


# Staff may place the replacement just before they cancel or edit the order that it replaces.
REPLACED_UP_TO = timedelta(days=1)


def settled_otherwise(
    records: OrderRecords, units: Units, owed_minor: int, reasons: list[Reason]
) -> Iterator[Doubt]:
    """The doubt that the shop already compensated the customer another way, such as a replacement.

    `owed_minor` is what the customer is owed if it did not.
    """
    if signs := list(_signs_of_settlement(records, units, owed_minor)):
        due = format_money(owed_minor, records.order.currency)
        meanings = (
            f"If the shop compensated the customer that way, nothing is owed. If not, {due} is."
        )
        yield Doubt(
            code="settled_otherwise",
            detail=" ".join([*signs, meanings]),
            needs_person_for=reasons,
        )


def _signs_of_settlement(records: OrderRecords, units: Units, owed_minor: int) -> Iterator[str]:
    order = records.order
    sent = count_of(item for parcel in order.shipments for item in parcel.items or [])
    sent -= count_of(units.resends)
    for line in order.lines:
        if line.ships and (count := sent[line.line_id]) > line.kept:
            yield f"Of line {line.line_id}, the order has {line.kept} and its parcels held {count}."
            break
    for sent_back in order.returns:
        if sent_back.closed_unpaid and units.left_for("returned")[sent_back.line_id]:
            yield f"Return {sent_back.return_id} was closed with no refund."
            break
    for other in records.unpaid_orders:
        if order.setback_at and other.placed_at >= order.setback_at - REPLACED_UP_TO:
            total = format_money(other.total_minor, other.currency)
            how = f"has no payment of its own for its {total}" if other.total_minor else "is free"
            yield f"The customer's order {other.order_id} {how}, so it may be a replacement."
            break
    in_favour = records.in_customers_favour_minor
    if order.status == "cancelled" and in_favour is not None and in_favour < owed_minor:
        yield f"The shop shows {format_money(in_favour, order.currency)} in the customer's favour."
