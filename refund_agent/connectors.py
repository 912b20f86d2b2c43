"""Every shop and helpdesk that can be connected, by name, each with the class of its settings.

The classes are named as text, and imported only when settings are read.
"""

# What REFUND_AGENT_GATEWAY can name. Each name is stored with every refund, so it never changes.
GATEWAYS: dict[str, str] = {
    "sandbox": "refund_agent.backends.sandbox:SandboxSettings",
    "stripe": "refund_agent.backends.stripe:StripeSettings",
    "razorpay": "refund_agent.backends.razorpay:RazorpaySettings",
    "shopify": "refund_agent.backends.shopify:ShopifySettings",
}
# A source of orders moves no money, and is paired with whichever gateway is chosen.
ORDER_SOURCES: dict[str, str] = {"endpoint": "refund_agent.backends.endpoint:EndpointSettings"}
SHOPS = GATEWAYS | ORDER_SOURCES

HELPDESKS: dict[str, str] = {
    "zendesk": "refund_agent.helpdesks.zendesk:ZendeskSettings",
    "mail": "refund_agent.helpdesks.mail:MailSettings",
}
