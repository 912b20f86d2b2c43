"""Temporary storage on disk, so that memory does not grow with the size of a file."""

import json
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from refund_agent.core.errors import SetupError

_CACHE_KB = 2_000


def scratch_database(owner: object, schema: str) -> sqlite3.Connection:
    """SQLite makes its file only when the cache is full, and unlinks it at once."""
    db = sqlite3.connect("", check_same_thread=False)  # any thread may collect the owner
    db.executescript(
        f"""pragma temp_store = file; pragma journal_mode = off; pragma cache_size = -{_CACHE_KB};
        {schema}"""
    )
    weakref.finalize(owner, db.close)
    return db


@contextmanager
def room_to_work() -> Iterator[None]:
    """Turn a full disk or exhausted memory into an error that names the cause and the fix."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise SetupError(
            f"The import could not write its temporary files ({error}). Free some space, or set "
            "TMPDIR to a folder that has it. Nothing was loaded."
        ) from None
    except MemoryError:
        raise SetupError(
            "The import ran out of memory. Check that the file has line ends, or split it. "
            "Nothing was loaded."
        ) from None


class Spool:
    """JSON values, read back in the order of their keys, and within a key as they were added."""

    def __init__(self) -> None:
        self._db = scratch_database(self, "create table spool (key text, value text)")
        self._count = 0

    def add(self, key: str, value: Any) -> None:
        self._db.execute("insert into spool values (?, ?)", (key, json.dumps(value)))
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return (json.loads(value) for _, value in self._rows())

    def groups(self) -> Iterator[list[Any]]:
        for _, rows in groupby(self._rows(), key=lambda row: row[0]):
            yield [json.loads(value) for _, value in rows]

    def key_with_two_values(self) -> str | None:
        query = "select key from spool group by key having min(value) <> max(value) limit 1"
        return next((key for (key,) in self._db.execute(query).fetchall()), None)

    def _rows(self) -> Iterator[tuple[str, str]]:
        return self._db.execute("select key, value from spool order by key, rowid")
