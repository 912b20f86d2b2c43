"""How tickets reach the agent, as the settings for each way."""

from collections.abc import Callable
from email.utils import parseaddr
from urllib.parse import quote

from refund_agent.core.errors import BadInput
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
    address = parseaddr(_required(asker, "The support address"))[1]
    user = _required(asker, "The mailbox's user", default=address)
    password = _required(asker, "Its app password", is_secret=True)
    variables = {"MAIL_FROM": f"{shop_name} <{address}>" if shop_name else address}
    for protocol in ("imap", "smtp"):
        server = _required(asker, f"Its {protocol.upper()} server, such as {protocol}.gmail.com")
        scheme, _, host = server.rpartition("://")
        scheme = scheme or (protocol if host.endswith((":143", ":587")) else f"{protocol}s")
        url = f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{host}"
        variables[f"MAIL_{protocol.upper()}_URL"] = url
    return variables


def _zendesk(asker: Asker, shop_name: str | None) -> Variables:
    return {
        "ZENDESK_SUBDOMAIN": _required(asker, "The Zendesk subdomain"),
        "ZENDESK_CLIENT_ID": _required(asker, "Its OAuth client's id"),
        "ZENDESK_CLIENT_SECRET": _required(asker, "The client's secret", is_secret=True),
    }


def _api(asker: Asker, shop_name: str | None) -> Variables:
    """Every shop gets the API's token."""
    return {}


def _required(asker: Asker, question: str, default: str = "", *, is_secret: bool = False) -> str:
    while not (answer := asker.ask(question, str, default=default, is_secret=is_secret)):
        pass
    return answer


_CHANNELS = {"mail": _mail, "zendesk": _zendesk, "api": _api}
