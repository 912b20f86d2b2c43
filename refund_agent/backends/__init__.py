"""Where orders, payments and refunds live.

Every call names the principal that it acts for, and raises `ToolError` when it has no answer.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from refund_agent.backends.payers import Marks
from refund_agent.backends.store import ShopRows
from refund_agent.core.grants import Grant
from refund_agent.core.shop import Order, OrderRecords, Payment, Principal, Refund, RefundRequest


@dataclass(frozen=True)
class Payments:
    found: list[Payment]
    # False when the gateway could not be searched for payments that the shop never recorded.
    searched: bool = True
    # In place of `Gateway.refunds`, where that would read a payment a second time.
    refunds: Callable[[str], Awaitable[list[Refund]]] | None = field(default=None, compare=False)
    # Who made each payment, by its id. None from a gateway that knows whose its payments are, and
    # does not search for them by the order's number.
    marks: Mapping[str, Marks] | None = field(default=None, compare=False)


class OrderSource(Protocol):
    name: str

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        """The order and the ids of its payments. `Shop` checks whose it is."""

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


class ShopBooks(Protocol):
    async def rows(self, principal: Principal, order_id: str) -> ShopRows | None:
        """The shop's own view of one order, to compare with a real gateway's."""


class Canceller(Protocol):
    async def cancel(self, principal: Principal, order_id: str) -> None:
        """Stop an order of which nothing has shipped. It may be asked again.

        Raises `Refused` for a certain no, and `ToolError` for anything less than certain.
        """


class Gateway(Protocol):
    """One that moves only play money also has `mode = "test"`."""

    name: str

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        """Each payment once, oldest first. A known one that cannot be read is UNAVAILABLE."""

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        """Every refund of the payment, from all pages. An unrecognised status is `processing`."""

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        """Make exactly one request.

        Raises `RefundRefused` for a certain no, `NotSent` if it was throttled or never connected,
        and `ToolError` for anything less than certain.
        """


@runtime_checkable
class FindsOwnRefunds(Protocol):
    """A gateway with a cheaper way than `refunds` to a refund that it made for us."""

    async def own_refund(self, request: RefundRequest) -> Refund | None:
        """None proves nothing."""


@runtime_checkable
class Platform(OrderSource, Gateway, Canceller, Protocol):
    """One service that holds the orders, and pays their refunds line by line."""

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        """All of an order, as of one read. `Shop` checks whose it is."""

    async def objection_to(self, grant: Grant) -> str | None:
        """Why its own price for the grant's items is not ours, or it cannot stop their units."""
