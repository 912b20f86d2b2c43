"""Converts an HTML mail to text. The content of a `blockquote` becomes quoted lines."""

import re
from typing import Any

MAX_TAGS = 10_000  # parsing time grows with the number of tags, not with the length

_BLOCKS = "html|head|body|div|p|table|tr|td|blockquote|ul|ol|li|h[1-6]|pre"
_INLINE = "span|font|a|b|i|u|em|strong|style"
_OPENING = re.compile(rf"(?i)<({_BLOCKS}|{_INLINE})[\s>]")
_CLOSING = re.compile(rf"(?i)</({_BLOCKS}|{_INLINE})>")
_BEGINNING = re.compile(rf"(?i)\s*<(?:!doctype html|{_BLOCKS}|meta|img)[\s>]")
_LINE_BREAK = re.compile(r"(?i)(?<! )<br ?/?>|<br ?/?>(?![ .,])")  # not "it shows <br> to me"
# A "<" that starts no tag. Unless it is escaped, the parser drops "<LH-440011>",
# "<cara@example.com>", and everything after "a<b".
_NO_TAG = re.compile(r"(?i)<(?![/!?]|(?:h[1-6]|[a-z][a-z:-]*)(?:\s[^<>]*|/)?>)")
_HIDDEN = re.compile(r"(?i)display\s{0,9}:\s{0,9}none")
# Mail uses tables for layout. If they were rendered as columns, two cells' sentences would be
# interleaved.
_READ_AS = {"table": "div", "tr": "div", "td": "span", "th": "span", "ul": "div", "ol": "div"}
_QUOTE_BEGINS, _QUOTE_ENDS = "\ufdd0", "\ufdd1"  # noncharacters, reserved for internal use


def from_html(body: str) -> str:
    """Convert HTML to text. Plain text that contains a `<`, or mentions a tag, is left alone."""
    if "<" not in body:
        return body
    opened, closed = ({tag.lower() for tag in kind.findall(body)} for kind in (_OPENING, _CLOSING))
    paired = opened & closed
    if _BEGINNING.match(body) or _LINE_BREAK.search(body) or paired - set(_INLINE.split("|")):
        return _text_of(body)
    return _text_of(f"<pre>{body}</pre>") if paired else body


def _text_of(html: str) -> str:
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig

    if (tags := html.count("<")) > MAX_TAGS:
        raise ValueError(f"it has {tags:,} HTML tags and the limit is {MAX_TAGS:,}; send its text")
    if (tree := _parsed(html)) is None:
        return ""
    for element in tree.iter("*"):
        _simplify(element)
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    return re.sub(r"\n{3,}", "\n\n", "\n".join(_lines(text))).strip()


def _parsed(html: str) -> Any:
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    # A helpdesk may append text after </html>. A browser shows that text, so we keep it too.
    whole = re.sub(r"(?i)</(?:body|html)>", "", html)
    tree = etree.fromstring(_NO_TAG.sub("&lt;", whole).encode(), parser)
    if parser.error_log.filter_from_fatals():  # lxml would silently drop the rest
        raise ValueError("its HTML is nested too deeply to be read; send its text")
    return tree


def _simplify(element: Any) -> None:
    """Prepare an element for rendering as text.

    All attributes are removed, since the renderer would write out a margin of a billion as that
    many spaces.
    """
    if element.get("hidden") is not None or _HIDDEN.search(element.get("style", "")):
        element.clear(keep_tail=True)
    elif element.tag == "blockquote":
        element.text = _QUOTE_BEGINS + (element.text or "")
        element.append(end := element.makeelement("span"))
        end.text = _QUOTE_ENDS
    elif element.tag in ("td", "th"):
        element.tail = " " + (element.tail or "")
    element.attrib.clear()
    element.tag = _READ_AS.get(element.tag, element.tag) if element.tag.isalnum() else "span"


def _lines(text: str) -> list[str]:
    lines, depth = [], 0
    for line in text.split("\n"):
        depth += line.count(_QUOTE_BEGINS)
        words = " ".join(line.replace(_QUOTE_BEGINS, "").replace(_QUOTE_ENDS, "").split())
        lines.append(f"> {words}" if words and depth > 0 else words)
        depth -= line.count(_QUOTE_ENDS)
    return lines
