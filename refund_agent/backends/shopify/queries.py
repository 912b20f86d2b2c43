"""Every operation that is sent to Shopify. Page sizes keep each under the cost limit of 1,000."""

_PAGE = "pageInfo { hasNextPage endCursor }"
_PAID = "{ presentmentMoney { amount currencyCode } }"
_TAX = f"taxLines {{ priceSet {_PAID} }}"
_OWNER = "id name confirmationNumber email phone customer { defaultEmailAddress { emailAddress } }"
_TOTALS = f"edited totalPriceSet {_PAID} originalTotalPriceSet {_PAID}"
_SHOP = "shop { ianaTimezone }"
_SCOPES = "currentAppInstallation { accessScopes { handle } }"
_UNITS = "quantity lineItem { id }"

_LINE = f"""id name sku quantity requiresShipping originalTotalSet {_PAID}
    discountAllocations {{ allocatedAmountSet {_PAID} }} {_TAX}"""
_SHIPPING_LINE = f"discountedPriceSet {_PAID} {_TAX}"
_TRANSACTION = f"""id kind status gateway manualPaymentGateway createdAt processedAt
    parentTransaction {{ id }} amountSet {_PAID}"""
_RETURN_LINE = """quantity
    ... on ReturnLineItem { restockingFee { id } fulfillmentLineItem { lineItem { id } } }"""
_SALE = f"quantity totalAmount {_PAID}" + "".join(
    f" ... on {kind} {{ lineItem {{ id }} }}" for kind in ("ProductSale", "GiftCardSale", "TipSale")
)
_BACK_LINE = "fulfillmentLineItem { lineItem { id } } dispositions { type quantity }"


def _page(name: str, size: int, fields: str, more: str = "") -> str:
    return f"{name}(first: {size}{more}) {{ {_PAGE} nodes {{ {fields} }} }}"


def _rest(owner: str, name: str, size: int, fields: str) -> str:
    """The pages of a connection after its first."""
    page = _page(name, size, fields, ", after: $after")
    if owner == "Order":
        return f"query Rest($id: ID!, $after: String) {{ owner: order(id: $id) {{ {page} }} }}"
    inside = f"... on {owner} {{ {page} }}"
    return f"query Rest($id: ID!, $after: String) {{ owner: node(id: $id) {{ {inside} }} }}"


_REFUND = f"""id note createdAt processedAt totalRefundedSet {_PAID} return {{ id }}
    {_page("refundLineItems", 20, _UNITS)} {_page("transactions", 5, _TRANSACTION)}"""
_REVERSE_ORDER = f"id {_page('lineItems', 20, _BACK_LINE)}"

# By the owner's type and the connection's name.
REST = {
    (owner, name): _rest(owner, name, size, fields)
    for owner, name, size, fields in [
        ("Order", "lineItems", 50, _LINE),
        ("Order", "shippingLines", 50, _SHIPPING_LINE),
        ("Order", "returns", 50, "id status"),
        ("Fulfillment", "fulfillmentLineItems", 100, _UNITS),
        ("Refund", "refundLineItems", 100, _UNITS),
        ("Refund", "transactions", 50, _TRANSACTION),
        ("Return", "returnLineItems", 100, _RETURN_LINE),
        ("Return", "reverseFulfillmentOrders", 5, _REVERSE_ORDER),
        ("ReverseFulfillmentOrder", "lineItems", 100, _BACK_LINE),
    ]
}

FIND = f"""query Find($search: String!, $after: String) {{
    {_page("orders", 50, _OWNER, ", after: $after, query: $search")} }}"""

NEWEST = "query Newest { orders(first: 1, sortKey: PROCESSED_AT, reverse: true) { nodes { id } } }"

_LISTED = f"""{_OWNER} processedAt cancelledAt displayFinancialStatus displayFulfillmentStatus
    {_TOTALS} currentTotalPriceSet {_PAID} fulfillments {{ status requiresShipping }}
    lineItems(first: 4) {{ nodes {{ name }} }}"""
