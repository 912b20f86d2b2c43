"""The Compose files, as Compose itself reads them, and the dashboard. No container is started."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client

from refund_agent.settings import read_settings
from refund_ops.stack import programs
from tests.support.fakes.claude import diligent
from tests.support.world import eventually
from workflows.display import SEARCH_ATTRIBUTES

ROOT = Path(__file__).parents[2]
CACHE = read_settings(os.environ).cache
AGENTS = ("worker", "console")
CLOUD = "TEMPORAL_ADDRESS=shop.invalid:7233\nTEMPORAL_NAMESPACE=shop.a1\nTEMPORAL_API_KEY=key\n"
HISTORY_KEY = "A" * 43 + "="
# The image's command, with the settings that it would work with printed in place of the work.
SHOW_SETTINGS = """
import json, os, runpy, sys, types
sys.modules["starter"] = types.SimpleNamespace(main=lambda: print(json.dumps(dict(os.environ))))
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.fixture
def compose(tmp_path):
    """`docker compose config`, in a copy of the project with the given `.env`."""
    fix = "leave out tests/integration/test_deployment.py"
    program = programs.install(CACHE, "docker-compose", "5", fix) / "docker-compose"
    project = tmp_path / "project"
    shutil.copytree(ROOT / "deploy", project / "deploy")
    shutil.copy(ROOT / "docker-compose.yml", project)

    def config(dotenv, *overrides):
        if dotenv:
            (project / ".env").write_text(dotenv)
        files = ["docker-compose.yml", *(f"deploy/compose.{name}.yml" for name in overrides)]
        command = [program, *(f"--file={file}" for file in files), "config", "--format=json"]
        done = subprocess.run(command, cwd=project, env={}, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr)
        return json.loads(done.stdout.replace("$$", "$"))  # its output is itself a Compose file

    return config


def settings_in(service):
    command = [sys.executable, "-c", SHOW_SETTINGS, ROOT / "deploy/entrypoint.py"]
    return json.loads(subprocess.check_output(command, env=service["environment"]))


@pytest.mark.parametrize("overrides", [(), ("temporal",), ("cloud",)])
def test_every_service_reads_dotenv_as_it_is_read_outside_compose(compose, overrides):
    written = {
        "REFUND_AGENT_API_TOKEN": ("ab$cd$$ef", "ab$cd$$ef"),
        "REFUND_AGENT_ORDERS_TOKEN": ('"a $b #c"  # quoted', "a $b #c"),
        "STRIPE_API_KEY": ("'${a}'", "${a}"),
        "REFUND_AGENT_HISTORY_KEY": (HISTORY_KEY, HISTORY_KEY),
        "REFUND_AGENT_RETAIN_DAYS": ("400 # days", "400"),
    }
    dotenv = CLOUD + "".join(f"{name}={text}\n" for name, (text, _) in written.items())
    services = compose(dotenv, *overrides)["services"]

    assert {name for name, service in services.items() if "build" in service} == set(AGENTS)
    for name in AGENTS:
        seen = settings_in(services[name])
        assert {key: seen[key] for key in written} == {k: v for k, (_, v) in written.items()}
        assert "REFUND_AGENT_RAW_ENV" not in seen


def test_values_that_did_not_come_from_dotenv_are_left_alone():
    given = {"environment": {"TOKEN": "'a' #b"}}
    assert settings_in(given)["TOKEN"] == "'a' #b"
    given = {"environment": {"REFUND_AGENT_RAW_ENV": "1", "PEM": "a\nb"}}
    assert settings_in(given)["PEM"] == "a\nb"


async def test_a_cloud_key_in_dotenv_does_not_turn_on_tls_for_the_plain_server(compose, world):
    dotenv = "TEMPORAL_API_KEY=key\nTEMPORAL_TLS_CLIENT_CERT_PATH=/gone\nTEMPORAL_PROFILE=cloud\n"
    given = compose(dotenv)["services"]["worker"]["environment"]
    assert not given["TEMPORAL_API_KEY"]

    of_temporal = {name: value for name, value in given.items() if name.startswith("TEMPORAL_")}
    of_temporal["TEMPORAL_ADDRESS"] = world.settings.temporal_address
    checks = json.loads((await world.cli("doctor", "--json", **of_temporal)).stdout)
    assert [check["ok"] for check in checks if check["name"] == "temporal"] == [True]


def test_the_cloud_override_runs_no_temporal_and_passes_on_its_variables(compose):
    services = compose(CLOUD, "cloud")["services"]

    assert set(services) == {"postgres", *AGENTS}
    for name in AGENTS:
        seen = services[name]["environment"]
        assert all(seen[key] == value for key, value in re.findall("(.+)=(.+)", CLOUD))
        assert not {"TEMPORAL_TLS", "TEMPORAL_UI_URL"} & set(seen)
    with pytest.raises(ValueError, match="TEMPORAL_ADDRESS"):
        compose("TEMPORAL_API_KEY=key", "cloud")


