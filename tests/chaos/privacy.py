"""Whether the tickets' words stayed out of Temporal, and go from the ledger as they age."""

from tests.support.secrecy import temporal_files

RETAIN_DAYS = 400
WORDS = (b"charged twice", b"broken lamp", b"do not refund", b"@example.com")
# The reconciler may change a leg while retention runs, but it writes an audit row when it does.
# `moves` counts those rows, so a leg that changed with no new row is blamed on retention.
MONEY = """select intent_id, payment_id, amount_minor, state, refund_id, coalesce(moves, 0) as moves
    from ledger.intents left join (
        select detail::json ->> 'intent_id' as intent_id, count(*) as moves from ledger.audit
        where starts_with(event, 'refund_') group by 1) as audited using (intent_id)"""
TEXTS = """select run_id, ticket = '[erased]' as erased,
        closed_at < now() - interval '1 year' as old,
        exists (select from ledger.cases where run_id = runs.run_id and handled_at is null) as kept
    from ledger.runs"""


async def violations(storm):
    """It ages a tenth of the runs and erases them, so it comes after every other check."""
    world, stored = storm.world, temporal_files(storm.stack.servers())
    found = [f"Temporal's files hold {words}" for words in WORDS if words in stored]
    await world.sql(
        f"""update ledger.runs set closed_at = closed_at - interval '{RETAIN_DAYS + 1} days'
        where hashtext(run_id) % 10 = 0"""
    )
    money, queue = await world.sql(MONEY), world.settings.task_queue
    client = await world.desk.client()
    storm.erased = await client.execute_workflow("EraseOldText", id=queue, task_queue=queue)
    after = {leg["intent_id"]: leg for leg in await world.sql(MONEY)}
    for leg in money:
        now = after.get(leg["intent_id"])
        if not now or (now != leg and now["moves"] <= leg["moves"]):
            found.append(f"retention changed the money record: {leg} became {now}")
    for run in await world.sql(TEXTS):
        if run["erased"] and (run["kept"] or not run["old"]):
            found.append(f"{run['run_id']} was erased too soon")
    return found
