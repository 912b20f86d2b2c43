"""Loads files that have been read, a batch at a time and all in one transaction."""

import json
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from refund_agent.backends import store
from refund_agent.backends.store import MAIN_SHOP, SAMPLE_SHOP, ShopRows
from refund_agent.core.record import Json
from refund_agent.core.shop import GOODS, REFUNDED_SUM
from refund_agent.ledger.database import Connection, Database
from refund_ops.importers import earlier, standalone
from refund_ops.importers.earlier import TIMEOUT_SECONDS
from refund_ops.importers.formats import ShopFile
from refund_ops.importers.join import Joined, join
from refund_ops.importers.plain import LAYOUTS
from refund_ops.importers.sources import KINDS, Kind, Sources
from refund_ops.importers.spool import Spool
from refund_ops.importers.staging import Staging

# Takes a step's name and size, and returns what to call as it advances.
Step = Callable[[str, int], Callable[[int], None]]


def check(
    files: Sequence[ShopFile],
    *,
    overwrite: bool = False,
    records: bool = True,
    currency: str | None = None,
) -> Json:
    """What these files alone would load."""
    staging, report = Staging(overwrite=overwrite), Report(files)
    listed: dict[str, Spool] = {name: Spool() for name in LAYOUTS}
    for entry in (entry for file in files for entry in file.entries):
        staging.add(*entry)
    currencies: set[str] = set()
    for joined in map(join, staging.batches()):
        report.add(joined)
        currencies |= {order.currency for order in joined.rows.orders}
        for name, order_id, row in joined.records() if records else ():
            listed[name].add(order_id, row)
    for rows in standalone.batches(files, [currency] if currency else sorted(currencies)):
        for name in standalone.TABLES:
            report.counts[name] += len(getattr(rows, name))
            for record in getattr(rows, name) if records else ():
                listed[name].add("", record.row())
    return report.document(staging.stale) | ({"records": listed} if records else {})


async def load(
    database: Database,
    files: Sequence[ShopFile],
    *,
    overwrite: bool = False,
    currency: str | None = None,
    step: Step = lambda name, size: lambda done: None,
    last: Callable[[], None] = lambda: None,
) -> Json:
    """Load the files, and return the report. `last` is called just before the commit."""
    staging, report, changed = Staging(overwrite=overwrite), Report(files), 0
    # An empty export may have failed, so it must not remove the sample shop.
    if not any(files):
        return report.document(staging.stale) | {"changed": 0, "sample_removed": False}
    async with database.transaction() as db:
        # Sorting a large shop keeps the transaction idle for longer than a worker may.
        await db.execute(f"set local idle_in_transaction_session_timeout = '{TIMEOUT_SECONDS}s'")
        # Holds back other imports, and sandbox refunds of a payment that is about to be replaced.
        await db.execute("lock sandbox.payments in exclusive mode", timeout=TIMEOUT_SECONDS)
        sample_removed = await store.drop_shop(db, SAMPLE_SHOP)
        await store.create_shop(db, MAIN_SHOP)
        await earlier.stage_with(db, staging, files)
        await earlier.store_staged(db, staging)
        replaced, reported, strangers = Spool(), Spool(), 0
        advance = step("Loading", len(staging))
        for sources in staging.batches():
            report.add(joined := join(sources))
            changed += await store.save(db, MAIN_SHOP, joined.rows)
            if joined.strangers:
                changed += await store.save(db, MAIN_SHOP, ShopRows(payments=joined.strangers))
                strangers += len(joined.strangers)
            for row in _reported_rows(sources, joined):
                reported.add("", row)
            replaced.add("", _replaced(sources, joined))
            advance(len(sources))
        await earlier.always_read(db, reported)
        changed += await _delete_replaced(db, replaced)
        currencies = [currency] if currency else await standalone.currencies_of_orders(db, files)
        for rows in standalone.batches(files, currencies):
            changed += await store.save(db, MAIN_SHOP, rows)
        report.counts = Counter(await _counts(db, strangers))
        last()
    return report.document(staging.stale) | {"changed": changed, "sample_removed": sample_removed}


async def _counts(db: Connection, strangers: int) -> dict[str, int]:
    """What `Joined.counts` would give for the whole shop. Every import joins all the `strangers`
    again, because its report lists them."""
    goods = ", ".join(f"coalesce(sum(json_array_length({n}::json)), 0) as {n}" for n in GOODS)
    [row] = await db.fetch(
        f"""select count(*) as orders, {goods},
            (select count(*) - $2 from sandbox.payments where shop = $1) as payments,
            (select count(*) from sandbox.refunds where shop = $1 and intent_id is null) as refunds
        from sandbox.orders where shop = $1""",
        MAIN_SHOP,
        strangers,
        timeout=TIMEOUT_SECONDS,
    )
    return dict(row) | await standalone.counts(db)


