"""Starting a run, adding messages to it, following it and cancelling it."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from temporalio.service import RPCError, RPCStatusCode

from activities import starting
from refund_agent.agent import drafts, threads
from refund_agent.agent.context import inbox_for
from refund_agent.agent.own_words import ToReview
from refund_agent.agent.run_document import RunDocument
from refund_agent.agent.run_view import run_view
from refund_agent.agent.signals import take_if_unsignalled
from refund_agent.core.attachments import GivenFile, read_files, text_or_placeholder
from refund_agent.core.documents import Receipt
from refund_agent.core.errors import BadInput
from refund_agent.core.record import Json, checked
from refund_agent.core.runs import Message, Run, RunRequest
from refund_agent.core.text import clip, storable
from refund_agent.core.transcript import REVIEW
from refund_agent.deciders import Context
from refund_agent.ledger import (
    action_store,
    attachments,
    attempts,
    grant_store,
    kept_settings,
    lifecycle,
    offers,
    privacy,
    runs,
)
from refund_agent.profiles import load_profile
from refund_agent.profiles.loading import profile_folders
from refund_agent.profiles.profile import check_rung
from refund_ops.batch.forecast import Forecast, forecast_of
from refund_ops.desk.temporal import require_history_key, signal_and_wait, wait_until
from workflows import client as temporal

if TYPE_CHECKING:
    from refund_ops.desk import Desk


async def start(desk: Desk, request: RunRequest) -> str:
    """Start the request's run, or find the one that it has. In a thread it may join the open
    run instead. Returns the run id."""
    request = request.model_copy(update={"request_id": request.request_id or uuid.uuid4().hex})
    if request.thread_id and not request.staff:
        return (await desk.add_to_thread([request]))[0]
    await _get_ready(desk, request)
    async with desk.ledger.reading() as db:
        run = await runs.admit(
            db,
            runs.run_id_of(desk.ledger, request.request_id or ""),
            request,
            starting.workflow_place(desk.settings),
        )
    await starting.start_admitted(await desk.client(), desk.ledger, desk.settings, run, request)
    return run.run_id


async def add_to_thread(desk: Desk, messages: list[RunRequest]) -> list[str]:
    """Add the messages together, so that no run acts on the first alone. Safe to repeat."""
    for message in messages:
        await _get_ready(desk, message)
    return await starting.add_to_thread(await desk.client(), desk.ledger, desk.settings, messages)


async def check_profile(desk: Desk, name: str, rung: int | None) -> None:
    """Raises `BadInput` unless these settings or a worker have the profile, with this rung."""
    if name not in desk.rungs_by_profile:
        async with desk.ledger.reading() as db:
            desk.rungs_by_profile |= await kept_settings.published(db)
        folders = profile_folders(desk.settings.profiles)
        if name in folders:
            desk.rungs_by_profile[name] = list(load_profile(folders[name]).file.rungs)
            async with desk.ledger.reading() as db:  # so that its runs wait for a worker
                await kept_settings.publish(db, {name: desk.rungs_by_profile[name]})
        elif name not in desk.rungs_by_profile:
            known = ", ".join(sorted({*folders, *desk.rungs_by_profile}))
            raise BadInput(f"There is no profile {name}. Choose from {known}.")
    check_rung(name, desk.rungs_by_profile[name], rung)


async def _get_ready(desk: Desk, request: RunRequest) -> None:
    await desk.check_profile(request.profile, request.rung)
    await require_history_key(desk, has_words=True)
    client = await desk.client()
    if not desk.has_search_attributes:
        await temporal.register_search_attributes(client)
        desk.has_search_attributes = True


async def keep_files(desk: Desk, given: Sequence[GivenFile]) -> list[str]:
    """Returns their ids, for a request or a message to carry."""
    if not given:
        return []
    files = await asyncio.to_thread(read_files, given)
    async with desk.ledger.transaction() as db:
        return await attachments.keep(db, files)


async def image(desk: Desk, file_id: str) -> bytes | None:
    async with desk.ledger.reading() as db:
        return (await attachments.images(db, [storable(file_id)])).get(file_id)


async def add_message(
    desk: Desk,
    run_id: str,
    text: str,
    message_id: str | None = None,
    file_ids: Sequence[str] = (),
) -> tuple[str, Receipt]:
    """Returns the id of the run that took the message, which in a thread may be a later run."""
    run, text = await desk.run(run_id), text_or_placeholder(text, file_ids)
    words = checked(Message, text=text, attachments=file_ids)
    if not run.thread_id:
        signal_id = threads.signal_id_of(message_id) if message_id else None
        return run_id, await _send_message(desk, run_id, words, signal_id)
    same = run.model_dump(include={"customer_id", "workspace", "profile", "dry_run", "thread_id"})
    # A message's id need be unique only within its thread.
    own_id = message_id and f"message:{runs.digest_of([run.thread_id, message_id])[:32]}"
    run_id = await desk.start(
        checked(RunRequest, **same, **words.payload(), rung=run.rung, request_id=own_id)
    )
    return run_id, Receipt(name="customer_message", counted=True, reason="Added to the thread.")


async def reply(desk: Desk, run_id: str, text: str) -> Receipt:
    return await _send_message(desk, run_id, checked(Message, text=text))


async def _send_message(
    desk: Desk, run_id: str, message: Message, signal_id: str | None = None
) -> Receipt:
    signal_id = signal_id or uuid.uuid4().hex
    await require_history_key(desk, has_words=True)
    async with desk.ledger.transaction() as db:
        await runs.get(db, run_id)
        answer = await take_if_unsignalled(db, run_id, signal_id, message)
    return answer or await signal_and_wait(
        desk, run_id, "customer_message", message.payload(), signal_id
    )


async def run(desk: Desk, run_id: str) -> Run:
    async with desk.ledger.reading() as db:
        return await runs.get(db, run_id)


async def run_of_request(desk: Desk, request_id: str) -> Run | None:
    async with desk.ledger.reading() as db:
        return await runs.find(db, runs.run_id_of(desk.ledger, storable(request_id)))


async def count_messages(desk: Desk, run_id: str) -> int:
    async with desk.ledger.reading() as db:
        return await runs.count_messages(db, run_id)


async def document(desk: Desk, run_id: str) -> RunDocument:
    return await run_view(desk.ledger, run_id, desk.temporal_url(run_id))


async def view(desk: Desk, run_id: str) -> Json:
    """`document` as JSON, for a caller who relays its question to the customer."""
    return (await desk.note_shown(await desk.document(run_id))).as_json()


async def note_shown(desk: Desk, run: RunDocument) -> RunDocument:
    """From now on, the customer's yes is a yes to the offer in this document."""
    if run.pending_question and run.pending_question.offer_id:
        async with desk.ledger.transaction() as db:
            await offers.note_shown(db, run.run_id, run.pending_question.offer_id)
    return run


