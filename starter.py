"""The command line. `python starter.py …` is `refund-agent …`."""

from refund_ops.commands import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
