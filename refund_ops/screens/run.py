"""A run in the terminal: live steps, the trace, the report, and what an approver needs."""

import json
import shlex
from collections import Counter

from rich.padding import Padding
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from refund_agent.books.balance import Books
from refund_agent.core.goods import Item
from refund_agent.core.grants import PROVED_REASONS
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.text import clip
from refund_ops.goods_words import describe_items, what_approving_does
from refund_ops.screens import bullets, coloured, facts, moment, one_line, out, plain, say
from refund_ops.screens.books import records_table, show_goods

TRACE_CHARACTERS = 2_000


class LiveSteps:
    """Prints each attempt once, in order, when its outcome is known."""

    def __init__(self) -> None:
        self._shown = 0
        self._introduced = False

    def __call__(self, run: Json) -> None:
        if run["decider"] and not self._introduced:
            self._introduced = True
            say(f"{run['run_id']} · {_agent(run)}", "bold")
        for place, attempt in enumerate(run["attempts"]):
            if attempt["outcome"] == "dispatched":
                break
            if place == self._shown:
                self._shown += 1
                used = plain(f"  {_used_by(run, place)}", "dim")
                line = Text.assemble("  ", _headline(attempt))
                line.truncate(
                    max(30, min(out.width, 110) - len(used)), overflow="ellipsis", pad=True
                )
                out.print(line + used, soft_wrap=True)


def show_trace(run: Json) -> None:
    say(f"{run['run_id']} · {_agent(run)}", "bold")
    words = [("Ticket", run["ticket"]), *(("Later", text) for text in run["messages"])]
    out.print(
        facts([("Customer", run["customer_id"]), ("Received", moment(run["received_at"])), *words])
    )
    out.print()
    for attempt in run["attempts"]:
        out.print(_headline(attempt))
        out.print(Padding(facts(_details(attempt)), (0, 0, 0, 4), expand=False))
    for signal in run["signals"]:
        verdict = "counted" if signal["counted"] else f"ignored: {signal['reason']}"
        sender = f" from {signal['sender']}" if signal["sender"] else ""
        note = f" ({signal['text']})" if signal["sender"] and signal["text"] else ""
        out.print(plain(f"signal  {signal['name']}{sender}{note} {verdict}"))


def show_report(run: Json) -> None:
    pending, question = run["pending_approval"], run["pending_question"]
    action = run.get("pending_action")
    found = [f"{one['claim']} [{', '.join(one['evidence'])}]" for one in run["findings"]]
    rows = [
        ("Reply" if run.get("ready_to_send") else "Reply (draft)", run["customer_message"]),
        ("Suggested (staff)", run.get("suggested_reply")),
        ("Objections", " ".join(run.get("objections", []))),
        ("Money", run["statement"]),
        ("Action", not run.get("actions") and run["action_taken"]),  # it speaks of refunds alone
        ("Why", run["detail"] not in run["open_questions"] and run["detail"]),
        ("Findings", bullets(found)),
        ("Unproved", bullets(run["hypotheses"])),
        ("Open questions", bullets(run["open_questions"])),
        ("Needs approval", pending and pending["verdict"]),
        ("Doubts", pending and bullets([doubt["detail"] for doubt in pending["doubts"]])),
        ("Needs approval", action and f"{action['name']} {arguments_of(action)}"),
        ("Question", question and question["text"]),
        ("Budget", _budget(run)),
    ]
    title = coloured(run["status"] or run["state"])
    out.print(Panel(facts(rows), title=title, title_align="left", width=min(out.width, 110)))
    run_id = shlex.quote(run["run_id"])
    if pending or action:
        say(f"Decide:      refund-agent approve {run_id} --approver NAME   (or reject)")
    if question:
        say(f'Answer:      refund-agent reply {run_id} "TEXT"')
    if run["temporal_url"]:
        say(f"Temporal UI: {run['temporal_url']}")


def show_request(run: Json, books: Books | str = "They were not asked for.") -> None:
    """The evidence behind a waiting refund: its books now, or why they cannot be read."""
    pending, currency = run["pending_approval"], run["pending_approval"]["currency"]
    items = [Item(**item) for item in pending.get("items", [])]
    out.print(facts(_what_was_written(run)))
    if isinstance(books, str):
        say(f"\nThe records could not be read just now. {books} The run saw this:", "yellow")
        records, doubts = _evidence(run, pending["order_id"]), pending["doubts"]
        owed = (
            f"{format_money(pending['owed'], currency)} as {pending['reason']}, when it was asked"
        )
    else:
        rows, doubts = books.records.rows(), [doubt.row() for doubt in books.doubts]
        records = records_table([rows["order"]], rows["payments"], rows["refunds"])
        owed = f"{books.format(books.most_for(pending['reason'], items))} as {pending['reason']}"
    out.print(Padding(records, (1, 0, 0, 0), expand=False))
    order = None if isinstance(books, str) else books.records.order
    if not isinstance(books, str):
        show_goods(books)
    out.print()
    legs = [
        f"{format_money(leg['amount'], currency)} to {leg['payment_id']}"
        + ("" if leg["tender"] == "card" else ", to be paid by hand")
        for leg in pending["legs"]
    ]
    refund = f"{format_money(pending['amount'], currency)} on order {pending['order_id']}"
    request = [
        ("Refund", plain(refund, "bold")),
        ("For", bullets(describe_items(order, items))),
        ("Order", what_approving_does(pending)),
        ("Goes back", bullets(legs)),
        ("Owed" if pending["reason"] in PROVED_REASONS else "At most", owed),
        *(("Doubt", plain(doubt["detail"], "yellow")) for doubt in doubts),
        ("Policy", f"{pending['policy_version']}: {pending['verdict']}"),
        ("Expires", moment(pending["expires_at"])),
        *(
            ("Already sent", plain(f"{one['name']} from {one['sender']}. It counts first.", "red"))
            for one in run.get("untaken_rulings", [])
        ),
    ]
    out.print(facts(request))


