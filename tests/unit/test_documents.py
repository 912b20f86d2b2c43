"""Policy files, as shops write them."""

import shutil

import pytest

from refund_agent.profiles.code import BUNDLED
from refund_agent.profiles.documents import MAX_PASSAGE_CHARACTERS
from refund_agent.profiles.loading import load_profile
from refund_agent.profiles.schemas import flaws_of

OWN = "# Returns\nSend it back within 9 days.\n"


def loaded(tmp_path, files):
    """The passages and flaws of a profile that is based on the bundled one."""
    (documents := tmp_path / "own/documents").mkdir(parents=True)
    shutil.copy(BUNDLED / "billing/profile.toml", documents.parent)
    (documents.parent / "instructions.md").touch()
    for name, text in files.items():
        (documents / name).write_text(text)
    profile = load_profile(documents.parent)
    passages = profile.passages(profile.rung(None)[1])
    assert len({passage.passage_id for passage in passages}) == len(passages)
    return {passage.title: passage.text for passage in passages}, " ".join(flaws_of(profile))


@pytest.mark.parametrize(
    "form", ["# {}", "## {} ##", "###### {}", "{}\n====", "{}\n---", "##\u00a0{}", "  ##\t{}"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_any_heading_splits_a_file(tmp_path, form, line_end):
    text = f"Ours.\n\n{form.format('Returns')}\nIn 9 days.\n\n{form.format('Gifts')}\nNever.\n"
    found = loaded(tmp_path, {"policy.md": text.replace("\n", line_end)})
    assert found == ({"Returns": "In 9 days.", "Gifts": "Never."}, "")


def test_control_characters_are_not_quoted(tmp_path):
    words = "A gift can be exchanged within thirty days, with its receipt. " * 12
    passages, _ = loaded(tmp_path, {"policy.md": f"# Gifts\n\x1b[32m{words}\x1b[0m\x07"})
    assert passages == {"Gifts": words.strip()}


def test_a_subheading_says_what_it_is_under_and_may_repeat(tmp_path):
    text = (
        "---\ntitle: Policy\n---\n# Policy\n## Returns\nYes.\n---\n### Exceptions\nSocks.\n"
        "## Gifts\n### Exceptions\n```\n# no heading\n```\n## Gifts?\nAsk.\n## Gifts?\nOr ring.\n"
    )
    passages, flaws = loaded(tmp_path, {"policy.md": text})
    assert list(passages) == [
        "Returns", "Returns: Exceptions", "Gifts: Exceptions", "Gifts?", "Policy: Gifts?",
    ]  # fmt: skip
    assert not flaws


@pytest.mark.parametrize(
    "filler", ["Keep the box. " * 20_000, "x" * 9_000, "word " * 9_000], ids=len
)
def test_a_long_section_is_a_flaw_and_loads_in_parts(tmp_path, filler):
    passages, flaws = loaded(tmp_path, {"policy.md": f"## All\n{filler}\n\nGifts go back too."})
    assert max(map(len, passages.values())) <= MAX_PASSAGE_CHARACTERS
    assert "Gifts go back too." in passages.values()
    assert "characters under “All”" in flaws


@pytest.mark.parametrize(
    ("files", "flaw"),
    [
        ({"policy.md": ""}, "policy.md has no passage"),
        ({"policy.md": "We take returns for 9 days."}, "policy.md has no passage"),
        ({"policy.md": f"{OWN}# Gifts\n\n"}, "no text under “Gifts”"),
        ({"policy.txt": OWN}, "policy.txt is not read"),
        ({"policy.md": OWN, "policy.es.md": f"{OWN}# Más\nSí."}, "needs the 1 passages"),
    ],
)
def test_what_cannot_be_quoted_is_a_flaw_and_the_sample_does_not_stand_in(tmp_path, files, flaw):
    passages, flaws = loaded(tmp_path, files)
    assert flaw in flaws
    assert set(passages) <= {"Returns"}


@pytest.mark.parametrize("is_copied", [False, True])
def test_the_sample_policy_gives_way_to_the_shops_own(tmp_path, is_copied):
    sample = (BUNDLED / "refund/documents/refund-policy.md").read_text()
    files = {"refund-policy.md": sample} if is_copied else {}
    assert "Duplicate charges" in loaded(tmp_path / "alone", files)[0]
    assert list(loaded(tmp_path, files | {"ours.md": OWN})[0]) == ["Returns"]
