"""Migrations, and the kinds of Postgres that people deploy on."""

import asyncio
import os
import shutil
import socket
import subprocess
from urllib.parse import urlsplit

import pytest

from refund_agent.core.errors import SetupError
from refund_agent.ledger import Ledger, schema
from refund_agent.ledger.database import Database
from tests.support.world import eventually, new_database

PGBOUNCER = shutil.which("pgbouncer", path=os.environ["PATH"] + ":/usr/sbin")


async def test_processes_that_start_together_migrate_once(servers):
    url = await new_database(servers)
    databases = [await Database.connect(url) for _ in range(6)]
    ledgers = await asyncio.gather(*map(Ledger.open, databases))
    await asyncio.gather(*(database.aclose() for database in databases))

    assert len({ledger.installation for ledger in ledgers}) == 1


async def test_an_older_worker_refuses_a_newer_schema(world):
    await world.sql("insert into ledger.migrations (version) values (999)")
    with pytest.raises(SetupError, match="Upgrade refund-agent"):
        await world.start_worker()


async def test_a_migration_that_fails_leaves_nothing_behind(world, monkeypatch):
    (world.folder / "998.sql").write_text("create table ledger.half (n int); select nonsense;")
    monkeypatch.setitem(schema.MIGRATIONS, 998, world.folder / "998.sql")
    with pytest.raises(SetupError):
        await Ledger.open(world.desk.ledger.database)

    assert await world.sql("select where to_regclass('ledger.half') is null")


@pytest.mark.skipif(not PGBOUNCER and "CI" not in os.environ, reason="needs pgbouncer")
async def test_two_processes_share_one_connection_through_pgbouncer(world):
    direct = urlsplit(world.settings.database_url.get_secret_value())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f"host=127.0.0.1 port={direct.port} user={direct.username} password={direct.password}"
    lines = ["[databases]", f"shop = {server} dbname={direct.path[1:]}", "[pgbouncer]"]
    lines += [
        "listen_addr = 127.0.0.1",
        f"listen_port = {port}",
        "unix_socket_dir =",
        "auth_type = any",
    ]
    lines += ["pool_mode = transaction", "default_pool_size = 1"]
    version = subprocess.check_output([PGBOUNCER, "--version"], text=True).split()[1]
    if tuple(map(int, version.split(".")[:2])) >= (1, 21):  # earlier ones keep no statements
        lines.append("max_prepared_statements = 0")
    (config := world.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
    as_user = ["-u", "nobody"] * (os.geteuid() == 0)
    world.processes.append(subprocess.Popen([PGBOUNCER, "-q", *as_user, config]))

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await eventually(listening)
    await world.add_order("1", "2000.00")
    world.set(database_url=f"postgresql://anyone@127.0.0.1:{port}/shop")
    await world.start_worker()
    run = await world.cli_json("start", "Order 1 was charged twice.", "--customer", "cus_1")
    await world.cli_json("approve", run["run_id"], "--approver", "asha", "--yes")
    await world.finished(run["run_id"])

    assert [one["status"] for one in await world.cli_json("list")] == ["completed"]
    assert await world.refunded("1") == ["2000.00"]
    await world.services.ledger.database.prove_writable()
    await world.stop_worker()
