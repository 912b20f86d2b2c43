"""A person's change to an order, and seeing a return through."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from activities import starting
from refund_agent.books.granting import Requester
from refund_agent.changes.order.follow_up import OpenOrder
from refund_agent.changes.order.plan import Plan
from refund_agent.changes.order.planning import PLANNERS, Reading
from refund_agent.changes.refund import people
from refund_agent.core.approvals import StaffChange, signed
from refund_agent.core.changes import OrderChange
from refund_agent.core.errors import ActionRefused, BadInput
from refund_agent.core.goods import Item, Variant, count_of
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Person, RunRequest
from refund_agent.core.shop import Order, OrderRecords, Principal
from refund_agent.ledger import order_changes, runs
from refund_agent.ledger.staff_refunds import capped_by, policy_of_ticket
from refund_ops.desk.orders import open_backends, read_order, suggested_policy, todays_policy
from refund_ops.desk.refunds import policy_of_profile, registered_approver

if TYPE_CHECKING:
    from refund_ops.desk import Desk

# What staff call each change, and its tool.
TOOLS = {
    "return": "start_return",
    "replace": "replace_items",
    "edit": "edit_order",
    "address": "change_address",
    "account-address": "change_address",
}


@dataclass(frozen=True)
class ChangeForm:
    """What a member of staff entered, on the command line or the page."""

    kind: str  # a key of `TOOLS`
    order_id: str
    by: str
    items: list[Item] = field(default_factory=list)
    variants: dict[str, str] = field(default_factory=dict)  # what each line's units are to become
    reason: str | None = None
    as_credit: bool = False
    address: dict[str, str | None] = field(default_factory=dict)
    profile: str | None = None
    note: str | None = None
    token: str | None = field(default=None, repr=False)

    def arguments(self, order: Order) -> Json:
        if "address" in self.kind:
            return {
                "order_id": order.order_id if self.kind == "address" else None,
                "address": self.address,
            }
        units = dict.fromkeys(self.variants, 1) | count_of(self.items)
        if not units:
            raise BadInput("Name the items: give the units of at least one line.")
        items: list[Json] = [{"line_id": line, "quantity": n} for line, n in units.items()]
        given: Json = {"order_id": order.order_id, "items": items}
        if self.kind == "replace":
            if self.variants:
                raise BadInput("A replacement sends the same goods. For others, start a return.")
            return given | {"reason": self.reason}
        for item in items:
            key = "exchange_for" if self.kind == "return" else "swap_for"
            item[key] = self.variants.get(item["line_id"])
        return given | ({"to": "store_credit"} if self.as_credit else {})


@dataclass(frozen=True)
class ChangePreview:
    form: ChangeForm
    order: Order
    arguments: Json
    plan: Plan  # what the gate would plan now
    requester: Requester
    is_by_hand: bool
    profile: str
    language: str | None

    def request(self, request_id: str) -> RunRequest:
        """The run to start. The gate denies it if its terms are no longer those of the preview."""
        form = self.form
        asked = checked(
            StaffChange,
            request_id=request_id,
            profile=self.profile,
            approver=self.requester.name,
            tool=TOOLS[form.kind],
            arguments=self.arguments,
            terms=self.plan.effects.terms,
            note=checked(Person, name=form.by, note=form.note or None).note,
        )
        what = self.plan.card.title.lower()
        text = f"{asked.approver} asked for this on order {self.order.order_id}: {what}."
        return checked(
            RunRequest,
            text=f"{text} {asked.note or ''}".strip(),
            customer_id=self.order.customer_id,
            request_id=request_id,
            profile=self.profile,
            language=self.language,
            staff=signed(asked, asked.act, form.token) if form.token else asked,
        )


async def preview_change(
    desk: Desk, form: ChangeForm, seconds: float | None = None
) -> ChangePreview:
    """Raises `BadInput` with the reason if the gate would deny the change."""
    tool, verify = TOOLS[form.kind], desk.settings.verify_approvers
    order = (await read_order(desk, form.order_id, None, seconds))[1].order
    asked = checked(PLANNERS[tool][0].model_validate, obj=form.arguments(order))
    async with open_backends(desk, order.order_id, seconds) as backends:
        shop = backends.shop(await backends.shop_name())
        reading = await Reading.of(tool, asked, shop, Principal(customer_id=order.customer_id))
    async with desk.ledger.reading() as db:
        approver = await registered_approver(db, form.by, form.token, verify)
        suggested = await suggested_policy(desk, db, shop.name, order)
        todays, profile = partial(todays_policy, desk), form.profile or suggested.profile
        of_ticket = await policy_of_ticket(
            desk.ledger, db, shop.name, order.customer_id, None, todays
        )
        policy = policy_of_profile(desk, profile, tool).for_approvers(verify)
        policy = capped_by(policy, of_ticket.policy, verify)
        now = await reading.situation(db, None, ("", ""), policy, datetime.now(UTC))
        try:
            plan = reading.plan(now)
        except ActionRefused as refused:
            raise BadInput(str(refused)) from None
        name = approver.name if approver else checked(Person, name=form.by).name
        requester = Requester(name, plan.value_minor, now.books.refunded)
        if approver:
            requester = await people.within_their_limits(
                db, requester, approver, shop.account, now.inputs, verify
            )
        language = await runs.language_of(db, suggested.ticket) if suggested.ticket else None
    if requester.objection:
        raise BadInput(requester.objection)
    arguments, is_by_hand = asked.model_dump(mode="json"), reading.can.is_by_hand(now.blank.ability)
    return ChangePreview(form, order, arguments, plan, requester, is_by_hand, profile, language)


async def variants_of(desk: Desk, order: Order, seconds: float | None = None) -> list[Variant]:
    """The versions of the order's products, with the stock that is left."""
    async with open_backends(desk, order.order_id, seconds) as backends:
        shop, principal = (
            backends.shop(await backends.shop_name()),
            Principal(customer_id=order.customer_id),
        )
        records = await shop.with_catalogue(
            principal, OrderRecords(order=order, payments=[], refunds=[])
        )
        return await shop.with_stock_left(records.variants)


