"""Answers a question about policy by quoting the shop's own passage."""

from refund_agent.core.results import Passages
from refund_agent.core.terms import Passage
from refund_agent.core.transcript import Proposal
from refund_agent.deciders.rules.clauses import Clause
from refund_agent.deciders.rules.outcomes import Outcome, hand_over
from refund_agent.deciders.rules.phrases import pattern, plain, says, table, without
from refund_agent.deciders.rules.progress import Progress, call
from refund_agent.replies.voice import how_to_return

MAX_SEARCHES = 3
MAX_QUERY = 300
# Words that begin with the same letters count as one: "cancel", "cancelling".
STEM_LETTERS = 4


def searches(run: Progress, questions: list[Clause]) -> list[Proposal]:
    queries = list(_queries(questions))[:MAX_SEARCHES]
    return run.untried(*(call("search_policy", query=query) for query in queries))


def answers(run: Progress, questions: list[Clause]) -> list[Outcome]:
    return [_answer(run, query, asked) for query, asked in _queries(questions).items()]


def judged_by_their_passage(questions: list[Clause]) -> list[Clause]:
    """The questions on no known topic. Only a passage that holds their own words answers them."""
    return [asked for asked in _queries(questions).values() if not _topic(asked)]


def _queries(questions: list[Clause]) -> dict[str, Clause]:
    """A short query for each question. The search drops passages that match little of a long
    query."""
    queries: dict[str, Clause] = {}
    for question in questions:
        query = _topic(question) or without("common_word", question.words)[:MAX_QUERY]
        queries.setdefault(query or "how refunds work", question)
    return queries


def _topic(question: Clause) -> str | None:
    topics = table("policy_topics").items()
    return next((query for query, phrase in topics if pattern(phrase).search(question.words)), None)


def _answer(run: Progress, query: str, question: Clause) -> Outcome:
    unanswered = f"What does policy say to this? “{question.text[:MAX_QUERY]}”"
    found = run.case_file.latest(Passages, "search_policy", query=query)
    passage = next((p for p in found.passages if _bears_on(p, query)), None) if found else None
    if not passage:
        return hand_over(unanswered)
    instructions = how_to_return(run.terms) if run.terms.handles_items else None
    if instructions and says("to_return", plain(passage.title)):
        return Outcome(wanted=[instructions.id])
    return Outcome(wanted=[f"policy:{passage.passage_id}"])


def _bears_on(passage: Passage, query: str) -> bool:
    """Nearly every passage says "refund", so one must hold the question's other words too."""
    text = f"{passage.title} {passage.text}".lower()
    stems = [word[:STEM_LETTERS] for word in without("common_word", query).split()]
    on_topic = not stems or query in table("policy_topics")
    return on_topic or 2 * sum(s in text for s in stems) > len(stems)
