"""Records in the shapes that collectors and connectors write."""

import json

import numpy as np

START = 1_790_000_000


def metric(name, fields, stamp, **tags):
    return {"fields": fields, "name": name, "tags": tags, "timestamp": stamp}


def telegraf(count=600, fault=500, hosts=("web1",)):
    """Memory near 40 and a disk near 85, every 10 s. The first host's memory jumps to 80."""
    noise = np.random.default_rng(0).normal
    for row in range(count):
        for host in hosts:
            memory = 80 if row >= fault and host == hosts[0] else 40
            stamp = START + 10 * row
            yield metric("mem", {"used_percent": memory + noise()}, stamp, host=host)
            yield metric("disk", {"used_percent": 85 + noise()}, stamp, device="sda1", host=host)


def as_line(metric):
    tags = "".join(f",{tag}={value}" for tag, value in metric["tags"].items())
    fields = ",".join(f"{name}={json.dumps(value)}" for name, value in metric["fields"].items())
    return f"{metric['name']}{tags} {fields} {metric['timestamp'] * 10**9}"


def chunks(items, size):
    items = list(items)
    return [items[start : start + size] for start in range(0, len(items), size)]


def readings(count):
    z, a, b, c = np.random.default_rng(0).normal(size=(4, count)).tolist()
    return [{"a": z[i] + 0.1 * a[i], "b": z[i] + 0.1 * b[i], "c": c[i]} for i in range(count)]


def event(after, row, op="u"):
    stamp = 1000 * (START + row)
    source = {"table": "pumps", "ts_ms": stamp, "lsn": 24_000_000 + row**2, "txId": 3 * row}
    return {"before": after, "after": after, "source": source, "op": op, "ts_ms": stamp + 7}


def enveloped(payload):
    return {"schema": {"type": "struct", "fields": [], "version": 1}, "payload": payload}


def collectd(plugin, values, row, host="h", instance=""):
    return {
        "values": list(values.values()),
        "dstypes": ["gauge"] * len(values),
        "dsnames": list(values),
        "time": START + 10.0 * row,
        "interval": 10.0,
        "host": host,
        "plugin": plugin,
        "plugin_instance": "",
        "type": plugin,
        "type_instance": instance,
    }


def as_lines(records):
    return "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in records)
