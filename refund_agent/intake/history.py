"""Finds the earlier mail that a reply quotes, and starts each of its lines with `>`.

A mail program puts a header above quoted mail: an attribution ("On … Ann wrote:"), a banner, or
fields ("From: …"). In the languages that mail-parser-reply knows, we use its patterns. In other
languages we look for what only a program writes: a mail address beside a date and a time.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise, takewhile

# mail-parser-reply's own parser takes minutes on some lines, so we use only its patterns, on a few
# short lines at a time.
MAX_ATTRIBUTION_CHARACTERS = 200
MAX_ATTRIBUTIONS_TRIED = 12
FIELD_CHARACTERS = 30  # enough of a line to recognise "From: …"
MIN_FIELDS = 3  # two fields could be a contact form, or "From: 2 March", "To: 9 March"
MAX_FIELDS = 8
HEADER_CHARACTERS = 400

_TIME = re.compile(r"\d[:h]\d\d|\b(?:kl|klo)\.? \d\d?\.\d\d|\d{4},? \d\d?\.\d\d")
_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\d\d?[./-]\d\d?[./-]\d\d")
_SENDER = re.compile(r"[<(\[] ?(?:mailto:)?[^\s<>@]{1,64}@[^\s<>@]{1,100} ?[>)\]]")
_FIELD = re.compile(r"[* ]{0,3}[^\W\d][^:：\d]{0,24}[:：]")
_FORM_FIELD = re.compile(r"(?i)\W*e-?mail")
# "---- On … wrote ----", "----- Forwarded Message -----"
_BANNER = re.compile(r"-{2,40} ?([^\W_].{0,200}?) ?-{2,40}")
_NAMES_A_MAIL = re.compile(r"(?i)(?:original|forwarded|reply) (?:message|e?-?mail)")
_REPLY_PREFIX = re.compile(r"(?i)(?:re|aw|sv|vs|res|antw|odp|fwd?|wg|tr|rv|enc|vb) ?:")
_AUTOMATIC_SUBJECT = re.compile(
    r"(?i)\W{0,3}(?:auto(?:mat\w{1,6})?[ -]?(?:reply|response|antwort|antwoord|svar)"
    r"|(?:réponse|respuesta|resposta|risposta) autom\w+"
    r"|out of (?:the )?office(?: auto ?reply| reply)?"
    r"|abwesen\w+|undeliverable(?: mail)?|unzustellbar|non remis|no se puede entregar"
    r"|returned mail|auto|(?:not )?read)(?: ?[:：\]]| re:)"
    r"|(?:delivery status notification|mail delivery (?:failed|failure|subsystem)|failure notice"
    r"|undelivered mail returned|automatic reply|auto-?reply|out of office$)"
)

# Two of the library's patterns are wrong: its Spanish attribution can never match, and it takes a
# single field for a Polish header.
_LIBRARY_FIXES = {r"(?!El\s.+\s escribió:)": "", r"\s escribió": r"\sescribió", "){1,}": "){2,}"}


def is_quoted(line: str) -> bool:
    return line.startswith(">")


def own_words(text: str) -> str:
    """The text without the lines of quoted mail."""
    return "\n".join(line for line in text.split("\n") if not is_quoted(line))


def quoted_words(text: str) -> str:
    """The mail that the text quotes, without the header that a mail program put above it."""
    lines = [line.lstrip("> ").strip() for line in text.split("\n") if is_quoted(line)]
    start, end = next(_headers([line[:HEADER_CHARACTERS] for line in lines]), (0, 0))
    return "\n".join(lines[:start] + lines[end:])


def is_automatic(text: str) -> bool:
    """Whether the text is an auto-reply or a bounce, which `mark_history` has quoted whole."""
    is_all_quoted = not own_words(text).strip()
    return is_all_quoted and bool(_AUTOMATIC_SUBJECT.match(text.lstrip("> \n")))


def with_subject(subject: str | None, body: str) -> str:
    """Join a subject to its body.

    A reply's subject was written for an earlier mail, so it is marked as quoted.
    """
    if subject and _AUTOMATIC_SUBJECT.match(subject):
        return mark_history(f"{subject}\n\n{body}")
    if not subject or body.startswith(subject):  # a helpdesk may copy a chat's first words
        return body
    return f"{body}\n\n> {subject}" if _REPLY_PREFIX.match(subject) else f"{subject}\n\n{body}"


def mark_history(text: str) -> str:
    """Start each line of earlier mail with `>`, however the sender's program quoted it."""
    lines = text.split("\n")
    if _AUTOMATIC_SUBJECT.match(lines[0].strip()):  # an auto-reply or a bounce is all quoted
        return "\n".join(map(_quoted, lines))
    first_words = next((n for n, line in enumerate(lines) if _has_words(line)), len(lines))
    for start, end in _headers([line.strip()[:HEADER_CHARACTERS] for line in lines]):
        below = next((lines[n] for n in range(end, len(lines)) if lines[n].strip()), "")
        if is_quoted(below):  # so any unquoted text further down is the customer's own
            lines[start:end] = map(_quoted, lines[start:end])
        elif first_words < start:
            return "\n".join([*lines[:start], *map(_quoted, lines[start:])])
        # Otherwise nothing was written above this header, so it heads the customer's own mail.
    return "\n".join(lines)


