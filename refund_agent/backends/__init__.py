"""Where orders, payments and refunds live.

Every call names the principal that it acts for, and raises `ToolError` when it has no answer.
"""

from dataclasses import dataclass
from typing import Protocol

from refund_agent.core.shop import Order, Payment, Principal, Refund, RefundRequest


@dataclass(frozen=True)
class Payments:
    found: list[Payment]
    # False when the gateway could not be searched for payments that the shop never recorded.
    searched: bool = True


class OrderSource(Protocol):
    name: str

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        """The order and the ids of its payments. `Shop` checks whose it is."""

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        """The customer's orders, newest first."""


class Gateway(Protocol):
    name: str

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        """Each payment once, oldest first. A known one that cannot be read is UNAVAILABLE."""

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        """Every refund of the payment, from all pages. An unrecognised status is `processing`."""

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        """Make exactly one request.

        Raises `RefundRefused` for a certain no, and `ToolError` for anything less than certain.
        """
