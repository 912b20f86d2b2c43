"""From a call to its plan: reading the shop, and then the ledger. The gate and staff's previews
both plan through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from refund_agent.backends import Abilities
from refund_agent.backends.shop import CheckedShop
from refund_agent.changes.order.address import plan_address
from refund_agent.changes.order.edit import plan_edit
from refund_agent.changes.order.plan import Plan, Quote, Situation
from refund_agent.changes.order.replacement import plan_replacement
from refund_agent.changes.order.returns import plan_exchange, plan_return
from refund_agent.changes.order.swaps import counted
from refund_agent.core.arguments import (
    AddressArguments,
    ChangeArguments,
    EditArguments,
    ExchangeArguments,
    ReplacementArguments,
    ReturnArguments,
)
from refund_agent.core.changes import Effects, OrderChange
from refund_agent.core.errors import ActionRefused, Refused
from refund_agent.core.facts import Fact, told_together
from refund_agent.core.grants import Leg
from refund_agent.core.runs import Run
from refund_agent.core.shop import OrderRecords, Principal
from refund_agent.core.terms import Policy
from refund_agent.ledger import order_changes
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import as_seen_by, policy_inputs_of

# Each kind's arguments and planner, by the name of its tool.
PLANNERS: dict[str, tuple[type[ChangeArguments], Callable[[Situation, Any], Plan]]] = {
    "start_return": (ReturnArguments, plan_return),
    "send_exchange": (ExchangeArguments, plan_exchange),
    "replace_items": (ReplacementArguments, plan_replacement),
    "edit_order": (EditArguments, plan_edit),
    "change_address": (AddressArguments, plan_address),
}


@dataclass(frozen=True)
class Reading:
    """One call, and what the shop showed for it just before the money lock was taken."""

    kind: str
    asked: ChangeArguments
    shop: CheckedShop
    records: OrderRecords
    can: Abilities
    quote: Quote | None = None

    @classmethod
    async def of(cls, kind: str, asked: BaseModel, shop: CheckedShop, principal: Principal) -> Self:
        """Raises `ToolError`."""
        assert isinstance(asked, ChangeArguments)
        if not (order_id := getattr(asked, "order_id", None)):
            account = OrderRecords.of_account(await shop.customer(principal))
            return cls(kind, asked, shop, account, await shop.abilities())
        records = await shop.records(principal, order_id)
        records = await shop.with_catalogue(principal, records, _lines_meant(asked, records))
        can = await shop.abilities()
        quote = await _quote(shop, records, asked) if kind in can.changes else None
        return cls(kind, asked, shop, records, can, quote)

    async def situation(
        self,
        db: Connection,
        run: Run | None,
        ids: tuple[str, str],
        policy: Policy,
        now: datetime,
        *,
        supposed: Sequence[OrderChange] = (),
        own_legs: Sequence[Leg] = (),
    ) -> Situation:
        """`ids` are the change's and its call's. With no `run`, it is a preview for staff."""
        change_id, account = ids[0], self.shop.account
        run_id = run.run_id if run else ""
        inputs = await policy_inputs_of(
            db, account, self.records, now, run, without_change=change_id
        )
        taking = await order_changes.taking_stock_of(db, account, self.records.variants)
        its_return = getattr(self.asked, "change_id", None)  # which reserved this very stock
        taking = [one for one in taking if one.change_id != its_return]
        taking = as_seen_by(run_id, taking, change_id)
        taking += [one.model_copy(update={"stage": "held"}) for one in supposed]
        left = order_changes.with_stock_left(self.records.variants, taking)
        blank = self.blank_change(run_id, ids, now, by_staff=not run or bool(run.asked_by))
        inputs = inputs.without(list(own_legs)).supposing(*supposed)
        with_staff = await why_conversation_is_with_staff(db, run) if run else None
        variants = {variant.variant_id: variant for variant in left}
        return Situation(blank, self.can, policy, inputs, variants, with_staff, self.quote)

    def blank_change(
        self, run_id: str, ids: tuple[str, str], now: datetime, *, by_staff: bool
    ) -> OrderChange:
        order = self.records.order
        return OrderChange(
            change_id=ids[0],
            run_id=run_id,
            call_id=ids[1],
            kind=self.kind,
            **self.shop.account._asdict(),
            customer_id=order.customer_id,
            order_id=order.order_id or None,
            currency=order.currency or None,
            value_minor=0,
            given_minor=0,
            effects=Effects(),
            created_at=now,
            by_staff=by_staff,
        )

    def plan(self, now: Situation) -> Plan:
        """The kind's plan, with what holds for every kind. Raises `ActionRefused`."""
        blank = now.blank
        rejected = [
            one
            for one in now.inputs.customers_changes
            if one.was_rejected and (one.kind, one.order_id) == (blank.kind, blank.order_id)
        ]
        try:
            if any(one.run_id == blank.run_id for one in rejected):
                raise ActionRefused("An approver rejected such a change in this run.")
            plan = PLANNERS[self.kind][1](now, self.asked)
        except ActionRefused as refused:
            refused.facts = _placed(now, refused.facts, blank.call_id)
            raise
        needs_person = [*plan.needs_person, *filter(None, [now.with_staff])]
        needs_person += ["An approver rejected such a change before."] if rejected else []
        # A later address replaces an earlier one in the letter, since both have the same id.
        about = (blank.order_id or "account") if plan.effects.address else blank.call_id
        is_play = now.account.is_play
        is_sent = blank.ability in now.can.changes
        before = {"balance_before_minor": self.records.shown_balance_minor if is_sent else None}
        return replace(
            plan,
            effects=plan.effects.model_copy(update=before),
            done=_placed(now, plan.done, about, play_money=is_play),
            offer=_placed(now, plan.offer, about, play_money=is_play),
            needs_person=needs_person,
        )


def _lines_meant(asked: ChangeArguments, records: OrderRecords) -> set[str]:
    """The lines whose products the plan has to look up."""
    exchange_id = getattr(asked, "change_id", None)
    returned = [s for one in records.changes if one.change_id == exchange_id for s in one.arrived]
    return {item.line_id for item in (*getattr(asked, "items", []), *returned)}


async def _quote(shop: CheckedShop, records: OrderRecords, asked: ChangeArguments) -> Quote | None:
    if not isinstance(asked, ReturnArguments | EditArguments):
        return None
    swaps, known = counted(asked.variants_wanted), {one.variant_id for one in records.variants}
    bought = {line.line_id: line.variant_id for line in records.order.lines}
    for swap in swaps:
        is_priced = not swap.variant_id or {swap.variant_id, bought.get(swap.line_id)} <= known
        if swap.line_id not in bought or not is_priced:  # the planner has a better reason to give
            return Refused("It lacks that line or variant.")
    try:
        prices = await shop.price_swaps(
            records, swaps, is_return=isinstance(asked, ReturnArguments)
        )
    except Refused as refused:
        return refused
    if prices is None:
        return None
    return {(swap.line_id, swap.variant_id): n for swap, n in zip(swaps, prices, strict=True)}


def _placed(
    now: Situation, facts: list[Fact], about: str, *, play_money: bool = False
) -> list[Fact]:
    placed = {"order_id": now.blank.order_id, "always_told": True, "play_money": play_money}
    return [fact.model_copy(update=placed) for fact in told_together(facts, about)]
