"""The rows that earlier imports stored: staging those that matter to new files, and adding to them.

Rows affect each other only if they are linked, by naming the same order, payment or refund. So an
import stages its own rows and all that are linked to those, and leaves the rest of the shop alone.

Each query looks up one key at a time (`lateral`, with `offset 0` to keep it so). Postgres has no
statistics for a table that has just grown, and would otherwise scan the shop for every batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from refund_agent.backends.store import MAIN_SHOP, REFUND_COLUMNS, STAND_IN
from refund_agent.core.shop import REFUNDED_SUM, Payment, Refund
from refund_agent.ledger.database import Connection
from refund_ops.importers.formats import ShopFile
from refund_ops.importers.sources import UnlistedRefund
from refund_ops.importers.spool import Spool
from refund_ops.importers.staging import BATCH_ROWS, Staging

T = TypeVar("T")
TIMEOUT_SECONDS = 3600

_STORED_ROW = """lateral (
    select body from sandbox.imported where shop = $1 and kind = wanted.kind and id = wanted.id
    offset 0) as stored"""
_ROWS_BY_ID = f"""select kind, id, body
    from unnest($2::text[], $3::text[]) as wanted (kind, id), {_STORED_ROW}"""
_ROWS_BY_NAME = f"""select kind, id, body from (
        select distinct kind, id from unnest($2::text[]) as given (name), lateral (
            select kind, id from sandbox.imported_links where shop = $1 and name = given.name
            offset 0) as linked
    ) as wanted, {_STORED_ROW}"""
# The sandbox's refunds that no file lists. $2 holds names, and $3 the order ids among them.
_UNLISTED_REFUNDS = f"""with named (payment_id) as (
        select unnest($2::text[])
        union select payment_id from unnest($3::text[]) as given (id), lateral (
            select payment_id from sandbox.payments where shop = $1 and order_id = given.id
            offset 0) as of_order
        union select payment_id from unnest($2::text[]) as given (id), lateral (
            select payment_id from sandbox.refunds where shop = $1 and refund_id = given.id
            offset 0) as of_refund)
    select refund.*, payment from named, lateral (
        select {REFUND_COLUMNS} from sandbox.refunds
        where shop = $1 and payment_id = named.payment_id
            and (intent_id is not null or refund_id = $4 || payment_id)
        offset 0) as refund, lateral (
        select to_json(payments)::text as payment from sandbox.payments
        where shop = $1 and payment_id = refund.payment_id offset 0) as paid"""


async def stage_with(db: Connection, staging: Staging, files: Sequence[ShopFile]) -> None:
    """Stage the files' rows, and every stored row that has to be joined again."""
    query = """update sandbox.imported set always_read = false where shop = $1 and always_read
        returning kind, id, body"""
    async for row in db.cursor(query, MAIN_SHOP, prefetch=BATCH_ROWS, timeout=TIMEOUT_SECONDS):
        staging.recall(*row)
    for entries in _batches(entry for file in files for entry in file.entries):
        kinds, keys, _ = zip(*entries, strict=True)
        for row in await db.fetch(_ROWS_BY_ID, MAIN_SHOP, kinds, keys):
            staging.recall(*row)
        for entry in entries:
            staging.add(*entry)
    for names in staging.names_to_follow():
        async for row in db.cursor(_ROWS_BY_NAME, MAIN_SHOP, names, prefetch=BATCH_ROWS):
            staging.recall(*row)
        await _stage_unlisted_refunds(db, staging, names)


async def _stage_unlisted_refunds(db: Connection, staging: Staging, names: list[str]) -> None:
    order_ids = [name.removeprefix(STAND_IN) for name in names if name.startswith(STAND_IN)]
    for row in await db.fetch(_UNLISTED_REFUNDS, MAIN_SHOP, names, order_ids, REFUNDED_SUM):
        payment = Payment.model_validate_json(row["payment"])
        held = UnlistedRefund(payment=payment, refund=Refund.model_validate(dict(row)))
        staging.recall("held", row["refund_id"], held.model_dump_json())


async def store_staged(db: Connection, staging: Staging) -> None:
    await _write(
        db,
        """insert into sandbox.imported (shop, kind, id, body, always_read)
        select $1, *, false from unnest($2::text[], $3::text[], $4::text[])
        on conflict (shop, kind, id) do update set body = excluded.body""",
        staging.new_rows(),
    )
    await _write(
        db,
        """insert into sandbox.imported_links (shop, name, kind, id)
        select $1, * from unnest($2::text[], $3::text[], $4::text[]) on conflict do nothing""",
        staging.mentions(),
    )


async def always_read(db: Connection, kinds_and_ids: Spool) -> None:
    """Have the next import read these rows, whatever its files hold."""
    await _write(
        db,
        """update sandbox.imported set always_read = true where ctid = any(array(
            select (select ctid from sandbox.imported
                where shop = $1 and kind = wanted.kind and id = wanted.id)
            from unnest($2::text[], $3::text[]) as wanted (kind, id)))""",
        kinds_and_ids,
    )


async def _write(db: Connection, query: str, rows: Iterable[Sequence[Any]]) -> None:
    """The query takes the shop, and then an array for each column."""
    for batch in _batches(rows):
        await db.execute(query, MAIN_SHOP, *zip(*batch, strict=True))


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, BATCH_ROWS)), [])
