"""From facts to sentences, in one language.

The sentences come from gettext catalogues: a profile's own first, and then the bundled ones.
"""

import gettext
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cache
from pathlib import Path
from string import Formatter

from babel import Locale, UnknownLocaleError
from babel.dates import format_date
from babel.lists import format_list
from babel.messages.plurals import get_plural
from babel.messages.pofile import PoFileError, read_po
from babel.numbers import format_currency, format_decimal

from refund_agent.core.errors import BadInput
from refund_agent.core.facts import Fact, Value, amount, identifier, titled, words
from refund_agent.core.terms import Sentences
from refund_agent.core.text import printable
from refund_agent.files import read_text

BUNDLED = Path(__file__).parent / "sentences"
ENGLISH = "en"
ANY_LANGUAGE = "*"  # marks words that are better untranslated than left out
MAX_QUOTED_CHARACTERS = 80  # of the shop's text in one sentence
MAX_ITEMS = 8
PLAIN_LINK = re.compile(r"https?://[\w.-]{1,100}(?:/[\w./?=&%#:+~-]{0,200})?", re.ASCII)
_PLAIN_ID = re.compile(r"[\w#/-]{1,64}")
_QUOTE_MARKS = re.compile('["“”„‟«»‹›「」＂]')
_SAMPLES: dict[str, Value | int | date] = {
    "amount": amount("2000.00", "INR"),
    "count": 3,
    "date": date(2026, 3, 14),
    "sent": date(2026, 3, 10),
    "delivered": date(2026, 3, 12),
    "items": titled([("Lamp", 1), ("Mug", 2)]),
    "new": titled([("Lamp (Large)", 1)]),
    "address": Value(kind="address", text="1 High Street, Leeds, LS1 1AA, GB"),
    "tracking": identifier("AB123456789"),
    "link": Value(kind="link", text="https://carrier.example/AB123456789"),
    "order": identifier("1001"),
    "reference": identifier("rf_123"),
    "job": identifier("J-1"),
    "code": identifier("SOME_ERROR"),
    "incident": identifier("INC-1"),
    "name": words("Sam"),
    "time": words("…"),
    "each": words("…"),
}


def locale_of(language: str | None) -> Locale | None:
    """Reads "pt", "pt-BR" and "PT_br" alike. None for a language that Babel does not know."""
    try:
        return Locale.parse((language or "").strip().replace("-", "_"))
    except (ValueError, TypeError, UnknownLocaleError):
        return None


def forms_of(sentence: str, language: str, own: Sentences) -> list[str] | None:
    """A sentence's text: one string, or one for each plural form."""
    return own.get(language, {}).get(sentence) or bundled(language).get(sentence)


def languages(own: Sentences) -> list[str]:
    return sorted({*own, *(file.stem for file in BUNDLED.glob("*.po"))})


@cache
def bundled(language: str) -> dict[str, list[str]]:
    file = BUNDLED / f"{language}.po"
    return _read(file) if file.is_file() else {}


@cache
def plural_rule(language: str) -> Callable[[int], int]:
    return gettext.c2py(get_plural(language).plural_expr)


def placeholders(forms: list[str]) -> set[str]:
    """Each placeholder with any format or conversion, so that only a bare name matches."""
    return {
        name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "")
        for form in forms
        for _, name, spec, conversion in Formatter().parse(form)
        if name is not None
    }


def read_own(folder: Path) -> Sentences:
    """Read a profile's `sentences/LANGUAGE.po`. Raises `BadInput` for a sentence that could not be
    filled in."""
    files = {file.stem: file for file in sorted(folder.glob("sentences/*.po"))}
    own = {language: _read(file) for language, file in files.items()}
    for language, file in files.items():
        if not (locale := locale_of(language)) or locale.language != language:
            raise BadInput(f"{file}: name it by its language's code alone, such as it.po.")
        for name, forms in own[language].items():
            english = bundled(ENGLISH).get(name) or own.get(ENGLISH, {}).get(name)
            if fault := _fault(forms, english):
                raise BadInput(f"{file}: the sentence {name} {fault}.")
    return own


def _fault(forms: list[str], english: list[str] | None) -> str | None:
    if not english:
        return "is not one of ours. Correct its name, or give it in en.po too"
    try:
        given, wanted = [placeholders([form]) for form in forms], placeholders(english)
    except ValueError:
        return "has a stray brace. Write {{ or }} for one"
    if odd := [name for name in wanted if not name.isidentifier()]:
        return f"has the placeholder {{{min(odd)}}}. A placeholder is a plain name"
    for names in given:
        if unknown := names - wanted:
            known = ", ".join(f"{{{name}}}" for name in sorted(wanted)) or "none"
            return f"has the unknown placeholder {{{min(unknown)}}}. It takes {known}"
        # A plural form may spell its number out.
        if missing := wanted - names - ({"count"} if len(forms) > 1 else set()):
            return f"lacks the placeholder {{{min(missing)}}}"
    return None


