"""What code takes for a yes (G11)."""

from datetime import timedelta

import pytest

from refund_agent.agent.offers import answer_to
from refund_agent.core.tickets import cleaned_text
from refund_agent.ledger.offers import Offer, Reply
from refund_agent.profiles import load_profiles
from tests.support.money import NOW

TERMS = load_profiles(None)["refund"].terms(None, "claude", "a-model")
TEXT = "Hello,\n\nWe can take “Mug” off order 1. We would refund you ₹150.00.\n\nKind regards"
QUOTED = "\n\nOn Fri, 1 Jan 2027 at 10:00, Shop <help@shop.example> wrote:\n> " + TEXT.replace(
    "\n", "\n> "
)
AWAY = "Automatic reply: Yes, I am away."


def says(*texts, out_at=NOW):
    when = {"expires_at": NOW, "out_at": out_at, "outcome": None}
    offer = Offer(offer_id="o", text=TEXT, terms={}, messages_heard=0, draft=False, **when)
    later = NOW + timedelta(seconds=1)
    replies = [Reply(place=n, text=cleaned_text(t), received_at=later) for n, t in enumerate(texts)]
    return answer_to(TERMS, offer, replies).says


@pytest.mark.parametrize(
    "text",
    ["Yes", "YES!", "yes, please.", "¡Sí!", "Oui", "Ja, bitte", "Sim", "हाँ।", "Yes" + QUOTED],
)
def test_a_bare_yes_needs_no_model(text):
    assert says(text) == says(AWAY, text) == "yes"


@pytest.mark.parametrize(
    "text",
    [
        "Yes?",
        "No",
        "Yes, if it is free",
        "हो",
        "> Yes",
        "Yes" + QUOTED.replace("150", "1,500"),
        "Yes" + QUOTED + "\n> but only if you send a new one",
    ],
)
def test_anything_more_goes_to_the_reviewer(text):
    assert says(text) == says(text, "Yes") == "ask the reviewer"


def test_a_yes_counts_only_after_the_offer_went_out_and_a_machine_says_nothing():
    assert says("Yes", out_at=None) == says("Yes", out_at=NOW + timedelta(minutes=1)) == "no"
    assert says() == says(AWAY) == "nothing"
