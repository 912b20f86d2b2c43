"""Every operation that is sent to Shopify. Page sizes keep each under the cost limit of 1,000."""

_PAGE = "pageInfo { hasNextPage endCursor }"
_PAID = "{ presentmentMoney { amount currencyCode } }"
_TAX = f"taxLines {{ priceSet {_PAID} }}"
_ADDRESS = """{ address1 address2 city province provinceCode zip countryCodeV2
    firstName lastName company phone }"""
_CONTACT = "defaultEmailAddress { emailAddress }"
_OWNER = f"id name confirmationNumber email phone customer {{ {_CONTACT} }}"
_CUSTOMER = f"""id firstName lastName {_CONTACT} defaultPhoneNumber {{ phoneNumber }}
    defaultAddress {_ADDRESS}"""
_TAGGED = f"{_OWNER} tags"
_ERRORS = "userErrors { message }"
_TOTALS = f"edited returnStatus totalPriceSet {_PAID} originalTotalPriceSet {_PAID}"
_SHOP = "shop { ianaTimezone currencyCode }"
_SCOPES = "currentAppInstallation { accessScopes { handle } }"
_UNITS = "quantity lineItem { id }"

# `Api` sets $catalogue, since a variant needs a scope that the app may lack.
_LINE = f"""id name sku quantity refundableQuantity requiresShipping originalTotalSet {_PAID}
    variant @include(if: $catalogue) {{ id }}
    discountAllocations {{ allocatedAmountSet {_PAID} }} {_TAX}"""
_SHIPPING_LINE = f"discountedPriceSet {_PAID} {_TAX}"
_TRANSACTION = f"""id kind status gateway manualPaymentGateway createdAt processedAt
    parentTransaction {{ id }} amountSet {_PAID}"""
_RETURN_LINE = """id quantity processedQuantity processableQuantity returnReasonNote
    ... on ReturnLineItem { restockingFee { id } fulfillmentLineItem { id lineItem { id } } }"""
_EXCHANGE_LINE = "id variantId quantity processedQuantity processableQuantity lineItems { id }"
_RETURNABLE_LINE = "quantity fulfillmentLineItem { id lineItem { id } }"
_RESENT_LINE = "id customAttributes { key value }"
_SALE = f"quantity totalAmount {_PAID}" + "".join(
    f" ... on {kind} {{ lineItem {{ id }} }}" for kind in ("ProductSale", "GiftCardSale", "TipSale")
)
_BACK_LINE = """id totalQuantity fulfillmentLineItem { id lineItem { id } }
    dispositions { type quantity }"""


def _page(name: str, size: int, fields: str, more: str = "") -> str:
    return f"{name}(first: {size}{more}) {{ {_PAGE} nodes {{ {fields} }} }}"


def _rest(owner: str, name: str, size: int, fields: str) -> str:
    """The pages of a connection after its first."""
    page = _page(name, size, fields, ", after: $after")
    variables = "$id: ID!, $after: String" + ", $catalogue: Boolean!" * ("$catalogue" in fields)
    if owner == "Order":
        return f"query Rest({variables}) {{ owner: order(id: $id) {{ {page} }} }}"
    inside = f"... on {owner} {{ {page} }}"
    return f"query Rest({variables}) {{ owner: node(id: $id) {{ {inside} }} }}"


def _mutation(name: str, variables: str, call: str, fields: str = "") -> str:
    return f"mutation {name}({variables}) {{ answer: {call} {{ {fields} {_ERRORS} }} }}"


_PARCEL = f"""id status displayStatus createdAt deliveredAt trackingInfo {{ company number url }}
    {_page("fulfillmentLineItems", 20, _UNITS)}"""
_REFUND = f"""id note createdAt processedAt totalRefundedSet {_PAID} return {{ id }}
    {_page("refundLineItems", 20, _UNITS)} {_page("transactions", 5, _TRANSACTION)}"""
_REVERSE_ORDER = f"id {_page('lineItems', 20, _BACK_LINE)}"

# By the owner's type and the connection's name.
REST = {
    (owner, name): _rest(owner, name, size, fields)
    for owner, name, size, fields in [
        ("Order", "lineItems", 50, _LINE),
        ("Order", "shippingLines", 50, _SHIPPING_LINE),
        ("Order", "returns", 50, "id"),
        ("Fulfillment", "fulfillmentLineItems", 100, _UNITS),
        ("Refund", "refundLineItems", 100, _UNITS),
        ("Refund", "transactions", 50, _TRANSACTION),
        ("Return", "returnLineItems", 100, _RETURN_LINE),
        ("Return", "exchangeLineItems", 100, _EXCHANGE_LINE),
        ("ReturnableFulfillment", "returnableFulfillmentLineItems", 100, _RETURNABLE_LINE),
        ("Return", "reverseFulfillmentOrders", 5, _REVERSE_ORDER),
        ("ReverseFulfillmentOrder", "lineItems", 100, _BACK_LINE),
    ]
}

