"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import os
import sys
from typing import Annotated

import typer

from refund_agent.core.errors import BadInput, SetupError
from refund_ops.commands import (
    approvals,
    batch,
    changes,
    evals,
    money,
    profiles,
    records,
    runs,
    setting_up,
    stack,
)

app = typer.Typer(
    name="refund-agent",
    help="A support agent that a shop can trust with its money. Try `refund-agent demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (setting_up, runs, batch, approvals, money, changes, records, profiles, evals, stack):
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"refund-agent {version('refund-agent')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    try:
        app(prog_name="refund-agent")
    except Exception as error:
        if os.environ.get("REFUND_AGENT_DEBUG"):
            raise
        from refund_ops.screens import err, plain

        err.print(plain(_message(error), "red"), soft_wrap=True)
        sys.exit(2 if isinstance(error, BadInput) else 1)


def _message(error: Exception) -> str:
    if isinstance(error, BadInput | SetupError):
        return str(error)
    if type(error).__module__.startswith("temporalio"):
        return f"Temporal did not do that ({error}). `refund-agent doctor` checks the set-up."
    return f"Unexpected {type(error).__name__}: {error}. REFUND_AGENT_DEBUG=1 shows where."
