"""How well the monitor detects and blames: `python benchmarks/detection.py DATA_FOLDER`."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cluster import running
from confluent_kafka import Consumer, TopicPartition
from harness import process, race, row, table
from river import anomaly, datasets, preprocessing
from sklearn.metrics import average_precision_score

from streampca import Monitor, StreamingPCA

FAULT_STARTS = 160


def plant(folder: Path) -> None:
    def read(name: str, holes: float) -> Any:
        frame = pd.read_csv(folder / f"tep/{name}.csv.gz")
        return frame.mask(random.random(frame.shape) < holes)

    table("Tennessee Eastman, fitted on d00, k=11", "Setting", "False alarms", "Faulty rows found")
    settings: list[tuple[str, float, dict[str, Any], dict[str, Any]]] = [
        ("defaults", 0, {}, {}),
        ("5% holes", 0.05, {}, {}),
        ("smoothing=0.3", 0, {"smoothing": 0.3}, {}),
        ('method="svd"', 0, {}, {"method": "svd"}),
        ('limits="theory"', 0, {"limits": "theory"}, {}),
    ]
    for label, holes, policy, options in settings:
        random = np.random.default_rng(0)
        monitor = Monitor(StreamingPCA(11, standardize=True, **options), **policy)
        monitor.fit(read("d00", holes))
        alarms = [monitor.score(read(f"d{fault:02}_te", holes)).alarm for fault in range(22)]
        row(label, f"{alarms[0].mean():.1%}", f"{np.mean(np.array(alarms)[1:, FAULT_STARTS:]):.1%}")

    table("The biased sensor is blamed first", "Index", "Bias of 3 deviations", "Of 6")
    normal, later = read("d00", 0).to_numpy(), read("d00_te", 0).to_numpy()[::48]
    for method in ("covariance", "svd"):
        monitor, shares = Monitor(StreamingPCA(11, standardize=True, method=method)).fit(normal), []
        for size in (3, 6):
            biases = enumerate(np.diag(size * normal.std(axis=0)))
            shares.append(
                np.mean([monitor.explain(x + b)[0][0] == j for j, b in biases for x in later])
            )
        row(f'method="{method}"', *(f"{share:.1%}" for share in shares))


def incidents_caught(alarms: Any, labels: Any) -> int:
    edges = np.flatnonzero(np.diff(np.r_[0, labels, 0])).reshape(-1, 2)
    return sum(alarms[start:stop].any() for start, stop in edges)


def trees(records: list[dict[str, float]]) -> list[float]:
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scores = []
    for record in records:
        scores.append(model.score_one(record))
        model.learn_one(record)
    return scores


def servers(folder: Path) -> None:
    columns = "False alarms", "Incidents caught", "By chance", "Average precision", "HalfSpaceTrees"
    table("Servers, started cold", "Machine", *columns, "Speed")
    for path in sorted(folder.glob("smd/*.csv.gz")):
        frame = pd.read_csv(path)
        incident = frame.pop("incident")
        known, labels = incident.notna().to_numpy(), incident.dropna().to_numpy().astype(int)
        records, found = frame.to_dict("records"), {}
        ours, peer = race(
            lambda: found.update(ours=Monitor().score_then_learn(frame)),
            lambda: found.update(peer=np.array(trees(records))),
            repeats=1,
        )
        alarms = found["ours"].alarm[known]
        shifts = np.random.default_rng(0).integers(1000, len(alarms) - 1000, 200)
        chance = np.mean([incidents_caught(np.roll(alarms, shift), labels) for shift in shifts])
        scores = found["ours"].anomaly, found["peer"]
        row(
            path.name.split(".")[0],
            f"{alarms[labels == 0].mean():.2%}",
            f"{incidents_caught(alarms, labels)} of {incidents_caught(labels, labels)}",
            f"{chance:.1f}",
            *(f"{average_precision_score(labels, score[known]):.3f}" for score in scores),
            f"{peer / ours:.0f}x",
        )


def backlog(folder: Path) -> None:
    columns = "False alarms", "Incidents caught", "Records/s"
    table("The same, from a Kafka backlog stamped a minute apart", "Machine", *columns)
    feeder = Path(__file__).parent.parent / "consumers/feeder.py"
    with running() as broker:
        for path in sorted(folder.glob("smd/*.csv.gz")):
            source, incident = path.name.split(".")[0], pd.read_csv(path)["incident"]
            sink = f"{source}-scores"
            process(feeder, broker.servers, source, path, "--partitions", 1, "--interval", 60)
            urls = (f"kafka://{broker.servers}/{topic}" for topic in (source, sink))
            used = process("-m", "streampca", "run", *urls, "--ignore", "incident", "--until-end")
            reader = Consumer(broker.config | {"group.id": "detection"})
            reader.assign([TopicPartition(sink, 0, 0)])
            outputs = reader.consume(len(incident), 60)
            reader.close()
            alarms = np.array([json.loads(output.value())["alarm"] for output in outputs])
            alarms, labels = alarms[incident.notna()], incident.dropna().to_numpy().astype(int)
            caught = f"{incidents_caught(alarms, labels)} of {incidents_caught(labels, labels)}"
            rate = f"{len(outputs) / used.seconds:,.0f}"
            row(source, f"{alarms[labels == 0].mean():.2%}", caught, rate)


def shuttle(_: Path) -> None:
    table("Shuttle, started cold", "Limits", "False alarms", "Anomalies found")
    records, labels = zip(*datasets.Shuttle(), strict=True)
    for limits in ("calibrated", "theory"):
        alarms = Monitor(limits=limits).score_then_learn(list(records)).alarm
        bad = np.array(labels) > 0
        row(limits, f"{alarms[~bad].mean():.1%}", f"{alarms[bad].mean():.1%}")


if __name__ == "__main__":
    logging.disable()
    for section in (plant, servers, backlog, shuttle):
        section(Path(sys.argv[1]))