def test_the_temporal_override_runs_the_production_server_once_its_schema_is_made(compose):
    services = compose("", "temporal")["services"]
    server, schema = services["temporal"], services["temporal-schema"]

    assert server["image"] == schema["image"].replace("admin-tools", "server")
    assert not server.get("command") and "temporal-schema" in server["depends_on"]
    assert server["environment"]["POSTGRES_SEEDS"] == schema["environment"]["SQL_HOST"]
    assert all("temporal-namespace" in services[name]["depends_on"] for name in AGENTS)
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert sorted(f"{port['host_ip']}:{port['published']}" for port in ports) == [
        f"127.0.0.1:{number}" for number in (7233, 8000, 8233)
    ]


async def test_the_namespace_step_prepares_a_real_server_and_can_be_repeated(compose, servers):
    step = compose("TEMPORAL_NAMESPACE=shop", "temporal")["services"]["temporal-namespace"]
    environment = step["environment"] | {
        "TEMPORAL_ADDRESS": servers.temporal_address,
        "PATH": f"{programs.find_temporal(CACHE).parent}:{os.defpath}",
        "HOME": "/nonexistent",
    }
    for _ in range(2):
        subprocess.run(step["command"], env=environment, check=True)

    client = await Client.connect(servers.temporal_address, namespace="shop")
    request = DescribeNamespaceRequest(namespace="shop")
    described = await client.workflow_service.describe_namespace(request)
    assert described.config.workflow_execution_retention_ttl.ToTimedelta().days == 90
    query = " and ".join(f"{key.name} = ''" for key in SEARCH_ATTRIBUTES)
    assert (await client.count_workflows(query)).count == 0


@pytest.mark.parametrize(
    ("dotenv", "endpoint"),
    [
        ("", ""),
        (f"REFUND_AGENT_HISTORY_KEY={HISTORY_KEY}\nCONSOLE_PORT=81", "http://127.0.0.1:81/codec"),
        (
            f"REFUND_AGENT_HISTORY_KEY={HISTORY_KEY}\nREFUND_AGENT_CONSOLE_URL=https://a.invalid",
            "https://a.invalid/codec",
        ),
    ],
)
def test_the_temporal_ui_is_pointed_at_the_codec_only_with_a_history_key(compose, dotenv, endpoint):
    for overrides in ((), ("temporal",)):
        ui = compose(dotenv, *overrides)["services"]["temporal-ui"]["environment"]
        assert ui["TEMPORAL_CODEC_ENDPOINT"] == endpoint
        assert ui["TEMPORAL_CODEC_INCLUDE_CREDENTIALS"] == "true"


def test_the_shops_profiles_are_mounted_read_only_where_the_setting_points(compose, tmp_path):
    services = compose("REFUND_AGENT_PROFILES=mine", "temporal", "profiles")["services"]

    for name in AGENTS:
        mounts = {mount["target"]: mount for mount in services[name]["volumes"]}
        profiles = mounts[services[name]["environment"]["REFUND_AGENT_PROFILES"]]
        assert (profiles["source"], profiles["read_only"]) == (str(tmp_path / "project/mine"), True)
        assert profiles["bind"] == {"create_host_path": False} and "/home/agent" in mounts


def test_postgres_takes_security_fixes_and_earlier_volumes_still_open(compose):
    config = compose("")
    found = {
        config["volumes"][mount["source"]]["name"]: (service.get("image"), mount["target"])
        for service in config["services"].values()
        for mount in service.get("volumes", [])
    }

    assert found["refund-agent_postgres"] == ("postgres:17-bookworm", "/var/lib/postgresql/data")
    assert found["refund-agent_agent"] == (None, "/home/agent")
    image, folder = found["refund-agent_temporal"]
    assert image.startswith("temporalio/temporal:1.7.") and folder == "/home/temporal"


async def test_the_dashboard_uses_only_metrics_and_labels_that_a_worker_exports(world):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    world.set(metrics_address=address)
    await world.add_order("1", "2000.00")
    await world.use_model(diligent)
    await world.spawn_worker()
    await world.approve(await world.run())

    async def scraped():
        async with httpx2.AsyncClient(trust_env=False) as http:
            text = (await http.get(f"http://{address}/metrics")).text
        # The first is set by a loop of its own, and the second is the last of a closed run's.
        return text if "oldest_unknown" in text and "approval_wait" in text else None

    exported = dict(re.findall(r"(?m)^(\w+)(\{.*\})? \S+$", await eventually(scraped)))
    panels = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels) > 0
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        names = re.findall(r"\b(?:refund_agent|temporal)_\w+", query)
        assert names and set(names) <= set(exported), query
        grouped = " ".join(re.findall(r"by \((.*?)\)", query))
        labels = re.findall(r"\w+", grouped) + re.findall(r'(\w+)[=!]~?"', query)
        assert all(f'{label}="' in exported[name] for name in names for label in labels), query
