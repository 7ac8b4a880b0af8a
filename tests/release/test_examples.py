"""The examples in the release's manual run on today's code. `examples/` holds them as they were."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine

from streampca.cli import main
from tests.commands import json_lines
from tests.examples import examples, script
from tests.oracle import correlated
from tests.test_spark import start

FOLDER = Path(__file__).with_name("examples")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(text, app):
    """Runs on the application's topics, since today's examples have the ones that are named."""
    text = text.replace("sensors", app.source).replace("scores", app.sink)
    subprocess.run(script(text, app.broker.servers), check=True)


@pytest.mark.parametrize("page", ["README.md", "library.md", "metrics.md", "monitoring.md"])
def test_python_examples(page):
    names = {}
    exec("\n".join(examples(FOLDER / page, "python")), names)
    assert len(names) > 1


def test_the_monitoring_example():
    wine = load_wine(as_frame=True).data
    wine.to_csv("normal.csv", index=False)
    wine[:9].assign(ash=9).to_json("live.jsonl", orient="records", lines=True)
    (text,) = (text for text in examples(FOLDER / "README.md", "sh") if "normal.csv" in text)
    outputs = json_lines(subprocess.check_output(script(text), text=True))
    assert [(output["alarm"], output["blame"][0]) for output in outputs] == [(True, "ash")] * 9
    assert "<html" in Path("report.html").read_text()


def test_the_kafka_examples(app):
    (text,) = examples(FOLDER / "kafka.md", "sh")
    (pipeline,) = (text for text in examples(FOLDER / "README.md", "sh") if "kafka://" in text)
    assert pipeline in text
    shell(text, app)
    inputs = app.broker.read(app.source)
    outputs = app.outputs()
    assert len(outputs) == len(inputs)
    (text,) = examples(FOLDER / "kafka.md", "py")
    text = text.replace("sensors.scores", f"{app.source}.{app.sink}")
    names = {"output": outputs[-1]}
    exec(text.replace("localhost:9092", app.broker.servers), names)
    assert abs(names["row"]["f1"] - json.loads(inputs[-1].value())["f1"]) < 15


def test_the_spark_examples(app, tmp_path):
    table = pd.DataFrame(correlated(600, 12)).add_prefix("f")
    table[:500].to_parquet("history")
    (text,) = examples(FOLDER / "scaling.md", "py")
    with start("local[1]") as session:
        names = {"session": session}
        exec(text.replace("history/", str(tmp_path / "history")), names)
        expected = names["model"].transform(table)
        assert_allclose(names["scored"].first()["scores"], expected.loc[0])
    app.create(1).send([json.dumps(record) for record in table[500:].to_dict("records")])
    shell(*examples(FOLDER / "scaling.md", "sh"), app)
    assert_allclose(app.outputs()[0]["scores"], expected.loc[500])


def test_each_command_has_the_flags_that_it_had():
    for name, flags in json.loads((FOLDER / "flags.json").read_text()).items():
        today = {flag for p in main.commands[name].params for flag in p.opts + p.secondary_opts}
        assert set(flags.split()) <= today, name
