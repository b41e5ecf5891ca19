"""OpenSearch, SeaweedFS, Redis, Postgres and moto. Each yields its address."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from services.processes import conda, free_port, running


def _not_root(*folders):
    """The options that run a server which refuses to run as root, with these folders as its own."""
    if os.geteuid():
        return {}
    subprocess.run(["chown", "-R", "nobody", *folders], check=True)
    return {"user": "nobody", "group": "nogroup", "extra_groups": []}


def _succeeds(*command):
    return lambda: subprocess.run(command, capture_output=True).returncode == 0


@contextmanager
def opensearch():
    home, port = conda("opensearch", "=3.5.0"), free_port()
    (home / "libexec/opensearch/plugins").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as data:
        user = _not_root(data, home / "libexec/opensearch")
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": f"{data}/data",
            "path.logs": f"{data}/logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        java = {"OPENSEARCH_JAVA_HOME": f"{home}/lib/jvm", "OPENSEARCH_JAVA_OPTS": "-Xms1g -Xmx1g"}
        command = [home / "bin/opensearch", *(f"-E{key}={value}" for key, value in settings.items())]
        url = f"http://127.0.0.1:{port}"
        with running(command, f"{url}/_cluster/health", env=os.environ | java, cwd=data, **user):
            yield url


@contextmanager
def seaweedfs():
    """An S3 server whose access key and secret key are both "testing"."""
    home = conda("seaweedfs")
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    with tempfile.TemporaryDirectory() as data:
        keys = [{"accessKey": "testing", "secretKey": "testing"}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
        Path(data, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [
            *(home / "bin/weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-s3", "-s3.port.iceberg=0", "-s3.config=s3.json"),
            *("-master.volumeSizeLimitMB=256", "-volume.max=200"),
            *(f"-{name}.port={port}" for name, port in ports.items()),
        ]
        url = f"http://127.0.0.1:{ports['s3']}"
        with running(command, f"{url}/healthz", cwd=data):
            yield url


@contextmanager
def redis():
    home, port, password = conda("redis-server"), str(free_port()), secrets.token_hex()
    command = [
        home / "bin/redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        port,
        "--save",
        "",
        "--requirepass",
        password,
    ]
    with running(command, _succeeds(home / "bin/redis-cli", "-h", "127.0.0.1", "-p", port, "ping")):
        yield f"redis://:{password}@127.0.0.1:{port}/0"


@contextmanager
def postgres():
    home, port, password = conda("postgresql"), str(free_port()), secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password)
        options = _not_root(folder) | {"cwd": folder}
        create = ["--username=tests", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"]
        subprocess.run([home / "bin/initdb", *create, "data"], check=True, capture_output=True, **options)
        address = ["-h", "127.0.0.1", "-p", port]
        command = [home / "bin/postgres", "-D", "data", *address, "-k", "", "-F"]
        with running(command, _succeeds(home / "bin/pg_isready", *address), **options):
            yield f"postgresql://tests:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def moto():
    """A stand-in for AWS. It is a Python package, so `make test` may use it."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], f"{url}/moto-api/"):
        yield url
