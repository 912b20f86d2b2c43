"""An order's books as they stand now, for staff, who may see any customer's."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from refund_agent.backends import store
from refund_agent.backends.shop import CheckedShop
from refund_agent.backends.wiring import Backends
from refund_agent.books.balance import Books, balance
from refund_agent.books.changed import with_changes
from refund_agent.core.errors import BadInput, SetupError, ToolError
from refund_agent.core.grants import Grant
from refund_agent.core.runs import Run
from refund_agent.core.shop import Order, OrderRecords, Principal
from refund_agent.core.terms import Policy
from refund_agent.core.text import storable
from refund_agent.ledger import order_changes, runs, search
from refund_agent.ledger.database import Connection
from refund_agent.ledger.policy_inputs import as_seen_by, policy_inputs_of
from refund_agent.ledger.staff_refunds import TicketPolicy, policy_of_ticket
from refund_agent.profiles import load_profile
from refund_agent.profiles.loading import profile_folders
from refund_ops.partial_approval import PartialApproval, require_refundable

if TYPE_CHECKING:
    from refund_ops.desk import Desk

MOST_FOUND = 10


async def books(
    desk: Desk, order_id: str, shop_name: str | None = None, seconds: float | None = None
) -> Books:
    """Raises `BadInput` if there is no such order, and `SetupError` if it cannot be read."""
    shop, records = await read_order(desk, order_id, shop_name, seconds)
    policy = None
    if records.order.returns:  # only a return's price depends on policy, and profiles load slowly
        async with desk.ledger.reading() as db:
            policy = (await suggested_policy(desk, db, shop.name, records.order)).policy
    return await _balance(desk, shop, records, policy)


async def books_behind(desk: Desk, grant: Grant, seconds: float) -> Books:
    """The books as policy would see them now: at the grant's gateway, without its waiting legs."""
    async with open_backends(desk, grant.order_id, seconds) as backends:
        if not (shop := backends.shop_as_it_was(*grant.account)):
            gateway = grant.account.gateway
            raise SetupError(f"These settings have no key for {gateway}. Use the worker's.")
        records = await shop.reread(seconds, grant)
    async with desk.ledger.reading() as db:
        run = await runs.get(db, grant.run_id)
        terms = await runs.terms_of(desk.ledger, db, run)
        if grant.edit_id:  # its refund is judged on the order as the edit will leave it
            changes = await order_changes.of_customer(db, shop.account, grant.customer_id)
            records = with_changes(records, as_seen_by(run.run_id, changes, None))
    books = await _balance(desk, shop, records, terms.policy if terms else None, run, grant)
    books = books.for_credit() if grant.paid_to == "store_credit" else books
    return books.for_staff() if grant.asked_by else books


async def check_lowering(desk: Desk, grant: Grant, less: PartialApproval, seconds: float) -> None:
    """Raises `BadInput` if the order's books no longer allow that much. If they cannot be read,
    the approver may still decide, as the gate reads them again."""
    try:
        books = await desk.books_behind(grant, seconds)
    except SetupError:
        return
    require_refundable(less, grant, books)


async def shop_name(desk: Desk) -> str:
    async with open_backends(desk, "", None) as backends:
        return await backends.shop_name()


async def find_orders(
    desk: Desk, text: str, seconds: float, limit: int = MOST_FOUND, skip: int = 0
) -> list[Order]:
    """The orders that an id or a number points to, and then a customer's, the newest first.
    Raises `SetupError` if the shop cannot be read."""
    if not (typed_id := search.id_in(text)):
        return []
    async with open_backends(desk, text, seconds) as backends:
        shop = backends.shop(await backends.shop_name())
        async with desk.ledger.reading() as db:
            ids = (await search.orders_meant(db, text, shop.name))[:MOST_FOUND]
            if not ids and typed_id.isdigit():
                ids = [await search.usual_order_prefix(db, shop.name) + typed_id]
        asked = (shop.order_for_staff(one) for one in dict.fromkeys([*ids, typed_id]))
        found = [order for order in await asyncio.gather(*asked) if order]
        found += await shop.history(Principal(customer_id=typed_id), skip + limit)
    return list({order.order_id: order for order in found}.values())[skip : skip + limit]


async def count_old_imports(desk: Desk) -> int:
    async with desk.ledger.reading() as db:
        return await store.count_old_imports(db)


async def read_order(
    desk: Desk, order_id: str, shop_name: str | None, seconds: float | None
) -> tuple[CheckedShop, OrderRecords]:
    """The shop's connections are closed by then, so only its name and account can be used."""
    async with open_backends(desk, order_id, seconds) as backends:
        shop = backends.shop(shop_name or await backends.shop_name())
        return shop, await records_for_staff(shop, order_id)


async def records_for_staff(shop: CheckedShop, order_id: str) -> OrderRecords:
    if not (order := await shop.order_for_staff(storable(order_id))):
        raise BadInput(f"There is no order {order_id}. `refund-agent import` loads orders.")
    return await shop.records(Principal(customer_id=order.customer_id), order.order_id)


async def _balance(
    desk: Desk,
    shop: CheckedShop,
    records: OrderRecords,
    policy: Policy | None,
    run: Run | None = None,
    without: Grant | None = None,
) -> Books:
    """`without` is a grant that is being decided, whose waiting legs must not count against it."""
    async with desk.ledger.reading() as db:
        inputs = await policy_inputs_of(db, shop.account, records, datetime.now(UTC), run)
    waiting = {leg.intent_id for leg in without.waiting} if without else set()
    legs = [leg for leg in inputs.order_legs if leg.intent_id not in waiting]
    books = balance(records, legs, policy)
    own = books.doubts_about(without.reason, without.items) if without else books.doubts
    return replace(books, doubts=own + inputs.ledger_doubts)


async def suggested_policy(
    desk: Desk, db: Connection, shop: str, order: Order, case_id: int | None = None
) -> TicketPolicy:
    """The profile that staff work under on this order, unless they name another."""
    todays = partial(todays_policy, desk)
    return await policy_of_ticket(
        desk.ledger, db, shop, order.customer_id, case_id, todays, count_staff_refunds=True
    )


def todays_policy(desk: Desk, profile: str) -> Policy | None:
    """None if these settings have no such profile, or the profile has no policy."""
    folder = profile_folders(desk.settings.profiles).get(profile)
    return load_profile(folder).file.policy if folder else None


@asynccontextmanager
async def open_backends(
    desk: Desk, order_id: str, seconds: float | None
) -> AsyncIterator[Backends]:
    """Open the shop for at most `seconds`. A failed read becomes a `SetupError` about the order."""
    async with AsyncExitStack() as exits:
        backends = await Backends.open(desk.settings, desk.ledger.database, exits)
        try:
            async with asyncio.timeout(seconds or desk.settings.tool_timeout_seconds):
                yield backends
        except (ToolError, TimeoutError) as error:
            why = str(error) or "It did not answer in time."
            raise SetupError(f"Order {order_id} cannot be read. {why}") from None
