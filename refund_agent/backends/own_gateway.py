"""A shop's own gateway or whole shop, named as `package.module:factory`."""

import inspect
import logging
import pkgutil
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from pydantic import TypeAdapter

from refund_agent.backends import CHANGES, Gateway, Payments
from refund_agent.backends.whole import WholeShop
from refund_agent.connectors import GATEWAYS
from refund_agent.core.account import Mode
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.customers import Customer
from refund_agent.core.errors import (
    BadInput,
    Code,
    RefundRefused,
    Refused,
    ToolError,
    without_message,
)
from refund_agent.core.goods import Variant
from refund_agent.core.shop import Order, OrderRecords, Payment, Principal, Refund, RefundRequest
from refund_agent.settings import Settings

log = logging.getLogger("refund_agent.gateway")
_METHODS = ("payments", "refunds", "send_refund")
_DERIVED = ("abilities", "placed_between", "refunds_for", "prepare_refund", "prepare_change")
_RECORDS: TypeAdapter[OrderRecords | None] = TypeAdapter(OrderRecords | None)
_ORDERS: TypeAdapter[list[Order]] = TypeAdapter(list[Order])
_CUSTOMER: TypeAdapter[Customer | None] = TypeAdapter(Customer | None)
_VARIANTS: TypeAdapter[list[Variant]] = TypeAdapter(list[Variant])
_MADE: TypeAdapter[Made | None] = TypeAdapter(Made | None)


async def open_own_gateway(settings: Settings, exits: AsyncExitStack) -> "OwnGateway | OwnShop":
    """Raises `BadInput`, with the fix."""
    named = f"REFUND_AGENT_GATEWAY is {settings.gateway}"
    try:
        factory = pkgutil.resolve_name(settings.gateway)
    except Exception as error:
        raise BadInput(
            f"{named}, which cannot be imported ({type(error).__name__}: {error}). Install its "
            "package beside refund-agent, or put its folder on PYTHONPATH."
        ) from None
    try:
        made = factory(settings) if inspect.signature(factory).parameters else factory()
        made = await made if inspect.isawaitable(made) else made
    except Exception as error:  # its message may quote a key
        raise BadInput(
            f"{named}, and calling it raised {type(error).__name__}. It takes no argument, or "
            "the settings. Call it in Python to see why."
        ) from None
    if hasattr(made, "aclose"):
        exits.push_async_callback(made.aclose)
    if lacks := [m for m in _METHODS if not inspect.iscoroutinefunction(getattr(made, m, None))]:
        raise BadInput(f"{named}, and what it returns has no `async def {lacks[0]}`. Add it.")
    name = getattr(made, "name", None)
    if not (isinstance(name, str) and name.strip()) or name in GATEWAYS:
        raise BadInput(f"{named}. Give what it returns a `name` of its own, which never changes.")
    mode: Mode = "test" if getattr(made, "mode", None) == "test" else "live"
    if not isinstance(made, WholeShop):
        return OwnGateway(made, name, mode)
    if fault := _fault_in(made):
        raise BadInput(f"{named}, and its shop {fault}.")
    return OwnShop(made, mode)


def _fault_in(shop: WholeShop) -> str | None:
    can = shop.can
    if unknown := can.changes - CHANGES:
        return f"lists the change {min(unknown)}. The changes are {', '.join(sorted(CHANGES))}"
    needed = {"find_change": can.changes, "make_change": can.changes, "cancel": can.cancel}
    needed |= {"send_credit": can.store_credit, "send_invoice": can.invoice}
    for method, is_needed in needed.items():
        if is_needed and getattr(type(shop), method) is getattr(WholeShop, method):
            return f"has no `async def {method}`, which its `can` calls for. Add it"
    for method in _DERIVED:
        if getattr(type(shop), method) is not getattr(WholeShop, method):
            return f"defines `{method}`, which the agent would never call. Rename or remove it"
    return None


@dataclass
class OwnGateway:
    """Holds a shop's gateway to the protocol. An unexpected exception or value is UNAVAILABLE."""

    _own: Gateway
    name: str
    mode: Mode

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        with _or_unavailable(self.name):
            read = await self._own.payments(principal, order, known_ids)
            return Payments(TypeAdapter(list[Payment]).validate_python(read.found), read.searched)

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        with _or_unavailable(self.name):
            listed = await self._own.refunds(principal, payment_id)
            return TypeAdapter(list[Refund]).validate_python(listed)

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        with _or_unavailable(self.name, RefundRefused):
            return Refund.model_validate(await self._own.send_refund(principal, request))


class OwnShop(WholeShop):
    """Holds a shop's own `WholeShop` to the protocol, in the same way."""

    def __init__(self, own: WholeShop, mode: Mode) -> None:
        self._own, self.name, self.mode, self.can = own, own.name, mode, own.can

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        with _or_unavailable(self.name):
            return _RECORDS.validate_python(await self._own.records(principal, order_id))

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        with _or_unavailable(self.name):
            return _ORDERS.validate_python(await self._own.history(principal, limit))

    async def customer(self, principal: Principal) -> Customer | None:
        with _or_unavailable(self.name):
            return _CUSTOMER.validate_python(await self._own.customer(principal))

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        with _or_unavailable(self.name):
            return _VARIANTS.validate_python(await self._own.variants_of(principal, order))

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        with _or_unavailable(self.name):
            return _VARIANTS.validate_python(await self._own.find_variants(query, limit))

    async def find_change(self, change: OrderChange) -> Made | None:
        with _or_unavailable(self.name):
            return _MADE.validate_python(await self._own.find_change(change))

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int] | None:
        with _or_unavailable(self.name, Refused):
            prices = await self._own.price_swaps(records, swaps, is_return=is_return)
            return None if prices is None else [int(n) for n, _ in zip(prices, swaps, strict=True)]

    async def make_change(self, change: OrderChange) -> Made:
        with _or_unavailable(self.name, Refused):
            return Made.model_validate(await self._own.make_change(change))

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        with _or_unavailable(self.name, Refused):
            return Refund.model_validate(await self._own.send_refund(principal, request))

    async def send_credit(self, principal: Principal, request: RefundRequest) -> Refund:
        with _or_unavailable(self.name, Refused):
            return Refund.model_validate(await self._own.send_credit(principal, request))

    async def send_invoice(self, principal: Principal, order_id: str) -> None:
        with _or_unavailable(self.name, Refused):
            await self._own.send_invoice(principal, order_id)

    async def cancel(self, principal: Principal, order_id: str) -> None:
        with _or_unavailable(self.name, Refused):
            await self._own.cancel(principal, order_id)


@contextmanager
def _or_unavailable(name: str, also: type[Exception] = ToolError) -> Iterator[None]:
    try:
        yield
    except (ToolError, also):
        raise
    except Exception as error:
        log.error("The gateway %s raised %s", name, without_message(error))
        why = f"The gateway {name} raised {type(error).__name__}. See the worker's log."
        raise ToolError(Code.UNAVAILABLE, why) from None
