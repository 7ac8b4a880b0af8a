"""The commands on the manual's page "Your data", as they are typed."""

import subprocess
from datetime import UTC, datetime

import pandas as pd
import pytest

from tests.commands import json_lines
from tests.examples import examples, script
from tests.telemetry import START, as_line, as_lines, collectd, event, readings, telegraf

ROWS = list(enumerate(readings(120)))
FILES = {
    "pumps.jsonl": [row | {"pump": f"p{n % 2}", "ts": START + n} for n, row in ROWS],
    "telegraf.json": list(telegraf(120)),
    "telegraf.out": list(map(as_line, telegraf(120))),
    "tags.jsonl": [
        {"tag": tag, "value": value, "ts": 60 * (START // 60) + 10 * n}
        for n, row in ROWS
        for tag, value in row.items()
    ],
    "changes.jsonl": [event(row, n) for n, row in ROWS],
    "collectd.json": [
        [collectd(plugin, {"shortterm": row["a"]}, n)]
        for n, row in ROWS
        for plugin in ("load", "x")
    ],
    "network.jsonl": [row | {"bytes_recv": n**2, "ts": START + n} for n, row in ROWS],
}
# For each example in turn, what it logs and how many outputs it gives.
EXPECTED = [
    ("key: pump", 120),
    ("'mem.used_percent', 'disk.sda1.used_percent'", 240),
    ("features: 'a', 'b', 'c'", 120),
    ("3 features, standardized: a, b, c", 120),
    ("'load.load.shortterm'", 120),
    ("time: when", 120),
    ("key: pump", 0),
    ("a row every 1m", 20),
    ("learned as rates: 'bytes_recv'", 120),
]
EXAMPLES = examples("docs/your-data.md", "sh")


@pytest.mark.parametrize(
    ("text", "expected"),
    list(zip(EXAMPLES, EXPECTED, strict=True)),
    ids=[text.split()[2] for text in EXAMPLES],
)
def test_example(text, expected, tmp_path):
    for name, records in FILES.items():
        (tmp_path / name).write_text(as_lines(records))
    stamps = (datetime.fromtimestamp(START + 60 * n, UTC) for n, _ in ROWS)
    table = pd.DataFrame(readings(120)).assign(when=[f"{s:%d/%m/%Y %H:%M}" for s in stamps])
    table.to_csv(tmp_path / "log.csv", index=False)
    done = subprocess.run(script(text), cwd=tmp_path, capture_output=True, text=True)
    logged, count = expected
    assert done.returncode == 0, done.stderr
    assert logged in done.stderr
    assert len(json_lines(done.stdout)) == count
