"""What staff do and ask that needs no Temporal."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from refund_agent.agent import closing
from refund_agent.agent.proposals import inbox_for
from refund_agent.changes import gate
from refund_agent.changes.kind import Form
from refund_agent.changes.kinds import form_of
from refund_agent.changes.refund.views import approval_view
from refund_agent.core.actions import Action
from refund_agent.core.approvals import Approver
from refund_agent.core.documents import Pending, PendingAction, PendingApproval
from refund_agent.core.effects import Effect
from refund_agent.core.errors import BadInput
from refund_agent.core.grants import Grant, grants_of
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Person, Run
from refund_agent.core.text import storable
from refund_agent.deciders import Context
from refund_agent.ledger import (
    Ledger,
    action_store,
    approvers,
    attempts,
    cases,
    conversations,
    grant_store,
    helpdesk,
    kept_settings,
    money_lock,
    overview,
    privacy,
    replies,
    runs,
    signals,
    signins,
)
from refund_agent.ledger.cases import Case
from refund_agent.ledger.kept_settings import KeptSettings
from refund_agent.ledger.overview import (
    CaseFilter,
    CaseRow,
    Cost,
    FinishedBy,
    Outcomes,
    QueueFilter,
    Refunded,
    Sum,
    Waiting,
)
from refund_agent.ledger.replies import StaffReply
from refund_agent.ledger.signals import SentRuling
from refund_agent.ledger.signins import SignIn
from refund_agent.profiles.loading import replaced_profiles
from refund_agent.settings import Settings
from refund_ops.batch.forecast import Forecast, forecast_of
from refund_ops.desk.card_check import as_typed


class Workload(NamedTuple):
    paused: bool
    waiting_count: int
    case_count: int


class Totals(NamedTuple):
    outcomes: list[Outcomes]
    refunded: list[Refunded]
    costs: list[Cost]
    ways: FinishedBy
    by_reason: list[Sum]
    unconfirmed: list[Sum]  # now, however old
    causes: list[tuple[str, int]]


class LedgerDesk:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.settings = settings
        self.ledger = ledger

    async def workload(self) -> Workload:
        async with self.ledger.reading() as db:
            paused, waiting = await money_lock.is_paused(db), await overview.count_waiting(db)
            return Workload(paused, waiting, await cases.count_open(db))

    async def totals(self, since: datetime) -> Totals:
        # The demo and the evals fill a trial's charts, and must not blur a live shop's.
        scratch = self.settings.gateway == "sandbox"
        async with self.ledger.database.snapshot() as db:
            return Totals(
                await overview.outcomes(db, since, scratch=scratch),
                await overview.refunded(db, since, scratch=scratch),
                await overview.model_cost(db, since, scratch=scratch),
                await overview.ways(db, since, scratch=scratch),
                await overview.by_reason(db, since, scratch=scratch),
                await overview.unconfirmed(db, scratch=scratch),
                await overview.causes(db, since, scratch=scratch),
            )

    async def run(self, run_id: str) -> Run:
        async with self.ledger.reading() as db:
            return await runs.get(db, run_id)

    async def run_of_request(self, request_id: str) -> Run | None:
        async with self.ledger.reading() as db:
            return await runs.find(db, runs.run_id_of(self.ledger, storable(request_id)))

    async def latest_runs(self, limit: int, skip: int = 0, named: str = "") -> list[Run]:
        async with self.ledger.reading() as db:
            return await overview.latest_runs(db, limit, skip, named)

    async def count_messages(self, run_id: str) -> int:
        async with self.ledger.reading() as db:
            return await runs.count_messages(db, run_id)

    async def grants(self, run_id: str) -> list[Grant]:
        async with self.ledger.reading() as db:
            return grants_of(await grant_store.of_run(db, run_id))

    async def grant(self, run_id: str, intent_id: str) -> Grant:
        for grant in await self.grants(run_id):
            if any(leg.intent_id == intent_id for leg in grant.legs):
                return grant
        raise BadInput("It names no refund request of this run.")

    async def approvals(self) -> list[Json]:
        """`waiting_requests`, as JSON."""
        return [request.model_dump(mode="json") for request in await self.waiting_requests()]

    async def waiting_requests(self) -> list[Pending]:
        """Every request that waits for a person, the oldest first."""
        async with self.ledger.reading() as db:
            waiting = grants_of(await grant_store.awaiting_approval(db))
            actions = await action_store.awaiting_approval(db)
        requests: list[Pending] = [
            *(PendingApproval(**approval_view(grant, grant.waiting)) for grant in waiting),
            *(PendingAction(**action.request()) for action in actions),
        ]
        return sorted(requests, key=lambda request: request.created_at)

    async def action_queue(self, limit: int, skip: int) -> list[tuple[Action, Run]]:
        async with self.ledger.reading() as db:
            actions = await action_store.awaiting_approval(db, limit, skip)
            return [(action, await runs.get(db, action.run_id)) for action in actions]

    async def approval_queue(self, limit: int, skip: int, only: QueueFilter) -> list[Waiting]:
        async with self.ledger.reading() as db:
            return await overview.waiting(db, limit, skip, only)

    async def untaken_rulings(self, run_ids: list[str]) -> list[SentRuling]:
        async with self.ledger.reading() as db:
            return await signals.untaken(db, run_ids)

    async def case(self, case_id: int) -> Case:
        async with self.ledger.reading() as db:
            return await cases.get(db, case_id)

    async def open_cases(self) -> list[Case]:
        async with self.ledger.reading() as db:
            return await cases.still_open(db)

    async def case_queue(self, limit: int, skip: int, only: CaseFilter = "open") -> list[CaseRow]:
        async with self.ledger.reading() as db:
            return await overview.case_rows(db, limit, skip, only)

    async def hint(self, thread_id: str) -> None:
        """A helpdesk says that the thread's ticket has changed."""
        async with self.ledger.transaction() as db:
            await helpdesk.hint(db, [thread_id], pushed=True)

    async def send_reply(
        self, run_id: str, text: str, by: str, replies_seen: int, *, keep_numbers: bool = False
    ) -> StaffReply:
        """To the customer, as an event. Raises `LooksLikeACard` rather than cut a number out."""
        if not text.strip():
            raise BadInput("The reply is empty. Write it first.")
        text = as_typed(text.replace("\r\n", "\n"), keep_numbers=keep_numbers)
        person = checked(Person, name=by, note=text)
        async with self.ledger.transaction() as db:
            drafts = await closing.drafts_of(self.ledger, db, await runs.get(db, run_id))
            is_draft = any(conversations.same_words(text, draft) for draft in drafts)
            return await replies.send(
                db, run_id, text, person.name, replies_seen, in_own_words=not is_draft
            )

    async def mark_handled(self, case_id: int, by: str, note: str | None) -> Case:
        person = checked(Person, name=by, note=(note or "").strip() or None)
        async with self.ledger.transaction() as db:
            return await cases.mark_handled(db, case_id, person.name, person.note)

    async def reopen_case(self, case_id: int, by: str) -> Case:
        async with self.ledger.transaction() as db:
            return await cases.reopen(db, case_id, checked(Person, name=by).name)

    async def resolve(
        self,
        step_id: str,
        made: bool,
        by: str,
        note: str,
        reference: str | None = None,
        *,
        keep_numbers: bool = False,
        case_id: int | None = None,
    ) -> Any:
        """`reference` is that of a payment by hand, and can stand for the note. With
        `case_id`, it only settles that open case, and never corrects what a colleague recorded."""
        if reference := as_typed(reference or "", keep_numbers=keep_numbers) or None:
            reference = checked(Person, name=reference).name
        note = as_typed(note, keep_numbers=keep_numbers)
        note = note or (f"Paid: {reference}" if reference and made else "")
        person = _with_a_note(by, note)
        async with self.ledger.transaction() as db:
            if case_id is not None:
                await runs.lock(db, (await cases.get(db, case_id)).run_id)  # as `resolve` will
                await cases.get_open(db, case_id)
            form: Form[Effect] = form_of(step_id)
            return await gate.resolve(db, form, step_id, made, person.name, note, reference)

    async def resolve_any(
        self,
        subject: str,
        made: bool,
        by: str,
        note: str,
        reference: str | None = None,
        *,
        keep_numbers: bool = False,
        case_id: int | None = None,
    ) -> tuple[Json, str]:
        """A refund or an action: as JSON, and in words."""
        step = await self.resolve(
            subject, made, by, note, reference, keep_numbers=keep_numbers, case_id=case_id
        )
        return form_of(subject).listed(step), step.describe()

    async def model_request(self, run_id: str, step: int) -> Json:
        """Built again from the ledger, which keeps all that went into it."""
        from refund_agent.deciders.claude import request_body  # the SDK is slow to import

        async with self.ledger.database.snapshot() as db:
            run = await runs.get(db, run_id)
            terms = await runs.terms_of(self.ledger, db, run)
            transcript = await attempts.transcript_of(db, run_id)
        if not (terms and terms.model):
            raise BadInput(f"{run_id} has made no request: no model decides in it.")
        if run.ticket == privacy.ERASED and not transcript.turns:
            raise BadInput(f"The text and steps of {run_id} were erased.")
        if not 1 <= step <= run.steps:
            raise BadInput(f"{run_id} has no step {step}. It has made {run.steps}.")
        before = transcript.model_copy(update={"turns": transcript.turns[: step - 1]})
        answered = transcript.turns[step - 1 : step]
        inbox = answered[0].inbox if answered else inbox_for(terms, before)
        return request_body(Context(terms, before, inbox))

    async def forecast(self, run_id: str) -> Forecast:
        """How a finished dry run would have ended as a real one."""
        async with self.ledger.database.snapshot() as db:
            run = await runs.get(db, run_id)
            terms = await runs.terms_of(self.ledger, db, run)
            transcript = await closing.transcript_now(db, run, terms)
            legs, actions = (
                await grant_store.of_run(db, run_id),
                await action_store.of_run(db, run_id),
            )
        return forecast_of(run.status, terms, transcript, legs, actions)

    async def set_paused(self, paused: bool, by: str, note: str | None) -> None:
        async with self.ledger.transaction() as db:
            await money_lock.set_paused(db, paused, by, note)

    async def gateway_in_use(self) -> str:
        """That of the last worker to start, whatever these settings say."""
        async with self.ledger.reading() as db:
            return await kept_settings.gateway_in_use(db)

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
        return KeptSettings.of(self.settings, replaced_profiles(self.settings.profiles))

    async def approvers(self) -> list[Approver]:
        async with self.ledger.reading() as db:
            return await approvers.everyone(db)

    async def add_approver(
        self, name: str, limits_minor: dict[str, int], actions: Sequence[str] = ()
    ) -> str:
        """Returns their token."""
        async with self.ledger.transaction() as db:
            return await approvers.add(db, name, limits_minor, actions)

    async def allow_refunds(self, name: str, daily_minor: dict[str, int]) -> None:
        async with self.ledger.transaction() as db:
            await approvers.allow_refunds(db, name, daily_minor)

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


def _with_a_note(by: str, note: str) -> Person:
    if not note.strip():
        raise BadInput("Say in the note how you know whether it was made.")
    return checked(Person, name=by, note=note)
