"""What `import` shows."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import Any

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
)

from refund_agent.core.record import Json
from refund_ops.importers.lacks import lacks_of
from refund_ops.importers.load import json_pieces
from refund_ops.screens import err, one_line, say

MAX_LISTED = 20
_LABEL_WIDTH = 40


class Bars(Progress):
    """On standard error, and only on a terminal."""

    def __init__(self) -> None:
        label = TextColumn("{task.description}", markup=False)
        columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        super().__init__(*columns, console=err, transient=True, disable=not err.is_terminal)

    def over(self, items: Iterable[Any], what: str) -> Iterable[Any]:
        return self.track(items, description=one_line(what, _LABEL_WIDTH).plain)

    def step(self, what: str, size: int) -> Callable[[int], None]:
        return partial(self.advance, self.add_task(what, total=size))


def print_report(report: Json) -> None:
    sys.stdout.writelines(json_pieces(report))
    print()


def show_import(report: Json) -> None:
    for file in report["files"]:
        say(f"{file['file']} ({file['format']}): {_counts(file)}")
    for note in report["notes"]:
        say(note, "yellow")
    if left := report["not_joined"]:
        say(f"Not joined, so the agent does not see them: {len(left):,}", "yellow")
        for row in islice(left, MAX_LISTED):
            say(f"  {row['kind']} {row['id']}: {row['why']}")
        if len(left) > MAX_LISTED:
            say(f"  and {len(left) - MAX_LISTED:,} more, which --json lists")
        if "changed" in report:
            say("A row is kept, and joins when what it names is loaded.")
    if lacks := lacks_of(report["shop"]):
        say("These records have:", "yellow")
        for lack in lacks:
            say(f"  {lack}")
        say("Plain CSV files can add what an export leaves out.")
    if "changed" not in report:
        return say(f"Nothing was loaded. These files alone give {_counts(report['shop'])}.", "bold")
    if report["sample_removed"]:
        say("The sample orders were removed.")
    changed = (
        f"Records changed: {report['changed']:,}." if report["changed"] else "No record changed."
    )
    holds = f" The shop has {_counts(report['shop'])}." if any(report["shop"].values()) else ""
    return say(changed + holds, "bold")


def _counts(found: Json) -> str:
    names = ("order", "payment", "refund", "line", "shipment", "return", "customer", "variant")
    counts = {name: found[f"{name}s"] for name in names}
    words = [
        f"{count:,} {name}{'s' if count > 1 else ''}" for name, count in counts.items() if count
    ]
    return ", ".join(words) or "no records"
