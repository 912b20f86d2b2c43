"""Running a file of tickets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refund_agent.core.errors import BadInput
from refund_ops.commands.common import AsJson, answer, running_settings
from refund_ops.commands.records import Check, DateOrder, DecimalMark, Timezone, spelling_of
from refund_ops.commands.runs import PANEL, DeciderName, Profile, Rung

if TYPE_CHECKING:
    from refund_agent.agent.run_document import RunDocument
    from refund_agent.core.record import Json
    from refund_ops.batch.forecast import Forecast
    from refund_ops.batch.running import Plan
    from refund_ops.batch.tickets import Ticket

app = typer.Typer()
COLUMNS = "Columns"
MAX_CONCURRENCY = 64


@app.command(rich_help_panel=PANEL)
def batch(
    file: Annotated[Path, typer.Argument(help="Tickets, as CSV or JSON Lines.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Reserve and send nothing.")] = False,
    trial: Annotated[str, typer.Option(help="A new name makes a dry run start afresh.")] = "",
    out: Annotated[Path | None, typer.Option(help="The results CSV; else beside FILE.")] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=MAX_CONCURRENCY, help="How many run at once.")
    ] = 4,
    check: Check = False,
    profile: Profile = "refund",
    rung: Rung = None,
    decider: DeciderName = None,
    id_column: Annotated[
        str, typer.Option(help="The ticket's id.", rich_help_panel=COLUMNS)
    ] = "request_id",
    customer_column: Annotated[
        str, typer.Option(help="Who wrote it.", rich_help_panel=COLUMNS)
    ] = "customer_id",
    text_column: Annotated[
        str, typer.Option(help="What they wrote.", rich_help_panel=COLUMNS)
    ] = "text",
    subject_column: Annotated[
        str | None, typer.Option(help="The mail's subject; else subject.", rich_help_panel=COLUMNS)
    ] = None,
    received_column: Annotated[
        str | None, typer.Option(help="When it came; else received_at.", rich_help_panel=COLUMNS)
    ] = None,
    refunded_column: Annotated[
        str | None,
        typer.Option(help="What staff refunded; else staff_refunded.", rich_help_panel=COLUMNS),
    ] = None,
    lower_case_customers: Annotated[
        bool,
        typer.Option(
            "--lower-case-customers", help="For ids that are not emails.", rich_help_panel=COLUMNS
        ),
    ] = False,
    decimal: DecimalMark = None,
    date_order: DateOrder = None,
    timezone: Timezone = None,
    as_json: AsJson = False,
) -> None:
    """Run a file of tickets. Given again, it resumes."""
    from refund_ops.batch.tickets import Columns, read_tickets
    from refund_ops.screens import print_json, warn

    if not dry_run and not check and (trial or received_column or refunded_column):
        raise BadInput("--trial, --received-column and --refunded-column need --dry-run.")
    columns = Columns(
        id_column, customer_column, text_column, received_column, refunded_column, subject_column
    )
    spelling = spelling_of(decimal, date_order, timezone)
    tickets, notes = read_tickets(file, columns, spelling, lower_case=lower_case_customers)
    for note in notes:
        warn(note)
    if check:
        read = [ticket.model_dump(mode="json", exclude={"place"}) for ticket in tickets]
        return answer(as_json, read, f"Tickets that can be run: {len(read):,}. None was started.")

    from refund_ops.batch.results import show_batch
    from refund_ops.batch.running import Plan

    out = out or file.with_name(f"{file.stem}.{'dry-run' if dry_run else 'results'}.csv")
    summary = _run(Plan(profile, rung, decider, dry_run, trial, concurrency), tickets, file, out)
    return print_json(summary | {"notes": notes}) if as_json else show_batch(summary)


def _run(plan: "Plan", tickets: "list[Ticket]", source: Path, out: Path) -> "Json":
    import asyncio
    from functools import cache

    from refund_ops.batch import results, running
    from refund_ops.desk import open_desk
    from refund_ops.importers.screen import Bars
    from refund_ops.screens import warn

    results.check_destination(out, source)
    settings = running_settings(needs_worker=True, may_create=True)
    rows = {ticket.request_id: results.not_reached(ticket) for ticket in tickets}

    async def work() -> int:
        # Every waiting run gives the same warning, so the cache prints each warning once.
        async with open_desk(settings, cache(warn)) as desk:
            started = await running.started_runs(desk, plan, tickets)
            # Keep the earlier results, in case this batch stops before it reaches those tickets.
            rows.update(results.earlier_rows(out, started))
            with Bars() as bars:
                advance = bars.step("Tickets", len(tickets))

                def done(ticket: "Ticket", run: "RunDocument", forecast: "Forecast | None") -> None:
                    rows[ticket.request_id] = results.result_of(ticket, run, forecast)
                    advance(1)

                try:
                    await running.run_tickets(desk, plan, tickets, done)
                except BaseException:
                    warn("Stopped. Runs that began go on; the same command resumes the rest.")
                    raise
                finally:
                    results.write_results(out, list(rows.values()), plan.dry_run)
            return len(started)

    more = {"started_earlier": asyncio.run(work()), "results_file": str(out)}
    found = list(rows.values())
    return results.summary_of(found, plan.dry_run) | more | {"results": found}
