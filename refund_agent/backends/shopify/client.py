"""Shopify as a whole shop. This puts together its reads, its refunds and its other changes."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from refund_agent.backends import Abilities, remote
from refund_agent.backends.shopify import (
    SCOPES_FOR_CHANGES,
    ShopifySettings,
    catalogue,
    markers,
    objects,
    queries,
)
from refund_agent.backends.shopify.addresses import AccountAddress, OrderAddress
from refund_agent.backends.shopify.api import NAME, Api, said
from refund_agent.backends.shopify.changes import Mutation, Writer
from refund_agent.backends.shopify.edits import Edit
from refund_agent.backends.shopify.orders import Orders
from refund_agent.backends.shopify.refunds import Refunds, after_a_send
from refund_agent.backends.shopify.replacements import Replacement
from refund_agent.backends.shopify.returns import SendExchange, StartReturn
from refund_agent.backends.shopify.scalars import number_of
from refund_agent.backends.store import ShopRows
from refund_agent.backends.tokens import OnRefused
from refund_agent.backends.whole import WholeShop
from refund_agent.core.changes import Made, OrderChange, Swap
from refund_agent.core.customers import Customer
from refund_agent.core.errors import Code, NotSent, Refused, ToolError
from refund_agent.core.goods import Variant
from refund_agent.core.grants import Grant, Leg
from refund_agent.core.shop import Order, OrderRecords, Principal, Refund, RefundRequest

if TYPE_CHECKING:
    from refund_agent.backends import ChangeSender, Payer

JOB_POLL_SECONDS = 0.5
WRITERS: dict[str, type[Writer]] = {
    "start_return": StartReturn,
    "send_exchange": SendExchange,
    "replace_items": Replacement,
    "edit_order": Edit,
    "change_address": OrderAddress,
    "change_account_address": AccountAddress,
}


class Shopify(WholeShop):
    name = "shopify"
    can = Abilities(cancel=True, record_refunds=True, store_credit=True, invoice=True)

    def __init__(self, settings: ShopifySettings, on_refused: OnRefused | None = None) -> None:
        self._api = Api(settings, on_refused)
        self._orders = Orders(self._api)
        self._refunds = Refunds(self._orders)
        # By order, the cancel job that was still running when its caller stopped waiting.
        self._cancel_jobs: dict[str, str] = {}

    async def aclose(self) -> None:
        await self._api.aclose()

    async def scopes(self) -> set[str]:
        return await self._api.scopes()

    async def abilities(self) -> Abilities:
        scopes = await self.scopes()
        changes = {name for name, needed in SCOPES_FOR_CHANGES.items() if needed <= scopes}
        return replace(self.can, changes=frozenset(changes))

    async def newest_order(self) -> OrderRecords | None:
        """A trial read for `doctor`. The scopes do not show whether the app may see customers'
        data."""
        with remote.readable(NAME):
            newest = (await self._api.read(queries.NEWEST))["orders"]["nodes"]
            order = await self._orders.read(newest[0]["id"]) if newest else None
            return objects.records_of(order) if order else None

    async def records(self, principal: Principal, order_id: str) -> OrderRecords | None:
        with remote.readable(NAME):
            order = await self._orders.named(principal, order_id)
            return objects.records_of(order) if order else None

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        found = []
        with remote.readable(NAME):
            async for order in self._orders.of_customer(principal, queries.HISTORY):
                found.append(await self._orders.listed(order))
                if len(found) >= limit:
                    break
        return found

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        """Without our own replacements, which are read with the orders that they make good."""
        rows = ShopRows()
        query = queries.HISTORY_WITH_PAYMENTS if with_payments else queries.HISTORY
        with remote.readable(NAME):
            async for order in self._orders.of_customer(principal, query):
                if (placed_at := datetime.fromisoformat(order["processedAt"])) < start:
                    break
                if (end and placed_at > end) or markers.is_a_replacement(order):
                    continue
                rows.orders.append(await self._orders.listed(order))
                if with_payments:
                    rows.payments += objects.gateway_payments_of(order)
        return rows

    async def customer(self, principal: Principal) -> Customer | None:
        with remote.readable(NAME):
            account = await self._orders.account(principal.customer_id)
            return objects.account_of(account, principal.customer_id)

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        with remote.readable(NAME):
            return await catalogue.variants_of(self._api, order)

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        with remote.readable(NAME):
            return await catalogue.find_variants(self._api, query, limit)

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        listed = await self._refunds_beside(payment_id)
        return [one for one in listed if one.payment_id == number_of(payment_id)]

    async def refunds_for(self, leg: Leg) -> list[Refund]:
        """By the payment, so that it works even if the order is renamed."""
        return await self._refunds_beside(leg.payment_id)

    async def prepare_refund(self, grant: Grant) -> "Payer":
        with remote.readable(NAME):
            return await self._refunds.prepare(grant)

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        return await self._refunds.create(request)

    async def price_swaps(
        self, records: OrderRecords, swaps: list[Swap], *, is_return: bool
    ) -> list[int]:
        writer = StartReturn(self._orders) if is_return else Edit(self._orders)
        with remote.readable(NAME):
            return await writer.price(records, swaps)

    async def find_change(self, change: OrderChange) -> Made | None:
        with remote.readable(NAME), suppress(Refused):  # its order is gone
            return await WRITERS[change.ability](self._orders).find(change)
        return None

    async def prepare_change(self, change: OrderChange, records: OrderRecords) -> "ChangeSender":
        with remote.readable(NAME):
            mutation = await WRITERS[change.ability](self._orders).prepare(change, records)
        return partial(self._make, change, mutation)

    async def send_invoice(self, principal: Principal, order_id: str) -> None:
        try:
            with remote.readable(NAME):
                gid = await self._orders.gid_of(principal, order_id)
        except ToolError as error:
            raise NotSent(Code.UNAVAILABLE, str(error)) from None
        await self._api.mutate(queries.SEND_INVOICE, id=gid)

    async def cancel(self, principal: Principal, order_id: str) -> None:
        with remote.readable(NAME):
            if not (gid := await self._orders.gid_of(principal, order_id)):
                raise Refused(f"{NAME} no longer shows the order.")
            if why_not := await self._cancel(gid):
                order = await self._orders.read(gid)
                # An earlier request may have cancelled the order.
                if not (order and order["cancelledAt"]):
                    raise Refused(why_not)

    async def _cancel(self, gid: str) -> str | None:
        """Follow the order's cancel job to its end, and return why it failed, if it did."""
        if gid in self._cancel_jobs:
            job = (await self._api.read(queries.JOB, id=self._cancel_jobs[gid]))["node"]
        else:
            answer = (await self._api.send(queries.CANCEL, id=gid))["orderCancel"]
            if errors := answer["orderCancelUserErrors"]:
                return said(errors)
            job = answer["jobResult"]
        while job and job["status"] == "STARTED":  # the caller's timeout ends this
            self._cancel_jobs[gid] = job["id"]
            await asyncio.sleep(JOB_POLL_SECONDS)
            job = (await self._api.read(queries.JOB, id=job["id"]))["node"]
        self._cancel_jobs.pop(gid, None)
        if job and job["status"] == "FAILED":
            return said(job["errors"]) if job["errors"] else f"The job failed in {NAME}."
        return None

    async def _make(self, change: OrderChange, mutation: Mutation) -> Made:
        """The change is read back, to compare its result with the terms."""
        await self._api.mutate(mutation.operation, **mutation.variables)
        return await after_a_send(self.find_change(change)) or WRITERS[change.ability].if_not_shown

    async def _refunds_beside(self, payment_id: str) -> list[Refund]:
        with remote.readable(NAME):
            order_gid = (await self._orders.payment(payment_id))["order"]["id"]
        return await self._refunds.of_order(order_gid)
