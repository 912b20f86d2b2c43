"""What a shop's folder declares: its settings, how it is opened, and its check for `doctor`.

Each folder's `__init__.py` holds one `ShopConnector`, and `refund_agent/connectors.py` lists them.
Every command loads those modules, so they import their clients only inside their methods.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, NamedTuple

from refund_agent.core.errors import BadInput
from refund_agent.settings import ConnectorSettings

if TYPE_CHECKING:
    from contextlib import AsyncExitStack

    from refund_agent.backends import Gateway
    from refund_agent.backends.paired import ShopBooks
    from refund_agent.backends.tokens import OnRefused


class Finding(NamedTuple):
    ok: bool
    detail: str


class ShopConnector(ConnectorSettings):
    """Opening sends nothing. Whatever is opened must be closed by `exits`."""

    required_variables: ClassVar[str] = ""  # completes "The gateway is NAME, so set ..."
    why_live: ClassVar[str] = "A live gateway key is set"
    # Whether a new run waits while the shop is down, rather than spend its tries on look-ups.
    runs_wait_out_outages: ClassVar[bool] = False

    def open_gateway(self, exits: AsyncExitStack, on_refused: OnRefused | None) -> Gateway | None:
        """None without credentials. A gateway that is also a `Shop` supplies the orders too."""
        return None

    def open_orders(self, exits: AsyncExitStack, timeout_seconds: float) -> ShopBooks | None:
        """A source of orders to read in place of the imported ones, if one is set up."""
        return None

    async def check(self) -> Finding | None:
        """For `doctor`, when this is the chosen gateway. It may read, and must change nothing."""
        return None

    def missing_credentials(self, name: str) -> BadInput:
        return BadInput(f"The gateway is {name}, so set {self.required_variables}.")
