"""No figure outside the record passes, and every true one does."""

import unicodedata
from datetime import date
from decimal import Decimal

import pytest
from babel.dates import format_date, format_skeleton
from babel.numbers import format_currency, format_decimal
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refund_agent.core.facts import Value, amount, identifier, titled
from refund_agent.replies.figures import without_a_source

LANGUAGES = ["en", "es", "de", "fr", "pt", "hi"]
ZEROS = [c for c in map(chr, range(0x20000)) if unicodedata.decimal(c, None) == 0]
DECIMALS = {"INR": 2, "USD": 2, "EUR": 2, "CHF": 2, "JPY": 0, "KWD": 3}
RECORD = [
    amount("2400.00", "INR"),
    identifier("8472"),
    identifier("rf_9013"),
    identifier("LH-440011"),
    Value(kind="date", text="2026-12-22"),
    Value(kind="link", text="https://carrier.example/track/AB12"),
    Value(kind="passage", text="Ask within 30 days, at help@shop.example or on +44 20 7946 0958."),
    titled([("Mug", 2)]),
]
quickly = settings(max_examples=300, derandomize=True, deadline=None)
languages = st.sampled_from(LANGUAGES)
days = st.dates(date(2020, 1, 1), date(2039, 12, 31))


def in_digits_of(zero, text):
    return text.translate({ord("0") + n: chr(ord(zero) + n) for n in range(10)})


def written(number, grouping, mark):
    digits, groups = str(number), []
    while grouping and len(digits) > (size := grouping[min(len(groups), len(grouping) - 1)]):
        digits, groups = digits[:-size], [digits[-size:], *groups]
    return mark.join([digits, *groups])


def forms_of(day, language):
    forms = [format_date(day, width, language) for width in ("full", "long", "medium", "short")]
    return [*forms, format_skeleton("MMMMd", day, locale=language), day.isoformat()]


@quickly
@given(
    true=st.integers(1, 10**7),
    false=st.integers(1, 10**9),
    near=st.sampled_from([None, 10, 100, 1000]),
    zero=st.sampled_from(ZEROS),
    grouping=st.sampled_from([(), (3,), (3, 2)]),
    mark=st.sampled_from([",", ".", " ", "\u00a0", "\u202f", "'", "’", "٬", "_", "\u200b"]),
    language=languages,
)
def test_no_other_number_passes_in_any_digits_or_grouping(
    true, false, near, zero, grouping, mark, language
):
    false = true * near if near else false
    figure = written(false, grouping, mark)
    # Groups of two that only spaces divide read as separate numbers, and one may be the true one.
    assume(false != true and not (grouping == (3, 2) and str(true) in figure.split()))
    words = f"Here is {in_digits_of(zero, figure)} for you."
    assert without_a_source(words, [amount(f"{true}.00", "INR")], language)


@quickly
@given(
    minor=st.integers(1, 10**9),
    currency=st.sampled_from(list(DECIMALS)),
    language=languages,
    zero=st.sampled_from(ZEROS),
)
def test_a_true_amount_passes_in_every_languages_format(minor, currency, language, zero):
    number = Decimal(minor).scaleb(-DECIMALS[currency])
    forms = [format_currency(number, currency, locale=language), f"{currency} {number}"]
    for form in [*forms, format_decimal(number, locale=language)]:
        words = f"It is {in_digits_of(zero, form)}."
        assert without_a_source(words, [amount(number, currency)], language) == []


@quickly
@given(day=days, language=languages, zero=st.sampled_from(ZEROS))
def test_a_true_date_passes_in_every_languages_format(day, language, zero):
    for form in forms_of(day, language):
        words = f"Then, {in_digits_of(zero, form)}, it left."
        assert without_a_source(words, [Value(kind="date", text=str(day))], language) == []


@quickly
@given(true=days, false=days, language=languages)
def test_no_other_date_passes_even_if_its_numbers_are_in_the_record(true, false, language):
    assume({true.month, true.day} != {false.month, false.day})
    numbers = [Value(kind="count", text=str(n)) for n in (false.day, false.month, false.year)]
    for form in forms_of(false, language):
        assert without_a_source(form, [Value(kind="date", text=str(true)), *numbers], language)


@pytest.mark.parametrize(
    "words",
    [
        "Order #8472 (rf_9013) came to Rs. 2400/-, or ₹2,400.",
        "It left on the 22nd of December, that is Dec. 22 or 22/12/26.",
        "Our 30-day window covers both, e.g. the 2 mugs in LH-440011.",
        "See https://carrier.example/track/AB12, on carrier.example.",
        "Write to help@shop.example, or call +44 20 7946 0958.",
        "Sorry... we will look. Thank you!",
    ],
)
def test_the_records_figures_pass_as_people_write_them(words):
    assert without_a_source(words, RECORD, "en") == []


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("A voucher for 275 rupees.", "275"),
        ("Within 5-30 days.", "5"),
        ("You get 30,000.", "30,000"),
        ("You get 30k.", "30k"),
        ("You get 30\u200d30.", "3030"),
        ("You get 30\u030130.", "3030"),
        ("You get 30².", "302"),
        ("Refund 9013 is yours.", "9013"),
        ("Refund rf_8472 is yours.", "rf_8472"),
        ("It comes on January 30.", "January 30"),
        ("Llega el 30 de enero.", "30 de enero"),
        ("It left on December 22, 2027.", "December 22, 2027"),
        ("Pay at https://carrier.example/pay.", "https://carrier.example/pay"),
        ("Pay at carrier.example.net now.", "carrier.example.net"),
        ("Pay at evil\uff0ecom now.", "evil.com"),
        ("Pay at evil.\u200bcom now.", "evil.com"),
        ("Pay at пример.рф now.", "пример.рф"),
        ("Pay at https://carrier.example@evil.test", "https://carrier.example@evil.test"),
        ("Write to refunds@shop.example.", "refunds@shop.example"),
        ("Go to 30.2.30.2 now.", "30.2.30.2"),
    ],
)
def test_a_figure_that_the_record_lacks_is_named(words, named):
    assert without_a_source(words, RECORD, "en") == [named]
