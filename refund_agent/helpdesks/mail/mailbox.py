"""A mailbox as a helpdesk. A ticket is one customer's thread, which is read from the ledger."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

from refund_agent.backends.tokens import CredentialRefused
from refund_agent.core.errors import Code, NotSent, Refused, ToolError
from refund_agent.helpdesks import Comment, Ticket, posts
from refund_agent.helpdesks.mail import MailSettings, imap, smtp
from refund_agent.helpdesks.mail.collecting import Collector
from refund_agent.ledger import Ledger, cases, mails
from refund_agent.ledger.mails import KeptMail

# A machine that marks none of its mail, and starts a new thread each time, is stopped by this.
MOST_REPLIES_AN_HOUR = 10


class Mailbox:
    def __init__(self, settings: MailSettings, ledger: Ledger) -> None:
        self._settings, self._ledger, self._account = settings, ledger, settings.thread_prefix

    async def aclose(self) -> None:
        """Each poll and each reply has a connection of its own."""

    async def changed(
        self, since: datetime, cursor: str | None
    ) -> AsyncIterator[tuple[list[str], str | None]]:
        """The collector keeps the cursor and leaves the hints itself, as it also runs before each
        reply."""
        await self._collect()
        yield [], None

    async def read(self, ticket_id: str) -> Ticket | None:
        if not (thread := await self._thread(ticket_id)):
            return None
        return Ticket(
            ticket_id,
            subject=thread[0].subject or None,
            customer_id=thread[-1].address,
            is_closed=False,
            version=_version_of(thread),
            comments=list(map(_comment, thread)),
        )

    async def checks_senders(self) -> bool:
        """Only mail that passed DMARC is in a thread."""
        return True

    async def keep_files(self, comment: Comment) -> list[str]:
        """They were kept when the mail was collected."""
        return list(comment.attachments)

    async def tag(self, ticket_id: str, tags: tuple[str, ...]) -> None:
        """Mail has no tags."""

    async def comment(self, ticket: Ticket, text: str, public: bool) -> None:
        assert public, "a mailbox has no notes"
        await self._collect()
        thread = await self._thread(ticket.ticket_id)
        if _version_of(thread) != ticket.version:
            raise ToolError(Code.UNAVAILABLE, "The thread has new mail, which is read first.")
        if not any(mail.kind == "customer" for mail in thread):
            raise Refused("The customer's mail has been erased, so there is nobody to answer.")
        await self._send(thread, *posts.apart_from_its_mark(text))
        with suppress(ToolError):  # the next poll files it
            await self._collect()

    async def _send(self, thread: list[KeptMail], words: str, mark: str) -> None:
        """SMTP has no key, so the reply is recorded first. It is withdrawn only after a certain
        no."""
        reply = smtp.reply_to(thread, words, mark, self._settings)
        address, data = str(thread[-1].address), reply.as_bytes()
        record = KeptMail(
            key=mark,
            thread_id=thread[-1].thread_id,
            address=address,
            message_id=reply["Message-ID"],
            kind="sending",
            text=words,
            at=datetime.now(UTC),
        )
        async with self._ledger.reading() as db:
            replies = await mails.count_replies(db, address, timedelta(hours=1))
        if replies >= MOST_REPLIES_AN_HOUR and reply["Auto-Submitted"]:
            raise Refused(f"That address has had {replies} replies within an hour.")

        async with self._credentials_watched(), smtp.signed_in(self._settings.smtp) as server:
            with smtp.answers_explained():
                await server.mail(self._settings.address)
                await server.rcpt(address)
            async with self._ledger.transaction() as db:
                if not await mails.add(db, self._account, record, unfiled=data):
                    raise ToolError(Code.UNAVAILABLE, "Another attempt has sent it.")
            try:
                with smtp.answers_explained():
                    await server.data(data)
            except (Refused, NotSent):
                async with self._ledger.transaction() as db:
                    await mails.withdraw(db, self._account, mark)
                raise
            async with self._ledger.transaction() as db:
                await mails.mark_sent(db, self._account, mark)

    async def _collect(self) -> None:
        async with self._credentials_watched(), imap.signed_in(self._settings.imap) as session:
            await Collector(self._settings, self._ledger).collect(session)

    async def _thread(self, ticket_id: str) -> list[KeptMail]:
        async with self._ledger.reading() as db:
            thread = await mails.of_thread(db, self._account + ticket_id)
        return [mail for mail in thread if mail.address]  # the rest is erased

    @asynccontextmanager
    async def _credentials_watched(self) -> AsyncIterator[None]:
        try:
            yield
        except CredentialRefused as error:
            await cases.credential_refused(self._ledger, error.variable, str(error))
            raise


def _version_of(thread: list[KeptMail]) -> str:
    return mails.digest_of(*(mail.key for mail in thread))


def _comment(mail: KeptMail) -> Comment:
    """A reply of ours has its mark in a header, and `syncing` looks for it in the text."""
    is_ours = mail.kind in ("sending", "sent")
    return Comment(
        comment_id=mail.key,
        author="requester" if mail.kind == "customer" else "staff",
        public=True,
        text=f"{mail.text}\n\nRef: {mail.key}" if is_ours else mail.text,
        created_at=mail.at,
        attachments=tuple(mail.file_ids),
        is_unconfirmed=mail.kind == "sending",
    )
