"""No list holds every way to say that money went back, so the burden of proof is reversed: a
clause about that money is taken to say so, unless its words are known to say less."""

from refund_agent.replies.claims.topics import Topic
from refund_agent.replies.claims.words import has, phrase


def split_unlisted(text: str, topic: Topic | None) -> tuple[str, str] | None:
    """The clause before its verb and from it, or None if it cannot mean that money went back.

    `topic` is what the text was last about, which "it" stands for.
    """
    text = " ".join(phrase("<frame>|<aside>").sub("", text).split()).strip(" ,")
    about_it = topic in (Topic.REFUND, Topic.MONEY) and has("<it>", text)
    core = phrase("<in_passing>").sub("", text)
    if not (about_it or has("<at_stake>|<surplus>", core)) or not has("<eventful>", text):
        return None
    if has("<negation>|<not_this_case>", text) or _says_less(text):
        return None
    # Blanks keep each position, so what is left can be found in the text.
    left = phrase("<naming>").sub(lambda words: " " * len(words[0]), text)
    verb = phrase("<word>").search(left) or phrase("<with_the_customer>").search(text)
    # There are endless ways to describe a thing, and few of them say that it is over.
    described = has("<description>", text) and not has("<over>|<with_the_customer>|<place>", text)
    return (text[: verb.start()], text[verb.start() :]) if verb and not described else None


def _says_less(text: str) -> bool:
    if has("<charging>", text) and not has("<refund>|<towards_the_customer>", text):
        return True
    if has("<over>", text) and not has("<pondering>|<unfinished>|<stopped>", text):
        return False
    # "Shows" and "see" are weak words, but not in "it shows on your card" or "you will see it".
    if has("<with_the_customer>|will(?! still)", text) and has("<at_stake>|<it>|you will", text):
        return has("<pondering>|<charge> (?:shows?|appears?)|as an?|separately|depends?", text)
    return has("<weaker>", text)
