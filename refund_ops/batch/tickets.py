"""Reads a file of tickets, in CSV or JSON Lines."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from pydantic import ValidationError

from refund_agent.core.errors import BadInput
from refund_agent.core.shop import customer_key
from refund_agent.core.tickets import Mail, has_no_visible_text
from refund_ops.importers.documents import is_json, values_in
from refund_ops.importers.rows import Row, Sheet, Spelling, key_of, row_of
from refund_ops.importers.tables import Layout, find_header, lacking, read_rows, table_text

_COLUMN_FLAGS_HINT = (
    "Name yours with --id-column, --customer-column, --text-column, --subject-column, "
    "--received-column or --refunded-column."
)


@dataclass(frozen=True)
class Columns:
    request_id: str = "request_id"
    customer_id: str = "customer_id"
    text: str = "text"
    # If the user names no column, the default column is read only if the file has it.
    received_at: str | None = None
    staff_refunded: str | None = None
    subject: str | None = None

    @property
    def heading(self) -> str:
        return self.subject or "subject"

    @property
    def received(self) -> str:
        return self.received_at or "received_at"

    @property
    def refunded(self) -> str:
        return self.staff_refunded or "staff_refunded"


class Ticket(Mail):
    place: str
    request_id: str
    customer_id: str
    received_at: datetime | None = None
    staff_refunded: Decimal | None = None


def read_tickets(
    path: Path, columns: Columns, spelling: Spelling, *, lower_case: bool = False
) -> tuple[list[Ticket], list[str]]:
    """The tickets without duplicates, and notes for the user on how the file was read."""
    sheet = _sheet(path, columns, spelling)
    sheet.learn_spelling([columns.refunded], [columns.received])
    tickets: dict[str, Ticket] = {}
    empty = []
    for row in sheet.rows:
        if all(has_no_visible_text(row.text(column)) for column in (columns.heading, columns.text)):
            empty.append(f"{row.identifier(columns.request_id)} ({row.place})")
            continue
        ticket = _ticket(row, columns, lower_case)
        first = tickets.setdefault(ticket.request_id, ticket)
        if _as_compared(first) != _as_compared(ticket):
            raise row.refuse(columns.request_id, f"another ticket has this id, at {first.place}")
    if not tickets:
        with_words = (
            f" with any text in the column {columns.text}. {_COLUMN_FLAGS_HINT}" if empty else "."
        )
        raise BadInput(f"{path} holds no tickets{with_words}")
    notes = [
        *sheet.notes.values(),
        *(f"Ticket {entry} is empty, and is left out." for entry in empty),
    ]
    return list(tickets.values()), [f"{path}: {note}" for note in notes]


def _sheet(path: Path, columns: Columns, spelling: Spelling) -> Sheet:
    text, sheet = table_text(path), Sheet(str(path), spelling)
    required = [name for name in vars(columns).values() if name]
    if is_json(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        sheet.spelling = replace(spelling, decimal="point")
        for line, value in values_in(sheet.name, text):
            if isinstance(value, list):
                sheet.rows += [row_of(sheet, f"row {n}", entry) for n, entry in enumerate(value, 1)]
            else:
                sheet.rows.append(row_of(sheet, f"line {line}", value))
        for name in required:
            if sheet.rows and not any(row.has(name) for row in sheet.rows):
                raise BadInput(f"{path}: no ticket has the key {name}. {_COLUMN_FLAGS_HINT}")
        return sheet
    optional = [columns.received, columns.refunded, columns.heading]
    layout = Layout("tickets", required, optional)
    header = find_header(sheet.name, text, [layout])
    if header.missing:
        raise lacking(sheet.name, header, _COLUMN_FLAGS_HINT)
    read_rows(sheet, text, header)
    return sheet


def _ticket(row: Row, columns: Columns, lower_case: bool) -> Ticket:
    request_id, customer_id = map(row.identifier, (columns.request_id, columns.customer_id))
    refunded = Decimal(row.major(columns.refunded)) if row.filled(columns.refunded) else None
    has_a_subject = key_of(columns.heading) != key_of(columns.text) and row.filled(columns.heading)
    try:
        return Ticket(
            place=row.place,
            request_id=request_id,
            customer_id=customer_id.lower() if lower_case else customer_id,
            # Line ends are normalised, so that a file saved again maps to the same runs.
            text=row.text(columns.text).replace("\r\n", "\n").replace("\r", "\n"),
            subject=row.text(columns.heading) if has_a_subject else None,
            received_at=row.moment_if_any(columns.received),
            staff_refunded=refunded,
        )
    except ValidationError as error:
        fault = error.errors()[0]
        column = columns.heading if fault["loc"] == ("subject",) else columns.text
        raise row.refuse(column, fault["msg"].removeprefix("Value error, "), quote=False) from None


def _as_compared(ticket: Ticket) -> Ticket:
    return ticket.model_copy(update={"place": "", "customer_id": customer_key(ticket.customer_id)})
