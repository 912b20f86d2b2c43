"""Seeing a change through: its parcel arrives, its balance is paid, or it lapses.

Whenever that leaves something to pay or to send, a run with no model is admitted. Its request id is
a digest of how far the order's changes have got, so each step forward starts exactly one.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from refund_agent.backends.wiring import SCRATCH_PREFIX
from refund_agent.books.balance import Books, balance
from refund_agent.books.changed import with_changes
from refund_agent.core.account import Account
from refund_agent.core.changes import OrderChange, Progress
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Count, count_of
from refund_agent.core.runs import RunRequest, WorkflowPlace
from refund_agent.core.shop import OrderRecords
from refund_agent.ledger import Ledger, audit, cases, grant_store, order_changes, runs
from refund_agent.ledger.database import Connection
from refund_agent.ledger.money_lock import lock_money

WATCHED_AFTER_LAPSING = timedelta(days=90)  # for a parcel that comes late


@dataclass
class OpenOrder:
    """One order's changes, under the money lock."""

    db: Connection
    account: Account
    books: Books
    now: datetime

    @classmethod
    async def locked(cls, db: Connection, account: Account, records: OrderRecords) -> Self:
        now = await lock_money(db)
        return cls(db, account, await _books(db, account, records), now)

    @property
    def changes(self) -> list[OrderChange]:
        return [change for change in self.books.records.changes if change.stage == "made"]

    @property
    def awaited(self) -> Count:
        return self.books.awaited

    async def receive(self, units: Count, by: str) -> None:
        """Staff have these units in hand. With none named, they have all that is awaited."""
        order_id = self.books.records.order.order_id
        if not self.awaited:
            raise BadInput(f"Order {order_id} awaits no return that the agent started.")
        if too_many := units - self.awaited:
            line_id = min(too_many)
            raise BadInput(f"The return awaits {self.awaited[line_id]} of line {line_id}, no more.")
        in_time = [change for change in self.changes if not change.progress.lapsed]
        left = units.copy() or count_of(s for one in in_time for s in one.awaited) or self.awaited
        await audit(self.db, "return_received", order_id=order_id, units=dict(left), by=by)
        for change in sorted(self.changes, key=lambda one: one.progress.lapsed):
            received = list(change.received)
            for place, swap in enumerate(change.effects.returns):
                more = min(left[swap.line_id], change.still_awaited[place])
                left[swap.line_id] -= more
                received[place] += more
            if received != change.received:
                came_late = change.progress.lapsed or self.now > change.lapses_at
                await self.note(change, received=received, came_late=came_late)

    async def record_payment(self, change_id: str, by: str, note: str) -> int:
        """Staff have collected the change's balance. Returns the amount."""
        change = next((one for one in self.changes if one.change_id == change_id), None)
        if not (change and (due := self.books.due_for(change))):
            raise BadInput(f"{change_id} is made, and has no balance due.")
        shown = (self.books.records.unchanged or self.books.records).payments
        progress = change.progress
        paid = progress.paid_by_hand_minor + due
        await self.note(
            change,
            paid_by_hand_minor=paid,
            captured_before_minor=max(
                sum(one.amount_minor for one in shown if one.status == "captured"),
                self.books.captured + due - paid,
            ),
        )
        await audit(self.db, "balance_paid", change.run_id, change_id=change_id, due=due, by=by)
        await cases.close_about(self.db, _balance_of(change), by, note)
        return due

    async def move_on(self, ledger: Ledger, place: WorkflowPlace) -> tuple[str, RunRequest] | None:
        """Record where each change stands. Returns the run that this admits, if any, which the
        caller starts. The reconciler starts it if the caller dies first."""
        for change in self.changes:
            if change.awaited and self.now > change.lapses_at and not change.progress.lapsed:
                await self.note(change, lapsed=True)
        for change in self.changes:
            await self._note_balance(change)
        moved = [change for change in self.changes if self._stage_of(change)]
        stages = [self.account, [self._stage_of(change) for change in moved]]
        run_id = runs.run_id_of(ledger, request_id := f"follow-up:{runs.digest_of(stages)[:32]}")
        if not moved or await runs.find(self.db, run_id):
            return None
        request = await self._request(request_id, moved)
        await runs.admit(self.db, run_id, request, place)
        return run_id, request

    def _stage_of(self, change: OrderChange) -> list[object] | None:
        """None while the change calls for no run."""
        if change.arrived:
            waits = self.books.waits_for_a_balance and bool(self.books.due_for(change))
            return [change.change_id, change.received, waits]
        was_made_by_hand = change.effects.removals and not change.pays_a_refund
        return [change.change_id] if was_made_by_hand and change.effects.payout_minor else None

    async def _note_balance(self, change: OrderChange) -> None:
        due = self.books.due_for(change)
        since = (change.progress.due_since or self.now) if due else None
        progress = change.progress.model_copy(update={"due_minor": due, "due_since": since})
        is_awaited = bool(change.awaited) and self.now < change.lapses_at + WATCHED_AFTER_LAPSING
        await order_changes.note_progress(
            self.db, change.change_id, progress, is_awaited or due > 0
        )
        subject, days = _balance_of(change), change.effects.return_days
        if not since:
            if change.progress.due_minor:
                await cases.close_about(self.db, subject, "the ledger", "Nothing is due any more.")
        elif self.now > since + timedelta(days=days) and not await cases.was_raised(
            self.db, subject
        ):
            detail = (
                f"Order {change.order_id} has had a balance of {self.books.format(due)} due for "
                f"{days} days. Collect it and resolve {change.change_id}, or undo the change."
            )
            about = cases.About(change.order_id)
            await cases.raise_case(self.db, "balance_due", change.run_id, subject, detail, about)

    async def note(self, change: OrderChange, **progress: object) -> None:
        updated = Progress.model_validate(dict(change.progress) | progress)
        await order_changes.note_progress(self.db, change.change_id, updated, is_open=True)
        self.books = await _books(self.db, self.account, self.books.records)

    async def _request(self, request_id: str, moved: list[OrderChange]) -> RunRequest:
        """The run writes in the conversation of the change that moved last."""
        latest = max(moved, key=lambda change: (change.is_open, change.created_at))
        first, shop = await runs.get(self.db, latest.run_id), self.account.shop
        what = "The return" if latest.arrived else "The edit"
        return RunRequest(
            **first.model_dump(include={"customer_id", "workspace", "profile", "thread_id"}),
            text=f"{what} on order {latest.order_id} is to be seen through.",
            request_id=request_id,
            language=await runs.language_of(self.db, first),
            follows=latest.order_id,
            scratch_shop=shop.removeprefix(SCRATCH_PREFIX)
            if shop.startswith(SCRATCH_PREFIX)
            else None,
        )


async def _books(db: Connection, account: Account, records: OrderRecords) -> Books:
    changes = await order_changes.of_customer(db, account, records.order.customer_id)
    records = with_changes(records, changes)
    return balance(records, await grant_store.relevant_to(db, account, records), None)


def _balance_of(change: OrderChange) -> str:
    return f"the balance of {change.change_id}"
