"""Where a change is made."""

from typing import Literal, NamedTuple

Mode = Literal["test", "live"]
MAIN_SHOP = "main"  # the shop's own records, and not the sample shop or a scratch shop


class Account(NamedTuple):
    """The shop whose orders are refunded, and the gateway and mode that pay."""

    shop: str
    gateway: str
    mode: Mode | None  # None where 0.1.0 did not record it

    @property
    def is_play(self) -> bool:
        """Whether it works on the shop's own orders, and yet does nothing real."""
        return self.shop == MAIN_SHOP and (self.gateway == "sandbox" or self.mode == "test")
