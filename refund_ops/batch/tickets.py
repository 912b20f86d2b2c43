"""A file of tickets, as CSV or JSON Lines."""

from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from pydantic import ValidationError

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record
from refund_agent.core.runs import Words
from refund_agent.files import read_text
from refund_ops.importers.documents import is_json, row_of, values_in
from refund_ops.importers.rows import Row, Sheet, Spelling
from refund_ops.importers.tables import Layout, find_header, lacking, read_rows

_FLAGS = (
    "Name yours with --id-column, --customer-column, --text-column, --received-column or "
    "--refunded-column."
)


@dataclass(frozen=True)
class Columns:
    request_id: str = "request_id"
    customer_id: str = "customer_id"
    text: str = "text"
    # Unless they are named, these two are read only if the file has them.
    received_at: str | None = None
    staff_refunded: str | None = None

    @property
    def received(self) -> str:
        return self.received_at or "received_at"

    @property
    def refunded(self) -> str:
        return self.staff_refunded or "staff_refunded"


class Ticket(Record):
    place: str
    request_id: str
    customer_id: str
    text: Words
    received_at: datetime | None = None
    staff_refunded: Decimal | None = None


def read_tickets(
    path: Path, columns: Columns, spelling: Spelling, *, lower_case: bool = False
) -> tuple[list[Ticket], list[str]]:
    """The tickets, each once, and what a person should know about how they were read."""
    sheet = _sheet(path, columns, spelling)
    sheet.learn_spelling([columns.refunded], [columns.received])
    tickets: dict[str, Ticket] = {}
    for row in sheet.rows:
        ticket = _ticket(row, columns, lower_case)
        first = tickets.setdefault(ticket.request_id, ticket)
        if first != ticket.model_copy(update={"place": first.place}):
            raise row.refuse(columns.request_id, f"another ticket has this id, at {first.place}")
        if "@" in ticket.customer_id and ticket.customer_id != ticket.customer_id.lower():
            sheet.notes["case"] = (
                "Some customers' emails have capitals, and orders from Shopify have none. "
                "--lower-case-customers makes them match."
            )
    if not tickets:
        raise BadInput(f"{path} holds no tickets.")
    return list(tickets.values()), [f"{path}: {note}" for note in sheet.notes.values()]


def _sheet(path: Path, columns: Columns, spelling: Spelling) -> Sheet:
    text, sheet = read_text(path), Sheet(str(path), spelling)
    required = [name for name in vars(columns).values() if name]
    if is_json(text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        sheet.spelling = replace(spelling, decimal="point")
        for line, value in values_in(sheet.name, text):
            if isinstance(value, list):
                sheet.rows += [row_of(sheet, f"row {n}", one) for n, one in enumerate(value, 1)]
            else:
                sheet.rows.append(row_of(sheet, f"line {line}", value))
        for name in required:
            if sheet.rows and not any(row.has(name) for row in sheet.rows):
                raise BadInput(f"{path}: no ticket has the key {name}. {_FLAGS}")
        return sheet
    layout = Layout("tickets", required, [columns.received, columns.refunded])
    header = find_header(sheet.name, text, [layout])
    if header.missing:
        raise lacking(sheet.name, header, _FLAGS)
    read_rows(sheet, text, header)
    return sheet


def _ticket(row: Row, columns: Columns, lower_case: bool) -> Ticket:
    request_id, customer_id = map(row.identifier, (columns.request_id, columns.customer_id))
    refunded = Decimal(row.major(columns.refunded)) if row.filled(columns.refunded) else None
    try:
        return Ticket(
            place=row.place,
            request_id=request_id,
            customer_id=customer_id.lower() if lower_case else customer_id,
            # A file saved again with other line ends must still give the same runs.
            text=row.text(columns.text).replace("\r\n", "\n").replace("\r", "\n"),
            received_at=row.moment_if_any(columns.received),
            staff_refunded=refunded,
        )
    except ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise row.refuse(columns.text, why, quote=False) from None
