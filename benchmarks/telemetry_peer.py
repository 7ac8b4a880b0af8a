"""Glue for telemetry: `telemetry_peer.py polars|pandas INPUT OUTPUT`, or `trees` between pipes.

The first two read a whole file of one sensor a record, pivot it, and score it with IncrementalPCA.
`trees` keeps river's HalfSpaceTrees for each key.
"""

import sys
from collections import defaultdict

import numpy as np

CHUNK = 10_000


def pivoted(library: str, source: str) -> np.ndarray:
    if library == "polars":
        import polars as pl

        read = pl.read_csv if source.endswith(".csv") else pl.read_ndjson
        wide = read(source).pivot("sensor", index="time", values="value")
        return wide.drop("time").fill_null(strategy="forward").to_numpy()
    import pandas as pd

    long = pd.read_csv(source) if source.endswith(".csv") else pd.read_json(source, lines=True)
    return long.pivot(index="time", columns="sensor", values="value").ffill().to_numpy()


def pivot(library: str, source: str, sink: str) -> None:
    import polars as pl
    from sklearn.decomposition import IncrementalPCA

    rows = pivoted(library, source)
    model = IncrementalPCA(min(10, rows.shape[1]))
    with open(sink, "wb") as file:
        for start in range(0, len(rows), CHUNK):
            chunk = rows[start : start + CHUNK]
            scores = model.partial_fit(chunk).transform(chunk)
            pl.DataFrame(scores, orient="row").write_csv(file, include_header=not start)


def trees() -> None:
    import orjson
    from river import anomaly, preprocessing

    models = defaultdict(lambda: (preprocessing.MinMaxScaler(), anomaly.HalfSpaceTrees(seed=0)))
    rest = b""
    while data := sys.stdin.buffer.read1(2**20):
        *lines, rest = (rest + data).split(b"\n")
        for record in map(orjson.loads, lines):
            labels = {name: record.pop(name) for name in ("host", "time")}
            scaler, forest = models[labels["host"]]
            scaler.learn_one(record)
            scaled = scaler.transform_one(record)
            labels["anomaly"] = forest.score_one(scaled)
            forest.learn_one(scaled)
            sys.stdout.buffer.write(orjson.dumps(labels, option=orjson.OPT_APPEND_NEWLINE))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    trees() if sys.argv[1] == "trees" else pivot(*sys.argv[1:])
