"""Finding and reading `.env`: in the current folder, or else in the nearest folder above it."""

import io
import os
import re
import stat
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from dotenv.parser import parse_stream

from refund_agent.core.errors import BadInput
from refund_agent.files import read_text

_OUR_PREFIX = "REFUND_AGENT_"
_NAMES_TEMPORAL = {"TEMPORAL_ADDRESS", "TEMPORAL_PROFILE"}
_PATH_VARIABLE = re.compile(
    r"REFUND_AGENT_(HOME|CACHE|PROFILES)|TEMPORAL_\w+_(PATH|FILE)|SSL_CERT_FILE|PGSSL(ROOT)?CERT"
    r"|PGSSLKEY|PYTHONPATH|GOOGLE_APPLICATION_CREDENTIALS|AWS_\w+_FILE"
)
_RELATIVE_FILE_IN_URL = re.compile(r"[?&]ssl(?:rootcert|cert|key|crl)=(?!/|%2[Ff]|system(&|$)|&|$)")


class EnvFile(NamedTuple):
    path: Path
    values: dict[str, str]


def find_env_file(known: Set[str]) -> EnvFile | None:
    """`known` are the settings' variables. Raises `BadInput` if a file may be another project's."""
    here = Path.cwd()
    if (here / ".env").is_file():
        return _read(here / ".env", known)
    for path in filter(Path.is_file, (folder / ".env" for folder in here.parents)):
        try:
            if file := _if_ours(path, known):
                return file
        except BadInput as error:
            if not os.environ.get("DATABASE_URL"):  # otherwise the installation is not in doubt
                raise BadInput(
                    f"{error} Nothing was changed. To do without that file, make an empty .env in "
                    "this folder."
                ) from None
    return None


def _if_ours(path: Path, known: Set[str]) -> EnvFile | None:
    """A file in a folder above may be another user's, or another project's."""
    status = path.stat()
    if os.name == "posix" and (
        status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH
    ):
        # Whoever can write the file could name code to run, or a server to send keys to.
        raise BadInput(
            f"Another user can write to {path}, so it is not read from here. If it holds this "
            "shop's settings, run the command in its folder."
        )
    file = _read(path, known)
    names = file.values.keys()
    if any(name.startswith(_OUR_PREFIX) for name in names):
        return file
    is_all_known = all(name in known or name.startswith("TEMPORAL_") for name in names)
    has_database, has_temporal = "DATABASE_URL" in names, bool(names & _NAMES_TEMPORAL)
    if is_all_known and has_database == has_temporal:
        return file
    if has_database or has_temporal:
        raise BadInput(
            f"{path} names a server, and may be another project's. If it is this shop's, add the "
            f"line {_OUR_PREFIX}TASK_QUEUE=refund-agent to it, or run the command in its folder."
        )
    return None


def _read(path: Path, known: Set[str]) -> EnvFile:
    values = {}
    for entry in parse_stream(io.StringIO(read_text(path), newline=None)):
        written = entry.original.string
        if entry.key and entry.value is not None:
            values[entry.key] = _with_full_paths(entry.key, entry.value, path.parent)
        elif entry.error and (meant := known & set(re.findall(r"\w+", written))):
            raise BadInput(
                f"The line with {min(meant)} in {path} cannot be read. Write it as NAME=value, "
                "and close any quotes."
            )
    return EnvFile(path, values)


def _with_full_paths(name: str, value: str, folder: Path) -> str:
    """A relative path starts at the file's folder, wherever the command is run."""
    if name == "DATABASE_URL":
        return _RELATIVE_FILE_IN_URL.sub(lambda found: f"{found[0]}{quote(str(folder))}/", value)
    if not (value.strip() and _PATH_VARIABLE.fullmatch(name)) or value == "system":
        return value
    paths = value.split(os.pathsep) if name == "PYTHONPATH" else [value.strip()]
    return os.pathsep.join(str(folder / Path(path).expanduser()) for path in paths)
