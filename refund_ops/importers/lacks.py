"""What a shop's records lack, and what the agent then cannot do."""

from refund_agent.core.record import Json

_WITHOUT = {
    "lines": "no order lines, so no item can be refunded, returned or exchanged",
    "shipments": "no shipments or tracking, so the agent cannot say where a parcel is",
    "returns": "no returns, so the agent knows only of those that it starts itself",
    "variants": "no catalogue, so it cannot offer an exchange or a replacement",
}


def lacks_of(counts: Json) -> list[str]:
    return [words for name, words in _WITHOUT.items() if counts["orders"] and not counts[name]]
