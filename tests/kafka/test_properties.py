"""The properties file: Java's syntax is read, and none of its text reaches a message."""

import os

import pytest

from streampca.kafka.properties import read_properties
from streampca.pipeline.settings import Settings
from tests.commands import streampca
from tests.kafka.rig import record
from tests.oracle import correlated

SECRET = "Hunter2"


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "client.properties").write_bytes(text.encode())
        return "--kafka-config", tmp_path / "client.properties"

    return write


def test_java_syntax(config):
    text = "\ufeff! note\r\na.b: x==\r\n  a.c y z \r\na.d = one,\\\r\n   two\r\n"
    text += "# a.f=1\r\na.e=\\u00e9\\\\"
    settings = Settings(kafka_config=str(config(text)[1]), kafka_property=("a.f=C:\\ca",))
    expected = {"a.b": "x==", "a.c": "y z", "a.d": "one,two", "a.e": "é\\", "a.f": "C:\\ca"}
    assert read_properties(settings) == expected


def test_a_file_as_java_takes_it_runs(either, config):
    either.create(1).send([record(row) for row in correlated(50, 3)])
    servers = f"bootstrap.servers=PLAINTEXT://{either.broker.servers}, 127.0.0.1:1"
    flags = config(f"sasl.password: {SECRET}==\nsasl.username {SECRET}=\n{servers}\n")
    done = streampca("run", either.url(either.source), "-", "--until-end", *either.flags, *flags)
    assert len(done.stdout.splitlines()) == 50
    assert SECRET not in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        f"{SECRET}==",
        SECRET * 200,
        f"security.protocol=SASL_SSL sasl.password={SECRET}",
        f"compression.type=gzip\\\nsasl.password=it's\\\\{SECRET}",
        f"sasl.password=C:\\u{SECRET}",
    ],
    ids=["wrapped", "long", "joined", "continued", "escape"],
)
def test_a_mistake_is_placed_and_not_quoted(either, config, line):
    said = either.create(1).drain(*config(f"# a comment\n{line}\n"), status=2).stderr
    assert "line 2 of" in said
    assert SECRET.lower() not in said.lower()


@pytest.mark.parametrize("name", ["bootstrap.servers", "metadata.broker.list", "bootstrap_servers"])
def test_other_servers_are_refused(app, config, name):
    said = app.drain(*config(f"{name}=127.0.0.1:1"), status=2).stderr
    assert f"does not list {app.broker.servers}" in said


def test_the_variables_of_a_kubernetes_service():
    variables = {}
    for service in ("STREAMPCA", "STREAMPCA_METRICS"):
        variables |= {
            f"{service}_SERVICE_HOST": "127.0.0.1",
            f"{service}_SERVICE_PORT": "8000",
            f"{service}_SERVICE_PORT_HTTP_METRICS": "8000",
            f"{service}_PORT": "tcp://127.0.0.1:8000",
            f"{service}_PORT_8000_TCP": "tcp://127.0.0.1:8000",
            f"{service}_PORT_8000_TCP_PROTO": "tcp",
            f"{service}_PORT_8000_TCP_PORT": "8000",
            f"{service}_PORT_53_UDP_ADDR": "127.0.0.1",
        }
    rows = "\n".join(record(row) for row in correlated(20, 3))

    def run(status=0, **more):
        return streampca(
            "run", "-", "-", input=rows, env=os.environ | variables | more, status=status
        )

    done = run()
    assert len(done.stdout.splitlines()) == 20
    assert "live page" not in done.stderr
    assert "live page" in run(STREAMPCA_PORT="0").stderr
    assert "is not a setting" in run(2, STREAMPCA_METRICS_PORT="8000").stderr
