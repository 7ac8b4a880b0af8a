"""On real Spark, on loopback."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streampca import DataError, Monitor, SettingError, StreamingKernelPCA, StreamingPCA
from tests.conftest import tool
from tests.examples import examples, script
from tests.oracle import Batch, assert_is_pca, assert_same, correlated

ROWS = correlated(3000, 6) + 1e6
TABLE = pd.DataFrame(ROWS, columns=["a", "b.c", "d`e", "f", "g", "h"])


def start(master):
    tool("java")
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = SparkSession.builder.master(master).config("spark.ui.enabled", False)
    builder = builder.config("spark.driver.host", "127.0.0.1").config(
        "spark.ui.showConsoleProgress", False
    )
    return builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", 700).getOrCreate()


@pytest.fixture(scope="module")
def spark():
    from streampca import spark

    return spark


class TestLocal:
    @pytest.fixture(scope="class")
    def session(self):
        started = start("local[2,3]")  # a task may fail twice
        yield started
        started.stop()

    def test_the_manuals_example(self, session, app, tmp_path, monkeypatch):
        table = pd.DataFrame(correlated(600, 12)).add_prefix("f")
        (tmp_path / "history").mkdir()
        table[:500].to_parquet(tmp_path / "history/0.parquet")
        monkeypatch.chdir(tmp_path)
        names, (text,) = {"session": session}, examples("docs/scaling.md", "py")
        exec(text.replace("history/", str(tmp_path / "history")), names)
        assert_allclose(names["scored"].first()["scores"], names["model"].transform(table).loc[0])
        app.create(1).send([json.dumps(record) for record in table[500:].to_dict("records")])
        (text,) = examples("docs/scaling.md", "sh")
        text = text.replace("sensors", app.source).replace("scores", app.sink)
        subprocess.run(script(text, app.broker.servers), check=True)
        assert_allclose(app.outputs()[0]["scores"], names["model"].transform(table).loc[500])

    @pytest.mark.parametrize("method", ["covariance", "svd"])
    def test_a_tree_of_mostly_empty_partitions_is_one_pass(self, session, spark, method):
        weights = np.resize([1, 2, 3], 3000)
        frame = session.createDataFrame(TABLE.assign(w=weights, site="x")).repartition(20, "w")
        model = StreamingPCA(3, method=method, standardize=True)
        assert spark.fit(model, frame, weight="w") is model
        assert_is_pca(model, Batch(ROWS, weights, standardize=True))
        assert (list(model.feature_names_in_), model.n_samples_seen_) == (list(TABLE), 3000)

    def test_nulls_arrays_and_vectors(self, session, spark):
        from pyspark.ml.linalg import SparseVector, Vectors

        rows = correlated(400, 5) * (np.random.default_rng(0).random((400, 5)) < 0.6)
        holed = np.where(np.eye(400, 5), None, rows)
        vectors = [
            SparseVector(5, dict(zip(*np.nonzero(r), r[r != 0], strict=True)))
            if i % 3
            else Vectors.dense(r)
            for i, r in enumerate(rows)
        ]
        records = [(h.tolist(), v, *h[:2].tolist()) for h, v in zip(holed, vectors, strict=True)]
        frame = session.createDataFrame(records, ["array", "vector", "x", "y"])
        for columns, expected in (("array", holed), ("vector", rows), (None, holed[:, :2])):
            model = spark.fit(StreamingPCA(2), frame, columns)
            assert_same(model, StreamingPCA(2).fit(expected))
            scores = [
                row.scores for row in spark.transform(model, frame).select("scores").collect()
            ]
            assert_allclose(scores, model.transform(expected), atol=1e-12)
        kernel = spark.fit(StreamingKernelPCA(2, n_random_features=16), frame, "vector")
        assert_same(kernel, StreamingKernelPCA(2, n_random_features=16).fit(rows))
        assert kernel.feature_names_in_[1] == "vector[1]"

    def test_a_retried_task_counts_once(self, session, spark, tmp_path):
        def flaky(batches):
            from pyspark import TaskContext

            yield from batches
            if TaskContext.get().attemptNumber() == 0:
                (tmp_path / "failed").touch()
                raise RuntimeError("on purpose")

        frame = session.createDataFrame(pd.DataFrame(ROWS).add_prefix("f"))
        model = spark.fit(StreamingPCA(3), frame.mapInArrow(flaky, frame.schema))
        assert (tmp_path / "failed").exists()
        assert_is_pca(model, Batch(ROWS))

    @pytest.mark.parametrize("partitions", [None, 10])
    def test_a_shuffle_before_the_fit_runs_once(self, session, spark, partitions):
        read = session.sparkContext.accumulator(0)

        def counted(batches):
            for batch in batches:
                read.add(len(batch))
                yield batch

        table = pd.DataFrame(ROWS).add_prefix("f").assign(group=np.arange(3000) % 500)
        frame = session.createDataFrame(table)
        means = frame.mapInArrow(counted, frame.schema).groupBy("group").mean().drop("avg(group)")
        means = means.repartition(partitions) if partitions else means
        model = spark.fit(StreamingPCA(3), means.drop("group"))
        assert read.value == 3000
        assert_is_pca(model, Batch(table.groupby("group").mean()), tolerance=1e-6)

    def test_refusals(self, session, spark):
        frame = session.createDataFrame(TABLE.assign(a=TABLE["a"].mask(TABLE.index == 5, np.inf)))
        model = StreamingPCA(2)
        with pytest.raises(DataError, match=r"partition 0.*row 5, feature 'a': inf is not finite"):
            spark.fit(model, frame)
        assert model.n_samples_seen_ == 0
        with pytest.raises(DataError, match="no rows"):
            spark.fit(model, frame.limit(0))
        with pytest.raises(SettingError, match="half_life cannot go with Spark"):
            spark.fit(StreamingPCA(half_life=9), frame)
        with pytest.raises(SettingError, match="already has 'scores'"):
            spark.transform(model.fit(TABLE), frame.withColumn("scores", frame.a))

    def test_a_monitor_on_a_streaming_frame(self, session, spark, tmp_path):
        table, monitor = TABLE.add_prefix("x").set_axis(list("abcdef"), axis=1), Monitor()
        expected = monitor.fit(table).score(table)
        table.loc[7, "b"] = np.inf
        table[list("fedcba")].assign(row=table.index).to_parquet(tmp_path / "part.parquet")
        stream = session.readStream.schema(session.read.parquet(str(tmp_path)).schema).parquet(
            str(tmp_path)
        )
        scored = (
            spark.transform(monitor, stream, prefix="pca_")
            .writeStream.format("memory")
            .queryName("scored")
        )
        scored.trigger(availableNow=True).start().awaitTermination()
        found = pd.DataFrame([row.asDict() for row in session.table("scored").collect()]).set_index(
            "row"
        )
        assert found["pca_rejected"].dropna().to_dict() == {7: "feature 'b': inf is not finite"}
        assert_allclose(found["pca_anomaly"].drop(7), np.delete(expected.anomaly, 7))
        assert found["pca_alarm"].drop(7).tolist() == np.delete(expected.alarm, 7).tolist()


def test_history_on_executors_then_live_on_kafka(spark, app, tmp_path):
    for index, part in enumerate(np.array_split(np.arange(2000), 4)):
        TABLE.iloc[part].to_parquet(tmp_path / f"{index}.parquet")
    session = start("local-cluster[2,1,1024]")
    try:
        history = session.read.parquet(str(tmp_path))
        model = spark.fit(StreamingPCA(3, standardize=True), history)
    finally:
        session.stop()
    assert_is_pca(model, Batch(ROWS[:2000], standardize=True))
    model.save(tmp_path / "history.npz")

    app.create(1).send([json.dumps(record) for record in TABLE[2000:].to_dict("records")])
    app.drain(
        "--model", tmp_path / "history.npz", "--learn", "all", "--save", tmp_path / "live.npz"
    )
    assert_allclose(app.outputs()[0]["scores"], model.transform(ROWS[2000:2001])[0])
    assert_is_pca(StreamingPCA.load(tmp_path / "live.npz"), Batch(ROWS, standardize=True))
