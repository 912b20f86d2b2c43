"""Importing the bundled tools, and a profile's own tools.py."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from refund_agent.core.errors import BadInput
from refund_agent.profiles.tools import Resources, Tool

BUNDLED = Path(__file__).parent
# Each tool is registered as an activity under its own name, so it cannot take one of these names.
RUNTIME_NAMES = {
    "open_run", "close_run", "decide", "take_signal", "check_wait", "refuse_call", "reconcile",
    "review_own_words", "erase_old_text",
    "send_refund", "verify_refund", "perform_action", "verify_action", "mark_stopping",
}  # fmt: skip
_PACKAGE = "refund_agent_profile_"
_imported_from: set[Path] = set()


def bundled_tools() -> dict[str, Tool]:
    return _bundled("refund.tools") | _bundled("refund.change_tools") | _bundled("triage.tools")


def load_own_code(folder: Path) -> tuple[dict[str, Tool], Resources | None]:
    file = folder / "tools.py"
    if folder.parent == BUNDLED or not file.exists():
        return {}, None
    module, bundled = _import(file), bundled_tools()
    own = {name: one for name, one in _tools_in(module).items() if bundled.get(name) is not one}
    # The gate and the replies rely on what the refund tools return. Any other may be replaced.
    if taken := own.keys() & _bundled("refund.tools"):
        raise BadInput(f"{file}: there is a bundled tool called {min(taken)}. Rename yours.")
    if taken := own.keys() & RUNTIME_NAMES:
        raise BadInput(f"{file}: a tool cannot be called {min(taken)}: the runtime uses that name.")
    shared = {found for found in vars(module).values() if isinstance(found, Resources)}
    if len(shared) > 1:
        raise BadInput(f"{file} has two `@resources`. Yield all that its tools share from one.")
    return own, next(iter(shared), None)


def _import(file: Path) -> ModuleType:
    """Import the file as a package, with its folder on the path, so that both relative and absolute
    imports of its neighbours work."""
    folder = file.parent.absolute()
    _make_importable(folder)
    spec = importlib.util.spec_from_file_location(
        _PACKAGE + folder.name, file, submodule_search_locations=[str(folder)]
    )
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if Path(f.filename).absolute().is_relative_to(folder)]
        where = f"{own[-1].filename}, line {own[-1].lineno}," if own else file
        raise BadInput(f"{where} cannot be loaded: {type(error).__name__}: {error}") from None
    return module


def _make_importable(folder: Path) -> None:
    """Put the folder on the path after installed packages, and before other profiles, which may
    have files of the same name."""
    _imported_from.add(folder)
    names = {path.stem for path in folder.iterdir()} | {_PACKAGE + folder.name}
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        source = getattr(sys.modules[name], "__file__", None)
        if source and _imported_from & set(Path(source).absolute().parents):
            del sys.modules[name]
    installed = [entry for entry in sys.path if Path(entry) not in _imported_from]
    sys.path[:] = [*installed, str(folder), *map(str, _imported_from - {folder})]
    importlib.invalidate_caches()


def _bundled(name: str) -> dict[str, Tool]:
    return _tools_in(importlib.import_module(f"{__package__}.{name}"))


def _tools_in(module: ModuleType) -> dict[str, Tool]:
    return {found.name: found for found in vars(module).values() if isinstance(found, Tool)}
