"""Judges what a text says that a role may do, against the roles that the passages name."""

from refund_agent.replies.claims.words import has, phrase


def judge_roles(text: str, sentence: str, passages: list[str]) -> str | None:
    if not has("<role>", text):
        return None
    named = _roles(" ".join(passages).lower())
    allowed = _roles(" ".join(m[0] for m in phrase("<role_allowed>").finditer(text)))
    barred = _roles(" ".join(m[0] for m in phrase("<role_barred>").finditer(text)))
    if has("<negation>", text) or has("<granting>", text):
        allowed = set()
    if allowed - named:
        return f"says that '{min(allowed - named)}' is a role that will do, which no passage says"
    needed = _roles(" ".join(p for p in map(str.lower, passages) if not has("<negation>", p)))
    narrowed = allowed and has("<role_only>", text) and needed - _roles(sentence)
    if narrowed or barred & needed:
        return f"disagrees with the passage, which names {' and '.join(sorted(needed))}"
    return None


def _roles(text: str) -> set[str]:
    found = phrase("<role>").findall(text)
    return {role.removesuffix("s").removesuffix("istrator") for role in found}
