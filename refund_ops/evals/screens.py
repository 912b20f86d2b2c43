"""What `eval` and `replay` show in the terminal."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from refund_agent.core.record import Json
from refund_agent.core.text import printable
from refund_ops.evals.grading import VERDICTS
from refund_ops.evals.results import measures, scope
from refund_ops.screens import coloured, err, one_line, out, plain, say, table

MAX_MISSES_SHOWN = 20
_STYLES = {"handled": "green", "handed_over": "yellow", "wrong": "red", "error": "red"}
_TEXT_ARGUMENTS = {"findings", "customer_message", "hypotheses", "open_questions"}


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[], None]]:
    columns = ("Runs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, redirect_stdout=False) as progress:
        task = progress.add_task("", total=total)
        yield lambda: progress.advance(task)


def show_results(document: Json) -> None:
    setups = document["setups"]
    styles = {name: _STYLES[verdict] for verdict, name in VERDICTS.items()}
    rows = (
        [name, *(plain(value, "" if value == "0" else styles.get(name, "")) for value in values)]
        for name, values in measures(document)
    )
    out.print(plain(scope(document) + "\n"))
    labels = [printable(setup["label"]) for setup in setups]
    headers = ["", *(label.replace(", ", "\n") for label in labels)]
    if len(setups) > 1 and len({setup["model"] for setup in setups}) == 1:
        headers = [_decider_label(setups[0]), *(label.partition(", ")[0] for label in labels)]
    grid = table(headers, rows)
    grid.columns[0].no_wrap, grid.collapse_padding = False, True
    out.print(grid)

    # In a comparison, a low rung's hand-overs and the baseline's misses would bury the rest.
    listed = ["wrong", "error", "handed_over"] if len(setups) == 1 else ["wrong", "error"]
    misses = Counter(
        (verdict, trial["case"], setup["label"], "; ".join(trial["faults"]))
        for verdict in listed
        for setup in setups
        for trial in setup["trials"]
        if trial["verdict"] == verdict and (setup["decider"] != "chatbot" or verdict == "error")
    )
    if misses:
        out.print()
    for (verdict, case, label, faults), times in list(misses.items())[:MAX_MISSES_SHOWN]:
        where = f" [{label}]" if len(setups) > 1 else ""
        if times > 1:
            where += f" ({times} times)"
        lead = plain(f"{verdict.replace('_', ' ')}: ", _STYLES[verdict])
        out.print(lead + one_line(f"{case}{where}: {faults}", 400), soft_wrap=True)
    if len(misses) > MAX_MISSES_SHOWN:
        say(f"{len(misses) - MAX_MISSES_SHOWN} more. --html and --json have them all.", "dim")


def show_reviews(document: Json) -> None:
    columns = document["languages"] | {"all": document["all"]}
    rows = [
        [name.replace("_", " "), *(_share(counts[name]) for counts in columns.values())]
        for name in document["all"]
    ]
    out.print(table([printable(document["model"]), *columns], rows))
    for review in (review for review in document["reviews"] if not review["right"]):
        words = f"{review['outcome']}: {review['case']} {' '.join(review['reasons'])}"
        out.print(one_line(words, 400), soft_wrap=True)
    cost = f"about ${document['cost_usd']}" if document["cost_usd"] else "no price is known"
    say(f"Model calls: {document['model_calls']} ({document['tokens']:,} tokens, {cost}).", "dim")


def _share(count: Json | int) -> str:
    return str(count) if isinstance(count, int) else f"{count['count']}/{count['of']}"


def show_replay(document: Json) -> None:
    original, replayed = document["original"], document["replay"]
    rows: list[list[object]] = [
        [
            plain(f"{step['step']} =") if step["same"] else plain(f"{step['step']} ≠", "yellow"),
            _step(step["original"]),
            _step(step["replay"]),
        ]
        for step in document["steps"]
    ]
    rows.append(
        ["Status", coloured(original["status"]), coloured(replayed["status"] or "not known")]
    )
    rows.append(["Reply", original["customer_message"], replayed["customer_message"]])
    changed = ", other instructions" if document["instructions_changed"] else ""
    grid = table(
        [
            "Step",
            f"Original\n{_decider_label(original)}",
            f"Replay\n{_decider_label(replayed)}{changed}",
        ],
        rows,
    )
    grid.show_lines = grid.expand = True
    grid.columns[1].ratio = grid.columns[2].ratio = 1
    out.print(grid)

    if step := document["parts_at"]:
        say(f"The decisions part at step {step}.", "bold yellow")
    else:
        say("The decisions are the same at every step.", "bold green")
    if call := document["unrecorded_call"]:
        say(f"The replay ends at {_call(call)}: the original run has no answer to that call.")
    elif replayed["detail"]:
        say(replayed["detail"])
    if replayed["model"]:
        cost = f", about ${document['cost_usd']}" if document["cost_usd"] else ""
        say(f"Model calls: {document['model_calls']} ({document['tokens']:,} tokens{cost}).", "dim")


def _decider_label(side: Json) -> str:
    return printable(side["model"] or "rules (no model)")


def _step(step: Json | None) -> Text:
    if not step:
        return plain("-", "dim")
    lines = [
        plain(_call(call)) + plain("" if call["error"] is None else f" {call['result']}", "red")
        for call in step["calls"]
    ]
    return Text("\n").join(lines or [plain(f"no call ({step['ending']})", "dim")])


def _call(call: Json) -> str:
    given = call["arguments"]
    ids_first = sorted(
        given.keys() - _TEXT_ARGUMENTS, key=lambda key: (not key.endswith("_id"), key)
    )
    values = [str(given[key]) for key in ids_first]
    return one_line(f"{call['name']}({', '.join(values)})", 160).plain
