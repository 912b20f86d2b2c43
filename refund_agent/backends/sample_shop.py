"""The sample orders that a new installation holds until the first import."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from refund_agent.backends.store import ShopRows
from refund_agent.core.money import to_minor
from refund_agent.core.shop import Order, Payment, Refund


def sample_rows() -> ShopRows:
    rows, today = ShopRows(), datetime.now(UTC).replace(microsecond=0)
    for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["orders"]:
        currency, placed_at = (
            entry.get("currency", "INR"),
            today - timedelta(days=entry["days_ago"]),
        )
        rows.orders.append(
            Order(
                order_id=entry["order_id"],
                customer_id=entry["customer_id"],
                status=entry.get("status", "paid"),
                total_minor=to_minor(entry["total"], currency),
                currency=currency,
                placed_at=placed_at,
            )
        )
        rows.payments += [
            Payment(
                payment_id=payment_id,
                order_id=entry["order_id"],
                amount_minor=to_minor(amount, currency),
                currency=currency,
                status=status,
                captured_at=placed_at + timedelta(seconds=3 * place)
                if status == "captured"
                else None,
            )
            for place, (payment_id, amount, status) in enumerate(entry["payments"])
        ]
        rows.refunds += [
            Refund(
                refund_id=refund_id,
                payment_id=payment_id,
                amount_minor=to_minor(amount, currency),
                currency=currency,
                status=status,
                created_at=placed_at + timedelta(days=1),
            )
            for refund_id, payment_id, amount, status in entry.get("refunds", [])
        ]
    return rows
