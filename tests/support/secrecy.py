"""Keys, and what Temporal holds of a run."""

from refund_agent.core.history_keys import new_key as new_key


def temporal_files(servers):
    """Its database, write-ahead log and log, as they are on disk."""
    return b"".join(
        file.read_bytes()
        for file in servers.home.rglob("temporal*")
        if file.is_file() and file.suffix != ".lock"
    )


async def history_bytes(world, run_id):
    history = await (await world.handle(run_id)).fetch_history()
    return b"".join(event.SerializeToString() for event in history.events)
