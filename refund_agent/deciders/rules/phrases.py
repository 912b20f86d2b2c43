"""Brings text to one plain spelling, and matches it against the phrases in `wording/`."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_WORD = re.compile(r"[^\W_]+(?:'[a-z]+)?|%")
_QUOTES = str.maketrans("’‘`´ʼ", "'''''")
_ENDINGS = {"n't": " not", "'ve": " have", "'d": " would", "'ll": " will", "'m": " am"}
_ENDINGS |= {"'re": " are", "'s": " is"}
# Gaps are bounded, so matching stays linear in the length of a ticket.
_GAPS = {"... ": r"(?:\S+ ){0,9}?", ".. ": r"(?:\S+ ){0,3}?"}


@cache
def table(name: str) -> dict[str, Any]:
    """One table, gathered from every file that has a part of it."""
    found: dict[str, Any] = {}
    for path in sorted(Path(__file__).with_name("wording").glob("*.toml")):
        found |= tomllib.loads(path.read_text(encoding="utf-8")).get(name, {})
    return found


def plain(text: str) -> str:
    """Lower-case words, one space apart, with contractions spelt out and key words respelt."""
    text = unicodedata.normalize("NFKC", text.translate(_QUOTES)).lower()
    return " ".join(_respelt(word) for word in _WORD.findall(text))


def says(kind: str, words: str) -> bool:
    """Whether plain words hold a phrase of this kind."""
    return _kind(kind).search(words) is not None


def after(kind: str, words: str) -> str:
    """The words that follow the first phrase of this kind."""
    found = _kind(kind).search(words)
    return words[found.end() :].strip() if found else words


def without(kind: str, words: str) -> str:
    return " ".join(_kind(kind).sub(" ", words).split())


@cache
def pattern(phrase: str) -> re.Pattern[str]:
    while name := re.search(r"(?<!\?P)<(\w+)>", phrase):
        phrase = phrase.replace(name[0], f"(?:{'|'.join(table('words')[name[1]])})")
    for gap, expansion in _GAPS.items():
        phrase = phrase.replace(gap, expansion)
    return re.compile(rf"(?<!\S)(?:{phrase})(?!\S)")


@cache
def _kind(kind: str) -> re.Pattern[str]:
    return pattern("|".join(table("phrases")[kind]))


@cache
def _shorthand() -> dict[str, str]:
    meanings = table("shorthand").items()
    return {short: meaning for meaning, shorts in meanings for short in shorts.split()}


@lru_cache(maxsize=10_000)
def _respelt(word: str) -> str:
    if meaning := _shorthand().get(word.replace("'", "") if "n't" in word else word):
        return meaning
    for ending, meaning in _ENDINGS.items():
        if word.endswith(ending):
            return word.removesuffix(ending) + meaning
    spelling = table("spelling")
    key_words = spelling["key_words"].split()
    if word in key_words or word in spelling["leave_alone"].split():
        return word
    return next((key for key in key_words if _one_slip_apart(word, key)), word)


def _one_slip_apart(word: str, key: str) -> bool:
    """One letter added, dropped, changed or swapped with the next, after the first."""
    if abs(len(word) - len(key)) > 1 or word[0] != key[0]:
        return False
    same = next((i for i, (a, b) in enumerate(zip(word, key, strict=False)) if a != b), None)
    if same is None:
        return True
    typed, meant = word[same:], key[same:]
    swapped = typed[1:2] + typed[0] + typed[2:]
    return meant in (typed[1:], swapped) or meant[1:] in (typed, typed[1:])
