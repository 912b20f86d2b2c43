"""What the local stack adds once it has real customers: a history key, and a UI that reads it."""

import subprocess
import sys
from pathlib import Path

from pydantic import SecretStr

from refund_agent.core.errors import SetupError
from refund_agent.core.history_keys import new_key, read_keys
from refund_agent.settings import Settings
from refund_ops.stack import ui_relay
from refund_ops.stack.files import write_privately
from refund_ops.stack.ports import HOST, listened_to_by
from refund_ops.stack.processes import ProcessSlot, detach
from refund_ops.stack.server import Launch, Ports, Server

USUAL_UI_PORT = 8234


class HistoryKey:
    """The stack's own key. Once made, it stays in use, because histories depend on it."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.file = folder / "history.key"
        self._settings = settings

    @property
    def exists(self) -> bool:
        """Whether there is a key: the stack's own, or one that the user gave."""
        return bool(self._settings.history_key) or self.file.exists()

    @property
    def is_due(self) -> bool:
        return self._settings.may_need_history_key and not self.exists

    def make(self) -> None:
        write_privately(self.file, new_key())

    def with_users_keys(self) -> SecretStr | None:
        """The value of REFUND_AGENT_HISTORY_KEY. A key that the user gave comes first."""
        given = self._settings.history_key
        if not self.file.exists():
            return given
        own = self.file.read_text(errors="replace").strip()
        try:
            [key_id] = read_keys(own)
        except ValueError:
            raise SetupError(
                f"{self.file} is damaged. Put your copy of the history key back into it."
            ) from None
        if key_id in self._settings.history_keys:
            return given
        return SecretStr(f"{given.get_secret_value()},{own}" if given else own)


class DecodingUi(Server):
    """A Temporal UI that decodes histories through the console. It runs `ui_relay`."""

    name = "ui"
    variable = "TEMPORAL_UI_URL"

    def __init__(self, folder: Path, *, usual_ports: bool) -> None:
        first_port = USUAL_UI_PORT if usual_ports else None
        super().__init__(ProcessSlot(folder, self.name), {self.name: first_port})
        self._folder = folder

    def address(self) -> str | None:
        return f"http://{HOST}:{last.ports[self.name]}" if (last := self.slot.last()) else None

    def point_at(self, console_url: str) -> None:
        write_privately(self._folder / ui_relay.CONSOLE_FILE, console_url.rstrip("/"))

    def _prepare(self) -> Launch:
        return self._launch

    def _launch(self, chosen: Ports) -> subprocess.Popen[bytes]:
        script = [ui_relay.__file__, str(chosen[self.name]), str(self._folder)]
        return detach([sys.executable, "-I", *script], self.slot.log, self._folder, {})

    def _is_ready(self, pid: int, chosen: Ports) -> bool:
        return chosen[self.name] in listened_to_by(pid)
