"""IncrementalPCA and glue, on files: `file_peer.py fit|transform|run|read INPUT OUTPUT`.

`transform` uses a model of the first chunk, as loading one would take no longer. `read` is the
limit: the quickest reader that streams, and no PCA.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

CHUNK = 10_000


def chunks(path: str) -> Iterator[np.ndarray]:
    if path.endswith((".csv", ".jsonl")):
        import pandas as pd
    if path.endswith(".csv"):
        return (frame.to_numpy() for frame in pd.read_csv(path, chunksize=CHUNK))
    if path.endswith(".jsonl"):
        return (frame.to_numpy() for frame in pd.read_json(path, lines=True, chunksize=CHUNK))
    if path.endswith(".parquet"):
        from pyarrow import parquet

        return (
            batch.to_tensor(row_major=False).to_numpy()
            for batch in parquet.ParquetFile(path).iter_batches(CHUNK)
        )
    rows = np.load(path, mmap_mode="r")
    return (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))


def read(path: str) -> None:
    if path.endswith((".csv", ".jsonl")):
        import polars as pl

        scan = pl.scan_csv if path.endswith(".csv") else pl.scan_ndjson
        scan(path).sum().collect(engine="streaming")
    else:
        for rows in chunks(path):
            rows.max()


def main(job: str, source: str, sink: str) -> None:
    import pandas as pd
    from sklearn.decomposition import IncrementalPCA

    model, writer = None, None
    with ExitStack() as stack:
        file = stack.enter_context(open(sink, "wb"))
        for rows in chunks(source):
            if job != "transform" or not model:
                model = (model or IncrementalPCA(min(10, rows.shape[1]))).partial_fit(rows)
            if job == "fit":
                continue
            scores = pd.DataFrame(model.transform(rows)).add_prefix("pca")
            if sink.endswith(".csv"):
                scores.to_csv(file, header=not file.tell(), index=False)
            elif sink.endswith(".jsonl"):
                scores.to_json(file, orient="records", lines=True, double_precision=15)
            elif sink.endswith(".parquet"):
                from pyarrow import Table, parquet

                table = Table.from_pandas(scores)
                writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
                writer.write_table(table)
            else:
                file.write(scores.to_numpy().tobytes())


if __name__ == "__main__":
    read(sys.argv[2]) if sys.argv[1] == "read" else main(*sys.argv[1:])
