"""How tickets reach the agent, as the settings for each way."""

from collections.abc import Callable
from email.utils import parseaddr
from urllib.parse import quote

from refund_agent.core.errors import BadInput
from refund_agent.helpdesks.mail import PLAIN_ADDRESS
from refund_agent.settings import read_settings
from refund_ops.setting_up.answers import Asker

Variables = dict[str, str]


def channel_settings(asker: Asker, shop_name: str | None) -> Variables:
    """Raises `BadInput`."""
    question = f"How tickets come ({', '.join(_CHANNELS)})"
    variables = (asker.ask(question, _channel, default="api") or _api)(asker, shop_name)
    try:
        read_settings(variables)
    except BadInput as error:
        raise BadInput(f"{error} Nothing was written.") from None
    return variables


def _channel(name: str) -> Callable[[Asker, str | None], Variables]:
    if name.lower() not in _CHANNELS:
        raise ValueError(f"choose from {', '.join(_CHANNELS)}")
    return _CHANNELS[name.lower()]


def _mail(asker: Asker, shop_name: str | None) -> Variables:
    address = asker.require("The support address", _address)
    user = asker.require("The mailbox's user", str, default=address)
    password = asker.require("Its app password", str, is_secret=True)
    name = "".join(filter(str.isprintable, " ".join((shop_name or "").split())))
    variables = {"MAIL_FROM": f"{name} <{address}>" if name else address}
    for protocol in ("imap", "smtp"):
        server = asker.require(f"Its {protocol.upper()} server, such as {protocol}.gmail.com", str)
        scheme, _, host = server.rpartition("://")
        scheme = scheme or (protocol if host.endswith((":143", ":587")) else f"{protocol}s")
        url = f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{host}"
        variables[f"MAIL_{protocol.upper()}_URL"] = url
    return variables


def _address(text: str) -> str:
    if not PLAIN_ADDRESS.fullmatch(address := parseaddr(text)[1]):
        raise ValueError("give it as help@example.com")
    return address


def _zendesk(asker: Asker, shop_name: str | None) -> Variables:
    return {
        "ZENDESK_SUBDOMAIN": asker.require("The Zendesk subdomain", str.strip),
        "ZENDESK_CLIENT_ID": asker.require("Its OAuth client's id", str.strip),
        "ZENDESK_CLIENT_SECRET": asker.require("The client's secret", str.strip, is_secret=True),
    }


def _api(asker: Asker, shop_name: str | None) -> Variables:
    """Every shop gets the API's token."""
    return {}


_CHANNELS = {"mail": _mail, "zendesk": _zendesk, "api": _api}
