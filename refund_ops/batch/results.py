"""A batch's results: what the agent did or would do for each ticket, compared with staff."""

import csv
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import get_args

from refund_agent.agent.run_document import RunDocument
from refund_agent.core.documents import Refund
from refund_agent.core.effects import ACCEPTED, HOLDS_MONEY, State
from refund_agent.core.errors import BadInput
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.shop import REFUNDED_SUM
from refund_ops.batch.forecast import Forecast
from refund_ops.batch.tickets import Ticket
from refund_ops.importers.screen import MAX_LISTED
from refund_ops.screens import out, say, table
from refund_ops.spreadsheets import write_csv

DISAGREEMENTS = ("agent_more", "agent_less")
_RUN_COLUMNS = [
    "request_id",
    "customer_id",
    "run_id",
    "state",
    "status",
    "action_taken",
    "order_ids",
]
_MONEY_COLUMNS = {  # keyed by whether the batch is a dry run
    False: ["refunded", "pending", "currency"],
    True: ["would_refund", "currency", "needs_approval", "forecast"],
}
_COMPARISON_COLUMNS = ["staff_refunded", "already_refunded", "comparison"]
_DETAIL_COLUMNS = ["policy", "statement", "customer_message", "ready_to_send", "estimated_cost_usd"]
# A run with one of these statuses says nothing about what policy would do.
CUT_SHORT = ("failed", "timed_out", "budget_exhausted", "cancelled")
# If staff refunded nothing and the agent made no decision, the two do not "agree".
_UNDECIDED = {"hand_over": "handed_over", "ask_customer": "not_compared"}


def not_reached(ticket: Ticket) -> Json:
    names = {"request_id": ticket.request_id, "customer_id": ticket.customer_id}
    return names | {"state": "not_reached"}


def result_of(ticket: Ticket, run: RunDocument, forecast: Forecast | None) -> Json:
    refunds, reads = run.refunds, _refund_reads(run)
    currencies = sorted(
        {refund.currency for refund in refunds} or {read["currency"] for read in reads}
    )
    order_ids = [read["order_id"] for read in reads] + [refund.order_id for refund in refunds]
    columns = [*_RUN_COLUMNS, *_DETAIL_COLUMNS]
    result: Json = dict.fromkeys(columns) | run.model_dump(mode="json", include=set(columns))
    result |= {
        "request_id": ticket.request_id,
        "order_ids": " ".join(dict.fromkeys(order_ids)),
        "currency": " ".join(currencies),
        "policy": " ".join(dict.fromkeys(refund.verdict for refund in refunds)),
    }
    if not run.dry_run:
        pending = _sum(refunds, HOLDS_MONEY - ACCEPTED, currencies)
        return result | {"refunded": _sum(refunds, ACCEPTED, currencies), "pending": pending}
    drafts = [refund for refund in refunds if refund.state == State.DRAFT]
    result["would_refund"] = _sum(drafts, {State.DRAFT}, currencies)
    result["needs_approval"] = any(draft.needs_approval for draft in drafts)
    result["forecast"] = forecast
    if ticket.staff_refunded is None:
        return result
    already = _already_refunded(reads, ticket.received_at)
    comparison = "not_compared"
    if run.status not in CUT_SHORT and len(currencies) <= 1:
        comparison = compare(Decimal(result["would_refund"]), ticket.staff_refunded, already)
    if comparison == "agrees" and not ticket.staff_refunded:
        comparison = _UNDECIDED.get(forecast or "", comparison)
    amounts = {"staff_refunded": f"{ticket.staff_refunded:f}", "already_refunded": str(already)}
    return result | amounts | {"comparison": comparison}


def compare(agent: Decimal, staff: Decimal, in_records: Decimal) -> str:
    """Compare the agent's refund with staff's.

    The agent is right to leave out whatever part of staff's refund the records already show.
    """
    expected = staff - min(staff, in_records)
    if agent == expected:
        return "agrees" if expected == staff else "already_refunded"
    return "agent_more" if agent > expected else "agent_less"


def summary_of(results: Sequence[Json], dry_run: bool) -> Json:
    money: dict[str, Decimal] = defaultdict(Decimal)
    for row in results:
        amounts = row.get(_MONEY_COLUMNS[dry_run][0], "").split()
        for currency, amount in zip(row.get("currency", "").split(), amounts, strict=False):
            money[currency] += Decimal(amount)
    return {
        "tickets": len(results),
        "dry_run": dry_run,
        "outcomes": Counter(row.get("status") or row["state"] for row in results),
        _MONEY_COLUMNS[dry_run][0]: {
            currency: str(amount) for currency, amount in money.items() if amount
        },
        **({"forecast": _shares(results)} if dry_run else {}),
        "comparisons": Counter(row["comparison"] for row in results if "comparison" in row),
        "disagreements": [row for row in results if row.get("comparison") in DISAGREEMENTS],
    }


def _shares(results: Sequence[Json]) -> Json:
    counts = Counter(row["forecast"] for row in results if "forecast" in row)
    return {
        name: {"tickets": counts[name], "share": round(counts[name] / max(1, counts.total()), 4)}
        for name in get_args(Forecast)
    }


