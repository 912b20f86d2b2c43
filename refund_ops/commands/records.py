"""The shop's records."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_agent.core.money import to_major
from refund_ops.commands.common import AsJson, at_desk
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
            help="Shopify orders, Stripe payments, or a shop file: CSV, xlsx or JSON.",
        ),
    ],
    check: Check = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Take export rows even if they look older.")
    ] = False,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    as_json: AsJson = False,
) -> None:
    """Load or update the shop's orders, payments, refunds, lines, shipments and returns."""
    on_ctrl_c("Stopped. Nothing was loaded.")
    from refund_ops.importers import load
    from refund_ops.importers.formats import read_file
    from refund_ops.importers.screen import Bars, print_report, show_import
    from refund_ops.importers.spool import room_to_work

    spelling = spelling_of(decimal, date_order, timezone)
    with room_to_work(), Bars() as bars:
        files = [read_file(path, spelling, bars.over) for path in paths]

    def committing() -> None:
        on_ctrl_c("Stopped. All or nothing was loaded; it is safe to import again.", waits=True)

    async def work(desk: "Desk") -> "Json":
        with Bars() as bars:
            report = await load.load(
                desk.ledger.database, files, overwrite=overwrite, step=bars.step, last=committing
            )
        on_ctrl_c("Stopped, but the import had finished. Everything was loaded.")
        if "REFUND_AGENT_ORDERS_URL" in desk.settings.as_environment():
            report["notes"].append("Runs read REFUND_AGENT_ORDERS_URL instead, while it is set.")
        return report

    with room_to_work():
        if check:
            report = load.check(files, overwrite=overwrite, records=as_json)
        else:
            report = at_desk(work, may_create=True)
    return print_report(report) if as_json else show_import(report)


@app.command(rich_help_panel=PANEL)
def order(order_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Print an order's records as the backends hold them now, what it is owed, and any doubts."""
    from refund_agent.books.views import line_rows
    from refund_ops.screens import print_json
    from refund_ops.screens.books import show_books

    books = at_desk(lambda desk: desk.books(order_id))
    if not as_json:
        return show_books(books)
    owed = {reason: to_major(n, books.records.order.currency) for reason, n in books.owed.items()}
    doubts = [doubt.row() for doubt in books.doubts]
    lines = [line.as_json() for line in line_rows(books)]
    return print_json(books.records.rows() | {"lines": lines, "owed": owed, "doubts": doubts})
