"""A shop's own gateway, named as `package.module:factory`."""

import inspect
import logging
import pkgutil
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from pydantic import TypeAdapter

from refund_agent.backends import Gateway, Payments
from refund_agent.connectors import GATEWAYS
from refund_agent.core.account import Mode
from refund_agent.core.errors import BadInput, Code, RefundRefused, ToolError, without_message
from refund_agent.core.shop import Order, Payment, Principal, Refund, RefundRequest
from refund_agent.settings import Settings

log = logging.getLogger("refund_agent.gateway")
_METHODS = ("payments", "refunds", "send_refund")


async def open_own_gateway(settings: Settings, exits: AsyncExitStack) -> "OwnGateway":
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
    return OwnGateway(made, name, "test" if getattr(made, "mode", None) == "test" else "live")


@dataclass
class OwnGateway:
    """Holds a shop's gateway to the protocol. An unexpected exception or value is UNAVAILABLE."""

    _own: Gateway
    name: str
    mode: Mode

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        with self._or_unavailable():
            read = await self._own.payments(principal, order, known_ids)
            return Payments(TypeAdapter(list[Payment]).validate_python(read.found), read.searched)

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        with self._or_unavailable():
            listed = await self._own.refunds(principal, payment_id)
            return TypeAdapter(list[Refund]).validate_python(listed)

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        with self._or_unavailable(RefundRefused):
            return Refund.model_validate(await self._own.send_refund(principal, request))

    @contextmanager
    def _or_unavailable(self, also: type[Exception] = ToolError) -> Iterator[None]:
        try:
            yield
        except (ToolError, also):
            raise
        except Exception as error:
            log.error("The gateway %s raised %s", self.name, without_message(error))
            why = f"The gateway {self.name} raised {type(error).__name__}. See the worker's log."
            raise ToolError(Code.UNAVAILABLE, why) from None
