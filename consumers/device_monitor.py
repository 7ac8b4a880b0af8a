"""Watches each device against its own normal. The message key is the device.

python consumers/device_monitor.py SOURCE SINK [more options of streampca run]
"""

import sys
from pathlib import Path

from streampca.cli import main

if __name__ == "__main__":
    main(["run", "--config", str(Path(__file__).with_suffix(".toml")), *sys.argv[1:]])
