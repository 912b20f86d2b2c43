"""Reading a letter in a test."""

FRAME = (
    "This is a test with play money. No real refund was made, and no real order was changed.",
    "Hello,",
    "If there is anything else that we can do, just reply to this message.",
    "Kind regards",
)


def gist(letter):
    """An English letter without what code puts around every letter."""
    for words in FRAME:
        letter = letter.replace(words, "")
    return letter.strip()
