"""What a shop says about itself, as options or at a prompt."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer
from babel.numbers import is_currency

from refund_agent.core.days import zone_named
from refund_agent.core.errors import BadInput
from refund_agent.core.money import exponent, to_major, to_minor
from refund_agent.core.record import checked
from refund_agent.core.runs import Person
from refund_agent.core.terms import Voice
from refund_ops.setting_up.policy import policy_in

T = TypeVar("T")
USUAL_WINDOW_DAYS = 30
LEAD_TIMES_THE_CAP = 10


@dataclass(frozen=True)
class Given:
    """The options, as they were typed."""

    currency: str | None
    without_approval: str | None
    cap: str | None
    window_days: str | None
    shop_name: str | None
    time_zone: str | None
    policy: str | None
    approver: str | None
    approver_limit: str | None


@dataclass(frozen=True)
class Limits:
    currency: str
    without_approval_minor: int
    cap_minor: int


@dataclass(frozen=True)
class Lead:
    name: str
    limit_minor: int  # for one order


@dataclass(frozen=True)
class Answers:
    limits: Limits | None
    window_days: int
    shop_name: str | None
    time_zone: str | None
    policy: str | None  # as Markdown
    lead: Lead | None


@dataclass(frozen=True)
class Asker:
    may_ask: bool

    def ask(
        self,
        question: str,
        read: Callable[[str], T],
        given: str | None = None,
        *,
        default: str = "",
        is_secret: bool = False,
    ) -> T | None:
        """None if it is left out. `read` raises `ValueError` for a wrong answer."""
        while given is None and self.may_ask:
            answer = _prompt(question, default, is_secret)
            try:
                return read(answer) if answer else None
            except (ValueError, BadInput) as error:
                if not sys.stdin.isatty():  # the next line answers the next question
                    raise _wrong(question, error) from None
                typer.echo(f"That cannot be used: {str(error).rstrip('.')}.", err=True)
        try:
            return read(answer) if (answer := (given or default).strip()) else None
        except (ValueError, BadInput) as error:
            raise _wrong(question, error) from None

    def require(
        self,
        question: str,
        read: Callable[[str], T],
        given: str | None = None,
        *,
        default: str = "",
        is_secret: bool = False,
    ) -> T:
        while True:
            answer = self.ask(question, read, given, default=default, is_secret=is_secret)
            if answer is not None:
                return answer
            if given is not None or not self.may_ask:
                raise BadInput(f"{question}: this cannot be left out. Nothing was written.")


def answers_to(asker: Asker, given: Given) -> Answers:
    limits = _limits(asker, given)
    window = "Days after delivery in which a refund may be asked for"
    window_days = asker.ask(window, _days, given.window_days, default=str(USUAL_WINDOW_DAYS))
    return Answers(
        limits,
        window_days or USUAL_WINDOW_DAYS,
        asker.ask("The shop's name, for its letters", _shop_name, given.shop_name),
        asker.ask("Its time zone, such as America/New_York", _zone, given.time_zone),
        asker.ask("The file with its refund policy", _policy, given.policy),
        _lead(asker, given, limits),
    )


def _limits(asker: Asker, given: Given) -> Limits | None:
    if not (currency := asker.ask("Currency, such as USD", _currency, given.currency)):
        if given.without_approval or given.cap or given.approver or given.approver_limit:
            raise BadInput("Limits and approvers need a currency. Give one, as in --currency USD.")
        return None
    question = "The most that the agent refunds without approval"
    alone = asker.ask(question, _amount(currency, 0), given.without_approval, default="0") or 0
    question = "The most that it refunds on one order, even with approval"
    cap = asker.ask(question, _amount(currency, alone), given.cap)
    return Limits(currency, alone, cap or alone)


def _lead(asker: Asker, given: Given, limits: Limits | None) -> Lead | None:
    if not (limits and (name := asker.ask("The first approver's name", _name, given.approver))):
        return None
    question = f"The most that {name} may refund on one order"
    usual = LEAD_TIMES_THE_CAP * limits.cap_minor
    suggested = to_major(usual, limits.currency) if usual else ""
    read = _amount(limits.currency, limits.cap_minor or 1)
    return Lead(name, asker.require(question, read, given.approver_limit, default=suggested))


def _prompt(question: str, default: str, is_secret: bool) -> str:
    try:
        hidden = is_secret and sys.stdin.isatty()
        answer = typer.prompt(question, default, hidden, show_default=bool(default), err=True)
    except typer.Abort:
        raise BadInput(
            "\nNothing was written. Answer each question, or give its option. With --yes, what "
            "is missing is left out."
        ) from None
    return str(answer) if is_secret else str(answer).strip()


def _wrong(question: str, error: Exception) -> BadInput:
    return BadInput(f"{question}: {str(error).rstrip('.')}. Nothing was written.")


def _currency(text: str) -> str:
    if not is_currency(text.upper()):
        raise ValueError("give its code of three letters")
    return text.upper()


def _amount(currency: str, least_minor: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        minor = to_minor(text, currency)
        if len(text.partition(".")[2]) > max(2, exponent(currency)):
            raise ValueError(f"{text} may mean thousands. Write those with no separator")
        if minor < least_minor:
            raise ValueError(f"give at least {to_major(least_minor, currency)}, the lower limit")
        return minor

    return read


def _days(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= 3650):
        raise ValueError("give a number of days, from 1 to 3650")
    return int(text)


def _shop_name(text: str) -> str | None:
    return checked(Voice, shop_name=text).shop_name


def _zone(text: str) -> str:
    zone_named(text)
    return text


def _policy(text: str) -> str:
    return policy_in(Path(text.strip("'\"")).expanduser())


def _name(text: str) -> str:
    return checked(Person, name=text).name
