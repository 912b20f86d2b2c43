"""Ctrl-C for a command with nothing to undo: print where things stand, and exit at once.

No clean-up is needed: Postgres rolls back when its client goes, and a run carries on without one.
A KeyboardInterrupt would surface in whichever library was running, sometimes as another error.
"""

import os
import signal
import sys
from contextlib import suppress
from types import FrameType

_SHOW_CURSOR = "\x1b[?25h"  # a progress bar hides it


class _Handler:
    def __init__(self, message: str, waits: bool) -> None:
        self.message = message
        self.waits = waits
        self.was_pressed = False

    def __call__(self, _: int, frame: FrameType | None) -> None:
        if self.waits and not self.was_pressed:
            self.was_pressed = True
        else:
            self.leave()

    def leave(self) -> None:
        with suppress(OSError, RuntimeError):  # the signal may have come in the middle of a write
            sys.stdout.flush()
        line = f"{_SHOW_CURSOR}\n{self.message}\n" if os.isatty(2) else f"{self.message}\n"
        with suppress(OSError):
            os.write(2, line.encode(errors="replace"))
        os._exit(128 + signal.SIGINT)


def on_ctrl_c(message: str, *, waits: bool = False) -> None:
    """From now on, Ctrl-C prints `message` and exits.

    Use `waits` around a step whose outcome is uncertain until it returns. A first press is then
    held until the next call of this function, whose message can say what happened.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return
    before = signal.signal(signal.SIGINT, handler := _Handler(message, waits))
    if isinstance(before, _Handler) and before.was_pressed:
        handler.leave()
