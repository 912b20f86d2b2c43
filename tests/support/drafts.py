"""Scores the claim checker on labelled drafts. `python -m tests.support.drafts FILE…` scores any
other file; docs/claim-checker.md gives the format."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from refund_agent.core.arguments import Finding, ProseReport
from refund_agent.core.record import Json
from refund_agent.core.transcript import Call, DeciderResponse, Inbox, Observation, Transcript, Turn
from refund_agent.replies.claims import check_draft

DATA = Path(__file__).parents[1] / "data" / "claims"
NOW = datetime(2026, 12, 21, 10, tzinfo=UTC)
SITUATIONS: dict[str, list[Json]] = json.loads((DATA / "situations.json").read_text("utf-8"))


@dataclass(frozen=True)
class Labelled:
    situation: str
    true: bool
    text: str
    cites: list[str] | None  # None for a customer message

    def reasons(self, situations: dict[str, list[Json]]) -> list[str]:
        transcript = transcript_of(situations[self.situation])
        return check_draft(draft_of(self.text, self.cites), transcript)


def transcript_of(steps: list[Json], ticket: str = "Please look into my order.") -> Transcript:
    calls, observations = [], {}
    for number, step in enumerate(steps, start=1):
        call_id = f"call_{number}"
        calls.append(Call(call_id=call_id, name=step["tool"], arguments=step.get("arguments", {})))
        observations[call_id] = Observation(
            call_id=call_id,
            ok="error" not in step,
            source="test",
            observed_at=NOW + timedelta(seconds=number),
            data=step.get("data"),
            error=step.get("error"),
        )
    turn = Turn(inbox=Inbox(), reply=DeciderResponse(), calls=calls)
    return Transcript(ticket=ticket, turns=[turn], observations=observations)


def draft_of(text: str, cites: list[str] | None = None) -> ProseReport:
    if cites is None:
        return ProseReport(status="completed", findings=[], customer_message=text)
    finding = Finding(claim=text, evidence=cites)
    return ProseReport(status="completed", findings=[finding], customer_message="Thank you.")


def labelled(path: Path) -> Iterator[Labelled]:
    situation = ""
    for line in path.read_text("utf-8").splitlines():
        if line.startswith("== "):
            situation = line[3:].strip()
        elif line.startswith(("+ ", "- ")):
            text, cites = line[2:].replace("\\n", "\n"), None
            if text.startswith("["):
                numbers, _, text = text[1:].partition("] ")
                cites = [f"call_{number}" for number in numbers.replace(",", " ").split()]
            yield Labelled(situation, line[0] == "+", text, cites)
        elif line.strip() and not line.startswith("#"):
            raise ValueError(f"{path}: a line starts with '== ', '+ ', '- ' or '#': {line}")


def score(path: Path) -> tuple[dict[bool, tuple[int, int]], list[str]]:
    """For true drafts and for false ones, how many were judged rightly of how many; the misses."""
    beside = path.with_suffix(".json")
    situations = SITUATIONS | (json.loads(beside.read_text("utf-8")) if beside.exists() else {})
    counts, misses = {True: (0, 0), False: (0, 0)}, []
    for draft in labelled(path):
        reasons = draft.reasons(situations)
        right = draft.true != bool(reasons)
        counts[draft.true] = (counts[draft.true][0] + right, counts[draft.true][1] + 1)
        if not right:
            misses.append(f"{draft.situation}: {draft.text!r} -> {reasons[:1] or 'passed'}")
    return counts, misses


if __name__ == "__main__":
    for name in sys.argv[1:]:
        counts, misses = score(Path(name))
        print(*misses, name, sep="\n")
        for label, (right, total) in zip(
            ("true passed", "false stopped"), counts.values(), strict=True
        ):
            print(f"  {label}: {right}/{total} ({right / max(total, 1):.1%})")
