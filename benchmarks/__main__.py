"""Runs the benchmarks that docs/performance.md names, and puts what each prints in its place there.

python -m benchmarks [NAME...]
"""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measure import OFFLINE

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
FIGURES = re.compile(r"(?m)^<!-- benchmarks\.(?P<command>(?P<name>\w+).*) -->\n(?s:.*?)^<!-- end -->")


def renew(page: Path, names: list[str]) -> list[str]:
    """Returns the commands that failed. Their figures are removed, so that none passes for new."""
    commands = {found["command"]: found["name"] for found in FIGURES.finditer(page.read_text())}
    if unknown := set(names) - set(commands.values()):
        raise SystemExit(f"There is no benchmark {unknown.pop()}. Choose from: {' '.join(commands.values())}")
    failed = []
    for command in (command for command, name in commands.items() if name in names or not names):
        started = time.monotonic()
        arguments = [sys.executable, "-m", *shlex.split(f"benchmarks.{command}")]
        done = subprocess.run(arguments, env=os.environ | OFFLINE, stdout=subprocess.PIPE, text=True)
        figures = "The benchmark failed." if done.returncode else done.stdout.strip()
        failed += [command] if done.returncode else []
        print(f"{command}, in {time.monotonic() - started:.0f} s\n\n{figures}\n", flush=True)
        text = page.read_text()
        place = next(found for found in FIGURES.finditer(text) if found["command"] == command)
        page.write_text(text.replace(place[0], f"<!-- benchmarks.{command} -->\n\n{figures}\n\n<!-- end -->"))
    return failed


if __name__ == "__main__" and (failures := renew(PAGE, sys.argv[1:])):
    raise SystemExit(f"Failed: {', '.join(failures)}")
