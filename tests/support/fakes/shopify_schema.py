"""The part of Shopify's schema that the loopback server needs, and the checks on an operation."""

import gzip
import json
import os
from functools import cache

from graphql import (
    FieldNode,
    NoDeprecatedCustomRule,
    build_client_schema,
    build_schema,
    parse,
    specified_rules,
    validate,
)
from graphql.execution import get_variable_values

_CONNECTED = (
    "Order LineItem ShippingLine Return FulfillmentLineItem RefundLineItem OrderTransaction "
    "ReturnLineItem ReverseOrder ReverseLine Agreement Sale ExchangeLine ProductVariant "
    "ReturnableFulfillment ReturnableLine CalculatedLine"
)
_PAGED = "(first: Int!, after: String)"
_SALE = "quantity: Int totalAmount: Bag! lineItem: Id!"
_CHANGES = f"""
    scalar CountryCode
    enum Inventory {{ DECREMENT_OBEYING_POLICY BYPASS }}
    input MoneyInput {{ amount: String! currencyCode: String! }}
    input Units {{ id: ID! quantity: Int! }}
    input Context {{ country: CountryCode }}
    type Done {{ userErrors: [Error!]! }}

    type Tracked {{ tracked: Boolean! }}
    type Option {{ name: String! value: String! }}
    type Product {{ id: ID! title: String! status: String! }}
    type Pricing {{ price: Money! }}
    type ProductVariant implements Node {{ id: ID! sku: String price: String! product: Product!
        inventoryQuantity: Int inventoryPolicy: String! inventoryItem: Tracked!
        selectedOptions: [Option!]! contextualPricing(context: Context!): Pricing! }}

    type Fee {{ amountSet: Bag! }}
    type Outcome {{ discountedSubtotal: Bag! totalTax: Bag! maximumRefundable: Bag! }}
    type ExchangeLine {{ id: ID! variantId: ID quantity: Int! processedQuantity: Int!
        processableQuantity: Int! lineItems: [Id!] }}
    type ReturnableLine {{ quantity: Int! fulfillmentLineItem: FulfillmentLineItem! }}
    type ReturnableFulfillment implements Node {{ id: ID!
        returnableFulfillmentLineItems{_PAGED}: ReturnableLinePage! }}
    type PricedOld {{ fulfillmentLineItem: FulfillmentLineItem! subtotalSet: Bag!
        totalTaxSet: Bag! }}
    type PricedNew {{ variant: Id discountedUnitPriceSet: Bag! subtotalSet: Bag!
        totalTaxSet: Bag! }}
    type CalculatedReturn {{ returnLineItems: [PricedOld!]! exchangeLineItems: [PricedNew!]! }}
    input SuggestedOutcomeReturnLineItemInput {{ id: ID! quantity: Int! }}
    input Amount {{ amount: MoneyInput! }}
    input AppliedDiscount {{ description: String value: Amount! }}
    input NewLine {{ variantId: ID quantity: Int! appliedDiscount: AppliedDiscount }}
    input OldLine {{ fulfillmentLineItemId: ID! quantity: Int! returnReasonNote: String = "" }}
    input CalculateReturnInput {{ orderId: ID! returnLineItems: [OldLine!]
        exchangeLineItems: [NewLine!] }}
    input ReturnInput {{ orderId: ID! returnLineItems: [OldLine!]! exchangeLineItems: [NewLine!]
        returnShippingFee: Amount }}
    input Dispose {{ reverseFulfillmentOrderLineItemId: ID! quantity: Int!
        dispositionType: String! }}
    input ProcessLine {{ id: ID! quantity: Int! dispositions: [Dispose!] = [] }}
    input RefundMethod {{ storeCreditRefund: Amount }}
    input PayBack {{ parentId: ID! transactionAmount: MoneyInput! }}
    input IssueRefund {{ orderTransactions: [PayBack!]! refundMethods: [RefundMethod!] = [] }}
    input Transfer {{ issueRefund: IssueRefund }}
    input ReturnProcessInput {{ returnId: ID! returnLineItems: [ProcessLine!] = [] note: String
        exchangeLineItems: [Units!] = [] financialTransfer: Transfer
        refundShipping: ShippingInput }}

    type CalculatedLine {{ id: ID! quantity: Int! editableQuantity: Int!
        discountedUnitPriceSet: Bag! }}
    type CalculatedOrder implements Node {{ id: ID! totalOutstandingSet: Bag!
        lineItems{_PAGED}: CalculatedLinePage! }}
    type Staged {{ calculatedOrder: CalculatedOrder calculatedLineItem: CalculatedLine
        userErrors: [Error!]! }}
    input OrderEditAppliedDiscountInput {{ description: String fixedValue: MoneyInput }}

    input MailingAddressInput {{ address1: String address2: String city: String province: String
        provinceCode: String zip: String countryCode: CountryCode firstName: String
        lastName: String company: String phone: String }}
    input OrderInput {{ id: ID! shippingAddress: MailingAddressInput }}
    input CustomerIdentifierInput {{ emailAddress: String phoneNumber: String }}
    input ShopMoney {{ shopMoney: MoneyInput! }}
    input Property {{ name: String! value: String! }}
    input CreateLine {{ variantId: ID quantity: Int! requiresShipping: Boolean = false
        priceSet: ShopMoney properties: [Property!] = [] }}
    input Associate {{ id: ID }}
    input CreateCustomer {{ toAssociate: Associate }}
    input CreateOptions {{ inventoryBehaviour: Inventory = BYPASS }}
    input OrderCreateOrderInput {{ email: String phone: String currency: String note: String
        financialStatus: String tags: [String!] shippingAddress: MailingAddressInput
        lineItems: [CreateLine!] customer: CreateCustomer }}

    extend type Query {{ nodes(ids: [ID!]!): [Node]! return(id: ID!): Return
        customerByIdentifier(identifier: CustomerIdentifierInput!): Customer
        productVariants(first: Int!, after: String, query: String): ProductVariantPage!
        returnableFulfillments(first: Int!, after: String, orderId: ID!):
            ReturnableFulfillmentPage!
        returnCalculate(input: CalculateReturnInput!): CalculatedReturn }}
    extend type Mutation {{ returnCreate(returnInput: ReturnInput!): Done
        returnProcess(input: ReturnProcessInput!): Done
        orderEditBegin(id: ID!): Staged
        orderEditSetQuantity(id: ID!, lineItemId: ID!, quantity: Int!, restock: Boolean): Staged
        orderEditAddVariant(id: ID!, variantId: ID!, quantity: Int!, allowDuplicates: Boolean):
            Staged
        orderEditAddLineItemDiscount(id: ID!, lineItemId: ID!,
            discount: OrderEditAppliedDiscountInput!): Staged
        orderEditCommit(id: ID!, notifyCustomer: Boolean, staffNote: String): Done
        orderCreate(order: OrderCreateOrderInput!, options: CreateOptions): Done
        orderUpdate(input: OrderInput!): Done
        customerAddressCreate(customerId: ID!, address: MailingAddressInput!,
            setAsDefault: Boolean): Done
        orderInvoiceSend(id: ID!): Done }}
"""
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
    type Phone {{ phoneNumber: String! }}
    type Mailing {{ address1: String address2: String city: String province: String zip: String
        provinceCode: String countryCodeV2: String firstName: String lastName: String
        company: String phone: String }}
    type Customer {{ id: ID! firstName: String lastName: String defaultEmailAddress: Address
        defaultPhoneNumber: Phone defaultAddress: Mailing }}
    type Attribute {{ key: String! value: String }}
    type Status {{ status: String! }}
    type Tracking {{ company: String number: String url: String }}
    type LineItem {{ id: ID! name: String! sku: String quantity: Int!
        refundableQuantity: Int! variant: Id customAttributes: [Attribute!]!
        requiresShipping: Boolean! unfulfilledQuantity: Int! originalTotalSet: Bag!
        discountAllocations: [Discount!]! taxLines: [Tax!]! }}
    type ShippingLine {{ discountedPriceSet: Bag! taxLines: [Tax!]! }}
    type FulfillmentLineItem {{ id: ID! quantity: Int lineItem: Id! }}
    type RefundLineItem {{ quantity: Int! lineItem: LineItem! location: Id }}
    interface Sale {{ quantity: Int totalAmount: Bag! }}
    type ProductSale implements Sale {{ {_SALE} }}
    type GiftCardSale implements Sale {{ {_SALE} }}
    type TipSale implements Sale {{ {_SALE} }}
    interface Agreement {{ sales{_PAGED}: SalePage! }}
    type OrderAgreement implements Agreement {{ sales{_PAGED}: SalePage! }}
    type OrderEditAgreement implements Agreement {{ id: ID! happenedAt: String!
        sales{_PAGED}: SalePage! }}
    type Shop {{ ianaTimezone: String! currencyCode: String! }}
    type ReturnLineItem {{ id: ID! quantity: Int! processedQuantity: Int!
        processableQuantity: Int! returnReasonNote: String! restockingFee: Id fulfillmentLineItem:
        FulfillmentLineItem }}
    type Disposition {{ type: String! quantity: Int! }}
    type ReverseLine {{ id: ID! totalQuantity: Int!
        fulfillmentLineItem: FulfillmentLineItem dispositions: [Disposition!]! }}
    type ReverseFulfillmentOrder implements Node {{ id: ID! lineItems{_PAGED}: ReverseLinePage! }}
    type Return implements Node {{ id: ID! status: String! createdAt: String!
        returnShippingFees: [Fee!]!
        suggestedFinancialOutcome(returnLineItems: [SuggestedOutcomeReturnLineItemInput!]!,
            exchangeLineItems: [Units!]!): Outcome
        exchangeLineItems{_PAGED}: ExchangeLinePage! returnLineItems{_PAGED}: ReturnLineItemPage!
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
        currentTotalPriceSet: Bag! returnStatus: String! tags: [String!]!
        merchantEditableErrors: [String!]! shippingAddress: Mailing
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
        [TransactionInput!] refundMethods: [RefundMethod!] }}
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
    + _CHANGES
    + "".join(
        f"type {name}Page {{ pageInfo: PageInfo! nodes: [{node}!]! }}"
        for name in _CONNECTED.split()
        for node in [name.replace("ReverseOrder", "ReverseFulfillmentOrder")]
    )
)


