"""Which comments on a ticket need an answer, and what each run should post there. No I/O."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from urllib.parse import quote

from refund_agent.agent.run_document import RunDocument
from refund_agent.core.runs import Run
from refund_agent.core.shop import customer_key
from refund_agent.core.text import clip
from refund_agent.helpdesks import Comment, Ticket
from refund_agent.ledger.cases import Case
from refund_agent.ledger.conversations import HelpdeskEvent, same_words
from refund_agent.ledger.letters import Kind
from refund_agent.ledger.privacy import ERASED

# The agent's replies on one ticket are capped, so that two machines cannot write to each other.
MOST_REPLIES = 5
TOO_MANY_REPLIES = f"The agent has replied {MOST_REPLIES} times on this ticket."
SENDERS_UNCHECKED = (
    "Sender authentication is off, so anyone could have written it in the requester's name. "
    "Turn it on in the helpdesk's email settings."
)
UNCONFIRMED = (
    "A reply was handed to the mail server, and no answer came, so it may not have left. It is not "
    "sent again. Check the server's log, or write to the customer yourself."
)
HANDED_OVER, NEEDS_APPROVAL = "refund_agent_handed_over", "refund_agent_needs_approval"  # tags
URGENT = "refund_agent_urgent"
NOTE_CHARACTERS = 20_000
_FINISHED = ("completed", "refused")
# A webhook may announce a comment that was written up to this long before the first worker started.
PUSHED_WITHIN = timedelta(days=1)
_AGENTS_MARK = re.compile(r"\bRef: ra-[0-9a-f]{12}\b")
_STAFFS_MARK = re.compile(r"\bRef: rs-[0-9a-f]{12}\b")
_WHY_NOT_BELIEVED = {
    "doubted": "The helpdesk cannot vouch that the requester wrote it.",
    "stranger": "It is not from the requester.",
    "transcript": "It is a transcript, and the helpdesk does not say who wrote which part.",
}


@dataclass(frozen=True)
class Post:
    """A reply to the customer, or a private note for staff."""

    key: str  # says what the post is about. The ledger stores it, and posts each key once.
    text: str
    public: bool = False
    tags: tuple[str, ...] = ()
    run_id: str | None = None
    letter: tuple[Kind, str] | None = None  # the kind and key of the run's letter that it carries


def mark_of(installation: str, thread_id: str, key: str) -> str:
    """Every post ends with its mark, so that we can find the post if the response is lost."""
    return hashlib.sha256(f"{installation}\n{thread_id}\n{key}".encode()).hexdigest()[:12]


def marked(post: Post, mark: str) -> str:
    """The agent's own replies say `ra`. Staff's replies say `rs`, and so do notes, because staff
    may paste a note into a reply."""
    return f"{post.text}\n\nRef: {'ra' if is_agents_reply(post.key, post.public) else 'rs'}-{mark}"


def apart_from_its_mark(marked_text: str) -> tuple[str, str]:
    """The words, and then the mark with its two letters."""
    words, _, mark = marked_text.rpartition("\n\nRef: ")
    return words, mark


def is_agents_reply(key: str, public: bool) -> bool:
    return public and not key.startswith("staff:")


def is_staffs_answer(comment: Comment) -> bool:
    return comment.public and comment.author == "staff" and not _AGENTS_MARK.search(comment.text)


def without_its_mark(text: str) -> str:
    return _STAFFS_MARK.sub("", text)


def message_id_of(thread_id: str, comment: Comment) -> str:
    return f"{thread_id}:{comment.comment_id}"


def events_of(ticket: Ticket, known_texts: list[str]) -> list[HelpdeskEvent]:
    """The ticket's public comments, from which the ledger works out who has the conversation.

    `known_texts` are the agent's drafts and the replies sent from the console. A comment that
    repeats one of them is not a new answer. A transcript is, since staff may have promised
    anything in a chat.
    """

    def is_answer(comment: Comment) -> bool:
        if not is_staffs_answer(comment):
            return comment.author == "transcript"
        words = without_its_mark(comment.text)
        return not any(same_words(words, known) for known in known_texts)

    return [
        HelpdeskEvent("answered" if is_answer(comment) else "written", comment.created_at)
        for comment in ticket.comments
        if comment.public and comment.author != "machine"
    ]


def _comments_since(run: Run | RunDocument, ticket: Ticket) -> list[Comment]:
    """The comment that started the run, and all later ones. If the API started the run, the
    comments since it was received."""
    ids = [message_id_of(run.thread_id or "", comment) for comment in ticket.comments]
    if run.request_id in ids:
        return ticket.comments[ids.index(run.request_id) :]
    began_at = run.received_at.replace(microsecond=0)
    return [comment for comment in ticket.comments if comment.created_at >= began_at]


def to_consider(
    ticket: Ticket, since: datetime, pushed: bool, open_run: Run | None
) -> list[Comment]:
    """The public comments from outside the shop that staff have not answered. An open run gets
    every such comment since it began, answered or not."""
    if open_run:
        comments = _comments_since(open_run, ticket)
    elif ticket.is_solved:
        comments = []
    else:
        answers = [at for at, comment in enumerate(ticket.comments) if is_staffs_answer(comment)]
        earliest = since - PUSHED_WITHIN if pushed else since
        unanswered = ticket.comments[max(answers, default=0) :]
        comments = [comment for comment in unanswered if comment.created_at >= earliest]
    return [
        comment
        for comment in comments
        if comment.public and comment.author not in ("staff", "machine")
    ]


def why_not_believed(ticket: Ticket, comment: Comment) -> str | None:
    if not ticket.customer_id:
        return "The requester has no email address, is suspended, or is one of your staff."
    return _WHY_NOT_BELIEVED.get(comment.author)


def left_to_staff(comment: Comment, why: str) -> Post:
    text = f"refund-agent has not acted on comment {comment.comment_id}. {why}"
    return Post(f"left:{comment.comment_id}", text, tags=(HANDED_OVER,))


@dataclass(frozen=True)
class RunOnTicket:
    """Works out what one run, as it stands now, should have posted on its ticket."""

    run: RunDocument
    ticket: Ticket
    send_replies: bool  # the profile's setting
    replies_made: int  # by the agent on this ticket, in any run
    console_url: str | None

    def posts(self) -> list[Post]:
        if self.run.ticket == ERASED:
            return []
        for_staff = [*self._approval(), *self._cases()]
        if self.run.urgent:
            for_staff = [replace(note, tags=(*note.tags, URGENT)) for note in for_staff]
        letters = [*self._question(), *self._notice(), *self._reply(), *self._staff_replies()]
        return for_staff + letters

    def _question(self) -> Iterator[Post]:
        if pending := self.run.pending_question:
            call_id = self.run.questions[-1].call_id
            post = self._reply_or_draft(
                f"question:{self.run.run_id}:{call_id}", pending.text, pending.ready_to_send
            )
            yield replace(post, letter=("question", call_id))

    def _approval(self) -> Iterator[Post]:
        if pending := self.run.waiting:
            expires_at = pending.model_dump(mode="json")["expires_at"]  # as stored keys spell it
            key = f"approval:{pending.change_id}:{expires_at}"
            yield self._note(key, [*pending.paragraphs, *self._findings()], NEEDS_APPROVAL)

    def _notice(self) -> Iterator[Post]:
        """Only while it is true. A notice that cannot go is of no use to staff as a draft."""
        run, occasion = self.run, "handed_over" if self.run.status else "approval"
        is_true = run.waiting or any(not case.handled_at for case in run.cases)
        for letter in run.letters if is_true and not self._why_not_sent() else []:
            if (letter.kind, letter.key) == ("notice", occasion):
                key = f"notice:{run.run_id}:{occasion}"
                yield Post(key, letter.text, True, run_id=run.run_id, letter=("notice", occasion))

    def _cases(self) -> Iterator[Post]:
        """A note for each of the run's open cases, and for what it added to its thread's."""
        run = self.run
        draft = f"A draft of a reply, as things stand:\n{run.customer_message}"
        for case in self._open_cases():
            lead, key = (
                f"Handed over, as case {case.case_id}. {case.detail}",
                f"case:{case.case_id}",
            )
            if case.run_id != run.run_id:
                lead = f"Added to case {case.case_id}. {' '.join(run.open_questions)}"
                key += f":{run.run_id}"
            yield self._note(key, [lead, *self._findings(), draft], HANDED_OVER)

    def _open_cases(self) -> list[Case]:
        run = self.run
        return [
            case
            for case in (run.cases if run.status else [])
            if not case.handled_at
            and case.kind != "undelivered"
            and (case.run_id == run.run_id or run.status not in _FINISHED)
        ]

    def _reply(self) -> Iterator[Post]:
        run, key = self.run, f"finished:{self.run.run_id}"
        if run.status not in _FINISHED or run.staff_replies or self._open_cases():
            return
        if run.customer_message:
            post = self._reply_or_draft(key, run.customer_message, run.ready_to_send)
            yield replace(post, letter=("reply", ""))

    def _staff_replies(self) -> Iterator[Post]:
        for reply in self.run.staff_replies:
            key = f"staff:{self.run.run_id}:{reply.position}"
            post = Post(key, reply.text, public=True, run_id=self.run.run_id)
            if self._requester_has_changed():
                why = f"{reply.sent_by}'s reply was not sent, as the requester has changed:"
                post = self._note(key, [why, reply.text], HANDED_OVER)
            yield replace(post, letter=("staff", str(reply.position)))

    def _reply_or_draft(self, key: str, text: str, is_ready: bool) -> Post:
        why = self._why_not_sent() if is_ready else "It is a draft."
        if not why:
            return Post(key, text, public=True, run_id=self.run.run_id)
        paragraphs = [f"This was not sent to the customer. {why}", text, self.run.statement]
        note = self._note(key, paragraphs)
        # Where replies usually go out unread, nobody looks for drafts, so this one needs a tag.
        return replace(note, tags=(HANDED_OVER,)) if self.send_replies and not is_ready else note

    def _why_not_sent(self) -> str | None:
        comments = self.ticket.comments
        if self.run.play_money:
            return "It tells of play money: the gateway is the sandbox, or in test mode."
        if self._requester_has_changed():
            return "The ticket's requester has changed."
        if comments and comments[0].author not in ("requester", "staff"):
            return "Someone else may have opened this ticket, and would see a reply."
        if self.replies_made >= MOST_REPLIES:
            return TOO_MANY_REPLIES
        is_answered = any(map(is_staffs_answer, _comments_since(self.run, self.ticket)))
        return "Staff have answered meanwhile." if is_answered and not self.run.asked_by else None

    def _requester_has_changed(self) -> bool:
        return customer_key(self.run.customer_id) != self.ticket.customer_id

    def _findings(self) -> list[str]:
        lines = [f"- {finding.claim}" for finding in self.run.findings]
        lines += [f"- Unproved: {guess}" for guess in self.run.hypotheses]
        return [self.run.statement, *(["\n".join(lines)] if lines else [])]

    def _note(self, key: str, paragraphs: list[str], *tags: str) -> Post:
        run_id = self.run.run_id
        if self.console_url:
            link = f"{self.console_url.rstrip('/')}/runs/{quote(run_id, safe='')}"
        else:
            link = f"See it with: refund-agent show {run_id}"
        text = clip("\n\n".join(paragraphs), NOTE_CHARACTERS)
        return Post(key, f"{text}\n\n{link}", tags=tags, run_id=run_id)
