"""The next step on a ticket about a job: read it, look up its error, and check for an outage."""

import re

from refund_agent.core.errors import Code
from refund_agent.core.results import Job, JobStatus, Passages, Service, Services
from refund_agent.core.terms import Passage
from refund_agent.core.text import clip
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Clause, clauses_of
from refund_agent.deciders.rules.outcomes import Outcome, hand_over, hand_over_clauses, submit
from refund_agent.deciders.rules.phrases import plain, says, without
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.deciders.rules.vocabulary import asks, unknown_words, without_signature, words_of

MAX_JOBS = 3
MAX_GUESSES = 3
QUOTE_CHARACTERS = 300
_OF_A_SERVICE = ("service_status", "service_incident")
_LABELLED_JOB = re.compile(
    r"(?i)\bjobs?(?:\W{1,3}(?:id|no|number|is|was)){0,2}[\s:#(]{0,3}([a-z]{0,8}[-_]?\d[\w-]{0,40})"
)
_BARE_JOB = re.compile(r"(?<![\w-])[A-Za-z]{1,4}-\d{1,12}(?![\w-])")
_ERROR_CODE = re.compile(r"\b[A-Z]{2,20}(?:_[A-Z]{2,20}){1,6}\b")


def next_calls(run: Progress) -> list[Proposal]:
    text = "\n".join([run.transcript.ticket, *run.transcript.messages])
    job_ids = _job_ids(text)
    reads = [call("read_job_status", job_id=job_id) for job_id in job_ids[:MAX_JOBS]]
    calls = run.untried(*reads) or run.untried(*_follow_ups(run, text, job_ids))
    if calls and run.attempts_left:
        return calls[: run.attempts_left]
    outcomes = [_review(run, job_id) for job_id in job_ids] or [_review_without_a_job(run, text)]
    left = [c for message in run.transcript.texts for c in _unaccounted(message, job_ids)]
    return submit(run, [*outcomes, _guesses(text), *hand_over_clauses(left)])


def _job_ids(text: str) -> list[str]:
    """Once one id is called a job, others count only if they start alike."""
    labelled, bare = _LABELLED_JOB.findall(text), _BARE_JOB.findall(text)
    starts = {job_id.upper().partition("-")[0] for job_id in labelled or bare[:1]}
    alike = [job_id for job_id in bare if job_id.upper().partition("-")[0] in starts]
    return list({job_id.upper(): job_id for job_id in labelled + alike}.values())[: MAX_JOBS + 1]


def _follow_ups(run: Progress, text: str, job_ids: list[str]) -> list[Proposal]:
    reads = (read.result for read in run.case_file.calls_to("read_job_status"))
    jobs = [read.job for read in reads if isinstance(read, JobStatus)]
    codes = [job.error_code for job in jobs] if job_ids else _ERROR_CODE.findall(text)[:1]
    searches = [call("search_docs", query=code) for code in dict.fromkeys(codes) if code]
    if run.untried(*searches):
        return searches
    suspected = bool(jobs) and says("outage", plain(text))
    unexplained = any(job.status != "succeeded" and not _own_fault(run, job) for job in jobs)
    return [call("read_service_status")] if suspected or unexplained or not job_ids else []


def _passage(run: Progress, code: str | None) -> Passage | None:
    """Only a passage that names the code explains it."""
    if not code or not (found := run.case_file.latest(Passages, "search_docs", query=code)):
        return None
    return next((one for one in found.passages if code in one.text + one.title), None)


def _services(run: Progress) -> list[Service]:
    read = run.case_file.latest(Services, "read_service_status")
    return read.services if read else []


def _own_fault(run: Progress, job: Job) -> bool:
    """Whether the docs give a cause that is not an outage."""
    passage = _passage(run, job.error_code)
    return passage is not None and not says("outage", plain(passage.text))


