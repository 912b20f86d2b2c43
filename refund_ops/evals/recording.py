"""Reads a finished run from the ledger, for replays and evals."""

from dataclasses import dataclass, field

from refund_agent.core.actions import Action
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Leg
from refund_agent.core.report import Report
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.ledger import Ledger, action_store, attempts, grant_store, privacy, runs
from refund_ops.evals.cases import LaterMessage


@dataclass(frozen=True)
class Recording:
    run: Run
    terms: Terms
    transcript: Transcript
    legs: list[Leg]
    report: Report
    actions: list[Action] = field(default_factory=list)

    @property
    def replies(self) -> list[str]:
        """The customer's answers, in the order of the run's questions."""
        return [self.transcript.messages[index] for index in self._reply_indexes()]

    @property
    def unprompted(self) -> list[LaterMessage]:
        heard = [turn.inbox.messages_heard for turn in self.transcript.turns]
        replies = self._reply_indexes()
        return [
            LaterMessage(text=text, before_step=1 + sum(count <= index for count in heard[:-1]))
            for index, text in enumerate(self.transcript.messages)
            if index not in replies
        ]

    def _reply_indexes(self) -> list[int]:
        return [
            turn.inbox.messages_heard
            for turn in self.transcript.turns
            for call in turn.calls
            if (seen := self.transcript.observations.get(call.call_id))
            and seen.source == "customer"
        ]


async def read_recording(ledger: Ledger, run_id: str) -> Recording:
    async with ledger.database.snapshot() as db:
        run = await runs.get(db, run_id)
        terms = await runs.terms_of(ledger, db, run)
        if not run.status:
            raise BadInput(f"{run_id} is still {run.state}. Let it finish, or `cancel` it.")
        if not terms or not run.report:
            raise BadInput(f"{run_id} has no recorded steps. Choose another run.")
        if run.follows:
            raise BadInput(f"{run_id} follows a return, with no decider to try again.")
        if run.asked_by:
            raise BadInput(f"{run_id} is a refund by {run.asked_by}, with no decider to try again.")
        transcript = await attempts.transcript_of(db, run.run_id)
        if run.ticket == privacy.ERASED and not transcript.turns:
            raise BadInput(f"The text and steps of {run_id} were erased. Choose another run.")
        refunds, actions = (
            await grant_store.of_run(db, run_id),
            await action_store.of_run(db, run_id),
        )
    return Recording(
        run, terms, transcript, refunds, Report.model_validate_json(run.report), actions
    )
