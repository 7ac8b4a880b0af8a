"""Shrinks the vector in each record's `embedding` field to 64 steady dimensions.

python consumers/embedding_reducer.py SOURCE SINK [more options of streampca run]
"""

import sys
from pathlib import Path

from streampca.cli import main

if __name__ == "__main__":
    main(["run", "--config", str(Path(__file__).with_suffix(".toml")), *sys.argv[1:]])