def cost_of(node):
    """An object costs one, and a connection two more than its page of nodes."""
    if not node.selection_set:
        return 0
    inside = sum(map(cost_of, node.selection_set.selections))
    if not isinstance(node, FieldNode) or node.name.value == "nodes":
        return inside + isinstance(node, FieldNode)
    first = [int(one.value.value) for one in node.arguments or () if one.name.value == "first"]
    return 0 if node.name.value == "pageInfo" else 2 + first[0] * inside if first else 1 + inside


@cache
def real_schema():
    """Shopify's own, if SHOPIFY_SCHEMA names its introspection file."""
    if not os.environ.get("SHOPIFY_SCHEMA"):
        return None
    with gzip.open(os.environ["SHOPIFY_SCHEMA"]) as file:
        return build_client_schema(json.load(file)["data"], assume_valid=True)


@cache
def checked(operation):
    document = parse(operation)
    assert not (errors := validate(SCHEMA, document)), errors
    if real_schema():
        rules = [*specified_rules, NoDeprecatedCustomRule]
        assert not (errors := validate(real_schema(), document, rules)), errors
    return document, cost_of(document.definitions[0])


def require_fit(document, variables):
    if real_schema():
        declared = document.definitions[0].variable_definitions or []
        coerced = get_variable_values(real_schema(), declared, variables)
        assert not isinstance(coerced, list), coerced
