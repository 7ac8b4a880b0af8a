"""Mutated inputs end in a result or a named error, in bounded time and memory.

TESTS_FUZZ sets the number of cases for each reader.
"""

import io
import json
import os
import random
import resource
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import fastavro
import numpy as np
import polars as pl
import pytest

from streampca import Monitor, StreamPCAError
from streampca.files import sources
from streampca.kafka import avro
from streampca.kafka.codec import RecordDecoder
from streampca.pipeline.batch import Records
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from tests.commands import ROOT
from tests.fixtures.models import IRIS
from tests.kafka.test_registry import AVRO

CASES = int(os.environ.get("TESTS_FUZZ", 300))
ONCE_FAILED = {"npy": [2779], "parquet": [3281], "model": [773, 3362, 4223, 5189]}
PIECES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b" ",
    b"{",
    b"[" * 50,
    b"]",
    b"1e999",
    b"-",
    b".",
    b"\\",
]
ODD_VALUES = [
    None,
    -1,
    0,
    10**30,
    1e308,
    float("nan"),
    "x",
    [],
    {},
    True,
    [1],
    {"$array": "header"},
]


def mutated(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 6)):
        place = dice.randrange(len(data) + 1)
        piece = dice.choice(
            [*PIECES, b"", dice.randbytes(1), data[dice.randrange(place + 1) : place]]
        )
        data[place : place + dice.choice([0, 1, 1, 8])] = piece
    return bytes(data)


def sample(kind):
    frame = pl.DataFrame(IRIS[:12], list("abcd"), orient="row").with_columns(
        note=pl.lit('a "b", c')
    )
    buffer = io.BytesIO()
    if kind == "npy":
        np.save(buffer, IRIS[:12])
    else:
        nested = (
            frame
            if kind == "csv"
            else frame.with_columns(v=pl.concat_list("a", "b"), s=pl.struct("c", "note"))
        )
        getattr(
            nested, {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet"}[kind]
        )(buffer)
    return buffer.getvalue()


def read_a_file(kind, path, dice):
    path.write_bytes(mutated(sample(kind), dice))
    for batch in filter(
        None, sources.read([str(path)], Selection(Settings(format=kind)), threading.Event())
    ):
        assert not (np.abs(batch.rows) > 1e100).any()


def decode_records(kind, _, dice):
    """Kafka values. Each comes out as a row or a reject."""
    if kind == "avro":
        settings, body = Settings(schema_registry="http://127.0.0.1:9"), io.BytesIO()
        reading = {"site": "north", "flow": 1.5, "pump": {"bands": IRIS[0].tolist()}}
        fastavro.schemaless_writer(body, AVRO, reading)
        prefix, good = b"\0\0\0\0\1", body.getvalue()
    else:
        settings, prefix, good = Settings(format=kind), b"", IRIS[0].astype(kind).tobytes()
    values = [prefix + good] * 3 + [prefix + mutated(good, dice) for _ in range(20)]
    zeros, nones = [0] * len(values), [None] * len(values)
    records = Records(zeros, list(range(len(values))), zeros, nones, values, nones)
    decoder = RecordDecoder(Selection(settings), {})
    if read := decoder._reader._framed:  # the registry knows the schema, and so never connects
        read.__self__._readers[prefix] = avro.reader(json.dumps(AVRO), [])
    decoder.settle(records[:3])
    batch = decoder.decode(records)
    assert len(batch) + len(batch.rejects) == len(values)
    assert not (np.abs(batch.rows) > np.float64(1e100)).any()


def load_a_model(_, path, dice):
    """A flipped byte only fails a checksum, so this changes the header's values and rewrites it."""
    members = dict(
        np.load(dice.choice(sorted(Path(ROOT, "tests/fixtures").glob("*/[cmpsw]*.npz"))))
    )
    header = place = json.loads(members["header"].tobytes())
    while (
        type(place[key := dice.choice(list(place))]) is dict and place[key] and dice.random() < 0.85
    ):
        place = place[key]
    place[key] = dice.choice([*ODD_VALUES, {"$array": dice.choice(list(members))}])
    with path.open("wb") as file:
        np.savez(file, **members | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    Monitor.load(path).score_then_learn(IRIS)


READERS = dict.fromkeys(["csv", "jsonl", "parquet", "npy"], read_a_file)
READERS |= {"avro": decode_records, "float32": decode_records, "model": load_a_model}


@pytest.mark.timeout(120 + CASES // 10)
@pytest.mark.parametrize("kind", READERS)
def test_fuzz(kind, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "tests.test_fuzz", kind, tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    warnings.simplefilter("ignore")
    kind, failures = sys.argv[1], {}
    for seed in [*range(CASES), *ONCE_FAILED.get(kind, [])]:
        try:
            READERS[kind](kind, Path(sys.argv[2], "case"), random.Random(seed))
        except StreamPCAError:
            pass
        except BaseException as error:
            failures.setdefault(repr(error)[:80], seed)
    print(*(f"seed {seed}: {error}" for error, seed in failures.items()), sep="\n")
    sys.exit(bool(failures))
