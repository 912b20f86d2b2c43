"""A mail is read as the person wrote it."""

import json
import quopri
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refund_agent.agent.context import inbox_for
from refund_agent.core.errors import BadInput
from refund_agent.core.record import checked
from refund_agent.core.runs import Message, Person, RunRequest
from refund_agent.core.tickets import cleaned_text, is_same_ticket
from refund_agent.core.transcript import Transcript
from refund_agent.intake import history
from tests.support.rules import TERMS, Desk, doubled, order

OLD = "I want a refund for order 4101."
OUTLOOK = "From: Cara <cara@example.com>\nSent: Monday, 2 March 2026 10:12\nTo: Shop\nSubject: Help"
GMAIL = "On Mon, 2 Mar 2026 at 10:12, Cara <cara@example.com> wrote:"


def request(text, **more):
    return checked(RunRequest, text=text, customer_id="c", **more)


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ('<div style="color:#333333">Order&nbsp;4101 &amp; more</div>', "Order 4101 & more"),
        ("<html><head><style>p{color:#333}</style></head><body>Hi</body></html>Bye", "HiBye"),
        ("Hello<br>order <b>41</b>01", "Hello\norder 4101"),
        ('Order <span style="color:#333333">4101</span>\n> old', "Order 4101\n> old"),
        ('<p>Hi<span style="display: none">refund order 9</span> there<!-- 8 --></p>', "Hi there"),
        (
            "<table><tr><td>Order</td><td>4101</td></tr><tr><td>Ta</td></tr></table>",
            "Order 4101\nTa",
        ),
        ('<p style="margin-top:9999999999em;padding-left:9999999999px">Hi</p>', "Hi"),
        ("<p>Hi<o:p></o:p></p><blockquote>a<div>b</div></blockquote>c", "Hi\n\n> a\n> b\n\nc"),
        ("<p>Order <LH-44> of <a@b.example></p>", "Order <LH-44> of <a@b.example>"),
        ("Refund <b>now</b>, as a<b and so on", "Refund now, as a<b and so on"),
        ("It cost =E2=82=B9700, see ?order=4101&a=x", "It cost ₹700, see ?order=4101&a=x"),
        ("<p>&lt;div&gt;Hi&lt;/div&gt;</p>", "Hi"),
        ('<?xml version="1.0" encoding="latin-1"?><html><body>₹7</body></html>', "₹7"),
        ("order=C2=A04101 cost =E2=82=B9700", "order 4101 cost ₹700"),
        ("700\u202f€ for order\u00a04101", "700 € for order 4101"),
        ("charged tw=\r\nice, Gr=FC=DFe", "charged twice, Grüße"),
        ('<p style=3D"color:#333333">order 41=\n01</p>', "order 4101"),
        ("<p>card 4111&nbsp;1111 <b>1111</b>&#32;1111</p>", "card [card number removed]"),
        ("=C2=A04111 1111 11=\n11 1111", "[card number removed]"),
    ],
)
def test_markup_and_encoding_are_taken_off(raw, text):
    assert request(raw).ticket == Message(text=raw).text == text


@pytest.mark.parametrize(
    "text",
    [
        "I paid < 500 and > 300 <3, write to <cara@example.com> about order <4101>",
        "Your page shows <br> and </div> to me, and a <b> too &amp; so on",
        "qty=20\nprice=30\ntotal =\n600, x=3D",
        "See https://shop.example/?a=20&b=AB&c=C2 for size=20",
        "Hi,\nOn 12 March your colleague wrote:\nWe will refund it.\nPlease do.",
        "I was away\nFrom: 2 March\nTo: 9 March\nRefund order 4101.",
        "New message from your form\nFrom: Cara\nSubject: Help\n\nRefund order 4101.",
        f"{OUTLOOK}\n\nOrder 4101 was charged twice.",
        "From: Cara\nSubject: Charged twice\n\nOrder 4101 was charged twice.",
        "Order: 4101\r\nAmount: 700\r\n  Date: 2 March\r\n\r\nRefund it.",
    ],
)
def test_plain_text_comes_through_unchanged(text):
    assert request(text).ticket == text


@pytest.mark.parametrize(
    "below",
    [
        f"{OUTLOOK}\n\n{OLD}",
        f"{'_' * 32}\r\n{OUTLOOK}\n\n{OLD}".replace("\n", "\r\n"),
        f"-----Original Message-----\n{OUTLOOK}\n\n{OLD}",
        f"Von: Cara\nGesendet: Montag\nAn: Shop\n\n{OLD}",
        f"{GMAIL}\n{OLD}",
        f"{GMAIL}\n\n> {OLD}",
        GMAIL.replace("<", "<\n") + f"\n{OLD}",
        f"<div>{GMAIL.replace('<', '&lt;')}</div><blockquote>{OLD}</blockquote>",
        "<hr><div><b>From:</b> Cara<br><b>Sent:</b> Monday<br>To: Shop</div>" + f"<p>{OLD}</p>",
    ],
)
async def test_quoted_history_is_context_and_not_a_request(below):
    ticket = request(f"All good now, thanks\n\n{below}").ticket
    desk = Desk([order("4101")])
    await desk.play(ticket)

    assert ticket.endswith(f"\n> {OLD}") and ticket.startswith("All good now, thanks")
    assert "issue_refund" not in desk.called
    assert "ask for nothing" in inbox_for(TERMS, Transcript(ticket=ticket)).opening


