"""Where orders, payments and refunds live: the protocols that every kind of shop implements.

A `Shop` is either one service that holds everything (`whole.py`), or a source of orders paired
with a `Gateway` (`paired.py`). The rest of the program uses a shop only through `CheckedShop`
(`shop.py`), which checks whose order it is.

Every call names the principal that it acts for, and raises `ToolError` when it has no answer.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:  # every command imports this package for its settings, so it loads nothing
    from collections.abc import Awaitable, Callable, Mapping
    from datetime import datetime

    from refund_agent.backends.payers import Marks
    from refund_agent.backends.store import ShopRows
    from refund_agent.core.changes import Made, OrderChange, Swap
    from refund_agent.core.customers import Customer
    from refund_agent.core.goods import Variant
    from refund_agent.core.grants import Grant, Leg
    from refund_agent.core.shop import (
        Order,
        OrderRecords,
        Payment,
        Principal,
        Refund,
        RefundRequest,
    )

    Payer = Callable[[Leg], Awaitable[Refund]]
    ChangeSender = Callable[[], Awaitable[Made]]

# The changes that a shop may be able to make. The account's address has a name of its own here,
# because a platform keeps it behind another permission than an order's.
CHANGES = frozenset(
    {"start_return", "send_exchange", "replace_items", "edit_order"}
    | {"change_address", "change_account_address"}
)


@dataclass(frozen=True)
class Abilities:
    """What a shop can do besides refunding a payment. Staff do the rest by hand."""

    cancel: bool = False
    # The shop itself records the agent's refunds, so `OrderRecords.shop_refunds` may hold them.
    record_refunds: bool = False
    store_credit: bool = False
    invoice: bool = False  # it can ask the customer to pay a balance
    changes: frozenset[str] = frozenset()  # those of `CHANGES` that the shop makes when asked
    # Those that are made once the ledger has them, with nothing to send. The ledger holds returns
    # for a shop that is only read, and every change for a sandbox.
    in_the_ledger: frozenset[str] = frozenset()

    def is_by_hand(self, change: str) -> bool:
        return change not in self.changes | self.in_the_ledger


class Shop(Protocol):
    """A shop's orders and their money. It may return anyone's order: `CheckedShop` checks."""

    async def abilities(self) -> Abilities: ...

    @property
    def gateway(self) -> Gateway:
        """What moves this shop's money."""

    async def order(self, principal: Principal, order_id: str) -> Order | None:
        """The order alone, without its payments."""

    async def find(self, principal: Principal, order_id: str) -> FoundOrder | None:
        """The order, and the way to read its money once its owner has been checked."""

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        """The customer's orders, newest first."""

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        """All the customer's orders placed from `start` to `end`, both included, in any order.

        An `end` of None means up to now. The orders need no lines, and the rows no refunds.
        """

    async def customer(self, principal: Principal) -> Customer | None:
        """The customer's account, whether or not they have an order."""

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        """Every version of the products on the order's lines."""

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        """The variants with this id, SKU or product id, or else those that best fit these words."""

    async def prepare_refund(self, grant: Grant) -> Payer:
        """Make every read that paying the grant needs, and return what sends one of its legs,
        under the rules of `Gateway.send_refund`.

        Raises `Refused` if the shop prices the items differently, or cannot stop them shipping.
        """

    async def refunds_for(self, leg: Leg) -> list[Refund]:
        """Refunds among which the leg's is, if it has one."""

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int] | None:
        """What each removal, return or swap would add to the order's total, with tax. None leaves
        the pricing to the agent. Raises `Refused` if the shop would not make the change."""

    async def find_change(self, change: OrderChange) -> Made | None:
        """Whether the shop shows this change: by its id, or else by its result."""

    async def prepare_change(self, change: OrderChange, records: OrderRecords) -> ChangeSender:
        """Do all that can be repeated, and return the one request that cannot. That request is
        never sent a second time, unless it raises `NotSent`. Either raises `Refused` for a no."""

    async def send_invoice(self, principal: Principal, order_id: str) -> None:
        """Ask the customer to pay the order's balance, with one request."""

    async def cancel(self, principal: Principal, order_id: str) -> None:
        """Stop an order of which nothing has shipped. A repeated call must be harmless.

        Raises `Refused` for a certain no, and `ToolError` for anything less than certain.
        """


class FoundOrder(Protocol):
    """One read of one order, in two steps, because many callers need no refunds."""

    @property
    def order(self) -> Order: ...

    async def with_payments(self, found_before: list[str]) -> OrderRecords:
        """`found_before` names payments that an earlier search found, and a new one might miss."""

    async def with_refunds(self, records: OrderRecords) -> OrderRecords:
        """Complete the records that `with_payments` returned."""


@dataclass(frozen=True)
class Payments:
    """An order's payments, as a gateway lists them."""

    found: list[Payment]
    # False when the gateway could not be searched for payments that the shop never recorded.
    searched: bool = True
    # Used in place of `Gateway.refunds`, where that would read a payment a second time.
    refunds: Callable[[str], Awaitable[list[Refund]]] | None = field(default=None, compare=False)
    # Who made each payment, by payment id. Only a gateway that searches by order number needs it.
    marks: Mapping[str, Marks] | None = field(default=None, compare=False)


class Gateway(Protocol):
    """Takes payments and refunds them. One that moves only play money has `mode = "test"`."""

    name: str

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        """Each payment once, oldest first. A known payment that cannot be read is UNAVAILABLE."""

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        """Every refund of the payment, from all pages. An unrecognised status is `processing`."""

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        """Make exactly one request.

        Raises `RefundRefused` for a certain no, `NotSent` if the request was throttled or never
        connected, and `ToolError` for anything less than certain.
        """


@runtime_checkable
class FindsOwnRefunds(Protocol):
    """A gateway that can find one of the agent's refunds more cheaply than by `refunds`."""

    async def own_refund(self, request: RefundRequest) -> Refund | None:
        """None does not prove that there is no such refund."""
