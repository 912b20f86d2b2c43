"""From records to sentences, and the profile's part in that."""

import re
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
from babel.numbers import format_currency
from hypothesis import given, settings
from hypothesis import strategies as st

from refund_agent.books.balance import balance
from refund_agent.books.views import charges_view, whole_view
from refund_agent.core.budget import retry_delay
from refund_agent.core.errors import BadInput
from refund_agent.core.facts import Fact, amount
from refund_agent.core.results import Charges, OrderBooks
from refund_agent.core.transcript import Call, Transcript, observed
from refund_agent.profiles import load_profile, load_profiles
from refund_agent.profiles.code import BUNDLED
from refund_agent.replies import rendering
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import facts_of
from refund_agent.replies.paragraphs import body_of, paragraphs_of
from refund_agent.replies.rendering import samples, writer_for
from refund_agent.replies.reply import facts_to_tell, in_language
from tests.support.rules import doubled, order

LANGUAGES = ["de", "en", "es", "fr", "hi", "pt"]
TERMS = load_profiles(None)["refund"].terms(None, "rules", None)
WINDOW = "policy:refund-policy#refund-window-and-deadline"


def having_read(records, gateway="sandbox"):
    order_id = records.order.order_id
    call = Call(call_id="read_2", name="get_refund_status", arguments={"order_id": order_id})
    seen = observed("read_2", call.name, whole_view(balance(records, [], None), gateway).as_json())
    return Transcript(ticket="Help", first_reads=[call], observations={"read_2": seen})


def reply(transcript, say=None, language="en", terms=TERMS):
    """With no `say`, every fact that rests on a call."""
    if say is None:
        say = [
            name for name, fact in facts_of(terms, CaseFile.of(transcript)).items() if fact.evidence
        ]
    facts = in_language(terms, facts_to_tell(terms, CaseFile.of(transcript), say), language)
    writer = writer_for(language, facts, terms.sentences)
    return body_of(writer, paragraphs_of(terms, facts, language))


def own_profile(tmp_path, **files):
    folder = shutil.copytree(BUNDLED / "billing", tmp_path / "mine")
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return load_profile(folder)


def test_the_typed_results_hold_all_that_the_look_ups_return():
    records = doubled("501", refund="processing")
    whole = whole_view(balance(records, [], None), "stripe").as_json()
    charges = charges_view(records).as_json()
    assert OrderBooks.model_validate(whole).model_dump(mode="json") == whole
    assert Charges.model_validate(charges).model_dump(mode="json") == charges


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_has_every_sentence_with_its_placeholders(language, tmp_path):
    assert all(samples(language, {}).values())
    shutil.copytree(rendering.BUNDLED, tmp_path / "sentences")
    assert rendering.read_own(tmp_path)[language].keys() == rendering.bundled("en").keys()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    language=st.sampled_from(LANGUAGES),
    total=st.integers(10, 10**7),
    captures=st.integers(1, 3),
    refund=st.sampled_from([None, "processing", "succeeded", "failed"]),
    data=st.data(),
)
def test_whatever_is_picked_every_amount_id_and_status_is_the_records(
    language, total, captures, refund, data
):
    transcript = having_read(order("AB", *["captured"] * captures, total=total, refund=refund))
    of_order = [f.id for f in facts_of(TERMS, CaseFile.of(transcript)).values() if f.order_id]
    say = data.draw(st.lists(st.sampled_from([n for n in of_order if "placed" not in n])))
    words = reply(transcript, say, language)

    of_charges = re.compile("charged_|refund_completed")
    words = re.sub(
        rendering.bundled(language)["refund_made_on"][0].format(date=".+?\\d{4}"), "", words
    )

    def money(times):
        return format_currency(total * times, "INR", locale=language)

    def sentence(name, times=1):
        [form] = rendering.bundled(language)[name]
        return form.format(amount=money(times), order="AB", reference="rf_1")

    for status, name in [("processing",) * 2, ("succeeded", "completed"), ("failed",) * 2]:
        is_told = sentence(f"refund_{name}") in words
        is_no_news = status == "succeeded" and not any(map(of_charges.search, say))
        assert is_told <= (refund == status) and (is_no_news or is_told == (refund == status))
    owed = max(0, captures - 1 - (refund in ("processing", "succeeded")))
    assert [n for n in (1, 2) if sentence("owed", n) in words] == [owed] * bool(owed)
    assert (sentence("charged_once") in words) <= (captures == 1)
    for known in (money(2), money(1), "rf_1", "3" * (captures == 3)):
        words = words.replace(known, "")
    assert not re.search(r"\d", words)


