"""Serve the development server's UI with a codec set: `python ui_relay.py PORT STACK_FOLDER`.

The console's codec answers signed-in staff alone, so the UI must send their cookie. The development
server has no flag for that. This passes every request on to it, and changes one answer: the UI's
settings. It holds no key, and sees only encrypted payloads.
"""

import json
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
CONSOLE_FILE = "console.url"
USUAL_CONSOLE_URL = f"http://{HOST}:8000"
_SETTINGS_PATH = "/api/v1/settings"
_UNFORWARDED = ("connection", "content-length", "transfer-encoding", "accept-encoding")


class _Relay(BaseHTTPRequestHandler):
    stack_folder: Path

    def _relay(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _UNFORWARDED}
        try:
            with closing(HTTPConnection(HOST, self._ui_port())) as ui:
                ui.request(self.command, self.path, sent, headers)
                answer = ui.getresponse()
                body = answer.read()
        except ConnectionRefusedError:
            self.send_error(502, "Temporal is not running. Run `refund-agent up`.")
            return
        except (OSError, HTTPException):  # the UI hung up, as it does on a long poll
            return
        if self.path.partition("?")[0] == _SETTINGS_PATH and answer.status == 200:
            codec = {"Endpoint": f"{self._console_url()}/codec", "IncludeCredentials": True}
            body = json.dumps(json.loads(body) | {"Codec": codec}).encode()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in _UNFORWARDED:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        with suppress(ConnectionError):  # the browser has left the page
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    # Both are read for each request, as Temporal and the console can move to other ports.
    def _ui_port(self) -> int:
        return int(json.loads((self.stack_folder / "temporal.json").read_bytes())["ports"]["ui"])

    def _console_url(self) -> str:
        file = self.stack_folder / CONSOLE_FILE
        return file.read_text() if file.exists() else USUAL_CONSOLE_URL


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # a page asks for its scripts all at once


if __name__ == "__main__":
    _Relay.stack_folder = Path(sys.argv[2])
    _Server((HOST, int(sys.argv[1])), _Relay).serve_forever()
