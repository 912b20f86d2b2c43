"""The tools of an agent that handles orders and refunds."""

from typing import Literal

from refund_agent.books.balance import balance
from refund_agent.books.views import (
    VARIANTS_SHOWN,
    charges_view,
    history_row,
    order_row,
    whole_view,
    with_variants,
)
from refund_agent.core.arguments import (
    Id,
    Prose,
    QuestionArguments,
    RefundArguments,
    ReportArguments,
)
from refund_agent.core.record import Strict
from refund_agent.core.results import Charges, History, OneOrder, OrderBooks, Passages, SavedNote
from refund_agent.intake.order_ids import HISTORY_LIMIT
from refund_agent.ledger import grant_store, passages
from refund_agent.profiles.tools import Tool, ToolContext, tool


@tool
async def get_order(context: ToolContext, order_id: Id) -> OneOrder:
    """Read one of this customer's orders: its status, total and date."""
    return OneOrder(order=order_row(await context.shop.order(context.principal, order_id)))


@tool
async def get_payments(context: ToolContext, order_id: Id) -> Charges:
    """List an order's payments. Only a `captured` payment took money."""
    records = await context.shop.charges(context.principal, order_id)
    return charges_view(records).with_any(
        order=order_row(records.order), gateway=context.shop.gateway.name
    )


@tool
async def get_refund_status(context: ToolContext, order_id: Id) -> OrderBooks:
    """List an order's refunds and open refund requests, its lines, parcels and returns,
    and what is still owed for each reason."""
    shop = context.shop
    records = await shop.records(context.principal, order_id)
    async with context.ledger.reading() as db:
        ours = await grant_store.relevant_to(db, shop.account, records)
    books = balance(records, ours, context.terms.policy)
    customer = records.order.customer
    view = whole_view(books, shop.gateway.name).with_any(customer_name=customer and customer.name)
    if not (context.terms.has_route("change") and context.terms.model):
        return view
    line_ids = {line.line_id for line in records.order.lines[:VARIANTS_SHOWN]}
    variants = (await shop.with_catalogue(context.principal, records, line_ids)).variants
    return with_variants(view, await shop.with_stock_left(variants))


@tool
async def fetch_order_history(context: ToolContext) -> History:
    """List this customer's latest orders, newest first."""
    orders = await context.shop.history(context.principal, HISTORY_LIMIT)
    listed = History(orders=[history_row(order) for order in orders])
    customer = orders[0].customer if orders else await context.shop.customer(context.principal)
    return listed.with_any(customer=customer and (customer.name or customer.address) and customer)


@tool
async def search_policy(context: ToolContext, query: Prose) -> Passages:
    """Search the shop's policy documents. Reads no customer data."""
    found = await passages.search(context.ledger, context.terms.passages, query)
    return Passages(passages=found)


@tool
async def draft_case_note(context: ToolContext, text: Prose) -> SavedNote:
    """Leave a note in the case file for a support worker. The customer never sees it."""
    return SavedNote(saved=True, note=text)


class TicketReading(Strict):
    intent: Literal["duplicate", "cancelled", "refund_status", "refund_request"]
    order_id: Id


issue_refund = Tool(
    "issue_refund",
    "Refund what an order is owed for a reason. Code works out the amount and the payments, "
    "checks policy, and may wait for a person's approval.",
    RefundArguments,
    route="refund",
    kind="refund",
)
propose_refund = Tool(
    "propose_refund",
    "Draft a refund for a person to make. Policy is checked, and no money moves.",
    RefundArguments,
    route="draft",
    kind="refund",
)
ask_customer = Tool(
    "ask_customer",
    "Ask the customer one question and wait for the answer. Call it alone.",
    QuestionArguments,
    route="question",
)
submit_report = Tool(
    "submit_report",
    "End the run, and answer the customer. Call it alone, or last after the turn's changes.",
    ReportArguments,
    route="report",
)
read_ticket = Tool(
    "read_ticket",
    "Say what the ticket is about. Code then reads that order, its payments and its refunds.",
    TicketReading,
    expands_to={
        lookup.name: ["order_id"] for lookup in (get_order, get_payments, get_refund_status)
    },
)
