"""Which of a ticket's comments are taken up."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

from refund_agent.core.runs import Run
from refund_agent.helpdesks import Comment, Ticket
from refund_agent.helpdesks.posts import Post, is_staffs_answer, marked, to_consider

NOW = datetime.now(UTC)


def ticket(*authors, days_ago=0, **more):
    at = NOW - timedelta(days=days_ago)
    comments = [Comment(str(n), author, True, "…", at) for n, author in enumerate(authors)]
    return Ticket("9", None, "cara@example.com", False, "v1", comments, **more)


def taken(of, pushed=False, began_with=None):
    run = began_with and Run.model_construct(
        thread_id="t", request_id=f"t:{began_with}", received_at=NOW
    )
    return [comment.comment_id for comment in to_consider(of, NOW, pushed, run)]


def test_what_staff_answered_never_reaches_a_later_run():
    talk = ticket("requester", "staff", "requester")
    assert taken(talk) == taken(talk, began_with="2") == ["2"]
    assert taken(talk, began_with="0") == ["0", "2"]


def test_an_old_or_solved_ticket_is_left_alone_even_by_a_webhook():
    assert taken(ticket("requester", days_ago=0.5), pushed=True) == ["0"]
    assert taken(ticket("requester", days_ago=0.5)) == []
    assert taken(ticket("requester", days_ago=400), pushed=True) == []
    assert taken(ticket("requester", is_solved=True), pushed=True) == []


def test_a_console_reply_and_a_pasted_draft_are_staffs_answers_and_the_agents_reply_is_not():
    posted = Post("staff:r:0", "Hi", True), Post("finished:r", "Hi"), Post("finished:r", "Hi", True)
    comments = [Comment("1", "staff", True, marked(post, "0" * 12), NOW) for post in posted]
    assert list(map(is_staffs_answer, comments)) == [True, True, False]


def test_a_worker_with_no_helpdesk_loads_only_the_helpdesks_settings():
    program = "import sys, worker; worker.Settings().has_helpdesk; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "refund_agent.helpdesks.zendesk" in loaded
    unwanted = ("refund_agent.helpdesks.zendesk.", "refund_ops")
    assert not [name for name in loaded if name.startswith(unwanted)]
