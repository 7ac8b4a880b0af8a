"""What the live page of each worker says of its group."""

import json

from tests.commands import fetch, until
from tests.observe.watching import shifted
from tests.pipeline.driving import readings

KEYS = [f"pump-{number}" for number in range(6)]


def state(worker):
    return json.loads(fetch(f"{worker.url}/state.json"))


def listed_keys(worker):
    return len((state(worker)["keys"] or {}).get("lines", ()))


def fates(worker):
    return {line["fate"] for line in state(worker)["episodes"] if line["open"]}


def open_keys(worker):
    return sorted(line["key"] for line in state(worker)["episodes"] if line["open"])


def send(app, keys, rows, **offsets):
    streams = {key: shifted(readings(700, seed=KEYS.index(key))[rows], **offsets) for key in keys}
    pairs = [(key, streams[key][row]) for row in range(len(streams[keys[0]])) for key in keys]
    app.send([json.dumps(record) for _, record in pairs], [key for key, _ in pairs])


def test_either_worker_shows_the_groups_episodes_and_so_does_a_restarted_one(either):
    app = either.create(partitions=4)
    workers = [app.worker("--per-key", "--port", 0) for _ in range(2)]
    send(app, KEYS, slice(650))
    until(lambda: all(0 < listed_keys(worker) < len(KEYS) for worker in workers), 120)
    send(app, KEYS, slice(650, 670), c=40)
    for worker in workers:
        until(lambda worker=worker: open_keys(worker) == KEYS)
        until(lambda worker=worker: "open, on another worker" in fates(worker))
    for worker in workers:
        worker.stop()

    restarted = app.worker("--per-key", "--port", 0)
    until(lambda: fates(restarted) == {"open; no row since this worker took it up"}, 120)
    (alarm,) = (finding for finding in state(restarted)["findings"] if finding["state"] == "alarm")
    assert all(key in alarm["headline"] + alarm["detail"] for key in KEYS)
    assert "before this worker started, at 20" in alarm["detail"]
    restarted.stop()


def test_a_worker_with_healthy_partitions_shows_anothers_alarm(app):
    app.create(partitions=2)
    workers = [app.worker("--port", 0) for _ in range(2)]
    for worker in workers:
        until(lambda worker=worker: state(worker)["findings"][0]["state"] == "waiting", 120)
    records = readings(2020)
    for partition in (0, 1):
        app.send(map(json.dumps, records[partition:2000:2]), partition=partition)
    app.await_outputs(2000, 120)
    app.send(map(json.dumps, shifted(records[2000:], c=40)), partition=1)
    for worker in workers:
        until(lambda worker=worker: "Alarm in partition-1" in state(worker)["tab"])
    for worker in workers:
        worker.stop()
