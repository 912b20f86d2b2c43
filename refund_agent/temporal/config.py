"""Reads the namespace, API key and TLS options from Temporal's variables and `temporal.toml`."""

import os
from typing import Any

from temporalio.envconfig import ClientConfig

from refund_agent.core.errors import BadInput

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def connect_options(address: str | None) -> dict[str, Any]:
    """The options for connecting to the Temporal server at `address`.

    The file's default profile is often for Temporal Cloud, whose API key must not be sent to a
    server on this machine. A profile that TEMPORAL_PROFILE names is always used.
    """
    file_is_for_another_server = (
        not os.environ.get("TEMPORAL_PROFILE")
        and server_name(address).startswith("localhost:")
        and server_name(address_in_file() or address) != server_name(address)
    )
    return _load(disable_file=file_is_for_another_server) | {"target_host": address}


def namespace(address: str | None = None) -> str:
    return str(connect_options(address).get("namespace", "default"))


def address_in_file() -> str | None:
    variables = {name: value for name, value in os.environ.items() if name != "TEMPORAL_ADDRESS"}
    return _load(override_env_vars=variables).get("target_host")


def server_name(address: str | None) -> str:
    """The address as `host:port`, with every loopback host spelt `localhost`."""
    host, _, port = (address or "").lower().rpartition(":")
    return f"{'localhost' if host in _LOOPBACK else host}:{port}"


def _load(**options: Any) -> dict[str, Any]:
    try:
        return dict(ClientConfig.load_client_connect_config(**options))
    except (RuntimeError, ValueError, OSError):  # the error's text can quote an API key
        raise BadInput(
            "Temporal's configuration cannot be read. Check that temporal.toml is valid, that it "
            "has the profile that TEMPORAL_PROFILE names, and that its TLS files exist."
        ) from None
