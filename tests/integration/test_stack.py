"""The local stack, on real servers. The worker is a stand-in that starts at once."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE
from typing import Any

import asyncpg
import httpx2
import psutil
import pytest
from pydantic import SecretStr
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from refund_agent.core.errors import BadInput, SetupError
from refund_agent.settings import Settings
from refund_ops.stack import (
    LocalStack,
    ports,
    programs,
    spawn_worker,
    stop_worker,
    temporal,
    worker,
)
from refund_ops.stack.processes import ProcessSlot, wait_until
from refund_ops.stack.programs import OsUser

STAND_IN = """
import json, os, signal, sys, time
model = os.environ["REFUND_AGENT_MODEL"]
if model.startswith("exit-"):
    print("the cause", file=sys.stderr)
    sys.exit(int(model[5:]))
if model == "deaf":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
sees_file = not os.path.exists(".env") or os.path.getsize(".env") > 0  # else it looks above
print(json.dumps({"has_key": "STRIPE_API_KEY" in os.environ, "sees_file": sees_file}))
print("Worker ready")
time.sleep(300)
"""
SERVERS_COMMAND = """
import json, sys
from refund_agent.settings import Settings
from refund_ops.stack import LocalStack
stack = LocalStack(Settings(home=sys.argv[1], cache=sys.argv[2]), usual_ports=False)
stack.servers()
print(json.dumps(stack.status()))
"""
CACHE = Path(os.environ.get("REFUND_AGENT_CACHE") or Settings().cache)
NOTHING = {"postgres": None, "temporal": None, "worker": None}


@pytest.fixture(autouse=True)
def stand_in_worker(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "starter.py").write_text(STAND_IN)
    monkeypatch.setattr(worker, "STARTER", tmp_path / "starter.py")


@pytest.fixture(scope="module")
def settings(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Settings]:
    """A home that is private, too long for a socket's path, and awkward in a shell or a URL."""
    private = tmp_path_factory.mktemp("stack")
    private.chmod(0o700)
    settings = Settings(home=private / f"it's #1? 100% {'long ' * 30}home", cache=CACHE)
    yield settings
    LocalStack(settings).down()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    if (link := settings.home / "stack" / "postgres").is_symlink():
        shutil.rmtree(link.readlink())


@pytest.fixture
def stack(settings: Settings) -> LocalStack:
    stack = LocalStack(settings, usual_ports=False)
    stack.up(worker=False)
    return stack


@pytest.fixture
def outside(tmp_path: Path) -> Iterator[Settings]:
    """Servers that are configured and that nothing here connects to."""
    url = SecretStr("postgresql://db.invalid/shop")
    settings = Settings(home=tmp_path / "home", database_url=url, temporal_address="t.invalid:1")
    yield settings
    LocalStack(settings).down()


async def query(settings: Settings, sql: str) -> Any:
    connection = await asyncpg.connect(settings.database_url.get_secret_value())
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


def kill(stack: LocalStack, *names: str) -> None:
    for name in names:
        psutil.Process(stack.status()[name]).kill()
    assert wait_until(lambda: not any(stack.status()[name] for name in names), 10)


