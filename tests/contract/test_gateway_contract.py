"""What every gateway must do. Set-up goes through `done`, so a server's may be async."""

import inspect
from datetime import UTC, datetime
from typing import Any

import pytest

from refund_agent.core.errors import Code, RefundRefused, ToolError
from tests.support.fakes.localstripe import LocalStripe
from tests.support.fakes.razorpay import FakeRazorpay
from tests.support.fakes.sandbox import SandboxServer
from tests.support.fakes.stripe import FakeStripe
from tests.support.gateways import ORDER, WHO, ask
from tests.support.world import open_world

SERVERS = {"stripe": FakeStripe, "razorpay": FakeRazorpay, "localstripe": LocalStripe}
LACKS = {"localstripe": {"keys", "ceiling", "discovery", "disputes", "capture_check"}}


async def done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def needs(server: Any, capability: str) -> None:
    if capability in LACKS.get(server.name, ()):
        pytest.skip(f"{server.name} has no {capability}")


@pytest.fixture(params=["sandbox", *SERVERS])
async def server(request, servers, tmp_path):
    if request.param == "sandbox":
        async with open_world(servers, tmp_path) as world:
            yield SandboxServer(world)
    else:
        async with SERVERS[request.param]() as server:
            yield server


@pytest.fixture
async def paid(server: Any) -> Any:
    return await done(server.add_payment("ORD-1", 10_000, "INR"))


async def test_a_known_payment_is_read_once(server, paid):
    (payment,) = (await server.gateway().payments(WHO, ORDER, [paid, paid])).found
    assert (payment.payment_id, payment.order_id, payment.status) == (paid, "ORD-1", "captured")
    assert (payment.amount_minor, payment.currency, payment.disputed) == (10_000, "INR", False)
    assert abs((datetime.now(UTC) - payment.captured_at).total_seconds()) < 60


async def test_an_authorisation_is_not_a_capture(server):
    held = await done(server.add_payment("ORD-1", 10_000, "INR", status="authorized"))
    (payment,) = (await server.gateway().payments(WHO, ORDER, [held])).found
    assert (payment.status, payment.captured_at) == ("authorized", None)


async def test_an_authorisation_is_not_refunded(server):
    needs(server, "capture_check")
    held = await done(server.add_payment("ORD-1", 10_000, "INR", status="authorized"))
    with pytest.raises(RefundRefused):
        await server.gateway().send_refund(WHO, ask(held))


async def test_a_dispute_shows_on_its_payment_alone(server, paid):
    needs(server, "disputes")
    other = await done(server.add_payment("ORD-1", 10_000, "INR", disputed=True))
    found = (await server.gateway().payments(WHO, ORDER, [paid, other])).found
    assert {p.payment_id: p.disputed for p in found} == {paid: False, other: True}


async def test_a_missing_payment_is_unavailable_and_never_empty(server, paid):
    gateway, missing = server.gateway(), f"{paid}x"
    for read in (gateway.payments(WHO, ORDER, [paid, missing]), gateway.refunds(WHO, missing)):
        with pytest.raises(ToolError, match=missing) as caught:
            await read
        assert caught.value.code == Code.UNAVAILABLE


@pytest.mark.parametrize("recorded", [1, 0])
async def test_unrecorded_payments_of_exactly_this_order_are_found(server, paid, recorded):
    needs(server, "discovery")
    twin = await done(server.add_payment("ORD-1", 10_000, "INR"))
    for other in ("ORD-10", "ord-1", "X-ORD-1"):
        await done(server.add_payment(other, 10_000, "INR"))
    payments = await server.gateway().payments(WHO, ORDER, [paid][:recorded])
    assert sorted(p.payment_id for p in payments.found) == sorted([paid, twin])
    assert payments.searched


async def test_a_refund_is_made_and_listed_under_its_intent(server, paid):
    gateway = server.gateway()
    assert await gateway.refunds(WHO, paid) == []
    refund = await gateway.send_refund(WHO, ask(paid))
    assert (refund.payment_id, refund.amount_minor, refund.currency) == (paid, 2500, "INR")
    assert refund.intent_id == ask(paid).intent_id
    assert refund.counts
    assert await gateway.refunds(WHO, paid) == [refund]
    held = [(r.refund_id, r.payment_id, r.amount, r.intent_id) for r in await done(server.refunds)]
    assert held == [(refund.refund_id, paid, 2500, refund.intent_id)]


async def test_ours_is_found_among_pages_of_staff_refunds(server, paid):
    gateway = server.gateway()
    other = await done(server.add_payment("ORD-1", 10_000, "INR"))
    await done(server.add_refund(other, 100))
    ours = await gateway.send_refund(WHO, ask(paid))
    for _ in range(105):
        await done(server.add_refund(paid, 10))
    refunds = await gateway.refunds(WHO, paid)
    assert len({refund.refund_id for refund in refunds}) == len(refunds) == 106
    assert [refund.refund_id for refund in refunds if refund.intent_id] == [ours.refund_id]


async def test_a_resend_makes_no_second_refund(server, paid):
    needs(server, "keys")
    gateway = server.gateway()
    first = await gateway.send_refund(WHO, ask(paid))
    assert (await gateway.send_refund(WHO, ask(paid))).refund_id == first.refund_id
    assert len(await done(server.refunds)) == 1


async def test_a_known_key_with_another_amount_is_no_refusal(server, paid):
    needs(server, "keys")
    gateway = server.gateway()
    await gateway.send_refund(WHO, ask(paid))
    with pytest.raises(ToolError):
        await gateway.send_refund(WHO, ask(paid, 2600))
    assert len(await done(server.refunds)) == 1


async def test_more_than_is_left_is_refused(server, paid):
    needs(server, "ceiling")
    await done(server.add_refund(paid, 8000))
    with pytest.raises(RefundRefused):
        await server.gateway().send_refund(WHO, ask(paid))
    assert len(await done(server.refunds)) == 1


async def test_a_payment_refunded_in_full_is_still_a_capture(server, paid):
    await done(server.add_refund(paid, 10_000))
    (payment,) = (await server.gateway().payments(WHO, ORDER, [paid])).found
    assert (payment.status, payment.amount_minor) == ("captured", 10_000)


@pytest.mark.parametrize("status", ["processing", "succeeded", "failed"])
async def test_a_later_status_is_seen(server, paid, status):
    gateway = server.gateway()
    refund = await gateway.send_refund(WHO, ask(paid))
    await done(server.set_refund_status(refund.refund_id, status))
    assert [refund.status for refund in await gateway.refunds(WHO, paid)] == [status]


@pytest.mark.parametrize(
    ("currency", "total", "part"), [("JPY", 45_000, 300), ("KWD", 12_000, 4250)]
)
async def test_currencies_without_two_decimals_keep_their_size(server, currency, total, part):
    gateway = server.gateway()
    paid = await done(server.add_payment("ORD-1", total, currency))
    assert (await gateway.payments(WHO, ORDER, [paid])).found[0].amount_minor == total
    assert (await gateway.send_refund(WHO, ask(paid, part, currency))).amount_minor == part
    assert [refund.amount for refund in await done(server.refunds)] == [part]
