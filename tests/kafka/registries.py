"""Two schema registries: Apicurio's real one, and a stand-in for what that one cannot do.

Apicurio 2 has no GUIDs or contexts, does not compile Protobuf, and cannot be made to fail.
"""

import base64
import json
import os
import subprocess
import tarfile
import tempfile
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.commands import Background, streampca
from tests.conftest import tool, unavailable
from tests.kafka.rig import free_port

APICURIO = "2.6.13.Final"


def printed(app, *flags, **options):
    """Runs from the source topic to standard output, which is quicker than a group."""
    return streampca("run", app.url(app.source), "-", "--until-end", *flags, **options)


def _apicurio_jar():
    """Fetches it once, into the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streampca"
    home = cache / f"apicurio-{APICURIO}"
    if not home.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO}:tar.gz:all"
            command = [tool("mvn"), "-q", "-B", goal, artifact, f"-DoutputDirectory={work}"]
            done = subprocess.run(command, cwd=work, capture_output=True, text=True)
            if done.returncode:
                unavailable(f"Maven could not fetch Apicurio Registry: {done.stdout[:300]}")
            with tarfile.open(next(Path(work).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(work, "app"), filter="data")
            Path(work, "app").rename(home)
    return next(home.glob("*-runner.jar"))


@contextmanager
def apicurio(folder):
    port = free_port()
    command = [tool("java"), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    command += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    command += ["-Dquarkus.log.console.stderr=true", "-jar", _apicurio_jar()]
    with Background(command, folder / "apicurio.log", cwd=folder) as process:
        try:
            process.hear("Listening on")
            yield SimpleNamespace(url=f"http://127.0.0.1:{port}/apis/ccompat/v7")
        finally:
            process.kill()


class _Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def refuse(self, status, code):
        self.answer(status, {"error_code": code, "message": "refused"})

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject = unquote(urlsplit(self.path).path.split("/")[2])
        self.answer(200, self.server.add(subject, **schema))

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query, parts = dict(parse_qsl(url.query)), unquote(url.path).split("/")[1:]
        login = base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode()
        if server.outage:
            return self.refuse(server.outage, server.outage)
        if server.login not in (None, login):
            return self.refuse(401, 401)
        match parts:
            case ["schemas", "ids", id] if int(id) < 2**31:
                found = [s for s in server.schemas if s["id"] == int(id)]
                if server.in_context:  # where an id means nothing without its subject
                    found = [s for s in found if s["subject"] == query.get("subject")]
            case ["schemas", "guids", guid]:
                found = [s for s in server.schemas if s["guid"] == guid]
            case ["subjects", subject, "versions", _]:
                found = [s for s in server.schemas if s["subject"] == subject]
                if not found or (subject in server.deleted and query.get("deleted") != "true"):
                    return self.refuse(404, 40401)
            case _:
                return self.refuse(404, 404)
        if not found:
            return self.refuse(404, 40403)
        if found[0].get("schemaType") == "PROTOBUF" and query.get("format") != "serialized":
            return self.answer(200, found[0] | {"schema": 'syntax = "proto3";'})
        return self.answer(200, found[0])

    def log_message(self, *_):
        pass


class _StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas = []
        self.deleted = set()  # subjects, softly
        self.outage = None  # an HTTP status
        self.login = None
        self.in_context = False

    def add(self, subject, **schema):
        id = len(self.schemas) + 1
        own = {"id": id, "guid": str(uuid.UUID(int=id)), "subject": subject, "version": 1}
        self.schemas.append(schema | own)
        return self.schemas[-1]


@contextmanager
def stand_in():
    with _StandIn() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