def fake_program(path: Path, version: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{version}'\n")
    path.chmod(0o755)
    return path


def test_commands_at_once_start_one_stack_and_hold_no_pipe(settings):
    LocalStack(settings).down()
    command = [sys.executable, "-c", SERVERS_COMMAND, settings.home, settings.cache]
    commands = [subprocess.Popen(command, stdout=PIPE, stderr=PIPE) for _ in range(3)]
    seen = [json.loads(command.communicate(timeout=240)[0]) for command in commands]
    assert seen == [LocalStack(settings).status()] * 3
    assert seen[0]["postgres"] and seen[0]["temporal"]


async def test_the_servers_are_durable_and_have_a_web_ui(stack):
    live = stack.current()
    assert await query(live, "SHOW fsync") == "on"
    client = await Client.connect(live.temporal_address)
    request = DescribeNamespaceRequest(namespace="default")
    namespace = await client.workflow_service.describe_namespace(request)
    assert namespace.config.workflow_execution_retention_ttl.ToTimedelta().days == 90
    assert httpx2.get(live.temporal_ui_url, trust_env=False).status_code == 200


async def test_the_servers_are_on_loopback_and_postgres_wants_its_password(stack, settings):
    live = stack.current()
    sockets = psutil.Process(stack.status()["temporal"]).net_connections()
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert await query(live, "SHOW listen_addresses") == "127.0.0.1"
    with pytest.raises(asyncpg.InvalidPasswordError):
        await asyncpg.connect(live.database_url.get_secret_value(), password="wrong")
    assert stat.S_IMODE((settings.home / "stack/postgres.password").stat().st_mode) == 0o600


async def test_killed_servers_come_back_with_their_data_and_ports(stack):
    before = stack.current()
    await query(before, "CREATE TABLE kept AS SELECT 7 AS number")
    client = await Client.connect(before.temporal_address)
    await client.start_workflow("Kept", id="kept", task_queue="nobody")
    kill(stack, "postgres", "temporal")
    assert stack.current() is None
    assert stack.servers() == before
    assert await query(before, "SELECT number FROM kept") == 7
    client = await Client.connect(before.temporal_address)
    assert (await client.get_workflow_handle("kept").describe()).workflow_type == "Kept"


def test_its_own_addresses_still_count_as_local(stack):
    exported = LocalStack(stack.current())
    stack.stop("postgres")
    assert exported.current() is None
    assert exported.servers() == stack.current()


def test_a_taken_port_moves_the_server_and_its_worker(stack):
    before = stack.up()
    first_worker = stack.status()["worker"]
    kill(stack, "temporal")
    with socket.socket() as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        address = ("127.0.0.1", int(before.temporal_address.split(":")[1]))
        assert wait_until(lambda: ports.is_free(address[1]), 10)
        other.bind(address)
        other.listen()
        with pytest.raises(SetupError, match="Unset TEMPORAL_ADDRESS"):
            LocalStack(before).ensure()
        assert stack.ensure().temporal_address != before.temporal_address
    assert stack.status()["worker"] not in (None, first_worker)


def test_only_ensure_replaces_a_dead_worker(stack):
    stack.up()
    running = stack.status()
    stack.ensure()
    assert stack.status() == running
    kill(stack, "worker")
    stack.servers()
    assert stack.status()["worker"] is None
    stack.ensure()
    assert stack.status()["worker"]


def test_no_worker_is_remembered_until_down(stack):
    stack.ensure()
    assert stack.status()["worker"] is None
    pids = [stack.status()["postgres"], stack.status()["temporal"]]
    stack.down()
    assert wait_until(lambda: not any(map(psutil.pid_exists, pids)), 10)
    stack.ensure()
    assert all(stack.status().values())


def test_stacks_that_race_for_the_same_ports_all_start(outside, monkeypatch):
    wanted = {role: ports.choose(None) for role in temporal.USUAL_PORTS}
    monkeypatch.setattr(temporal, "USUAL_PORTS", wanted)
    homes = [Settings(home=outside.home / n, cache=CACHE, database_url="unused") for n in "abc"]
    stacks = [LocalStack(each) for each in homes]
    with ThreadPoolExecutor() as pool:
        try:
            assert len({s.temporal_address for s in pool.map(LocalStack.servers, stacks)}) == 3
        finally:
            list(pool.map(LocalStack.down, stacks))


def test_with_outside_servers_only_up_starts_anything(outside):
    stack = LocalStack(outside)
    assert stack.ensure() == stack.servers() == stack.current() == outside
    stack.down()
    assert not outside.home.exists()
    assert stack.up() == outside
    assert [name for name, pid in stack.status().items() if pid] == ["worker"]


def test_changed_settings_are_named_and_secrets_are_not_stored(outside):
    keyed = outside.model_copy(update={"stripe_api_key": SecretStr("sk_test_hidden")})
    LocalStack(keyed).up()
    assert LocalStack(keyed).worker_differs() == []
    changed = LocalStack(outside.model_copy(update={"model": "another"}))
    assert changed.worker_differs() == ["REFUND_AGENT_MODEL", "STRIPE_API_KEY"]
    files = [path for path in outside.home.rglob("*") if path.is_file()]
    assert not any("sk_test_hidden" in path.read_text() for path in files)
    changed.up()
    assert changed.worker_differs() == []


def test_a_worker_gets_no_setting_that_it_was_not_given(outside, tmp_path, monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", "sk_test_inherited")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("STRIPE_API_KEY=sk_test_from_file\n")
    stop_worker(spawn_worker(outside, tmp_path / "worker.log"), outside)
    report = (tmp_path / "worker.log").read_text().splitlines()[0]
    assert json.loads(report) == {"has_key": False, "sees_file": False}


@pytest.mark.parametrize(("status", "error"), [(1, SetupError), (2, BadInput)])
def test_a_worker_that_exits_is_quoted_despite_an_old_ready_line(outside, tmp_path, status, error):
    (log := tmp_path / "worker.log").write_text("Worker ready\n")
    with pytest.raises(error, match="the cause"):
        spawn_worker(outside.model_copy(update={"model": f"exit-{status}"}), log)


def test_a_worker_that_will_not_stop_is_killed(outside, monkeypatch):
    monkeypatch.setattr(worker, "RECORD_SECONDS", 0)
    stack = LocalStack(outside.model_copy(update={"model": "deaf", "send_timeout_seconds": 0.2}))
    stack.up()
    pid = stack.status()["worker"]
    stack.down()
    assert wait_until(lambda: not psutil.pid_exists(pid), 10)


def test_a_process_that_inherited_a_recorded_pid_is_left_alone(outside):
    stack = LocalStack(outside)
    stack.up()
    record = ProcessSlot(outside.home / "stack", "worker").last()
    stack.down()
    with subprocess.Popen(["sleep", "60"]) as stranger:
        try:
            reused = record.model_copy(update={"pid": stranger.pid, "started": record.started - 1})
            (outside.home / "stack" / "worker.json").write_text(reused.model_dump_json())
            assert stack.status() == NOTHING
            stack.down()
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_a_home_that_is_no_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="REFUND_AGENT_HOME"):
        LocalStack(Settings(home=tmp_path / "file")).up()


def test_an_old_temporal_on_path_is_passed_over(tmp_path, monkeypatch):
    old = fake_program(tmp_path / "old/temporal", "temporal version 1.1.0 (Server 1.25.0, UI 2)")
    new = fake_program(tmp_path / "new/temporal", "temporal version 1.7.0 (Server 1.31.0, UI 2)")
    monkeypatch.setenv("PATH", f"{old.parent}:{new.parent}")
    assert programs.find_temporal(tmp_path) == new


def test_data_keeps_the_postgres_that_made_it_found_through_a_link(tmp_path, monkeypatch):
    for major in (17, 15):
        fake_program(tmp_path / f"{major}/postgres", f"postgres (PostgreSQL) {major}.2")
        fake_program(tmp_path / f"{major}/initdb", "")
    (tmp_path / "postgres").symlink_to(tmp_path / "15/postgres")
    monkeypatch.setenv("PATH", f"{tmp_path / '17'}:{tmp_path}")
    assert programs.find_postgres(tmp_path, OsUser(), None).name == "17"
    assert programs.find_postgres(tmp_path, OsUser(), 15).name == "15"


def test_both_servers_are_installed_at_once_and_a_failure_is_explained(tmp_path, monkeypatch):
    both = threading.Barrier(2)

    def install(_cache, package, _version, _fix):
        both.wait(60)
        raise SetupError(f"Could not install {package}")

    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(programs, "install", install)
    stack = LocalStack(Settings(home=tmp_path / "home", cache=tmp_path / "cache"))
    try:
        with pytest.raises(SetupError, match="Could not install postgresql"):
            stack.servers()
        assert stack.status() == NOTHING
    finally:
        stack.destroy()
