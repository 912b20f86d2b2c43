"""The next step on a ticket about a job: read it, look up its error, and check for an outage."""

import re
from datetime import datetime

from refund_agent.core.errors import Code
from refund_agent.core.record import Json
from refund_agent.core.text import clip
from refund_agent.core.transcript import Observation, Proposal
from refund_agent.deciders.rules.phrases import plain, says
from refund_agent.deciders.rules.progress import Progress, call, data_of
from refund_agent.deciders.rules.report import Outcome, hand_over, quoted, submit

MAX_JOBS = 3
MAX_GUESSES = 3
QUOTE_CHARACTERS = 300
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
    return submit([*outcomes, _guesses(text)])


def _job_ids(text: str) -> list[str]:
    """Once one id is called a job, others count only if they start alike."""
    labelled, bare = _LABELLED_JOB.findall(text), _BARE_JOB.findall(text)
    starts = {job_id.upper().partition("-")[0] for job_id in labelled or bare[:1]}
    alike = [job_id for job_id in bare if job_id.upper().partition("-")[0] in starts]
    return list({job_id.upper(): job_id for job_id in labelled + alike}.values())[: MAX_JOBS + 1]


def _follow_ups(run: Progress, text: str, job_ids: list[str]) -> list[Proposal]:
    jobs = [data_of(read)["job"] for read in run.all_seen("read_job_status") if read.ok]
    codes = [job.get("error_code") for job in jobs] if job_ids else _ERROR_CODE.findall(text)[:1]
    searches = [call("search_docs", query=code) for code in dict.fromkeys(codes) if code]
    if run.untried(*searches):
        return searches
    suspected = bool(jobs) and says("outage", plain(text))
    unexplained = any(job["status"] != "succeeded" and not _own_fault(run, job) for job in jobs)
    return [call("read_service_status")] if suspected or unexplained or not job_ids else []


def _passage(run: Progress, code: str | None) -> tuple[Json, Observation] | None:
    """Only a passage that names the code explains it."""
    search = run.seen("search_docs", query=code) if code else None
    naming = [p for p in data_of(search).get("passages", []) if code in p["text"] + p["title"]]
    return (naming[0], search) if naming and search else None


def _own_fault(run: Progress, job: Json) -> bool:
    """Whether the docs give a cause that is not an outage."""
    found = _passage(run, job.get("error_code"))
    return found is not None and not says("outage", plain(found[0]["text"]))


def _review(run: Progress, job_id: str) -> Outcome:
    read = run.seen("read_job_status", job_id=job_id)
    if not read or not read.ok:
        return _unread(job_id, read)
    outcome, job = Outcome(), data_of(read)["job"]
    name, code = f"{job['kind']} job {job['job_id']}", job.get("error_code")
    ending = f"failed with {code}" if code else f"has the status “{job['status']}”"
    outcome.tell(f"The {name} {ending}.", read)
    if found := _passage(run, code):
        passage, search = found
        outcome.tell(quoted("Our documentation", passage), search)
        if says("access", plain(passage["text"])):
            role = data_of(read)["account"]["role"]
            outcome.tell(f"The account's current role is {role}.", read)
            outcome.open_questions.append(f"Which role did the account have when the {name} ran?")
    in_outage = _tell_service(run, outcome, job)
    if job["status"] == "succeeded":
        outcome.escalate(f"The {name} shows no failure. What does the customer see?")
    elif not (_own_fault(run, job) or (in_outage and (found or not code))):
        outcome.say("I could not establish the cause.")
        outcome.escalate(f"Neither the docs nor an outage explain the {name}. What does?")
    return outcome


def _tell_service(run: Progress, outcome: Outcome, job: Json) -> bool:
    """Returns whether the job met an outage: one of its own service, begun before it."""
    read = run.seen("read_service_status")
    services = data_of(read).get("services", [])
    service = next((each for each in services if each["service"] == job.get("service")), None)
    if not read or not service:
        return False
    if service["status"] == "operational":
        outcome.tell(_service_sentence(service), read)
        return False
    if datetime.fromisoformat(service["since"]) > datetime.fromisoformat(job["updated_at"]):
        outcome.note(f"{_service_sentence(service)} It began after the job ran.", read)
        return False
    outcome.tell(_service_sentence(service), read)
    outcome.open_questions.append(f"When will the {service['service']} service be back?")
    return True


def _service_sentence(service: Json) -> str:
    incident = f" (incident {service['incident_id']})" if service.get("incident_id") else ""
    return f"The {service['service']} service's status is now “{service['status']}”{incident}."


def _unread(job_id: str, read: Observation | None) -> Outcome:
    code = read.error.code if read and read.error else None
    if code == Code.PERMISSION_DENIED:
        question = f"Which workspace is job {job_id} in, and should this account see it?"
        outcome = hand_over(question, "I do not have access to that job from this workspace.")
    elif code == Code.NOT_FOUND:
        question = f"Is {job_id} the right job id?"
        outcome = hand_over(question, "I could not find that job. Please check its id.")
    else:
        question = f"Job {job_id} was not read. What is its status?"
        outcome = hand_over(question, "I was not able to check every job that you mention.")
    if read and code:
        outcome.note(f"The job look-up ended with {code}.", read)
    return outcome


def _review_without_a_job(run: Progress, text: str) -> Outcome:
    outcome = hand_over("The ticket names no job. Which one is it about?")
    if found := _passage(run, next(iter(_ERROR_CODE.findall(text)), None)):
        outcome.tell(quoted("Our documentation", found[0]), found[1])
    read = run.seen("read_service_status")
    for service in data_of(read).get("services", []):
        if read and service["status"] != "operational":
            record = outcome.tell if service["service"] in text.lower() else outcome.note
            record(_service_sentence(service), read)
    outcome.say("If this is about a job, please send us its id.")
    return outcome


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
