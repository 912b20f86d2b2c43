"""Requests that wait for a person, in the terminal. Each form of request has its own layout."""

from rich.padding import Padding
from rich.table import Table

from refund_agent.agent.run_document import RunDocument
from refund_agent.books.balance import Books
from refund_agent.core.documents import Pending, PendingAction, PendingApproval
from refund_agent.core.grants import PROVED_REASONS
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.wording import describe_items, describe_payout, what_approving_does
from refund_ops.screens import bullets, facts, moment, one_line, out, plain, say, table
from refund_ops.screens.books import card_rows, records_table, show_goods

Rows = list[tuple[str, object]]


def show_queue(requests: list[Pending]) -> None:
    refunds, actions = [], []
    for request in requests:
        first, expires = [request.run_id, request.subject], moment(request.expires_at)
        if isinstance(request, PendingApproval):
            refunds.append([*first, request.order_id, request.reason, expires])
        else:
            actions.append(
                [
                    *first,
                    one_line(request.card.summary if request.card else request.arguments_text, 60),
                    expires,
                ]
            )
    if refunds:
        out.print(table(["Run", "Amount", "Order", "Reason", "Expires"], refunds))
    if actions:
        out.print(table(["Run", "Action", "Arguments", "Expires"], actions))


def in_brief(request: Pending) -> Rows:
    """The request's rows in a run's report."""
    if isinstance(request, PendingAction):
        what = request.explanation if request.card else f"{request.name} {request.arguments_text}"
        return [("Needs approval", what)]
    doubts = bullets([doubt.detail for doubt in request.doubts])
    return [("Needs approval", request.verdict), ("Doubts", doubts)]


def show_request(run: RunDocument, request: Pending, books: Books | str) -> None:
    """Everything that an approver needs. `books` are the order's now, or why there are none."""
    if isinstance(request, PendingAction):
        _show_action(run, request)
    else:
        _show_refund(run, request, books)


def _show_action(run: RunDocument, action: PendingAction) -> None:
    """The arguments are shown whole, since the approval is of exactly those."""
    own: Rows = [("Action", plain(action.name, "bold")), ("Arguments", action.arguments_text)]
    rows: Rows = [
        ("Order", action.order_id),
        *(card_rows(action.card) if action.card else own),
        ("Worth", action.worth),
        ("Why", action.verdict),
        ("Expires", moment(action.expires_at)),
    ]
    out.print(facts(_what_was_written(run) + rows))


def _show_refund(run: RunDocument, refund: PendingApproval, books: Books | str) -> None:
    out.print(facts(_what_was_written(run)))
    if isinstance(books, str):
        say(f"\nThe records could not be read just now. {books} The run saw this:", "yellow")
        out.print(Padding(_records_seen(run, refund.order_id), (1, 0, 0, 0), expand=False))
        order, doubts = None, [doubt.detail for doubt in refund.doubts]
        owed = f"{format_money(refund.owed, refund.currency)} as {refund.reason}, when it was asked"
    else:
        now = books.records.rows()
        records = records_table([now["order"]], now["payments"], now["refunds"])
        out.print(Padding(records, (1, 0, 0, 0), expand=False))
        show_goods(books)
        order, doubts = books.records.order, [doubt.detail for doubt in books.doubts]
        owed = f"{books.format(books.most_for(refund.reason, refund.items))} as {refund.reason}"
    rows: Rows = [
        ("Refund", plain(f"{refund.subject} on order {refund.order_id}", "bold")),
        ("For", bullets(describe_items(order, refund.items))),
        ("Order", what_approving_does(refund)),
        ("Goes back", bullets([describe_payout(leg, refund.currency) for leg in refund.legs])),
        ("Owed" if refund.reason in PROVED_REASONS else "At most", owed),
        *(("Doubt", plain(doubt, "yellow")) for doubt in doubts),
        ("Policy", f"{refund.policy_version}: {refund.verdict}"),
        ("Expires", moment(refund.expires_at)),
        *(
            ("Already sent", plain(f"{sent.name} from {sent.sender}. It counts first.", "red"))
            for sent in run.untaken_rulings
        ),
    ]
    out.print()
    out.print(facts(rows))


def _what_was_written(run: RunDocument) -> Rows:
    later = [("Later message", text) for text in run.messages]
    return [("Customer", run.customer_id), ("Ticket", run.ticket), *later]


def _records_seen(run: RunDocument, order_id: str) -> Table:
    """The order's records as the run's own look-ups returned them."""
    seen: Json = {}
    for attempt in run.attempts:
        if attempt.kind == "tool" and attempt.arguments.get("order_id") == order_id:
            seen |= (attempt.observation or {}).get("data") or {}
    orders = [seen["order"]] if "order" in seen else []
    return records_table(orders, seen.get("payments", []), seen.get("refunds", []))