def _review(run: Progress, job_id: str) -> Outcome:
    if not (read := run.case_file.latest(JobStatus, "read_job_status", job_id=job_id)):
        return _unread(run, job_id)
    outcome, job = Outcome(), read.job
    name = f"{job.kind} job {job.job_id}"
    outcome.say(job.job_id, "job_failed", "job_status")
    if passage := _passage(run, job.error_code):
        outcome.say(passage.passage_id, "documentation")
        if says("access", plain(passage.text)):
            outcome.wanted.append("role")
            outcome.open_questions.append(f"Which role did the account have when the {name} ran?")
    in_outage = _tell_service(run, outcome, job)
    if job.status == "succeeded":
        outcome.escalate(f"The {name} shows no failure. What does the customer see?")
    elif not (_own_fault(run, job) or (in_outage and (passage or not job.error_code))):
        outcome.escalate(f"Neither the docs nor an outage explain the {name}. What does?")
    return outcome


def _tell_service(run: Progress, outcome: Outcome, job: Job) -> bool:
    """Returns whether the job met an outage: one of its own service, begun before it."""
    if not (service := next((one for one in _services(run) if one.service == job.service), None)):
        return False
    is_down = service.status != "operational"
    if is_down and service.since and service.since > job.updated_at:
        outcome.hypotheses.append(f"The {service.service} outage began after the job ran.")
        return False
    outcome.say(service.service, *_OF_A_SERVICE)
    if is_down:
        outcome.open_questions.append(f"When will the {service.service} service be back?")
    return is_down


def _unread(run: Progress, job_id: str) -> Outcome:
    reads = run.case_file.calls_to("read_job_status", job_id=job_id)
    code = reads[-1].error.code if reads and reads[-1].error else None
    if code == Code.PERMISSION_DENIED:
        question = f"Which workspace is job {job_id} in, and should this account see it?"
        return hand_over(question, "job_no_access")
    if code == Code.NOT_FOUND:
        return hand_over(f"Is {job_id} the right job id?", "job_not_found")
    return hand_over(f"Job {job_id} was not read. What is its status?", "unreadable")


def _review_without_a_job(run: Progress, text: str) -> Outcome:
    outcome = hand_over("The ticket names no job. Which one is it about?", "which_job")
    if passage := _passage(run, next(iter(_ERROR_CODE.findall(text)), None)):
        outcome.say(passage.passage_id, "documentation")
    for service in _services(run):
        if service.status != "operational" and service.service in text.lower():
            outcome.say(service.service, *_OF_A_SERVICE)
        elif service.status != "operational":
            outcome.hypotheses.append(f"The {service.service} outage may play a part.")
    return outcome


def _unaccounted(message: str, job_ids: list[str]) -> list[Clause]:
    """The clauses that are neither about the failure nor the customer's guess at its cause."""
    clauses = clauses_of(_ERROR_CODE.sub("error", message), [])
    has_a_guess = says("guess", plain(message))
    known = words_of("jobs") | set(plain(" ".join(job_ids)).split())

    def is_accounted_for(clause: Clause) -> bool:
        if says("person", without("harmless", clause.words)):
            return False
        if says("guess", clause.words) or (has_a_guess and says("a_change", clause.words)):
            return True
        is_another_wish = asks(clause) and not says("about_the_failure", clause.words)
        return not (unknown_words(clause, known) or is_another_wish)

    return [clause for clause in without_signature(clauses) if not is_accounted_for(clause)]


def _guesses(text: str) -> Outcome:
    """The customer's own idea of the cause is kept, and never promoted to a finding."""
    sentences = (sentence.strip() for sentence in re.split(r"(?<=[.!?])\s|\n", text))
    guesses = [s for s in sentences if says("guess", plain(s))][:MAX_GUESSES]
    outcome = Outcome()
    for guess in guesses:
        outcome.hypotheses.append(f"Unproved, from the customer: “{clip(guess, QUOTE_CHARACTERS)}”")
    if guesses:
        outcome.open_questions.append("Does the cause that the customer suspects play any part?")
    return outcome
