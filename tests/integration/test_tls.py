"""Postgres and Temporal behind TLS, as hosted ones are."""

import asyncio
import shutil
import ssl
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from refund_agent.ledger.database import Database, DatabaseDown
from tests.support.certificates import make_certificates

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


async def tls_front(world, port, certificate, key, *, postgres):
    """A port that takes only TLS, and passes what it is sent on to `port`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        with suppress(OSError):
            if postgres:  # a client asks first, in the clear
                await reader.readexactly(8)
                writer.write(b"S")
                await writer.start_tls(context)
            back_reader, back_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=None if postgres else context)
    world.exits.callback(server.close)
    return server.sockets[0].getsockname()[1]


async def test_a_command_reaches_both_servers_over_tls_and_checks_their_certificates(world):
    authority, *identity = make_certificates(world.folder)
    (world.folder / "other").mkdir()
    stranger, *_ = make_certificates(world.folder / "other")
    url = world.settings.database_url.get_secret_value().split("?")[0]
    front = await tls_front(world, urlsplit(url).port, *identity, postgres=True)
    url = url.replace(f":{urlsplit(url).port}/", f":{front}/") + "?sslmode=verify-full&sslrootcert="
    port = int(world.settings.temporal_address.split(":")[1])
    hosted = {
        "DATABASE_URL": f"{url}{authority}",
        "TEMPORAL_ADDRESS": f"127.0.0.1:{await tls_front(world, port, *identity, postgres=False)}",
        "TEMPORAL_API_KEY": "a-secret-key",
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(authority),
    }
    await world.add_order("1", "500.00")
    await world.start_worker()
    start = ("start", "Order 1 was charged twice.", "--customer", "cus_1")
    assert (await world.cli_json(*start, **hosted))["action_taken"] == "refund_issued"

    for name, value, named in (
        ("DATABASE_URL", f"{url}{stranger}", "Postgres cannot be reached"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(stranger), "Temporal cannot be reached"),
    ):
        refused = await world.cli(*start, **hosted | {name: value})
        assert named in refused.stderr and "a-secret-key" not in refused.stderr


async def test_the_systems_authorities_check_the_certificate_and_the_name(world, monkeypatch):
    authority, *identity = make_certificates(world.folder)
    direct = world.settings.database_url.get_secret_value().split("?")[0]
    port = urlsplit(direct).port
    front = await tls_front(world, port, *identity, postgres=True)
    url = direct.replace(f":{port}/", f":{front}/") + "?sslrootcert=system"
    (world.folder / "other").mkdir()

    monkeypatch.setenv("SSL_CERT_FILE", str(make_certificates(world.folder / "other")[0]))
    with pytest.raises(DatabaseDown, match="certificate verify failed"):
        await Database.connect(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    await (await Database.connect(url)).aclose()
    with pytest.raises(DatabaseDown, match="mismatch"):  # the same address by another name
        await Database.connect(url.replace("127.0.0.1", "127.1"))
    with pytest.raises(DatabaseDown, match="rejected SSL"):
        await Database.connect(f"{direct}?sslrootcert=system")
