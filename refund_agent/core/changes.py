"""A change to an order or an account, other than a refund: what it does, and how far it has got.

Everything that reads a change goes by its `Effects`, and never by its kind.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from refund_agent.core.account import Account, Mode
from refund_agent.core.customers import Address
from refund_agent.core.goods import Count, Item, count_of
from refund_agent.core.record import Record, Stored

# `offered` and `held` reserve its units and stock. `held` runs from its request until it is made.
Stage = Literal["offered", "held", "made", "dropped"]
_SHOWN_BEFOREHAND = {"replaces", "known_return_ids", "balance_before_minor", "exchanged_before"}


class Swap(Item):
    """Some units of one line, and the variant that the customer gets for them, if any."""

    variant_id: str | None = None
    title: str | None = None  # the variant's
    unit_price_minor: int | None = None  # the variant's, in the catalogue
    difference_minor: int = 0  # how much dearer each unit becomes
    odd_minor: int = 0  # the part of a platform's own price that does not divide among the units


class Removal(Swap):
    removed_before: int  # the line's units that were already off the order
    paid_minor: int  # for these units
    new_line_id: str | None = None

    @property
    def new_total_minor(self) -> int:
        return self.paid_minor + difference_of([self]) if self.variant_id else 0


class Effects(Record):
    returns: list[Swap] = Field(default_factory=list)  # to be sent back
    as_credit: bool = False  # whether those that are not exchanged are paid in store credit
    payout_minor: int = 0  # what they will pay
    fee_minor: int = 0
    return_days: int = 0  # how long a parcel or a balance may take
    resends: list[Swap] = Field(default_factory=list)  # to be sent to the customer
    exchange_id: str | None = None  # the change whose return these resends answer
    removals: list[Removal] = Field(default_factory=list)
    address: Address | None = None
    held: list[Item] = Field(default_factory=list)  # the units of a refund that is on offer
    # The rest is no part of the terms. It is what the shop showed beforehand.
    replaces: Address | None = None
    known_return_ids: list[str] = Field(default_factory=list)
    balance_before_minor: int | None = (
        None  # outstanding; set only if the shop itself makes the change
    )
    exchanged_before: list[Swap] = Field(default_factory=list)  # what its return has had sent

    @property
    def terms(self) -> str:
        """A digest of all that the customer agrees to."""
        agreed = self.model_dump_json(exclude=_SHOWN_BEFOREHAND)
        return hashlib.sha256(agreed.encode()).hexdigest()

    @property
    def edit_adds_minor(self) -> int:
        """What its removals and swaps add to the order's total. It may be negative."""
        dropped = sum(removal.paid_minor for removal in self.removals if not removal.variant_id)
        return difference_of(self.removals) - dropped

    @property
    def units(self) -> Count:
        """The units that it reserves. An exchange's own return already holds those it resends."""
        resends = [] if self.exchange_id else self.resends
        return count_of([*self.returns, *resends, *self.removals, *self.held])

    @property
    def stock(self) -> Counter[str]:
        """The units that it takes from the catalogue, by variant id."""
        resends = [] if self.exchange_id else self.resends
        return stock_of([*self.returns, *resends, *self.removals])


class Progress(Record):
    """What happens to a change after it is made."""

    received: list[int] = Field(default_factory=list)  # units, for each of `Effects.returns`
    declined: list[int] = Field(default_factory=list)  # by the shop, likewise
    lapsed: bool = False
    came_late: bool = False  # some units arrived after it had lapsed
    paid_by_hand_minor: int = 0  # of its balance, as staff recorded
    captured_before_minor: int = 0  # the order's captures when they recorded that
    due_minor: int = 0  # the order's balance due, when it was last looked at
    due_since: datetime | None = None
    invoiced_minor: int = 0  # how much of its raise the shop was asked to send an invoice for
    invoice_asked_at: datetime | None = None  # set until the shop has answered


class Made(Record):
    """A shop's word that it has made a change."""

    differs: str | None = None  # how the result is not what was agreed, as a sentence for staff