_NEWEST = ", after: $after, query: $search, sortKey: PROCESSED_AT, reverse: true"
HISTORY = f"""query History($search: String!, $after: String) {{
    {_SHOP} {_page("orders", 25, _LISTED, _NEWEST)} }}"""
_WITH_PAYMENTS = f"{_LISTED} disputes {{ status }} transactions {{ {_TRANSACTION} }}"
HISTORY_WITH_PAYMENTS = f"""query HistoryWithPayments($search: String!, $after: String) {{
    {_SHOP} {_page("orders", 15, _WITH_PAYMENTS, _NEWEST)} }}"""

# The three plain lists take no `first`, which would cut them short with no sign.
ORDER = f"""query Order($id: ID!) {{ {_SHOP} {_SCOPES} order(id: $id) {{
    {_OWNER} note processedAt cancelledAt taxesIncluded
    {_TOTALS} totalOutstandingSet {_PAID} disputes {{ status }}
    {_page("lineItems", 20, _LINE)}
    {_page("shippingLines", 3, _SHIPPING_LINE)}
    {_page("returns", 5, "id status")}
    fulfillments {{ id status displayStatus createdAt deliveredAt
        trackingInfo {{ company number url }} {_page("fulfillmentLineItems", 20, _UNITS)} }}
    transactions {{ {_TRANSACTION} }}
    refunds {{ {_REFUND} }} }} }}"""

# An order's agreements are its purchase and each later change to its total.
_EDIT = f"... on OrderEditAgreement {{ id happenedAt {_page('sales', 8, _SALE)} }}"
EDITS = f"""query Edits($id: ID!, $after: String) {{
    order(id: $id) {{ {_page("agreements", 5, _EDIT, ", after: $after")} }} }}"""

# An agreement cannot be read by its id, so a search finds it again for its later pages.
REST_OF_EDIT = f"""query RestOfEdit($id: ID!, $search: String!, $after: String) {{
    order(id: $id) {{ agreements(first: 1, query: $search) {{ nodes {{
        {_page("sales", 50, _SALE, ", after: $after")} }} }} }} }}"""

RETURN = f"""query Return($id: ID!) {{ node(id: $id) {{ ... on Return {{
    id status createdAt returnShippingFees {{ id }} exchangeLineItems(first: 1) {{ nodes {{ id }} }}
    {_page("returnLineItems", 20, _RETURN_LINE)}
    {_page("reverseFulfillmentOrders", 2, _REVERSE_ORDER)} }} }} }}"""

ORDER_OF_PAYMENT = """query OrderOfPayment($id: ID!) { node(id: $id) {
    ... on OrderTransaction { gateway order { id } } } }"""

SUGGESTED = f"""query Suggested($id: ID!, $lines: [RefundLineItemInput!], $shipping: Boolean) {{
    order(id: $id) {{ suggestedRefund(refundLineItems: $lines, refundShipping: $shipping) {{
        amountSet {_PAID} maximumRefundableSet {_PAID} }} }} }}"""

# Reading a location needs a scope of its own, so no other operation does it.
STOPPABLE = """query Stoppable($id: ID!, $lines: [RefundLineItemInput!]) {
    order(id: $id) { suggestedRefund(refundLineItems: $lines) {
        refundLineItems { lineItem { id unfulfilledQuantity } location { id } } } } }"""

CREATE_REFUND = f"""mutation CreateRefund($input: RefundInput!, $key: String!) {{
    refundCreate(input: $input) @idempotent(key: $key) {{
        refund {{ {_REFUND} }} userErrors {{ field message }} }} }}"""

_CANCEL_JOB = "id status errors { message }"
# It names no refund method: the money goes back through the gate, and not here.
CANCEL = f"""mutation Cancel($id: ID!) {{
    orderCancel(orderId: $id, reason: CUSTOMER, restock: true, notifyCustomer: false) {{
        jobResult {{ {_CANCEL_JOB} }} orderCancelUserErrors {{ message }} }} }}"""

JOB = (
    f"query Job($id: ID!) {{ node(id: $id) {{ ... on OrderCancelJobResult {{ {_CANCEL_JOB} }} }} }}"
)

SCOPES = f"query Scopes {{ {_SCOPES} }}"
