"""A loopback Shopify. It runs each operation on a small schema of its own, with Shopify's paging,
costs, loose search, tokens and idempotency keys. A test holds our operations to the real schema."""

import itertools
import re
import time
from collections import deque
from dataclasses import dataclass

from aiohttp import web
from graphql import execute

from refund_agent.backends.shopify import ShopifySettings
from refund_agent.backends.shopify.client import Shopify
from refund_agent.core.money import to_minor
from tests.support.fakes.gateway import Loopback
from tests.support.fakes.shopify_changes import (
    SCOPES_NEEDED,
    Changes,
    ago,
    bag,
    number_of,
    price_of,
    refundable_units,
    user_error,
)
from tests.support.fakes.shopify_schema import SCHEMA, checked, require_fit

WAREHOUSE = "gid://shopify/Location/1"
NOT_APPROVED = "This app is not approved to use the email field."
STORE, CLIENT_ID, SECRET = "lamps", "app-id", "shpss_app_secret"
SCOPES = ["write_orders", "read_customers", "read_returns"]  # all that 0.2.0 asked for
EVERY_SCOPE = [*SCOPES, *dict.fromkeys(SCOPES_NEEDED.values())]
_STATUSES = {"succeeded": "SUCCESS", "processing": "PENDING", "failed": "FAILURE"}


@dataclass
class HeldRefund:
    refund_id: str
    payment_id: str
    amount: int
    intent_id: str | None


def _resolve(source, info, first=None, after=None, **arguments):
    value = source.get(info.field_name)
    value = value(info, **arguments) if callable(value) else value
    if first is None:
        return value
    end = int(after or 0) + first
    page = {"hasNextPage": end < len(value), "endCursor": str(end)}
    return {"nodes": value[end - first : end], "pageInfo": page}


def _current_total(order):
    rows = [row for refund in order["refunds"] for row in refund["refundLineItems"]]
    return order["total"] - sum(price_of(row["lineItem"], row["quantity"]) for row in rows)


