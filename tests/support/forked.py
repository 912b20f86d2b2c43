"""Real processes of the command line that skip its imports, which are most of what one costs.

Each is forked from a server that has loaded `preloaded`. The tests of how the program starts and
stops, such as `test_cli.py` and `test_ctrl_c.py`, also start it afresh.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, args, environment, cwd, stdin, stdout, stderr):
        files = [str(path) for path in (stdin, stdout, stderr)]
        given = [str(arg) for arg in args], dict(environment), str(cwd), files
        self._process = _CONTEXT.Process(target=_become_the_command, args=given)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("refund-agent", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def detach(command, log, cwd, environment):
    """In place of the stack's `detach`, for Python with `starter.py` and its arguments."""
    log.touch()
    return Forked(command[2:], environment, cwd, os.devnull, log, log)


def run(args, environment, cwd, typed, timeout):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        for file, text in zip(files, (typed, "", ""), strict=True):
            file.write_text(text)
        process = Forked(args, environment, cwd, *files)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, files[1].read_text(), files[2].read_text())


def _become_the_command(args, environment, cwd, files):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(files):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin = open(0)  # noqa: SIM115
    sys.stdout.reconfigure(line_buffering=True)
    sys.path[1:1] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = ["refund-agent", *args]
    import starter

    starter.main()
