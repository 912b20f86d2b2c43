"""Finds the lines that a ticket means by their titles, and how many units of each."""

from refund_agent.core.results import LineRow
from refund_agent.deciders.rules.phrases import plain, says, table, without

MIN_LETTERS = 3
WORDS_BEFORE = 5  # how far before a title to look for a quantity: "two of the blue mugs"
_FILLERS = {"and", "the", "for", "with", "order", "item", "set", "one", "new", "box", "not"}


def shared_words(title: str, words: str) -> frozenset[str]:
    theirs = {_singular(word) for word in plain(title).split() if len(word) >= MIN_LETTERS}
    return frozenset((theirs - _FILLERS) & set(map(_singular, words.split())))


def lines_named(lines: list[LineRow], words: str) -> list[list[LineRow]]:
    """For each thing that is named, the lines that fit it best."""
    found = {line.line_id: shared_words(line.title, words) for line in lines}
    best: dict[frozenset[str], list[LineRow]] = {}
    for line in lines:
        if (own := found[line.line_id]) and not any(own < other for other in found.values()):
            best.setdefault(own, []).append(line)
    return list(best.values())


def only_lists(lines: list[LineRow], words: str) -> bool:
    """Whether the words name some of the lines, and say nothing of them."""
    named = frozenset[str]().union(*(shared_words(line.title, words) for line in lines))
    return bool(named) and named.issuperset(map(_singular, without("list_word", words).split()))


def quantity_meant(line: LineRow, words: str) -> int | None:
    """How many units of the line the words mean, or None if they leave that open."""
    tokens, own = words.split(), shared_words(line.title, words)
    places = [place for place, word in enumerate(tokens) if _singular(word) in own]
    if line.quantity == 1 or not places:
        return 1 if line.quantity == 1 else _first_number(tokens[:WORDS_BEFORE], set())
    before = tokens[max(0, places[0] - WORDS_BEFORE) : places[0]]
    if "and" in before:  # "two lamps and the mugs"
        before = before[len(before) - before[::-1].index("and") :]
    if says("no_figure", " ".join(before)):
        return None
    is_plural = any(tokens[place] != _singular(tokens[place]) for place in places)
    unless_counted = (line.quantity - line.refunded or 1) if is_plural else 1
    return _first_number(before, set(plain(line.title).split())) or unless_counted


def _first_number(tokens: list[str], of_the_title: set[str]) -> int | None:
    """The first number among the tokens, as in "two of the three"."""
    for word in (word for word in tokens if word not in of_the_title):
        if (
            number := int(word)
            if word.isdecimal() and len(word) < 3
            else table("numbers").get(word)
        ):
            return int(number)
    return None


def _singular(word: str) -> str:
    if word.endswith(("sses", "shes", "ches", "xes")):
        return word[:-2]
    return word if word.endswith("ss") else word.removesuffix("s")
