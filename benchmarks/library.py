"""The library and its adapters against their peers: `python benchmarks/library.py [SECTION...]`."""

from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from harness import batches, correlated, main, race, row, table
from river import anomaly, preprocessing
from scipy import sparse
from sklearn.decomposition import IncrementalPCA, KernelPCA

import streampca.river
import streampca.sklearn
from streampca import Monitor, StreamingKernelPCA, StreamingPCA

WIDTHS = (3, 16, 50, 100, 256, 500, 1000)


def learn(model: Any, parts: list[Any], **arguments: Any) -> Any:
    for part in parts:
        model.partial_fit(part, **arguments)
    return model.components_


def batch() -> None:
    table("partial_fit, 1,000-row batches", "Columns", "Rows/s", "IncrementalPCA", "Of X.T @ X")
    for width in WIDTHS:
        k = min(10, width)
        parts = batches(correlated(min(200_000, 50_000_000 // width), width), 1000)
        few = parts[: max(5, 2000 // width)]  # the peer's cost is the same for each batch
        ours, peer, bare = race(
            lambda: learn(StreamingPCA(k), parts),
            lambda: learn(IncrementalPCA(k), few),
            lambda: [(part.T @ part).shape for part in parts],
            repeats=7 if width < 100 else 3,
        )
        peer *= len(parts) / len(few)
        row(width, f"{1000 * len(parts) / ours:,.0f}", f"{peer / ours:.1f}x", f"{bare / ours:.0%}")


def stream() -> None:
    def ours(parts: list[Any], k: int) -> None:
        model = StreamingPCA(k, refresh_every=1000)
        for part in parts:
            model.transform_then_learn(part)

    def peer(parts: list[Any], k: int) -> None:
        model = IncrementalPCA(k)
        for part in parts:
            model.partial_fit(part).transform(part)

    table("transform_then_learn, refresh every 1,000", "Columns", "Variances as 1/i", "Plain noise")
    for width in WIDTHS:
        ratios = []
        for flat in (False, True):
            parts = batches(correlated(1000 * max(8, 3000 // width), width, flat=flat), 1000)
            mine, theirs = race(
                *(partial(job, parts, min(10, width)) for job in (ours, peer)),
                repeats=7 if width < 100 else 3,
            )
            ratios.append(f"{theirs / mine:.1f}x")
        row(width, *ratios)


def shapes() -> None:
    def flow(model: Any, parts: list[Any]) -> None:
        for part in parts:
            if isinstance(model, StreamingPCA):
                model.transform_then_learn(part)
            else:
                model.partial_fit(part).transform(part)

    columns = "partial_fit", "Of X.T @ X", "transform_then_learn", "transform", "Of X @ W"
    table("Other batches, default options, against IncrementalPCA", "Batch", *columns)
    for size, width, kind, count in (
        (10, 7, "float64", 500),
        (150, 4, "float64", 1),
        (64, 130, "float64", 150),
        (1000, 384, "float32", 20),
        (20_000, 33, "float32", 20),
        (20_000, 777, "float64", 2),
    ):
        parts, k = batches(correlated(size * count, width).astype(kind), size), min(10, width // 2)
        kinds = StreamingPCA, IncrementalPCA
        learning = race(
            *(lambda model=model: learn(model(k), parts) for model in kinds),
            lambda: [(part.T @ part).shape for part in parts],
        )
        flowing = race(*(lambda model=model: flow(model(k), parts) for model in kinds))
        fitted = [model(k).partial_fit(parts[0]) for model in kinds]
        axes = fitted[1].components_.T.astype(kind)
        projecting = race(
            *(lambda model=model: [model.transform(p).shape for p in parts] for model in fitted),
            lambda: [(part @ axes).shape for part in parts],
        )
        cells = [
            [f"{peer / ours:.1f}x", *(f"{seconds / ours:.0%}" for seconds in bare)]
            for ours, peer, *bare in (learning, flowing, projecting)
        ]
        row(f"{size:,} x {width} {kind}", *chain(*cells))


def one_by_one(model: Any, records: list[Any]) -> None:
    for record in records:
        model.learn_one(record)
        model.transform_one(record)


def as_dicts(rows: Any, absent: float) -> list[dict[str, float]]:
    """The first has every key, since it fixes the features."""
    kept = np.random.default_rng(0).random(rows.shape) >= absent
    kept[0] = True
    return [
        {f"f{column}": value for column, value in enumerate(values) if has[column]}
        for values, has in zip(rows.tolist(), kept.tolist(), strict=True)
    ]


def dicts() -> None:
    columns = "Fields", "Absent", "Library", "River adapter"
    table("learn_one and transform_one, against river's SVD", *columns)
    for width, k, absent in ((3, 2, 0), (10, 3, 0), (30, 5, 0), (60, 10, 0), (20, 5, 0.05)):
        records = as_dicts(correlated(10_000, width), absent)
        ours, adapter, peer = race(
            lambda: one_by_one(StreamingPCA(k), records),
            lambda: one_by_one(streampca.river.PCA(k), records),
            lambda: one_by_one(preprocessing.SVD(k), records),
        )
        row(width, f"{absent:.0%}", f"{peer / ours:.1f}x", f"{peer / adapter:.1f}x")


def detector() -> None:
    def watch(model: Any, records: list[Any]) -> None:
        for record in records:
            model.score_one(record)
            model.learn_one(record)

    columns = "Fields", "Absent", "One by one", "In batches"
    table("Anomaly scores, against river's HalfSpaceTrees", *columns)
    for width, absent in ((5, 0), (60, 0), (20, 0.05)):
        records = as_dicts(correlated(20_000, width) / 10, absent)
        frame = pd.DataFrame(records)
        single, batched, peer = race(
            lambda: watch(streampca.river.PCAAnomalyDetector(), records),
            lambda: Monitor().score_then_learn(frame),
            lambda: watch(anomaly.HalfSpaceTrees(), records),
        )
        row(width, f"{absent:.0%}", f"{peer / single:.1f}x", f"{peer / batched:.0f}x")


def adapters() -> None:
    def many(model: Any, parts: list[Any]) -> None:
        for part in parts:
            model.learn_many(part)
            model.transform_many(part)

    columns = "Columns", "fit_transform", "partial_fit", "partial_fit, frames", "learn_many"
    columns += ("learn_many, one refresh a batch",)
    table("Adapters, against their framework's estimator", *columns)
    for width in (12, 80, 400):
        rows = correlated(4_000_000 // (width + 100), width)
        parts = batches(rows, 1000)
        frames = [pd.DataFrame(part).add_prefix("f") for part in parts]
        kinds = streampca.sklearn.IncrementalPCA, IncrementalPCA
        times = [
            race(*(lambda kind=kind: kind(8).fit_transform(rows) for kind in kinds)),
            race(*(lambda kind=kind: learn(kind(8), parts) for kind in kinds)),
            race(*(lambda kind=kind: learn(kind(8), frames) for kind in kinds)),
        ]
        *rivers, peer = race(
            lambda: many(streampca.river.PCA(8), frames),
            lambda: many(streampca.river.PCA(8, refresh_every=1000), frames),
            lambda: many(preprocessing.SVD(8), frames),
        )
        times += [[ours, peer] for ours in rivers]
        row(width, *(f"{peer / ours:.1f}x" for ours, peer in times))


def options() -> None:
    table("Share of the plain speed", "Columns", "Half-life", "Weights", "Window", "5% holes")
    random = np.random.default_rng(0)
    for width in (16, 100, 400, 1000):
        rows = correlated(min(200_000, 30_000_000 // width), width)
        parts, weights = batches(rows, 1000), random.uniform(0.5, 2, 1000)
        holed = batches(np.where(random.random(rows.shape) < 0.05, np.nan, rows), 1000)

        def flow(**options: Any) -> None:
            model = StreamingPCA(10, refresh_every=5000, **options)
            for part in parts:
                model.transform_then_learn(part)

        plain, fading, weighted, holes, flowing, window = race(
            lambda: learn(StreamingPCA(10), parts),
            lambda: learn(StreamingPCA(10, half_life=5000), parts),
            lambda: learn(StreamingPCA(10), parts, sample_weight=weights),
            lambda: learn(StreamingPCA(10), holed),
            flow,
            lambda: flow(window=10_500),
        )
        shares = plain / fading, plain / weighted, flowing / window, plain / holes
        row(width, *(f"{share:.0%}" for share in shares))


def captured(rows: Any, axes: Any) -> float:
    return float((rows @ np.linalg.qr(axes.T)[0]).var(axis=0).sum())


def wide() -> None:
    table('method="svd", dense, k=10', "Columns", "Batch", "IncrementalPCA", "Its loss", "Ours")
    for width, count in ((10_000, 3000), (50_000, 1000)):
        rows = correlated(count, width)
        centred = rows - rows.mean(axis=0)
        best = np.linalg.eigvalsh(centred @ centred.T)[-10:].sum() / count
        for size in (50, 500):
            parts, axes = batches(rows, size), {}
            ours, peer = race(
                lambda: axes.update(ours=learn(StreamingPCA(10, method="svd"), parts)),
                lambda: axes.update(peer=learn(IncrementalPCA(10), parts)),
                repeats=1,
            )
            losses = (f"{1 - captured(rows, axes[who]) / best:.1e}" for who in ("peer", "ours"))
            row(width, size, f"{peer / ours:.1f}x", *losses)


def documents(count: int, width: int, length: int) -> Any:
    """Bags of words from 50 topics of falling frequency, over a common vocabulary."""
    random = np.random.default_rng(0)
    frequency = 1 / np.arange(1, 51)
    topics = random.choice(50, (count, 1), p=frequency / frequency.sum())
    words = random.integers(0, width, (count, length))
    on_topic = random.integers(0, width, (50, 300))[topics, random.integers(0, 300, words.shape)]
    words = np.where(random.random(words.shape) < 0.4, on_topic, words)
    places = np.arange(count).repeat(length), words.ravel()
    return sparse.csr_matrix((np.ones(words.size), places), shape=(count, width))


def sparse_rows() -> None:
    from gensim.models import LsiModel

    columns = "k", "gensim LsiModel", "IncrementalPCA", "Variance found, over gensim's"
    table("Sparse, 40,000 x 100,000, 0.1% filled", *columns)
    rows = documents(40_000, 100_000, 100)
    # gensim's fastest input: one CSC matrix of terms by documents for each chunk.
    chunks = [part.T.tocsc() for part in batches(rows, 20_000)]
    words = dict.fromkeys(range(100_000))
    for k in (10, 50):
        axes = {}

        def lsi() -> None:
            model = LsiModel(num_topics=k, id2word=words, random_seed=0)
            for chunk in chunks:
                model.add_documents(chunk)
            axes["peer"] = model.get_topics()

        ours, peer, dense = race(
            lambda: axes.update(ours=StreamingPCA(k).fit(rows).components_),
            lsi,
            lambda: IncrementalPCA(k, batch_size=100).fit(rows[:300]),
            repeats=1,
        )
        found = captured(rows, axes["ours"]) / captured(rows, axes["peer"])
        row(k, f"{peer / ours:.1f}x", f"{dense * 40_000 / 300 / ours:.0f}x", f"{found:.4f}")


def kernel() -> None:
    table("StreamingKernelPCA fit_transform, 20 columns", "Rows", "KernelPCA")
    for count in (2000, 10_000):
        rows = correlated(count, 20)
        ours, peer = race(
            lambda: StreamingKernelPCA(5).fit_transform(rows),
            lambda: KernelPCA(5, kernel="rbf").fit_transform(rows),
        )
        row(count, f"{peer / ours:.1f}x")


if __name__ == "__main__":
    main([batch, stream, shapes, dicts, detector, adapters, wide, sparse_rows, kernel], [options])
