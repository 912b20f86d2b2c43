"""An order in the terminal: its records, what it is owed, and its doubts."""

from typing import TYPE_CHECKING

from rich.table import Table

from refund_agent.books.balance import Books
from refund_agent.core.documents import Card
from refund_agent.core.grants import PROVED_REASONS, Grant, describe, total_minor
from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.wording import (
    REASON_IN_WORDS,
    describe_items,
    describe_line,
    describe_parcel,
    describe_payout,
    describe_resend,
    describe_return,
    what_approving_does,
)
from refund_ops.screens import bullets, facts, moment, one_line, out, plain, table

if TYPE_CHECKING:
    from refund_ops.desk.changes import ChangePreview


def show_books(books: Books) -> None:
    rows = books.records.rows()
    out.print(records_table([rows["order"]], rows["payments"], rows["refunds"]))
    show_goods(books)
    owed = [f"{books.format(books.owed[r])} as {r}" for r in PROVED_REASONS if books.owed.get(r)]
    lines = [
        *(("In the ledger", describe(leg)) for leg in books.unlisted),
        ("Proved owed", ", ".join(owed) or books.format(0)),
        ("Balance due", books.balance_due and books.format(books.balance_due)),
        *(("Doubt", plain(f"{doubt.detail} ({doubt.code})", "yellow")) for doubt in books.doubts),
    ]
    out.print()
    out.print(facts(lines))


def show_preview(grant: Grant, books: Books) -> None:
    """A person's refund, before they confirm it."""
    show_books(books)
    legs = [describe_payout(leg, grant.currency) for leg in grant.legs]
    refund = f"{books.format(total_minor(grant.legs))} for {REASON_IN_WORDS[grant.reason]}"
    rows = [
        ("Refund", plain(refund, "bold")),
        ("For", bullets(describe_items(books.records.order, grant.items))),
        ("Order", what_approving_does(grant)),
        ("Goes back", bullets(legs)),
        ("Waits", bool(grant.waiting) and f"{grant.legs[0].verdict} Someone else must approve it."),
    ]
    out.print()
    out.print(facts(rows))


def show_change(preview: "ChangePreview") -> None:
    """A person's change, before they confirm it."""
    waits = preview.requester.needs_another
    rows = [
        *card_rows(preview.plan.card),
        *(("Take care", plain(reason, "yellow")) for reason in preview.plan.reasons),
        (
            "By hand",
            preview.is_by_hand and "The agent cannot do this in your shop, so a case opens.",
        ),
        ("Waits", waits and f"{waits} Someone else must approve it."),
    ]
    out.print(facts(rows))


def card_rows(card: Card) -> list[tuple[str, object]]:
    title = plain(card.title, "bold")
    return [("Change", title), ("Before", bullets(card.before)), ("After", bullets(card.after))]


def show_goods(books: Books) -> None:
    order, refunded = books.records.order, books.units.refunded()
    lines: list[list[object]] = [
        [
            line.line_id,
            one_line(describe_line(line), 64),
            line.quantity,
            refunded[line.line_id],
            books.format(line.total_minor),
        ]
        for line in order.lines
    ]
    if lines and order.shipping_minor:
        lines.append(["", "Shipping", "", "", books.format(order.shipping_minor)])
    if lines:
        out.print()
        out.print(table(["Line", "Title", "Units", "Refunded", "Paid"], lines))
    moves = [("Parcel", describe_parcel(order, parcel)) for parcel in order.shipments]
    moves += [("Return", describe_return(order, one)) for one in order.returns]
    moves += [("Sent again", describe_resend(order, one)) for one in books.units.resends]
    moves += [("Address", order.address.on_one_line())] if order.address else []
    if moves:
        out.print()
        out.print(facts(moves))


def records_table(orders: list[Json], payments: list[Json], refunds: list[Json]) -> Table:
    kinds = [
        ("order", orders, "total", "placed_at"),
        ("payment", payments, "amount", "captured_at"),
        ("refund", refunds, "amount", "created_at"),
    ]
    lines = [
        [
            kind,
            row[f"{kind}_id"] + (f"\nof {row['payment_id']}" if kind == "refund" else ""),
            format_money(row[amount], row["currency"]),
            ", ".join([row["status"], *_marks(row)]),
            moment(row[when]),
        ]
        for kind, rows, amount, when in kinds
        for row in rows
    ]
    return table(["Record", "Id", "Amount", "Status", "When"], lines)


def _marks(row: Json) -> list[str]:
    marks = [
        name.replace("_", " ")
        for name in ("disputed", "marketplace", "goods_left")
        if row.get(name)
    ]
    return marks + [row[name].replace("_", " ") for name in ("tender", "reason") if name in row]
