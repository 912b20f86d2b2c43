"""All the rows of an import, on disk, handed out in batches that can be joined alone."""

from collections.abc import Callable, Iterator
from typing import Any

from refund_agent.backends.store import STAND_IN
from refund_agent.core.shop import REFUNDED_SUM, Order, Payment, Refund
from refund_ops.importers.join import plausibly_paid_by
from refund_ops.importers.sources import KINDS, Charge, Kind, Sale, Sources, UnlistedRefund, updated
from refund_ops.importers.spool import Spool, scratch_database

BATCH_ROWS = 1_000  # a batch also takes every row that is linked to one of these

_SCHEMA = """
create table rows (
    n integer primary key, kind text, id text, body text, is_new integer, unique (kind, id)
);
create table links (n integer, name text, primary key (n, name)) without rowid;
create table mentions (name text, kind text, id text, primary key (name, kind, id)) without rowid;
create table names (n integer primary key, name text unique);
"""
# A cross join fixes the order of SQLite's loops, so that every step is a look-up in an index.
_LINKED_ROWS = """
with recursive reached (name) as (
    select name from rows cross join links using (n) where n > ? and n <= ?
    union
    select other.name from reached
    cross join links as same using (name) cross join links as other on other.n = same.n
)
select n, kind, id, body from rows
where n in (select n from reached cross join links using (name)) order by n
"""


class Staging:
    def __init__(self, *, overwrite: bool = False) -> None:
        self._db = scratch_database(self, _SCHEMA)
        self._overwrite = overwrite
        self.stale = Spool()  # the ids of rows that were passed over as older

    def __len__(self) -> int:
        return int(self._db.execute("select coalesce(max(n), 0) from rows").fetchone()[0])

    def recall(self, kind: Kind, key: str, body: str) -> None:
        """Stage a row that an earlier import stored, unless it is staged already."""
        query = "insert or ignore into rows values (null, ?, ?, ?, 0)"
        if self._db.execute(query, (kind, key, body)).rowcount:
            self._note_mentions(kind, key, body)

    def add(self, kind: Kind, key: str, body: str) -> None:
        """Update the row that has this id. Only `overwrite` lets an older row replace it."""
        if (loaded := self._body(kind, key)) and loaded != body:
            earlier, row = map(KINDS[kind].model_validate_json, (loaded, body))
            if not self._overwrite:
                row, is_older = updated(kind, earlier, row)
                if is_older:
                    self.stale.add(key, key.replace("\t", " "))
            elif isinstance(row, Sale) and isinstance(earlier, Sale):
                row = row.with_lines_of(earlier)
            body = row.model_dump_json()
        self._db.execute(
            """insert into rows values (null, ?, ?, ?, 1) on conflict (kind, id)
            do update set body = excluded.body, is_new = 1 where body <> excluded.body""",
            (kind, key, body),
        )
        if body != loaded:
            self._note_mentions(kind, key, body)

    def _note_mentions(self, kind: Kind, key: str, body: str) -> None:
        for name in _link_names(kind, key, body, _orders_mentioned):
            self._db.execute("insert or ignore into mentions values (?, ?, ?)", (name, kind, key))
            self._db.execute("insert or ignore into names values (null, ?)", (name,))

    def names_to_follow(self) -> Iterator[list[str]]:
        """Each name that a staged row mentions, once. Rows that are staged meanwhile count too."""
        query, last = "select n, name from names where n > ? order by n limit ?", 0
        while rows := self._db.execute(query, (last, BATCH_ROWS)).fetchall():
            last = rows[-1][0]
            yield [name for _, name in rows]

    def mentions(self) -> Iterator[tuple[str, Kind, str]]:
        """Each name, with the kind and id of a file's row that mentions it."""
        return self._db.execute("select name, kind, id from mentions where kind <> 'held'")

    def new_rows(self) -> Iterator[tuple[Kind, str, str]]:
        return self._db.execute("select kind, id, body from rows where is_new")

    def batches(self) -> Iterator[Sources]:
        """Every row once, in the same batch as all the rows that share its order, payment or
        refund."""
        self._db.executemany("insert or ignore into links values (?, ?)", self._links())
        self._db.execute("create index links_by_name on links (name)")
        for start in range(0, len(self), BATCH_ROWS):
            rows = self._db.execute(_LINKED_ROWS, (start, start + BATCH_ROWS)).fetchall()
            self._db.executemany("delete from rows where n = ?", [row[:1] for row in rows])
            sources = Sources()
            for _, kind, key, body in rows:
                getattr(sources, kind)[key] = KINDS[kind].model_validate_json(body)
            oldest_first = sorted(
                sources.held.items(), key=lambda one: (one[1].refund.created_at, one[0])
            )
            sources.held = dict(oldest_first)
            if rows:
                yield sources

    def _body(self, kind: Kind, key: str) -> str | None:
        query = "select body from rows where kind = ? and id = ?"
        found = self._db.execute(query, (kind, key)).fetchone()
        return found[0] if found else None

    def _find(self, kind: Kind, key: str) -> Any:
        body = self._body(kind, key)
        return body and KINDS[kind].model_validate_json(body)

    def _links(self) -> Iterator[tuple[int, str]]:
        for n, kind, key, body in self._db.execute("select n, kind, id, body from rows"):
            yield from ((n, name) for name in _link_names(kind, key, body, self._orders_of))

    def _orders_of(self, charge: Charge) -> list[str]:
        """Only the orders that the charge could join. Otherwise a year that appears in every
        description would link all the charges into one batch."""
        if charge.named_orders:
            return charge.named_orders if len(charge.named_orders) == 1 else []
        orders = filter(None, map(self._order_called, charge.other_numbers))
        return [order.order_id for order in orders if plausibly_paid_by(order, charge)]

    def _order_called(self, order_id: str) -> Order | None:
        sale: Sale | None = self._find("sales", order_id)
        return sale.order if sale else self._find("orders", order_id)


def _link_names(
    kind: Kind, key: str, body: str, orders_of: Callable[[Charge], list[str]]
) -> list[str]:
    """The ids that `join` may look up for this row. A needless id only enlarges a batch."""

    def names_in(row: Any) -> list[str]:
        if isinstance(row, UnlistedRefund):
            return [*names_in(row.payment), *names_in(row.refund)]
        if isinstance(row, Refund):
            return [row.payment_id, row.refund_id.removeprefix(REFUNDED_SUM)]
        if isinstance(row, Payment):
            return [row.payment_id, _link_to_order(row.order_id)]
        if isinstance(row, Charge):
            payments = filter(None, (row.payment.payment_id, row.payment_intent))
            return [*payments, *map(_link_to_order, orders_of(row))]
        return [_link_to_order(row.order_id)]

    if kind in ("orders", "sales"):
        return [_link_to_order(key)]
    return names_in(KINDS[kind].model_validate_json(body))


def _orders_mentioned(charge: Charge) -> list[str]:
    """Every order that the charge could join, whichever orders a later import brings."""
    return charge.named_orders or charge.other_numbers


def _link_to_order(order_id: str) -> str:
    """An order's link name is its stand-in's id, so a row that names either is linked to both."""
    return STAND_IN + order_id
