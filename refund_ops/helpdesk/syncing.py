"""Bringing one ticket and its thread in step. Each pass starts from what both hold now, so a
repeated hint, a lost answer or a dead worker changes nothing."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial

from temporalio import activity
from temporalio.service import RPCError

from activities.boundary import back_off
from activities.messages import TicketSync
from refund_agent.agent import closing, threads
from refund_agent.core.errors import BadInput, Refused, SetupError, ToolError, without_message
from refund_agent.core.record import checked
from refund_agent.core.runs import Run, RunRequest
from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_agent.ledger import Ledger, cases, conversations, helpdesk, replies, runs, signals
from refund_agent.settings import Settings
from refund_ops.desk import Desk
from refund_ops.helpdesk import Comment, Helpdesk, Post, Ticket, posts
from refund_ops.helpdesk.posts import MOST_REPLIES, Audience
from refund_ops.helpdesk.zendesk import Zendesk

log = logging.getLogger("refund_agent.helpdesk")


@asynccontextmanager
async def open_syncing(settings: Settings, ledger: Ledger) -> AsyncIterator["Syncing"]:
    prefix = settings.of(ZendeskSettings).thread_prefix
    desk = Desk(settings, ledger, lambda _: None)
    await desk.check_profile(settings.of(ZendeskSettings).zendesk_profile, None)
    async with ledger.transaction() as db:
        await helpdesk.bookmark_of(db, prefix)  # the first start is where it begins
    async with aclosing(Zendesk(settings, partial(cases.credential_refused, ledger))) as zendesk:
        yield Syncing(desk, zendesk, prefix, settings.of(ZendeskSettings).zendesk_profile)


class Syncing:
    def __init__(self, desk: Desk, channel: Helpdesk, prefix: str, profile: str) -> None:
        self._desk = desk
        self._ledger = desk.ledger
        self._channel = channel
        self._prefix = prefix
        self._profile = profile

    @activity.defn
    async def poll_helpdesk(self) -> None:
        async with self._ledger.transaction() as db:
            since, cursor = await helpdesk.bookmark_of(db, self._prefix)
        with _retried_forever():
            async for ticket_ids, after in self._channel.changed(since, cursor):
                async with self._ledger.transaction() as db:
                    await helpdesk.hint(
                        db, [self._prefix + one for one in ticket_ids], pushed=False
                    )
                    if after:
                        await helpdesk.move_bookmark(db, self._prefix, after)

    @activity.defn
    async def sync_ticket(self, sync: TicketSync) -> None:
        """A post changes the ticket's version, so it is read again before the next."""
        if not sync.thread_id.startswith(self._prefix):  # the settings now name another account
            return
        ticket_id = sync.thread_id.removeprefix(self._prefix)
        with _retried_forever():
            while True:
                ticket = await self._channel.read(ticket_id)
                ticket = ticket or Ticket(ticket_id, None, None, True, "", [])
                async with self._ledger.reading() as db:
                    posted = await helpdesk.posted(db, sync.thread_id)
                due = [] if ticket.is_closed else await self._take_in(sync, ticket, posted)
                due += await self._posts_of_runs(sync.thread_id, ticket, posted)
                if not (post := next((one for one in due if one.key not in posted), None)):
                    return
                await self._post(sync.thread_id, ticket, post)

    async def _take_in(
        self, sync: TicketSync, ticket: Ticket, posted: dict[str, bool]
    ) -> list[Post]:
        """Hand the requester's new comments to the thread. Returns a note for each that is left."""
        async with self._ledger.transaction() as db:
            since, _ = await helpdesk.bookmark_of(db, self._prefix)
            earlier = await threads.runs_of(db, sync.thread_id)
        open_run = next((run for run in earlier if not (run.status or run.asked_by)), None)
        new_comments = [
            comment
            for comment in posts.to_consider(ticket, since, sync.pushed, open_run)
            if f"left:{comment.comment_id}" not in posted
            and not await self._is_taken(sync.thread_id, comment)
        ]
        if earlier or new_comments:  # before a run starts, which asks who has the conversation
            await self._record_conversation(sync.thread_id, ticket, earlier)
        if not new_comments:
            return []
        unchecked = None if await self._channel.checks_senders() else posts.SENDERS_UNCHECKED
        left, messages = [], {}
        for comment in new_comments:
            why = posts.why_not_believed(ticket, comment) or unchecked
            if _replies_in(posted) >= MOST_REPLIES and not open_run:
                why = why or f"The agent has replied {MOST_REPLIES} times on this ticket."
            try:
                if why:
                    raise BadInput(why)
                messages[comment] = self._message(sync.thread_id, ticket, comment)
            except BadInput as error:
                left.append(posts.left_to_staff(comment, str(error)))
        try:
            await self._desk.add_to_thread(list(messages.values()))
        except BadInput as error:
            left += [posts.left_to_staff(comment, str(error)) for comment in messages]
        return left

    async def _record_conversation(
        self, thread_id: str, ticket: Ticket, earlier: list[Run]
    ) -> None:
        async with self._ledger.transaction() as db:
            known_texts = []
            if any(map(posts.is_staffs_answer, ticket.comments)):
                for run in earlier:
                    known_texts += await closing.drafts_of(self._ledger, db, run)
                    known_texts += [reply.text for reply in await replies.of_run(db, run.run_id)]
            events = posts.events_of(ticket, known_texts)
            if ticket.is_solved and earlier:
                events.append(conversations.HelpdeskEvent("solved", earlier[-1].now))
            await conversations.record(db, thread_id, events)

    async def _is_taken(self, thread_id: str, comment: Comment) -> bool:
        """By a run that is past needing to be started or woken for it."""
        message_id = posts.message_id_of(thread_id, comment)
        async with self._ledger.reading() as db:
            for run in await threads.runs_of(db, thread_id):
                if run.request_id == message_id:
                    return bool(run.terms_id or run.status)
                if await signals.receipt_of(db, run.run_id, threads.signal_id_of(message_id)):
                    return bool(run.status) or activity.info().attempt == 1
        return False

    def _message(self, thread_id: str, ticket: Ticket, comment: Comment) -> RunRequest:
        return checked(
            RunRequest,
            text=comment.text,
            subject=ticket.subject if comment == ticket.comments[0] else None,
            customer_id=ticket.customer_id,
            request_id=posts.message_id_of(thread_id, comment),
            thread_id=thread_id,
            profile=self._profile,
        )

    async def _posts_of_runs(
        self, thread_id: str, ticket: Ticket, posted: dict[str, bool]
    ) -> list[Post]:
        audience, due = (
            Audience(ticket, _replies_in(posted), self._desk.settings.console_url),
            list[Post](),
        )
        async with self._ledger.reading() as db:
            found = [run for run in await threads.runs_of(db, thread_id) if not run.dry_run]
            terms = [await runs.terms_of(self._ledger, db, run) for run in found]
        for run, its_terms in zip(found, terms, strict=True):
            may_send = bool(its_terms and its_terms.send_replies)
            due += posts.posts_of(await self._desk.view(run.run_id), may_send, audience)
        return due

    async def _post(self, thread_id: str, ticket: Ticket, post: Post) -> None:
        mark = posts.mark_of(self._ledger.installation, thread_id, post.key)
        ours = [one for one in ticket.comments if one.author == "staff" and mark in one.text]
        try:
            if ticket.is_closed and not ours:
                raise Refused("The ticket is closed or deleted.")
            if not ours:
                await self._channel.comment(ticket, posts.marked(post, mark), post.public)
            is_public, failure = ours[0].public if ours else post.public, None
        except Refused as error:
            is_public, failure = False, error
        if post.tags and not failure:
            with suppress(Refused):
                await self._channel.tag(ticket.ticket_id, post.tags)
        async with self._ledger.transaction() as db:
            await helpdesk.note_posted(db, thread_id, post.key, is_public)
            if (
                failure and post.run_id and not post.tags
            ):  # a tagged one has its own case or request
                detail = f"A reply could not be put on ticket {ticket.ticket_id}. {failure}"
                await cases.raise_case(db, "undelivered", post.run_id, post.key, detail)


def _replies_in(posted: dict[str, bool]) -> int:
    return sum(posts.is_agents_reply(key, public) for key, public in posted.items())


@contextmanager
def _retried_forever() -> Iterator[None]:
    """Nothing is given up: Temporal tries again until the helpdesk, or Temporal itself, is back."""
    try:
        yield
    except ToolError as error:
        raise back_off(str(error), error.retry_after_seconds) from None
    except (Refused, SetupError, RPCError) as error:
        raise back_off(str(error)) from None
    except Exception as error:  # its hint is gone, so nothing else would come back to the ticket
        log.error("A ticket could not be synced: %s", without_message(error))
        raise back_off(f"It raised {type(error).__name__}. See the worker's log.") from None
