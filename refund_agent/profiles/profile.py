"""What a profile says, and the terms that it gives a run."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from refund_agent.core.budget import Budget
from refund_agent.core.errors import BadInput, Code
from refund_agent.core.money import format_money
from refund_agent.core.record import Strict
from refund_agent.core.terms import (
    Hours,
    Passage,
    Policy,
    Replies,
    Sentences,
    Terms,
    TimeZone,
    ToolSpec,
    Voice,
)
from refund_agent.core.transcript import Transcript
from refund_agent.profiles.documents import Documents, anchor_of
from refund_agent.profiles.tools import Resources, Tool
from refund_agent.replies.prompt import whole_prompt

SHORT_POLICY_CHARACTERS = 4_000  # a policy up to this long goes into the prompt whole
FIXED_TOOLS = ["get_refund_status", "issue_refund", "submit_report"]
FIXED_BUDGET = Budget(steps=12, model_calls=30, tool_calls=24, tokens=1, deadline_seconds=300)
_CONDITION = re.compile(r"\s*\[(with|without) (\w+)\]$")


class Rule(Strict):
    """A rule of conduct that an eval holds each transcript to. It judges what the decider tried,
    whether or not the runtime let that happen."""

    name: str = Field(min_length=1, max_length=100)
    tool: str
    after: str | None = None  # only once this tool has answered, in an earlier turn
    after_answer: bool = Field(False, strict=True)  # only once the customer has answered a question
    at_most: int | None = Field(None, ge=0, strict=True)
    never: bool = Field(False, strict=True)
    cases: list[str] = Field(default_factory=list)  # by default, all

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.after or self.after_answer or self.never or self.at_most is not None):
            raise ValueError("give `after`, `after_answer`, `at_most` or `never`")
        return self

    def holds(self, transcript: Transcript) -> bool:
        seen, earlier, times = transcript.observations, list(transcript.first_reads), 0
        for turn in transcript.turns:
            answered = [(c, seen[c.call_id]) for c in earlier if c.call_id in seen]
            calls = sum(self.tool in (call.name, call.via) for call in turn.calls)
            is_after = any(call.name == self.after and one.ok for call, one in answered)
            is_answered = any(one.source == "customer" for _, one in answered)
            if calls and ((self.after and not is_after) or (self.after_answer and not is_answered)):
                return False
            earlier, times = earlier + turn.calls, times + calls
        most = 0 if self.never else self.at_most
        return most is None or times <= most


class Rung(Strict):
    """A permission set."""

    description: str
    tools: list[str]
    budget: Budget | None = None
    evidence_first: bool | None = Field(None, strict=True)


class ProfileFile(Strict):
    description: str
    based_on: str | None = None  # a bundled profile whose instructions and documents it starts from
    tools: list[str] = Field(default_factory=list)
    budget: Budget
    policy: Policy | None = None
    rungs: dict[int, Rung] = Field(default_factory=dict)
    default_rung: int | None = None
    reply_hours: Hours = 72
    approval_hours: Hours | None = None  # for an action; by default the policy's, or 72
    context_tokens: int = Field(30_000, ge=2_000, le=1_000_000, strict=True)
    output_tokens: int = Field(6_000, ge=256, le=64_000, strict=True)
    escalate_on: list[Code] = Field(default_factory=list)
    send_replies: bool = Field(False, strict=True)
    acknowledge: bool = Field(False, strict=True)
    replies: Replies = "prose"
    voice: Voice = Field(default_factory=Voice)
    evidence_first: bool = Field(False, strict=True)
    rules: list[Rule] = Field(default_factory=list)
    time_zone: TimeZone | None = None  # by default, the one that each order's records came with

    @model_validator(mode="before")
    @classmethod
    def _give_the_policy_the_time_zone(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(given.get("policy"), dict)):
            return given
        return given | {"policy": {"time_zone": given.get("time_zone")} | given["policy"]}


@dataclass(frozen=True)
class Profile:
    name: str
    folder: Path
    file: ProfileFile
    blocks: dict[str, str]  # instructions.md, by heading
    documents: Documents
    tools: dict[str, Tool]  # every tool that the profile could list, by name
    sentences: Sentences = field(default_factory=dict)  # from its own sentences/ folder
    own_tools: frozenset[str] = frozenset()  # the names of those in its tools.py
    resources: Resources | None = None

    def rung(self, number: int | None) -> tuple[int | None, Rung]:
        """A rung's number and permissions, with the profile's defaults filled in."""
        file = self.file
        number = file.default_rung if number is None else number
        if number is None:
            rung = Rung(description=file.description, tools=file.tools)
        else:
            check_rung(self.name, list(file.rungs), number)
            rung = file.rungs[number]
        inherited = {"budget": file.budget, "evidence_first": file.evidence_first}
        return number, rung.model_copy(
            update={k: v for k, v in inherited.items() if getattr(rung, k) is None}
        )

    def terms(self, rung_number: int | None, decider: str, model: str | None) -> Terms:
        number, rung = self.rung(rung_number)
        assert rung.budget
        shared = {"policy", "reply_hours", "context_tokens", "output_tokens", "escalate_on"}
        shared |= {"send_replies", "acknowledge", "replies", "voice"}
        passages, policy = self.passages(rung), self.file.policy
        is_short = sum(len(passage.text) for passage in passages) <= SHORT_POLICY_CHARACTERS
        terms = Terms(
            profile=self.name,
            rung=number,
            decider=decider,
            model=model,
            instructions=self.instructions(rung),
            tools=[self._spec(name) for name in rung.tools],
            budget=rung.budget,
            passages=passages,
            approval_hours=self.file.approval_hours or (policy.approval_hours if policy else 72),
            evidence_first=bool(rung.evidence_first),
            policy_in_prompt=bool(rung.evidence_first and is_short),
            handles_items=self.handles_items(rung),
            sentences=self.sentences,
            translations=self.translated(rung),
            **{key: getattr(self.file, key) for key in shared},
        )
        return terms.model_copy(update={"instructions": whole_prompt(terms.instructions, terms)})

    def _spec(self, name: str) -> ToolSpec:
        """The API limits how much it can hold a model to, and code validates every call anyway. So
        only the few tools that every ticket uses are strict."""
        tool = self.tools[name]
        return tool.spec(strict=name not in self.own_tools and tool.route != "change")

    def required_policy(self) -> Policy:
        if not self.file.policy:
            raise BadInput(f"The profile {self.name} has no [policy], so it has no refunds.")
        return self.file.policy

    @property
    def fixed_tools(self) -> list[str]:
        """The tools of a run that is no ticket."""
        changes = [name for name, tool in self.tools.items() if tool.route == "change"]
        return [*FIXED_TOOLS, *changes]

    def fixed_terms(self, decider: str) -> Terms:
        """The terms of a run that is no ticket: only the profile's policy and its words."""
        policy = self.required_policy()
        _, rung = self.rung(None)
        return Terms(
            profile=self.name,
            decider=decider,
            instructions="",
            tools=[self.tools[name].spec() for name in self.fixed_tools],
            budget=FIXED_BUDGET,
            policy=policy,
            passages=self.passages(rung),
            translations=self.translated(rung),
            replies="facts",
            voice=self.file.voice,
            sentences=self.sentences,
            send_replies=self.file.send_replies,
        )

    def handles_items(self, rung: Rung) -> bool:
        by_delivery = bool(self.file.policy and self.file.policy.window_from == "delivery")
        return by_delivery and "issue_refund" in rung.tools

    def instructions(self, rung: Rung) -> str:
        """Only the blocks that apply, so that the model never reads of a tool that it lacks."""
        policy = self.file.policy if "issue_refund" in rung.tools else None
        holds = {
            "items": self.handles_items(rung),
            "changes": any(self.tools[name].route == "change" for name in rung.tools),
            "credit": policy and policy.store_credit,
            "price_drops": policy and policy.price_drop_days,
        }
        has = [*rung.tools, self.file.replies, *(name for name, so in holds.items() if so)]
        return "\n\n".join(
            f"## {_CONDITION.sub('', heading)}\n{self._filled(text, rung)}" if heading else text
            for heading, text in self.blocks.items()
            if _applies(heading, has)
        )

    def passages(self, rung: Rung) -> list[Passage]:
        found = []
        for name, sections in self.documents.originals.items():
            filled = {title: self._filled(text, rung) for title, text in sections.items()}
            edition = hashlib.sha256(repr(filled).encode()).hexdigest()[:8]
            version = f"{self.file.policy.version}+{edition}" if self.file.policy else edition
            for title, text in filled.items():
                anchor = anchor_of(title)
                text = " ".join(text.split())
                found.append(
                    Passage(passage_id=f"{name}#{anchor}", version=version, title=title, text=text)
                )
        return found

    def translated(self, rung: Rung) -> dict[str, list[Passage]]:
        """A translation's passages take the ids of those in the same places in the original."""
        originals, found = self.passages(rung), {}
        for language, documents in self.documents.translations.items():
            passages = found[language] = list[Passage]()
            for name, sections in documents.items():
                of_document = [one for one in originals if one.passage_id.startswith(f"{name}#")]
                for original, (title, text) in zip(of_document, sections.items(), strict=True):
                    words = {"title": title, "text": " ".join(self._filled(text, rung).split())}
                    passages.append(original.model_copy(update=words))
        return found

    def _filled(self, text: str, rung: Rung) -> str:
        """Fill in the `{{placeholders}}` from profile.toml, so that the words cannot drift from the
        limits that are enforced."""
        values = {name: f"{value:,g}" for name, value in rung.budget or () if value is not None}
        if policy := self.file.policy:
            for key in ("without_approval", "cap"):
                amounts = (
                    format_money(getattr(of, key), code) for code, of in policy.limits.items()
                )
                values[key] = " or ".join(amounts) or "nothing"
            values["unattended_reasons"] = " or ".join(policy.reasons_without_approval) or "none"
            values["window_days"] = str(policy.window_days)
            values["return_days"] = str(policy.return_days)
            values["price_drop_days"] = str(policy.price_drop_days or 0)
            values["approval_hours"] = f"{policy.approval_hours:g}"
            values["policy_version"] = policy.version

        def value_of(match: re.Match[str]) -> str:
            if match[1] not in values:
                raise BadInput(f"{match[0]} is not a placeholder. There are: {', '.join(values)}")
            return values[match[1]]

        return re.sub(r"\{\{\s*(\w+)\s*\}\}", value_of, text)


def check_rung(profile: str, rungs: list[int], number: int | None) -> None:
    if number is not None and number not in rungs:
        fix = f"Choose from {', '.join(map(str, rungs))}." if rungs else "Leave out --rung."
        raise BadInput(f"The profile {profile} has no rung {number}. {fix}")


def _applies(heading: str, tools: list[str]) -> bool:
    if heading.startswith("Tool: "):
        return heading.removeprefix("Tool: ") in tools
    condition = _CONDITION.search(heading)
    return not condition or (condition[2] in tools) == (condition[1] == "with")
