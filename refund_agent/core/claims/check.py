"""Runs every check on a draft, and words the reasons to reject it."""

from collections.abc import Iterator
from dataclasses import dataclass

from refund_agent.core.claims.amounts import Amount
from refund_agent.core.claims.clauses import clauses
from refund_agent.core.claims.dates import Date
from refund_agent.core.claims.evidence import Evidence, code_seen, combine, gather
from refund_agent.core.claims.lookups import invented_waits, judge_absence
from refund_agent.core.claims.mentions import Id, mark
from refund_agent.core.claims.reading import Kind, read_claims
from refund_agent.core.claims.refunds import RefundRecord, read_refunds, totals
from refund_agent.core.claims.verdicts import judge
from refund_agent.core.draft import Draft, Finding
from refund_agent.core.text import clip
from refund_agent.core.transcript import Observation, Transcript

REPORT_TOOL = "submit_report"
MOST_REASONS = 20
_LONGEST_QUOTE = 160
_NOUNS = {Id: "id", Amount: "amount", Date: "date"}


@dataclass(frozen=True)
class _Source:
    """Some of a run's observations, and what they show."""

    name: str
    evidence: Evidence
    record: RefundRecord
    codes: set[str]


class _Run:
    def __init__(self, transcript: Transcript) -> None:
        self.observations = {
            call.call_id: observation
            for call, observation in transcript.observed()
            if call.name != REPORT_TOOL
        }
        self._evidence = {key: gather(seen) for key, seen in self.observations.items()}
        self._sources: dict[frozenset[str], _Source] = {}
        self.whole = self._source("any observation", frozenset(self.observations))

    def cited(self, call_ids: list[str]) -> _Source:
        key = frozenset(call_ids)
        if key not in self._sources:
            self._sources[key] = self._source("the calls that it cites", key)
        return self._sources[key]

    def _source(self, name: str, call_ids: frozenset[str]) -> _Source:
        keys = [key for key in self.observations if key in call_ids]
        observations: list[Observation] = [self.observations[key] for key in keys]
        record = read_refunds(observations)
        evidence = combine([self._evidence[key] for key in keys])
        evidence.money.update(totals(record.refunds))
        codes = {code_seen(seen.error) for seen in observations if seen.error}
        return _Source(name, evidence, record, codes)


def check_draft(draft: Draft, transcript: Transcript) -> list[str]:
    """The reasons to reject a report; none if it may stand. Hypotheses need no evidence."""
    run = _Run(transcript)
    reasons = [
        f"Finding {number}: {fault}."
        for number, finding in enumerate(draft.findings, start=1)
        for fault in _finding_faults(finding, run)
    ]
    faults = _faults(draft.customer_message, run.whole, run.whole)
    return _trimmed(reasons + [f"customer_message: {fault}." for fault in faults])


def check_text(text: str, transcript: Transcript) -> list[str]:
    """The reasons not to send these words to the customer."""
    whole = _Run(transcript).whole
    return _trimmed([f"The text: {fault}." for fault in _faults(text, whole, whole)])


def _finding_faults(finding: Finding, run: _Run) -> Iterator[str]:
    for call_id in finding.evidence:
        if call_id not in run.observations:
            yield f"it cites '{clip(call_id, 40)}', which is no answered tool call of this run"
    yield from _faults(finding.claim, run.cited(finding.evidence), run.whole)


def _faults(text: str, source: _Source, whole: _Source) -> Iterator[str]:
    marked = mark(text)

    def quoting(words: str, fault: str) -> str:
        return f'"{clip(marked.quote(words), _LONGEST_QUOTE)}" {fault}'

    for mention in dict.fromkeys(marked.mentions):
        if not source.evidence.shows(mention):
            noun = (
                "number" if isinstance(mention, Amount) and mention.bare else _NOUNS[type(mention)]
            )
            fix = (
                "cite the call that shows it"
                if whole.evidence.shows(mention)
                else "correct it or leave it out (the ticket, notes and arguments are no evidence)"
            )
            yield f"the {noun} '{clip(mention.text, 80)}' is not in {source.name}; {fix}"
    parts = [clause for clause in clauses(marked.text) if clause.text]
    for clause in parts:
        if clause.asserted and (fault := judge_absence(clause, source.codes)):
            yield quoting(clause.text, fault)
    for claim in read_claims(parts):
        if fault := judge(claim, marked, whole.record):
            yield quoting(claim.clause.text, fault)
        elif source is not whole and judge(claim, marked, source.record):
            yield quoting(claim.clause.text, "does not follow from the calls that it cites")
        if claim.kind is Kind.COMING:
            for fault in invented_waits(claim.clause, whole.evidence):
                yield quoting(claim.clause.text, fault)


def _trimmed(reasons: list[str]) -> list[str]:
    return list(dict.fromkeys(reasons))[:MOST_REASONS]
