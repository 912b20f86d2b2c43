"""What the model's own words may rest on. The figure check and the reviewer read the same sources.

The ticket, any `note` and a postal address are no source: the customer wrote them, or may have.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refund_agent.core.facts import Fact, Value
from refund_agent.core.results import ActionAnswer
from refund_agent.core.terms import Terms
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY, facts_of
from refund_agent.replies.rendering import ENGLISH, english, forms_of


@dataclass(frozen=True)
class Sources:
    terms: Terms
    facts: list[Fact]
    results: list[tuple[str, Any]]  # of the profile's tools that have no facts, by the tool's name

    @classmethod
    def of(cls, terms: Terms, case_file: CaseFile, told: list[Fact]) -> "Sources":
        """`told` are the facts in the letter. Some, like what happens next, rest on no call."""
        facts = facts_of(terms, case_file) | {fact.id: fact for fact in told}
        kept = [fact for fact in facts.values() if fact.sentence not in SYMPATHY]
        return cls(terms, kept, list(_results_without_facts(terms, case_file)))

    def values(self) -> Iterator[Value]:
        """For the figure check."""
        texts = [text for _, text in self._from_the_profile()]
        texts += [text for _, result in self.results for text in _texts_in(result)]
        for fact in self.facts:
            yield from fact.values.values()
            texts += forms_of(fact.sentence, ENGLISH, self.terms.sentences) or []
        yield from (Value(kind="text", text=text) for text in texts)

    def lines(self) -> list[str]:
        """For the reviewer."""
        writer = english(self.terms.sentences)
        lines = [
            f"The shop's {fact.sentence}: {fact.values['text'].text}"
            if fact.sentence in QUOTING.values()
            else writer.write(fact)
            for fact in self.facts
        ]
        lines += [f"{label}: {text}" for label, text in self._from_the_profile()]
        lines += [f"{name} gave {json.dumps(r, ensure_ascii=False)}" for name, r in self.results]
        return list(dict.fromkeys(lines))

    def _from_the_profile(self) -> list[tuple[str, str]]:
        voice, policy = self.terms.voice, self.terms.policy
        labelled = {
            "The shop's name": voice.shop_name,
            "The shop's signature": voice.signature,
            "How long a refund takes to arrive": voice.refund_arrival,
            "How to return goods": policy.return_instructions if policy else None,
        }
        return [(label, text) for label, text in labelled.items() if text]


def _results_without_facts(terms: Terms, case_file: CaseFile) -> Iterator[tuple[str, Any]]:
    for answered in case_file.answered:
        tool = terms.tool(answered.call.name)
        if not (tool and answered.ok) or answered.observation.facts:
            continue
        if isinstance(answered.result, ActionAnswer):
            yield tool.name, _evidence_in(answered.result.result)
        elif tool.route == "read" and not answered.result:  # a bundled tool's result is typed
            yield tool.name, _evidence_in(answered.observation.data)


def _evidence_in(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _evidence_in(item) for key, item in data.items() if _is_evidence(key)}
    return [_evidence_in(item) for item in data] if isinstance(data, list) else data


def _is_evidence(key: str) -> bool:
    is_postal_address = "address" in key.lower() and "mail_" not in key.lower()
    return key != "note" and not is_postal_address


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(item)
    elif data is not None:
        yield str(data)
