"""A loopback Shopify. It runs each operation on a small schema of its own, with Shopify's paging,
costs, loose search, tokens and idempotency keys. A test holds our operations to the real schema."""

import itertools
import re
import time
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from aiohttp import web
from graphql import FieldNode, build_schema, execute, parse, validate

from refund_agent.backends.shopify import ShopifySettings
from refund_agent.backends.shopify.client import Shopify
from refund_agent.core.money import to_major, to_minor
from tests.support.fakes.gateway import Loopback

WAREHOUSE = "gid://shopify/Location/1"
NOT_APPROVED = "This app is not approved to use the email field."
STORE, CLIENT_ID, SECRET = "lamps", "app-id", "shpss_app_secret"
SCOPES = ["write_orders", "read_customers", "read_returns"]
_CONNECTED = (
    "Order LineItem ShippingLine Return FulfillmentLineItem RefundLineItem OrderTransaction "
    "ReturnLineItem ReverseOrder ReverseLine Id Agreement Sale"
)
_PAGED = "(first: Int!, after: String)"
_SALE = "quantity: Int totalAmount: Bag! lineItem: Id!"
SCHEMA = build_schema(
    f"""
    directive @idempotent(key: String!) on FIELD
    interface Node {{ id: ID! }}
    type PageInfo {{ hasNextPage: Boolean! endCursor: String }}
    type Money {{ amount: String! currencyCode: String! }}
    type Bag {{ presentmentMoney: Money! }}
    type Id {{ id: ID! }}
    type Tax {{ priceSet: Bag! }}
    type Discount {{ allocatedAmountSet: Bag! }}
    type Address {{ emailAddress: String }}
    type Customer {{ defaultEmailAddress: Address }}
    type Status {{ status: String! }}
    type Tracking {{ company: String number: String url: String }}
    type LineItem {{ id: ID! name: String! sku: String quantity: Int!
        requiresShipping: Boolean! unfulfilledQuantity: Int! originalTotalSet: Bag!
        discountAllocations: [Discount!]! taxLines: [Tax!]! }}
    type ShippingLine {{ discountedPriceSet: Bag! taxLines: [Tax!]! }}
    type FulfillmentLineItem {{ quantity: Int lineItem: Id! }}
    type RefundLineItem {{ quantity: Int! lineItem: LineItem! location: Id }}
    interface Sale {{ quantity: Int totalAmount: Bag! }}
    type ProductSale implements Sale {{ {_SALE} }}
    type GiftCardSale implements Sale {{ {_SALE} }}
    type TipSale implements Sale {{ {_SALE} }}
    interface Agreement {{ sales{_PAGED}: SalePage! }}
    type OrderAgreement implements Agreement {{ sales{_PAGED}: SalePage! }}
    type OrderEditAgreement implements Agreement {{ id: ID! happenedAt: String!
        sales{_PAGED}: SalePage! }}
    type Shop {{ ianaTimezone: String! }}
    type ReturnLineItem {{ quantity: Int! restockingFee: Id fulfillmentLineItem:
        FulfillmentLineItem }}
    type Disposition {{ type: String! quantity: Int! }}
    type ReverseLine {{ fulfillmentLineItem: FulfillmentLineItem dispositions: [Disposition!]! }}
    type ReverseFulfillmentOrder implements Node {{ id: ID! lineItems{_PAGED}: ReverseLinePage! }}
    type Return implements Node {{ id: ID! status: String! createdAt: String!
        returnShippingFees: [Id!]!
        exchangeLineItems{_PAGED}: IdPage! returnLineItems{_PAGED}: ReturnLineItemPage!
        reverseFulfillmentOrders{_PAGED}: ReverseOrderPage! }}
    type Fulfillment implements Node {{ id: ID! status: String! displayStatus: String
        requiresShipping: Boolean! createdAt: String! deliveredAt: String trackingInfo: [Tracking!]!
        fulfillmentLineItems{_PAGED}: FulfillmentLineItemPage! }}
    type OrderTransaction implements Node {{ id: ID! kind: String! status: String! gateway: String
        manualPaymentGateway: Boolean! createdAt: String! processedAt: String
        parentTransaction: Id amountSet: Bag! order: Id }}
    type Refund implements Node {{ id: ID! note: String createdAt: String processedAt: String!
        return: Id totalRefundedSet: Bag! refundLineItems{_PAGED}: RefundLineItemPage!
        transactions{_PAGED}: OrderTransactionPage! }}
    type Suggested {{ amountSet: Bag! maximumRefundableSet: Bag!
        refundLineItems: [RefundLineItem!]! }}
    type Order implements Node {{ id: ID! name: String! email: String phone: String note: String
        confirmationNumber: String edited: Boolean! originalTotalPriceSet: Bag!
        currentTotalPriceSet: Bag!
        agreements(first: Int!, after: String, query: String): AgreementPage!
        customer: Customer processedAt: String! cancelledAt: String taxesIncluded: Boolean!
        displayFinancialStatus: String displayFulfillmentStatus: String! totalPriceSet: Bag!
        totalOutstandingSet: Bag! disputes: [Status!]! lineItems{_PAGED}: LineItemPage!
        shippingLines{_PAGED}: ShippingLinePage! returns{_PAGED}: ReturnPage!
        fulfillments: [Fulfillment!]! transactions: [OrderTransaction!]! refunds: [Refund!]!
        suggestedRefund(refundLineItems: [RefundLineItemInput!], refundShipping: Boolean):
        Suggested }}
    enum Restock {{ NO_RESTOCK CANCEL RETURN }}
    enum Kind {{ REFUND }}
    enum SortKey {{ PROCESSED_AT }}
    enum CancelReason {{ CUSTOMER }}
    input RefundLineItemInput {{ lineItemId: ID! quantity: Int! restockType: Restock
        locationId: ID }}
    input ShippingInput {{ fullRefund: Boolean }}
    input TransactionInput {{ orderId: ID! parentId: ID kind: Kind! gateway: String! amount:
        String! }}
    input RefundInput {{ orderId: ID! currency: String note: String notify: Boolean
        refundLineItems: [RefundLineItemInput!] shipping: ShippingInput transactions:
        [TransactionInput!] }}
    type Error {{ field: [String!] message: String! }}
    type Made {{ refund: Refund userErrors: [Error!]! }}
    type OrderCancelJobResult implements Node {{ id: ID! status: String! errors: [Error!]! }}
    type Cancelled {{ jobResult: OrderCancelJobResult orderCancelUserErrors: [Error!]! }}
    type Scope {{ handle: String! }}
    type Installation {{ accessScopes: [Scope!]! }}
    type Query {{ order(id: ID!): Order node(id: ID!): Node shop: Shop!
        orders(first: Int!, after: String, query: String, sortKey: SortKey, reverse: Boolean):
        OrderPage!
        currentAppInstallation: Installation! }}
    type Mutation {{ refundCreate(input: RefundInput!): Made
        orderCancel(orderId: ID!, reason: CancelReason!, restock: Boolean!, notifyCustomer:
        Boolean): Cancelled }}
    """
    + "".join(
        f"type {name}Page {{ pageInfo: PageInfo! nodes: [{node}!]! }}"
        for name in _CONNECTED.split()
        for node in [name.replace("ReverseOrder", "ReverseFulfillmentOrder")]
    )
)
_STATUSES = {"succeeded": "SUCCESS", "processing": "PENDING", "failed": "FAILURE"}


