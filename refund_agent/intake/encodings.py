"""Decodes mail's two encodings: quoted-printable in a body, and encoded words in a subject."""

import quopri
import re

# A body arrives without the header that names its encoding, so we detect quoted-printable from the
# text. These patterns prove it: the bytes of a UTF-8 character, an escaped line end, and an escaped
# "=" before an attribute's value.
_SURE_SIGN = re.compile(
    r"=(?:C[2-9A-F]|[DE][0-9A-F]|F[0-4])=[89AB][0-9A-F]|=0D=0A|=3D[\"']|=\r?\n=[0-9A-F]{2}"
)
# These patterns suggest it: a line that is cut near the 76-character limit or inside a word, or an
# escaped space at the end of a sentence.
_LIKELY_SIGN = re.compile(r"(?m)^.{70,75}=\r?\n|[a-z]=\r?\n[a-z]|(?:^|[.,!?])=20\r?$")
_NO_ESCAPE = re.compile(r"=(?![0-9A-F]{2}|\r?\n|\Z)")
_PLAIN_ESCAPES = re.compile(r"=[C-F][0-9A-F](?:(?:=\r?\n)?=[89AB][0-9A-F])+|=3D|=0[AD]|=\r?\n")


def from_quoted_printable(body: str) -> str:
    if "=" not in body:
        return body
    is_sure = _SURE_SIGN.search(body)
    if not _NO_ESCAPE.search(body):
        return _decoded(body) if is_sure or _LIKELY_SIGN.search(body) else body
    # Only part of the body is encoded, so text such as "order=4101" elsewhere must stay as it is.
    return _PLAIN_ESCAPES.sub(lambda escape: _decoded(escape[0]), body) if is_sure else body


def _decoded(encoded: str) -> str:
    data = quopri.decodestring(encoded.encode())
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # Outlook's default for Western languages


def from_encoded_words(subject: str) -> str:
    if "=?" not in subject:
        return subject
    from email.policy import default

    return str(default.header_factory("subject", subject))
