import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import COMMAND, Background
from tests.kafka.rig import SCRIPT, VERSION, App, Broker

# These start a broker, a registry, Spark or a browser.
SLOW_FIXTURES = {"kafka_classpath", "real_registry", "spark", "session", "browser"}


def pytest_collection_modifyitems(items):
    """Without TESTS_LONG, of the tests on those parts only a few, marked `always`, are run."""
    if os.environ.get("TESTS_LONG"):
        return
    for item in items:
        is_slow = not SLOW_FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))
        if is_slow and not item.get_closest_marker("always"):
            item.add_marker(pytest.mark.skip(reason="it is a long test: set TESTS_LONG=1"))


def unavailable(reason):
    """Skips for lack of an outside part, unless the run is one that must have them all."""
    if os.environ.get("TESTS_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def public():
    """The folder of public data sets; CONTRIBUTING.md lists them."""
    folder = os.environ.get("TESTS_PUBLIC_DATA")
    if not folder:
        pytest.skip("TESTS_PUBLIC_DATA does not name a folder of the public data sets")
    return Path(folder)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture
def spawn(tmp_path):
    """Starts streampca, or another `command`, in the background. It is killed after the test."""
    started = []

    def start(*arguments, command=COMMAND, **options):
        started.append(
            Background([*command, *arguments], tmp_path / f"process{len(started)}.log", **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def kafka_classpath():
    tool("java")
    tool("mvn")
    command = [sys.executable, SCRIPT, "--classpath", *VERSION]
    found = subprocess.run(command, capture_output=True, text=True)
    if found.returncode:
        unavailable(f"Maven could not fetch Apache Kafka: {found.stderr[-300:]}")
    return found.stdout.strip()


@pytest.fixture(scope="session")
def broker(kafka_classpath, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def app(broker, spawn):
    return App(broker, spawn)


@pytest.fixture(params=["confluent-kafka", "kafka-python"])
def either(request, broker, spawn):
    """An app on each client."""
    return App(broker, spawn, "--client", request.param)
