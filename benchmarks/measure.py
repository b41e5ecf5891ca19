"""Runs each contender in a process of its own, and measures it from inside."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

# Nothing here may reach beyond this machine.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
}


def measure(work: Callable[[], object]) -> None:
    """Prints what the work took. Call it once the imports are done; CPU time covers every thread."""
    start_up, started = time.process_time(), time.perf_counter()
    work()
    figures = {
        "start_up": start_up,
        "cpu": time.process_time() - start_up,
        "wall": time.perf_counter() - started,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (2**20 if sys.platform == "darwin" else 2**10),
    }
    print(json.dumps(figures))


def run(module: str, *arguments: object) -> dict[str, Any]:
    """The figures that a module prints last."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    output = subprocess.run(command, env=os.environ | OFFLINE, check=True, stdout=subprocess.PIPE, text=True).stdout
    figures: dict[str, Any] = json.loads(output.splitlines()[-1])
    return figures
