"""The JSON shop file."""

import json
from pathlib import Path

from refund_agent.backends.store import ShopRows
from refund_agent.core.errors import BadInput
from refund_agent.core.money import to_minor
from refund_agent.core.shop import Order, Payment, Refund
from refund_agent.files import read_text


def read(path: Path, rows: ShopRows) -> None:
    try:
        document = json.loads(read_text(path), parse_float=str, parse_int=str)
        for row in document.get("orders", []):
            rows.orders.append(Order(**row, total_minor=to_minor(row["total"], row["currency"])))
        for row in document.get("payments", []):
            minor = to_minor(row["amount"], row["currency"])
            rows.payments.append(Payment(**row, amount_minor=minor))
        for row in document.get("refunds", []):
            minor = to_minor(row["amount"], row["currency"])
            rows.refunds.append(Refund(**row, amount_minor=minor))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(f"{path} is not a shop file: {error}") from None
