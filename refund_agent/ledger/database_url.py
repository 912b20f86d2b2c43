"""Converts a hosting provider's DATABASE_URL, which is written for libpq, for asyncpg.

asyncpg passes any unknown parameter on to the server, where a pooler may silently drop it. So every
security parameter is either honoured or refused here. No error quotes a value, as it may be secret.
"""

import os
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from refund_agent.core.errors import BadInput

CONNECT_SECONDS = 5
LONGEST_CONNECT_SECONDS = 30
_VARIABLES = {
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcrldir": "PGSSLCRLDIR",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
}
_TLS_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": _TLS_VERSIONS,
    "ssl_max_protocol_version": _TLS_VERSIONS,
    "target_session_attrs": (
        "any", "read-write", "read-only", "primary", "standby", "prefer-standby",
    ),
}  # fmt: skip
# asyncpg does not support these parameters. The values listed are accepted, because they ask for no
# more than asyncpg does anyway.
_UNSUPPORTED = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "requiressl": ("0",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
    "hostaddr": (),
}
_IGNORED_TUNING = (
    "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout",
    "sslcompression", "load_balance_hosts", "fallback_application_name",
)  # fmt: skip
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


class Target(NamedTuple):
    dsn: str
    timeout_seconds: int


def read_database_url(url: str) -> Target:
    """Raises `BadInput` for a bad parameter, and `ValueError` for a malformed URL."""
    server, _, query = url.partition("?")
    given = {name: os.environ[key] for name, key in _VARIABLES.items() if os.environ.get(key)}
    given |= parse_qsl(query, strict_parsing=True)
    if given.get("ssl") == "true":  # JDBC's spelling, which libpq takes too
        del given["ssl"]
        if given.get("sslmode") not in ("verify-ca", "verify-full"):
            given["sslmode"] = "require"
    if given.get("sslrootcert") == "system":
        # Anyone can get a certificate from a public authority, so the host name must be checked.
        if given.setdefault("sslmode", "verify-full") != "verify-full":
            raise BadInput("In DATABASE_URL, sslrootcert=system needs sslmode=verify-full.")
        given["sslrootcert"] = _system_authorities()
    _check(given)
    if "," in server.rpartition("@")[2] + given.get("host", ""):
        # After a failover the first host may still answer, as a standby.
        given.setdefault("target_session_attrs", "read-write")
    timeout_seconds = _seconds(given.pop("connect_timeout", str(CONNECT_SECONDS)))
    kept = {
        name: value
        for name, value in given.items()
        if name not in (*_UNSUPPORTED, *_IGNORED_TUNING)
    }
    return Target(f"{server}?{urlencode(kept)}", timeout_seconds)


def _check(given: dict[str, str]) -> None:
    for name, value in given.items():
        where = f"{name} in DATABASE_URL" + (
            f" or {_VARIABLES[name]}" if name in _VARIABLES else ""
        )
        if name in _CHOICES and value not in _CHOICES[name]:
            raise BadInput(f"{where} must be one of {', '.join(_CHOICES[name])}.")
        if name in _UNSUPPORTED and value not in _UNSUPPORTED[name]:
            raise BadInput(
                f"{where} asks for what the Postgres driver cannot do. Remove it. To be sure of "
                "the server, use sslmode=verify-full, with sslrootcert=system or your provider's "
                "certificate file."
            )
        is_used = name in _FILES and given.get("sslmode") != "disable"
        if is_used and not os.access(value, os.R_OK):
            raise BadInput(f"{where} names a file that cannot be read. Give its full path.")


def _seconds(text: str) -> int:
    if not text.removeprefix("-").isdecimal():
        raise BadInput("connect_timeout in DATABASE_URL must be a whole number of seconds.")
    # To libpq, zero or less means no timeout.
    return int(text) if 0 < int(text) < LONGEST_CONNECT_SECONDS else LONGEST_CONNECT_SECONDS


def _system_authorities() -> str:
    """The path of the system's CA bundle.

    If it were given a TLS context rather than a file, asyncpg would ignore every other TLS
    parameter.
    """
    paths = ssl.get_default_verify_paths()
    bundle = paths.cafile or (paths.capath and f"{paths.capath}/ca-certificates.crt")
    if not (bundle and Path(bundle).is_file()):
        raise BadInput(
            "DATABASE_URL has sslrootcert=system, and this system has no file of certificate "
            "authorities. Name such a file in SSL_CERT_FILE, or your provider's in sslrootcert."
        )
    return bundle
