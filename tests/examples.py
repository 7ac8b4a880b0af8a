"""The manual's examples, ready to run."""

import re
import shlex
import sys

from tests.commands import ROOT


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def script(text, servers=""):
    """As typed, but on the tests' broker and any free port, and ending by itself."""
    python = shlex.quote(sys.executable)
    changes = {
        r"scripts/kafka-broker .*": "",
        r"(streampca run kafka:.*)": r"\1 --until-end",
        r"\bstreampca ": f"{python} -m streampca ",
        r"python consumers/": f"{python} {shlex.quote(str(ROOT))}/consumers/",
        "localhost:9092": servers,
        "--port 8000": "--port 0",
        "tail -f": "cat",
    }
    for pattern, replacement in changes.items():
        text = re.sub(pattern, replacement, text)
    return ["bash", "-ec", text]
