"""For `doctor`: signs in to both servers, and looks at who stamps the newest mail."""

from collections import Counter
from contextlib import suppress

from refund_agent.core.errors import ToolError
from refund_agent.helpdesks.mail import MailSettings, content, imap, senders, smtp

MAILS_LOOKED_AT = 50
VARIABLE = "MAIL_TRUSTED_AUTHSERV_ID"


async def problems_with(settings: MailSettings) -> list[str]:
    problems = []
    try:
        async with imap.signed_in(settings.imap) as session:
            headers = await session.latest_headers(MAILS_LOOKED_AT)
        problems += _problems_with_the_id(headers, settings.mail_trusted_authserv_id)
    except ToolError as error:
        problems.append(str(error))
    try:
        async with smtp.signed_in(settings.smtp):
            pass
    except ToolError as error:
        problems.append(str(error))
    return problems


def _problems_with_the_id(headers: list[bytes], trusted_id: str | None) -> list[str]:
    """Only a mail's topmost stamp is the receiver's own."""
    topmost: Counter[str] = Counter()
    for raw in headers:
        with suppress(ValueError):
            topmost.update(senders.stamping_ids(content.headers_of(raw))[:1])
    if not topmost:
        why = (
            f"{VARIABLE} is not set, and no mail in the folder shows what it should be. "
            "Send one from an outside address, and run this again."
        )
        return [] if trusted_id else [why]
    trusted = sum(count for one, count in topmost.items() if senders.is_trusted(one, trusted_id))
    if 2 * trusted > topmost.total():
        return []
    [(usual, _)] = topmost.most_common(1)
    domain = "." + usual.partition(".")[2]
    if domain.count(".") > 1 and sum(one.endswith(domain) for one in topmost) > 1:
        usual = domain  # the provider has several servers
    count = sum(count for one, count in topmost.items() if senders.is_trusted(one, usual))
    return [
        f"{count} of the newest {len(headers)} mails were stamped by {usual}. If that is your "
        f"provider, set {VARIABLE}={usual}. Until then no sender is believed."
    ]
