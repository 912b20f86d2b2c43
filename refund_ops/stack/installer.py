"""Install one package from conda-forge: `python installer.py PACKAGE VERSION PREFIX`.

A process of its own gives the install its own event loop and umask, whatever the caller's are.
Progress goes to standard error, and the cause of a failure to standard output.
"""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any, cast

# This file is written last, and marks a finished install. We cannot build elsewhere and rename,
# because conda writes the prefix's path into its programs.
COMPLETE = ".complete"
PROGRESS_SECONDS = 5


def _say(line: str) -> None:
    """Write whole lines and no progress bar, because two installs may share the terminal."""
    sys.stderr.write(f"{line}\n")


class _Reporter:
    """Prints the total progress of rattler's downloads every few seconds."""

    def __init__(self, spec: str, total_bytes: int) -> None:
        self._spec = spec
        self._total_bytes = total_bytes
        self._bytes: list[int] = []
        self._said_at = time.monotonic()

    def on_download_start(self, _cache_entry: int) -> int:
        self._bytes.append(0)
        return len(self._bytes) - 1

    def on_download_progress(self, download: int, done_bytes: int, _total: int | None) -> None:
        self._bytes[download] = done_bytes
        if time.monotonic() - self._said_at >= PROGRESS_SECONDS:
            self._said_at = time.monotonic()
            done_mb, total_mb = sum(self._bytes) / 1e6, self._total_bytes / 1e6
            _say(f"  {self._spec}: {done_mb:.0f} of {total_mb:.0f} MB")


async def _download(spec: str, prefix: Path, scratch: Path) -> None:
    import rattler

    _say(f"Installing {spec} from conda-forge, once")
    records = await rattler.solve(
        ["conda-forge"],
        [f"{spec}.*"],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    reporter = _Reporter(spec, sum(record.size or 0 for record in records))
    await rattler.install(
        records,
        prefix,
        cache_dir=scratch / "packages",
        execute_link_scripts=False,
        show_progress=False,
        reporter=cast(Any, reporter),  # rattler skips the methods that a reporter lacks
    )
    _say(f"Installed {spec}")


def install(package: str, version: str, prefix: Path) -> None:
    import asyncio

    from filelock import FileLock

    scratch = Path(f"{prefix}.download")
    with FileLock(f"{prefix}.lock"):
        if (prefix / COMPLETE).exists():
            return
        for leftover in (prefix, scratch):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            asyncio.run(_download(f"{package} {version}", prefix, scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        (prefix / COMPLETE).touch()


if __name__ == "__main__":
    try:
        install(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except (Exception, KeyboardInterrupt) as error:  # rattler's errors share no narrower base
        print(error, flush=True)
        os._exit(1)  # rattler's threads are still at work, and panic if Python shuts down first
