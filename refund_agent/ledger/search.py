"""Finding runs and orders by any id, in any case, with or without a `#`."""

import re

from refund_agent.core.text import storable
from refund_agent.ledger.database import Connection

_LOOKED_UP = "ledger.attempts where kind = 'tool' and outcome = 'ok'"
_ON_ORDERS = f"""select run_id from ledger.grants where lower(order_id) = any($1)
    union select run_id from {_LOOKED_UP} and lower(ledger.order_named(arguments)) = any($1)"""


async def orders_meant(db: Connection, text: str, shop: str | None = None) -> list[str]:
    """By their own id, or that of a payment or a refund."""
    rows = await db.fetch(
        """select order_id from (
            select shop, order_id from sandbox.orders where lower(order_id) = any($1)
            union select shop, order_id from sandbox.payments where lower(payment_id) = any($1)
            union select shop, order_id from sandbox.refunds join sandbox.payments
                using (shop, payment_id) where lower(refund_id) = any($1)
            union select shop, order_id from ledger.grants where lower(order_id) = any($1)
            union select shop, order_id from ledger.intents join ledger.grants using (grant_id)
                where lower(payment_id) = any($1) or lower(refund_id) = any($1)) as found
        where shop = coalesce($2, shop) group by 1 order by 1""",
        _spellings(text),
        shop,
    )
    return [row[0] for row in rows]


async def runs_meant(db: Connection, text: str) -> list[str]:
    keys = _spellings(text)
    orders = [order_id.lower() for order_id in await orders_meant(db, text)]
    case_number = re.fullmatch(r"(?:case *#?)?([0-9]{1,18})", keys[0])
    rows = await db.fetch(
        f"""{_ON_ORDERS}
        union select run_id from ledger.runs where lower(run_id) = any($2)
            or lower(request_id) = any($2) or lower(customer_id) = any($2)
        union select run_id from ledger.grants where grant_id = any($2 || array(
            select grant_id from ledger.intents where intent_id = any($2)))
        union select run_id from ledger.actions where action_id = any($2)
        union select run_id from ledger.cases where case_id = $3 and run_id is not null
        union select run_id from ledger.runs where thread_id = any($2)""",
        keys + orders,
        keys,
        int(case_number[1]) if case_number else None,
    )
    return [row[0] for row in rows]


async def orders_of(db: Connection, run_ids: list[str]) -> dict[str, list[str]]:
    """Those that each run asked to refund, and then those that it looked up."""
    rows = await db.fetch(
        f"""select run_id, order_id, 0 from ledger.grants where run_id = any($1)
        union select run_id, ledger.order_named(arguments), 1 from {_LOOKED_UP} and run_id = any($1)
        order by 3, 2""",
        run_ids,
    )
    found: dict[str, list[str]] = {run_id: [] for run_id in run_ids}
    for run_id, order_id, _ in rows:
        if order_id and order_id not in found[run_id]:
            found[run_id].append(order_id)
    return found


def _spellings(text: str) -> list[str]:
    key = storable(text).strip().lstrip("#").strip().lower()
    return [key, f"#{key}"]
