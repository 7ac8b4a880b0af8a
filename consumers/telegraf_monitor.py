"""Watches each host that Telegraf reports on, from its JSON or its line protocol.

python consumers/telegraf_monitor.py SOURCE SINK [more options of streampca run]

In Telegraf's configuration, `[[outputs.kafka]]` needs only `brokers` and `topic`.
"""

import sys
from pathlib import Path

from streampca.cli import main

if __name__ == "__main__":
    main(["run", "--config", str(Path(__file__).with_suffix(".toml")), *sys.argv[1:]])
