"""Wall time of whole commands on the demo project, start-up included.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.measure import OFFLINE


def seconds(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "eval_pipeline", *arguments]
    subprocess.run(command, cwd=folder, env=os.environ | OFFLINE, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(f"{'demo':32} {seconds(folder, 'demo', '.'):6.2f} s")
        files = sorted((folder / "traces").iterdir())
        commands = {
            "--help": lambda run: ["--help"],
            "sql, a join of two tables": lambda run: [
                "sql",
                "select agent_version, name, count(*) from tool_calls join sessions using (session_id) group by all",
            ],
            "show": lambda run: ["show", "chat-10-00"],
            "score, one day into a new lake": lambda run: ["score", str(files[0]), "--lake", f"lake-{run}"],
            "backfill, nothing to do": lambda run: ["backfill", "--from", files[0].stem, "--to", files[-1].stem],
        }
        for name, arguments in commands.items():
            print(f"{name:32} {median(seconds(folder, *arguments(run)) for run in range(7)):6.2f} s")


if __name__ == "__main__":
    main()
