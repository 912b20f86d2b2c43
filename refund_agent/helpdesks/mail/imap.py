"""Reading a mailbox over IMAP. It sets no flag, and goes by none, since people change them."""

import asyncio
import imaplib
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

from imapclient import IMAPClient
from imapclient.exceptions import LoginError
from imapclient.imapclient import SENT

from refund_agent.backends.tokens import CredentialRefused
from refund_agent.core.errors import Code, ToolError
from refund_agent.core.record import Record
from refund_agent.helpdesks.mail import TIMEOUT_SECONDS, Server

T = TypeVar("T")
MAX_MAIL_BYTES = 150 * 2**20
LISTED_AT_ONCE = 500
A_DAY = timedelta(days=1)


class Position(Record):
    """How far a folder has been read. A UID means nothing under another `validity`."""

    validity: int
    next_uid: int
    read_at: datetime


class Arrival(NamedTuple):
    uid: int
    at: datetime
    is_too_large: bool


@asynccontextmanager
async def signed_in(server: Server) -> AsyncIterator["Session"]:
    client = await _in_a_thread(server, lambda: _sign_in(server))
    try:
        yield Session(server, client)
    finally:
        with suppress(ToolError):
            await _in_a_thread(server, client.logout)


class Session:
    """Each method raises `ToolError`."""

    def __init__(self, server: Server, client: IMAPClient) -> None:
        self._server, self._client = server, client

    async def sent_folder(self) -> str:
        def find() -> str:
            if not (folder := self._client.find_special_folder(SENT)):
                self._client.create_folder(folder := "Sent")
            return str(folder)

        return await self._run(find)

    async def arrivals(
        self, folder: str, position: Position | None, since: datetime
    ) -> tuple[list[Arrival], Position]:
        """The mail that has come since `position`, but none from before `since`. The folder is
        left open for `fetch`."""
        return await self._run(lambda: self._arrivals(folder, position, since))

    async def fetch(self, arrival: Arrival) -> bytes | None:
        """Only its headers, if it is too large. None if somebody has just removed it."""
        section = "HEADER" if arrival.is_too_large else ""
        found = await self._run(
            lambda: self._client.fetch([arrival.uid], [f"BODY.PEEK[{section}]"])
        )
        data: bytes | None = found.get(arrival.uid, {}).get(f"BODY[{section}]".encode())
        return data

    async def latest_headers(self, count: int) -> list[bytes]:
        def read() -> list[bytes]:
            exists = self._client.select_folder(self._server.folder, readonly=True)[b"EXISTS"]
            uids = self._client.search(f"{max(1, exists - count + 1)}:*") if exists else []
            return [
                one[b"BODY[HEADER]"]
                for one in self._client.fetch(uids, ["BODY.PEEK[HEADER]"]).values()
            ]

        return await self._run(read)

    async def file(self, folder: str, mail: bytes) -> None:
        await self._run(lambda: self._client.append(folder, mail, flags=[b"\\Seen"]))

    def _arrivals(
        self, folder: str, position: Position | None, since: datetime
    ) -> tuple[list[Arrival], Position]:
        status = self._client.folder_status(folder, ["UIDVALIDITY", "UIDNEXT"])
        end = Position(
            validity=status[b"UIDVALIDITY"], next_uid=status[b"UIDNEXT"], read_at=datetime.now(UTC)
        )
        is_known = position and position.validity == end.validity
        if position and is_known and position.next_uid >= end.next_uid:
            return [], end
        self._client.select_folder(folder, readonly=True)
        if position and is_known:
            uids = self._client.search(["UID", f"{position.next_uid}:{end.next_uid - 1}"])
        else:  # a search knows only whole days, in the server's own zone
            since = max(since, position.read_at - A_DAY) if position else since
            uids = self._client.search(["SINCE", (since - A_DAY).date()])
        found = []
        for start in range(0, len(uids), LISTED_AT_ONCE):
            listed = self._client.fetch(
                uids[start : start + LISTED_AT_ONCE], ["INTERNALDATE", "RFC822.SIZE"]
            )
            found += [
                Arrival(uid, one[b"INTERNALDATE"], one[b"RFC822.SIZE"] > MAX_MAIL_BYTES)
                for uid, one in listed.items()
            ]
        return sorted(one for one in found if one.at >= since), end

    async def _run(self, commands: Callable[[], T]) -> T:
        return await _in_a_thread(self._server, commands)


def _sign_in(server: Server) -> IMAPClient:
    verifying = ssl.create_default_context()
    client = IMAPClient(
        server.host,
        server.port,
        ssl=server.starts_in_tls,
        ssl_context=verifying,
        timeout=TIMEOUT_SECONDS,
    )
    try:
        client.normalise_times = False
        if not server.starts_in_tls and client.has_capability("STARTTLS"):
            client.starttls(verifying)
        elif not (server.starts_in_tls or server.may_go_without_tls):
            raise ToolError(Code.UNAVAILABLE, f"The server in {server.variable} offers no TLS.")
        password = server.password.get_secret_value()
        if f"{server.user}{password}".isascii():
            client.login(server.user, password)
        else:
            client.plain_login(server.user, password)
    except BaseException:
        with suppress(OSError):
            client.shutdown()
        raise
    return client


async def _in_a_thread(server: Server, commands: Callable[[], T]) -> T:
    try:
        return await asyncio.to_thread(commands)
    except LoginError:
        why = f"The mail server refused the user or the password in {server.variable}."
        raise CredentialRefused(server.variable, why) from None
    except ssl.SSLCertVerificationError as error:
        why = f"The server in {server.variable} has a bad certificate: {error.verify_message}."
    except (OSError, imaplib.IMAP4.abort):
        why = f"The server in {server.variable} does not answer. Check its host and port."
    except imaplib.IMAP4.error:
        why = f"The server in {server.variable} refused a command. Check the folder's name."
    raise ToolError(Code.UNAVAILABLE, why)
