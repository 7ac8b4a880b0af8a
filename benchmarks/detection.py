"""How well the monitor detects and blames: `python benchmarks/detection.py DATA [SECTION...]`.

The sections are plant, servers, blame, peers, backlog, shuttle and speed. Only the last one needs
a quiet machine.
"""

import json
import logging
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from cluster import running
from confluent_kafka import Consumer, TopicPartition
from harness import process, race, row, table
from krcf import RandomCutForest
from river import anomaly, datasets, preprocessing
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

from streampca import Monitor, StreamingPCA

SECONDS_APART = {"asd": 300, "smd": 60}
# An episode may miss an incident by this many rows, and is right if its first 300 touch one.
SLACK, FIRST_ROWS = 10, 300
FAULT_STARTS = 160


def plant(folder: Path) -> None:
    def read(name: str, holes: float) -> Any:
        frame = pd.read_csv(folder / f"tep/{name}.csv.gz")
        return frame.mask(random.random(frame.shape) < holes)

    table("Tennessee Eastman, fitted on d00, k=11", "Setting", "False alarms", "Faulty rows found")
    settings: list[tuple[str, float, dict[str, Any], dict[str, Any]]] = [
        ("defaults", 0, {}, {}),
        ("with times", 0, {}, {}),
        ("5% holes", 0.05, {}, {}),
        ("smoothing=0.3", 0, {"smoothing": 0.3}, {}),
        ('method="svd"', 0, {}, {"method": "svd"}),
        ('limits="theory"', 0, {"limits": "theory"}, {}),
    ]
    for label, holes, policy, options in settings:
        random = np.random.default_rng(0)
        monitor = Monitor(StreamingPCA(11, standardize=True, **options), **policy)
        times = 180.0 * np.arange(960) if label == "with times" else None
        monitor.fit(read("d00", holes), None if times is None else times[:500])
        alarms = [monitor.score(read(f"d{n:02}_te", holes), times).alarm for n in range(22)]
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


class Server(NamedTuple):
    """One real server's rows. `labels` is NaN for the first ones, and then 0 or 1."""

    name: str
    rows: Any
    times: Any
    labels: Any

    @property
    def incidents(self) -> Any:
        return np.flatnonzero(np.diff(np.r_[0, self.labels == 1, 0])).reshape(-1, 2)

    def precision(self, scores: Any) -> float:
        known = ~np.isnan(self.labels)
        return float(average_precision_score(self.labels[known], scores[known]))

    def paged(self, episodes: list[Any]) -> Any:
        """The counts of incidents paged, incidents, episodes that were right, and episodes."""
        first = np.isnan(self.labels).argmin()
        spans = [(e.start, e.end or len(self.rows)) for e in episodes]
        starts, ends = np.array([span for span in spans if span[1] > first]).reshape(-1, 2).T
        begun, over = (self.incidents + [-SLACK, SLACK]).T[:, :, None]
        overlaps = (starts < over) & (ends > begun)
        early = overlaps & (starts + FIRST_ROWS > begun)
        return np.array([overlaps.any(1).sum(), len(begun), early.any(0).sum(), len(starts)])


def servers_in(folder: Path, kind: str) -> Iterator[Server]:
    for path in sorted(folder.glob(f"{kind}/*.csv.gz")):
        frame = pd.read_csv(path)
        labels = frame.pop("incident").to_numpy()
        times = SECONDS_APART[kind] * np.arange(len(frame), dtype=float)
        yield Server(path.name.split(".")[0], frame.to_numpy(), times, labels)


def watched(server: Server, timed: bool = True) -> tuple[Any, list[Any]]:
    """The anomaly figures and every episode, of which a monitor keeps only the latest."""
    monitor, figures, episodes = Monitor(), [], {}
    for part in np.array_split(np.arange(len(server.rows)), 20):
        times = server.times[part] if timed else None
        figures.append(monitor.score_then_learn(server.rows[part], times).anomaly)
        episodes |= {episode.start: episode for episode in monitor.episodes_}
    return np.concatenate(figures), list(episodes.values())


def paging(counts: Any) -> list[str]:
    paged, incidents, right, episodes = counts
    recall, precision = paged / incidents, right / max(episodes, 1)
    f1 = 2 * recall * precision / (recall + precision or 1)
    return [f"{paged} of {incidents}", f"{right} of {episodes}", f"{f1:.2f}"]


def servers(folder: Path) -> None:
    columns = "False alarms", "Average precision", "Incidents paged", "Episodes right", "F1"
    for timed in (True, False):
        table(f"Servers, started cold, {'with' if timed else 'without'} times", "Server", *columns)
        total = np.zeros(4, int)
        for kind in SECONDS_APART:
            lines = {}
            for server in servers_in(folder, kind):
                figures, episodes = watched(server, timed)
                false = np.mean(figures[server.labels == 0] > 1)
                lines[server.name] = false, server.precision(figures), server.paged(episodes)
            false, precision, counts = zip(*lines.values(), strict=True)
            lines[kind.upper()] = np.mean(false), np.mean(precision), sum(counts)
            total += sum(counts)
            for name, line in lines.items():
                row(name, f"{line[0]:.1%}", f"{line[1]:.2f}", *paging(line[2]))
        row("Both", "", "", *paging(total))


