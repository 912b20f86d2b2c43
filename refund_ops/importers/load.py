"""Loading files that have been read, a batch at a time and all in one transaction."""

from collections.abc import Callable, Sequence

from refund_agent.backends import store
from refund_agent.backends.store import MAIN_SHOP, REFUND_COLUMNS, SAMPLE_SHOP, ShopRows
from refund_agent.core.record import Json
from refund_agent.core.shop import REFUNDED_SUM, Payment, Refund
from refund_agent.ledger.database import Connection, Database
from refund_ops.importers.formats import ShopFile
from refund_ops.importers.join import Joined, join
from refund_ops.importers.plain import LAYOUTS
from refund_ops.importers.report import Report
from refund_ops.importers.sources import Sources, UnlistedRefund
from refund_ops.importers.spool import Spool
from refund_ops.importers.staging import BATCH_ROWS, Staging

# Takes a step's name and size, and returns what to call as it advances.
Step = Callable[[str, int], Callable[[int], None]]

_PATIENCE_SECONDS = 3600


def check(files: Sequence[ShopFile], *, overwrite: bool = False, records: bool = True) -> Json:
    """What these files alone would load."""
    staging, report = Staging(overwrite=overwrite), Report(files)
    listed: dict[str, Spool] = {name: Spool() for name in LAYOUTS}
    _add(staging, files)
    for joined in map(join, staging.batches()):
        report.add(joined)
        for name, order_id, row in joined.records() if records else ():
            listed[name].add(order_id, row)
    return report.document(staging.stale) | ({"records": listed} if records else {})


async def load(
    database: Database,
    files: Sequence[ShopFile],
    *,
    overwrite: bool = False,
    step: Step = lambda name, size: lambda done: None,
    last: Callable[[], None] = lambda: None,
) -> Json:
    """`last` is called just before the commit."""
    staging, report, changed = Staging(overwrite=overwrite), Report(files), 0
    if not any(file.entries for file in files):  # a failed export is no reason to drop the sample
        return report.document(staging.stale) | {"changed": 0, "sample_removed": False}
    async with database.transaction() as db:
        # Sorting a large shop keeps the transaction idle for longer than a worker may.
        await db.execute(f"set local idle_in_transaction_session_timeout = '{_PATIENCE_SECONDS}s'")
        # Holds back other imports, and sandbox refunds of a payment that is about to be replaced.
        await db.execute("lock sandbox.payments in exclusive mode", timeout=_PATIENCE_SECONDS)
        sample_removed = await store.drop_shop(db, SAMPLE_SHOP)
        await store.create_shop(db, MAIN_SHOP)
        await _recall(db, staging)
        _add(staging, files)
        await _remember(db, staging)
        replaced, advance = Spool(), step("Loading", len(staging))
        for sources in staging.batches():
            report.add(joined := join(sources))
            changed += await store.save(db, MAIN_SHOP, joined.rows)
            if joined.strangers:
                changed += await store.save(db, MAIN_SHOP, ShopRows(payments=joined.strangers))
            replaced.add("", _replaced(sources, joined))
            advance(len(sources))
        changed += await _remove(db, replaced)
        last()
    return report.document(staging.stale) | {"changed": changed, "sample_removed": sample_removed}


def _add(staging: Staging, files: Sequence[ShopFile]) -> None:
    for file in files:
        for kind, key, body in file.entries:
            staging.add(kind, key, body)


async def _recall(db: Connection, staging: Staging) -> None:
    """The rows of earlier imports, and the sandbox's refunds that no file lists."""
    query = "select kind, id, body from sandbox.imported where shop = $1"
    async for kind, key, body in db.cursor(
        query, MAIN_SHOP, prefetch=BATCH_ROWS, timeout=_PATIENCE_SECONDS
    ):
        staging.recall(kind, key, body)
    query = f"""select {REFUND_COLUMNS}, payment from sandbox.refunds join (
            select shop, payment_id, to_json(p)::text as payment from sandbox.payments p
        ) as payments using (shop, payment_id)
        where shop = $1 and (intent_id is not null or refund_id = $2 || payment_id)
        order by created_at, refund_id"""
    async for row in db.cursor(
        query, MAIN_SHOP, REFUNDED_SUM, prefetch=BATCH_ROWS, timeout=_PATIENCE_SECONDS
    ):
        payment = Payment.model_validate_json(row["payment"])
        held = UnlistedRefund(payment=payment, refund=Refund.model_validate(dict(row)))
        staging.recall("held", row["refund_id"], held.model_dump_json())


async def _remember(db: Connection, staging: Staging) -> None:
    for rows in staging.new_rows():
        await db.execute(
            """insert into sandbox.imported
            select $1, * from unnest($2::text[], $3::text[], $4::text[])
            on conflict (shop, kind, id) do update set body = excluded.body""",
            MAIN_SHOP,
            *zip(*rows, strict=True),
        )


def _replaced(sources: Sources, joined: Joined) -> tuple[list[str], list[str]]:
    """The payments and refunds that an earlier import may have written, and this one did not."""
    payments = {*sources.payments, *sources.charges}
    payments |= {store.STAND_IN + order_id for order_id in sources.sales}
    sums = {key for key, held in sources.held.items() if not held.refund.intent_id}
    refunds = {*sources.refunds, *(sums & {REFUNDED_SUM + key for key in payments})}
    payments -= {payment.payment_id for payment in joined.rows.payments + joined.strangers}
    refunds -= {refund.refund_id for refund in joined.rows.refunds}
    return list(payments), list(refunds)


async def _remove(db: Connection, replaced: Spool) -> int:
    """In one statement a table: for a table that has just grown, Postgres has no statistics, and
    would read all of it for each batch."""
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
    await db.execute("analyze replaced", timeout=_PATIENCE_SECONDS)
    removed = 0
    for query in (
        """delete from sandbox.payments using replaced
        where shop = $1 and (kind, id) = ('payment', payment_id)""",
        """delete from sandbox.refunds using replaced
        where shop = $1 and (kind, id) = ('refund', refund_id) and intent_id is null""",
    ):
        status = await db.execute(query, MAIN_SHOP, timeout=_PATIENCE_SECONDS)
        removed += int(status.split()[-1])
    return removed
