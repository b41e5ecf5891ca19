"""Runs each contender in a process of its own, and measures it from inside."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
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


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, as the page of figures shows it."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    print(lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n")


def at_most(value: float, goal: float, form: str = "{:g}") -> str:
    """A cell that gives a goal and says whether it is met. `form` is such as "{:g} s" or "{:.0%}"."""
    return _verdict(f"at most {form.format(goal)}", value <= goal)


def at_least(value: float, goal: float, form: str = "{:g}") -> str:
    return _verdict(f"at least {form.format(goal)}", value >= goal)


def _verdict(goal: str, met: bool) -> str:
    return f"{goal}: met" if met else f"**{goal}: missed**"
