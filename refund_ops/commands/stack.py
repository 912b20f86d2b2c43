"""Running an installation: the local stack, the worker, the console and the demo."""

import shlex
from typing import Annotated, Literal

import typer

from refund_agent.connectors import HELPDESKS
from refund_ops.commands.common import AsJson, answer, running_settings

app = typer.Typer()
PANEL = "Running it"


@app.command(rich_help_panel=PANEL)
def demo() -> None:
    """A guided tour in five acts, on a throwaway copy of the sample shop."""
    import asyncio

    from refund_ops.demo import run_demo

    asyncio.run(run_demo(running_settings(needs_worker=True, may_create=True)))


@app.command(rich_help_panel=PANEL)
def up(
    worker: bool = typer.Option(True, help="Also start, or restart, the local worker."),
    as_json: AsJson = False,
) -> None:
    """Start Postgres, Temporal and a worker on this machine."""
    import asyncio

    from refund_agent.deciders.wiring import check_provider
    from refund_agent.settings import load_settings
    from refund_ops.preflight import (
        check_gateway,
        check_kept_settings,
        profile_flaws,
        set_up_if_empty,
    )
    from refund_ops.screens import warn
    from refund_ops.stack import LocalStack
    from refund_ops.which_installation import choose

    settings = load_settings()
    stack = LocalStack(settings)
    if worker:
        for flaw in profile_flaws(settings):
            warn(flaw)
        check_provider(settings)
        asyncio.run(check_gateway(settings))
    choose(settings, stack)
    if worker and stack.worker_differs():
        asyncio.run(check_kept_settings(stack.servers()))
    settings = stack.up(worker)
    if not (worker or stack.has_postgres):
        asyncio.run(set_up_if_empty(settings))
    lines = [f"Temporal     {settings.temporal_address}"]
    if settings.temporal_ui_url:
        lines.append(f"Temporal UI  {settings.temporal_ui_url}")
    lines += [f"Worker log   {stack.log('worker')}" if worker else "No worker was started."]
    document = settings.model_dump(include={"temporal_address", "temporal_ui_url"})
    answer(as_json, document | {"pids": stack.status()}, "\n".join(["The stack is up.", *lines]))


@app.command(rich_help_panel=PANEL)
def down(as_json: AsJson = False) -> None:
    """Stop the local stack. Its data is kept."""
    from refund_agent.settings import load_settings
    from refund_ops.stack import LocalStack

    LocalStack(load_settings()).down()
    answer(as_json, {"stopped": True}, "The stack is down. Its data is kept.")


@app.command(rich_help_panel=PANEL)
def env(as_json: AsJson = False) -> None:
    """Print `export` lines that point `temporal`, `psql` and the Python client at the stack."""
    import os

    from refund_ops.stack import LocalStack

    settings = running_settings()
    given = settings.as_environment()
    names = ("TEMPORAL_ADDRESS", "DATABASE_URL", "REFUND_AGENT_HISTORY_KEY")
    values = {name: given[name] for name in names if name in given}
    folders = [str(LocalStack(settings).temporal_folder()), *os.get_exec_path()]
    values["PATH"] = os.pathsep.join(dict.fromkeys(folders))
    lines = [f"export {name}={shlex.quote(value)}" for name, value in values.items()]
    answer(as_json, values, "\n".join(lines))


@app.command(rich_help_panel=PANEL)
def doctor(as_json: AsJson = False) -> None:
    """Check the set-up, and say how to fix what is wrong. Starts nothing."""
    import asyncio

    from refund_ops.doctor import examine
    from refund_ops.screens import coloured, out, print_json, table

    checks = asyncio.run(examine())
    if as_json:
        print_json([check._asdict() for check in checks])
    else:
        rows = ([c.name, coloured("ok" if c.ok else "failed"), c.detail] for c in checks)
        out.print(table(["Check", "", ""], rows))
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)


@app.command(rich_help_panel=PANEL)
def worker() -> None:
    """Run a worker in the foreground."""
    import uvloop

    from activities.telemetry.logs import start_logging
    from worker import run_worker

    start_logging()
    uvloop.run(run_worker(running_settings(may_create=True)))


@app.command(rich_help_panel=PANEL)
def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
) -> None:
    """Serve the API for tickets and the console for approvers."""
    import asyncio
    from contextlib import suppress

    from refund_ops.web.server import listen, run_server

    # The port comes first, so that a busy one is reported before the stack starts.
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        asyncio.run(run_server(running_settings(needs_worker=True, may_create=True), listener))


@app.command(rich_help_panel=PANEL)
def connect(
    helpdesk: Annotated[Literal[*HELPDESKS], typer.Argument()],  # type: ignore[valid-type]
    url: Annotated[
        str | None,
        typer.Option(help="Where `serve` is public. By default, REFUND_AGENT_CONSOLE_URL."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create the helpdesk's webhook and trigger. It is safe to repeat."""
    import asyncio

    from refund_agent.helpdesks import helpdesk_named, hook_path
    from refund_agent.settings import load_settings

    settings, path = load_settings(), hook_path(helpdesk)
    hook_url = (url or settings.console_url or "").rstrip("/").removesuffix(path) + path
    variables = asyncio.run(helpdesk_named(settings, helpdesk).connect(hook_url))
    lines = ["The webhook and trigger are in place. Put this in .env, and restart `serve`:"]
    lines += [f"{name}={value}" for name, value in variables.items()]
    answer(as_json, variables, "\n".join(lines))