def _reported_rows(sources: Sources, joined: Joined) -> Iterator[tuple[Kind, str]]:
    """The rows that the report lists. It names goods without the order that begins their key."""
    listed = {*joined.outranked, *(row["id"] for row in joined.not_joined)}
    for kind in KINDS if listed else ():
        keys = getattr(sources, kind)
        yield from ((kind, key) for key in keys if listed & {key, key.rpartition("\t")[2]})


def _replaced(sources: Sources, joined: Joined) -> tuple[list[str], list[str]]:
    """The payments and refunds that an earlier import may have written, and this one did not."""
    payments = {*sources.payments, *sources.charges}
    payments |= {store.STAND_IN + order_id for order_id in sources.sales}
    sums = {key for key, held in sources.held.items() if not held.refund.intent_id}
    refunds = {*sources.refunds, *(sums & {REFUNDED_SUM + key for key in payments})}
    payments -= {payment.payment_id for payment in joined.rows.payments + joined.strangers}
    refunds -= {refund.refund_id for refund in joined.rows.refunds}
    return list(payments), list(refunds)


async def _delete_replaced(db: Connection, replaced: Spool) -> int:
    """Delete with one statement for each table. Postgres has no statistics for a table that has
    just grown, so a statement for each batch would scan the whole table each time."""
    await db.execute(
        """create temporary table replaced (kind text, id text, primary key (kind, id))
        on commit drop"""
    )
    for payments, refunds in replaced:
        await db.execute(
            """insert into replaced select 'payment', unnest($1::text[])
            union all select 'refund', unnest($2::text[])""",
            payments,
            refunds,
        )
    await db.execute("analyze replaced", timeout=TIMEOUT_SECONDS)
    removed = 0
    for query in (
        """delete from sandbox.payments using replaced
        where shop = $1 and (kind, id) = ('payment', payment_id)""",
        """delete from sandbox.refunds using replaced
        where shop = $1 and (kind, id) = ('refund', refund_id) and intent_id is null""",
    ):
        status = await db.execute(query, MAIN_SHOP, timeout=TIMEOUT_SECONDS)
        removed += int(status.split()[-1])
    return removed


_EXAMPLES = 5


class Report:
    def __init__(self, files: Sequence[ShopFile]) -> None:
        self._files = files
        self.counts: Counter[str] = Counter()
        self._not_joined, self._outranked = Spool(), Spool()
        for row in (row for file in files for row in file.skipped):
            self._not_joined.add("", row)

    def add(self, joined: Joined) -> None:
        self.counts.update(joined.counts())
        for row in joined.not_joined:
            self._not_joined.add(f"{row['kind']}\t{row['id']}\t{row['why']}", row)
        for key in joined.outranked:
            self._outranked.add(key, key)

    def document(self, stale: Spool) -> Json:
        notes = [note for file in self._files for note in file.notes]
        if stale:
            notes.append(
                f"Passed over as older than what is loaded: {_some(stale)}. "
                "If the file is right, give --overwrite."
            )
        if differing := self._outranked:
            notes.append(
                f"An export and a plain row differ; the export counts: {_some(differing)}."
            )
        return {
            "files": [file.summary() for file in self._files],
            "shop": {name: self.counts[name] for name in LAYOUTS},
            "not_joined": self._not_joined,
            "notes": notes,
        }


def json_pieces(value: object, indent: str = "") -> Iterator[str]:
    """As `json.dumps` with an indent of 2, but a spool is never all in memory."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        for place, (key, item) in enumerate(value.items()):
            yield f"{',' if place else '{'}\n{inner}{json.dumps(key)}: "
            yield from json_pieces(item, inner)
        yield f"\n{indent}}}"
    elif isinstance(value, Spool):
        for place, row in enumerate(value):
            yield f"{',' if place else '['}\n{inner}{json.dumps(row)}"
        yield f"\n{indent}]" if value else "[]"
    else:
        yield textwrap.indent(json.dumps(value, indent=2), indent).lstrip()


def _some(keys: Spool) -> str:
    shown, more = ", ".join(islice(keys, _EXAMPLES)), len(keys) - _EXAMPLES
    return f"{shown} and {more:,} more" if more > 0 else shown