FIND = f"""query Find($search: String!, $after: String) {{ {_SCOPES}
    {_page("orders", 50, _OWNER, ", after: $after, query: $search")} }}"""

NEWEST = "query Newest { orders(first: 1, sortKey: PROCESSED_AT, reverse: true) { nodes { id } } }"

_LISTED = f"""{_OWNER} processedAt cancelledAt displayFinancialStatus displayFulfillmentStatus
    tags account: customer {{ {_CUSTOMER} }}
    {_TOTALS} currentTotalPriceSet {_PAID} fulfillments {{ status requiresShipping }}
    lineItems(first: 4) {{ nodes {{ name }} }}"""
_NEWEST = ", after: $after, query: $search, sortKey: PROCESSED_AT, reverse: true"
HISTORY = f"""query History($search: String!, $after: String) {{
    {_SHOP} {_page("orders", 25, _LISTED, _NEWEST)} }}"""
_WITH_PAYMENTS = f"{_LISTED} disputes {{ status }} transactions {{ {_TRANSACTION} }}"
HISTORY_WITH_PAYMENTS = f"""query HistoryWithPayments($search: String!, $after: String) {{
    {_SHOP} {_page("orders", 15, _WITH_PAYMENTS, _NEWEST)} }}"""

# The three plain lists take no `first`, which would cut them short with no sign.
ORDER = f"""query Order($id: ID!, $replacing: String!, $catalogue: Boolean!) {{ {_SHOP} {_SCOPES}
    {_page("orders", 10, _TAGGED, ", query: $replacing")}
    order(id: $id) {{
        {_OWNER} tags note processedAt cancelledAt taxesIncluded merchantEditableErrors
        account: customer {{ {_CUSTOMER} }} shippingAddress {_ADDRESS}
        {_TOTALS} totalOutstandingSet {_PAID} disputes {{ status }}
        {_page("lineItems", 20, _LINE)}
        {_page("shippingLines", 3, _SHIPPING_LINE)}
        {_page("returns", 5, "id")}
        fulfillments {{ {_PARCEL} }}
        transactions {{ {_TRANSACTION} }}
        refunds {{ {_REFUND} }} }} }}"""

TAGGED = f"""query Tagged($search: String!, $after: String) {{
    {_page("orders", 50, _TAGGED, ", after: $after, query: $search")} }}"""

# One replacement has no more lines than one call can name.
REPLACEMENT = f"""query Replacement($id: ID!) {{ order(id: $id) {{
    lineItems(first: 250) {{ nodes {{ {_RESENT_LINE} }} }} fulfillments {{ {_PARCEL} }} }} }}"""

CUSTOMER = f"""query Customer($who: CustomerIdentifierInput!) {{
    customerByIdentifier(identifier: $who) {{ {_CUSTOMER} }} }}"""

_VARIANT = """id sku price inventoryQuantity inventoryPolicy inventoryItem { tracked }
    selectedOptions { name value } product { id title status }
    contextualPricing(context: {country: $country}) @include(if: $abroad) {
        price { amount currencyCode } }"""
VARIANTS = f"""query Variants(
    $search: String!, $after: String, $country: CountryCode, $abroad: Boolean!) {{
    {_SHOP} {_page("productVariants", 50, _VARIANT, ", after: $after, query: $search")} }}"""

PRODUCTS_OF = """query ProductsOf($ids: [ID!]!) {
    nodes(ids: $ids) { ... on ProductVariant { product { id } } } }"""

# An order's agreements are its purchase and each later change to its total.
_EDIT = f"... on OrderEditAgreement {{ id happenedAt {_page('sales', 8, _SALE)} }}"
EDITS = f"""query Edits($id: ID!, $after: String) {{
    order(id: $id) {{ {_page("agreements", 5, _EDIT, ", after: $after")} }} }}"""

# An agreement cannot be read by its id, so a search finds it again for its later pages.
REST_OF_EDIT = f"""query RestOfEdit($id: ID!, $search: String!, $after: String) {{
    order(id: $id) {{ agreements(first: 1, query: $search) {{ nodes {{
        {_page("sales", 50, _SALE, ", after: $after")} }} }} }} }}"""

