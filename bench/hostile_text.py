"""The text readers run on the worker's event loop, so no text may cost much more than prose."""

import time
from functools import partial

from refund_agent.core.tickets import cleaned_text
from refund_agent.replies.figures import without_a_source
from tests.support.rules import Desk, doubled

PROSE = "Thank you for waiting while we looked at order 8472. The refund is still processing. "
FILLERS = ["a", "1", "1,", "1-", "a-", "a@", " ", "one ", "not ", "if, ", "as the ", "paid. "]
FILLERS += ["refund ", "refunded ", "the refund of ", "refund sent $1 ", "the $1 was florped "]
FILLERS += ["the refund is pending. ", "i want my ", "order 1 and ", "A\n", "the lamp, "]
MAIL_FILLERS = ["a: b\n", "-- a --\n", "<a@b> 2026 1:20\n", "\n", "cvv the ", "4111x", "4111 "]
MAIL_FILLERS += [f"{lead_in} 1:20 {'a ' * 90}:\n" for lead_in in ("On", "Den", "Dnia")]


async def hostile_text(_):
    readers = {
        "checker_2000": partial(_check, 2_000),
        "checker_8000": partial(_check, 8_000),
        "rules": _decide,
    }
    figures = {}
    for name, read in readers.items():
        await read(PROSE)  # to compile the patterns
        prose, *hostile = [await _cpu_ms(read(filler)) for filler in (PROSE, *FILLERS)]
        figures |= {f"{name}_prose_ms": prose, f"{name}_hostile_ratio": max(hostile) / prose}
    await _take_in(MAIL_FILLERS[-1])
    return figures | {"intake_hostile_ms": max([await _cpu_ms(_take_in(f)) for f in MAIL_FILLERS])}


async def _take_in(filler):
    cleaned_text("Hi\n" + (filler * 20_000)[:19_000])


async def _check(length, filler):
    words = f"{time.monotonic()} {filler * length}"[:length]  # each differs, to miss the cache
    without_a_source(words, [], "en")


async def _decide(filler):
    await Desk([doubled("501")]).play(("Order 501 was charged twice. " + filler * 20_000)[:20_000])


async def _cpu_ms(awaitable):
    began = time.process_time()
    await awaitable
    return (time.process_time() - began) * 1000
