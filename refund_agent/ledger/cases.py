"""Cases: what a person has to look at."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from asyncpg import UniqueViolationError
from pydantic import BeforeValidator, Field

from refund_agent.core.errors import BadInput
from refund_agent.core.record import Record, Stored
from refund_agent.core.report import SHIPMENT_TO_STOP
from refund_agent.ledger import Ledger, audit
from refund_agent.ledger.database import Connection

Kind = Literal[
    "handed_over", "unpaid", "by_hand", "unknown", "failed", "failed_late", "over_refunded",
    "contradicted", "not_done", "credential", "undelivered", "restored", "balance_due", "unread",
]  # fmt: skip
# In these cases the outcome of a refund or an action is in doubt, so only `resolve` or an answer
# from the other side closes them.
TO_RESOLVE: tuple[Kind, ...] = ("unknown", "by_hand")
# Each of these says that the customer did not get an approved refund.
UNPAID: tuple[Kind, ...] = ("unpaid", "failed", "failed_late")
# These are about the installation. A new case opens by itself if the cause comes back.
_NOT_TO_REOPEN: tuple[Kind, ...] = ("credential", "undelivered", "restored")

# Every list of cases uses this order: the urgent first, then those about money, then the oldest.
IS_ABOUT_MONEY = (
    "(kind not in ('handed_over', 'undelivered', 'unread') or amount_minor is not null)"
)
IN_TURN = f"not urgent, not {IS_ABOUT_MONEY}, opened_at"
LATEST_FOLLOW_UPS = 20


class About(NamedTuple):
    """The order and the amount that a case concerns."""

    order_id: str | None = None
    amount_minor: int | None = None
    currency: str | None = None
    cause: str | None = None  # a hand-over's cause, in words that fit any ticket
    other_order_ids: tuple[str, ...] = ()  # other orders that the same ticket is about


class FollowUp(Record):
    """A later message in a case's conversation, and how its run ended."""

    run_id: str
    ticket: str = Field(description="Its first 300 characters.")
    status: str
    detail: str | None = Field(description="What the run left for a person, if anything.")
    cause: str | None
    order_id: str | None
    amount_minor: int | None = Field(description="Money besides the amount that the case names.")
    currency: str | None
    joined_at: datetime


class Case(Record):
    case_id: int
    kind: Kind
    subject: str
    # empty if no run is involved
    run_id: Annotated[str, BeforeValidator(lambda run_id: run_id or "")]
    detail: str
    opened_at: datetime
    handled_at: datetime | None
    handled_by: str | None
    note: str | None
    order_id: str | None = None
    amount_minor: int | None = None
    currency: str | None = None
    cause: str | None = None
    # For a closed case about one refund or action: whether the ledger now shows it as made.
    was_made: bool | None = None
    urgent: bool = False
    # The latest, and any older one with money or a shipment to stop. The oldest comes first.
    follow_ups: Stored[list[FollowUp]] = Field(default_factory=list)
    follow_up_count: int = 0

    def may_be_about(self, order_id: str) -> bool:
        """A case that names an amount is about its own order alone."""
        return self.amount_minor is None or self.order_id == order_id

    @property
    def objection_to_reopening(self) -> str | None:
        if not self.handled_at:
            return f"Case {self.case_id} is already open."
        if self.kind in TO_RESOLVE:
            return (
                f"Case {self.case_id} records whether a refund or an action was made. "
                f"Correct that with `refund-agent resolve {self.subject}`."
            )
        if self.kind in _NOT_TO_REOPEN:
            return f"Case {self.case_id} cannot be reopened. A new case opens if the fault returns."
        if self.kind in UNPAID and self.was_made:
            return f"The refund of case {self.case_id} was made after all."
        if self.handled_by == "erase":
            return f"The ticket of case {self.case_id} has been erased."
        return None


_WAS_MADE = """(
    select state in ('processing', 'succeeded') from (
        select state from ledger.intents where intent_id = cases.subject
        union all select state from ledger.actions where action_id = cases.subject) as effect
    where cases.handled_at is not null and state in ('processing', 'succeeded', 'failed'))"""
_FOLLOW_UPS = f"""(
    select coalesce(json_agg(shown order by joined_at), '[]')::text from (
        select later.*, left(ticket, 300) as ticket, status
        from (
            select *, row_number() over (order by joined_at desc) as place
            from ledger.follow_ups where case_id = cases.case_id) as later
        join ledger.runs using (run_id)
        where place <= {LATEST_FOLLOW_UPS} or later.amount_minor is not null
            or later.cause = '{SHIPMENT_TO_STOP}') as shown)"""
_DERIVED = {
    "was_made": _WAS_MADE,
    "follow_ups": _FOLLOW_UPS,
    "follow_up_count": "(select count(*) from ledger.follow_ups where case_id = cases.case_id)",
}
COLUMNS = ", ".join(f"{_DERIVED.get(name, name)} as {name}" for name in Case.model_fields)
_OF_RUN = "(run_id = $1 or case_id = (select case_id from ledger.follow_ups where run_id = $1))"