class FakeShopify(Changes, Loopback):
    lacks = ("disputes",)  # it has them for an order, and not for one payment

    def __init__(self):
        super().__init__()
        self.nodes, self.orders, self.sends, self.operations = {}, [], [], []
        self.scopes, self.tokens, self.revoked = list(SCOPES), set(), False
        # Of the next mutations: drop, THROTTLED, INTERNAL_SERVER_ERROR, 429 or 502.
        self.faults = deque()
        self.pick_fault = lambda operation: None
        self.before = self.after = None  # each is called with an operation's name
        self.keeps_keys, self.is_down, self.new_refund_status = True, False, "SUCCESS"
        self.may_see_customers, self.time_zone = True, "Asia/Kolkata"
        self.cancel_error = None  # the message with which each cancel job fails
        self.bucket, self.restore_rate, self.throttled = 10**9, 2_000, 0
        self._filled_at, self._stored, self._numbers = time.monotonic(), {}, itertools.count(7001)

    @property
    def settings(self):
        keys = {
            "shopify_store": STORE,
            "shopify_client_id": CLIENT_ID,
            "shopify_client_secret": SECRET,
        }
        return keys | {"gateway": "shopify", "shopify_api_base": self.url, "verify_approvers": True}

    def add_order(
        self, name, email="cara@example.com", lines=(), currency="INR", shipping=0, **more
    ):
        """A line is its title, quantity, price, discount and tax."""
        order = self._new("Order", name=f"#{name}", email=email, currency=currency)
        order["taxesIncluded"] = more.pop("taxesIncluded", False)
        rows = order["lineItems"] = [self._line(order, *line) for line in lines]
        total = more.pop("total", sum(row["paid"] for row in rows) + shipping)
        lists = ("disputes", "returns", "fulfillments", "transactions", "refunds", "tags")
        order |= {key: [] for key in lists} | {"total": total, "shipping": shipping}
        order |= {
            "processedAt": ago(5),
            "merchantEditableErrors": [],
            "returnStatus": lambda _: "IN_PROGRESS" if order["returns"] else "NO_RETURN",
            "displayFulfillmentStatus": "UNFULFILLED",
        }
        order |= {"edited": False, "outstanding": 0, "changes": [self._new("OrderAgreement")]}
        order |= {
            "originalTotalPriceSet": bag(total, currency),
            "totalPriceSet": lambda _: bag(order["total"], currency),
            "currentTotalPriceSet": lambda _: bag(_current_total(order), currency),
            "totalOutstandingSet": lambda _: bag(order["outstanding"], currency),
            "agreements": lambda _, query=None: [
                one for one in order["changes"] if query in (None, f"id:{number_of(one)}")
            ],
        }
        order["shippingLines"] = [{"discountedPriceSet": bag(shipping, currency), "taxLines": []}]
        order["suggestedRefund"] = lambda _, **asked: self._suggest(order, **asked)
        order |= more
        self.orders.append(order)
        return order

    def _line(self, order, title, quantity, price, discount, tax):
        currency = order["currency"]
        line = self._new(
            "LineItem",
            name=title,
            quantity=quantity,
            unfulfilledQuantity=quantity,
            requiresShipping=True,
            location={"id": WAREHOUSE},
            originalTotalSet=bag(price, currency),
            discountAllocations=[{"allocatedAmountSet": bag(discount, currency)}],
            taxLines=[{"priceSet": bag(tax, currency)}],
            paid=price - discount + tax * (not order["taxesIncluded"]),
            tax=tax,
            customAttributes=[],
            refundableQuantity=lambda _: refundable_units(order, line),
        )
        return line

    def edit(self, order, remove=(), add=()):
        """`remove` has pairs of a line and its units. The total keeps what was removed."""
        added = [self._line(order, *line) for line in add]
        order["lineItems"] += added
        order["total"] += sum(line["paid"] for line in added)
        changes = [(line, -units) for line, units in remove]
        sales = []
        for line, units in changes + [(line, line["quantity"]) for line in added]:
            order["outstanding"] += (amount := price_of(line, units))
            sale = {"quantity": units, "totalAmount": bag(amount, order["currency"])}
            sales.append(self._new("ProductSale", lineItem=line, **sale))
        order["edited"] = True
        order["changes"].append(self._new("OrderEditAgreement", happenedAt=ago(), sales=sales))
        if remove:
            self._take_off(order, remove)

    def cancel(self, order):
        """It takes the lines off, and moves no money."""
        order["cancelledAt"] = ago()
        order["outstanding"] = -self._refundable(order)
        lines = [(line, line["unfulfilledQuantity"]) for line in order["lineItems"]]
        self._take_off(order, lines)

    def _take_off(self, order, lines):
        rows = [
            {"lineItem": line, "quantity": units, "restockType": "CANCEL"} for line, units in lines
        ]
        self.refund(order, lines=rows)

    def pay(
        self,
        order,
        amount=None,
        gateway="shopify_payments",
        kind="SALE",
        status="SUCCESS",
        parent=None,
    ):
        amount = order["total"] if amount is None else amount
        made = self._new("OrderTransaction", kind=kind, status=status, gateway=gateway, order=order)
        made |= {
            "manualPaymentGateway": gateway == "Cash on Delivery",
            "createdAt": ago(),
            "amount": amount,
        }
        made |= {"parentTransaction": parent, "amountSet": bag(amount, order["currency"])}
        order["transactions"].append(made)
        if kind == "SALE" and order["outstanding"] > 0:
            order["outstanding"] -= amount
        return made

    def ship(self, order, display="DELIVERED", lines=None, days_ago=4):
        lines = lines or [line for line in order["lineItems"] if line["unfulfilledQuantity"]]
        units = [
            self._new("FulfillmentLineItem", quantity=line["unfulfilledQuantity"], lineItem=line)
            for line in lines
        ]
        for line in lines:
            line["unfulfilledQuantity"] = 0
        parcel = self._new(
            "Fulfillment", status="SUCCESS", displayStatus=display, createdAt=ago(days_ago)
        )
        parcel |= {
            "deliveredAt": ago(days_ago / 2) if display == "DELIVERED" else None,
            "fulfillmentLineItems": units,
            "requiresShipping": any(line["requiresShipping"] for line in lines),
        }
        parcel["trackingInfo"] = [{"company": "Kite Post", "number": "KP1", "url": None}]
        order["fulfillments"].append(parcel)
        is_part = any(line["unfulfilledQuantity"] for line in order["lineItems"])
        order["displayFulfillmentStatus"] = "PARTIALLY_FULFILLED" if is_part else "FULFILLED"

    def send_back(self, order, line, quantity, disposition=None, status="OPEN", exchange=False):
        rows = [row for parcel in order["fulfillments"] for row in parcel["fulfillmentLineItems"]]
        held = next(row for row in rows if row["lineItem"] is line)
        back = self._open_return(order, [(held, quantity, "")])
        back |= {"status": status, "createdAt": ago(1)}
        back["exchangeLineItems"] = [self._to_process("ExchangeLineItem", 1)] * exchange
        found = [{"type": disposition, "quantity": quantity}] * bool(disposition)
        back["reverseFulfillmentOrders"][0]["lineItems"][0]["dispositions"] = found
        return back

    def refund(self, order, paid_back=(), note=None, lines=(), credit=0):
        """`paid_back` has pairs of a payment and an amount."""
        moved = [
            self.pay(order, amount, parent["gateway"], "REFUND", self.new_refund_status, parent)
            for parent, amount in paid_back
        ]
        amount = credit + sum(amount for _, amount in paid_back)
        total = bag(amount, order["currency"])
        if order["outstanding"] < 0:
            order["outstanding"] = min(0, order["outstanding"] + amount)
        for row in lines:
            if row.get("restockType") == "CANCEL":
                row["lineItem"]["unfulfilledQuantity"] -= row["quantity"]
        made = self._new(
            "Refund", note=note, createdAt=ago(), processedAt=ago(), transactions=moved
        )
        made |= {"totalRefundedSet": total, "refundLineItems": list(lines), "credit": credit}
        order["refunds"].append(made)
        return made

    # What the gateway contract asks of a server.

    def add_payment(self, order_id, amount_minor, currency, status="captured"):
        named = (order for order in self.orders if order["name"] == f"#{order_id}")
        order = next(named, None) or self.add_order(
            order_id, None, currency=currency, total=amount_minor
        )
        return number_of(
            self.pay(order, amount_minor, kind="SALE" if status == "captured" else "AUTHORIZATION")
        )

    def add_refund(self, payment_id, amount_minor):
        payment = self.nodes[f"gid://shopify/OrderTransaction/{payment_id}"]
        return number_of(self.refund(payment["order"], [(payment, amount_minor)]))

    def set_refund_status(self, refund_id, status):
        self.nodes[f"gid://shopify/Refund/{refund_id}"]["transactions"][0]["status"] = _STATUSES[
            status
        ]

    @property
    def refunds(self):
        return [
            HeldRefund(
                number_of(one),
                number_of(moved["parentTransaction"]),
                moved["amount"],
                ours and ours[0],
            )
            for order in self.orders
            for one in order["refunds"]
            for ours in [re.search(r"ri_\w+", one["note"] or "")]
            for moved in one["transactions"]
        ]

    def _client(self, **overrides):
        return Shopify(ShopifySettings.model_validate(self.settings | overrides))

    def _app(self):
        app = web.Application()
        app.router.add_post("/admin/oauth/access_token", self._token)
        app.router.add_post("/admin/api/2026-10/graphql.json", self._graphql)
        return app

    def _new(self, kind, /, **fields):
        node = {"__typename": kind, "id": f"gid://shopify/{kind}/{next(self._numbers)}", **fields}
        self.nodes[node["id"]] = node
        return node

    async def _token(self, request):
        wanted = {
            "grant_type": "client_credentials",
            "client_id": CLIENT_ID,
            "client_secret": SECRET,
        }
        if self.revoked or dict(await request.post()) != wanted:
            return web.json_response({"error": "invalid_client"}, status=400)
        self.tokens.add(token := f"shpat_{next(self._numbers)}")
        return web.json_response({"access_token": token, "expires_in": 86_399})

    async def _graphql(self, request):
        if self.is_down:
            return web.Response(status=503)
        if self.revoked or request.headers.get("X-Shopify-Access-Token") not in self.tokens:
            return web.json_response({"errors": "Invalid API key or access token"}, status=401)
        body = await request.json()
        (document, cost), query = checked(body["query"]), body["query"]
        require_fit(document, body["variables"])
        operation = document.definitions[0]
        self.operations.append(name := operation.name.value)
        if self.before:
            self.before(name)
        is_mutation = operation.operation.value == "mutation"
        fault = self.faults.popleft() if is_mutation and self.faults else self.pick_fault(name)
        if fault in (429, 502):
            return web.Response(status=fault, headers={"Retry-After": "0.1"})
        if refusal := self._charge(cost, fault == "THROTTLED"):
            return web.json_response(refusal)
        needed = {scope for words, scope in SCOPES_NEEDED.items() if words in query}
        needed |= {"write_orders"} if is_mutation else set()
        needed |= {"read_products"} if body["variables"].get("catalogue") else set()
        if needed - {*self.scopes}:
            return web.json_response(_error("ACCESS_DENIED") | {"data": {"answer": None}})
        if " email " in query and not self.may_see_customers:
            return web.json_response(_error("ACCESS_DENIED", NOT_APPROVED))
        if "refundCreate" in query and "@idempotent" not in query:
            return web.json_response(_error("BAD_REQUEST"))
        result = execute(
            SCHEMA,
            document,
            self._root(),
            variable_values=body["variables"],
            field_resolver=_resolve,
            context_value=body["variables"],
        )
        assert not result.errors, result.errors
        if self.after:
            self.after(name)
        if fault == "drop" and request.transport:
            request.transport.abort()
        if fault == "INTERNAL_SERVER_ERROR":
            return web.json_response(_error(fault))
        return web.json_response({"data": result.data})

    def _charge(self, cost, throttle):
        if cost > 1_000:
            return _error("MAX_COST_EXCEEDED")
        self.bucket += (time.monotonic() - self._filled_at) * self.restore_rate
        self._filled_at = time.monotonic()
        if cost <= self.bucket and not throttle:
            self.bucket -= cost
            return None
        self.throttled += 1
        status = {
            "currentlyAvailable": min(int(self.bucket), cost - 1),
            "restoreRate": self.restore_rate,
        }
        extensions = {"cost": {"requestedQueryCost": cost, "throttleStatus": status}}
        return _error("THROTTLED") | {"extensions": extensions}

    def _root(self):
        return self._roots() | {
            "order": lambda _, id: self.nodes.get(id),
            "node": self._node,
            "orders": self._search,
            "shop": {"ianaTimezone": self.time_zone, "currencyCode": "INR"},
            "currentAppInstallation": {"accessScopes": [{"handle": one} for one in self.scopes]},
            "refundCreate": self._create_refund,
            "orderCancel": self._cancel,
        }

    def _search(self, _, query=None, reverse=False, **_sorted):
        if query is None:
            return self.orders[::-1]
        fields = "name|email|phone|confirmation_number|tag"
        field, value = re.fullmatch(rf'({fields}):"((?:[^"\\]|\\.)*)"', query).groups()
        field = {"confirmation_number": "confirmationNumber", "tag": "tags"}.get(field, field)
        hidden = {order["id"] for order in self.hidden_from_search if self.search_lags}
        found = [
            order
            for order in self.orders
            if value.lower() in str(order.get(field) or "").lower() and order["id"] not in hidden
        ]
        return sorted(found, key=lambda order: order["processedAt"])[::-1] if reverse else found

    def _left(self, payment):
        back = [t for t in payment["order"]["transactions"] if t["parentTransaction"] is payment]
        return payment["amount"] - sum(t["amount"] for t in back if t["status"] != "FAILURE")

    def _refundable(self, order):
        left = sum(self._left(one) for one in order["transactions"] if one["kind"] == "SALE")
        return left - sum(refund["credit"] for refund in order["refunds"])

    def _suggest(self, order, refundLineItems, refundShipping=False):
        lines = [(self.nodes[one["lineItemId"]], one["quantity"]) for one in refundLineItems]
        amount, most = sum(price_of(line, units) for line, units in lines), self._refundable(order)
        amount = min(most, amount + order["shipping"] * refundShipping)
        return {
            "amountSet": bag(amount, order["currency"]),
            "maximumRefundableSet": bag(most, order["currency"]),
            "refundLineItems": [
                {"lineItem": line, "location": line["location"]} for line, _ in lines
            ],
        }

    def _create_refund(self, info, input):
        key, order = info.context["key"], self.nodes[input["orderId"]]
        self.sends.append(input)
        if self.keeps_keys and key in self._stored:
            first, answer = self._stored[key]
            return answer if first == input else user_error("The key was used for something else.")
        paid_back = [
            (self.nodes[one["parentId"]], to_minor(one["amount"], input["currency"]))
            for one in input["transactions"]
        ]
        credit = self._credit_in(input)
        if credit > self._refundable(order) or any(
            payment["kind"] == "AUTHORIZATION" or amount > self._left(payment)
            for payment, amount in paid_back
        ):
            return user_error("Refund amount is greater than net payment received.")
        lines = [
            one | {"lineItem": self.nodes[one["lineItemId"]]}
            for one in input.get("refundLineItems", [])
        ]
        if any(row["quantity"] > refundable_units(order, row["lineItem"]) for row in lines):
            return user_error("You cannot refund more items than were purchased.")
        for row in (row for row in lines if row["restockType"] == "CANCEL"):
            if not row.get("locationId"):
                return user_error("A location is needed to restock.")
            if row["quantity"] > row["lineItem"]["unfulfilledQuantity"]:
                return user_error("Fulfilled items cannot be cancelled.")
        answer = {
            "refund": self.refund(order, paid_back, input["note"], lines, credit),
            "userErrors": [],
        }
        self._stored[key] = input, answer
        return answer

    def _cancel(self, _, orderId, **_options):
        order = self.nodes[orderId]
        if order.get("cancelledAt") or any(p["requiresShipping"] for p in order["fulfillments"]):
            return {"orderCancelUserErrors": [{"message": "This order cannot be cancelled."}]}
        job = self._new("OrderCancelJobResult", status="STARTED", errors=[], order=order)
        return {"jobResult": job, "orderCancelUserErrors": []}

    def _node(self, _, id):
        """A cancel job ends when it is next read."""
        node = self.nodes.get(id)
        if node and node.get("status") == "STARTED":
            if self.cancel_error:
                node |= {"status": "FAILED", "errors": [{"message": self.cancel_error}]}
            else:
                node["status"] = "SUCCEEDED"
                self.cancel(node["order"])
        return node


def _error(code, message="No."):
    return {"errors": [{"message": message, "extensions": {"code": code}}]}
