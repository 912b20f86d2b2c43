"""Text files, and profile.toml, as people save and type them."""

import pytest

from refund_agent.core.errors import BadInput
from refund_agent.files import read_text
from refund_agent.profiles.loading import read_profile_file

PROFILE = """description = "Helps."
reply_hours = 48

[budget]
steps = 6
model_calls = 10
tool_calls = 6
tokens = 80_000
deadline_seconds = 60
cost_usd = 0.25
"""
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("lines_above", [1, 20_000])
@pytest.mark.parametrize("word", ["plain", "€12", "£5", "Größe", "it’s 1\u00a0234"])
def test_one_accent_is_read_however_far_down_it_is(tmp_path, encoding, lines_above, word):
    text = "order_id,note\r\n" * lines_above + f"1,{word}"
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("shift", range(3))
def test_a_sample_may_end_inside_a_character(tmp_path, shift):
    text = "a" * shift + "रिफंड" * 20_000
    (path := tmp_path / "file").write_bytes(text.encode())
    assert read_text(path) == text


@pytest.fixture
def profile(tmp_path):
    def profile(text):
        (path := tmp_path / "profile.toml").write_text(text, encoding="utf-8")
        return read_profile_file(path)

    return profile


def test_a_profile_in_a_markdown_fence_is_read(profile):
    assert profile(f"```toml\n{PROFILE}```\n") == profile(PROFILE)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("steps\u00a0= 6", "no-break space"),
        ('steps = "6"', "Write steps without quotes"),
        ("steps = “6”", "left double quotation mark"),
        ("steps = 6 turns", "the number alone"),
        ("steps = 6,000", "no separators"),
        ("(count) (seconds)\nsteps = 6", "A line is `key = value`"),
        ("```\nsteps = 6", "Markdown fence"),
    ],
)
def test_what_is_wrong_in_a_profile_is_named(profile, typed, cause):
    with pytest.raises(BadInput, match=f"profile.toml.*{cause}"):
        profile(PROFILE.replace("steps = 6", typed))


@pytest.mark.parametrize(
    ("words", "encoding"),
    [("Заказ оплачен дважды", "cp1251"), ("注文が二重に請求されました", "cp932")],
)
def test_another_alphabets_code_page_is_refused(tmp_path, words, encoding):
    (path := tmp_path / "tickets.csv").write_bytes(f"id,text\n1,{words}\n".encode(encoding))
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        read_text(path)


@pytest.mark.parametrize("plain_rows", [0, 20_000])
@pytest.mark.parametrize("is_first", [True, False])
def test_utf8_with_one_cut_byte_is_refused(tmp_path, plain_rows, is_first):
    parts = ["1,josé@example.com\n".encode() * 50, b"2,plain\n" * plain_rows, b"3,Ren\xc3\n"]
    (path := tmp_path / "orders.csv").write_bytes(b"".join(parts[:: -1 if is_first else 1]))
    with pytest.raises(BadInput, match="line 1: .*UTF-8" if is_first else "UTF-8"):
        read_text(path)
