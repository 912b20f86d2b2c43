"""A shop's own policy answers its customers, however the file is laid out."""

import pytest

ANSWER = "A refund takes nine working days to arrive at your bank."
FILLER = "\n\n".join(f"Clause {n}. Keep the packaging of parcel type {n}." for n in range(3_000))


@pytest.mark.parametrize(
    "policy",
    [f"# Gifts\nNever.\n# How long a refund takes\n{ANSWER}", f"## Terms\n{FILLER}\n\n{ANSWER}"],
    ids=["top-level headings", "one long section"],
)
async def test_a_question_is_answered_briefly_from_the_shops_own_file(world, policy):
    world.change_profile()
    (documents := world.folder / "profiles/refund/documents").mkdir()
    (documents / "ours.md").write_text(policy)
    reply = (await world.run("How long does a refund take?"))["customer_message"]
    assert ANSWER in reply and len(reply) < 1_000
