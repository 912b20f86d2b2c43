"""An order's books as they stand now, for staff, who may see any customer's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from refund_agent.backends.shop import Shop
from refund_agent.backends.store import count_old_imports
from refund_agent.backends.wiring import Backends
from refund_agent.books.balance import Books, balance
from refund_agent.changes.refund.paid_by_hand import Recorder, unrecorded
from refund_agent.core.errors import BadInput, SetupError, ToolError
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.runs import Run
from refund_agent.core.shop import Order, OrderRecords, Principal
from refund_agent.core.terms import Policy
from refund_agent.core.text import storable
from refund_agent.ledger import grant_store, overview, runs, search
from refund_agent.ledger.grant_store import ledger_doubts
from refund_ops.desk.ledger import LedgerDesk
from refund_ops.partial_approval import PartialApproval, require_refundable

MOST_FOUND = 10
USUAL_PROFILE = "refund"
_STAFF = Principal(customer_id="")


class OrderDesk(LedgerDesk):
    async def books(
        self, order_id: str, shop_name: str | None = None, seconds: float | None = None
    ) -> Books:
        """Raises `BadInput` if there is no such order, and `SetupError` if it cannot be read."""
        shop, records = await self._read(order_id, shop_name, seconds)
        policy = await self._policy_for(shop, records.order)
        return await self._balance(shop, records, policy)

    async def books_behind(self, grant: Grant, seconds: float) -> Books:
        """As policy would see them now: at the grant's own gateway, without its waiting legs."""
        async with self._backends(grant.order_id, seconds) as backends:
            if not (shop := backends.shop_as_it_was(*grant.account)):
                gateway = grant.account.gateway
                raise SetupError(f"These settings have no key for {gateway}. Use the worker's.")
            records = await shop.reread(seconds, grant)
        async with self.ledger.reading() as db:
            run = await runs.get(db, grant.run_id)
            terms = await runs.terms_of(self.ledger, db, run)
        books = await self._balance(shop, records, terms.policy if terms else None, run, grant)
        return books.for_staff() if grant.asked_by else books

    async def check_lowering(self, grant: Grant, less: PartialApproval, seconds: float) -> None:
        """Raises `BadInput` if the order's books no longer allow that much. If they cannot be read,
        the approver may still decide, as the gate reads them again."""
        try:
            books = await self.books_behind(grant, seconds)
        except SetupError:
            return
        require_refundable(less, grant, books)

    async def resolve(
        self,
        intent_id: str,
        made: bool,
        by: str,
        note: str,
        reference: str | None = None,
        *,
        keep_numbers: bool = False,
        case_id: int | None = None,
    ) -> Leg:
        """A refund that was paid by hand is also recorded in the shop: now if the shop answers, and
        otherwise by the reconciler."""
        leg: Leg = await super().resolve(
            intent_id, made, by, note, reference, keep_numbers=keep_numbers, case_id=case_id
        )
        async with self.ledger.reading() as db:
            is_to_record = leg in await unrecorded(db)
        if is_to_record:
            with suppress(BadInput, SetupError):  # the worker may have the key that we lack
                async with self._backends(leg.order_id, None) as backends:
                    seconds = self.settings.tool_timeout_seconds
                    await Recorder(self.ledger, backends, seconds).record(leg)
        return leg

    async def shop_name(self) -> str:
        async with self._backends("", None) as backends:
            return await backends.shop_name()

    async def find_orders(
        self, text: str, seconds: float, limit: int = MOST_FOUND, skip: int = 0
    ) -> list[Order]:
        """The orders that an id or a number points to, and then a customer's, the newest first.
        Raises `SetupError` if the shop cannot be read."""
        if not (typed_id := search.id_in(text)):
            return []
        async with self._backends(text, seconds) as backends:
            shop = backends.shop(await backends.shop_name())
            async with self.ledger.reading() as db:
                ids = (await search.orders_meant(db, text, shop.name))[:MOST_FOUND]
                if not ids and typed_id.isdigit():
                    ids = [await search.usual_order_prefix(db, shop.name) + typed_id]
            asked = (shop.orders.order(_STAFF, one) for one in dict.fromkeys([*ids, typed_id]))
            found = [one[0] for one in await asyncio.gather(*asked) if one]
            found += await shop.history(Principal(customer_id=typed_id), skip + limit)
        return list({order.order_id: order for order in found}.values())[skip : skip + limit]

    async def count_old_imports(self) -> int:
        async with self.ledger.reading() as db:
            return await count_old_imports(db)

    async def _read(
        self, order_id: str, shop_name: str | None, seconds: float | None
    ) -> tuple[Shop, OrderRecords]:
        async with self._backends(order_id, seconds) as backends:
            shop = backends.shop(shop_name or await backends.shop_name())
            if not (found := await shop.orders.order(_STAFF, storable(order_id))):
                raise BadInput(f"There is no order {order_id}. `refund-agent import` loads orders.")
            order = found[0]
            return shop, await shop.records(
                Principal(customer_id=order.customer_id), order.order_id
            )

    async def _balance(
        self,
        shop: Shop,
        records: OrderRecords,
        policy: Policy | None,
        run: Run | None = None,
        without: Grant | None = None,
    ) -> Books:
        async with self.ledger.reading() as db:
            legs = await grant_store.bearing_on(db, shop.account, records)
            doubts = await ledger_doubts(db, shop.name, records.order.order_id, run)
        waiting = {leg.intent_id for leg in without.waiting} if without else set()
        books = balance(records, [leg for leg in legs if leg.intent_id not in waiting], policy)
        own = books.doubts_about(without.reason, without.items) if without else books.doubts
        return replace(books, doubts=own + doubts)

    async def _policy_for(self, shop: Shop, order: Order) -> Policy | None:
        """Today's, in the profile of the customer's latest ticket. It prices only returns."""
        if not order.returns:
            return None
        # Loading a profile is slow, and most commands need none.
        from refund_agent.profiles.loading import load_profile, profile_folders

        async with self.ledger.reading() as db:
            tickets = await overview.runs_of_customer(db, shop.name, order.customer_id, 1)
        folders = profile_folders(self.settings.profiles)
        for name in (*(run.profile for run in tickets), USUAL_PROFILE):
            if name in folders and (policy := load_profile(folders[name]).file.policy):
                return policy
        return None

    @asynccontextmanager
    async def _backends(self, order_id: str, seconds: float | None) -> AsyncIterator[Backends]:
        async with AsyncExitStack() as exits:
            backends = await Backends.open(self.settings, self.ledger.database, exits)
            try:
                async with asyncio.timeout(seconds or self.settings.tool_timeout_seconds):
                    yield backends
            except (ToolError, TimeoutError) as error:
                why = str(error) or "It did not answer in time."
                raise SetupError(f"Order {order_id} cannot be read. {why}") from None
