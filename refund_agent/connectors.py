"""Every shop and helpdesk that can be connected, by name, each with the class of its settings.

The classes are named as text, and imported only when settings are read.
"""

SHOPS: dict[str, str] = {}

HELPDESKS: dict[str, str] = {
    "zendesk": "refund_agent.helpdesks.zendesk:ZendeskSettings",
}
