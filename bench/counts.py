"""What one ticket asks of the model, the gateway and Postgres."""

from unittest.mock import patch

from asyncpg import Connection

from bench.rig import rig, run_job
from tests.support.fakes.stripe import FakeStripe


async def usual_counts(servers):
    async with rig(servers) as world:
        await run_job(world, "usual")
        model = world.model
        return {"usual_model_calls": len(model.requests), "usual_input_chars": model.characters}


async def refund_counts(servers):
    """The worker runs in this process, so that its statements can be counted with the starter's."""
    statements = []

    def counted(name):
        async def method(db, query, *args, **options):
            statements.append(query)
            return await real(db, query, *args, **options)

        real = getattr(Connection, name)
        return method

    async def refund(order_id):
        run_id = await world.start(f"I was charged twice for {order_id}")
        result = await (await world.handle(run_id)).result()
        assert (result["status"], result["action_taken"]) == ("completed", "refund_issued"), result

    async with rig(servers) as world:
        stripe = await world.use_gateway(FakeStripe())
        for order_id in ("warm", "counted"):
            await world.add_order(order_id, "300.00")
        await refund("warm")
        model_calls, requests = len(world.model.requests), len(stripe.requests)
        methods = ("execute", "executemany", "fetch", "fetchrow", "fetchval")
        with patch.multiple(Connection, **{name: counted(name) for name in methods}):
            await refund("counted")
        return {
            "refund_model_calls": len(world.model.requests) - model_calls,
            "refund_gateway_requests": len(stripe.requests) - requests,
            "refund_statements": len(statements),
        }
