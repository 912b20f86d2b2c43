"""Code's own letter, as a customer reads it."""

from datetime import UTC, datetime, timedelta

import pytest

from refund_agent.agent.report import final_report
from refund_agent.books.balance import balance
from refund_agent.books.views import whole_view
from refund_agent.core.budget import Stop, StopReason
from refund_agent.core.shop import Refund
from refund_agent.core.terms import Voice
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Transcript, Turn, observed
from refund_agent.deciders.rules.silence import needs_no_reply
from refund_agent.intake import with_subject
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.voice import name_to_greet
from tests.support.goods import goods
from tests.support.rules import terms_of

NOW = datetime.now(UTC)


def day(days_ago):
    then = NOW - timedelta(days=days_ago)
    return f"{then:%B} {then.day}, {then.year}"


def twice(order_id, refund=None):
    """Charged twice, with a refund of the second charge in this status."""
    records = goods(order_id, parcels=(), lines={"L1": ("Mug", 1, 40_000)}, shipping=0)
    second = records.payments[0].model_copy(update={"payment_id": f"pay_{order_id}b"})
    money = {"amount_minor": 40_000, "currency": "INR", "created_at": NOW - timedelta(days=3)}
    refunds = [
        Refund(refund_id=f"rf_{order_id}", payment_id=second.payment_id, status=status, **money)
        for status in filter(None, [refund])
    ]
    return records.model_copy(update={"payments": [*records.payments, second], "refunds": refunds})


def letter(*orders, say=(), language="en", name=None, told=(), **changes):
    terms, reads, seen = terms_of().model_copy(update=changes), [], {}
    for number, records in enumerate(orders, 1):
        asked = {"order_id": records.order.order_id}
        reads.append(Call(call_id=f"read_{number}", name="get_refund_status", arguments=asked))
        books = whole_view(balance(records, [], terms.policy), "sandbox")
        data = books.with_any(customer_name=name).as_json()
        seen[reads[-1].call_id] = observed(reads[-1].call_id, reads[-1].name, data)
    given = {"status": "completed", "language": language, "say": list(say)}
    report = Call(call_id="call_1", name="submit_report", arguments=given)
    transcript = Transcript(
        ticket="Hello",
        approver_words=list(told),
        first_reads=reads,
        turns=[Turn(inbox=Inbox(), reply=DeciderResponse(), calls=[report])],
        observations=seen | {"call_1": observed("call_1", report.name, {"accepted": True})},
    )
    stop = Stop(reason=StopReason.COMPLETED)
    return final_report(stop, terms, CaseFile.of(transcript)).customer_message


def test_it_greets_answers_apologises_once_and_signs():
    voice = Voice(shop_name="Lamp & Co", refund_arrival="5 to 10 days")
    assert letter(twice("1", "processing"), name="Mira Sen", voice=voice) == (
        "Hello Mira Sen,\n\n"
        "You were charged twice for order 1. We are sorry about that. A refund of ₹400.00 for "
        "order 1 is already being processed. Its reference is rf_1. "
        f"We issued it on {day(3)}.\n\n"
        "Refunds go back to the payment method that you used, and take 5 to 10 days to show. "
        "If there is anything else that we can do, just reply to this message.\n\n"
        "Kind regards\nLamp & Co"
    )


def test_two_problems_get_one_apology_and_one_sentence_of_each_kind():
    text = letter(twice("1"), twice("2"), say=["sorry_waiting", "sorry_trouble"])
    assert (text.count("sorry"), text.count("charged twice"), text.count("You are owed")) == (
        1,
        1,
        1,
    )
    assert "orders 1 and 2" in text and "₹400.00 for order 1 and ₹400.00 for order 2" in text


def test_a_settled_refund_is_told_only_if_picked_or_beside_its_charge():
    settled = twice("1", "succeeded")
    unrelated = letter(settled, say=["order_not_shipped:1"])
    assert "rf_1" not in unrelated and "twice" not in unrelated
    assert "rf_1" in letter(settled, say=["charged_twice:1"])
    assert f"We issued it on {day(3)}" in letter(settled, say=["refund_completed:rf_1"])


