"""How a letter opens and closes."""

from refund_agent.core.facts import Fact
from refund_agent.core.terms import Terms
from refund_agent.replies.rendering import Writer, english


def play_money_warning(writer: Writer, facts: list[Fact]) -> str:
    """It is too important to leave out, so English stands in for a language that lacks it."""
    if not any(fact.play_money for fact in facts):
        return ""
    warning = Fact.of("play_money")
    return (writer if writer.can_write(warning) else english(writer.own)).write(warning)


def greeting(writer: Writer, name: str | None) -> str:
    return writer.write(Fact.of("greeting"))


def sign_off(terms: Terms, writer: Writer | None) -> str:
    """`writer` is None for a letter in a language that has no catalogue."""
    if terms.voice.signature:
        return terms.voice.signature
    closing = Fact.of("sign_off")
    lines = [writer.write(closing)] if writer and writer.can_write(closing) else []
    return "\n".join([*lines, terms.voice.shop_name or ""]).strip()