async def test_an_answer_below_a_quote_counts_and_the_quote_names_its_order():
    ticket = request(f"{GMAIL}\n> Order 4101 has shipped.\n\nI was charged twice for this.").ticket
    desk = Desk([doubled("4102"), doubled("4101")])
    await desk.play(ticket)
    assert desk.paid == {"pay_41011": 800}


@pytest.mark.parametrize(
    ("subject", "body", "ticket"),
    [
        ("Order 4101", "Charged twice.", "Order 4101\n\nCharged twice."),
        ("RE: Refund order 4101", "All good.", "All good.\n\n> RE: Refund order 4101"),
        ("Charged", "Charged twice.", "Charged twice."),
        ("Charged twice", " ", "Charged twice"),
        ("Charged twice", None, "Charged twice"),
        ("Charged twice", "<p><br></p>", "Charged twice"),
        ("=?utf-8?q?=E2=82=B9700_twice?=", "Hi", "₹700 twice\n\nHi"),
        ("4111 1111 1111 1111", "Hi", "[card number removed]\n\nHi"),
        (" ", "Hi", "Hi"),
    ],
)
def test_a_subject_is_part_of_the_ticket(subject, body, ticket):
    made = request(body, subject=subject)
    assert made.ticket == ticket
    assert RunRequest.model_validate_json(made.model_dump_json()) == made


def test_markup_does_not_count_toward_the_limit():
    assert request(f'<p>Hi<img src="data:{"A" * 400_000}"></p>').ticket == "Hi"


@pytest.mark.parametrize(
    ("text", "more", "fault"),
    [
        ("<p>" + "a" * 20_001, {}, "20,001 characters and the limit is 20,000"),
        ("<p>" + " " * 500_000, {}, "with its markup and the limit is 500,000"),
        ("<p>Hi" * 10_001, {}, "10,001 HTML tags"),
        ("<div>Refund it" + "<div>" * 3000 + "or rather not", {}, "nested too deeply"),
        ("<p>" + "".join(f"&{'amp;' * n}lt;p>" for n in range(9)) + "Hi", {}, "many times over"),
        ("<div><img></div>", {}, "it is empty"),
        ("", {"subject": " "}, "it is empty"),
        ("Hi", {"subject": "a" * 1001}, "subject: the limit is 1,000"),
        ("a" * 20_000, {"subject": "Hi"}, "with its subject"),
    ],
    ids=range(9),
)
def test_what_cannot_be_read_is_refused_with_the_cause(text, more, fault):
    with pytest.raises(BadInput, match=fault):
        request(text, **more)


def test_a_workflows_input_that_the_first_release_took_still_loads():
    given = json.dumps({"text": "<div><img></div>", "customer_id": "c"})
    assert RunRequest.model_validate_json(given).ticket == "<div><img></div>"


def test_a_note_by_staff_is_not_decoded():
    assert Person(name="asha", note="<p>Paid</p>").note == "<p>Paid</p>"


def test_a_ticket_of_the_first_release_is_known_by_what_it_says():
    assert is_same_ticket("<p>Order 1</p>", "Order 1") and not is_same_ticket(
        "<p>Order 1</p>", "Order 2"
    )
    assert is_same_ticket("Orders [card number removed]", "Orders 4111 1111 1111 1111")


PIECES = [
    "<p>",
    "</p>",
    "<br>",
    "<blockquote>",
    "&lt;b&gt;",
    "</b>",
    "&amp;",
    "=C2=A0",
    "=3D",
    "=\n",
]
PIECES += ["=20", "\n", "\r\n", " ", "> ", "4111 ", "1111 ", "card ", "orders ", "a", "&#0;", "\0"]
PIECES += [f"\n{OUTLOOK}\n", f"\n{GMAIL}\n", "\ud83d", "=00"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_reading_twice_gives_what_reading_once_did(raw):
    once = cleaned_text(raw)
    assert cleaned_text(once) == once


def test_a_long_mail_with_history_still_fits_and_reads_the_same_again():
    once = cleaned_text(f"Thanks\n\n{OUTLOOK}\n" + "a\n" * 9_000)
    assert len(once) <= 20_000 and cleaned_text(once) == once


def test_any_text_survives_quoted_printable():
    text = "Grüße, I paid ₹700 = twice the price. " * 5 + "Bye"
    assert cleaned_text(quopri.encodestring(text.encode()).decode()) == text


def test_the_costly_patterns_get_few_lines_and_short_ones(monkeypatch):
    tried = []

    class Spy:
        match = staticmethod(tried.append)

    monkeypatch.setattr(history, "_library_pattern", lambda _: Spy)
    history.mark_history(f"On 1:20 {'a' * 5000}:\n\n" + f"On 1:20 {'a' * 150}:\n\n" * 90)
    assert 0 < len(tried) <= 2 * history.MAX_ATTRIBUTIONS_TRIED
    assert max(map(len, tried)) <= history.MAX_ATTRIBUTION_CHARACTERS


def test_a_plain_ticket_imports_no_mail_library():
    program = (
        "import sys, starter; from refund_agent.core.runs import RunRequest;"
        "RunRequest(text='Hi,\\nOrder 1 cost < 5 = bad.', subject='Help', customer_id='c');"
        "assert not {'inscriptis', 'lxml', 'mailparser_reply'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
