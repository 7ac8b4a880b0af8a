"""The manual's examples run, and its links and flags exist."""

import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from streampca.cli import main
from tests.commands import ROOT, json_lines
from tests.examples import examples, script

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text()]
OTHER_TOOLS = {
    "--build",
    "--scale",
    "--help",
    "--default-threads",
    "--interval",
    "--partitions",
    "--no-deps",
}
OTHER_TOOLS |= {"--version", "--bootstrap-server", "--topic", "--partition", "--start-offset"}


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(page, "python")), names)
    assert len(names) > 1


def test_the_monitoring_example(tmp_path):
    random = np.random.default_rng(0)
    speed = random.normal(50, 5, 4000)
    frame = pd.DataFrame({"time": 1.8e9 + 30 * np.arange(4000), "pump": ["p1", "p2"] * 2000})
    for name, gain in {"speed": 1, "flow": 1.3, "heat": 0.8, "power": 2}.items():
        frame[name] = gain * speed + random.normal(0, 0.3, 4000)
    frame.loc[3901::2, "flow"] += 20
    frame[:3800].to_csv(tmp_path / "history.csv", index=False)
    frame[3800:].to_json(tmp_path / "live.jsonl", orient="records", lines=True)
    (text,) = (text for text in examples("README.md", "sh") if "history.csv" in text)
    subprocess.run(script(text), cwd=tmp_path, check=True)
    (event,) = json_lines((tmp_path / "episodes.jsonl").read_text())
    reading = event["features"][0]
    assert (event["episode"], event["event"], reading["name"]) == ("p2/1950", "opened", "flow")
    assert reading["value"] - reading["expected"] == pytest.approx(20, abs=1.5)
    assert "<html" in (tmp_path / "report.html").read_text()


@pytest.mark.always
def test_the_kafka_examples(broker):
    (text,) = examples("docs/kafka.md", "sh")
    (pipeline,) = (text for text in examples("README.md", "sh") if "kafka://" in text)
    subprocess.run(script(text + pipeline, broker.servers), check=True)
    outputs = broker.read("scores")
    assert len(outputs) == len(broker.read("sensors"))
    names = {"output": json.loads(outputs[-1].value())}
    exec(examples("docs/kafka.md", "py")[0].replace("localhost:9092", broker.servers), names)
    last = json.loads(broker.read("sensors")[-1].value())
    assert abs(names["row"]["f1"] - last["f1"]) < 15


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert re.search(
                f"^#+ {anchor.replace('-', ' ')}$", path.read_text(), re.IGNORECASE | re.MULTILINE
            )
    flags = {
        flag
        for command in main.commands.values()
        for p in command.params
        for flag in p.opts + p.secondary_opts
    }
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= flags | OTHER_TOOLS
