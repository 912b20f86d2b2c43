"""What every profile's prompt ends with: how a letter is put together, and the standing facts.

Code adds this, so that it is true of the composer whichever release a profile was written for.
"""

from refund_agent.core.terms import Terms
from refund_agent.replies.facts import standing_facts
from refund_agent.replies.rendering import english, languages
from refund_agent.replies.voice import from_the_profile

_IN_OWN_WORDS = """\
You write the letter in `customer_message`, as plain text in the customer's language. Code writes
every sentence about money or a change, and adds the signature.
- `{{outcome}}` becomes a paragraph with the facts in `say`, except passages, and all that code must
  tell: what this run did or failed to do, refunds under way, money owed, where a refund goes, and
  that a colleague will take over. Give it a line of its own, and say none of that yourself. Before
  it, meet how they feel, and name anything that you leave to a colleague. Leave it out if there is
  nothing for it to tell.
- `{{FACT_ID}}` becomes that fact's whole sentence. Use it for any other fact about money.
- Other facts and passages you may put in your own words.
- Each number, date, id, link and mail address in your words must come from a fact or a passage.
  The ticket is no source. Use no numbered list.
- A reviewer reads the letter, with the facts and passages but not the ticket. If it states or
  promises anything that they do not support, code's own letter goes instead.
- Code's letter tells the facts in `say`, so list there those that answer the ticket.
- Code has sentences in {languages}. In any other language, staff translate a letter that needs one.
- The letter of an `escalated` ticket waits for staff, so escalate only what needs them.
- A `question` of your own to the customer is a letter too."""
_BY_CODE = """\
Code writes the letter from the facts that you list in `say`, in the customer's language. It adds
what this run did or failed to do, refunds under way, money owed, and what happens next. Anything
that you put in `customer_message` is only a suggestion for staff."""
_EITHER_WAY = """\
The status `no_reply` sends nothing. It is only for a message that asks for nothing: bare thanks, or
a machine's mail. Set `urgent` for a threat of a chargeback or of legal action, and for anything
that staff must do before a parcel leaves."""


def whole_prompt(instructions: str, terms: Terms) -> str:
    """A profile's instructions, and what code adds. It is the same for every run."""
    in_own_words = _IN_OWN_WORDS.format(languages=", ".join(languages(terms.sentences)))
    letter = [in_own_words if terms.replies == "prose" else _BY_CODE, _EITHER_WAY, *_voice(terms)]
    writer, facts = english(terms.sentences), []
    for fact in standing_facts(terms):
        says = fact.values["text"].text if "text" in fact.values else writer.write(fact)
        facts.append(f"- `{fact.id}`: {says}")
    blocks = ["## How the letter is made", *letter, "", "## Facts that need no call", *facts]
    return "\n".join([instructions, "", *blocks])


def _voice(terms: Terms) -> list[str]:
    labelled = from_the_profile(terms) | {"The shop's tone": terms.voice.tone}
    return [f"{label}: {text}" for label, text in labelled.items() if text]
