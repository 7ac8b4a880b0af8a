"""Runs streampca as a user does: as a process."""

import json
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "streampca"]


def streampca(*arguments, status=0, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def until(condition, seconds=60):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return value


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=10) as answer:
        return answer.read().decode()


class Background(subprocess.Popen):
    """A process whose standard error goes to a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as file:
            super().__init__([str(part) for part in command], stderr=file, **options)

    @property
    def said(self):
        return self.log.read_text()

    def hear(self, pattern, seconds=60):
        def heard():
            alive, found = self.poll() is None, re.search(pattern, self.said)
            assert found or alive, self.said
            return found

        return until(heard, seconds)

    @property
    def url(self):
        return self.hear(r"live page at (\S+)/ ")[1]

    def finish(self, status=0, seconds=120):
        assert self.wait(seconds) == status, self.said
        assert "Traceback" not in self.said, self.said

    def stop(self):
        self.terminate()
        self.finish()