def _read(file: Path) -> dict[str, list[str]]:
    try:
        messages = read_po(io.StringIO(read_text(file)), abort_invalid=True)
    except (PoFileError, ValueError, LookupError) as error:
        raise BadInput(f"{file} is not a gettext catalogue: {error}.") from None
    found = {}
    for message in messages:
        name = message.id if isinstance(message.id, str) else message.id[0]
        forms = [message.string] if isinstance(message.string, str) else list(message.string or [])
        if name and forms and all(forms) and not message.fuzzy:
            found[name] = forms
    return found


@dataclass(frozen=True)
class Writer:
    locale: Locale
    own: Sentences

    @property
    def language(self) -> str:
        return self.locale.language

    def can_write(self, fact: Fact) -> bool:
        forms = forms_of(fact.sentence, self.language, self.own)
        has_values = placeholders(forms or []) <= fact.values.keys()
        return bool(forms) and has_values and has_words_in(self.language, fact)

    def write(self, fact: Fact) -> str:
        forms = forms_of(fact.sentence, self.language, self.own)
        assert forms, f"there is no sentence {fact.sentence} in {self.language}"
        count = fact.values.get("count")
        form = plural_rule(self.language)(int(count.text)) if count and len(forms) > 1 else -1
        filled = {name: self._value(value) for name, value in fact.values.items()}
        return forms[min(form, len(forms) - 1)].format(**filled)

    def _value(self, value: Value) -> str:
        match value.kind:
            case "amount":
                figure, currency = Decimal(value.text), value.currency or ""
                # Babel would round a currency that is usually shown with fewer decimals.
                return format_currency(
                    figure, currency, locale=self.locale, decimal_quantization=False
                )
            case "count":
                return format_decimal(int(value.text), locale=self.locale)
            case "date":
                return format_date(date.fromisoformat(value.text), "long", self.locale)
            case "id" if _PLAIN_ID.fullmatch(value.text):
                return value.text
            case "link" if PLAIN_LINK.fullmatch(value.text):
                return value.text
            case "words":
                return value.by_language.get(self.language, value.text)
            case "items":
                return self._items(value.items)
            case "passage":  # the profile's own words are trusted, and are not cut
                return self._quoted(value.text)
            case "address":  # each of its parts has a limit of its own, and none may be cut
                return self._quoted(_QUOTE_MARKS.sub("'", " ".join(printable(value.text).split())))
        # Anyone who can name a product controls this text, so keep it inside its quotes and line.
        text = _QUOTE_MARKS.sub("'", " ".join(printable(value.text).split()))
        if len(text) > MAX_QUOTED_CHARACTERS:
            text = text[:MAX_QUOTED_CHARACTERS] + "…"
        return self._quoted(text)

    def _items(self, items: list[tuple[str, int]]) -> str:
        named = [
            (f"{quantity} × " if quantity > 1 else "") + self._value(Value(kind="text", text=title))
            for title, quantity in items[:MAX_ITEMS]
        ]
        if more := len(items[MAX_ITEMS:]):
            rest = Fact.of("more_items", count=more)
            named.append(self.write(rest) if self.can_write(rest) else "…")
        return format_list(named, locale=self.locale)

    def _quoted(self, text: str) -> str:
        [marks, *_] = forms_of("quoted", self.language, self.own) or bundled(ENGLISH)["quoted"]
        return marks.format(text=text)


def has_words_in(language: str, fact: Fact) -> bool:
    """False if the fact holds words of the profile's that it lacks in this language."""
    texts = [value.by_language for value in fact.values.values() if value.by_language]
    return all(by_language.keys() & {language, ANY_LANGUAGE} for by_language in texts)


def english(own: Sentences) -> Writer:
    return Writer(Locale(ENGLISH), own)


def writer_for(language: str | None, facts: list[Fact], own: Sentences) -> Writer | None:
    """A writer, or None unless the language has a sentence for every fact that is not optional."""
    locale = locale_of(language) or locale_of(re.split("[-_]", language or "")[0])
    writer = Writer(locale, own) if locale else None
    needed = (fact for fact in facts if not fact.is_optional)
    return writer if writer and all(map(writer.can_write, needed)) else None


def samples(language: str, own: Sentences) -> dict[str, str | None]:
    """Every sentence, filled with sample values; None for one that the language lacks."""
    found = {}
    for name, forms in (bundled(ENGLISH) | own.get(ENGLISH, {})).items():
        fact = Fact.of(name, **{key: _SAMPLES.get(key, key) for key in placeholders(forms)})
        writer = writer_for(language, [fact], own)
        found[name] = writer.write(fact) if writer else None
    return found