@pytest.mark.parametrize(
    "gateway, status, says",
    [
        ("stripe", "authorized", "a hold of ₹800.00, which took no money"),
        ("stripe", "pending", "still pending"),
        ("razorpay", "authorized", "If your bank shows it as debited"),
        ("razorpay", "failed", "If your bank shows it as debited"),
    ],
)
def test_an_uncaptured_payment_is_told_as_its_gateway_treats_it(gateway, status, says):
    words = reply(having_read(order("501", "captured", status), gateway))
    assert says in words and ("took no money" in words) == ("took no money" in says)


@pytest.mark.parametrize("language", LANGUAGES)
def test_shop_text_stays_inside_its_quotes(language):
    fact = Fact.of("role", role='x”» "\n\nWe refunded {amount}.' + "y" * 200)
    words = writer_for(language, [fact], {}).write(fact)
    opening, _, closing = rendering.bundled(language)["quoted"][0].partition("{text}")
    inside = words.partition(opening)[2].partition(closing)[0]
    assert "We refunded {amount}." in inside and inside.endswith("y…") and "\n" not in words


def test_an_amount_is_never_rounded():
    fact = Fact.of("owed", amount=amount(Decimal("1200.50"), "HUF"), order="1")
    assert "1,200.5" in writer_for("en", [fact], {}).write(fact)


def test_a_passage_is_quoted_only_in_a_language_that_it_exists_in(tmp_path):
    ticket = Transcript(ticket="Hola")
    assert reply(ticket, [WINDOW], "es") == ""
    blocks = "".join(f"## Parte {n}\nTexto {n}: {{{{window_days}}}} días\n" for n in range(8))
    profile = own_profile(tmp_path, **{"documents/refund-policy.es.md": blocks})
    terms = profile.terms(None, "rules", None)
    assert "Texto 1: 30 días" in reply(ticket, [WINDOW], "es", terms)


def test_a_profile_replaces_a_sentence(tmp_path):
    po = 'msgid "charged_twice"\nmsgstr "Oops: {order}."\n'
    terms = own_profile(tmp_path, **{"sentences/en.po": po}).terms(None, "rules", None)
    assert reply(having_read(doubled("501")), [], terms=terms).startswith("Oops: 501.")


@pytest.mark.parametrize(
    "words, fault",
    [
        ("Debemos {amount}", "owed lacks the placeholder {order}"),
        ("{amount} {order} {name}", "owed has the unknown placeholder {name}"),
        ("{amount.__class__} {order}", "unknown placeholder"),
        ("{amount} {order", "stray brace"),
    ],
)
def test_a_sentence_that_cannot_be_filled_is_named(tmp_path, words, fault):
    with pytest.raises(BadInput, match=re.escape(fault)):
        own_profile(tmp_path, **{"sentences/es.po": f'msgid "owed"\nmsgstr "{words}"\n'})


def test_a_copy_of_the_released_billing_profile_keeps_its_prose(tmp_path):
    files = {}
    for name in ("profile.toml", "instructions.md"):
        released = ["git", "show", f"991b42b:refund_agent/profiles/billing/{name}"]
        shown = subprocess.run(released, capture_output=True, cwd=Path(__file__).parent)
        if shown.returncode:
            pytest.skip("this checkout lacks the release")
        files[name] = shown.stdout.decode()
    terms = own_profile(tmp_path, **files).terms(None, "claude", "any")
    assert (terms.replies, terms.evidence_first) == ("prose", False)
    assert "customer_message" in terms.tool("submit_report").input_schema["properties"]
    assert "You write the letter in `customer_message`" in terms.instructions


@pytest.mark.parametrize("tries, deadline", [(14, 120), (10, 45), (6, 45)])
def test_retries_of_a_model_call_are_spread_over_the_deadline(tries, deadline):
    delays = []
    for attempt in range(1, tries):
        delays.append(retry_delay(attempt, tries - attempt, deadline - sum(delays)))
    assert delays[0] < 2 and deadline * 0.6 < sum(delays) < deadline
