"""The shop's records."""

from typing import TYPE_CHECKING, Annotated

import typer

from refund_ops.commands.common import AsJson, at_desk

if TYPE_CHECKING:
    from refund_agent.core.record import Json
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Records"


@app.command(rich_help_panel=PANEL)
def order(order_id: Annotated[str, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Print an order, its payments and its refunds, as the backends hold them now."""
    from refund_ops.orders import read_order
    from refund_ops.screens import out, print_json
    from refund_ops.screens.run import records_table

    async def work(desk: "Desk") -> "Json":
        return (await read_order(desk, order_id)).rows()

    rows = at_desk(work)
    if as_json:
        return print_json(rows)
    return out.print(records_table([rows["order"]], rows["payments"], rows["refunds"]))
