"""Sentences, from gettext catalogues: the bundled ones, under a profile's own."""

import gettext
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import Formatter

from babel import Locale, UnknownLocaleError
from babel.messages.plurals import get_plural
from babel.messages.pofile import PoFileError, read_po

from refund_agent.core.errors import BadInput
from refund_agent.core.terms import Sentences
from refund_agent.files import read_text

BUNDLED = Path(__file__).parent / "sentences"
ENGLISH = "en"


def locale_of(language: str | None) -> Locale | None:
    """Takes "pt", "pt-BR" and "PT_br" alike."""
    try:
        return Locale.parse((language or "").strip().replace("-", "_"))
    except (ValueError, TypeError, UnknownLocaleError):
        return None


def forms_of(sentence: str, language: str, own: Sentences) -> list[str] | None:
    """One, or one for each plural form."""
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
    """With any format or conversion, so that only a bare name can match one of ours."""
    return {
        name + (f"!{conversion}" if conversion else "") + (f":{spec}" if spec else "")
        for form in forms
        for _, name, spec, conversion in Formatter().parse(form)
        if name is not None
    }


def read_own(folder: Path) -> Sentences:
    """A profile's `sentences/LANGUAGE.po`. Raises `BadInput` for any that could not be filled."""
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
