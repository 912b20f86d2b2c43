"""The shop's records."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from refund_ops.commands.common import AsJson, answer, at_desk

if TYPE_CHECKING:
    from refund_agent.core.record import Json
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Records"


@app.command("import", rich_help_panel=PANEL)
def import_files(files: list[Path], as_json: AsJson = False) -> None:
    """Load or update the shop's records."""
    from refund_agent.backends import store
    from refund_ops.importers import shop_file

    rows = store.ShopRows()
    for file in files:
        shop_file.read(file, rows)

    async def work(desk: "Desk") -> "Json":
        async with desk.ledger.transaction() as db:
            dropped = await store.drop_shop(db, store.SAMPLE_SHOP)
            changed = await store.save(db, store.MAIN_SHOP, rows)
        return {"changed": changed, "sample_removed": dropped}

    done = at_desk(work)
    sample = " The sample orders were removed." * done["sample_removed"]
    answer(as_json, done, f"{done['changed']} rows were new or different.{sample}")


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
