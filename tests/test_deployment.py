"""The image's steps and the compose file's services, run outside any container."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.commands import ROOT, fetch, until
from tests.conftest import tool
from tests.kafka.rig import Broker, free_port

COMPOSE = ROOT / "docker/compose.yml"


def test_compose_accepts_the_file_and_it_is_locked_down():
    command = [tool("docker-compose"), "-f", COMPOSE, "config", "--format", "json"]
    for name, service in json.loads(subprocess.check_output(command))["services"].items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert "build" in service or service["image"].rpartition(":")[2].lstrip("v")[0].isdigit()
        assert "healthcheck" in service or name == "feeder"
        assert not any("PASSWORD" in variable for variable in service.get("environment", ()))
        assert all(
            Path(v["source"]).exists() for v in service.get("volumes", ()) if v["type"] == "bind"
        )


def test_prometheus_accepts_its_settings(tmp_path):
    for path in ("docker/prometheus.yml", "grafana/alerts.yml"):
        shutil.copy(ROOT / path, tmp_path)
    subprocess.run([tool("promtool"), "check", "config", tmp_path / "prometheus.yml"], check=True)


def test_alertmanager_accepts_its_settings():
    subprocess.run([tool("amtool"), "check-config", ROOT / "docker/alertmanager.yml"], check=True)


@pytest.fixture
def image(tmp_path):
    """Follows the Dockerfile, with a scratch folder for /opt."""
    opt, source = tmp_path / "opt", tmp_path / "src"
    source.mkdir()
    for line in (ROOT / "docker/Dockerfile").read_text().replace("/opt", str(opt)).splitlines():
        step, *words = shlex.split(line, comments=True) or [""]
        if step == "COPY" and not words[0].startswith("--from"):
            for name in words[:-1]:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                    ROOT / name, source / words[-1]
                )
        elif step == "RUN":
            subprocess.run(
                [sys.executable if word == "python3" else word for word in words],
                cwd=source,
                check=True,
            )
    return opt


@pytest.mark.timeout(900)
def test_the_services_run_by_their_own_commands(kafka_classpath, image, spawn, tmp_path):
    ports = {port: str(free_port()) for port in ("19092", "19093", "9092", "8000")}
    text = (
        COMPOSE.read_text()
        .replace("/opt/consumers", f"{image}/consumers")
        .replace("0.0.0.0", "127.0.0.1")
    )
    text = re.sub(r"kafka:(?=1909)", "127.0.0.1:", text).replace("/var/lib/kafka", str(tmp_path))
    services = yaml.safe_load(
        re.sub(r"\b(19092|19093|9092|8000)\b", lambda found: ports[found[0]], text)
    )["services"]

    def start(name, entrypoint):
        service = services[name]
        variables = {key: str(value) for key, value in service.get("environment", {}).items()}
        variables |= {"PATH": f"{image}/streampca/bin"}
        return spawn(
            *service["command"],
            command=service.get("entrypoint", entrypoint),
            env=variables,
            cwd="/",
        )

    settings = services["kafka"]["environment"].items()
    flags = [f"--set={name[6:].lower().replace('_', '.')}={value}" for name, value in settings]
    with Broker(tmp_path, *flags, port=ports["19092"]) as broker:
        start("feeder", None)
        until(lambda: broker.partitions("sensors"))
        worker = start("worker", ["streampca"])
        until(lambda: "streampca_model_warming_up 0.0" in fetch(f"{worker.url}/metrics"), 90)
        until(lambda: broker.read("scores"))
        check = services["worker"]["healthcheck"]["test"][1:]
        subprocess.run(check, env={"PATH": f"{image}/streampca/bin"}, check=True)
        assert "anomalyChart" in fetch(f"{worker.url}/charts.js")
        worker.stop()
    assert list(image.glob("streampca/lib/*/site-packages/streampca/py.typed"))
