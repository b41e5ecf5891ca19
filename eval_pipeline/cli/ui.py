import os
import signal
import socket
import subprocess
import sysconfig
import time
from contextlib import suppress
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, Lake, load
from eval_pipeline.cli.output import note
from eval_pipeline.errors import IncompleteError, InputError

_GRACE_SECONDS = 10
DAILY_JOB = "/locations/eval_pipeline.definitions:defs/jobs/evaluate_days"


def ui(
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port to listen on.")] = 3000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. Whoever can reach it can start runs.")
    ] = "127.0.0.1",
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Serve the Dagster UI, with the daemon that runs schedules and backfills."""
    settings = load(config, lake)
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port} of {host}: {os.strerror(error.errno or 0)}. Choose another with --port."
        ) from None

    from eval_pipeline.resources.instance import CONFIG_VARIABLE, LAKE_VARIABLE, dagster_home, open_instance

    open_instance(settings).dispose()
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home(settings)), LAKE_VARIABLE: settings.lake_path}
    if settings.path:
        environment[CONFIG_VARIABLE] = str(settings.path)
    code = ["--module-name", "eval_pipeline.definitions", "--attribute", "defs", "--log-level", "warning"]
    commands = (["dagster-webserver", "--host", host, "--port", str(port)], ["dagster-daemon", "run"])
    # Installed beside this program, which need not be on PATH.
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # Each in its own process group, so that the code servers and runs that it starts end with it.
    servers = [subprocess.Popen([*command, *code], env=environment, start_new_session=True) for command in commands]
    note(f"Starting the Dagster UI at http://{host}:{port}. Ctrl-C stops it.")
    note(f"To backfill a range of days, choose Materialize all at http://{host}:{port}{DAILY_JOB}")
    try:
        while all(server.poll() is None for server in servers):
            time.sleep(0.5)
        raise IncompleteError("Dagster stopped; its reason is above.")
    except KeyboardInterrupt:
        pass
    finally:
        _stop(servers)


def _stop(servers: list[subprocess.Popen[bytes]]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for server in servers:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, number)
        for server in servers:
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                server.wait(_GRACE_SECONDS)
