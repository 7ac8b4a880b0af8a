"""How well stored scores can be searched: `python benchmarks/embeddings.py FILE.npz`.

`embed_docstrings.py` makes the file. Each row's scores are stored as the stream gives them, from a
cold start. Held-out queries are projected on the last basis. Recall@10 is the share of a query's
ten nearest rows, in all the columns, that are also its ten nearest among the stored scores.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from harness import batches, row, table

from streampca import StreamingPCA

K = 64
QUERIES = 500
REDUCER = Path(__file__).parent.parent / "consumers" / "embedding_reducer.py"


def nearest(stored: Any, queries: Any) -> Any:
    return faiss.knn(np.float32(queries), np.float32(stored), 10)[1]


def streamed(rows: Any, queries: Any, size: int, first: int = 0, **options: Any) -> tuple[Any, Any]:
    """`first` rows are fitted before any is stored."""
    pca = StreamingPCA(K, **options)
    stored = [pca.fit_transform(rows[:first])] if first else []
    stored += [pca.transform_then_learn(part) for part in batches(rows[first:], size)]
    return np.vstack(stored), pca.transform(queries)


def fitted(rows: Any, queries: Any, first: int | None = None, **options: Any) -> tuple[Any, Any]:
    pca = StreamingPCA(K, **options).fit(rows[:first])
    return pca.transform(rows), pca.transform(queries)


def by_faiss(rows: Any, queries: Any, first: int | None = None) -> tuple[Any, Any]:
    matrix = faiss.PCAMatrix(rows.shape[1], K)
    matrix.train(rows[:first])
    return matrix.apply(rows), matrix.apply(queries)


def by_reducer(rows: Any, queries: Any) -> tuple[Any, Any]:
    lines = "".join(json.dumps({"embedding": vector}) + "\n" for vector in rows.tolist())
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.npz")
        command = [sys.executable, REDUCER, "-", "-", "--save", model]
        done = subprocess.run(command, input=lines, text=True, capture_output=True, check=True)
        stored = [json.loads(line)["scores"] for line in io.StringIO(done.stdout)]
        return np.array(stored), StreamingPCA.load(model).transform(queries)


WAYS = {
    "A batch fit": fitted,
    "faiss's `PCAMatrix`, trained on every row": by_faiss,
    "faiss's `PCAMatrix`, trained on the first 1,000": lambda *data: by_faiss(*data, 1000),
    "A stream, by default, 100 rows a call": lambda *data: streamed(*data, 100),
    "`rotate`, 100 rows a call": lambda *data: streamed(*data, 100, align="rotate"),
    "`rotate`, one row a call": lambda *data: streamed(*data, 1, align="rotate"),
    "`rotate`, after `fit` on 1,000": lambda *data: streamed(*data, 100, 1000, align="rotate"),
    "`rotate`, `center=False`": lambda *data: streamed(*data, 100, align="rotate", center=False),
    "`embedding_reducer`, from a pipe": by_reducer,
}


def main(path: str) -> None:
    vectors = np.load(path)["vectors"]  # one topic after another
    order = np.random.default_rng(0).permutation(len(vectors))
    queries = vectors[order[:QUERIES]]
    orders = vectors[order[QUERIES:]], vectors[np.sort(order[QUERIES:])]
    truths = [nearest(rows, queries) for rows in orders]
    title = f"Recall@10, {len(orders[0]):,} rows, {vectors.shape[1]} columns to {K}"
    table(title, "Stored by", "Shuffled", "Of batch", "Topic by topic", "Of batch")
    batch = None
    for name, way in WAYS.items():
        recalls = [
            (nearest(*way(rows, queries))[:, :, None] == truth[:, None]).sum() / truth.size
            for rows, truth in zip(orders, truths, strict=True)
        ]
        batch = batch or recalls
        pairs = zip(recalls, batch, strict=True)
        row(name, *(cell for mine, best in pairs for cell in (f"{mine:.3f}", f"{mine / best:.0%}")))


if __name__ == "__main__":
    main(*sys.argv[1:])
