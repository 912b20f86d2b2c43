"""Notices: code's short word to a customer whose ticket has to wait for a person."""

from typing import Literal

from refund_agent.core.facts import Fact
from refund_agent.core.runs import Run
from refund_agent.core.terms import Terms
from refund_agent.core.transcript import Transcript
from refund_agent.ledger import audit, letters
from refund_agent.ledger.conversations import why_conversation_is_with_staff
from refund_agent.ledger.database import Connection
from refund_agent.replies.case_file import CaseFile
from refund_agent.replies.letter import codes_letter
from refund_agent.replies.rendering import ENGLISH

Occasion = Literal["approval", "handed_over"]
_SENTENCES = {"approval": "awaiting_approval", "handed_over": "all_handed_over"}


def sends_notices(run: Run, terms: Terms | None) -> bool:
    is_waited_on = run.is_a_ticket and not run.dry_run
    return bool(terms and terms.acknowledge and terms.send_replies and is_waited_on)


async def acknowledge(
    db: Connection, run: Run, terms: Terms, transcript: Transcript, occasion: Occasion
) -> None:
    """Release the run's one notice for this occasion. There is none in a language that code has no
    sentences for, in a conversation that staff have, or to what may be a machine's mail."""
    language, name = transcript.known_language or ENGLISH, CaseFile.of(transcript).customer_name
    letter = codes_letter(terms, [[Fact.of(_SENTENCES[occasion])]], language, name)
    wanted_silence = any(one.get("status") == "no_reply" for one in transcript.proposed_reports)
    if not letter.as_asked or wanted_silence or await why_conversation_is_with_staff(db, run):
        return
    if await letters.record(db, run.run_id, "notice", occasion, letter.text):
        await audit(db, "notice_released", run.run_id, key=occasion)
