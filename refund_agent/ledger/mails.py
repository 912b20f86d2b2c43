"""The mail of a support mailbox, by conversation. A mailbox has no threads of its own, and people
move and delete what is in it."""

import hashlib
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from refund_agent.core.record import Record
from refund_agent.core.shop import customer_key
from refund_agent.ledger import attachments
from refund_agent.ledger.database import Connection, columns


class KeptMail(Record):
    key: str
    thread_id: str
    address: str | None  # the customer's. None once the mail is erased, like its id and its text.
    message_id: str | None
    kind: Literal["customer", "staff", "sending", "sent"]
    subject: str = ""
    text: str = ""
    file_ids: list[str] = Field(default_factory=list)
    at: datetime


class ErasedSender(Record):
    digest: str  # of their address
    at: datetime


def digest_of(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:32]


def address_digest(address: str) -> str:
    return digest_of(customer_key(address))


async def has(db: Connection, account: str, key: str) -> bool:
    query = "select true from ledger.mails where (account, key) = ($1, $2)"
    return bool(await db.fetchval(query, account, key))


async def add(db: Connection, account: str, mail: KeptMail, unfiled: bytes | None = None) -> bool:
    """Returns whether it is new."""
    values = dict(mail) | {"account": account, "unfiled": unfiled}
    values["address_digest"] = address_digest(mail.address or "")
    values["message_id_digest"] = digest_of(mail.message_id or mail.key)
    values["is_hinted"] = mail.kind == "sending"
    placeholders = ", ".join(f"${number}" for number in range(1, len(values) + 1))
    query = f"""insert into ledger.mails ({", ".join(values)}) values ({placeholders})
        on conflict do nothing returning true"""
    return bool(await db.fetchval(query, *values.values()))


async def thread_with(db: Connection, account: str, address: str, ids: list[str]) -> str | None:
    """The customer's own thread that has one of these Message-IDs."""
    thread_id: str | None = await db.fetchval(
        """select thread_id from ledger.mails
        where account = $1 and address_digest = $2 and message_id_digest = any($3)
        order by position desc limit 1""",
        account,
        address_digest(address),
        [digest_of(message_id) for message_id in ids],
    )
    return thread_id


async def of_thread(db: Connection, thread_id: str) -> list[KeptMail]:
    """Within one second, a customer's mail comes last, so that it is never taken as answered."""
    query = f"""select {columns(KeptMail)} from ledger.mails where thread_id = $1
        order by date_trunc('second', at), kind = 'customer', position"""
    return [KeptMail.model_validate(dict(row)) for row in await db.fetch(query, thread_id)]


async def take_unhinted(db: Connection, account: str) -> list[str]:
    """The threads that have mail for which no sync has been asked."""
    query = """update ledger.mails set is_hinted = true where account = $1 and not is_hinted
        returning thread_id"""
    return [row[0] for row in await db.fetch(query, account)]


async def count_replies(db: Connection, address: str, within: timedelta) -> int:
    query = """select count(*) from ledger.mails
        where address_digest = $1 and at > now() - $2::interval and kind in ('sending', 'sent')"""
    return int(await db.fetchval(query, address_digest(address), within))


async def mark_sent(db: Connection, account: str, key: str) -> None:
    query = "update ledger.mails set kind = 'sent' where (account, key) = ($1, $2)"
    await db.execute(query, account, key)


async def withdraw(db: Connection, account: str, key: str) -> None:
    """The server has refused the reply, so it certainly did not leave."""
    query = "delete from ledger.mails where (account, key) = ($1, $2) and kind = 'sending'"
    await db.execute(query, account, key)


async def claim_to_file(db: Connection, account: str) -> tuple[str, bytes] | None:
    """The key and bytes of a reply that has left, and is not yet in Sent. No other worker gets it
    for a minute."""
    row = await db.fetchrow(
        """update ledger.mails set filing_at = now() where (account, key) = (
            select account, key from ledger.mails
            where account = $1 and unfiled is not null and kind = 'sent'
                and coalesce(filing_at, '-infinity') < now() - interval '1 minute'
            limit 1 for update skip locked) returning key, unfiled""",
        account,
    )
    return (row[0], row[1]) if row else None


async def mark_filed(db: Connection, account: str, key: str) -> None:
    query = "update ledger.mails set unfiled = null, kind = 'sent' where (account, key) = ($1, $2)"
    await db.execute(query, account, key)


async def erase_threads_of(db: Connection, run_ids: list[str]) -> None:
    """Erase the mail of these runs' threads, up to a day before a thread's first run that is not
    erased, since that run may still need its own mail."""
    condition = """thread_id in (select thread_id from ledger.runs where run_id = any($1))
        and at < coalesce((select min(received_at) - interval '1 day' from ledger.runs
            where thread_id = mails.thread_id and erased_at is null), 'infinity')"""
    await _erase(db, condition, run_ids)


async def erase_sender(db: Connection, sender: ErasedSender) -> bool:
    """Erase a customer's mail, except in threads whose run is open and has yet to answer it.

    If a mailbox has ever been read, also record the erasure for `was_erased`, and return True.
    """
    condition = """address_digest = $1 and at <= $2 and not exists (
        select from ledger.runs where thread_id = mails.thread_id and status is null)"""
    await _erase(db, condition, sender.digest, sender.at)
    await _erase_cases(db, "starts_with(subject, $1)", _subject_prefix(sender.digest))
    return bool(
        await db.fetchval(
            """insert into ledger.erased_senders select $1, $2
            where exists (select from ledger.helpdesks where starts_with(account, 'mail:'))
            on conflict do nothing returning true""",
            sender.digest,
            sender.at,
        )
    )


async def was_erased(db: Connection, address: str, at: datetime) -> bool:
    """After a restore the mailbox is read again, and still has what the ledger had erased."""
    query = "select true from ledger.erased_senders where address_digest = $1 and at > $2"
    return bool(await db.fetchval(query, address_digest(address), at + timedelta(seconds=1)))


async def erase_without_a_run(db: Connection, age: timedelta) -> None:
    condition = """at < now() - $1::interval and not exists (
        select from ledger.runs where thread_id = mails.thread_id and erased_at is null)"""
    await _erase(db, condition, age)
    await _erase_cases(db, "handled_at < now() - $1::interval", age)


def case_subject(address: str, key: str) -> str:
    """The subject of the case for a mail that got no run."""
    return _subject_prefix(address_digest(address)) + key


def _subject_prefix(sender_digest: str) -> str:
    """All of one sender's cases begin with this, which is how `erase_sender` finds them."""
    return f"mail {sender_digest[:12]} "


async def _erase(db: Connection, condition: str, *values: object) -> None:
    rows = await db.fetch(
        f"""update ledger.mails
        set address = null, message_id = null, subject = '', text = '', unfiled = null
        where address is not null and {condition} returning file_ids""",
        *values,
    )
    await attachments.forget(db, [file_id for row in rows for file_id in row[0]])


async def _erase_cases(db: Connection, condition: str, value: object) -> None:
    await db.execute(
        f"""update ledger.cases set detail = '[erased]', note = null
        where kind = 'unread' and detail <> '[erased]' and {condition}""",
        value,
    )
