"""The shop's records: importing them, reading an order, exporting and erasing."""

import re
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_agent.core.errors import BadInput
from refund_agent.core.money import to_major
from refund_ops.commands.common import AsJson, answer, at_desk
from refund_ops.commands.ctrl_c import on_ctrl_c

if TYPE_CHECKING:
    from refund_agent.core.record import Json
    from refund_ops.desk import Desk
    from refund_ops.importers.rows import Spelling

app = typer.Typer()
PANEL = "Records"
SPELLING = "Amounts and dates"

DecimalMark = Annotated[
    Literal["point", "comma"] | None,
    typer.Option(help="The decimal mark, if 1,234 leaves it open.", rich_help_panel=SPELLING),
]
DateOrder = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    typer.Option(help="How to read 01/02/2026.", rich_help_panel=SPELLING),
]
Timezone = Annotated[
    str | None,
    typer.Option(help="For times that give none, as Asia/Kolkata.", rich_help_panel=SPELLING),
]
Check = Annotated[bool, typer.Option("--check", help="Only read, and say what is there.")]


def spelling_of(decimal: str | None, date_order: str | None, timezone: str | None) -> "Spelling":
    from refund_ops.importers.dates import zone_named
    from refund_ops.importers.rows import Spelling

    return Spelling(decimal, date_order, zone_named(timezone) if timezone else None)


@app.command("import", rich_help_panel=PANEL)
def import_files(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE…",
            help="Shopify orders or products, Stripe payments, or a shop file: CSV, xlsx or JSON.",
        ),
    ],
    check: Check = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Take export rows even if they look older.")
    ] = False,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    currency: Annotated[
        str | None,
        typer.Option(
            help="Of Shopify's products export. By default the orders'.", rich_help_panel=SPELLING
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Load or update the shop's orders with their money and goods, its customers and catalogue."""
    on_ctrl_c("Stopped. Nothing was loaded.")
    from refund_ops.importers import load
    from refund_ops.importers.formats import read_file
    from refund_ops.importers.screen import Bars, print_report, show_import
    from refund_ops.importers.spool import room_to_work

    spelling = spelling_of(decimal, date_order, timezone)
    if (currency := currency and currency.strip().upper()) and not re.fullmatch(
        "[A-Z]{3}", currency
    ):
        raise BadInput("--currency is a three-letter code, such as USD.")
    with room_to_work(), Bars() as bars:
        files = [read_file(path, spelling, bars.over) for path in paths]

    def committing() -> None:
        on_ctrl_c("Stopped. All or nothing was loaded; it is safe to import again.", waits=True)

    async def work(desk: "Desk") -> "Json":
        with Bars() as bars:
            report = await load.load(
                desk.ledger.database,
                files,
                overwrite=overwrite,
                currency=currency,
                step=bars.step,
                last=committing,
            )
        on_ctrl_c("Stopped, but the import had finished. Everything was loaded.")
        if "REFUND_AGENT_ORDERS_URL" in desk.settings.as_environment():
            report["notes"].append("Runs read REFUND_AGENT_ORDERS_URL instead, while it is set.")
        return report

    with room_to_work():
        if check:
            report = load.check(files, overwrite=overwrite, records=as_json, currency=currency)
        else:
            report = at_desk(work, may_create=True)
    return print_report(report) if as_json else show_import(report)


@app.command(rich_help_panel=PANEL)
def order(order_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Print an order's records as the backends hold them now, what it is owed, and any doubts."""
    from refund_agent.books.views import books_view, line_rows
    from refund_ops.screens import print_json
    from refund_ops.screens.books import show_books

    books = at_desk(lambda desk: desk.books(order_id))
    if not as_json:
        return show_books(books)
    owed = {reason: to_major(n, books.records.order.currency) for reason, n in books.owed.items()}
    doubts = [doubt.row() for doubt in books.doubts]
    rows, view = books.records.rows(), books_view(books)
    rows["lines"] = [{"variant_id": None, "removed": 0} | one.as_json() for one in line_rows(books)]
    rows["resends"] = [resend.model_dump() for resend in view.resends]
    rows["balance_due"] = to_major(books.balance_due, view.currency)
    return print_json(rows | {"owed": owed, "doubts": doubts})


@app.command(rich_help_panel=PANEL)
def export(
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="By default, standard output.")
    ] = None,
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="In UTC.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write one CSV row for each refund decision, and each action."""
    from refund_ops.compliance import COLUMNS, decisions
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
    from refund_ops.compliance import erase_customer
    from refund_ops.desk import checked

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
        lines.append(f"Orders whose notes and addresses are erased: {len(orders)}.")
    lines += [
        f"{run_id} is still open. Cancel it or let it end, then erase again."
        for run_id in done["open_runs"]
    ]
    lines += [
        f"Case {case['case_id']} is closed, as its ticket is gone." for case in done["closed_cases"]
    ]
    answer(as_json, done, "\n".join(lines))
