"""For finance and privacy."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refund_agent.core.errors import BadInput
from refund_ops.commands.common import AsJson, answer, at_desk

if TYPE_CHECKING:
    from refund_agent.core.record import Json
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Records"


@app.command(rich_help_panel=PANEL)
def export(
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="By default, standard output.")
    ] = None,
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="In UTC.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one CSV row for each refund decision, and each action."""
    from refund_ops.export import COLUMNS, decisions
    from refund_ops.screens import print_json
    from refund_ops.spreadsheets import write_csv

    async def work(desk: "Desk") -> "list[Json]":
        return [row async for row in decisions(desk.ledger, since)]

    rows = at_desk(work)
    if not out:
        return print_json(rows) if as_json else write_csv(sys.stdout, COLUMNS, rows)
    try:
        # The byte-order mark is how Excel knows UTF-8.
        with out.open("w", newline="", encoding="utf-8-sig") as file:
            write_csv(file, COLUMNS, rows)
    except OSError as error:
        raise BadInput(f"{out} cannot be written: {error.strerror}.") from None
    return answer(
        as_json, {"file": str(out), "rows": len(rows)}, f"Wrote {len(rows):,} rows to {out}."
    )


@app.command(rich_help_panel=PANEL)
def erase(
    customer: Annotated[str, typer.Option(help="The customer's id.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, on a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove a customer's text and closed histories for good. The money record stays."""
    from refund_agent.core.runs import Person
    from refund_ops.desk import checked
    from refund_ops.erase import erase_customer

    customer = checked(Person, name=customer).name
    if sys.stdin.isatty() and not yes:
        typer.confirm(f"Erase all that {customer} wrote, for good?", err=True, abort=True)
    done = at_desk(lambda desk: erase_customer(desk, customer))
    lines = [
        f"Runs erased: {len(done['erased_runs'])}. Temporal deletes their histories within minutes."
    ]
    if not (done["erased_runs"] or done["open_runs"]):
        lines = [f"The ledger has no run of {customer}. Check the id."]
    if orders := done["erased_orders"]:
        lines.append(f"Orders whose notes are erased: {len(orders)}.")
    lines += [
        f"{run_id} is still open. Cancel it or let it end, then erase again."
        for run_id in done["open_runs"]
    ]
    lines += [
        f"Case {case['case_id']} is closed, as its ticket is gone." for case in done["closed_cases"]
    ]
    answer(as_json, done, "\n".join(lines))
