"""The manual's examples run, and its links and flags exist."""

import json
import re
import subprocess

import pytest
from sklearn.datasets import load_wine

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


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(page, "python")), names)
    assert len(names) > 1


def test_the_monitoring_example(tmp_path):
    wine = load_wine(as_frame=True).data
    wine.to_csv(tmp_path / "normal.csv", index=False)
    wine[:9].assign(ash=9).to_json(tmp_path / "live.jsonl", orient="records", lines=True)
    (text,) = (text for text in examples("README.md", "sh") if "normal.csv" in text)
    outputs = json_lines(subprocess.check_output(script(text), cwd=tmp_path, text=True))
    assert [output["blame"][0] for output in outputs] == ["ash"] * 9
    assert "<html" in (tmp_path / "report.html").read_text()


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
