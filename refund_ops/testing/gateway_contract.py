"""The contract tests that every gateway must pass.

Subclass `GatewayContract` as `Test…`, with a `server` fixture. docs/reference/gateways.md lists the
server's methods, which may be plain or async.
"""

import inspect
from datetime import UTC, datetime
from typing import Any

import pytest
import pytest_asyncio

from refund_agent.core.errors import Code, RefundRefused, ToolError
from refund_agent.core.grants import intent_id_of
from refund_agent.core.shop import Order, Principal, RefundRequest

WHO = Principal(customer_id="cus_1")
ORDER = Order(
    order_id="ORD-1",
    customer_id="cus_1",
    status="paid",
    total_minor=10_000,
    currency="INR",
    placed_at=datetime(2026, 1, 1, tzinfo=UTC),
)


def ask(
    payment_id: str, amount_minor: int = 2500, currency: str = "INR", call: int = 1
) -> RefundRequest:
    return RefundRequest(
        intent_id=intent_id_of("shop", "run_1", f"call_{call}"),
        payment_id=payment_id,
        amount_minor=amount_minor,
        currency=currency,
        reason="duplicate",
    )


async def awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _skip_unless_supported(server: Any, capability: str) -> None:
    if capability in getattr(server, "lacks", ()):
        pytest.skip(f"this gateway has no {capability}")