async def receive(
    desk: Desk,
    order_id: str,
    items: list[Item],
    by: str,
    token: str | None = None,
    *,
    shop_name: str | None = None,
    awaited_seen: int | None = None,
) -> str:
    """Record that a return has arrived, and start the run that follows. Returns that run's id.

    `awaited_seen` is how many units were awaited when the person looked.
    """
    shop, records = await read_order(desk, order_id, shop_name, None)
    verify = desk.settings.verify_approvers
    async with desk.ledger.transaction() as db:
        approver = await registered_approver(db, by, token, verify)
        if approver and (why := people.lacks_the_right(approver, records.order.currency, verify)):
            raise BadInput(why)
        order = await OpenOrder.locked(db, shop.account, records)
        if awaited_seen not in (None, order.awaited.total()):
            raise BadInput("The return has changed since you looked. Check it again.")
        await order.receive(count_of(items), checked(Person, name=by).name)
        admitted = await order.move_on(desk.ledger, starting.workflow_place(desk.settings))
    assert admitted, "a receipt is always a step forward"
    return await _start(desk, admitted)


async def record_balance_paid(desk: Desk, change: OrderChange, person: Person) -> str:
    """Returns a sentence for staff."""
    assert change.order_id
    shop, records = await read_order(desk, change.order_id, change.shop, None)
    async with desk.ledger.transaction() as db:
        order = await OpenOrder.locked(db, shop.account, records)
        paid = await order.record_payment(change.change_id, person.name, person.note or "Paid.")
        admitted = await order.move_on(desk.ledger, starting.workflow_place(desk.settings))
    follows = f" {await _start(desk, admitted)} sends the exchange." if admitted else ""
    if records.holds_unpaid_exchanges and records.shown_balance_minor > 0:
        follows += " Mark it as paid in the shop too, which may be holding the goods."
    return f"The balance of {order.books.format(paid)} on order {change.order_id} is paid.{follows}"


async def move_on(desk: Desk, change: OrderChange) -> None:
    """After a change was made by hand. If this fails, the reconciler does it."""
    assert change.order_id
    shop, records = await read_order(desk, change.order_id, change.shop, None)
    async with desk.ledger.transaction() as db:
        order = await OpenOrder.locked(db, shop.account, records)
        admitted = await order.move_on(desk.ledger, starting.workflow_place(desk.settings))
    if admitted:
        await _start(desk, admitted)


async def open_changes(desk: Desk, limit: int, skip: int = 0) -> list[OrderChange]:
    """The changes that await a parcel or a payment, the oldest first."""
    async with desk.ledger.reading() as db:
        return await order_changes.still_open(db, limit, skip)


async def _start(desk: Desk, admitted: tuple[str, RunRequest]) -> str:
    await starting.start_follow_up(await desk.client(), desk.settings, *admitted)
    return admitted[0]
