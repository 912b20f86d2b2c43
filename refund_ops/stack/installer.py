"""Install one package from conda-forge: `python installer.py PACKAGE VERSION PREFIX`.

A process of its own gives the install its own event loop and umask, whatever the caller's are.
Progress goes to standard error, and the cause of a failure to standard output.
"""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from rich.progress import Progress

# Written last. A prefix cannot be built aside and renamed, as its programs hold its path.
COMPLETE = ".complete"


class _Reporter:
    """Adds rattler's downloads up into one bar."""

    def __init__(self, progress: "Progress", total_bytes: int) -> None:
        self._progress = progress
        self._bar = progress.add_task("Downloading", total=total_bytes)
        self._bytes: list[int] = []

    def on_download_start(self, _cache_entry: int) -> int:
        self._bytes.append(0)
        return len(self._bytes) - 1

    def on_download_progress(self, download: int, done_bytes: int, _total: int | None) -> None:
        self._bytes[download] = done_bytes
        self._progress.update(self._bar, completed=sum(self._bytes))


async def _download(spec: str, prefix: Path, scratch: Path) -> None:
    import rattler
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    console.print(f"Installing {spec} from conda-forge, once.", style="dim", highlight=False)
    records = await rattler.solve(
        ["conda-forge"],
        [f"{spec}.*"],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    columns = (*Progress.get_default_columns(), DownloadColumn())
    hidden = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=hidden) as progress:
        reporter = _Reporter(progress, sum(record.size or 0 for record in records))
        await rattler.install(
            records,
            prefix,
            cache_dir=scratch / "packages",
            execute_link_scripts=False,
            show_progress=False,
            reporter=cast(Any, reporter),  # rattler skips the methods that a reporter lacks
        )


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
        print(error)
        sys.exit(1)
