"""From a faulty pump to a notification, through Prometheus and Alertmanager themselves."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import yaml

from tests.commands import ROOT, fetch, until
from tests.conftest import tool
from tests.kafka.rig import free_port

# These would break a label, a query or a template that took them for anything but text.
PUMP = 'pump "13" \\ {{ $value }} `é`'
SENSOR = 'flow"} {{ .Labels }}'


@pytest.fixture
def receiver():
    """A webhook on loopback, whose `alerts` are those of episodes that it has been sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.alerts += [alert for alert in body["alerts"] if "episode" in alert["labels"]]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def shipped(path):
    """One of the project's files, with a second for each minute."""
    return re.sub(r"\b(\d+)m\b", r"\1s", (ROOT / path).read_text())


def start_alertmanager(spawn, folder, receiver):
    settings = yaml.safe_load(shipped("docker/alertmanager.yml"))
    settings["route"]["group_wait"] = "100ms"
    url = f"http://127.0.0.1:{receiver.server_port}"
    settings["receivers"][0]["webhook_configs"] = [{"url": url}]
    (folder / "alertmanager.yml").write_text(yaml.dump(settings))
    address = f"127.0.0.1:{free_port()}"
    spawn(
        f"--config.file={folder}/alertmanager.yml",
        f"--storage.path={folder}/alertmanager",
        f"--web.listen-address={address}",
        "--cluster.listen-address=",
        command=[tool("prometheus-alertmanager")],
    ).hear(f"Listening on.*{address}")
    assert json.loads(fetch(f"http://{address}/api/v2/status"))["cluster"]["status"] == "disabled"
    return address


def start_prometheus(spawn, folder, worker, alertmanager):
    settings = yaml.safe_load(shipped("docker/prometheus.yml"))
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    settings["alerting"]["alertmanagers"][0]["static_configs"] = [{"targets": [alertmanager]}]
    settings["scrape_configs"] = [{"job_name": "pumps", "static_configs": [{"targets": [worker]}]}]
    (folder / "prometheus.yml").write_text(yaml.dump(settings))
    (folder / "alerts.yml").write_text(shipped("grafana/alerts.yml"))
    address = f"127.0.0.1:{free_port()}"
    spawn(
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/prometheus",
        f"--web.listen-address={address}",
        command=[tool("prometheus")],
    ).hear("ready to receive")
    # An alert that fired before Alertmanager was discovered would wait a minute to be sent again.
    url = f"http://{address}/api/v1/alertmanagers"
    until(lambda: json.loads(fetch(url))["data"]["activeAlertmanagers"])


def readings(minutes, fault=0):
    """Three pumps, whose sensors all follow the load. The fault adds to one sensor of one."""
    for minute in minutes:
        random = np.random.default_rng(minute)
        for pump in ("pump-11", "pump-12", PUMP):
            load = random.uniform(-1, 1)
            flow, heat, power, speed = random.uniform(-0.1, 0.1, 4) + load + [67, 40, 12, 900]
            flow += fault * (pump == PUMP)
            record = {"time": 1_800_000_000 + 60 * minute, "pump": pump, SENSOR: flow}
            yield json.dumps(record | {"heat": heat, "power": power, "speed": speed}) + "\n"


def test_a_faulty_pump_pages_once_and_resolves(spawn, tmp_path, receiver):
    arguments = ["run", "-", tmp_path / "scores.jsonl", "--key", "pump", "--port", 0]
    worker = spawn(*arguments, stdin=subprocess.PIPE, text=True)

    def send(lines):
        worker.stdin.writelines(lines)
        worker.stdin.flush()

    def told(status):
        return [alert for alert in receiver.alerts if alert["status"] == status]

    with worker.stdin:
        alertmanager = start_alertmanager(spawn, tmp_path, receiver)
        send(readings(range(1000)))
        start_prometheus(spawn, tmp_path, worker.url.removeprefix("http://"), alertmanager)

        send(readings(range(1000, 1010), fault=28))
        page = until(lambda: told("firing"))[0]
        assert page["labels"] == {
            "alertname": "StreampcaEpisode",
            "job": "pumps",
            "episode": f"{PUMP}/1000",
            "key": PUMP,
            "kind": "anomaly",
            "severity": "critical",
        }
        words = re.escape(f"{PUMP}: {SENSOR}") + r" is ([\d.]+), expected ([\d.]+)"
        summary = re.fullmatch(words, page["annotations"]["summary"])
        assert summary, page
        value, expected = map(float, summary.groups())
        assert expected == pytest.approx(67, abs=1.2)
        assert value - expected == pytest.approx(28, abs=0.3)

        send(readings(range(1010, 1100)))
        until(lambda: told("resolved"))
        assert {alert["fingerprint"] for alert in receiver.alerts} == {page["fingerprint"]}
    worker.finish()
