"""The loopback Shopify's catalogue, returns, edits and addresses. No write here takes a key."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

from refund_agent.core.money import to_major, to_minor

DONE = {"userErrors": []}
SCOPES_NEEDED = {
    "returnCreate": "write_returns",
    "returnProcess": "write_returns",
    "orderEdit": "write_order_edits",
    "customerAddressCreate": "write_customers",
    "productVariants": "read_products",
    "on ProductVariant": "read_products",
    "location {": "read_locations",
}


def bag(minor, currency):
    amount = "-" * (minor < 0) + to_major(abs(minor), currency)
    return {
        "presentmentMoney": {"amount": re.sub(r"\.00$", ".0", amount), "currencyCode": currency}
    }


def ago(days=0):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def number_of(node):
    return node["id"].rpartition("/")[2]


def price_of(line, units):
    return round(line["paid"] * units / line["quantity"])


def user_error(message):
    return {"userErrors": [{"message": message}]}


def refundable_units(order, line):
    rows = [row for refund in order["refunds"] for row in refund["refundLineItems"]]
    return line["quantity"] - sum(row["quantity"] for row in rows if row["lineItem"] is line)


def _minor(money):
    return to_minor(money["amount"], money["currencyCode"])


def _as_shown(given):
    known = {"KA": "Karnataka", "MH": "Maharashtra"}
    shown = given | {"countryCodeV2": given["countryCode"], "zip": given["zip"].upper()}
    return shown | {"province": given.get("province") or known.get(given.get("provinceCode"))}


class Changes:
    def __init__(self):
        self.variants, self.customers = [], []
        self.made = Counter()  # the writes that took effect, by mutation
        self.invoices = []  # each order's name, and what it had outstanding
        self.tax_percent, self.tax_percent_by_city = 0, {}  # added to the price
        self.prices_by_country = {}  # a currency, and how many of it a rupee buys
        self.passes_notes_on = True  # from `returnProcess` to its refund
        self.refusals = {}  # by mutation, its user error
        self.hidden_from_search = []  # orders; they show once `search_lags` is over
        self.search_lags = False

    def add_variant(self, product, title, price, stock=None, option=None, **more):
        product_id = f"gid://shopify/Product/{product}"
        variant = self._new("ProductVariant", minor=price, inventoryQuantity=stock or 0)
        variant |= {
            "price": lambda _: to_major(variant["minor"], "INR"),
            "product": {"id": product_id, "title": title, "status": more.pop("status", "ACTIVE")},
            "inventoryPolicy": "DENY",
            "inventoryItem": {"tracked": stock is not None},
            "selectedOptions": [{"name": "Size", "value": option}]
            if option
            else [{"name": "Title", "value": "Default Title"}],
            "contextualPricing": lambda _, context: self._pricing(variant, context["country"]),
        }
        variant |= more
        self.variants.append(variant)
        return variant

    def add_customer(self, email, name, address=None):
        first, _, last = name.partition(" ")
        customer = self._new("Customer", firstName=first, lastName=last)
        customer["defaultEmailAddress"] = {"emailAddress": email}
        customer["defaultAddress"] = address and _as_shown(address)
        self.customers.append(customer)
        return customer

    def sell(self, name, customer, goods, **more):
        """A paid order. Each of `goods` is a variant, its units, and any discount on the line."""
        lines = []
        for variant, units, *discount in goods:
            price, discount = variant["minor"] * units, sum(discount)
            lines.append(
                (self._name_of(variant), units, price, discount, self._tax(price - discount))
            )
        email = customer["defaultEmailAddress"]["emailAddress"]
        address = customer["defaultAddress"] | {
            key: customer[key] for key in ("firstName", "lastName")
        }
        order = self.add_order(
            name, email, lines, customer=customer, shippingAddress=address, **more
        )
        for line, (variant, *_) in zip(order["lineItems"], goods, strict=True):
            line["variant"] = variant
        self.pay(order)
        return order

    def receive(self, back):
        """As a warehouse does: it inspects the parcel, and leaves the return open."""
        for row in back["reverseFulfillmentOrders"][0]["lineItems"]:
            row["dispositions"] = [{"type": "RESTOCKED", "quantity": row["totalQuantity"]}]

    def process_exchange(self, back):
        """As staff do in the admin, for the first line of each kind."""
        first = {
            key: [{"id": back[key][0]["id"], "quantity": 1, "dispositions": []}]
            for key in ("returnLineItems", "exchangeLineItems")
        }
        self._process(None, {"returnId": back["id"]} | first)

    def _roots(self):
        writes = {
            "returnCreate": self._create_return,
            "returnProcess": self._process,
            "orderEditCommit": self._commit,
            "orderCreate": self._create_order,
            "orderUpdate": self._update_order,
            "customerAddressCreate": self._add_address,
            "orderInvoiceSend": self._send_invoice,
        }
        return {name: self._counted(name, write) for name, write in writes.items()} | {
            "nodes": lambda _, ids: [self.nodes.get(one) for one in ids],
            "return": lambda _, id: self.nodes.get(id),
            "customerByIdentifier": self._customer,
            "productVariants": self._search_variants,
            "returnableFulfillments": self._returnable,
            "returnCalculate": self._calculate,
            "orderEditBegin": self._begin_edit,
            "orderEditSetQuantity": self._set_quantity,
            "orderEditAddVariant": self._add_variant,
            "orderEditAddLineItemDiscount": self._add_discount,
        }

    def _counted(self, name, write):
        def counted(info, **arguments):
            if name in self.refusals:
                return user_error(self.refusals[name])
            answer = write(info, **arguments)
            self.made[name] += not answer["userErrors"]
            return answer

        return counted

    def _tax(self, price):
        return round(price * self.tax_percent / 100)

    def _name_of(self, variant):
        option = variant["selectedOptions"][0]["value"]
        return " - ".join([variant["product"]["title"], option]).removesuffix(" - Default Title")

    def _pricing(self, variant, country):
        currency, rate = self.prices_by_country.get(country, ("INR", 1))
        return {"price": bag(round(variant["minor"] * rate), currency)["presentmentMoney"]}

    def _customer(self, _, identifier):
        wanted = identifier.get("emailAddress", "").lower()
        found = (c for c in self.customers if c["defaultEmailAddress"]["emailAddress"] == wanted)
        return next(found, None)

    def _search_variants(self, _, query):
        if named := re.fullmatch(r'(id|product_ids?|sku):"?(.*?)"?', query):
            keys = {"id": number_of, "sku": lambda one: one.get("sku")}
            key = keys.get(named[1], lambda one: number_of(one["product"]))
            return [one for one in self.variants if key(one) in named[2].split(",")]
        assert re.fullmatch(r'"\w+"( (OR )?"\w+")*', query), query
        words, fits = re.findall(r'"(\w+)"', query.lower()), any if " OR " in query else all
        names = ((one, self._name_of(one).lower().split()) for one in self.variants)
        return [one for one, name in names if fits(word in name for word in words)]

    def _lacks_stock(self, variant, units):
        return variant["inventoryItem"]["tracked"] and variant["inventoryQuantity"] < units

    def _line_for(self, variant, units, discount_each):
        """As `edit` takes it."""
        price, discount = variant["minor"] * units, discount_each * units
        return self._name_of(variant), units, price, discount, self._tax(price - discount)

    def _returnable(self, _, orderId):
        order = self.nodes[orderId]
        standing = [back for back in order["returns"] if back["status"] != "CANCELED"]
        back_rows = [row for back in standing for row in back["returnLineItems"]]

        def row_of(held):
            units = held["quantity"]
            units -= sum(row["quantity"] for row in back_rows if row["fulfillmentLineItem"] is held)
            units = min(units, refundable_units(order, held["lineItem"]))
            return {"quantity": units, "fulfillmentLineItem": held}

        return [
            self._new(
                "ReturnableFulfillment",
                returnableFulfillmentLineItems=list(map(row_of, parcel["fulfillmentLineItems"])),
            )
            for parcel in order["fulfillments"]
        ]

    def _old_units(self, order, line, units):
        tax = 0 if order["taxesIncluded"] else round(line["tax"] * units / line["quantity"])
        return price_of(line, units) - tax, tax

    def _new_units(self, wanted):
        discount = wanted.get("appliedDiscount")
        return self.nodes[wanted["variantId"]], _minor(
            discount["value"]["amount"]
        ) if discount else 0

    def _calculate(self, _, input):
        order, old, new = self.nodes[input["orderId"]], [], []
        currency = order["currency"]
        for row in input["returnLineItems"]:
            held = self.nodes[row["fulfillmentLineItemId"]]
            subtotal, tax = self._old_units(order, held["lineItem"], row["quantity"])
            priced = {"subtotalSet": bag(-subtotal, currency), "totalTaxSet": bag(-tax, currency)}
            old.append(priced | {"fulfillmentLineItem": held})
        for row in input["exchangeLineItems"]:
            variant, each = self._new_units(row)
            _, _, price, discount, tax = self._line_for(variant, row["quantity"], each)
            priced = {
                "subtotalSet": bag(price - discount, currency),
                "totalTaxSet": bag(tax, currency),
            }
            unit = bag(variant["minor"] - each, currency)
            new.append(priced | {"variant": variant, "discountedUnitPriceSet": unit})
        return {"returnLineItems": old, "exchangeLineItems": new}

    def _create_return(self, _, returnInput):
        order = self.nodes[returnInput["orderId"]]
        left = {
            row["fulfillmentLineItem"]["id"]: row["quantity"]
            for parcel in self._returnable(None, order["id"])
            for row in parcel["returnableFulfillmentLineItems"]
        }
        rows = returnInput["returnLineItems"]
        assert all(len(row["returnReasonNote"]) <= 255 for row in rows)
        if any(row["quantity"] > left.pop(row["fulfillmentLineItemId"], 0) for row in rows):
            return user_error("Return line item has an invalid quantity.")
        held = [
            (self.nodes[r["fulfillmentLineItemId"]], r["quantity"], r["returnReasonNote"])
            for r in rows
        ]
        back = self._open_return(order, held)
        for row in returnInput["exchangeLineItems"]:
            variant, each = self._new_units(row)
            line = self._line_for(variant, row["quantity"], each)
            back["exchangeLineItems"].append(
                self._to_process(
                    "ExchangeLineItem", row["quantity"], variantId=variant["id"], line=line
                )
            )
        if fee := returnInput.get("returnShippingFee"):
            back["fee"] = _minor(fee["amount"])
            back["returnShippingFees"] = [{"amountSet": bag(back["fee"], order["currency"])}]
        return DONE

    def _open_return(self, order, held):
        """`held` has each parcel line, its units and its note."""
        back = self._new("Return", status="OPEN", createdAt=ago(), order=order, fee=0)
        reverse = [
            self._new("ReverseLine", fulfillmentLineItem=row, totalQuantity=units, dispositions=[])
            for row, units, _ in held
        ]
        back |= {
            "returnShippingFees": [],
            "exchangeLineItems": [],
            "returnLineItems": [
                self._to_process(
                    "ReturnLineItem", units, fulfillmentLineItem=row, returnReasonNote=note
                )
                for row, units, note in held
            ],
            "reverseFulfillmentOrders": [self._new("ReverseFulfillmentOrder", lineItems=reverse)],
            "suggestedFinancialOutcome": lambda _, returnLineItems, **_new: self._outcome(
                order, returnLineItems
            ),
        }
        order["returns"].append(back)
        return back

    def _to_process(self, kind, units, **fields):
        return self._new(
            kind, quantity=units, processedQuantity=0, processableQuantity=units, **fields
        )

    def _outcome(self, order, rows):
        lines = [
            (self.nodes[r["id"]]["fulfillmentLineItem"]["lineItem"], r["quantity"]) for r in rows
        ]
        subtotal, tax = map(sum, zip(*(self._old_units(order, *one) for one in lines), strict=True))
        amounts = {"discountedSubtotal": subtotal, "totalTax": tax}
        amounts["maximumRefundable"] = self._refundable(order)
        return {name: bag(amount, order["currency"]) for name, amount in amounts.items()}

    def _process(self, _, input):
        back = self.nodes[input["returnId"]]
        order, asked = back["order"], input["returnLineItems"] + input["exchangeLineItems"]
        refund = (input.get("financialTransfer") or {}).get("issueRefund") or {}
        paid_back = [
            (self.nodes[one["parentId"]], _minor(one["transactionAmount"]))
            for one in refund.get("orderTransactions", [])
        ]
        credit = self._credit_in(refund)
        if back["status"] != "OPEN":
            return user_error("The return is not open.")
        if any(row["quantity"] > self.nodes[row["id"]]["processableQuantity"] for row in asked):
            return user_error("Quantity is more than can be processed.")
        if credit + sum(amount for _, amount in paid_back) > self._refundable(order):
            return user_error("Refund amount is greater than net payment received.")

        for row in asked:
            self.nodes[row["id"]]["processedQuantity"] += row["quantity"]
            self.nodes[row["id"]]["processableQuantity"] -= row["quantity"]
        lines = self._take_back(order, input["returnLineItems"])
        order["outstanding"] += back.pop("fee", 0)
        order["outstanding"] -= order["shipping"] * bool(input.get("refundShipping"))
        for row in input["exchangeLineItems"]:
            self._release(order, self.nodes[row["id"]], row["quantity"])
        note = input.get("note") if self.passes_notes_on else None
        outstanding = order["outstanding"] + credit + sum(amount for _, amount in paid_back)
        self.refund(order, paid_back, note, lines, credit)["return"] = back
        order["outstanding"] = outstanding
        rows = back["returnLineItems"] + back["exchangeLineItems"]
        back["status"] = "OPEN" if any(row["processableQuantity"] for row in rows) else "CLOSED"
        return DONE

    def _credit_in(self, refund):
        return sum(
            _minor(one["storeCreditRefund"]["amount"]) for one in refund.get("refundMethods", [])
        )

    def _take_back(self, order, rows):
        lines = []
        for row in rows:
            line = self.nodes[row["id"]]["fulfillmentLineItem"]["lineItem"]
            lines.append({"lineItem": line, "quantity": row["quantity"]})
            order["outstanding"] -= price_of(line, row["quantity"])
            for one in row["dispositions"]:
                reverse = self.nodes[one["reverseFulfillmentOrderLineItemId"]]
                reverse["dispositions"].append(
                    {"type": one["dispositionType"], "quantity": one["quantity"]}
                )
                assert (
                    sum(d["quantity"] for d in reverse["dispositions"]) <= reverse["totalQuantity"]
                )
        return lines

    def _release(self, order, exchange, units):
        title, whole, *amounts = exchange["line"]
        line = self._line(order, title, units, *(round(one * units / whole) for one in amounts))
        line["variant"] = self.nodes[exchange["variantId"]]
        line["variant"]["inventoryQuantity"] -= units
        exchange.setdefault("lineItems", []).append(line)
        order["lineItems"].append(line)
        order["total"] += line["paid"]
        order["outstanding"] += line["paid"]

    def _begin_edit(self, _, id):
        order = self.nodes[id]
        session = self._new("CalculatedOrder", order=order, added=[], removed={})
        session["totalOutstandingSet"] = lambda _: bag(
            self._outstanding_in(session), order["currency"]
        )
        session["lineItems"] = [
            {
                "id": f"gid://shopify/CalculatedLineItem/{number_of(line)}",
                "quantity": refundable_units(order, line),
                "editableQuantity": line["unfulfilledQuantity"],
            }
            for line in order["lineItems"]
        ]
        return DONE | {"calculatedOrder": session}

    def _staged(self, session):
        """What to remove and to add, as `edit` takes them."""
        removed = [(self.nodes[key], units) for key, units in session["removed"].items()]
        return removed, [self._line_for(*one["goods"]) for one in session["added"]]

    def _outstanding_in(self, session):
        removed, added = self._staged(session)
        raised = sum(price - discount + tax for _, _, price, discount, tax in added)
        return session["order"]["outstanding"] + raised - sum(price_of(*one) for one in removed)

    def _set_quantity(self, _, id, lineItemId, quantity, restock):
        session = self.nodes[id]
        [staged] = [line for line in session["lineItems"] if line["id"] == lineItemId]
        if not 0 <= staged["quantity"] - quantity <= staged["editableQuantity"]:
            return user_error("Fulfilled items cannot be edited.")
        session["removed"][lineItemId.replace("Calculated", "")] = staged["quantity"] - quantity
        return DONE | {"calculatedOrder": session}

    def _add_variant(self, _, id, variantId, quantity, allowDuplicates):
        session, variant = self.nodes[id], self.nodes[variantId]
        if self._lacks_stock(variant, quantity):
            return user_error("The variant is out of stock.")
        line = self._new("CalculatedLine", goods=[variant, quantity, 0])
        currency = session["order"]["currency"]
        line["discountedUnitPriceSet"] = lambda _: bag(
            variant["minor"] - line["goods"][2], currency
        )
        session["added"].append(line)
        return DONE | {"calculatedOrder": session, "calculatedLineItem": line}

    def _add_discount(self, _, id, lineItemId, discount):
        self.nodes[lineItemId]["goods"][2] = _minor(discount["fixedValue"])
        return DONE | {
            "calculatedOrder": self.nodes[id],
            "calculatedLineItem": self.nodes[lineItemId],
        }

    def _commit(self, _, id, notifyCustomer, staffNote):
        session = self.nodes.pop(id, None)
        if not session:
            return user_error("The calculated order does not exist.")
        order, (removed, added) = session["order"], self._staged(session)
        if any(units > line["unfulfilledQuantity"] for line, units in removed):
            return user_error("Fulfilled items cannot be edited.")
        self.edit(order, removed, added)
        new_lines = order["lineItems"][len(order["lineItems"]) - len(added) :]
        for line, staged in zip(new_lines, session["added"], strict=True):
            line["variant"] = staged["goods"][0]
            line["variant"]["inventoryQuantity"] -= line["quantity"]
        return DONE

    def _create_order(self, _, order, options):
        goods = [(self.nodes[row["variantId"]], row) for row in order["lineItems"]]
        assert options["inventoryBehaviour"] != "BYPASS" and max(map(len, order["tags"])) <= 40
        if any(self._lacks_stock(variant, row["quantity"]) for variant, row in goods):
            return user_error("Unable to reserve inventory")
        lines = [
            (self._name_of(variant), row["quantity"], _minor(row["priceSet"]["shopMoney"]), 0, 0)
            for variant, row in goods
        ]
        made = self.add_order(f"R{next(self._numbers)}", order["email"], lines, processedAt=ago())
        made |= {"tags": order["tags"], "shippingAddress": _as_shown(order["shippingAddress"])}
        for line, (variant, row) in zip(made["lineItems"], goods, strict=True):
            variant["inventoryQuantity"] -= row["quantity"]
            line |= {"variant": variant, "requiresShipping": row["requiresShipping"]}
            line["customAttributes"] = [one | {"key": one["name"]} for one in row["properties"]]
        self.hidden_from_search.append(made)
        return DONE

    def _update_order(self, _, input):
        order, address = self.nodes[input["id"]], _as_shown(input["shippingAddress"])
        order["shippingAddress"] = address
        more_tax = order["total"] * self.tax_percent_by_city.get(address["city"], 0) // 100
        order["total"] += more_tax
        order["outstanding"] += more_tax
        return DONE

    def _add_address(self, _, customerId, address, setAsDefault):
        if setAsDefault:
            self.nodes[customerId]["defaultAddress"] = _as_shown(address)
        return DONE

    def _send_invoice(self, _, id):
        self.invoices.append((self.nodes[id]["name"], self.nodes[id]["outstanding"]))
        return DONE
