"""What a proof covers, and when a new round begins."""

import hashlib
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from refund_agent.changes.moves import ask_again
from refund_agent.core.approvals import Ruling, name_key, signed
from refund_agent.core.effects import State
from tests.support.money import NOW, leg

RULING = {"intent_id": "ri_1", "payment_id": "pay_1", "amount": "20.00", "approver": "asha"}


def proof(**more):
    return signed(Ruling(**RULING, **more), "approve_refund", "rat_x").proof


@pytest.mark.parametrize("seen", [[], [2]])
def test_a_proof_of_the_first_round_has_the_bytes_that_were_released(seen):
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(b"rat_x").digest())
    terms = json.dumps(["approve_refund", "ri_1", "pay_1", "20.00", "asha", "", *seen])
    more = {"messages_seen": seen[0]} if seen else {}
    assert proof(**more) == proof(**more, round=1) == key.sign(terms.encode()).hex()


def test_no_proof_serves_for_another_round_or_confuses_it_with_the_messages_seen():
    variants = [{}, {"round": 2}, {"round": 3}, {"messages_seen": 2}]
    variants += [{"round": 2, "messages_seen": 3}, {"round": 3, "messages_seen": 2}]
    assert len({proof(**one) for one in variants}) == len(variants)


@pytest.mark.parametrize("wrong", [0, -1, "2", 2.5, True])
def test_a_round_is_a_whole_number_from_one(wrong):
    with pytest.raises(ValidationError, match="round"):
        Ruling(**RULING, round=wrong)


@pytest.mark.parametrize(("approver", "round"), [("asha", 2), (None, 1)])
def test_a_round_ends_only_when_a_persons_approval_is_voided(approver, round):
    [voided] = ask_again([leg(state=State.APPROVED, approver=approver)], "A new doubt.", NOW)
    assert voided.after.round == round


def test_names_that_only_look_different_have_one_key():
    alike = ["Asha Rao", "asha  rao", "ASHARAO", "asha.rao", "Asha\u00a0Rao", "a\u200bsha rao"]
    assert len({name_key(name) for name in [*alike, "\uff21sha Rao"]}) == 1
    assert len({name_key(name) for name in ("asha", "asha2", "मीरा", "मारी")}) == 4
