"""A person's refund, and the case and ticket that it comes from."""

import pytest

from refund_agent.core.errors import BadInput
from tests.support.browser import signed_in_client, words
from tests.support.fakes.claude import calls, picks, use
from tests.support.staff import add_lead, request_of, run_request, staff_refund

A_PERSON = "About order 1: I want a person."


async def test_a_case_shows_its_first_refund_and_refuses_a_second(world):
    await world.add_order("1", "900.00", captures=1)
    ticket = await world.run(A_PERSON)
    case_id, console = ticket["cases"][0]["case_id"], await signed_in_client(world)
    await world.desk.set_paused(True, "ops", None)
    second = await request_of(world, "60", by="ben", case_id=case_id)
    first = await world.desk.start(await request_of(world, "60", case_id=case_id))
    await world.waits_for(first, "pause")

    for address in ("/cases", f"/runs/{ticket['run_id']}"):
        page = await console.get(address)
        assert "lena is refunding INR 60.00" in words(page) and f"case={case_id}" not in page.text
    with pytest.raises(BadInput, match=r"already has a refund.*lena"):
        await request_of(world, "60", by="ben", case_id=case_id)
    # The gate refuses it too, even from someone who has seen the first refund on the order.
    informed = second.staff.model_copy(update={"refunded_minor": 6_000})
    refused = await run_request(world, second.model_copy(update={"staff": informed}))
    assert "already has a refund" in refused["refunds"][0]["verdict"]

    await world.desk.set_paused(False, "ops", None)
    await world.finished(first)
    late = {"request_id": "late"}
    refused = await run_request(
        world, second.model_copy(update=late | {"staff": informed.model_copy(update=late)})
    )
    assert "already handled by lena" in refused["refunds"][0]["verdict"]
    assert await world.refunded("1") == ["60.00"]


async def test_a_case_whose_refund_was_rejected_can_be_refunded_again(world):
    await world.add_order("1", "900.00", captures=1)
    case_id = (await world.run(A_PERSON))["cases"][0]["case_id"]
    token = await add_lead(world, limit=1)
    await world.reject(await staff_refund(world, "600", case_id=case_id, token=token))
    await staff_refund(world, "60", by="ben", case_id=case_id)
    assert await world.refunded("1") == ["60.00"]


@pytest.fixture
async def lead(world):
    """Only the profile `vip` lets staff pass the cap of 5,000. Returns a lead's token."""
    world.set(verify_approvers=True)
    world.change_profile()
    usual = world.settings.profiles / "refund"
    toml = (usual / "profile.toml").read_text()
    (vip := usual.with_name("vip")).mkdir()
    (vip / "profile.toml").write_text(toml.replace("# staff_cap", "staff_cap"))
    (vip / "instructions.md").write_text("")
    await world.add_order("1", "9000.00", captures=1)
    return await add_lead(world, limit=2_000_000)


@pytest.mark.parametrize("has_ticket", [True, False])
async def test_naming_a_profile_cannot_raise_the_cap(world, lead, has_ticket):
    if has_ticket:
        await world.run(A_PERSON)
    await staff_refund(world, "10", token=lead, profile="vip")  # which is no ticket of that profile
    for profile in ("vip", None):
        with pytest.raises(BadInput, match=r"cap of INR 5,000.00.*cannot raise"):
            await request_of(world, "6000", token=lead, profile=profile)


async def test_a_tickets_own_higher_cap_counts_and_the_gate_checks_it_itself(world, lead):
    vip = (await world.run(A_PERSON, profile="vip"))["cases"][0]["case_id"]
    by_latest_ticket = await request_of(world, "6000", token=lead)
    await world.run(A_PERSON)
    assert (await run_request(world, by_latest_ticket))["refunds"][0]["denial"] == "over_cap"
    await staff_refund(world, "6000", token=lead, case_id=vip)
    assert await world.refunded("1") == ["6000.00"]


def reads(*order_ids):
    return calls(*(use("get_refund_status", order_id=one) for one in order_ids))


@pytest.mark.parametrize(
    ("ticket", "answer", "then_reads", "order_id"),
    [
        ("My parcel is odd.", "Order 8101", [], "8101"),
        ("Order 8102 is odd.", "Sorry, I mean order 8101.", [], "8101"),
        ("My parcel is odd.", "Not order 8102 but order 8101.", ["8101"], "8101"),
        ("Order 8102 is odd.", "No, the other one.", ["8101"], "8101"),
        ("Order 8101 is odd.", "I am not sure.", [], "8101"),
        ("My parcel is odd.", "I am not sure.", [], None),
    ],
)
async def test_a_case_is_on_the_order_that_the_customer_meant(
    world, ticket, answer, then_reads, order_id
):
    await world.add_order("8101", "500.00", captures=1)
    # Equal orders raise a doubt on each, and the first doubt is not what the ticket is about.
    await world.add_order("8102", "500.00" if order_id else "70.00", captures=1)
    await world.use_model(
        reads("8102", "8101"),
        calls(use("ask_customer", about="which_order", language="en")),
        *([reads(*then_reads)] if then_reads else []),
        calls(picks(status="escalated")),
    )
    run = await world.run(ticket)
    assert (await world.desk.reply(run["run_id"], answer)).counted
    [case] = (await world.finished(run["run_id"]))["cases"]
    assert case["order_id"] == order_id
