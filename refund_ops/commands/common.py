"""What the commands share."""

import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from refund_agent.core.errors import BadInput

if TYPE_CHECKING:
    from refund_agent.core.documents import Receipt
    from refund_agent.settings import Settings
    from refund_ops.desk import Desk

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run id, from `start` or `list`.")]
Note = Annotated[str | None, typer.Option(help="Kept with the record.")]
Items = Annotated[
    list[str] | None,
    typer.Option("--item", metavar="LINE[=N]", help="One unit of a line, or N. Repeat for each."),
]
TOKEN_VARIABLE = "REFUND_AGENT_APPROVER_TOKEN"


def running_settings(*, needs_worker: bool = False, may_create: bool = False) -> "Settings":
    """Load the settings, and start the local stack if it is needed and is not running.

    Only a command that brings in tickets or records, or runs the installation, sets `may_create`.
    Any other command refuses to create a ledger.
    """
    from refund_agent.settings import load_settings
    from refund_ops.screens import warn
    from refund_ops.stack import LocalStack
    from refund_ops.which_installation import require_certain

    settings = load_settings()
    stack = LocalStack(settings)
    require_certain(settings, stack, may_create=may_create)
    if not needs_worker:
        return stack.servers()
    settings = stack.ensure()
    if differing := stack.worker_differs():
        warn(
            f"The local worker runs with other settings ({', '.join(differing)}). "
            "`refund-agent up` restarts it with yours."
        )
    return settings


def at_desk(
    work: Callable[["Desk"], Awaitable[T]], *, needs_worker: bool = False, may_create: bool = False
) -> T:
    """Open a desk, do `work` with it, and close it."""
    import asyncio

    from refund_ops.desk import open_desk
    from refund_ops.screens import warn
    from refund_ops.stack import LocalStack

    settings = running_settings(needs_worker=needs_worker, may_create=may_create)
    # The local stack's database exists only to hold a ledger, so setting it up is always safe.
    may_set_up = may_create or LocalStack(settings).has_postgres

    async def opened() -> T:
        async with open_desk(settings, warn, may_set_up=may_set_up) as desk:
            return await work(desk)

    return asyncio.run(opened())


def answer(as_json: bool, document: object, words: str) -> None:
    from refund_ops.screens import print_json, say

    print_json(document) if as_json else say(words)


def report_receipt(as_json: bool, run_id: str, receipt: "Receipt", done: str) -> None:
    """Say whether a signal counted. Raises `BadInput` if it did not."""
    document = {"run_id": run_id, "counted": receipt.counted, "reason": receipt.reason}
    if as_json or receipt.counted:
        answer(as_json, document, f"{done} Follow the run: refund-agent show {run_id} --wait")
    if not receipt.counted:
        raise BadInput(f"That did not count. {receipt.reason}")


def confirm(question: str, otherwise: str = "") -> None:
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        raise BadInput("\nNothing was sent. Answer the question, or pass --yes.") from None
    if not agreed:
        raise BadInput(f"Nothing was sent. {otherwise}".strip())


def their_token(name: str) -> str | None:
    """The token from the environment. Failing that, ask on a terminal if this name needs one."""
    from refund_agent.core.approvals import name_key
    from refund_agent.settings import load_settings

    token = os.environ.get(TOKEN_VARIABLE)
    if token or not sys.stdin.isatty():
        return token
    registered = {name_key(person.name) for person in at_desk(lambda desk: desk.approvers())}
    if load_settings().verify_approvers or name_key(name) in registered:
        token = typer.prompt("Your approver token", hide_input=True, err=True)
    return token