class OrderChange(Record):
    change_id: str  # also the id of the action that makes it
    run_id: str
    call_id: str
    kind: str
    shop: str
    gateway: str
    mode: Mode | None
    customer_id: str
    order_id: str | None  # None for a change to the account
    currency: str | None
    value_minor: int  # what an approver's limit must cover
    given_minor: int  # what counts toward the policy's limits, besides any refund that it pays
    effects: Stored[Effects]
    created_at: datetime
    progress: Stored[Progress] = Field(default_factory=Progress)
    progressed_at: datetime | None = None
    is_open: bool = False  # a return or a balance is still to be seen through
    # The ledger derives these from its offer, its action and its grant.
    stage: Stage = "held"
    made_at: datetime | None = None
    by_staff: bool = False
    needed_approval: bool = False
    approver: str | None = None
    was_rejected: bool = False
    pays_a_refund: bool = False

    @property
    def account(self) -> Account:
        return Account(self.shop, self.gateway, self.mode)

    @property
    def ability(self) -> str:
        """What a shop must be able to do, to make this change."""
        return ability_for(self.kind, self.order_id)

    @property
    def is_pending(self) -> bool:
        return self.stage in ("offered", "held")

    @property
    def received(self) -> list[int]:
        return self.progress.received or [0] * len(self.effects.returns)

    @property
    def awaited(self) -> list[Swap]:
        return some_of(zip(self.effects.returns, self.still_awaited, strict=True))

    @property
    def still_awaited(self) -> list[int]:
        """For each of its returns, the units that have neither arrived nor been declined."""
        declined = self.progress.declined or [0] * len(self.effects.returns)
        listed = zip(self.effects.returns, self.received, declined, strict=True)
        return [swap.quantity - received - refused for swap, received, refused in listed]

    @property
    def arrived(self) -> list[Swap]:
        return some_of(zip(self.effects.returns, self.received, strict=True))

    @property
    def lapses_at(self) -> datetime:
        return (self.made_at or self.created_at) + timedelta(days=self.effects.return_days)

    def as_made(self, *, received: bool = False) -> "OrderChange":
        """For working out what it would come to."""
        progress = Progress(received=[s.quantity for s in self.effects.returns] if received else [])
        return self.model_copy(update={"stage": "made", "progress": progress})

    def stock_taken_since(self, counted_at: datetime | None) -> Counter[str]:
        """What to take off a count of stock. `None` is a count that was read live."""
        last_moved = self.progressed_at or self.made_at or self.created_at
        is_over = self.stage == "made" and not (self.is_open and self.effects.returns)
        if is_over and (not counted_at or last_moved <= counted_at):
            return Counter()
        if not self.effects.returns:
            return self.effects.stock
        return stock_of([*self.arrived, *([] if self.progress.lapsed else self.awaited)])


def ability_for(kind: str, order_id: str | None) -> str:
    return kind if order_id else "change_account_address"


def some_of(units_of_each: Iterable[tuple[Swap, int]]) -> list[Swap]:
    return [
        swap
        if units == swap.quantity
        else swap.model_copy(update={"quantity": units, "odd_minor": 0})
        for swap, units in units_of_each
        if units > 0
    ]


def difference_of(swaps: Iterable[Swap]) -> int:
    return sum(swap.difference_minor * swap.quantity + swap.odd_minor for swap in swaps)


def stock_of(swaps: Iterable[Swap]) -> Counter[str]:
    taken: Counter[str] = Counter()
    for swap in swaps:
        if swap.variant_id:
            taken[swap.variant_id] += swap.quantity
    return taken


def exchanges_to_send(
    change: OrderChange, changes: list[OrderChange], *stages: Stage
) -> list[Swap]:
    """The units of an exchange that have arrived, less those whose resend is at one of `stages`."""
    sent: Counter[tuple[str, str | None]] = Counter()
    for later in changes:
        if later.effects.exchange_id == change.change_id and later.stage in stages:
            for swap in later.effects.resends:
                sent[swap.line_id, swap.variant_id] += swap.quantity
    arrived = (swap for swap in change.arrived if swap.variant_id)
    return some_of((swap, swap.quantity - sent[swap.line_id, swap.variant_id]) for swap in arrived)
