"""Finding runs and orders by an id as staff type it: in any case, after a `#` or a word such as
"order", and for an order also by its number without the shop's prefix."""

import re

from refund_agent.core.text import storable
from refund_agent.ledger.database import Connection

_LABEL = re.compile(
    r"(?i)(?:order|payment|refund|customer|request|run|ticket)(?: +(?:id|number|no)\b\.?)?[\s:#]+"
)
_ORDER_NAMED = "ledger.order_named(arguments)"
_TOOL_CALLS = "ledger.attempts where kind = 'tool'"
# A look-up that failed is still about its order, unless the shop said that the customer has none.
_LOOK_UPS = f"""{_TOOL_CALLS} and (outcome = 'ok'
    or coalesce(result, '') !~ '"code": ?"(NOT_FOUND|PERMISSION_DENIED|INVALID_ARGUMENT)"')"""


def id_in(text: str) -> str:
    """The id alone: "Order #8474" gives "8474"."""
    text = str(storable(text)).strip()
    label = _LABEL.match(text)
    return (text[label.end() :] if label else text).lstrip("#").strip()


async def orders_meant(db: Connection, text: str, shop: str | None = None) -> list[str]:
    """The orders with that id or number, or with a payment or a refund that has that id."""
    rows = await db.fetch(
        f"""select order_id from (
            select shop, order_id from sandbox.orders
                where lower(order_id) = any($1) or ledger.order_number(order_id) = $3
            union select shop, order_id from sandbox.payments where lower(payment_id) = any($1)
            union select shop, order_id from sandbox.refunds join sandbox.payments
                using (shop, payment_id) where lower(refund_id) = any($1)
            union select shop, order_id from ledger.grants
                where lower(order_id) = any($1) or ledger.order_number(order_id) = $3
            union select shop, order_id from ledger.intents join ledger.grants using (grant_id)
                where lower(payment_id) = any($1) or lower(refund_id) = any($1)
            union select (select shop from ledger.runs where run_id = attempts.run_id),
                {_ORDER_NAMED} from {_LOOK_UPS} and ledger.order_number({_ORDER_NAMED}) = $3
        ) as found
        where shop = coalesce($2, shop) group by 1 order by lower(order_id) <> all($1), 1""",
        _spellings(text),
        shop,
        id_in(text).lower() or None,
    )
    return [row[0] for row in rows]


async def usual_order_prefix(db: Connection, shop: str) -> str:
    """The prefix of this shop's order ids, judged by its latest refund.

    A shop that is read live can be asked only for a whole id.
    """
    order_id = await db.fetchval(
        """select order_id from ledger.runs join ledger.grants using (run_id)
        where grants.shop = $1 and denial is null order by received_at desc limit 1""",
        shop,
    )
    prefixed = re.fullmatch(r"(\D+)\d+", order_id or "")
    return prefixed[1] if prefixed else ""


async def runs_meant(db: Connection, text: str) -> list[str]:
    keys = _spellings(text)
    orders = [order_id.lower() for order_id in await orders_meant(db, text)]
    case_number = re.fullmatch(r"(?:case *#?)?([0-9]{1,18})", keys[0])
    # A run that was handed over before it could read any order has the number only in its ticket.
    order_number = re.fullmatch(r"[A-Za-z_/-]*([0-9]{3,})", id_in(text))
    rows = await db.fetch(
        f"""select run_id from ledger.grants where lower(order_id) = any($1)
        union select run_id from {_TOOL_CALLS} and lower({_ORDER_NAMED}) = any($1)
        union select run_id from ledger.cases where lower(order_id) = any($1) and run_id is not null
        union select run_id from ledger.cases join ledger.runs using (run_id)
            where lower(order_id) is null and ticket ~ $4
        union select run_id from ledger.runs where lower(run_id) = any($2)
            or lower(request_id) = any($2) or lower(customer_id) = any($2)
        union select run_id from ledger.grants where grant_id = any($2 || array(
            select grant_id from ledger.intents where intent_id = any($2)))
        union select run_id from ledger.actions where action_id = any($2)
        union select run_id from ledger.cases where case_id = $3 and run_id is not null
        union select run_id from ledger.follow_ups where case_id = $3
        union select run_id from ledger.runs where thread_id = any($2)""",
        keys + orders,
        keys,
        int(case_number[1]) if case_number else None,
        rf"(?<![0-9]){order_number[1]}(?![0-9])" if order_number else None,
    )
    return [row[0] for row in rows]


async def orders_of(db: Connection, run_ids: list[str]) -> dict[str, list[str]]:
    """For each run, the orders that it asked to refund, and then those that it looked up."""
    rows = await db.fetch(
        f"""select run_id, order_id, 0 from ledger.grants where run_id = any($1)
        union select run_id, {_ORDER_NAMED}, 1 from {_LOOK_UPS} and run_id = any($1)
        order by 3, 2""",
        run_ids,
    )
    found: dict[str, list[str]] = {run_id: [] for run_id in run_ids}
    for run_id, order_id, _ in rows:
        if order_id and order_id not in found[run_id]:
            found[run_id].append(order_id)
    return found


def _spellings(text: str) -> list[str]:
    """The ids that the text could mean.

    The whole text comes first, since an id may itself begin with a word such as "ticket".
    """
    whole, bare = storable(text).strip().lstrip("#").strip().lower(), id_in(text).lower()
    return [whole, f"#{whole}", bare, f"#{bare}"]
