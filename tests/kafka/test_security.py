"""TLS, SASL and the documented ACLs, on a broker that demands them."""

import subprocess

import pytest
from confluent_kafka import admin

from tests.commands import fetch, streampca
from tests.conftest import tool
from tests.kafka.rig import App, Broker, free_port, record
from tests.oracle import correlated

PASSWORD = "s3cret-of-the-test"
SECURITY = "org.apache.kafka.common.security"


@pytest.fixture(scope="module")
def guarded(kafka_classpath, tmp_path_factory):
    """The plain listener is the tests' own way in, as a super user."""
    folder, port = tmp_path_factory.mktemp("guarded"), free_port()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = [
        tool("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=broker",
    ]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    (folder / "store.pem").write_text(key.read_text() + certificate.read_text())
    plain = f'{SECURITY}.plain.PlainLoginModule required user_pca="{PASSWORD}";'
    scram = f"{SECURITY}.scram.ScramLoginModule required;"
    protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL"
    settings = {
        "listener.security.protocol.map": protocols,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "store.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.secure.plain.sasl.jaas.config": plain,
        "listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    with Broker(folder / "kafka", "--listener", f"SECURE://127.0.0.1:{port}", *flags) as broker:
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        user = admin.UserScramCredentialUpsertion("pca", scram, PASSWORD.encode())
        broker.admin.alter_user_scram_credentials([user])["pca"].result()
        broker.secure, broker.certificate = f"127.0.0.1:{port}", certificate
        yield broker


def allow(app, grants=None):
    """By default, the table in docs/kafka.md."""
    grants = grants or [
        ("topic", app.source, "literal", ["read", "describe_configs"]),
        ("topic", app.sink, "literal", ["write", "create", "describe_configs"]),
        (
            "topic",
            f"{app.name}.",
            "prefixed",
            ["read", "write", "create", "delete", "describe_configs"],
        ),
        ("group", app.name, "literal", ["read"]),
        ("transactional_id", f"{app.name}.", "prefixed", ["write"]),
    ]
    bindings = [
        admin.AclBinding(kind, name, pattern, "User:pca", "*", operation, "allow")
        for kind, name, pattern, operations in grants
        for operation in operations
    ]
    for answer in app.broker.admin.create_acls(bindings).values():
        answer.result()


def secured(guarded, spawn, folder, client, mechanism, password=PASSWORD):
    properties = folder / "client.properties"
    properties.write_text(
        f"# a comment\nsecurity.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nsasl.username=pca\n"
        f"sasl.password={password}\nssl.ca.location={guarded.certificate}\n"
    )
    app = App(guarded, spawn, "--client", client, "--kafka-config", properties).create()
    app.url = lambda topic: f"kafka://{guarded.secure}/{topic}"
    return app


both_clients = pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])


@both_clients
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_the_documented_acls_suffice_and_no_secret_leaks(
    guarded, spawn, tmp_path, client, mechanism
):
    app = secured(guarded, spawn, tmp_path, client, mechanism)
    allow(app)
    app.send([record(row) for row in correlated(300, 3)] + [b"bad"])
    worker = app.worker("--port", 0, "--save", tmp_path / "model")
    worker.hear("features")
    app.await_outputs(300)
    shown = fetch(f"{worker.url}/metrics") + fetch(f"{worker.url}/state.json")
    worker.stop()
    app.assert_exactly_once()
    stored = b"".join(message.value() for message in guarded.read(f"{app.name}.checkpoint"))
    assert PASSWORD not in worker.said + shown + (
        stored + (tmp_path / "model").read_bytes()
    ).decode("latin-1")
    assert "3 features" in streampca("inspect", app.url(app.name), *app.flags).stdout


@both_clients
def test_reading_needs_no_right_but_to_read_the_topic(guarded, spawn, tmp_path, client):
    app = secured(guarded, spawn, tmp_path, client, "PLAIN")
    topics = app.source, f"{app.name}.models"
    allow(app, [("topic", topic, "literal", ["read"]) for topic in topics])
    app.send([record(row) for row in correlated(300, 3)])
    urls = (App.url(app, topic) for topic in (app.source, app.sink))
    streampca("run", *urls, "--name", app.name, "--until-end")
    done = streampca("run", app.url(app.source), "--until-end", *app.flags)
    assert len(done.stdout.splitlines()) == 300
    assert "trying again" not in done.stderr
    assert "3 features" in streampca("inspect", app.url(app.name), *app.flags).stdout


@both_clients
def test_refusals_get_one_line(guarded, spawn, tmp_path, client):
    (line,) = secured(guarded, spawn, tmp_path, client, "PLAIN").drain(status=1).stderr.splitlines()
    assert "authorization" in line.lower()
    (line,) = (
        secured(guarded, spawn, tmp_path, client, "PLAIN", "wrong-one")
        .drain(status=1)
        .stderr.splitlines()
    )
    assert "authentication" in line.lower()
    assert "wrong-one" not in line
