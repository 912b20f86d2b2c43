"""Plans an eval: which setups to measure, and on which cases."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

from refund_agent.core.errors import BadInput
from refund_agent.profiles import Profile
from refund_agent.profiles.loading import with_instructions
from refund_agent.settings import Settings
from refund_ops.evals.cases import Case

DeciderName = Literal["claude", "rules"]


@dataclass(frozen=True)
class Setup:
    """One configuration of the agent to measure, which is one column of the results."""

    model: str | None  # None for the rule-based decider
    rung: int | None = None  # None means each case's own rung
    chatbot: bool = False
    instructions: Path | None = None  # replaces the profile's instructions

    @property
    def decider(self) -> DeciderName:
        return "claude" if self.model else "rules"

    @property
    def label(self) -> str:
        who = self.model or "rules (no model)"
        who = f"{self.instructions}, {who}" if self.instructions else who
        if self.chatbot:
            return f"chatbot, {who}"
        return who if self.rung is None else f"rung {self.rung}, {who}"


@dataclass(frozen=True)
class Plan:
    setups: list[Setup]
    cases: list[Case]
    left_out: list[str]
    repeat: int

    @property
    def size(self) -> int:
        return len(self.setups) * len(self.cases) * self.repeat


def choose_model(settings: Settings, decider: DeciderName | None, model: str | None) -> str | None:
    """The model that the options and settings call for, or None for the rules."""
    if decider == "rules" and model:
        raise BadInput("The rule-based decider uses no model. Leave out --decider or --model.")
    if decider == "rules" or not (decider or model or settings.has_model):
        return None
    if not settings.has_model:
        raise BadInput(
            f"Running {model or settings.model} needs ANTHROPIC_API_KEY. "
            "Set it, or use the rule-based decider (--decider rules)."
        )
    return model or settings.model


def make_plan(
    settings: Settings,
    profiles: dict[str, Profile],
    cases: list[Case],
    *,
    model: str | None,
    rung: int | None,
    repeat: int,
    compare: str | None,
) -> Plan:
    parts = [part.strip() for part in (compare or "").split(",")]
    files = [Path(part) for part in parts if is_instructions_file(part)]
    words = [word for part in parts if not is_instructions_file(part) for word in part.split()]
    rungs = _rungs(words, [profiles[case.profile] for case in cases])
    if rungs and rung is not None:
        raise BadInput("--compare names the rungs, so leave out --rung.")
    rungs = rungs or ([] if rung is None else [rung])
    named = [word for word in words if word != "rungs" and not word.isdecimal()]
    models = list(dict.fromkeys(_model(settings, word) for word in named)) or [model]

    rung_choices: list[int | None] = [*rungs] or [None]
    if files and None in models:
        raise BadInput("The rule-based decider reads no instructions. Set ANTHROPIC_API_KEY.")
    for file, name in product(files, {case.profile for case in cases}):
        _check_instructions(profiles[name], file)
    prompts: list[Path | None] = [*dict.fromkeys(files)]
    # A single file of instructions is compared with the profile's own.
    prompts = [None, *prompts] if len(prompts) < 2 else prompts
    setups = [
        Setup(m, number, False, file) for m, number, file in product(models, rung_choices, prompts)
    ]
    if words and (baseline := next(filter(None, models), None)):
        setups.insert(0, Setup(baseline, chatbot=True))

    # Every column gets the same cases, or their rates could not be compared.
    kept = [case for case in cases if all(_fits(case, profiles, number) for number in rungs)]
    if not kept:
        raise BadInput(
            f"No case can run at rung {' and '.join(map(str, rungs))}: a case's profile must have "
            "that rung, and the case must not name another. `refund` has rungs 1 to 4."
        )
    return Plan(setups, kept, [case.name for case in cases if case not in kept], repeat)


def is_instructions_file(word: str) -> bool:
    return word.lower().endswith((".md", ".markdown", ".txt"))


def _check_instructions(profile: Profile, file: Path) -> None:
    changed = with_instructions(profile, file)
    try:
        changed.instructions(profile.rung(None)[1])
    except BadInput as error:
        raise BadInput(f"{file}: {error}.") from None


def _rungs(words: list[str], profiles: list[Profile]) -> list[int]:
    numbers = {int(word) for word in words if word.isdecimal()}
    if "rungs" in words:
        numbers |= {number for profile in profiles for number in profile.file.rungs}
        if not numbers:
            raise BadInput("No case's profile has rungs. Name deciders: --compare rules,claude.")
    return sorted(numbers)


def _model(settings: Settings, word: str) -> str | None:
    if word == "rules":
        return None
    if word.startswith("rung") or not re.search("[a-zA-Z]", word):
        raise BadInput(f"--compare cannot read {word}. Give rungs or models: 2,4 or rules,claude.")
    return choose_model(settings, "claude", None if word == "claude" else word)


def _fits(case: Case, profiles: dict[str, Profile], rung: int) -> bool:
    return rung in profiles[case.profile].file.rungs and case.rung in (None, rung)
