"""Metrics, against Prometheus itself."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.parse

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest

from streampca import Monitor, StreamingPCA
from streampca.observe import register
from streampca.observe.server import serve
from streampca.pipeline.stats import Stats
from tests.commands import ROOT, fetch, until
from tests.conftest import tool
from tests.kafka.rig import free_port, record
from tests.oracle import correlated

DASHBOARD = ROOT / "grafana/dashboards/streampca.json"


def promtool(*arguments, **options):
    done = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_embedded_model_in_its_own_registry():
    pca = StreamingPCA(2)
    monitor = Monitor()
    registries = [CollectorRegistry(), CollectorRegistry()]
    for model, registry in zip((pca, monitor), registries, strict=True):
        register(model, registry)
        generate_latest(registry)
    rows = correlated(1000, 4)
    result = monitor.score_then_learn(rows)
    pca.partial_fit(rows)
    plain, watched = (registry.get_sample_value for registry in registries)
    assert (plain("streampca_model_rows"), plain("streampca_model_id")) == (
        1000,
        None,
    )  # a scrape never solves
    explained = pca.explained_variance_ratio_.sum()
    assert plain("streampca_explained_variance_ratio") == explained
    assert watched("streampca_alarms_total") == result.alarm.sum()
    assert watched("streampca_reconstruction_error_sum") == pytest.approx(
        result.spe[~result.alarm].sum()
    )


def test_health_fails_when_the_loop_is_stuck():
    stats = Stats()
    with serve(stats, "127.0.0.1", 0) as url:
        with pytest.raises(urllib.error.HTTPError, match="503"):
            fetch(f"{url}/readyz")
        stats.ready = True
        assert fetch(f"{url}/readyz") == fetch(f"{url}/healthz") == "ok\n"
        stats.beat -= 61
        with pytest.raises(urllib.error.HTTPError, match="503"):
            fetch(f"{url}/healthz")


def test_alert_rules():
    promtool("test", "rules", ROOT / "grafana/alerts.test.yml")


def test_the_committed_dashboard_is_the_built_one():
    assert (
        subprocess.check_output([sys.executable, ROOT / "grafana/dashboard.py"], text=True)
        == DASHBOARD.read_text()
    )


def test_prometheus_gets_data_for_every_panel_from_two_workers(app, spawn, tmp_path):
    app.create(2)
    workers, port, sent = [app.worker("--port", 0) for _ in range(2)], free_port(), []
    targets = [worker.url.removeprefix("http://") for worker in workers]
    scrape = {
        "job_name": "pca",
        "scrape_interval": "500ms",
        "static_configs": [{"targets": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.dump({"scrape_configs": [scrape]}))
    spawn(
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
        command=[tool("prometheus")],
    ).hear("ready to receive")

    def query(text):
        text = text.replace("$job", "pca").replace("$__rate_interval", "1m")
        answer = json.loads(
            fetch(f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': text})}")
        )
        return [
            float(found["value"][1])
            for found in answer["data"]["result"]
            if found["value"][1] != "NaN"
        ]

    def every_panel_has_data():
        sent.append(600)
        rows = correlated(600, 5)
        if len(sent) > 2:
            rows[-3:, 0] += 1000 * len(sent)  # for the panels of episodes
        app.send([record(row) for row in rows] + [b"bad"])
        return all(query(target["expr"]) for panel in panels for target in panel.get("targets", ()))

    panels = json.loads(DASHBOARD.read_text())["panels"]
    assert sum(len(panel.get("targets", ())) for panel in panels) > 20
    until(
        lambda: (
            every_panel_has_data()
            and len(query('streampca_records_total{outcome="emitted"} > 0')) == 2
        )
    )
    until(lambda: query('sum(streampca_records_total{outcome="emitted"})') == [sum(sent)])
    until(lambda: query('sum(streampca_records_total{outcome="rejected"})') == [len(sent)])
    until(lambda: query("sum(streampca_lag_records)") == [0])
    metrics = fetch(f"{workers[0].url}/metrics")
    promtool("check", "metrics", input=metrics)
    for name in set(re.findall(r"streampca_\w+", (ROOT / "grafana/alerts.yml").read_text())):
        assert f"\n# TYPE {name} " in metrics
    documented = (ROOT / "docs/metrics.md").read_text()
    assert [
        name
        for name in re.findall(r"# TYPE streampca_(\w+)", metrics)
        if f"`{name}`" not in documented
    ] == []


def test_the_runbook_covers_every_alert():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "grafana/alerts.yml").read_text())
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert set(re.findall(r"`(Streampca\w+)`", runbook)) == set(alerts)