RETURN = f"""query Return($id: ID!) {{ node(id: $id) {{ ... on Return {{
    id status createdAt returnShippingFees {{ amountSet {_PAID} }}
    {_page("exchangeLineItems", 10, _EXCHANGE_LINE)}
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

CREATE_REFUND = _mutation(
    "CreateRefund",
    "$input: RefundInput!, $key: String!",
    "refundCreate(input: $input) @idempotent(key: $key)",
    f"refund {{ {_REFUND} }}",
)

_CANCEL_JOB = "id status errors { message }"
# It names no refund method: the money goes back through the gate, and not here.
CANCEL = f"""mutation Cancel($id: ID!) {{
    orderCancel(orderId: $id, reason: CUSTOMER, restock: true, notifyCustomer: false) {{
        jobResult {{ {_CANCEL_JOB} }} orderCancelUserErrors {{ message }} }} }}"""

JOB = (
    f"query Job($id: ID!) {{ node(id: $id) {{ ... on OrderCancelJobResult {{ {_CANCEL_JOB} }} }} }}"
)

SCOPES = f"query Scopes {{ {_SCOPES} }}"

_RETURNABLE = f"id {_page('returnableFulfillmentLineItems', 30, _RETURNABLE_LINE)}"
RETURNABLE = f"""query Returnable($id: ID!, $after: String) {{
    {_page("returnableFulfillments", 3, _RETURNABLE, ", after: $after, orderId: $id")} }}"""

_PRICED = f"subtotalSet {_PAID} totalTaxSet {_PAID}"
CALCULATE_RETURN = f"""query CalculateReturn($input: CalculateReturnInput!) {{
    returnCalculate(input: $input) {{
        returnLineItems {{ fulfillmentLineItem {{ lineItem {{ id }} }} {_PRICED} }}
        exchangeLineItems {{ discountedUnitPriceSet {_PAID} {_PRICED} }} }} }}"""

RETURN_OUTCOME = f"""query ReturnOutcome(
    $id: ID!, $lines: [SuggestedOutcomeReturnLineItemInput!]!) {{
    return(id: $id) {{ suggestedFinancialOutcome(returnLineItems: $lines, exchangeLineItems: []) {{
        discountedSubtotal {_PAID} totalTax {_PAID} maximumRefundable {_PAID} }} }} }}"""

CREATE_RETURN = _mutation(
    "CreateReturn", "$input: ReturnInput!", "returnCreate(returnInput: $input)"
)

PROCESS_RETURN = _mutation(
    "ProcessReturn", "$input: ReturnProcessInput!", "returnProcess(input: $input)"
)

# These four only stage an edit. Nothing changes before its commit.
_STAGED = f"calculatedOrder {{ id totalOutstandingSet {_PAID} }}"
_STAGED_LINE = f"{_STAGED} calculatedLineItem {{ id discountedUnitPriceSet {_PAID} }}"
BEGIN_EDIT = _mutation("BeginEdit", "$id: ID!", "orderEditBegin(id: $id)", _STAGED)
SET_QUANTITY = _mutation(
    "SetQuantity",
    "$id: ID!, $line: ID!, $quantity: Int!",
    "orderEditSetQuantity(id: $id, lineItemId: $line, quantity: $quantity, restock: true)",
    _STAGED,
)
ADD_VARIANT = _mutation(
    "AddVariant",
    "$id: ID!, $variant: ID!, $quantity: Int!",
    "orderEditAddVariant(id: $id, variantId: $variant, quantity: $quantity, allowDuplicates: true)",
    _STAGED_LINE,
)
ADD_DISCOUNT = _mutation(
    "AddDiscount",
    "$id: ID!, $line: ID!, $discount: OrderEditAppliedDiscountInput!",
    "orderEditAddLineItemDiscount(id: $id, lineItemId: $line, discount: $discount)",
    _STAGED_LINE,
)
STAGED_LINES = f"""query StagedLines($id: ID!, $after: String) {{ node(id: $id) {{
    ... on CalculatedOrder {{
        {_page("lineItems", 250, "id quantity editableQuantity", ", after: $after")} }} }} }}"""
COMMIT_EDIT = _mutation(
    "CommitEdit",
    "$id: ID!, $note: String!",
    "orderEditCommit(id: $id, notifyCustomer: false, staffNote: $note)",
)

CREATE_ORDER = _mutation(
    "CreateOrder",
    "$order: OrderCreateOrderInput!",
    "orderCreate(order: $order, options: {inventoryBehaviour: DECREMENT_OBEYING_POLICY})",
)
SET_ADDRESS = _mutation("SetAddress", "$input: OrderInput!", "orderUpdate(input: $input)")
ADD_ADDRESS = _mutation(
    "AddAddress",
    "$id: ID!, $address: MailingAddressInput!",
    "customerAddressCreate(customerId: $id, address: $address, setAsDefault: true)",
)
SEND_INVOICE = _mutation("SendInvoice", "$id: ID!", "orderInvoiceSend(id: $id)")
