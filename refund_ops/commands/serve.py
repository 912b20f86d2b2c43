"""The HTTP API and the approver's console, and connecting a helpdesk to them."""

from typing import Annotated, Literal

import typer

from refund_agent.connectors import HELPDESKS
from refund_ops.commands.common import AsJson, answer, running_settings

app = typer.Typer()


@app.command(rich_help_panel="Running it")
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


@app.command(rich_help_panel="Running it")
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
