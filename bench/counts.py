"""What one ticket asks of the model, the gateway and Postgres."""

from unittest.mock import patch

from asyncpg import Connection

from bench.rig import rig, run_job
from tests.support import boutique
from tests.support.fakes.claude import calls, picks
from tests.support.fakes.stripe import FakeStripe


async def usual_counts(servers):
    async with rig(servers) as world:
        await run_job(world, "usual")
        model = world.model
        return {
            "usual_model_calls": len(model.requests),
            "usual_input_chars": model.characters,
            "usual_cached_share": model.cached_characters / model.characters,
        }


async def exchange_counts(servers):
    """From the ticket, through the customer's yes, to the letter."""
    async with rig(servers) as world:
        await boutique.add_order(world)
        model = await world.use_model(calls(boutique.send_back(L1="L"), picks()))
        offered = await world.run("Can I have the shirt of order 1 in a larger size?")
        assert '"L"' in str(model.requests[0]["messages"]), "the model was not shown that size"
        run = await boutique.answer(world, offered)
        assert (run["status"], len(run["changes"])) == ("completed", 1), run["detail"]
        return {"exchange_deciding_calls": len(model.requests)}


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
