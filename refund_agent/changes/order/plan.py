"""What a kind plans from, and what it returns. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from refund_agent.backends import Abilities
from refund_agent.books.balance import Books, balance
from refund_agent.books.granting import PolicyInputs, Request
from refund_agent.core.account import Account
from refund_agent.core.arguments import ItemArguments
from refund_agent.core.changes import Effects, OrderChange, Progress, Swap, stock_of
from refund_agent.core.documents import Card
from refund_agent.core.errors import ActionRefused, Refused
from refund_agent.core.facts import Fact, Value, identifier, money, titled
from refund_agent.core.goods import Count, Item, Variant, count_of, items_of
from refund_agent.core.record import Json
from refund_agent.core.shop import Order, Reason
from refund_agent.core.terms import Policy

MOST_ITEMS_IN_A_SENTENCE = 8  # a letter leaves out any more
MAX_LINES_NAMED = 20


class HandOver(ActionRefused):
    """The agent may not make the change, and a person may. A plain `ActionRefused` is final."""


# What the shop says that each removal, return or swap adds to the order's total, by its line and
# its new variant. Or else the shop's refusal.
Quote = dict[tuple[str, str | None], int] | Refused


@dataclass(frozen=True)
class Plan:
    effects: Effects
    card: Card
    done: list[Fact]  # what the customer is told once it is made
    offer: list[Fact] = field(default_factory=list)  # empty if it needs no agreement
    value_minor: int = 0  # what an approver's limit must cover
    given_minor: int = 0  # what counts toward the policy's limits, besides any refund
    needs_person: list[str] = field(default_factory=list)  # why
    doubts: list[str] = field(default_factory=list)  # a new one voids an approval
    refund: Request | None = None  # paid under the same approval

    @property
    def reasons(self) -> list[str]:
        return list(dict.fromkeys(self.needs_person + self.doubts))


@dataclass(frozen=True)
class Situation:
    """The records and the ledger, read together under the money lock."""

    blank: OrderChange  # the change's ids, with no effects yet
    can: Abilities
    policy: Policy
    inputs: PolicyInputs
    variants: dict[str, Variant]  # of the order's products, with the stock that is left
    with_staff: str | None = None  # why, if staff have the conversation
    quote: Quote | None = None  # None if the shop leaves the pricing to us

    @property
    def now(self) -> datetime:
        return self.blank.created_at

    @property
    def order(self) -> Order:
        return self.inputs.records.order

    @property
    def account(self) -> Account:
        return self.blank.account

    @cached_property
    def books(self) -> Books:
        return balance(self.inputs.records, self.inputs.order_legs, self.policy)

    def change_of(self, plan: Plan) -> OrderChange:
        effects = plan.effects
        is_open = bool(effects.returns or effects.removals)
        due = Progress(due_minor=plan.given_minor, due_since=self.now)
        planned: Json = {"value_minor": plan.value_minor, "given_minor": plan.given_minor}
        if effects.removals and plan.given_minor:  # an edit gives only the goods of its balance
            planned["progress"] = due
        return self.blank.model_copy(update=planned | {"effects": effects, "is_open": is_open})

    def after(self, effects: Effects) -> "Situation":
        """As if a change with these effects were made, and any parcel of it had arrived."""
        made = self.blank.model_copy(update={"effects": effects}).as_made(received=True)
        return replace(self, inputs=self.inputs.supposing(made))

    def money_after(self, effects: Effects) -> tuple[int, int]:
        """What these effects add to the refund that an edit is owed, and to the balance due."""
        before, after = self.books, self.after(effects).books
        refund = after.owed.get("edited", 0) - before.owed.get("edited", 0)
        return max(0, refund), after.balance_due - before.balance_due

    def request_for(self, reason: Reason, items: Sequence[Item] = ()) -> Request:
        return Request(
            "",
            self.blank.call_id,
            self.account,
            reason,
            items=list(items),
            can_cancel=self.can.cancel,
        )

    def units_named(self, items: Sequence[ItemArguments]) -> Count:
        lines = self.books.units.lines
        if not lines:
            raise HandOver("The order has no lines on record, so a person has to make the change.")
        if any(item.line_id not in lines for item in items):
            known = ", ".join(list(lines)[:MAX_LINES_NAMED])
            why = f"That line is not on this order. Its lines are {known}."
            raise ActionRefused(why, facts=[self.fact("item_unknown")])
        if not all(lines[item.line_id].ships for item in items):
            raise HandOver("That line never ships, so only staff can change it.")
        named: Count = Counter()
        for item in items:
            named[item.line_id] += item.quantity
        if too_many := {key: n for key, n in named.items() if n > lines[key].kept}:
            counts = ", ".join(f"line {key} has {lines[key].kept}" for key in too_many)
            why = f"The order has fewer units than that: {counts}."
            raise ActionRefused(why, facts=[self.fact("item_unknown")])
        return named

    def refuse_any(self, units: Count, why: str, sentence: str) -> None:
        if units:
            lines = ", ".join(f"{number} of line {key}" for key, number in units.items())
            raise ActionRefused(f"{why}: {lines}.", facts=self.facts(sentence, items_of(units)))

    def refuse_used(self, units: Count) -> None:
        why = "These units are refunded, or another change has them"
        self.refuse_any(units, why, "items_taken")

    def require_stock(self, swaps: Iterable[Swap]) -> None:
        for variant_id, units in stock_of(swaps).items():
            variant = self.variants.get(variant_id)
            if variant and variant.stock is not None and variant.stock < units:
                sentence = "too_few_in_stock" if variant.stock else "variant_sold_out"
                fact = self.fact(sentence, items=titled([(variant.name, 1)]))
                why = f"Variant {variant_id} has {variant.stock} in stock."
                raise ActionRefused(why, facts=[fact])

    def fact(self, sentence: str, **values: Value | int) -> Fact:
        return Fact.of(sentence, order=identifier(self.order.order_id), **values)

    def facts(self, sentence: str, items: Sequence[Item]) -> list[Fact]:
        """As many sentences as it takes to name every item."""
        lines, most = self.books.units.lines, MOST_ITEMS_IN_A_SENTENCE
        named = [(lines[key].title, units) for key, units in count_of(items).items()]
        starts = range(0, len(named), most)
        return [self.fact(sentence, items=titled(named[at : at + most])) for at in starts]

    def amount(self, minor: int) -> Value:
        return money(minor, self.order.currency)

    def in_words(self, item: Item) -> str:
        """For a card."""
        return f"{item.quantity} × {self.books.units.lines[item.line_id].title}"
