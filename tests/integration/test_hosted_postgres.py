"""A Postgres that someone else runs: its URL, its failovers and its disk."""

import asyncio
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.ledger import Ledger
from refund_agent.ledger import database as module
from refund_agent.ledger.database import Database, DatabaseDown
from refund_agent.ledger.database_url import read_database_url
from tests.support.browser import in_process
from tests.support.world import execute

WRITE = "update ledger.installation set paused = false"


def url_of(settings):
    return settings.database_url.get_secret_value().split("?")[0]


async def connect(world, url=None):
    database = await Database.connect(url or url_of(world.settings))
    world.exits.push_async_callback(database.aclose)
    return database


async def write(database):
    async with database.transaction() as db:
        return await db.execute(WRITE)


@pytest.fixture
def read_only(world, servers):
    """Only for new connections. The others stay as they were, as if to another server."""
    name = urlsplit(url_of(world.settings)).path[1:]
    return lambda on: execute(
        servers, f"alter database {name} set default_transaction_read_only = {on}"
    )


async def health(api):
    answer = await api.get("/healthz")
    return answer.status_code, answer.json()["postgres"]


async def test_health_is_503_while_postgres_is_read_only(world, read_only):
    await read_only(True)
    world.desk.ledger = Ledger(await connect(world), world.desk.ledger.installation)
    api = await in_process(world)

    assert await health(api) == (503, False)
    await read_only(False)
    assert await health(api) == (200, True)


@pytest.mark.parametrize("code", ["disk_full", "internal_error"])  # the second is a quota's
async def test_health_is_503_when_postgres_can_make_no_file(world, monkeypatch, code):
    api = await in_process(world)
    monkeypatch.setattr(module, "WRITE_CHECK_SECONDS", 3600)
    assert await health(api) == (200, True)
    await execute(
        world.settings,
        f"""create function no_space() returns event_trigger language plpgsql
        as $$ begin raise 'No space left on device' using errcode = '{code}'; end $$""",
        "create event trigger no_space on ddl_command_start execute function no_space()",
    )

    assert await health(api) == (200, True), "a fresh proof is not made again"
    with pytest.raises(DatabaseDown, match=r"takes no writes.*disk"):
        await world.sql("do $$ begin raise disk_full; end $$")
    assert await health(api) == (503, False)


async def test_a_user_who_may_make_no_temporary_table_is_healthy(world):
    name = urlsplit(url := url_of(world.settings)).path[1:]
    await world.sql(f"revoke temporary on database {name} from public")
    database = await connect(world, f"{url}?options=-c%20role%3Dpg_write_all_data")

    await database.prove_writable()
    async with database.reading() as db:
        assert await db.fetchval("select current_user") == "pg_write_all_data"


async def test_one_refused_write_replaces_every_connection_to_the_old_primary(world, read_only):
    await read_only(True)
    database = await connect(world)
    async with AsyncExitStack() as together:
        for _ in range(3):
            await together.enter_async_context(database.reading())
    await read_only(False)

    with pytest.raises(DatabaseDown, match="names the primary"):
        await write(database)
    assert await asyncio.gather(*(write(database) for _ in range(3))) == ["UPDATE 1"] * 3


async def test_of_two_hosts_the_one_that_takes_writes_is_used(world):
    direct = urlsplit(url := url_of(world.settings))

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def standby(reader, writer):
        greeting = await reader.readexactly(int.from_bytes(await reader.readexactly(4)) - 4)
        greeting = greeting[:-1] + b"default_transaction_read_only\0on\0\0"
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", direct.port)
        back_writer.write((len(greeting) + 4).to_bytes(4) + greeting)
        await asyncio.gather(pipe(reader, back_writer), pipe(back_reader, writer))

    server = await asyncio.start_server(standby, "127.0.0.1", 0)
    world.exits.callback(server.close)
    both = url.replace("@", f"@127.0.0.1:{server.sockets[0].getsockname()[1]},")

    assert await write(await connect(world, f"{both}?sslmode=disable")) == "UPDATE 1"


async def test_a_providers_url_connects_and_an_unknown_parameter_is_named(world):
    url = url_of(world.settings)
    query = "channel_binding=prefer&gssencmode=disable&connect_timeout=10&keepalives_idle=30"
    database = await connect(world, f"{url}?{query}&sslsni=1&application_name=a%20shop%2B")

    async with database.reading() as db:
        assert await db.fetchval("show application_name") == "a shop+"
    with pytest.raises(BadInput, match=r"pool_timeout.*Remove"):
        await Database.connect(f"{url}?pool_timeout=5")
    with pytest.raises(DatabaseDown, match="rejected SSL"):
        await Database.connect(f"{url}?ssl=true")


@pytest.mark.parametrize(("given", "seconds"), [("", 5), ("12", 12), ("0", 30), ("600", 30)])
def test_connect_timeout_is_kept_within_bounds(given, seconds):
    target = read_database_url(f"postgresql:///shop?connect_timeout={given}")
    assert target == ("postgresql:///shop?", seconds)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("sslmode=require&channel_binding=require", "channel_binding .* sslmode=verify-full"),
        ("gssencmode=require", "gssencmode"),
        ("require_auth=hush", "require_auth"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("sslrootcert=/hush.pem&sslmode=verify-full", "sslrootcert .* cannot be read"),
        ("sslmode=hush", "sslmode .* one of"),
        ("connect_timeout=hush", "connect_timeout"),
        ("hush", "must look like"),
    ],
)
async def test_a_parameter_that_cannot_be_honoured_is_named_and_no_value_is(query, named):
    with pytest.raises(BadInput, match=named) as caught:
        await Database.connect(f"postgresql://me:hush@%2Fnowhere/shop?{query}")
    assert "hush" not in str(caught.value)


def test_libpqs_variables_are_not_passed_over(monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(BadInput, match="PGCHANNELBINDING"):
        read_database_url("postgresql:///shop")
