"""Sending a reply over SMTP."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP

import aiosmtplib

from refund_agent.backends.tokens import CredentialRefused
from refund_agent.core.errors import Code, NotSent, Refused, ToolError
from refund_agent.core.text import clip, printable
from refund_agent.helpdesks.mail import TIMEOUT_SECONDS, MailSettings, Server
from refund_agent.helpdesks.mail.content import MAX_REFERENCES
from refund_agent.ledger.mails import KeptMail

MARK_HEADER = "X-Refund-Agent"
# Lines may be as long as SMTP allows, because Python would break a long Message-ID to fold it.
_POLICY = SMTP.clone(max_line_length=900, cte_type="7bit")


def reply_to(thread: list[KeptMail], text: str, mark: str, settings: MailSettings) -> EmailMessage:
    """To the From address alone. Reply-To and Cc are the sender's to choose, and nothing vouches
    for them."""
    last = next(mail for mail in reversed(thread) if mail.kind == "customer")
    ids = [mail.message_id for mail in thread[: thread.index(last) + 1] if mail.message_id]
    name, address = settings.name_and_address
    subject = last.subject or name or address
    reply = EmailMessage(_POLICY)
    reply["From"] = Address(name, addr_spec=address)
    reply["To"] = last.address
    reply["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    reply["Date"] = datetime.now(UTC)
    reply["Message-ID"] = f"<{mark}@{address.rpartition('@')[2]}>"
    if last.message_id:
        reply["In-Reply-To"] = last.message_id
        reply["References"] = " ".join(ids[:1] + ids[1:][-MAX_REFERENCES:])
    reply[MARK_HEADER] = mark
    if mark.startswith("ra-"):  # staff's replies are not automatic
        reply["Auto-Submitted"] = "auto-replied"
        reply["X-Auto-Response-Suppress"] = "All"
    reply.set_content(text, cte="quoted-printable")
    return reply


@asynccontextmanager
async def signed_in(server: Server) -> AsyncIterator[aiosmtplib.SMTP]:
    """Raises `NotSent`."""
    smtp = aiosmtplib.SMTP(
        hostname=server.host,
        port=server.port,
        use_tls=server.starts_in_tls,
        # None upgrades the connection if the server offers that.
        start_tls=False if server.starts_in_tls else None if server.may_go_without_tls else True,
        tls_context=ssl.create_default_context(),
        timeout=TIMEOUT_SECONDS,
    )
    try:
        try:
            await smtp.connect()
            if server.user:
                await smtp.login(server.user, server.password.get_secret_value())
        except aiosmtplib.SMTPAuthenticationError:
            why = f"The mail server refused the user or the password in {server.variable}."
            raise CredentialRefused(server.variable, why) from None
        except (aiosmtplib.SMTPException, OSError):
            why = (
                f"The server in {server.variable} does not answer, offers no TLS, or has a bad "
                "certificate. Check its host and port."
            )
            raise NotSent(Code.UNAVAILABLE, why) from None
        yield smtp
    finally:
        smtp.close()


@contextmanager
def answers_explained() -> Iterator[None]:
    """Raises `Refused` for a lasting no, `NotSent` for one that may pass, and `ToolError` if no
    answer came."""
    try:
        yield
    except aiosmtplib.SMTPResponseException as error:
        if 500 <= error.code < 600:
            said = clip(printable(error.message), 200)
            raise Refused(f"The mail server answered {error.code}: {said}") from None
        kind = NotSent if 400 <= error.code < 500 else ToolError
        raise kind(Code.UNAVAILABLE, f"The mail server answered {error.code}.") from None
    except (aiosmtplib.SMTPException, OSError):
        raise ToolError(Code.UNAVAILABLE, "The mail server did not answer.") from None