@dataclass
class HeldRefund:
    refund_id: str
    payment_id: str
    amount: int
    intent_id: str | None


def cost_of(node):
    """An object costs one, and a connection two more than its page of nodes."""
    if not node.selection_set:
        return 0
    inside = sum(map(cost_of, node.selection_set.selections))
    if not isinstance(node, FieldNode) or node.name.value == "nodes":
        return inside + isinstance(node, FieldNode)
    first = [int(one.value.value) for one in node.arguments or () if one.name.value == "first"]
    return 0 if node.name.value == "pageInfo" else 2 + first[0] * inside if first else 1 + inside


def _resolve(source, info, first=None, after=None, **arguments):
    value = source.get(info.field_name)
    value = value(info, **arguments) if callable(value) else value
    if first is None:
        return value
    end = int(after or 0) + first
    page = {"hasNextPage": end < len(value), "endCursor": str(end)}
    return {"nodes": value[end - first : end], "pageInfo": page}


def _bag(minor, currency):
    amount = "-" * (minor < 0) + to_major(abs(minor), currency)
    return {
        "presentmentMoney": {"amount": re.sub(r"\.00$", ".0", amount), "currencyCode": currency}
    }


def _ago(days=0):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _number(node):
    return node["id"].rpartition("/")[2]


def _price(line, units):
    return round(line["paid"] * units / line["quantity"])


