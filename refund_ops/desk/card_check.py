"""Staff may need to write a gift card's number, which nothing tells apart from a payment card's."""

from refund_agent.core.errors import BadInput
from refund_agent.core.text import storable
from refund_agent.intake.cards import mask_cards

WARNING = (
    "This has a number that looks like a payment card's. Never store one of those. "
    "If it is something else, such as a gift card, it can be kept as you typed it."
)


class LooksLikeACard(BadInput):
    """Nothing was recorded. The person can take the number out, or confirm that it is to stay."""


def has_card_number(*texts: str) -> bool:
    return any(mask_cards(text) != text for text in texts)


def as_typed(text: str, *, keep_numbers: bool) -> str:
    if not keep_numbers and has_card_number(text):
        raise LooksLikeACard(WARNING)
    return str(storable(text)).strip()
