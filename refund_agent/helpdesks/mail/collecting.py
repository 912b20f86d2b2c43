"""Copies a mailbox's new mail into the ledger. All of it is safe to repeat, and to do twice at
once."""

import asyncio
import hashlib
import logging
from contextlib import suppress
from datetime import datetime
from email.message import EmailMessage
from typing import NamedTuple

from pydantic import TypeAdapter

from refund_agent import intake
from refund_agent.core.attachments import File, read_mailed_files
from refund_agent.core.errors import ToolError
from refund_agent.core.text import admitted, clip, printable
from refund_agent.helpdesks.mail import PLAIN_ADDRESS, MailSettings, content, senders
from refund_agent.helpdesks.mail.imap import MAX_MAIL_BYTES, Arrival, Position, Session
from refund_agent.helpdesks.mail.smtp import MARK_HEADER
from refund_agent.ledger import Ledger, attachments, cases, helpdesk, mails
from refund_agent.ledger.database import Connection
from refund_agent.ledger.mails import KeptMail

log = logging.getLogger("refund_agent.helpdesk")

SAVED_EVERY = 20  # mails; a poll that is cut short goes on from there
MOST_RECIPIENTS = 10
_POSITIONS = TypeAdapter(dict[str, Position])  # by folder
_NOT_VOUCHED_FOR = (
    "Your mail server does not vouch for that address, so anyone could have written it. If this "
    "happens to every mail, run `refund-agent doctor`."
)


class _LeftToStaff(Exception):
    """Says why a mail gets no run."""


class _Read(NamedTuple):
    mail: KeptMail  # with no thread yet
    references: list[str]
    files: list[File]


