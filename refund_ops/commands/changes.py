"""A person's change to an order, and a return that has arrived."""

import uuid
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from refund_agent.core.errors import BadInput
from refund_ops.commands.common import (
    TOKEN_VARIABLE,
    AsJson,
    Items,
    Note,
    at_desk,
    confirm,
    their_token,
)

if TYPE_CHECKING:
    from refund_ops.desk import Desk

app = typer.Typer()
PANEL = "Money"

OrderId = Annotated[str, typer.Argument(metavar="ORDER")]
By = Annotated[str, typer.Option(help=f"Your name. Your token comes from {TOKEN_VARIABLE}.")]
AddressPart = Annotated[str | None, typer.Option(rich_help_panel="A new address")]


@app.command(rich_help_panel=PANEL)
def change(
    kind: Annotated[
        Literal["return", "replace", "edit", "address", "account-address"],
        typer.Argument(metavar="KIND", help="return, replace, edit, address or account-address."),
    ],
    order_id: OrderId,
    by: By,
    item: Items = None,
    swap: Annotated[
        list[str] | None,
        typer.Option(metavar="LINE=VARIANT", help="What a line is exchanged or swapped for."),
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Of a replacement, such as damaged.")] = None,
    credit: Annotated[bool, typer.Option("--credit", help="Pay a return in store credit.")] = False,
    line1: AddressPart = None,
    line2: AddressPart = None,
    city: AddressPart = None,
    region: AddressPart = None,
    postal_code: AddressPart = None,
    country: AddressPart = None,
    note: Note = None,
    profile: Annotated[
        str | None, typer.Option(help="Whose limits apply. By default, the ticket's.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change an order yourself, through the same gate. You vouch that the customer agrees."""
    from refund_ops.commands.runs import follow
    from refund_ops.desk.changes import ChangeForm
    from refund_ops.screens.books import show_change
    from refund_ops.typed import typed_item

    if not all("=" in text for text in swap or []):
        raise BadInput("Write each --swap as LINE=VARIANT.")
    address = {"line1": line1, "line2": line2, "city": city, "region": region}
    form = ChangeForm(
        kind,
        order_id,
        by,
        items=[typed_item(text) for text in item or []],
        variants=dict(text.split("=", 1) for text in swap or []),
        reason=reason,
        as_credit=credit,
        address=address | {"postal_code": postal_code, "country": country},
        profile=profile,
        note=note,
        token=their_token(by),
    )
    preview = at_desk(lambda desk: desk.preview_change(form), needs_worker=True)
    request = preview.request(f"staff-{uuid.uuid4().hex}")
    if not as_json:
        show_change(preview)
    if not yes:
        confirm("Has the customer agreed to exactly this?" if preview.plan.offer else "Go ahead?")

    async def work(desk: "Desk") -> None:
        await follow(desk, await desk.start(request), as_json)

    at_desk(work)


@app.command(rich_help_panel=PANEL)
def receive(order_id: OrderId, by: By, item: Items = None, as_json: AsJson = False) -> None:
    """Record that a return, or a part of it, has arrived. Its refund or exchange follows."""
    from refund_ops.commands.runs import follow
    from refund_ops.typed import typed_item

    items, token = [typed_item(text) for text in item or []], their_token(by)

    async def work(desk: "Desk") -> None:
        await follow(desk, await desk.receive(order_id, items, by, token), as_json)

    at_desk(work, needs_worker=True)
