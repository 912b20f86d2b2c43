"""Brings a helpdesk's tickets and the ledger's threads in step.

A webhook, a poll or a run's event only leaves a hint that a ticket should be looked at. Each pass
then starts from what the ticket and the ledger hold now, so a repeated hint, a lost response or a
dead worker changes nothing.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from refund_agent.agent import drafts, threads
from refund_agent.agent.run_view import run_view
from refund_agent.core.attachments import NO_WORDS
from refund_agent.core.errors import BadInput, Refused
from refund_agent.core.record import checked
from refund_agent.core.runs import Run, RunRequest
from refund_agent.core.tickets import has_no_visible_text
from refund_agent.helpdesks import Comment, Helpdesk, HelpdeskSettings, Ticket, posts
from refund_agent.helpdesks.posts import Post, RunOnTicket
from refund_agent.ledger import Ledger, cases, conversations, letters, mails, offers, runs, signals
from refund_agent.ledger import helpdesk as store
from refund_agent.ledger.letters import Delivery

Posted = dict[str, bool]  # for the key of each post already made, whether it was public


@dataclass(frozen=True)
class Syncing:
    settings: HelpdeskSettings
    helpdesk: Helpdesk
    ledger: Ledger
    # Starts a run for the customer's messages, or adds them to the thread's open run.
    add_to_thread: Callable[[list[RunRequest]], Awaitable[object]]
    console_url: str | None

    async def poll(self) -> None:
        """Leave a hint for each ticket that has changed since the last poll."""
        prefix = self.settings.thread_prefix
        async with self.ledger.transaction() as db:
            since, cursor = await store.bookmark_of(db, prefix)
        async for ticket_ids, next_cursor in self.helpdesk.changed(since, cursor):
            thread_ids = [prefix + ticket_id for ticket_id in ticket_ids]
            async with self.ledger.transaction() as db:
                await store.hint(db, thread_ids, pushed=False)
                if next_cursor:
                    await store.move_bookmark(db, prefix, next_cursor)

    async def sync(self, thread_id: str, *, pushed: bool, is_retry: bool) -> None:
        """Take in the ticket's new comments, and make every post that is due. `pushed` means that
        a webhook gave the hint."""
        ticket_id = thread_id.removeprefix(self.settings.thread_prefix)
        deleted = Ticket(ticket_id, None, None, is_closed=True, version="", comments=[])
        while True:  # a post changes the ticket's version, so read it again before the next
            ticket = await self.helpdesk.read(ticket_id) or deleted
            async with self.ledger.reading() as db:
                posted = await store.posted(db, thread_id)
            due = []
            if not ticket.is_closed:
                due += await self._take_in(thread_id, ticket, posted, pushed, is_retry)
            due += await self._posts_of_runs(thread_id, ticket, posted)
            if not (unposted := [post for post in due if post.key not in posted]):
                return
            await self._post(thread_id, ticket, unposted[0])

    async def _take_in(
        self, thread_id: str, ticket: Ticket, posted: Posted, pushed: bool, is_retry: bool
    ) -> list[Post]:
        """Add the requester's new comments to the thread. Returns a note for each comment that is
        left to staff."""
        async with self.ledger.transaction() as db:
            since, _ = await store.bookmark_of(db, self.settings.thread_prefix)
            earlier = await threads.runs_of(db, thread_id)
        open_run = next((run for run in earlier if run.is_a_ticket and not run.status), None)
        new_comments = [
            comment
            for comment in posts.to_consider(ticket, since, pushed, open_run)
            if f"left:{comment.comment_id}" not in posted
            and not await self._is_taken(thread_id, comment, is_retry)
        ]
        # This must come before a run starts, because the run asks who has the conversation.
        if earlier or new_comments:
            await self._record_conversation(thread_id, ticket, earlier)
        if open_run and open_run.state == "waiting_for_reply":
            await self._note_what_staff_wrote(open_run, ticket, new_comments)
        if not new_comments:
            return []

        why_none_is_taken = None
        if not await self.helpdesk.checks_senders():
            why_none_is_taken = posts.SENDERS_UNCHECKED
        elif _replies_in(posted) >= posts.MOST_REPLIES and not open_run:
            why_none_is_taken = posts.TOO_MANY_REPLIES
        notes, messages = [], {}
        for comment in new_comments:
            try:
                if why := posts.why_not_believed(ticket, comment) or why_none_is_taken:
                    raise BadInput(why)
                messages[comment] = await self._message(thread_id, ticket, comment)
            except BadInput as error:
                notes.append(posts.left_to_staff(comment, str(error)))
        try:
            await self.add_to_thread(list(messages.values()))
        except BadInput as error:
            notes += [posts.left_to_staff(comment, str(error)) for comment in messages]
        return notes

    async def _record_conversation(
        self, thread_id: str, ticket: Ticket, earlier: list[Run]
    ) -> None:
        async with self.ledger.transaction() as db:
            known_texts = []
            if any(map(posts.is_staffs_answer, ticket.comments)):
                for run in earlier:
                    known_texts += await drafts.drafts_of(self.ledger, db, run)
                    known_texts += [sent.text for sent in await letters.of_run(db, run.run_id)]
            events = posts.events_of(ticket, known_texts)
            if ticket.is_solved and earlier:
                events.append(conversations.HelpdeskEvent("solved", earlier[-1].now))
            await conversations.record(db, thread_id, events)
            answered = [one.created_at for one in ticket.comments if posts.is_staffs_answer(one)]
            answered += [event.at for event in events if event.kind == "solved"]
            if answered:
                await letters.unqueue_answered(db, thread_id, max(answered))

    async def _note_what_staff_wrote(self, run: Run, ticket: Ticket, new: list[Comment]) -> None:
        """Staff may have posted the draft of an offer, or other words after the offer. What counts
        is the last that they wrote before the customer's first new comment."""
        before = ticket.comments[: ticket.comments.index(new[0])] if new else ticket.comments
        last = next((one for one in reversed(before) if one.public and one.author == "staff"), None)
        if last and posts.is_staffs_answer(last):
            async with self.ledger.transaction() as db:
                await offers.note_written(db, run.run_id, posts.without_its_mark(last.text))

    async def _is_taken(self, thread_id: str, comment: Comment, is_retry: bool) -> bool:
        """Whether a run has the comment, and needs neither starting nor waking for it."""
        message_id = posts.message_id_of(thread_id, comment)
        async with self.ledger.reading() as db:
            for run in await threads.runs_of(db, thread_id):
                if run.request_id == message_id:
                    return bool(run.terms_id or run.status)
                if await signals.receipt_of(db, run.run_id, threads.signal_id_of(message_id)):
                    # The last attempt may have recorded the message and died before it signalled.
                    return bool(run.status) or not is_retry
        return False

    async def _message(self, thread_id: str, ticket: Ticket, comment: Comment) -> RunRequest:
        is_blank = has_no_visible_text(comment.text)
        is_blank = is_blank and not (ticket.subject and comment == ticket.comments[0])
        return checked(
            RunRequest,
            text=NO_WORDS if comment.attachments and is_blank else comment.text,
            attachments=await self.helpdesk.keep_files(comment) if comment.attachments else [],
            subject=ticket.subject if comment == ticket.comments[0] else None,
            customer_id=ticket.customer_id,
            request_id=posts.message_id_of(thread_id, comment),
            thread_id=thread_id,
            profile=self.settings.profile,
        )

    async def _posts_of_runs(self, thread_id: str, ticket: Ticket, posted: Posted) -> list[Post]:
        async with self.ledger.reading() as db:
            real_runs = [run for run in await threads.runs_of(db, thread_id) if not run.dry_run]
            terms_by_run = {
                run.run_id: await runs.terms_of(self.ledger, db, run) for run in real_runs
            }
        due = []
        for run_id, terms in terms_by_run.items():
            due += RunOnTicket(
                await run_view(self.ledger, run_id),
                ticket,
                send_replies=bool(terms and terms.send_replies),
                replies_made=_replies_in(posted),
                console_url=self.console_url,
            ).posts()
        return due

    async def _post(self, thread_id: str, ticket: Ticket, post: Post) -> None:
        refusal = None
        try:
            delivery = await self._comment_once(thread_id, ticket, post)
        except Refused as error:
            delivery, refusal = "refused", error
        if post.tags and not refusal:
            with suppress(Refused):
                await self.helpdesk.tag(ticket.ticket_id, post.tags)
        async with self.ledger.transaction() as db:
            await store.note_posted(db, thread_id, post.key, delivery in ("posted", "unconfirmed"))
            if post.run_id and post.letter:
                await letters.note_delivery(db, post.run_id, *post.letter, delivery)
            # A tagged post needs no case: it is about a case or a request that staff already see.
            if refusal and post.run_id and not post.tags:
                detail = f"A reply could not be put on ticket {ticket.ticket_id}. {refusal}"
                await cases.raise_case(db, "undelivered", post.run_id, post.key, detail)
            elif delivery == "unconfirmed":
                await cases.raise_case(db, "undelivered", post.run_id, post.key, posts.UNCONFIRMED)
            elif not (post.run_id or self.settings.has_notes):  # a message that no run took
                sender = ticket.customer_id or ""
                subject, detail = (
                    mails.case_subject(sender, post.key),
                    f"{sender} wrote. {post.text}",
                )
                await cases.raise_case(db, "unread", None, subject, detail)

    async def _comment_once(self, thread_id: str, ticket: Ticket, post: Post) -> Delivery:
        """Post the comment, unless an earlier attempt did."""
        mark = posts.mark_of(self.ledger.installation, thread_id, post.key)
        for comment in ticket.comments:
            if comment.author == "staff" and mark in comment.text:
                sent: Delivery = "unconfirmed" if comment.is_unconfirmed else "posted"
                return sent if comment.public else "held"
        if ticket.is_closed:
            raise Refused("The ticket is closed or deleted.")
        if post.public or self.settings.has_notes:
            await self.helpdesk.comment(ticket, posts.marked(post, mark), post.public)
        return "posted" if post.public else "held"


def _replies_in(posted: Posted) -> int:
    return sum(posts.is_agents_reply(key, public) for key, public in posted.items())
