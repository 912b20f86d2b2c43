"""Calls one tool or action of a profile, with no servers."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from refund_agent.backends import Payments
from refund_agent.backends.paired import PairedShop
from refund_agent.backends.shop import CheckedShop
from refund_agent.backends.store import ShopRows
from refund_agent.core.customers import Customer
from refund_agent.core.errors import BadInput
from refund_agent.core.goods import Variant
from refund_agent.core.record import Json, checked
from refund_agent.core.shop import Order, Principal, Refund, RefundRequest
from refund_agent.ledger import Ledger
from refund_agent.profiles import ActionContext, load_profile
from refund_agent.profiles.calling import data_of, facts_from
from refund_agent.replies.rendering import english
from refund_ops.evals.case_shop import shop_rows


@dataclass(frozen=True)
class Called:
    result: Json  # as the model would see it
    facts: dict[str, str]  # the English sentence of each fact, by the fact's id


async def call_tool(
    profile_folder: Path | str,
    name: str,
    arguments: Json | None = None,
    *,
    customer_id: str = "customer",
    workspace: str | None = None,
    shop: Json | None = None,
    resources: Any = None,
) -> Called:
    """Call a tool. `shop` has the format of an eval case's shop. If `resources` is not given, the
    profile's own resources are opened.

    An action is checked and then really called, with no approval. Its exceptions reach the caller.
    """
    profile = load_profile(Path(profile_folder).absolute())
    tool = profile.tools.get(name)
    if not (tool and tool.function):
        raise BadInput(f"{profile.name} has no tool {name} with a function of its own.")
    given = dict(checked(tool.arguments.model_validate, obj=arguments or {}))
    records = _Records(shop_rows(shop or {}))
    async with AsyncExitStack() as exits:
        if resources is None and profile.resources:
            resources = await exits.enter_async_context(profile.resources.open())
        context = ActionContext(
            Principal(customer_id=customer_id, workspace=workspace),
            profile.terms(None, "rules", None),
            CheckedShop("test", PairedShop(records, records)).read_only(),
            cast(Ledger, _NoLedger()),
            run_id="run_test",
            call_id="call_1",
            resources=resources,
            idempotency_key="ra_test",
        )
        if tool.gate.check:
            await tool.gate.check(context, **given)
        answer = await tool.function(context, **given)
    writer, facts = english(profile.sentences), facts_from(tool, answer, profile.sentences)
    return Called(data_of(answer), {fact.id: writer.write(fact) for fact in facts})


class _NoLedger:
    def __getattr__(self, name: str) -> Any:
        raise BadInput("This tool reads the ledger. Test it with the `installation` fixture.")


@dataclass
class _Records:
    """An order source and a gateway, in memory."""

    rows: ShopRows
    name: str = "sandbox"

    async def order(self, principal: Principal, order_id: str) -> tuple[Order, list[str]] | None:
        return next(((row, []) for row in self.rows.orders if row.order_id == order_id), None)

    async def history(self, principal: Principal, limit: int) -> list[Order]:
        return sorted(self.rows.orders, key=lambda order: order.placed_at, reverse=True)

    async def placed_between(
        self,
        principal: Principal,
        start: datetime,
        end: datetime | None,
        *,
        with_payments: bool = False,
    ) -> ShopRows:
        orders = [o for o in self.rows.orders if start <= o.placed_at <= (end or o.placed_at)]
        return ShopRows(orders, self.rows.payments)

    async def customer(self, principal: Principal) -> Customer | None:
        theirs = (one for one in self.rows.customers if one.customer_id == principal.customer_id)
        return next(theirs, None)

    async def variants_of(self, principal: Principal, order: Order) -> list[Variant]:
        bought = {line.variant_id for line in order.lines}
        products = {one.product_id for one in self.rows.variants if one.variant_id in bought}
        return [one for one in self.rows.variants if one.product_id in products]

    async def find_variants(self, query: str, limit: int) -> list[Variant]:
        found = (
            v for v in self.rows.variants if query.lower() in f"{v.variant_id} {v.name}".lower()
        )
        return list(found)[:limit]

    async def payments(self, principal: Principal, order: Order, known_ids: list[str]) -> Payments:
        return Payments([row for row in self.rows.payments if row.order_id == order.order_id])

    async def refunds(self, principal: Principal, payment_id: str) -> list[Refund]:
        return [row for row in self.rows.refunds if row.payment_id == payment_id]

    async def send_refund(self, principal: Principal, request: RefundRequest) -> Refund:
        raise AssertionError("a tool's shop is read-only")
