"""A profile's `documents/`: Markdown files, cut into passages that are short enough to quote."""

import hashlib
import re
import textwrap
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from refund_agent.files import read_text
from refund_agent.profiles.code import BUNDLED
from refund_agent.replies.rendering import locale_of

MAX_PASSAGE_CHARACTERS = 2_500
PART_CHARACTERS = 800  # a longer passage is cut into parts of this size
_OTHER_FORMATS = (".txt", ".markdown", ".html", ".htm", ".pdf", ".doc", ".docx", ".odt", ".rtf")
# The digests of the sample policy, as `profile new` of 0.1.0 and 0.2.0 copied it.
_RELEASED_SAMPLES = {
    "67fa318f5a6a88b6",
    "7d579149693660bf",
    "5c5159f6344c8066",
}
# Postgres refuses a NUL, and no customer should be sent a terminal's colours.
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f]")
_FRONT_MATTER = re.compile(r"\A---\n(?:[\w-]+:.*\n|[ \t].*\n)+---\n")

Passages = dict[str, str]  # text, by title


@dataclass
class Documents:
    originals: dict[str, Passages] = field(default_factory=dict)  # by file name
    translations: dict[str, dict[str, Passages]] = field(default_factory=dict)  # by language first
    flaws: list[str] = field(default_factory=list)  # these fail `profile check`, but not loading


class _Section(NamedTuple):
    level: int
    heading: str
    text: str


def read_documents(inherited: list[Path], own: Path) -> Documents:
    """A file in `own` replaces the file of the same name in the `inherited` folders."""
    files = {path.stem: path for folder in (*inherited, own) for path in _files(folder, ".md")}
    unread = _files(own, *_OTHER_FORMATS)
    found = Documents(
        flaws=[
            f"documents/{path.name} is not read. Save it as Markdown, named {path.stem}.md."
            for path in unread
            if path.stem not in files
        ]
    )
    translated = {stem: stem.rpartition(".")[0] for stem in files if _is_translation(stem, files)}
    samples = _sample_policies(files)
    written = [path for stem, path in files.items() if stem not in (*samples, *translated)]
    if unread or any(path.parent == own for path in written):
        files = {s: path for s, path in files.items() if translated.get(s, s) not in samples}

    for stem, path in files.items():
        found.originals[stem] = _passages(path, found.flaws)
    for stem, name in translated.items():
        if (passages := found.originals.pop(stem, None)) is None:
            continue
        if len(passages) == (wanted := len(found.originals.get(name, {}))):
            found.translations.setdefault(stem.rpartition(".")[2], {})[name] = passages
        else:
            found.flaws.append(
                f"documents/{stem}.md needs the {wanted} passages of {name}.md, in their order."
            )
    return found


def with_first_heading(text: str, heading: str) -> str:
    """Add the heading if some text comes before the first, and so would never be quoted."""
    headed = f"## {heading}\n\n{_FRONT_MATTER.sub('', text)}"
    return headed if _sections(headed)[0].text else text


def anchor_of(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _files(folder: Path, *suffixes: str) -> list[Path]:
    visible = (path for path in sorted(folder.glob("[!.]*")) if path.is_file())
    return [path for path in visible if path.suffix.lower() in suffixes]


def _is_translation(stem: str, files: dict[str, Path]) -> bool:
    name, _, language = stem.rpartition(".")
    return name in files and bool(locale_of(language))


def _sample_policies(files: dict[str, Path]) -> list[str]:
    """The names of the files that are the bundled sample, or an unedited copy of it."""
    samples = _RELEASED_SAMPLES | set(map(_digest, BUNDLED.glob("refund/documents*/*.md")))
    return [stem for stem, path in files.items() if _digest(path) in samples]


def _digest(path: Path) -> str:
    return hashlib.sha256(" ".join(read_text(path).split()).encode()).hexdigest()[:16]


def _passages(path: Path, flaws: list[str]) -> Passages:
    sections, name = _sections(read_text(path)), f"documents/{path.name}"
    if not any(section.text for section in sections):
        flaws.append(
            f"{name} has no passage, so nothing in it is used. Put its text under headings, "
            "such as `## Returns`."
        )
        return {}
    passages, anchors, above = Passages(), set[str](), list[_Section]()
    for section, following in zip(sections, [*sections[1:], None], strict=True):
        above = [outer for outer in above if outer.level < section.level]
        title = section.heading
        if above and (above[-1].level > 1 or anchor_of(title) in anchors):
            title = f"{above[-1].heading}: {title}"  # "Exceptions" alone does not say to what
        above.append(section)

        parts = [section.text] if section.text else []
        if not parts and not (following and following.level > section.level):
            flaws.append(f"{name} has no text under “{title[:80]}”. Write it, or drop the heading.")
        if (length := len(" ".join(section.text.split()))) > MAX_PASSAGE_CHARACTERS:
            parts = _parts(section.text)
            flaws.append(
                f"{name} has {length:,} characters under “{title[:80]}”, and a reply quotes at "
                f"most {MAX_PASSAGE_CHARACTERS:,}. Divide it with more headings."
            )
        titles = (f"{title} ({number})" if number > 1 else title for number in count(1))
        for part in parts:
            free = next(numbered for numbered in titles if anchor_of(numbered) not in anchors)
            anchors.add(anchor_of(free))
            passages[free] = part
    return passages


def _sections(text: str) -> list[_Section]:
    """A Markdown text's headings, each with its text. Text before the first is ignored."""
    text = _FRONT_MATTER.sub("", _CONTROLS.sub("", re.sub(r"\r\n?", "\n", text)))
    text = re.sub(r"(?m)^(#{1,6})[^\S\n]", r"\1 ", text)  # editors put no-break spaces there
    tokens, lines = MarkdownIt().disable(["html_block", "inline"]).parse(text), text.split("\n")
    headings = [
        (int(token.tag[1]), " ".join(words.content.split()), token.map[0], token.map[1])
        for token, words in pairwise(tokens)
        if token.type == "heading_open" and token.level == 0 and token.map
        # To Markdown, a sentence with a rule of dashes right under it is a heading too.
        if token.markup != "-" or not words.content.endswith(".")
    ]
    ends = [first_line for _, _, first_line, _ in headings[1:]] + [len(lines)]
    return [
        _Section(level, heading, "\n".join(lines[text_starts:end]).strip())
        for (level, heading, _, text_starts), end in zip(headings, ends, strict=False)
    ]


def _parts(text: str) -> list[str]:
    """Each paragraph, cut between sentences if it is long."""
    parts = []
    for paragraph in re.split(r"\n\s*\n", text):
        parts.append("")
        for sentence in re.split(r"(?<=[.!?।])\s+", paragraph):
            for piece in textwrap.wrap(sentence, PART_CHARACTERS):
                if len(parts[-1]) + len(piece) > PART_CHARACTERS:
                    parts.append("")
                parts[-1] = f"{parts[-1]} {piece}".strip()
    return list(dict.fromkeys(filter(None, parts)))