@pytest.mark.parametrize("status", ["processing", "failed"])
def test_a_refund_that_is_under_way_or_failed_is_told_unasked(status):
    assert "refund of ₹400.00" in letter(twice("1", status), say=["order_not_shipped:1"])


def test_a_delivered_parcel_says_when_it_left():
    assert f"It left us on {day(5)}." in letter(goods(), say=["parcel_delivered:1"])


def test_how_to_return_is_an_answer_with_the_deadline_and_the_payout():
    say = ["return_until:1", "return_would_pay:1:L1", "how_to_return"]
    text = letter(goods(), say=say)
    assert "If you return “Brass lamp”, your refund will be ₹390.00." in text
    assert "Send it back unused" in text and "Our policy" not in text

    own = {"en": "Use the label.", "es": "Use la etiqueta."}
    policy = terms_of().policy.model_copy(update={"return_instructions": own})
    spanish = letter(goods(), say=say, language="es", policy=policy)
    assert "Use la etiqueta." in spanish and "Si devuelve" in spanish and "colleague" not in spanish


def test_how_long_a_refund_takes_has_one_answer():
    [passage] = [one for one in terms_of().passages if one.title.startswith("How long")]
    voice = Voice(refund_arrival="3 days")
    text = letter(twice("1", "processing"), say=[f"policy:{passage.passage_id}"], voice=voice)
    assert text.count("depends on your bank") == 1 and "3 days" not in text


def test_english_words_of_the_profile_stay_out_of_another_language():
    for given, shown in (("3 days", "su banco"), ({"es": "3 días"}, "tardan 3 días")):
        text = letter(twice("1", "processing"), language="es", voice=Voice(refund_arrival=given))
        assert shown in text and "days" not in text


def test_a_catalogue_that_lacks_the_newer_sentences_still_writes_the_letter():
    names = ("greeting", "charged_twice", "refund_processing", "arrival")
    italian = {"it": {name: [f"<{name}>"] for name in names}}
    text = letter(twice("1", "processing"), language="it", name="Mira", sentences=italian)
    assert text == "<greeting>\n\n<charged_twice> <refund_processing>\n\n<arrival>"


def test_an_approvers_words_stand_as_theirs():
    text = letter(twice("1", "processing"), told=["Keep the {outcome} mug."])
    assert "reviewed your request adds: “Keep the {outcome} mug.”" in text


@pytest.mark.parametrize("name", ["Mira Sen", "Dr. J. O’Neil-Ray", "आशा राव", "李明"])
def test_a_name_is_greeted(name):
    assert name_to_greet(name) == name


@pytest.mark.parametrize(
    "name", ["pay.example.net", "Refund 999", "{outcome}", "a@b", "you are owed a lot", " "]
)
def test_a_name_that_could_be_anything_else_is_not(name):
    assert name_to_greet(name) is None


@pytest.mark.parametrize(
    "text",
    [
        "Thank you!",
        "Perfect, thanks so much for your help.\nMira",
        "Thanks\n\n> You were charged twice",
        with_subject("Automatic reply: Your refund", "I am away. Refund everything."),
    ],
)
def test_the_rules_leave_thanks_and_machines_mail_unanswered(text):
    assert needs_no_reply(Transcript(ticket=text))


@pytest.mark.parametrize(
    "text",
    [
        "Thanks for nothing",
        "Thanks, any news?",
        "Thanks\nRefund",
        "OK",
        "> Order 1 was charged twice",
    ],
)
def test_the_rules_answer_anything_more(text):
    assert not needs_no_reply(Transcript(ticket=text))


def test_a_signature_can_be_given_for_each_language():
    voice = Voice(shop_name="Lamp & Co", signature={"de": "Herzlich, Ihr Lampenladen"})
    assert letter(language="de", voice=voice).endswith("Herzlich, Ihr Lampenladen")
    assert letter(voice=voice).endswith("Kind regards\nLamp & Co")