def check_destination(path: Path, source: Path) -> None:
    """Check the results path before any ticket runs, so that a typo cannot overwrite a file."""
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir() or path.is_dir():
        raise BadInput(f"{path} cannot be written. Give another file with --out.")
    if path.exists() and (path.samefile(source) or not _holds_results(path)):
        raise BadInput(f"{path} exists, and is not a results file. Give another with --out.")


def earlier_rows(path: Path, started: Mapping[str, str]) -> dict[str, Json]:
    """The file's existing rows for these runs, by ticket. Rows from another trial are ignored."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return {
                started[row["run_id"]]: {name: cell for name, cell in row.items() if cell}
                for row in csv.DictReader(file)
                if row.get("run_id") in started
            }
    except (OSError, csv.Error):
        return {}


def write_results(path: Path, results: Sequence[Json], dry_run: bool) -> None:
    compared = _COMPARISON_COLUMNS if any("comparison" in row for row in results) else []
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        # Excel needs the byte-order mark to recognise UTF-8.
        with draft.open("w", encoding="utf-8-sig", newline="") as file:
            write_csv(
                file,
                [*_RUN_COLUMNS, *_MONEY_COLUMNS[dry_run], *compared, *_DETAIL_COLUMNS],
                results,
            )
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise BadInput(
            f"{path} cannot be written: {error.strerror}. The runs are kept: give the same "
            "command with another --out."
        ) from None


def _holds_results(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        header = file.readline(1000)
    return not header or b"action_taken" in header


def _sum(refunds: list[Refund], states: Iterable[str], currencies: list[str]) -> str:
    """The total in each currency, separated by spaces. A ticket rarely has more than one."""
    counted = [refund for refund in refunds if refund.state in states]
    sums = (sum(Decimal(r.amount) for r in counted if r.currency == c) for c in currencies)
    return " ".join(map(str, sums)) or "0"


def _refund_reads(run: RunDocument) -> list[Json]:
    """The run's last read of each order's refunds."""
    seen = (attempt.observation or {} for attempt in run.attempts if attempt.kind == "tool")
    found = (observation.get("data") or {} for observation in seen)
    return list({data["order_id"]: data for data in found if "refundable" in data}.values())


def _already_refunded(reads: list[Json], received_at: datetime | None) -> Decimal:
    """The refunds in the records that may be staff's answer to the ticket.

    Those from before the ticket are left out. An export's total of refunds has no date, so it
    always counts.
    """
    amounts = (
        Decimal(refund["amount"])
        for read in reads
        for refund in read["refunds"]
        if refund["status"] in ("processing", "succeeded")
        and (
            not received_at
            or refund["refund_id"].startswith(REFUNDED_SUM)
            or datetime.fromisoformat(refund["created_at"]).date() >= received_at.date()
        )
    )
    return sum(amounts, Decimal(0))


_DISAGREEMENT_COLUMNS = {
    "Ticket": "request_id",
    "Staff": "staff_refunded",
    "In records": "already_refunded",
    "Agent": "would_refund",
    "Would": "forecast",
    "Run": "run_id",
}
_FORECASTS = {
    "finish_alone": "finish alone",
    "finish_with_approval": "finish with approval",
    "ask_customer": "ask the customer first",
    "hand_over": "be handed over",
}


def show_batch(summary: Json) -> None:
    if summary["dry_run"]:  # statuses would mislead, since any draft makes a run `escalated`
        say(f"Tickets: {summary['tickets']:,}. In a real run:", "bold")
        for name, part in summary["forecast"].items():
            say(f"  {part['share']:4.0%} would {_FORECASTS[name]} ({part['tickets']:,})")
        if cut := {name: n for name, n in summary["outcomes"].items() if name in CUT_SHORT}:
            say(f"Cut short, and so handed over: {_counted(cut)}", "yellow")
    else:
        say(f"Tickets: {summary['tickets']:,} ({_counted(summary['outcomes'])})", "bold")
    if earlier := summary["started_earlier"]:
        afresh = " --trial NAME judges them afresh." if summary["dry_run"] else ""
        say(f"{earlier:,} had been started before, and were not run again.{afresh}")
    money = summary["would_refund" if summary["dry_run"] else "refunded"]
    amounts = ", ".join(format_money(amount, code) for code, amount in money.items()) or "nothing"
    say(f"A dry run: it would refund {amounts}." if summary["dry_run"] else f"Refunded {amounts}.")
    if summary["comparisons"]:
        say(f"Beside what staff refunded: {_counted(summary['comparisons'])}")
    if differing := summary["disagreements"]:
        say(f"Disagreements: {len(differing):,}", "yellow")
        rows = (
            [row[name] for name in _DISAGREEMENT_COLUMNS.values()] for row in differing[:MAX_LISTED]
        )
        out.print(table(list(_DISAGREEMENT_COLUMNS), rows))
        if len(differing) > MAX_LISTED:
            say(f"and {len(differing) - MAX_LISTED:,} more in the results")
    if any(outcome.startswith("waiting") for outcome in summary["outcomes"]):
        say("Some wait for a person. Give this command again to bring their results up to date.")
    say(f"Results: {summary['results_file']}")


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
