"""Plain statements about any other record: "the job completed", "your role is admin"."""

from collections.abc import Iterator

from refund_agent.replies.claims.mentions import Marked
from refund_agent.replies.claims.refunds import RefundRecord
from refund_agent.replies.claims.words import TABLES, has, phrase

_SUBJECT = "(?:<joiner> |<contrast> )?(?:<word> , )?(?:(?:the|your|that|our) )?"
_NAMED = "(?:(?!<auxiliary> |<negation> )(<word>) )??(<word>)(?:(?: ,)? <id>(?: ,)?)?"
_IS = "(?: (?:is|are|was|has|been|now|already|still|status|currently|only|just|successfully)){0,4}"
_ANY_STATE = "|".join(TABLES["ruled_out_by"])


def wrong_states(text: str, marked: Marked, record: RefundRecord) -> Iterator[str]:
    """Only a clause's own subject is judged."""
    role = phrase("<role_is>").search(text)
    if role and record.roles and role[1] not in record.roles and not has("<negation>", text):
        yield f"disagrees with the record, where the role is '{min(record.roles)}'"
    services = {status for (kind, _), status in record.statuses.items() if kind == "service"}
    if services == {"operational"} and has("<an_outage>", text) and not has("<negation>", text):
        yield "disagrees with the record, where every service is operational"
    if record.blank and has("<is_so>", text) and not has("<about_the_look_up>", text):
        yield "gives a status, but no call has shown one"
    yield from _wrong_label(text, marked, record)
    said = phrase(f"{_SUBJECT}{_NAMED}{_IS} ({_ANY_STATE})").match(text)
    if not said or has("<refund>", said[0]):
        return
    ids = set(marked.names(said[0]))
    noun = said[2].removesuffix("s")
    if record.blank and has("job|order|export|import", noun):
        yield "gives a status, but no call has shown one"
    if said[1] and not ids and not has("<kind_of_job>", said[1]):
        return  # "the second payment" is one of several
    kind = "job" if has("<kind_of_job>", noun) else noun
    ids = ids or {own_id for _, own_id in record.statuses} & {said[2]}  # a service, by its name
    found = {
        status
        for (its_kind, own_id), status in record.statuses.items()
        if (own_id in ids if ids else its_kind == kind)
    }
    for words, ruled_out_by in TABLES["ruled_out_by"].items():
        if found and found <= set(ruled_out_by.split()) and phrase(words).fullmatch(said[3]):
            yield f"disagrees with the record, where the status is '{min(found)}'"


def _wrong_label(text: str, marked: Marked, record: RefundRecord) -> Iterator[str]:
    """A status given by its name, as in "X and Y have status captured", must be each one's own."""
    said = phrase("<labelled>").search(text)
    if not said or has("<negation>|<formerly>", text):
        return
    shown = {own_id: status for (_, own_id), status in record.statuses.items()}
    shown |= {key: str(refund.state) for refund in record.refunds for key in refund.ids}
    for mention in marked.within(said[1]):
        if (status := shown.get(mention.text.casefold(), said[2])) != said[2]:
            yield f"disagrees with the record, where {mention.text} is '{status}'"