def show_action(run: Json) -> None:
    """Its arguments are shown whole, since the approval is of exactly those."""
    action = run["pending_action"]
    request = [
        ("Action", plain(action["name"], "bold")),
        ("Arguments", arguments_of(action)),
        *([("Why", action["verdict"])] if action["verdict"] else []),
        ("Expires", moment(action["expires_at"])),
    ]
    out.print(facts([*_what_was_written(run), *request]))


def arguments_of(action: Json) -> str:
    return json.dumps(action["arguments"], ensure_ascii=False)


def _what_was_written(run: Json) -> list[tuple[str, object]]:
    later = [("Later message", text) for text in run["messages"]]
    return [("Customer", run["customer_id"]), ("Ticket", run["ticket"]), *later]


def _evidence(run: Json, order_id: str) -> Table:
    seen: Json = {}
    for attempt in run["attempts"]:
        data = (attempt["observation"] or {}).get("data") or {}
        if attempt["kind"] == "tool" and attempt["arguments"].get("order_id") == order_id:
            seen |= data
    orders = [seen["order"]] if "order" in seen else []
    return records_table(orders, seen.get("payments", []), seen.get("refunds", []))


def _agent(run: Json) -> str:
    decider = {"rules": "rule-based decider (no model)", None: "not opened yet"}
    decider["staff"] = f"a refund by {run.get('asked_by')} (no model)"
    rung = f", rung {run['rung']}" if run["rung"] else ""
    dry = " · dry run" if run["dry_run"] else ""
    return f"{run['profile']}{rung} · {decider.get(run['decider']) or run['model']}{dry}"


def _headline(attempt: Json) -> Text:
    seen = attempt["observation"] or {}
    data, name = seen.get("data") or {}, attempt["name"]
    if attempt["kind"] == "model":
        name = "decide"
    elif attempt["kind"] == "gate" and name == "issue_refund":
        name = "send refund"
    if "calls" in seen:
        gist = ", ".join(call["name"] for call in seen["calls"]) or seen["ending"]
    elif seen.get("error"):
        gist = f"{seen['error']['code']}: {seen['error']['message']}"
    elif "legs" in data:
        states = Counter(leg["state"] for leg in data["legs"])
        gist = ", ".join(f"{count} {state}" for state, count in states.items())
    elif attempt["kind"] == "gate" or "state" in data:
        state = data.get("state") or data.get("status")
        gist = " ".join(filter(None, [data.get("refund_id"), state]))
        if not gist and not seen:
            gist = "never reported"
    else:
        gist = " ".join(str(v) for v in attempt["arguments"].values() if len(str(v)) < 40 and v)
    retry = f" #{attempt['attempt']}" if attempt["attempt"] > 1 else ""
    outcome = coloured(attempt["outcome"])
    outcome.align("left", 8)
    return Text.assemble(
        plain(f"{attempt['call_id']:<7} {name + retry:<18} "), outcome, one_line(gist, 200)
    )


def _details(attempt: Json) -> list[tuple[str, object]]:
    seen = attempt["observation"] or {}
    if "calls" in seen:
        usage = ", ".join(
            f"{n:,} {kind.removesuffix('_tokens')}" for kind, n in seen["usage"].items()
        )
        cost = attempt["cost_microusd"]
        return [
            ("said", clip(seen.get("text", ""), TRACE_CHARACTERS)),
            *(("proposed", f"{call['name']} {_json(call['arguments'])}") for call in seen["calls"]),
            ("model", seen["model"]),
            ("tokens", seen["model"] and usage.replace("_", " ")),
            ("est. cost", cost is not None and f"USD {cost / 1e6:.4f}"),
        ]
    error = seen.get("error")
    refused = error and error["code"] in ("INVALID_ARGUMENT", "UNKNOWN_TOOL", "REPORT_REJECTED")
    return [
        ("validation", attempt["kind"] == "tool" and seen and ("refused" if refused else "passed")),
        ("observed", seen.get("data") and _json(seen["data"])),
        ("error", error and f"{error['code']}: {error['message']}"),
        ("tokens", attempt["tokens"] and f"{attempt['tokens']:,} stay reserved"),
    ]


def _used_by(run: Json, place: int) -> str:
    so_far = [attempt for attempt in run["attempts"][: place + 1] if attempt["debited"]]
    steps = len({attempt["call_id"] for attempt in so_far if attempt["kind"] == "model"})
    tools = sum(attempt["kind"] != "model" for attempt in so_far)
    limits, tokens = run["budget"], sum(attempt["tokens"] for attempt in so_far)
    used = f"steps {steps}/{limits['steps']['limit']} tools {tools}/{limits['tool_calls']['limit']}"
    return used + (f" tokens {tokens:,}" if tokens else "")


def _budget(run: Json) -> str:
    lines = [(name, line) for name, line in run["budget"].items() if name != "deadline"]
    if not run["model"]:
        lines = [(name, line) for name, line in lines if name in ("steps", "tool_calls")]
    parts = [f"{v['used']:,}/{v['limit']:,} {k.replace('_', ' ')}" for k, v in lines if v["limit"]]
    if run["estimated_cost_usd"]:
        parts.append(f"about USD {run['estimated_cost_usd']}")
    return " · ".join(parts)


def _json(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), TRACE_CHARACTERS)
