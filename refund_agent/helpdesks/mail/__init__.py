"""A plain support mailbox: IMAP in, and SMTP out. Its code is imported only when it is used."""

import ipaddress
import re
from email.utils import parseaddr
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, model_validator

from refund_agent.helpdesks import Helpdesk, HelpdeskSettings

if TYPE_CHECKING:
    from refund_agent.ledger import Ledger

TIMEOUT_SECONDS = 30
# An address that is safe to put in a header and an SMTP command as it is.
PLAIN_ADDRESS = re.compile(
    r"[\w!#$%&'*+/=?^`{|}~.-]{1,64}@[a-z0-9.-]{1,130}", re.ASCII | re.IGNORECASE
)
_PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}


class Server(NamedTuple):
    variable: str
    host: str
    port: int
    starts_in_tls: bool  # otherwise it begins with STARTTLS
    user: str
    password: SecretStr
    folder: str

    @classmethod
    def at(cls, variable: str, url: SecretStr | None, protocol: str) -> Self:
        """Raises `ValueError`, whose message never quotes the URL."""
        wrong = ValueError(
            f"{variable} must look like {protocol}s://user:password@host. "
            "Write @, /, #, ? and % in a user or a password as %40, %2F, %23, %3F and %25"
        )
        try:
            parts = urlsplit(url.get_secret_value() if url else "")
            port = parts.port
        except ValueError:
            raise wrong from None
        is_whole = parts.hostname and not (parts.query or parts.fragment or "@" in parts.path)
        if parts.scheme not in (protocol, f"{protocol}s") or not is_whole:
            raise wrong
        if protocol == "imap" and not (parts.username and parts.password):
            raise wrong
        return cls(
            variable,
            parts.hostname or "",
            port or _PORTS[parts.scheme],
            parts.scheme != protocol,
            unquote(parts.username or ""),
            SecretStr(unquote(parts.password or "")),
            unquote(parts.path.removeprefix("/")) or "INBOX",
        )

    @property
    def may_go_without_tls(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class MailSettings(HelpdeskSettings):
    mail_imap_url: SecretStr | None = None
    mail_smtp_url: SecretStr | None = None
    mail_from: str | None = None
    mail_trusted_authserv_id: str | None = None
    mail_poll_seconds: float = Field(
        default=30, gt=0, le=86_400, alias="REFUND_AGENT_MAIL_POLL_SECONDS"
    )

    has_notes: ClassVar = False
    not_http: ClassVar = ("MAIL_IMAP_URL", "MAIL_SMTP_URL")
    if_lost: ClassVar = {
        "mail_imap_url": "mail would not be read or answered",
        "mail_trusted_authserv_id": "no sender would be believed, and every mail would be a case",
    }

    @model_validator(mode="after")
    def _is_whole_or_absent(self) -> Self:
        if not any(parts := (self.mail_imap_url, self.mail_smtp_url)):
            return self
        if not (all(parts) and self.mail_from):
            raise ValueError("set all of MAIL_IMAP_URL, MAIL_SMTP_URL and MAIL_FROM")
        if not PLAIN_ADDRESS.fullmatch(self.address) or not self.mail_from.isprintable():
            raise ValueError("give MAIL_FROM as help@example.com, or Name <help@example.com>")
        _ = self.imap, self.smtp
        return self

    @property
    def imap(self) -> Server:
        return Server.at("MAIL_IMAP_URL", self.mail_imap_url, "imap")

    @property
    def smtp(self) -> Server:
        return Server.at("MAIL_SMTP_URL", self.mail_smtp_url, "smtp")

    @property
    def name_and_address(self) -> tuple[str, str]:
        """People leave a name unquoted, even if it has a comma."""
        name, bracket, rest = (self.mail_from or "").rpartition("<")
        return name.strip(' "'), parseaddr(bracket + rest)[1]

    @property
    def address(self) -> str:
        return self.name_and_address[1].lower()

    @property
    def brings_tickets(self) -> bool:
        return bool(self.mail_imap_url)

    @property
    def thread_prefix(self) -> str:
        return f"mail:{self.address}:"

    @property
    def poll_seconds(self) -> float:
        return self.mail_poll_seconds

    def open(self, ledger: "Ledger") -> Helpdesk:
        from refund_agent.helpdesks.mail.mailbox import Mailbox

        return Mailbox(self, ledger)

    async def problems(self) -> list[str]:
        from refund_agent.helpdesks.mail.checks import problems_with

        return await problems_with(self)