def _current_total(order):
    rows = [row for refund in order["refunds"] for row in refund["refundLineItems"]]
    return order["total"] - sum(_price(row["lineItem"], row["quantity"]) for row in rows)


class FakeShopify(Loopback):
    lacks = ("disputes",)  # it has them for an order, and not for one payment

    def __init__(self):
        self.nodes, self.orders, self.sends, self.operations = {}, [], [], []
        self.scopes, self.tokens, self.revoked = list(SCOPES), set(), False
        self.faults = (
            deque()
        )  # of the next mutations: drop, THROTTLED, INTERNAL_SERVER_ERROR, 429, 502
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
        rows = [self._line(currency, more.get("taxesIncluded"), *line) for line in lines]
        total = more.pop("total", sum(row["paid"] for row in rows) + shipping)
        lists = ("disputes", "returns", "fulfillments", "transactions", "refunds")
        order = self._new("Order", name=f"#{name}", email=email, lineItems=rows, currency=currency)
        order |= {key: [] for key in lists} | {"total": total, "shipping": shipping}
        order |= {
            "processedAt": _ago(5),
            "taxesIncluded": False,
            "displayFulfillmentStatus": "UNFULFILLED",
        }
        order |= {"edited": False, "outstanding": 0, "changes": [self._new("OrderAgreement")]}
        order |= {
            "originalTotalPriceSet": _bag(total, currency),
            "totalPriceSet": lambda _: _bag(order["total"], currency),
            "currentTotalPriceSet": lambda _: _bag(_current_total(order), currency),
            "totalOutstandingSet": lambda _: _bag(order["outstanding"], currency),
            "agreements": lambda _, query=None: [
                one for one in order["changes"] if query in (None, f"id:{_number(one)}")
            ],
        }
        order["shippingLines"] = [{"discountedPriceSet": _bag(shipping, currency), "taxLines": []}]
        order["suggestedRefund"] = lambda _, **asked: self._suggest(order, **asked)
        order |= more
        self.orders.append(order)
        return order

    def _line(self, currency, taxes_included, title, quantity, price, discount, tax):
        return self._new(
            "LineItem",
            name=title,
            quantity=quantity,
            unfulfilledQuantity=quantity,
            requiresShipping=True,
            location={"id": WAREHOUSE},
            originalTotalSet=_bag(price, currency),
            discountAllocations=[{"allocatedAmountSet": _bag(discount, currency)}],
            taxLines=[{"priceSet": _bag(tax, currency)}],
            paid=price - discount + tax * (not taxes_included),
        )

    def edit(self, order, remove=(), add=()):
        """`remove` has pairs of a line and its units. The total keeps what was removed."""
        added = [self._line(order["currency"], False, *line) for line in add]
        order["lineItems"] += added
        order["total"] += sum(line["paid"] for line in added)
        changes = [(line, -units) for line, units in remove]
        sales = []
        for line, units in changes + [(line, line["quantity"]) for line in added]:
            order["outstanding"] += (amount := _price(line, units))
            sale = {"quantity": units, "totalAmount": _bag(amount, order["currency"])}
            sales.append(self._new("ProductSale", lineItem=line, **sale))
        order["edited"] = True
        order["changes"].append(self._new("OrderEditAgreement", happenedAt=_ago(), sales=sales))
        if remove:
            self._take_off(order, remove)

    def cancel(self, order):
        """It takes the lines off, and moves no money."""
        order["cancelledAt"] = _ago()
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
            "createdAt": _ago(),
            "amount": amount,
        }
        made |= {"parentTransaction": parent, "amountSet": _bag(amount, order["currency"])}
        order["transactions"].append(made)
        if kind == "SALE" and order["outstanding"] > 0:
            order["outstanding"] -= amount
        return made

    def ship(self, order, display="DELIVERED", lines=None):
        lines = lines or [line for line in order["lineItems"] if line["unfulfilledQuantity"]]
        units = [{"quantity": line["unfulfilledQuantity"], "lineItem": line} for line in lines]
        for line in lines:
            line["unfulfilledQuantity"] = 0
        parcel = self._new(
            "Fulfillment", status="SUCCESS", displayStatus=display, createdAt=_ago(4)
        )
        parcel |= {
            "deliveredAt": _ago(2) if display == "DELIVERED" else None,
            "fulfillmentLineItems": units,
            "requiresShipping": any(line["requiresShipping"] for line in lines),
        }
        parcel["trackingInfo"] = [{"company": "Kite Post", "number": "KP1", "url": None}]
        order["fulfillments"].append(parcel)
        is_part = any(line["unfulfilledQuantity"] for line in order["lineItems"])
        order["displayFulfillmentStatus"] = "PARTIALLY_FULFILLED" if is_part else "FULFILLED"

    def send_back(self, order, line, quantity, disposition=None, status="OPEN", exchange=False):
        unit = {"fulfillmentLineItem": {"lineItem": line}}
        found = [{"type": disposition, "quantity": quantity}] * bool(disposition)
        reverse = self._new("ReverseFulfillmentOrder", lineItems=[unit | {"dispositions": found}])
        back = self._new(
            "Return", status=status, returnShippingFees=[], exchangeLineItems=[line] * exchange
        )
        back |= {
            "createdAt": _ago(1),
            "returnLineItems": [unit | {"quantity": quantity}],
            "reverseFulfillmentOrders": [reverse],
        }
        order["returns"].append(back)
        return back

    def refund(self, order, paid_back=(), note=None, lines=(), credit=0):
        """`paid_back` has pairs of a payment and an amount."""
        moved = [
            self.pay(order, amount, parent["gateway"], "REFUND", self.new_refund_status, parent)
            for parent, amount in paid_back
        ]
        amount = credit + sum(amount for _, amount in paid_back)
        total = _bag(amount, order["currency"])
        if order["outstanding"] < 0:
            order["outstanding"] = min(0, order["outstanding"] + amount)
        for row in lines:
            if row.get("restockType") == "CANCEL":
                row["lineItem"]["unfulfilledQuantity"] -= row["quantity"]
        made = self._new(
            "Refund", note=note, createdAt=_ago(), processedAt=_ago(), transactions=moved
        )
        made |= {"totalRefundedSet": total, "refundLineItems": list(lines)}
        order["refunds"].append(made)
        return made

    # What the gateway contract asks of a server.

    def add_payment(self, order_id, amount_minor, currency, status="captured"):
        named = (order for order in self.orders if order["name"] == f"#{order_id}")
        order = next(named, None) or self.add_order(
            order_id, None, currency=currency, total=amount_minor
        )
        return _number(
            self.pay(order, amount_minor, kind="SALE" if status == "captured" else "AUTHORIZATION")
        )

    def add_refund(self, payment_id, amount_minor):
        payment = self.nodes[f"gid://shopify/OrderTransaction/{payment_id}"]
        return _number(self.refund(payment["order"], [(payment, amount_minor)]))

    def set_refund_status(self, refund_id, status):
        self.nodes[f"gid://shopify/Refund/{refund_id}"]["transactions"][0]["status"] = _STATUSES[
            status
        ]

    @property
    def refunds(self):
        return [
            HeldRefund(
                _number(one), _number(moved["parentTransaction"]), moved["amount"], ours and ours[0]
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
        document = parse(body["query"])
        assert not validate(SCHEMA, document)
        operation = document.definitions[0]
        self.operations.append(operation.name.value)
        is_mutation = operation.operation.value == "mutation"
        fault = self.faults.popleft() if is_mutation and self.faults else None
        if fault in (429, 502):
            return web.Response(status=fault, headers={"Retry-After": "0.1"})
        if refusal := self._charge(cost_of(operation), fault == "THROTTLED"):
            return web.json_response(refusal)
        if is_mutation and "write_orders" not in self.scopes:
            return web.json_response(_error("ACCESS_DENIED") | {"data": {"refundCreate": None}})
        if "location {" in body["query"] and "read_locations" not in self.scopes:
            return web.json_response(_error("ACCESS_DENIED"))
        if " email " in body["query"] and not self.may_see_customers:
            return web.json_response(_error("ACCESS_DENIED", NOT_APPROVED))
        if "refundCreate" in body["query"] and "@idempotent" not in body["query"]:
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
        if fault == "drop":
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
        return {
            "order": lambda _, id: self.nodes.get(id),
            "node": self._node,
            "orders": self._search,
            "shop": {"ianaTimezone": self.time_zone},
            "currentAppInstallation": {"accessScopes": [{"handle": one} for one in self.scopes]},
            "refundCreate": self._create_refund,
            "orderCancel": self._cancel,
        }

    def _search(self, _, query=None, reverse=False, **_sorted):
        if query is None:
            return self.orders[::-1]
        fields = "name|email|phone|confirmation_number"
        field, value = re.fullmatch(rf'({fields}):"((?:[^"\\]|\\.)*)"', query).groups()
        field = field.replace("_number", "Number")
        found = [
            order for order in self.orders if value.lower() in (order.get(field) or "").lower()
        ]
        return sorted(found, key=lambda order: order["processedAt"])[::-1] if reverse else found

    def _left(self, payment):
        back = [t for t in payment["order"]["transactions"] if t["parentTransaction"] is payment]
        return payment["amount"] - sum(t["amount"] for t in back if t["status"] != "FAILURE")

    def _refundable(self, order):
        return sum(self._left(one) for one in order["transactions"] if one["kind"] == "SALE")

    def _suggest(self, order, refundLineItems, refundShipping=False):
        lines = [(self.nodes[one["lineItemId"]], one["quantity"]) for one in refundLineItems]
        amount, most = sum(_price(line, units) for line, units in lines), self._refundable(order)
        amount = min(most, amount + order["shipping"] * refundShipping)
        return {
            "amountSet": _bag(amount, order["currency"]),
            "maximumRefundableSet": _bag(most, order["currency"]),
            "refundLineItems": [
                {"lineItem": line, "location": line["location"]} for line, _ in lines
            ],
        }

    def _create_refund(self, info, input):
        key, order = info.context["key"], self.nodes[input["orderId"]]
        self.sends.append(input)
        if self.keeps_keys and key in self._stored:
            first, answer = self._stored[key]
            return answer if first == input else _user_error("The key was used for something else.")
        [moved] = input["transactions"]
        payment, amount = (
            self.nodes[moved["parentId"]],
            to_minor(moved["amount"], input["currency"]),
        )
        if payment["kind"] == "AUTHORIZATION" or amount > self._left(payment):
            return _user_error("Refund amount is greater than net payment received.")
        lines = [
            one | {"lineItem": self.nodes[one["lineItemId"]]}
            for one in input.get("refundLineItems", [])
        ]
        for row in (row for row in lines if row["restockType"] == "CANCEL"):
            if not row.get("locationId"):
                return _user_error("A location is needed to restock.")
            if row["quantity"] > row["lineItem"]["unfulfilledQuantity"]:
                return _user_error("Fulfilled items cannot be cancelled.")
        answer = {
            "refund": self.refund(order, [(payment, amount)], input["note"], lines),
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


def _user_error(message):
    return {"userErrors": [{"message": message}]}