async def raise_case(
    db: Connection,
    kind: Kind,
    run_id: str | None,
    subject: str,
    detail: str,
    about: About | None = None,
    conversation: str | None = None,
) -> bool:
    """Open a case, unless one of its kind and subject, or one of that conversation, is open.
    Return whether it is new."""
    about = about or About()
    case_id = await db.fetchval(
        """insert into ledger.cases (kind, run_id, subject, detail,
            order_id, amount_minor, currency, cause, other_order_ids, conversation)
        values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
        on conflict do nothing returning case_id""",
        kind,
        run_id,
        subject,
        detail,
        about.order_id,
        about.amount_minor,
        about.currency,
        about.cause,
        about.other_order_ids,
        conversation,
    )
    if case_id:
        await audit(db, "case_raised", run_id, case_id=case_id, kind=kind, subject=subject)
    return bool(case_id)


async def mark_urgent(db: Connection, run_id: str) -> None:
    """Put the run's open cases first, and the case that it joined."""
    await db.execute(
        f"update ledger.cases set urgent = true where handled_at is null and {_OF_RUN}", run_id
    )


async def credential_refused(ledger: Ledger, variable: str, why: str) -> None:
    detail = f"{why} Work that needs this credential waits. Set a new one, and restart the workers."
    async with ledger.transaction() as db:
        await raise_case(db, "credential", None, variable, detail)


async def close_about(db: Connection, subject: str, by: str, note: str) -> bool:
    """Close the open cases about this subject, such as a leg's id. Return whether there were any.

    A `contradicted` case stays open for a person to read.
    """
    closed = await db.fetch(
        """update ledger.cases set handled_at = now(), handled_by = $2, note = $3
        where subject = $1 and kind <> 'contradicted' and handled_at is null
        returning case_id, run_id""",
        subject,
        by,
        note,
    )
    for case in closed:
        await audit(db, "case_handled", case["run_id"], case_id=case["case_id"], by=by)
    return bool(closed)


async def is_open(db: Connection, kind: Kind, subject: str) -> bool:
    query = "select true from ledger.cases where (kind, subject) = ($1, $2) and handled_at is null"
    return bool(await db.fetchval(query, kind, subject))


async def was_raised(db: Connection, subject: str) -> bool:
    return bool(await db.fetchval("select true from ledger.cases where subject = $1", subject))


async def get(db: Connection, case_id: int, *, locked: bool = False) -> Case:
    known_id = case_id if 0 < case_id < 2**63 else 0
    if locked:  # in a statement of its own, so that the read sees what joined during the wait
        await db.execute("select from ledger.cases where case_id = $1 for update", known_id)
    if found := await _where(db, "case_id = $1", known_id):
        return found[0]
    raise BadInput(f"There is no case {case_id}. See `refund-agent list --needs-attention`.")


async def get_open(db: Connection, case_id: int) -> Case:
    """Lock the case, and raise `BadInput` if someone has closed it."""
    case = await get(db, case_id, locked=True)
    if case.handled_at:
        raise BadInput(f"Case {case_id} was already handled by {case.handled_by}.")
    return case


async def mark_handled(
    db: Connection, case_id: int, by: str, note: str | None, follow_ups_seen: int | None = None
) -> Case:
    """`follow_ups_seen` is how many later messages the case had when the person read it."""
    case = await get_open(db, case_id)
    if follow_ups_seen is not None and follow_ups_seen < case.follow_up_count:
        raise BadInput(f"The customer wrote again after you opened case {case_id}. Read it first.")
    if case.kind in TO_RESOLVE:
        raise BadInput(
            f"Case {case_id} is about a refund or an action. Once you know whether it was made, "
            f"settle it with `refund-agent resolve {case.subject}`."
        )
    if case.kind in UNPAID and not note:
        raise BadInput(
            f"The customer of case {case_id} has not been paid. Say in the note how they were "
            "paid, or why they will not be."
        )
    await db.execute(
        """update ledger.cases set handled_at = now(), handled_by = $2, note = coalesce($3, note)
        where case_id = $1""",
        case_id,
        by,
        note,
    )
    if case.kind == "undelivered":  # closing the case discards the receiver's events
        await db.execute("delete from ledger.undelivered where receiver = $1", case.subject)
    await audit(db, "case_handled", case.run_id or None, case_id=case_id, by=by)
    return (await _where(db, "case_id = $1", case_id))[0]


async def reopen(db: Connection, case_id: int, by: str) -> Case:
    """Undo `mark_handled`. The case keeps its note until someone writes another."""
    case = await get(db, case_id, locked=True)
    if objection := case.objection_to_reopening:
        raise BadInput(objection)
    try:
        await db.execute(
            "update ledger.cases set handled_at = null, handled_by = null where case_id = $1",
            case_id,
        )
    except UniqueViolationError:
        raise BadInput(f"A later case about the same matter as case {case_id} is open.") from None
    await audit(db, "case_reopened", case.run_id or None, case_id=case_id, by=by)
    return await get(db, case_id)


async def still_open(db: Connection) -> list[Case]:
    return await _where(db, f"handled_at is null order by {IN_TURN}")


async def count_open(db: Connection) -> int:
    return int(await db.fetchval("select count(*) from ledger.cases where handled_at is null"))


async def of_run(db: Connection, run_id: str) -> list[Case]:
    """The run's own cases, and the case that it joined."""
    return await _where(db, f"{_OF_RUN} order by case_id", run_id)


async def _where(db: Connection, condition: str, *values: object) -> list[Case]:
    rows = await db.fetch(f"select {COLUMNS} from ledger.cases where {condition}", *values)
    return [Case.model_validate(dict(row)) for row in rows]