@pytest.mark.asyncio
class GatewayContract:
    @pytest_asyncio.fixture
    async def paid(self, server: Any) -> Any:
        return await awaited(server.add_payment("ORD-1", 10_000, "INR"))

    async def test_a_known_payment_is_read_once(self, server: Any, paid: str) -> None:
        (payment,) = (await server.gateway().payments(WHO, ORDER, [paid, paid])).found
        assert (payment.payment_id, payment.order_id, payment.status) == (paid, "ORD-1", "captured")
        assert (payment.amount_minor, payment.currency, payment.disputed) == (10_000, "INR", False)
        assert abs((datetime.now(UTC) - payment.captured_at).total_seconds()) < 60

    async def test_an_authorisation_is_not_a_capture(self, server: Any) -> None:
        held = await awaited(server.add_payment("ORD-1", 10_000, "INR", status="authorized"))
        (payment,) = (await server.gateway().payments(WHO, ORDER, [held])).found
        assert (payment.status, payment.captured_at) == ("authorized", None)

    async def test_an_authorisation_is_not_refunded(self, server: Any) -> None:
        _skip_unless_supported(server, "capture_check")
        held = await awaited(server.add_payment("ORD-1", 10_000, "INR", status="authorized"))
        with pytest.raises(RefundRefused):
            await server.gateway().send_refund(WHO, ask(held))

    async def test_a_dispute_shows_on_its_payment_alone(self, server: Any, paid: str) -> None:
        _skip_unless_supported(server, "disputes")
        other = await awaited(server.add_payment("ORD-1", 10_000, "INR", disputed=True))
        found = (await server.gateway().payments(WHO, ORDER, [paid, other])).found
        assert {p.payment_id: p.disputed for p in found} == {paid: False, other: True}

    async def test_a_missing_payment_is_unavailable_and_never_empty(
        self, server: Any, paid: str
    ) -> None:
        gateway, missing = server.gateway(), f"{paid}x"
        for read in (gateway.payments(WHO, ORDER, [paid, missing]), gateway.refunds(WHO, missing)):
            with pytest.raises(ToolError, match=missing) as caught:
                await read
            assert caught.value.code == Code.UNAVAILABLE

    @pytest.mark.parametrize("recorded", [1, 0])
    async def test_unrecorded_payments_of_exactly_this_order_are_found(
        self, server: Any, paid: str, recorded: int
    ) -> None:
        _skip_unless_supported(server, "discovery")
        twin = await awaited(server.add_payment("ORD-1", 10_000, "INR"))
        for other in ("ORD-10", "ord-1", "X-ORD-1"):
            await awaited(server.add_payment(other, 10_000, "INR"))
        payments = await server.gateway().payments(WHO, ORDER, [paid][:recorded])
        assert sorted(p.payment_id for p in payments.found) == sorted([paid, twin])
        assert payments.searched

    async def test_a_refund_is_made_and_listed_under_its_intent(
        self, server: Any, paid: str
    ) -> None:
        gateway = server.gateway()
        assert await gateway.refunds(WHO, paid) == []
        refund = await gateway.send_refund(WHO, ask(paid))
        assert (refund.payment_id, refund.amount_minor, refund.currency) == (paid, 2500, "INR")
        assert refund.intent_id == ask(paid).intent_id
        assert refund.counts
        assert await gateway.refunds(WHO, paid) == [refund]
        held = [
            (r.refund_id, r.payment_id, r.amount, r.intent_id)
            for r in await awaited(server.refunds)
        ]
        assert held == [(refund.refund_id, paid, 2500, refund.intent_id)]

    async def test_ours_is_found_among_pages_of_staff_refunds(self, server: Any, paid: str) -> None:
        gateway = server.gateway()
        other = await awaited(server.add_payment("ORD-1", 10_000, "INR"))
        await awaited(server.add_refund(other, 100))
        ours = await gateway.send_refund(WHO, ask(paid))
        for _ in range(105):
            await awaited(server.add_refund(paid, 10))
        refunds = await gateway.refunds(WHO, paid)
        assert len({refund.refund_id for refund in refunds}) == len(refunds) == 106
        assert [refund.refund_id for refund in refunds if refund.intent_id] == [ours.refund_id]

    async def test_a_resend_makes_no_second_refund(self, server: Any, paid: str) -> None:
        _skip_unless_supported(server, "keys")
        gateway = server.gateway()
        first = await gateway.send_refund(WHO, ask(paid))
        assert (await gateway.send_refund(WHO, ask(paid))).refund_id == first.refund_id
        assert len(await awaited(server.refunds)) == 1

    async def test_a_known_key_with_another_amount_is_no_refusal(
        self, server: Any, paid: str
    ) -> None:
        _skip_unless_supported(server, "keys")
        gateway = server.gateway()
        await gateway.send_refund(WHO, ask(paid))
        with pytest.raises(ToolError):
            await gateway.send_refund(WHO, ask(paid, 2600))
        assert len(await awaited(server.refunds)) == 1

    async def test_more_than_is_left_is_refused(self, server: Any, paid: str) -> None:
        _skip_unless_supported(server, "ceiling")
        await awaited(server.add_refund(paid, 8000))
        with pytest.raises(RefundRefused):
            await server.gateway().send_refund(WHO, ask(paid))
        assert len(await awaited(server.refunds)) == 1

    async def test_a_payment_refunded_in_full_is_still_a_capture(
        self, server: Any, paid: str
    ) -> None:
        await awaited(server.add_refund(paid, 10_000))
        (payment,) = (await server.gateway().payments(WHO, ORDER, [paid])).found
        assert (payment.status, payment.amount_minor) == ("captured", 10_000)

    @pytest.mark.parametrize("status", ["processing", "succeeded", "failed"])
    async def test_a_later_status_is_seen(self, server: Any, paid: str, status: str) -> None:
        gateway = server.gateway()
        refund = await gateway.send_refund(WHO, ask(paid))
        await awaited(server.set_refund_status(refund.refund_id, status))
        assert [refund.status for refund in await gateway.refunds(WHO, paid)] == [status]

    @pytest.mark.parametrize(
        ("currency", "total", "part"), [("JPY", 45_000, 300), ("KWD", 12_000, 4250)]
    )
    async def test_currencies_without_two_decimals_keep_their_size(
        self, server: Any, currency: str, total: int, part: int
    ) -> None:
        gateway = server.gateway()
        paid = await awaited(server.add_payment("ORD-1", total, currency))
        assert (await gateway.payments(WHO, ORDER, [paid])).found[0].amount_minor == total
        assert (await gateway.send_refund(WHO, ask(paid, part, currency))).amount_minor == part
        assert [refund.amount for refund in await awaited(server.refunds)] == [part]