async def watch(
    desk: Desk, run_id: str, show: Callable[[RunDocument], None] | None = None
) -> RunDocument:
    """Wait until the run ends or needs a person, passing each look at it to `show`."""

    async def look() -> RunDocument | None:
        if not show and (await desk.run(run_id)).state == "running":
            return None
        document = await desk.document(run_id)
        if show:
            show(document)
        return document if document.state != "running" else None

    return await wait_until(desk, run_id, look)


async def follow(desk: Desk, run_id: str, show: Callable[[Json], None] | None = None) -> Json:
    """`watch`, as JSON."""
    show_document = (lambda document: show(document.as_json())) if show else None
    return (await desk.note_shown(await desk.watch(run_id, show_document))).as_json()


async def stop(desk: Desk, run_id: str) -> RunDocument:
    """Cancel the run, and wait until it has ended."""
    if status := (await desk.run(run_id)).status:
        raise BadInput(f"{run_id} has already finished as {status}.")
    try:
        await (await desk.client()).get_workflow_handle(run_id).cancel()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    # Ahead of a send that is due a retry, and of a reconciler that would start its workflow.
    async with desk.ledger.transaction() as db:
        await lifecycle.mark_stopping(db, run_id)

    async def finished() -> RunDocument | None:
        return await desk.document(run_id) if (await desk.run(run_id)).status else None

    return await wait_until(desk, run_id, finished)


async def cancel(desk: Desk, run_id: str) -> Json:
    """`stop`, as JSON."""
    return (await desk.stop(run_id)).as_json()


async def model_request(desk: Desk, run_id: str, which: str) -> Json:
    """What the model was sent, rebuilt from the ledger. `which` is a step's number, or `review` for
    the last review. The numbers after the last step are the reviews, in order."""
    from refund_agent.deciders.claude import request_body  # the SDK is slow to import
    from refund_agent.deciders.reviewer import review_context

    async with desk.ledger.database.snapshot() as db:
        run = await runs.get(db, run_id)
        terms = await runs.terms_of(desk.ledger, db, run)
        transcript = await attempts.transcript_of(db, run_id)
        tried = await attempts.of_run(db, run_id)
    if not (terms and terms.model):
        raise BadInput(f"{run_id} has made no request: no model decides in it.")
    if run.ticket == privacy.ERASED and not transcript.turns:
        raise BadInput(f"The text and steps of {run_id} were erased.")
    reviews = [a for a in tried if (a.kind, a.name, a.attempt) == ("model", REVIEW, 1)]
    last = run.steps + len(reviews)
    number = last if which == REVIEW and reviews else int(which) if which.isdecimal() else 0
    if not 1 <= number <= last:
        raise BadInput(
            f"{run_id} has no step {clip(which, 20)}. It has made {run.steps}, "
            f"and {len(reviews)} reviews."
        )
    if number > run.steps:
        asked = ToReview.model_validate_json(reviews[number - run.steps - 1].arguments)
        return request_body(review_context(terms, asked))
    before = transcript.model_copy(update={"turns": transcript.turns[: number - 1]})
    answered = transcript.turns[number - 1 : number]
    inbox = answered[0].inbox if answered else inbox_for(terms, before)
    context = Context(terms, before, inbox)
    async with desk.ledger.reading() as db:
        images = await attachments.images(db, context.image_ids)
    return request_body(Context(terms, before, inbox, images))


async def forecast(desk: Desk, run_id: str) -> Forecast:
    """How a finished dry run would have ended as a real one."""
    async with desk.ledger.database.snapshot() as db:
        run = await runs.get(db, run_id)
        terms = await runs.terms_of(desk.ledger, db, run)
        transcript = await drafts.transcript_now(db, run.run_id, terms)
        legs, actions = (
            await grant_store.of_run(db, run_id),
            await action_store.of_run(db, run_id),
        )
    return forecast_of(run.status, terms, transcript, legs, actions)
