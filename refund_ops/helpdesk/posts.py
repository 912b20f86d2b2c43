"""What a ticket's comments ask of us, and what its runs have to put on it. Pure."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from urllib.parse import quote

from refund_agent.core.money import format_money
from refund_agent.core.record import Json
from refund_agent.core.runs import Run
from refund_agent.core.shop import customer_key
from refund_agent.core.text import clip
from refund_agent.ledger.conversations import HelpdeskEvent, same_words
from refund_agent.ledger.privacy import ERASED
from refund_ops.helpdesk import Comment, Post, Ticket

MOST_REPLIES = 5  # by the agent on one ticket, so that two machines cannot write to each other
HANDED_OVER, NEEDS_APPROVAL = "refund_agent_handed_over", "refund_agent_needs_approval"
NOTE_CHARACTERS = 20_000
# A webhook can be about a comment from before the first worker started, but not from long before.
PUSHED_WITHIN = timedelta(days=1)
_AGENTS_MARK = re.compile(r"\bRef: ra-[0-9a-f]{12}\b")
_STAFFS_MARK = re.compile(r"\bRef: rs-[0-9a-f]{12}\b")
_WHY_LEFT = {
    "doubted": "The helpdesk cannot vouch that the requester wrote it.",
    "stranger": "It is not from the requester.",
    "transcript": "It is a transcript, and the helpdesk does not say who wrote which part.",
}
SENDERS_UNCHECKED = (
    "Sender authentication is off, so anyone could have written it in the requester's name. "
    "Turn it on in the helpdesk's email settings."
)


def mark_of(installation: str, thread_id: str, key: str) -> str:
    """Ends a comment, so that it is found again if the answer to posting it is lost."""
    return hashlib.sha256(f"{installation}\n{thread_id}\n{key}".encode()).hexdigest()[:12]


def marked(post: Post, mark: str) -> str:
    """Only the agent's own replies say `ra`. Staff's do not, nor a note that they may paste."""
    return f"{post.text}\n\nRef: {'ra' if is_agents_reply(post.key, post.public) else 'rs'}-{mark}"


def is_agents_reply(key: str, public: bool) -> bool:
    return public and not key.startswith("staff:")


def message_id_of(thread_id: str, comment: Comment) -> str:
    return f"{thread_id}:{comment.comment_id}"


def is_staffs_answer(comment: Comment) -> bool:
    return comment.public and comment.author == "staff" and not _AGENTS_MARK.search(comment.text)


def events_of(ticket: Ticket, known_texts: list[str]) -> list[HelpdeskEvent]:
    """The ticket's public comments, as the ledger needs them to tell who has the conversation.

    `known_texts` are the agent's drafts, and the console's replies, which the ledger has already.
    Staff may have promised anything in a chat, so a transcript counts as their answer.
    """

    def is_answer(comment: Comment) -> bool:
        if not is_staffs_answer(comment):
            return comment.author == "transcript"
        words = _STAFFS_MARK.sub("", comment.text)
        return not any(same_words(words, known) for known in known_texts)

    return [
        HelpdeskEvent("answered" if is_answer(comment) else "written", comment.created_at)
        for comment in ticket.comments
        if comment.public and comment.author != "machine"
    ]


def since_it_began(ticket: Ticket, thread_id: str, request_id: str, at: datetime) -> list[Comment]:
    """The comments from the one that started a run. One from the API began at its own time."""
    ids = [message_id_of(thread_id, comment) for comment in ticket.comments]
    if request_id in ids:
        return ticket.comments[ids.index(request_id) :]
    return [one for one in ticket.comments if one.created_at >= at.replace(microsecond=0)]


def to_consider(
    ticket: Ticket, since: datetime, pushed: bool, open_run: Run | None
) -> list[Comment]:
    """The public comments from outside that nobody has answered. An open run hears all that came
    after it began."""
    if open_run:
        comments = since_it_began(
            ticket, open_run.thread_id or "", open_run.request_id, open_run.received_at
        )
    elif ticket.is_solved:
        comments = []
    else:
        answers = [place for place, one in enumerate(ticket.comments) if is_staffs_answer(one)]
        earliest = since - PUSHED_WITHIN if pushed else since
        unanswered = ticket.comments[max(answers, default=0) :]
        comments = [one for one in unanswered if one.created_at >= earliest]
    return [one for one in comments if one.public and one.author not in ("staff", "machine")]


def why_not_believed(ticket: Ticket, comment: Comment) -> str | None:
    if not ticket.customer_id:
        return "The requester has no email address, is suspended, or is one of your staff."
    return _WHY_LEFT.get(comment.author)


def left_to_staff(comment: Comment, why: str) -> Post:
    text = f"refund-agent has not acted on comment {comment.comment_id}. {why}"
    return Post(f"left:{comment.comment_id}", text, tags=(HANDED_OVER,))


@dataclass(frozen=True)
class Audience:
    """Whether the agent may speak to the customer on this ticket now."""

    ticket: Ticket
    replies_made: int
    console_url: str | None

    def why_private(self, run: Json) -> str | None:
        comments = self.ticket.comments
        if not self.is_for(run):
            return "The ticket's requester has changed."
        if comments and comments[0].author not in ("requester", "staff"):
            return "Someone else may have opened this ticket, and would see a reply."
        if self.replies_made >= MOST_REPLIES:
            return f"The agent has replied {MOST_REPLIES} times on this ticket."
        began = datetime.fromisoformat(run["received_at"])
        later = since_it_began(self.ticket, run["thread_id"], run["request_id"], began)
        is_answered = any(map(is_staffs_answer, later)) and not run["asked_by"]
        return "Staff have answered meanwhile." if is_answered else None

    def is_for(self, run: Json) -> bool:
        return customer_key(run["customer_id"]) == self.ticket.customer_id

    def link_to(self, run: Json) -> str:
        if not self.console_url:
            return f"See it with: refund-agent show {run['run_id']}"
        return f"{self.console_url.rstrip('/')}/runs/{quote(run['run_id'], safe='')}"


def posts_of(run: Json, may_send: bool, audience: Audience) -> Iterator[Post]:
    """All that the run, as it stands, should have on its ticket. `may_send` is `send_replies`."""

    def reply_or_draft(key: str, text: str, is_ready: bool) -> Post:
        post = _reply(key, text, is_ready, run, audience)
        # Where replies go out unread, nobody is looking for a draft.
        return replace(post, tags=(HANDED_OVER,)) if may_send and not is_ready else post

    run_id = run["run_id"]
    if run["ticket"] == ERASED:
        return
    if run["pending_question"]:
        question = run["questions"][-1]
        key = f"question:{run_id}:{question['call_id']}"
        is_ready = may_send and not question["draft"]
        yield reply_or_draft(key, question["text"], is_ready)
    if pending := run["pending_approval"] or run["pending_action"]:
        key = f"approval:{pending.get('grant_id') or pending['action_id']}:{pending['expires_at']}"
        yield _note(key, [*_request(pending), *_case_file(run)], run, audience, NEEDS_APPROVAL)
    open_cases = [
        case for case in run["cases"] if not case["handled_at"] and case["kind"] != "undelivered"
    ]
    if run["status"]:
        for case in open_cases:
            draft = [f"A draft of a reply, as things stand:\n{run['customer_message']}"]
            parts = [
                f"Handed over, as case {case['case_id']}. {case['detail']}",
                *_case_file(run),
                *draft,
            ]
            yield _note(f"case:{case['case_id']}", parts, run, audience, HANDED_OVER)
        if run["status"] in ("completed", "refused") and not (run["staff_replies"] or open_cases):
            yield reply_or_draft(
                f"finished:{run_id}", run["customer_message"], run["ready_to_send"]
            )
    for reply in run["staff_replies"]:
        key = f"staff:{run_id}:{reply['position']}"
        if audience.is_for(run):
            yield Post(key, reply["text"], public=True, run_id=run_id)
        else:
            why = f"{reply['sent_by']}'s reply was not sent, as the requester has changed:"
            yield _note(key, [why, reply["text"]], run, audience, HANDED_OVER)


def _reply(key: str, text: str, is_ready: bool, run: Json, audience: Audience) -> Post:
    why = audience.why_private(run) if is_ready else "It is a draft."
    if not why:
        return Post(key, text, public=True, run_id=run["run_id"])
    return _note(
        key, [f"This was not sent to the customer. {why}", text, run["statement"]], run, audience
    )


def _note(key: str, parts: list[str], run: Json, audience: Audience, *tags: str) -> Post:
    text = clip("\n\n".join(parts), NOTE_CHARACTERS)
    return Post(key, f"{text}\n\n{audience.link_to(run)}", tags=tags, run_id=run["run_id"])


def _request(pending: Json) -> list[str]:
    if "action_id" in pending:
        return [f"The action {pending['name']} needs approval. {pending['verdict']}".strip()]
    what = f"{format_money(pending['amount'], pending['currency'])} on order {pending['order_id']}"
    reason = pending["reason"].replace("_", " ")
    asked = f"A refund of {what} ({reason}) needs approval. {pending['verdict']}"
    return [asked, *(doubt["detail"] for doubt in pending["doubts"])]


def _case_file(run: Json) -> list[str]:
    found = [f"- {finding['claim']}" for finding in run["findings"]]
    found += [f"- Unproved: {guess}" for guess in run["hypotheses"]]
    return [run["statement"], *(["\n".join(found)] if found else [])]
