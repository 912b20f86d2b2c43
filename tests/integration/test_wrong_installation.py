"""A command acts on the installation that is meant, or on none."""

from urllib.parse import urlsplit

import asyncpg

from tests.support.own_stack import new_machine
from tests.support.world import new_database


async def test_pause_below_the_env_file_pauses_the_real_ledger_and_names_it(world):
    url = urlsplit(world.settings.database_url.get_secret_value())
    with new_machine() as machine:
        (below := machine.folder / "exports").mkdir()
        lost = await machine.cli("pause", cwd=below)
        assert (lost.returncode, lost.stdout, machine.home.exists()) == (2, "", False)
        assert "no ledger" in lost.stderr and "refund-agent up" in lost.stderr

        machine.write_env(
            database_url=url.geturl(), temporal_address=world.settings.temporal_address
        )
        done = await machine.cli("pause", cwd=below)
        assert f"Paused the ledger at 127.0.0.1:{url.port}{url.path}" in done.stdout
        assert url.password not in done.stdout + done.stderr
        assert (await world.desk.workload())[0] and not machine.home.exists()


async def test_a_staff_command_does_not_set_up_an_empty_database(world, servers):
    empty = await new_database(servers)
    refused = await world.cli("pause", DATABASE_URL=empty)
    assert (refused.returncode, "holds no ledger" in refused.stderr) == (2, True)
    db = await asyncpg.connect(empty)
    assert not await db.fetchval("select to_regnamespace('ledger')")
    await db.close()

    await world.cli_json("up", "--no-worker", DATABASE_URL=empty)
    assert (await world.cli_json("pause", DATABASE_URL=empty))["paused"]
