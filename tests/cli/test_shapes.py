"""Known shapes, and ambiguous ones, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.commands import json_lines, streampca
from tests.telemetry import (
    START,
    as_line,
    as_lines,
    chunks,
    enveloped,
    event,
    readings,
    telegraf,
)


def piped(records, *arguments, **options):
    return streampca(*arguments, input=as_lines(records), **options)


def test_telegraf_blames_the_memory_of_one_host():
    metrics = list(telegraf(hosts=("web1", "web2")))
    done = piped(metrics, "run", "-")
    assert "shape: Telegraf's JSON" in done.stderr
    outputs = json_lines(done.stdout)
    first, second = ([o for o in outputs if o["key"] == host] for host in ("web1", "web2"))
    assert len(first) == len(second) == 600
    assert {output["blame"][0] for output in first[500:]} == {"mem.used_percent"}
    assert np.mean([output["alarm"] for output in first[:500] + second]) < 0.04
    assert piped(map(as_line, metrics), "run", "-").stdout == done.stdout


def test_a_model_of_batched_json_scores_line_protocol(tmp_path):
    metrics = list(telegraf())
    (tmp_path / "day.json").write_text(as_lines({"metrics": m} for m in chunks(metrics[:1000], 7)))
    (tmp_path / "today.out").write_text(as_lines(map(as_line, metrics[1000:])))
    streampca("fit", "day.json", "--save", "m.npz", "--scores", "s.csv", cwd=tmp_path)
    assert len(pd.read_csv(tmp_path / "s.csv")) == 500
    done = streampca("transform", "today.out", "--model", "m.npz", cwd=tmp_path)
    assert [o["blame"][0] for o in json_lines(done.stdout)] == ["mem.used_percent"] * 100


@pytest.mark.parametrize("name", ["tags.jsonl", "tags.csv"])
def test_one_number_beside_a_tag_stops_with_the_flags(name, tmp_path):
    noise = np.random.default_rng(0).normal
    frame = pd.DataFrame(
        {"tag": tag, "value": level + 0.1 * noise(), "ts": START + row}
        for row in range(600)
        for tag, level in (("heat", 70), ("pressure", 60 if row >= 500 else 5), ("flow", 30))
    )
    path = tmp_path / name
    if name.endswith(".csv"):
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)
    done = streampca("run", path, "--save", tmp_path / "m.npz", status=2)
    assert all(flag in done.stderr for flag in ("--series tag", "--key tag", "--features value"))
    assert not done.stdout
    assert not (tmp_path / "m.npz").exists()
    outputs = json_lines(streampca("run", path, "--series", "tag").stdout)
    assert [output["blame"][0] for output in outputs[500:]] == ["pressure"] * 100


def test_debezium_learns_only_the_row():
    events = [event(row, place) for place, row in enumerate(readings(3000))]
    events[2500] |= {"after": None, "op": "d"}
    done = piped(map(enveloped, events), "run", "-")
    assert "3 features, standardized: a, b, c" in done.stderr
    assert "2,999 emitted, 0 rejected, 1 skipped" in done.stderr
    outputs = json_lines(done.stdout)
    assert np.mean([output["alarm"] for output in outputs]) < 0.025
    assert outputs[9]["fields"] == {k: v for k, v in events[9].items() if k != "after"}


def test_an_array_that_holds_one_object(tmp_path):
    path = tmp_path / "collectd.json"
    path.write_text(as_lines([{"values": list(r.values()), "host": "h"}] for r in readings(200)))
    facts = json.loads(streampca("fit", path, "--json").stdout)
    assert facts["features"] == ["values[0]", "values[1]", "values[2]"]
    assert facts["n_samples"] == 200


def test_the_opening_lines_suggest_a_key_and_a_time_format():
    records = (
        row | {"host": f"h{place % 20}", "a": row["a"] + place % 20, "when": "03/04/2027 10:00"}
        for place, row in enumerate(readings(400))
    )
    said = piped(records, "run", "-").stderr
    assert "20 sources, told apart by host: --key host" in said
    assert "--time-format '%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y %H:%M'" in said
