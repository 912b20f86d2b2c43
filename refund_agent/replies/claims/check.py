"""Runs every check on a draft, and words the reasons to reject it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from refund_agent.core.arguments import Finding, ProseReport
from refund_agent.core.effects import State
from refund_agent.core.text import clip
from refund_agent.core.transcript import Call, Observation, Transcript
from refund_agent.replies.claims.amounts import Amount
from refund_agent.replies.claims.approvals import judge_approval, judge_limit
from refund_agent.replies.claims.charges import judge_charges
from refund_agent.replies.claims.clauses import Clause, clauses
from refund_agent.replies.claims.dates import Date
from refund_agent.replies.claims.details import judge_cause, judge_percentage, unbacked_details
from refund_agent.replies.claims.evidence import Evidence, Row, gather, rows
from refund_agent.replies.claims.figures import wrong_figures
from refund_agent.replies.claims.generalities import states_a_fact
from refund_agent.replies.claims.lookups import (
    Lookups,
    judge_absence,
    judge_deed,
    judge_read,
    read_lookups,
)
from refund_agent.replies.claims.mentions import Id, Marked, Mention, mark
from refund_agent.replies.claims.quotes import without_quotes
from refund_agent.replies.claims.reading import count_statuses, read_claims, read_together
from refund_agent.replies.claims.refunds import RefundRecord, read_refunds, totals
from refund_agent.replies.claims.requests import judge_requests
from refund_agent.replies.claims.roles import judge_roles
from refund_agent.replies.claims.states import wrong_states
from refund_agent.replies.claims.verdicts import judge
from refund_agent.replies.claims.waits import judge_wait, periods_in, windows_in

REPORT_TOOL = "submit_report"
MOST_REASONS = 20
# The check runs on the worker's event loop, so its work is bounded. A reply is about 120 words.
MOST_CHARACTERS = 12_000
MOST_STATEMENTS = 300  # clauses and status words
MOST_ROWS = 5_000  # of one result; far more than a model is shown
_TOO_LONG = "The draft says too much to check; shorten it, and give each fact once."
_LONGEST_QUOTE = 160
_LEAVE_IT_OUT = "correct it or leave it out (the ticket, notes and call arguments are no evidence)"
_NOUNS = {Id: "id", Amount: "amount", Date: "date"}


class _TooLongError(Exception):
    """The draft has used up the work that one check may take."""


@dataclass(frozen=True)
class _Seen:
    call: Call
    observation: Observation
    rows: list[Row]
    evidence: Evidence


class _Source:
    """Some of a run's observations, and what they show."""

    def __init__(self, name: str, seen: list[_Seen]) -> None:
        self.name = name
        self._seen = seen
        self.passages = [text for each in seen for text in each.evidence.passages]

    @cached_property
    def record(self) -> RefundRecord:
        return read_refunds([(each.observation, each.rows) for each in self._seen])

    @cached_property
    def lookups(self) -> Lookups:
        return read_lookups([(each.call, each.observation) for each in self._seen])

    @cached_property
    def periods(self) -> set[str]:
        fields = [period for each in self._seen for period in each.evidence.periods]
        return periods_in(" , ".join(self.passages + fields))

    @cached_property
    def windows(self) -> set[str]:
        return windows_in(" , ".join(self.passages))

    @cached_property
    def field_words(self) -> set[str]:
        return {word for each in self._seen for word in each.evidence.words}

    @cached_property
    def passage_words(self) -> set[str]:
        return set(re.findall("[a-z]+", " ".join(self.passages).lower()))

    def shows(self, mention: Mention) -> bool:
        if any(each.evidence.shows(mention) for each in self._seen):
            return True
        sums = totals(self.record.refunds)
        return isinstance(mention, Amount) and any(mention.equals(*total) for total in sums)


class _Run:
    def __init__(self, transcript: Transcript) -> None:
        self._seen: dict[str, _Seen] = {}
        for call, observation in transcript.observed():
            if call.name != REPORT_TOOL:
                its_rows = list(islice(rows(observation.data), MOST_ROWS))
                evidence = gather(observation, its_rows)
                self._seen[call.call_id] = _Seen(call, observation, its_rows, evidence)
        self._cited: dict[frozenset[str], _Source] = {}
        self._statements_left = MOST_STATEMENTS
        self.call_ids = frozenset(self._seen)
        self.whole = _Source("any observation", list(self._seen.values()))

    def cited(self, call_ids: list[str]) -> _Source:
        key = self.call_ids.intersection(call_ids)
        seen = [each for call_id, each in self._seen.items() if call_id in key]
        return self._cited.setdefault(key, _Source("the calls that it cites", seen))

    def spend(self, statements: int) -> None:
        self._statements_left -= statements
        if self._statements_left < 0:
            raise _TooLongError


