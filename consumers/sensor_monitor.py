"""Watches a plant's or a server's sensors, and names the ones to blame for an alarm.

python consumers/sensor_monitor.py SOURCE SINK [more options of streampca run]
"""

import sys
from pathlib import Path

from streampca.cli import main

if __name__ == "__main__":
    main(["run", "--config", str(Path(__file__).with_suffix(".toml")), *sys.argv[1:]])
