"""What staff do and ask that needs no Temporal."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from refund_agent.core.approvals import Approver
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json, explain
from refund_agent.core.runs import Person, Run
from refund_agent.core.views import approval_view
from refund_agent.ledger import (
    Ledger,
    approvers,
    cases,
    kept_settings,
    money_lock,
    overview,
    runs,
    signins,
)
from refund_agent.ledger.cases import Case
from refund_agent.ledger.kept_settings import KeptSettings
from refund_agent.ledger.overview import Cost, Outcomes, Refunded
from refund_agent.ledger.signins import SignIn
from refund_agent.money import gate, store
from refund_agent.money.model import Grant, Leg, grants_of
from refund_agent.profiles.loading import replaced_profiles
from refund_agent.settings import Settings

T = TypeVar("T")


class Workload(NamedTuple):
    paused: bool
    waiting_count: int
    case_count: int


def checked(model: Callable[..., T], **fields: Any) -> T:
    """Build a record from a person's input."""
    try:
        return model(**fields)
    except ValidationError as error:
        raise BadInput(f"That cannot be used. {explain(error)}.") from None


class LedgerDesk:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.settings = settings
        self.ledger = ledger

    async def ping(self) -> bool:
        async with self.ledger.reading() as db:
            return bool(await db.fetchval("select true"))

    async def workload(self) -> Workload:
        async with self.ledger.reading() as db:
            paused, waiting = await money_lock.is_paused(db), await overview.count_waiting(db)
            return Workload(paused, waiting, await cases.count_open(db))

    async def totals(self, since: datetime) -> tuple[list[Outcomes], list[Refunded], list[Cost]]:
        # The demo and the evals fill a trial's charts, and must not blur a live shop's.
        scratch = self.settings.gateway == "sandbox"
        async with self.ledger.database.snapshot() as db:
            return (
                await overview.outcomes(db, since, scratch=scratch),
                await overview.refunded(db, since, scratch=scratch),
                await overview.model_cost(db, since, scratch=scratch),
            )

    async def run(self, run_id: str) -> Run:
        async with self.ledger.reading() as db:
            return await runs.get(db, run_id)

    async def latest_runs(self, limit: int, skip: int = 0, named: str = "") -> list[Run]:
        async with self.ledger.reading() as db:
            return await overview.latest_runs(db, limit, skip, named)

    async def count_messages(self, run_id: str) -> int:
        async with self.ledger.reading() as db:
            return await runs.count_messages(db, run_id)

    async def grants(self, run_id: str) -> list[Grant]:
        async with self.ledger.reading() as db:
            return grants_of(await store.of_run(db, run_id))

    async def approvals(self) -> list[Json]:
        """Every request that waits for a person, the oldest first."""
        async with self.ledger.reading() as db:
            waiting = grants_of(await store.awaiting_approval(db))
        return [approval_view(grant, grant.waiting) for grant in waiting]

    async def approval_queue(self, limit: int, skip: int) -> list[tuple[Grant, str]]:
        async with self.ledger.reading() as db:
            return await overview.waiting(db, limit, skip)

    async def open_cases(self) -> list[Case]:
        async with self.ledger.reading() as db:
            return await cases.still_open(db)

    async def case_queue(self, limit: int, skip: int) -> list[tuple[Case, str]]:
        async with self.ledger.reading() as db:
            return await overview.open_cases(db, limit, skip)

    async def mark_handled(self, case_id: int, by: str, note: str | None) -> Case:
        person = checked(Person, name=by, note=(note or "").strip() or None)
        async with self.ledger.transaction() as db:
            return await cases.mark_handled(db, case_id, person.name, person.note)

    async def resolve(self, intent_id: str, made: bool, by: str, note: str) -> Leg:
        if not note.strip():
            raise BadInput("Say in the note how you know whether the refund was made.")
        person = checked(Person, name=by, note=note)
        async with self.ledger.transaction() as db:
            return await gate.resolve(db, intent_id, made, person.name, person.note or "")

    async def set_paused(self, paused: bool, by: str, note: str | None) -> None:
        async with self.ledger.transaction() as db:
            await money_lock.set_paused(db, paused, by, note)

    async def lost_settings(self) -> list[str]:
        """Why a worker with these settings would refuse to start."""
        async with self.ledger.reading() as db:
            return await kept_settings.losses(db, self._kept)

    async def accept_settings(self, by: str) -> KeptSettings:
        async with self.ledger.transaction() as db:
            await kept_settings.accept(db, self._kept, by)
        return self._kept

    @property
    def _kept(self) -> KeptSettings:
        return KeptSettings(self.settings.gateway, replaced_profiles(self.settings.profiles))

    async def approvers(self) -> list[Approver]:
        async with self.ledger.reading() as db:
            return await approvers.everyone(db)

    async def add_approver(self, name: str, limits_minor: dict[str, int]) -> str:
        """Returns their token."""
        async with self.ledger.transaction() as db:
            return await approvers.add(db, name, limits_minor)

    async def revoke_approver(self, name: str) -> None:
        async with self.ledger.transaction() as db:
            await approvers.revoke(db, name)

    async def sign_in(self, name: str, token: str, earlier_key: str | None) -> str | None:
        """The new sign-in's key, if the name and token are a current approver's."""
        async with self.ledger.transaction() as db:
            key = await signins.begin(db, name, token)
            if key and earlier_key:
                await signins.end(db, earlier_key)
        return key

    async def signed_in(self, key: str) -> SignIn | None:
        async with self.ledger.reading() as db:
            return await signins.find(db, key)

    async def sign_out(self, key: str) -> None:
        async with self.ledger.transaction() as db:
            await signins.end(db, key)