class Collector:
    def __init__(self, settings: MailSettings, ledger: Ledger) -> None:
        self._settings, self._ledger, self._account = settings, ledger, settings.thread_prefix

    async def collect(self, session: Session) -> None:
        """Threads are synced only once both folders are read, so that no run starts on a mail that
        staff have answered."""
        async with self._ledger.transaction() as db:
            since, cursor = await helpdesk.bookmark_of(db, self._account)
        positions, sent = _POSITIONS.validate_json(cursor or "{}"), await session.sent_folder()
        for folder in (self._settings.imap.folder, sent):
            arrivals, end = await session.arrivals(folder, positions.get(folder), since)
            for number, arrival in enumerate(arrivals, 1):
                if raw := await session.fetch(arrival):
                    await self._take(raw, arrival, is_sent=folder == sent)
                if number % SAVED_EVERY == 0:
                    positions[folder] = end.model_copy(update={"next_uid": arrival.uid + 1})
                    await self._save(positions)
            positions[folder] = end
        await self._save(positions)
        async with self._ledger.transaction() as db:
            await helpdesk.hint(db, await mails.take_unhinted(db, self._account), pushed=True)
        try:
            await self._file_replies(session, sent)
        except ToolError as error:  # as when the mailbox is full, which must not stop replies
            log.warning("A reply could not be filed in %s, and will be later. %s", sent, error)

    async def _file_replies(self, session: Session, sent_folder: str) -> None:
        """Copy our replies into Sent. Call this after reading Sent, since some servers file a reply
        themselves, and it must not be there twice."""
        while True:
            async with self._ledger.reading() as db:
                if not (claimed := await mails.claim_to_file(db, self._account)):
                    return
            await session.file(sent_folder, claimed[1])
            async with self._ledger.reading() as db:
                await mails.mark_filed(db, self._account, claimed[0])

    async def _save(self, positions: dict[str, Position]) -> None:
        async with self._ledger.reading() as db:
            await helpdesk.move_bookmark(
                db, self._account, _POSITIONS.dump_json(positions).decode()
            )

    async def _take(self, raw: bytes, arrival: Arrival, *, is_sent: bool) -> None:
        try:
            read = await asyncio.to_thread(self._read, raw, arrival, is_sent)
        except _LeftToStaff as why:
            return await self._open_case(raw, arrival.at, str(why))
        async with self._ledger.transaction() as db:
            for mail in read:
                await self._keep(db, mail)
        return None

    def _read(self, raw: bytes, arrival: Arrival, is_sent: bool) -> list[_Read]:
        try:
            mail = content.headers_of(raw)
            return (
                _of_staff(mail, raw, arrival) if is_sent else self._of_customer(mail, raw, arrival)
            )
        except _LeftToStaff:
            raise
        except Exception as error:  # a parser may raise nearly anything on a broken mail
            if is_sent:
                return []
            said = f": {clip(str(error), 200)}" if type(error) is ValueError else ""
            raise _LeftToStaff(f"It could not be read{said}.") from None

    def _of_customer(self, mail: EmailMessage, raw: bytes, arrival: Arrival) -> list[_Read]:
        address = senders.sender_of(mail)
        if senders.came_through_a_group(mail, self._settings.address):
            raise _LeftToStaff("It came through a group. Make the support address a mailbox.")
        if address == self._settings.address or senders.is_a_machines(mail):
            return []
        if not address:
            raise _LeftToStaff("It does not have one plain From address.")
        if not senders.passed_dmarc(mail, address, self._settings.mail_trusted_authserv_id):
            raise _LeftToStaff(_NOT_VOUCHED_FOR)
        if arrival.is_too_large:
            raise _LeftToStaff(f"It is over {MAX_MAIL_BYTES // 2**20} MB.")
        text, files = content.content_of(content.whole(raw))
        kept = _kept(mail, raw, arrival, address, kind="customer", text=text)
        return [_Read(kept, content.references_of(mail), read_mailed_files(files))]

    async def _keep(self, db: Connection, read: _Read) -> None:
        mail, account = read.mail, self._account
        assert mail.address
        if await mails.has(db, account, mail.key):
            if mail.kind == "sent":  # the server has filed our reply itself, so it has left
                await mails.mark_filed(db, account, mail.key)
            return
        if await mails.was_erased(db, mail.address, mail.at):
            return
        known = await mails.thread_with(db, account, mail.address, read.references)
        first_id = next(iter(read.references), mail.message_id or mail.key)
        thread_id = known or account + mails.digest_of(mail.address, first_id)[:16]
        placed = {"thread_id": thread_id, "file_ids": await attachments.keep(db, read.files)}
        if mail.kind == "staff" and not known:  # the shop's other mail is none of our business
            placed |= {"subject": "", "text": ""}
        await mails.add(db, account, mail.model_copy(update=placed))

    async def _open_case(self, raw: bytes, at: datetime, why: str) -> None:
        sender, key = "an unknown sender", hashlib.sha256(raw).hexdigest()[:16]
        with suppress(Exception):
            headers = await asyncio.to_thread(content.headers_of, raw)
            sender = ", ".join(senders.addresses_in(headers, "From")) or sender
        detail = (
            f"A mail from {clip(printable(admitted(sender)), 200)}, of {at:%d %b %Y, %H:%M %z}, "
            f"got no run and no reply. {why} Read it in the mailbox."
        )
        async with self._ledger.transaction() as db:
            subject = mails.case_subject(sender, key)
            if not (await cases.was_raised(db, subject) or await mails.was_erased(db, sender, at)):
                await cases.raise_case(db, "unread", None, subject, detail)


def _of_staff(mail: EmailMessage, raw: bytes, arrival: Arrival) -> list[_Read]:
    """A mail in Sent, once for each person that it went to. Ours has a mark, and is known already
    unless a restore has lost it."""
    mark = str(mail[MARK_HEADER] or "").strip()
    if not mark and senders.is_a_machines(mail):
        return []
    text = ""
    with suppress(ValueError, LookupError):  # staff have answered, whatever they wrote
        text = intake.own_words(content.content_of(content.whole(raw)).text)
    ours = {"kind": "sent", "key": mark} if mark else {"kind": "staff"}
    recipients = senders.addresses_in(mail, "To") + senders.addresses_in(mail, "Cc")
    return [
        _Read(
            _kept(mail, raw, arrival, address, text=text, **ours), content.references_of(mail), []
        )
        for address in recipients[:MOST_RECIPIENTS]
        if PLAIN_ADDRESS.fullmatch(address)
    ]


def _kept(mail: EmailMessage, raw: bytes, arrival: Arrival, address: str, **more: str) -> KeptMail:
    """A mail that was delivered twice has the same id, date and subject."""
    message_id, subject = content.message_id_of(mail), content.subject_of(mail)
    date = dict(mail.raw_items()).get("Date", "")
    key = mails.digest_of(address, message_id or hashlib.sha256(raw).hexdigest(), date, subject)
    known = {"key": key, "thread_id": "", "address": address, "message_id": message_id}
    return KeptMail.model_validate(known | {"subject": subject, "at": arrival.at} | more)
