"""Spark, and what a group of workers moves: `python benchmarks/scale.py [SECTION...]`."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pyarrow as pa
from harness import correlated, main, race, row, table
from pyspark.ml.feature import PCA, VectorAssembler
from pyspark.sql import SparkSession

from streampca import Monitor, StreamingPCA, spark
from streampca.core import storage
from streampca.files.sources import json_lines
from streampca.kafka import published
from streampca.kafka.state import Delta
from streampca.monitor.monitor import stream_of
from streampca.monitor.stored import Saved
from streampca.monitor.stream import LocalStream
from streampca.monitor.sums import Sums
from streampca.monitor.tracker import Update
from streampca.monitor.views import PLAIN
from streampca.observe.server import serve
from streampca.pipeline.blueprint import Blueprint
from streampca.pipeline.changes import News
from streampca.pipeline.driver import Driver
from streampca.pipeline.lane import Lane
from streampca.pipeline.schema import Schema
from streampca.pipeline.settings import Settings
from streampca.pipeline.stats import Stats

NOTHING = pa.record_batch({"scores": pa.nulls(1, pa.float64())})


def mllib() -> None:
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "6g")
    session = (
        builder.config("spark.ui.enabled", False)
        .config("spark.ui.showConsoleProgress", False)
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    columns = "Rows", "fit", "transform", "Of only sending the rows to Python"
    table("Parquet files, k=10, against MLlib's PCA", *columns)
    for count, width in ((10_000, 12), (1_000_000, 100), (60_000, 1000)):
        with tempfile.TemporaryDirectory() as folder:
            part = pl.DataFrame(
                correlated(count // 4, width), [f"f{i}" for i in range(width)], orient="row"
            )
            for index in range(4):
                part.write_parquet(Path(folder, f"{index}.parquet"))
            frame = session.read.parquet(folder)
            vectors = VectorAssembler(inputCols=frame.columns, outputCol="vector").transform(frame)
            model, peers = StreamingPCA(10), []
            estimator = PCA(k=10, inputCol="vector", outputCol="scores")
            fits = race(
                partial(spark.fit, model, frame),
                lambda: peers.append(estimator.fit(vectors)),
                repeats=2,
            )
            sent = frame.mapInArrow(lambda batches: (NOTHING for _ in batches), "scores double")
            scored = spark.transform(model, frame), peers[0].transform(vectors), sent
            writers = (s.select("scores").write.format("noop").mode("append") for s in scored)
            *transforms, bare = race(*(writer.save for writer in writers))
            cells = (f"{peer / ours:.1f}x ({ours:.1f} s)" for ours, peer in (fits, transforms))
            row(f"{count:,} x {width}", *cells, f"{bare / transforms[0]:.0%}")
    session.stop()


def state() -> None:
    columns = "Delta kB", "Checkpoint kB", "Model kB", "Fold ms", "Publish ms", "Adopt ms"
    table("A group's state, k=10", "Features", *columns)
    for width in (16, 64, 384, 1536):
        rows = correlated(4000, width)
        monitor = Monitor(
            StreamingPCA(10, standardize=True, features=[f"f{i}" for i in range(width)])
        ).fit(rows)
        stream = stream_of(monitor)
        lane = Lane(stream, Schema(), Settings(), News())
        sums = Sums(stream.model.options)
        sums.add(stream.trainer.reference(), Update(rows, None, [(PLAIN, 1.0)]))
        delta = Delta(sums, lane.features, frozenset(), {0: 0}, {0: 1}).dumps()
        checkpoint = storage.dumps(stream.state())
        times = race(
            lambda: stream.trainer.fold(Delta.loads(delta, "", lane).sums),
            lambda: storage.dumps(stream_of(monitor.refresh()).state()),
            lambda: storage.loads(checkpoint, "", Saved, LocalStream.restore).score(rows[:1]),
        )
        sizes = delta, checkpoint, published.dumps(stream.model)
        row(
            width,
            *(f"{len(value) / 1000:,.0f}" for value in sizes),
            *(f"{1000 * t:.1f}" for t in times),
        )


def page() -> None:
    table("The live page, which asks once a second", "ms an answer", "Share of the stream's time")
    blueprint = Blueprint.of(Settings())
    driver = Driver(blueprint, blueprint.selection(), Stats())
    lines = pl.DataFrame(correlated(5000, 384)).write_ndjson().encode()
    with serve(driver.stats, "127.0.0.1", 0) as url:
        driver.run(json_lines([lines], driver.selection), [])
        beats = driver.stats.viewer.beats
        beats.extend([beats[0]] * beats.maxlen)
        (seconds,) = race(lambda: build_opener(ProxyHandler({})).open(f"{url}/state.json").read())
    row(f"{1000 * seconds:.1f}", f"{seconds:.1%}")


if __name__ == "__main__":
    main([mllib], once=[state, page])
