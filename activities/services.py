"""What activities work with."""

from dataclasses import dataclass

from activities.room import Room
from activities.telemetry import Telemetry
from refund_agent.backends.wiring import Backends
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.deciders import Decider
from refund_agent.ledger import Ledger, runs
from refund_agent.profiles import Profile
from refund_agent.settings import Settings


@dataclass(frozen=True)
class Services:
    settings: Settings
    ledger: Ledger
    backends: Backends
    deciders: dict[str, Decider]
    profiles: dict[str, Profile]
    telemetry: Telemetry
    room: Room

    async def load_run(self, run_id: str) -> tuple[Run, Terms]:
        async with self.ledger.reading() as db:
            run = await runs.get(db, run_id)
            terms = await runs.terms_of(self.ledger, db, run)
        assert terms, "the run was opened before anything else was scheduled"
        return run, terms
