"""The command line. `python starter.py …` is `refund-agent …`."""

import atexit
import gc


def main() -> None:
    # Most of a command's objects are modules and classes, which are never garbage. So look for
    # garbage only once there are more objects than those, and not at all on the way out.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    try:
        from refund_ops import commands
    except KeyboardInterrupt:  # Typer sees to this, once it has loaded
        raise SystemExit(130) from None
    commands.main()


if __name__ == "__main__":
    main()