def check_draft(draft: ProseReport, transcript: Transcript) -> list[str]:
    """The reasons to reject a report; none if it may stand. Hypotheses need no evidence."""
    return _check(draft.findings, "customer_message", draft.customer_message, transcript)


def check_text(text: str, transcript: Transcript) -> list[str]:
    """The reasons not to send these words to the customer."""
    return _check([], "The text", text, transcript)


def _check(findings: list[Finding], label: str, text: str, transcript: Transcript) -> list[str]:
    if len(text) + sum(len(finding.claim) for finding in findings) > MOST_CHARACTERS:
        return [_TOO_LONG]
    run = _Run(transcript)
    try:
        reasons = [
            f"Finding {number}: {fault}."
            for number, finding in enumerate(findings, start=1)
            for fault in _finding_faults(finding, run)
        ]
        reasons += [f"{label}: {fault}." for fault in _faults(text, run.whole, run)]
    except _TooLongError:
        return [_TOO_LONG]
    return list(dict.fromkeys(reasons))[:MOST_REASONS]


def _finding_faults(finding: Finding, run: _Run) -> Iterator[str]:
    for call_id in finding.evidence:
        if call_id not in run.call_ids:
            yield f"it cites '{clip(call_id, 40)}', which is no answered tool call of this run"
    yield from _faults(finding.claim, run.cited(finding.evidence), run)


def _faults(text: str, source: _Source, run: _Run) -> Iterator[str]:
    whole = run.whole
    marked = mark(text, {key for refund in whole.record.refunds for key in refund.ids})
    yield from _unbacked(marked, source, whole)
    parts = []
    for clause in clauses(without_quotes(marked, whole.passages)):
        run.spend(1 + count_statuses(clause.text))
        parts.append(clause)
    for clause, fault in _misstated(parts, marked, source, whole):
        yield f'"{clip(marked.quote(clause.text), _LONGEST_QUOTE)}" {fault}'


def _unbacked(marked: Marked, source: _Source, whole: _Source) -> Iterator[str]:
    for mention in dict.fromkeys(marked.mentions):
        if source.shows(mention):
            continue
        noun = "number" if isinstance(mention, Amount) and mention.bare else _NOUNS[type(mention)]
        fix = "cite the call that shows it" if whole.shows(mention) else _LEAVE_IT_OUT
        yield f"the {noun} '{clip(mention.text, 80)}' is not in {source.name}; {fix}"


def _misstated(
    parts: list[Clause], marked: Marked, source: _Source, whole: _Source
) -> Iterator[tuple[Clause, str]]:
    lookups = source.lookups if source.lookups.codes else whole.lookups
    for clause in (part for part in parts if part.asserted):
        faults = _clause_faults(clause, marked, whole, lookups)
        yield from ((clause, fault) for fault in faults if fault)
    only_policy = bool(whole.passages) and not whole.record.order_of
    claims = list(read_claims(parts, only_rules=only_policy))
    settled = any(refund.state == State.SUCCEEDED for refund in whole.record.refunds)
    for claim in claims if settled else read_together(claims):
        # The whole run is asked first, so that a stale citation cannot outvote a later read.
        if fault := judge(claim, marked, whole.record):
            yield claim.clause, fault
        elif source is not whole and judge(claim, marked, source.record):
            yield claim.clause, "does not follow from the calls that it cites"


def _clause_faults(
    clause: Clause, marked: Marked, whole: _Source, lookups: Lookups
) -> Iterator[str | None]:
    """Everything but where a refund stands."""
    text, record = clause.text, whole.record
    yield judge_wait(clause, whole.periods, whole.windows, bool(whole.passages))
    yield judge_absence(text, lookups)
    yield judge_deed(text, whole.lookups)
    yield judge_read(text, clause.sentence, whole.lookups, record)
    yield judge_approval(clause, marked, record, whole.passages)
    yield judge_limit(clause, marked, record)
    yield judge_cause(clause, record, whole.field_words)
    yield judge_percentage(text, whole.passages, whole.field_words)
    yield judge_roles(text, clause.sentence, whole.passages)
    yield from unbacked_details(clause, whole.field_words, whole.passage_words)
    yield from wrong_figures(clause, marked, record)
    if not clause.conditional:
        yield judge_requests(clause, marked, record)
    if states_a_fact(clause):
        yield judge_charges(text, marked, record)
        yield from wrong_states(text, marked, record)