def _quoted(line: str) -> str:
    return f"> {line}" if line.strip() and not is_quoted(line) else line


def _has_words(line: str) -> bool:
    """Whether the line has text other than a horizontal rule or a header's field."""
    return bool(line.strip()) and not re.match(r"----|_____|[\w-]{1,30}: ", line)


def _headers(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The range of lines of each header that introduces an earlier mail."""
    tried, end = 0, 0
    for index, line in enumerate(lines):
        if index < end or not line or is_quoted(line):
            continue
        if _is_a_banner(line, lines[index + 1 : index + 2 + MAX_FIELDS]):
            yield index, (end := index + 1)
        elif _are_fields(lines[index : index + MAX_FIELDS]):
            end = next((n for n in range(index, len(lines)) if ":" not in lines[n]), len(lines))
            yield index, (end := max(end, index + 1))
        elif line.endswith((":", "：")) or _SENDER.search(line):
            # Gmail wraps an attribution over two lines.
            for start in (index, index - 1) if index and lines[index - 1] else (index,):
                words = " ".join(lines[start : index + 1])
                may_try = tried < MAX_ATTRIBUTIONS_TRIED and _could_be_an_attribution(words)
                tried += may_try and len(words) > FIELD_CHARACTERS
                if _has_date_time_and_sender(words) or (
                    may_try and _library_pattern("wrote_header").match(words)
                ):
                    yield start, (end := index + 1)
                    break


def _is_a_banner(line: str, below: list[str]) -> bool:
    if not (banner := _BANNER.match(line)):
        return False
    if _NAMES_A_MAIL.fullmatch(banner[1]) or (_DATE.search(line) and _TIME.search(line)):
        return True
    return bool(_SENDER.search(line)) or _are_fields(below[1:] if below[:1] == [""] else below)


def _could_be_an_attribution(words: str) -> bool:
    """A mail program's attribution has a time or an address.

    A customer's "On 12 March your colleague wrote:" has neither.
    """
    is_short = len(words) <= MAX_ATTRIBUTION_CHARACTERS
    return is_short and words.endswith((":", "：")) and bool("@" in words or _TIME.search(words))


def _has_date_time_and_sender(words: str) -> bool:
    """Whether the line has a date, a time and `<an address>`, with a colon where an attribution
    would end.
    """
    if not (sender := _SENDER.search(words)) or not _DATE.search(words) or not _TIME.search(words):
        return False
    rest = words[sender.end() :]
    if _DATE.search(words, 0, sender.start()):
        return bool(re.match(r"[^:：]{0,40}[:：]", rest))
    return rest.endswith((":", "："))


def _are_fields(lines: list[str]) -> bool:
    fields = list(takewhile(_FIELD.match, lines))
    if len(fields) < MIN_FIELDS:
        return False
    whole = "\n".join(fields)
    is_dated = _DATE.search(whole) and _TIME.search(whole)
    if is_dated and _SENDER.search(fields[0]) and not _FORM_FIELD.match(fields[0]):
        return True
    beginnings = [line[:FIELD_CHARACTERS] for line in fields[:MIN_FIELDS]]
    return all(
        _library_pattern("from_header").match("\n".join(pair)) for pair in pairwise(beginnings)
    )


@cache
def _library_pattern(kind: str) -> re.Pattern[str]:
    from mailparser_reply.constants import MAIL_LANGUAGES

    # "david" is a mail program, not a language, and its pattern needs more lines than we pass.
    either = "|".join(
        patterns[kind] for name, patterns in MAIL_LANGUAGES.items() if name != "david"
    )
    for mistake, correction in _LIBRARY_FIXES.items():
        either = either.replace(mistake, correction)
    return re.compile(either, re.IGNORECASE | re.MULTILINE)
