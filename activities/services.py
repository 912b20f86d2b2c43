"""What activities work with."""

from dataclasses import dataclass, field

from activities.room import Room
from activities.telemetry import Telemetry
from refund_agent.backends.wiring import Backends
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.deciders import Decider
from refund_agent.ledger import Ledger, attempts, runs
from refund_agent.profiles import Profile
from refund_agent.settings import Settings

REMEMBERED_RUNS = 1_000


@dataclass(frozen=True)
class Services:
    settings: Settings
    ledger: Ledger
    backends: Backends
    deciders: dict[str, Decider]
    profiles: dict[str, Profile]
    telemetry: Telemetry
    room: Room
    _terms: dict[str, Terms] = field(default_factory=dict)

    async def load_run(self, run_id: str) -> tuple[Run, Terms]:
        async with self.ledger.reading() as db:
            run = await runs.get(db, run_id)
            terms = await runs.terms_of(self.ledger, db, run)
        assert terms, "the run was opened before anything else was scheduled"
        return run, terms

    async def terms(self, run_id: str) -> Terms:
        """They are frozen, so remembering them safely saves each activity a read."""
        if len(self._terms) > REMEMBERED_RUNS:
            self._terms.clear()
        if run_id not in self._terms:
            _, self._terms[run_id] = await self.load_run(run_id)
        return self._terms[run_id]

    async def transcript(self, run_id: str) -> Transcript:
        async with self.ledger.reading() as db:
            return await attempts.transcript_of(db, run_id)
