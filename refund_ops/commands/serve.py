"""The HTTP API and the approver's console."""

from typing import Annotated

import typer

from refund_ops.commands.common import running_settings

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
        asyncio.run(run_server(running_settings(needs_worker=True), listener))
