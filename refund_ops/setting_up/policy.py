"""A shop's own refund policy."""

import re
import tempfile
from pathlib import Path

from refund_agent.core.errors import BadInput
from refund_agent.files import read_text
from refund_agent.profiles.documents import read_documents, with_first_heading

FILE_NAME = "refund-policy.md"


def policy_in(path: Path) -> str:
    """As Markdown that the agent can quote. Raises `BadInput`."""
    if path.suffix.lower() not in ("", ".md", ".markdown", ".txt"):
        raise BadInput(f"Save {path.name} as Markdown or plain text.")
    text = with_first_heading(re.sub(r"\r\n?", "\n", read_text(path)), "Refund policy")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, FILE_NAME).write_text(text, encoding="utf-8")
        flaws = read_documents([], Path(folder)).flaws
    if flaws:
        raise BadInput(" ".join(flaws).replace(f"documents/{FILE_NAME}", path.name))
    return text
