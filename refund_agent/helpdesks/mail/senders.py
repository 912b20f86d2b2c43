"""Who sent a mail, as far as the receiving server vouches. Pure."""

import re
from email.message import EmailMessage
from itertools import dropwhile, takewhile

from refund_agent.helpdesks.mail import PLAIN_ADDRESS

_RESULTS = "authentication-results"
_PIECES = re.compile(r'\\.|[()"]|[^\\()"]+', re.DOTALL)
_BULK = ("bulk", "junk", "list", "auto_reply")
_MACHINES = re.compile(r"(?i)(?:mailer-daemon|postmaster|(?:do[._-]?)?not?[._-]?reply)\b")


def sender_of(mail: EmailMessage) -> str | None:
    """The From address. None unless there is exactly one, and it is plain."""
    addresses = addresses_in(mail, "From")
    is_one = len(addresses) == len(mail.get_all("From", [])) == 1
    return addresses[0] if is_one and PLAIN_ADDRESS.fullmatch(addresses[0]) else None


def addresses_in(mail: EmailMessage, header: str) -> list[str]:
    return [one.addr_spec.lower() for field in mail.get_all(header, []) for one in field.addresses]


def is_a_machines(mail: EmailMessage) -> bool:
    """An automatic reply, a bounce or a mailing. Answering one can start a loop."""
    headers = {name.lower(): value.strip().lower() for name, value in mail.raw_items()}
    return (
        headers.get("auto-submitted", "no").partition(";")[0].strip() != "no"
        or headers.get("return-path") == "<>"
        or headers.get("precedence") in _BULK
        or any(name.startswith(("list-", "x-autoreply", "x-autorespond")) for name in headers)
        or mail.get_content_type() == "multipart/report"
        or bool(_MACHINES.match(sender_of(mail) or ""))
    )


def came_through_a_group(mail: EmailMessage, address: str) -> bool:
    """The shop's address is a list, which marks its customers' mail as a mailing."""
    lists = [value for name, value in mail.raw_items() if name.lower() == "list-post"]
    return any(f"mailto:{address}" in value.lower() for value in lists)


def stamping_ids(mail: EmailMessage) -> list[str]:
    """The id on each `Authentication-Results`, from the top."""
    return [one for name, value in mail.raw_items() if (one := _id_on(name, value))]


def passed_dmarc(mail: EmailMessage, address: str, trusted_id: str | None) -> bool:
    """Anyone can write the header. The receiver puts its own above the rest, so only the topmost
    from the trusted id counts, together with those that adjoin it."""
    headers = [(_id_on(name, value), value) for name, value in mail.raw_items()]
    from_the_top = list(dropwhile(lambda header: not is_trusted(header[0], trusted_id), headers))
    stamps = takewhile(lambda header: header[0] == from_the_top[0][0], from_the_top)
    verdicts = [verdict for _, value in stamps for verdict in _dmarc_verdicts(value)]
    return set(verdicts) == {("dmarc=pass", f"header.from={address.rpartition('@')[2]}")}


def is_trusted(stamping_id: str | None, trusted_id: str | None) -> bool:
    if not (stamping_id and trusted_id):
        return False
    trusted_id = trusted_id.lower()
    return stamping_id.endswith(trusted_id) if trusted_id[0] == "." else stamping_id == trusted_id


def _id_on(name: str, value: str) -> str | None:
    clauses = _clauses_of(value) if name.lower() == _RESULTS else []
    return clauses[0][0] if clauses and clauses[0] else None


def _dmarc_verdicts(value: str) -> list[tuple[str, ...]]:
    """Each result, with the domains that it is for."""
    return [
        (words[0], *(word for word in words if word.startswith("header.from=")))
        for words in _clauses_of(value)[1:]
        if words and words[0].startswith("dmarc=")
    ]


def _clauses_of(value: str) -> list[list[str]]:
    """The words between the semicolons. `dmarc=pass` may also stand in a comment or a quoted
    address, which a sender can choose, so those are left out."""
    plain, depth, is_quoted = [], 0, False
    for piece in _PIECES.findall(value.lower()):
        if piece == '"' and not depth:
            is_quoted = not is_quoted
        elif piece in "()" and not is_quoted:
            depth = max(0, depth + (1 if piece == "(" else -1))
            plain.append(" ")
        elif not (depth or is_quoted):
            plain.append(piece)
    return [clause.split() for clause in "".join(plain).split(";")]
