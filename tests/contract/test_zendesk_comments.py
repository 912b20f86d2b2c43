"""How Zendesk's comments are read and written."""

from contextlib import aclosing

import pytest

from refund_agent.core.runs import RunRequest
from refund_agent.helpdesks.zendesk import ZendeskSettings
from refund_agent.helpdesks.zendesk.api import Zendesk
from tests.support.fakes.zendesk import AGENT, FakeZendesk

WORDS = "Order 7 was charged twice."
MERGED = 'Request #48213 "Help" was closed and merged into this request. Last comment: Hello'


@pytest.fixture
async def fake():
    async with FakeZendesk() as fake:
        yield fake


@pytest.fixture
async def zendesk(fake):
    async with aclosing(Zendesk(ZendeskSettings.model_validate(fake.settings))) as zendesk:
        yield zendesk


@pytest.mark.parametrize(
    ("text", "comment", "author"),
    [
        (WORDS, {"flags": [5]}, "requester"),
        (WORDS, {"flags": [5, 3]}, "doubted"),
        (MERGED, {"author": AGENT}, "machine"),
        ("Requests #1, #2 were closed and merged into this request.", {"author": -1}, "machine"),
        ("Zusammengeführt.", {"author": AGENT, "via": {"source": {"rel": "merge"}}}, "machine"),
        (MERGED, {}, "requester"),
        (f"We will send a new lamp. {MERGED}", {"author": AGENT}, "staff"),
        (f"(10:00) Cara: {WORDS}", {"author": -1}, "transcript"),
    ],
)
async def test_who_wrote_a_comment(fake, zendesk, text, comment, author):
    ticket = await zendesk.read(str(fake.open_ticket(text, **comment)))
    assert ticket.comments[0].author == author


@pytest.mark.parametrize(
    ("opening", "is_linked"),
    [
        ("This is a follow-up to your previous request #48213 ", False),
        ('This is a follow-up to your previous request #48213 "Where is it?"\n\n', False),
        (
            "<p>This is a follow-up to your previous request "
            '<a href="/hc/requests/48213">#48213</a> &quot;Help&quot;</p>',
            True,
        ),
        ("<p>Dies ist eine Folgeanfrage zu Ihrer Anfrage Nr. 48213 „Hilfe“</p>", True),
        ("Suite de votre demande n° 48213.<br>", True),
        ("", True),
    ],
)
async def test_a_follow_up_loses_the_closed_tickets_number_and_nothing_else(
    fake, zendesk, opening, is_linked
):
    ticket_id = fake.open_ticket(opening + WORDS)
    fake.write(ticket_id, 'I also mean order 48213 "lamps".')
    if is_linked:
        source = {"rel": "follow_up", "from": {"ticket_id": 48213}}
        fake.tickets[ticket_id]["via"] = {"source": source}
    first, later = (await zendesk.read(str(ticket_id))).comments

    assert RunRequest(text=first.text, customer_id="cara").ticket == WORDS
    assert "48213" in later.text


@pytest.mark.parametrize(("side_loads", "user_calls"), [(True, 0), (False, 2)])
async def test_users_come_with_the_ticket_or_else_are_asked_for(
    fake, zendesk, side_loads, user_calls
):
    fake.side_loads = side_loads
    ticket_id = fake.open_ticket(WORDS)
    fake.write(ticket_id, "I am on it.", AGENT)
    ticket = await zendesk.read(str(ticket_id))

    assert [comment.author for comment in ticket.comments] == ["requester", "staff"]
    assert len([one for one in fake.requests if "/api/" in one]) == 2 + user_calls


@pytest.mark.parametrize(
    "title",
    ["{{ticket.id}}", "{{{ticket.id}}} {% if x %}", "[Lamp](https://x.test)", "<b>A</b> &amp; *B*"],
)
async def test_a_placeholder_or_markup_in_a_comment_stays_text(fake, zendesk, title):
    ticket_id, text = fake.open_ticket(WORDS), f"We have refunded “{title}”.\n\nThank you."
    await zendesk.comment(await zendesk.read(str(ticket_id)), text, public=True)

    [shown] = fake.ours(ticket_id, public=True)
    assert shown.replace("\N{WORD JOINER}", "") == text
    assert "{{" not in shown and "{%" not in shown
