"""What the model's own words may rest on. The figure check and the reviewer read the same sources.

The ticket, any `note` and a postal address are no source: the customer wrote them, or may have.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from refund_agent.core.facts import Fact, Value
from refund_agent.core.results import ActionAnswer, Products
from refund_agent.core.terms import Terms
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.facts import QUOTING, SYMPATHY, facts_of
from refund_agent.replies.rendering import ENGLISH, english, forms_of
from refund_agent.replies.voice import from_the_profile, name_to_greet


@dataclass(frozen=True)
class Sources:
    terms: Terms
    facts: list[Fact]
    results: list[tuple[str, Any]]  # what calls gave that no fact tells, each with its source
    name: str | None = None  # the customer's

    @classmethod
    def of(cls, terms: Terms, case_file: CaseFile, told: list[Fact]) -> "Sources":
        """`told` are the facts in the letter. Some, like what happens next, rest on no call."""
        facts = facts_of(terms, case_file) | {fact.id: fact for fact in told}
        kept = [fact for fact in facts.values() if fact.sentence not in SYMPATHY]
        results = list(_results_without_facts(terms, case_file))
        results += [
            (f"The list of orders, for what is in order {order.order_id},", order.titles)
            for order in case_file.history
            if order.titles and not case_file.orders[order.order_id].books
        ]
        return cls(terms, kept, results, name_to_greet(case_file.customer_name))

    def values(self) -> Iterator[Value]:
        """For the figure check."""
        texts = list(from_the_profile(self.terms).values())
        texts += [text for _, result in self.results for text in _texts_in(result)]
        for fact in self.facts:
            yield from (one for one in fact.values.values() if one.kind != "address")
            texts += [text for one in fact.values.values() for text in one.by_language.values()]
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
        lines += [f"{label}: {text}" for label, text in from_the_profile(self.terms).items()]
        lines += [f"The customer's name: {self.name}"] if self.name else []
        lines += [f"{name} gave {json.dumps(r, ensure_ascii=False)}" for name, r in self.results]
        return list(dict.fromkeys(lines))


def _results_without_facts(terms: Terms, case_file: CaseFile) -> Iterator[tuple[str, Any]]:
    for answered in case_file.answered:
        tool = terms.tool(answered.call.name)
        if not (tool and answered.ok) or answered.observation.facts:
            continue
        if isinstance(answered.result, Products):
            yield (
                tool.name,
                [one.description for one in answered.result.variants if one.description],
            )
        elif isinstance(answered.result, ActionAnswer) and tool.route == "action":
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
