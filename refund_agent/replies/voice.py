"""How a letter opens and closes."""

from refund_agent.core.facts import Fact
from refund_agent.core.terms import Terms
from refund_agent.replies.rendering import Writer


def greeting(writer: Writer, name: str | None) -> str:
    return writer.write(Fact.of("greeting"))


def sign_off(terms: Terms, writer: Writer | None) -> str:
    """`writer` is None for a letter in a language that has no catalogue."""
    if terms.voice.signature:
        return terms.voice.signature
    closing = Fact.of("sign_off")
    lines = [writer.write(closing)] if writer and writer.can_write(closing) else []
    return "\n".join([*lines, terms.voice.shop_name or ""]).strip()
