"""Backing up, restoring and searching the whole of a test's database."""

import asyncio
import subprocess

from refund_ops.desk import open_desk
from refund_ops.stack.programs import OsUser, find_postgres
from tests.support.world import eventually, new_database


async def postgres_tool(world, name, *args):
    program = find_postgres(world.settings.cache, OsUser.for_data(world.folder), None) / name
    await asyncio.to_thread(subprocess.run, [program, *args], check=True)


async def back_up(world):
    file, url = world.folder / "ledger.dump", world.settings.database_url.get_secret_value()
    await postgres_tool(world, "pg_dump", "--format=custom", f"--file={file}", url)
    return file


async def restore(world, servers, file, run_ids=(), start=True):
    """Into a new database, once Temporal lists these runs."""
    await world.stop_worker()
    client, query = await world.desk.client(), f"TaskQueue = '{world.settings.task_queue}'"

    async def all_are_listed():
        return set(run_ids) <= {one.id async for one in client.list_workflows(query)}

    await eventually(all_are_listed)
    url = await new_database(servers)
    await postgres_tool(world, "pg_restore", f"--dbname={url}", file)
    world.set(database_url=url)
    world.desk = await world.exits.enter_async_context(open_desk(world.settings))
    if start:
        await world.start_worker()


async def tables_with(world, words):
    """Every table of the database in which these words stand, in any case."""
    tables = await world.sql(
        """select schemaname || '.' || tablename from pg_tables
        where schemaname not in ('pg_catalog', 'information_schema')"""
    )
    query = "select from {} as one where one::text ilike '%' || $1 || '%'"
    return [table for (table,) in tables if await world.sql(query.format(table), words)]
