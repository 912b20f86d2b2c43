import pytest

from refund_agent.core.errors import RefundRefused, ToolError
from refund_ops.testing.gateway_contract import ORDER, WHO, ask
from tests.support.fakes.razorpay import FakeRazorpay, error


@pytest.fixture
async def fake():
    async with FakeRazorpay() as fake:
        fake.add_payment("ORD-1", 10_000, "INR", "pay_1")
        yield fake


async def test_our_refund_is_known_by_its_receipt_when_its_notes_are_gone(fake):
    gateway = fake.gateway()
    fake.add_refund("pay_1", 100)
    await gateway.send_refund(WHO, ask("pay_1"))
    fake.refunds[0].receipt = "Receipt No. 31"
    fake.refunds[1].tags = {}
    refunds = await gateway.refunds(WHO, "pay_1")
    assert [refund.intent_id for refund in refunds] == [None, ask("pay_1").intent_id]


async def test_a_duplicate_receipt_is_no_refusal(fake):
    gateway = fake.gateway()
    fake.refuses_repeated_receipts = True
    await gateway.send_refund(WHO, ask("pay_1"))
    fake.expire_keys()
    with pytest.raises(ToolError, match="receipt"):
        await gateway.send_refund(WHO, ask("pay_1"))


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Different request with the same idempotency key has been processed."),
        error(400, "The bank did not answer.", "GATEWAY_ERROR"),
        error(400, "Something went wrong.", "SERVER_ERROR"),
    ],
)
async def test_not_every_400_is_a_refusal(fake, reply):
    fake.canned["/v1/payments/pay_1/refund"] = reply
    with pytest.raises(ToolError):
        await fake.gateway().send_refund(WHO, ask("pay_1"))


async def test_a_refusal_says_why(fake):
    with pytest.raises(RefundRefused, match="minimum"):
        await fake.gateway().send_refund(WHO, ask("pay_1", 99))


async def test_a_recorded_payment_leads_to_its_order_whatever_the_receipt(fake):
    ids = [fake.add_payment("cart-77", 10_000, "INR") for _ in range(2)]
    read = await fake.gateway().payments(WHO, ORDER.model_copy(update={"order_id": "9"}), ids[:1])
    assert ([payment.payment_id for payment in read.found], read.searched) == (ids, False)


async def test_a_dispute_is_found_past_the_first_page(fake):
    fake.payments["pay_1"].disputed = True
    for _ in range(100):
        fake.add_payment("ORD-2", 100, "INR", disputed=True)
    assert (await fake.gateway().payments(WHO, ORDER, ["pay_1"])).found[0].disputed


@pytest.mark.parametrize("status", [400, 404])
async def test_a_proxy_that_does_not_pass_on_disputes_fails_the_read(fake, status):
    fake.canned["/v1/disputes"] = error(status, "The requested URL was not found on the server.")
    gateway = fake.gateway()
    with pytest.raises(ToolError, match="disputes"):
        await gateway.payments(WHO, ORDER, ["pay_1"])


@pytest.mark.parametrize("status", [401, 429, 500])
async def test_unreadable_disputes_are_not_no_disputes(fake, status):
    fake.canned["/v1/disputes"] = error(status, "No.")
    with pytest.raises(ToolError):
        await fake.gateway().payments(WHO, ORDER, ["pay_1"])


async def test_a_proxy_that_does_not_pass_on_transfers_fails_the_read(fake):
    fake.canned["/v1/payments/pay_1/transfers"] = (404, {"message": "no such route"})
    with pytest.raises(ToolError, match="404"):
        await fake.gateway().payments(WHO, ORDER, ["pay_1"])
