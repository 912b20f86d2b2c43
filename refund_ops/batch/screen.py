"""What `batch` shows."""

from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_ops.batch.results import CUT_SHORT
from refund_ops.importers.screen import MAX_LISTED
from refund_ops.screens import out, say, table

_COLUMNS = {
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
        rows = ([row[name] for name in _COLUMNS.values()] for row in differing[:MAX_LISTED])
        out.print(table(list(_COLUMNS), rows))
        if len(differing) > MAX_LISTED:
            say(f"and {len(differing) - MAX_LISTED:,} more in the results")
    if any(outcome.startswith("waiting") for outcome in summary["outcomes"]):
        say("Some wait for a person. Give this command again to bring their results up to date.")
    say(f"Results: {summary['results_file']}")


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