def blame(folder: Path) -> None:
    """Against the metrics that ASD's authors blamed, where an episode starts in an incident."""
    blamed = pd.read_csv(folder / "asd/blamed.csv")
    first, named, chance = [], [], []
    for server in servers_in(folder, "asd"):
        episodes = [episode for episode in watched(server)[1] if episode.alarms]
        for _, _, start, end, metrics in blamed[blamed.server == server.name].itertuples():
            columns = {int(name[1:]) for name in metrics.split()}
            for episode in [e for e in episodes if start - SLACK <= e.start <= end][:1]:
                first.append(episode.columns[0] in columns)
                named += [column in columns for column in episode.columns]
                chance.append(len(columns) / server.rows.shape[1])
    table("Blame on ASD", "Incidents", "First feature right", "All named", "By chance")
    row(len(first), *(f"{np.mean(shares):.0%}" for shares in (first, named, chance)))


def trees(rows: Any) -> Any:
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    scores = []
    for values in rows.tolist():
        record = dict(enumerate(values))
        scores.append(model.score_one(record))
        model.learn_one(record)
    return np.array(scores)


def forest(rows: Any, shingle: int) -> Any:
    model = RandomCutForest(
        {"dimensions": rows.shape[1], "shingle_size": shingle, "random_seed": 0}
    )
    scores = []
    for values in rows.tolist():
        scores.append(model.score(values))
        model.update(values)
    return np.array(scores)


def neighbours(rows: Any, window: int = 5000, step: int = 250) -> Any:
    """The mean distance to the five nearest of the latest rows, which are renewed every `step`."""
    scores = np.zeros(len(rows))
    for start in range(step, len(rows), step):
        index = NearestNeighbors(n_neighbors=5, algorithm="brute")
        index.fit(rows[max(start - window, 0) : start])
        scores[start : start + step] = index.kneighbors(rows[start : start + step])[0].mean(axis=1)
    return scores


PEERS: dict[str, Callable[[Any], Any]] = {
    "Random Cut Forest": partial(forest, shingle=1),
    "Random Cut Forest, shingles of 4": partial(forest, shingle=4),
    "Nearest neighbours": neighbours,
    "HalfSpaceTrees": trees,
}


def peers(folder: Path) -> None:
    table("Average precision of other detectors", "Detector", "ASD", "SMD")
    for name, detect in PEERS.items():
        kinds = (servers_in(folder, kind) for kind in SECONDS_APART)
        means = (np.mean([s.precision(detect(s.rows)) for s in kind]) for kind in kinds)
        row(name, *(f"{mean:.2f}" for mean in means))


def speed(folder: Path) -> None:
    table("The monitor's speed over theirs, on 10,000 timed rows", "Server", "Rows/s", *PEERS)
    for kind in SECONDS_APART:
        server = next(servers_in(folder, kind))
        rows, times = server.rows[:10_000], server.times[:10_000]
        (ours,) = race(lambda: Monitor().score_then_learn(rows, times), repeats=5)
        theirs = race(*(partial(detect, rows) for detect in PEERS.values()), repeats=1)
        row(server.name, f"{len(rows) / ours:,.0f}", *(f"{time / ours:.1f}x" for time in theirs))


def backlog(folder: Path) -> None:
    columns = "False alarms", "Average precision", "Records/s"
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
            figures = np.array([json.loads(output.value())["anomaly"] for output in outputs])
            figures, labels = figures[incident.notna()], incident.dropna().to_numpy().astype(int)
            precision = f"{average_precision_score(labels, figures):.2f}"
            rate = f"{len(outputs) / used.seconds:,.0f}"
            row(source, f"{np.mean(figures[labels == 0] > 1):.1%}", precision, rate)


def shuttle(_: Path) -> None:
    table("Shuttle, started cold", "Limits", "False alarms", "Anomalies found")
    records, labels = zip(*datasets.Shuttle(), strict=True)
    for limits in ("calibrated", "theory"):
        alarms = Monitor(limits=limits).score_then_learn(list(records)).alarm
        bad = np.array(labels) > 0
        row(limits, f"{alarms[~bad].mean():.1%}", f"{alarms[bad].mean():.1%}")


if __name__ == "__main__":
    logging.disable()
    for section in (plant, servers, blame, peers, backlog, shuttle, speed):
        if section.__name__ in sys.argv[2:] or not sys.argv[2:]:
            section(Path(sys.argv[1]))
