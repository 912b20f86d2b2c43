"""Runs every check on a draft, and words the reasons to reject it."""

from collections.abc import Iterator
from dataclasses import dataclass

from refund_agent.core.claims.amounts import Amount
from refund_agent.core.claims.clauses import Clause, clauses
from refund_agent.core.claims.dates import Date
from refund_agent.core.claims.evidence import Evidence, combine, gather
from refund_agent.core.claims.lookups import Lookups, judge_absence, read_lookups
from refund_agent.core.claims.mentions import Id, Marked, mark
from refund_agent.core.claims.quotes import without_quotes
from refund_agent.core.claims.reading import Kind, read_claims
from refund_agent.core.claims.refunds import RefundRecord, read_refunds, totals
from refund_agent.core.claims.states import wrong_states
from refund_agent.core.claims.verdicts import judge
from refund_agent.core.claims.waits import judge_wait
from refund_agent.core.draft import Draft, Finding
from refund_agent.core.text import clip
from refund_agent.core.transcript import Transcript

REPORT_TOOL = "submit_report"
MOST_REASONS = 20
_LONGEST_QUOTE = 160
_LEAVE_IT_OUT = "correct it or leave it out (the ticket, notes and call arguments are no evidence)"
_NOUNS = {Id: "id", Amount: "amount", Date: "date"}


@dataclass(frozen=True)
class _Source:
    """Some of a run's observations, and what they show."""

    name: str
    evidence: Evidence
    record: RefundRecord
    lookups: Lookups


class _Run:
    def __init__(self, transcript: Transcript) -> None:
        self._observed = [pair for pair in transcript.observed() if pair[0].name != REPORT_TOOL]
        self._evidence = {call.call_id: gather(seen) for call, seen in self._observed}
        self._cited: dict[frozenset[str], _Source] = {}
        self.call_ids = frozenset(self._evidence)
        self.whole = self._source("any observation", self.call_ids)

    def cited(self, call_ids: list[str]) -> _Source:
        key = self.call_ids.intersection(call_ids)
        if key not in self._cited:
            self._cited[key] = self._source("the calls that it cites", key)
        return self._cited[key]

    def _source(self, name: str, call_ids: frozenset[str]) -> _Source:
        observed = [pair for pair in self._observed if pair[0].call_id in call_ids]
        record = read_refunds([seen for _, seen in observed])
        evidence = combine([self._evidence[call.call_id] for call, _ in observed])
        evidence.money.update(totals(record.refunds))
        return _Source(name, evidence, record, read_lookups(observed))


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
        if call_id not in run.call_ids:
            yield f"it cites '{clip(call_id, 40)}', which is no answered tool call of this run"
    yield from _faults(finding.claim, run.cited(finding.evidence), run.whole)


def _faults(text: str, source: _Source, whole: _Source) -> Iterator[str]:
    marked = mark(text, {key for refund in whole.record.refunds for key in refund.ids})
    yield from _unbacked(marked, source, whole)
    for clause, fault in _misstated(marked, source, whole):
        yield f'"{clip(marked.quote(clause.text), _LONGEST_QUOTE)}" {fault}'


def _unbacked(marked: Marked, source: _Source, whole: _Source) -> Iterator[str]:
    for mention in dict.fromkeys(marked.mentions):
        if source.evidence.shows(mention):
            continue
        noun = "number" if isinstance(mention, Amount) and mention.bare else _NOUNS[type(mention)]
        fix = "cite the call that shows it" if whole.evidence.shows(mention) else _LEAVE_IT_OUT
        yield f"the {noun} '{clip(mention.text, 80)}' is not in {source.name}; {fix}"


def _misstated(marked: Marked, source: _Source, whole: _Source) -> Iterator[tuple[Clause, str]]:
    own_words = without_quotes(marked, whole.evidence.passages)
    parts = [clause for clause in clauses(own_words) if clause.text]
    only_policy = bool(whole.evidence.passages) and not whole.record.order_of
    claims = list(read_claims(parts, among_rules=only_policy))
    money_moves = any(claim.kind in (Kind.COMING, Kind.PROCESSING, Kind.ISSUED) for claim in claims)
    lookups = source.lookups if source.lookups.codes else whole.lookups
    for clause in (part for part in parts if part.asserted):
        if money_moves and (fault := judge_wait(clause, whole.evidence.passages)):
            yield clause, fault
        if fault := judge_absence(clause.text, lookups):
            yield clause, fault
        for fault in wrong_states(clause, marked, whole.record.statuses):
            yield clause, fault
    for claim in claims:
        # The whole run is asked first, so that a stale citation cannot outvote a later read.
        if fault := judge(claim, marked, whole.record):
            yield claim.clause, fault
        elif source is not whole and judge(claim, marked, source.record):
            yield claim.clause, "does not follow from the calls that it cites"


def _trimmed(reasons: list[str]) -> list[str]:
    return list(dict.fromkeys(reasons))[:MOST_REASONS]
