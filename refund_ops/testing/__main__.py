"""`python -m refund_ops.testing SCRIPT.py` serves a scripted model, for `up` and `eval`."""

import argparse
import asyncio
import runpy
from contextlib import suppress
from pathlib import Path
from typing import Any

from refund_ops.testing.claude import FakeClaude


async def serve(script: dict[str, Any]) -> None:
    async with FakeClaude(*script["TURNS"], reviewer=script.get("REVIEWER")) as model:
        exports = [f"export {name.upper()}={value}" for name, value in model.settings.items()]
        print(*exports, sep="\n", flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser("python -m refund_ops.testing", description=__doc__)
    parser.add_argument("script", type=Path, help="A Python file that sets TURNS.")
    path = parser.parse_args().script
    if not path.is_file():
        parser.error(f"There is no file {path}.")
    script = runpy.run_path(str(path))
    if not script.get("TURNS"):
        parser.error(f"{path} sets no TURNS. Give it a list, such as [calls(picks())].")
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(script))


if __name__ == "__main__":
    main()
