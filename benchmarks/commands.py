"""Wall time of whole commands on the demo project, and of the same through Python.

python -m benchmarks.commands
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from itertools import count
from pathlib import Path
from statistics import median

import eval_pipeline as api
from benchmarks.measure import OFFLINE, at_most, table

JOIN = "select agent_version, name, count(*) from tool_calls join sessions using (session_id) group by all"
_numbers = count()


def timed(work: Callable[[], object], repeats: int) -> float:
    """The median of the seconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def command(line: str, repeats: int = 3) -> float:
    """`NEW` stands for a name that has not been used."""

    def work() -> None:
        arguments = [sys.executable, "-m", "eval_pipeline", *shlex.split(line.replace("NEW", new()))]
        done = subprocess.run(arguments, env=os.environ | OFFLINE, capture_output=True, text=True)
        if done.returncode not in (0, 1):  # 1 is a gate's verdict
            raise SystemExit(f"{line}: {done.stderr}")

    return timed(work, repeats)


def new() -> str:
    return f"new-{next(_numbers)}"


def on_a_year(lake: object, first: object) -> Iterator[tuple[str, ...]]:
    """Rows for the lake of `benchmarks.viewer`, which builds it and so prints them."""
    lines = {
        "`sql`, a year of `daily_scores`": "sql 'select evaluator, avg(mean) from daily_scores group by all'",
        "`sql`, every row of `scores`": "sql 'select evaluator, agent_version, avg(score) from scores group by all'",
        "`sql`, all tool calls joined to their sessions": f"sql '{JOIN}'",
        "`show`": "show after-7",
        "`gate` of 5,000 trials": "gate after --baseline before",
        "`compare`": "compare before after",
        "`report` of the year": f"report --from {first} --format html",
    }
    for name, line in lines.items():
        seconds = command(f"{line} --lake {shlex.quote(str(lake))}")
        yield name, f"{seconds:.2f} s", at_most(seconds, 1, "{:g} s") if line.startswith("sql") else ""


def on_the_demo() -> Iterator[tuple[str, ...]]:
    yield "`demo`", f"{command('demo .', 1):.0f} s", "", ""
    file, *_, last = sorted(Path("traces").iterdir())
    lake, old, changed = api.Lake("lake"), "release-1.4.0", "release-1.5.0"
    work: Mapping[str, tuple[str, Callable[[], object] | None, float | None]] = {
        "`--help`": ("--help", None, 0.3),
        "`sql`, a join": (f"sql '{JOIN}'", lambda: lake.sql(JOIN), 0.5),
        "`show`": ("show chat-10-00", lambda: lake.session("chat-10-00"), None),
        "`score`, 40 sessions into a new lake": (f"score {file} --lake NEW", lambda: api.score(file, lake=new()), 1.5),
        "`sweep`, nothing to do": ("sweep", api.sweep, None),
        "`backfill`, 14 days and nothing to do": (
            f"backfill --from {file.stem} --to {last.stem}",
            lambda: api.backfill(file.stem, last.stem),
            None,
        ),
        "`run`, a small suite": ("run release --name NEW", lambda: api.run("release", new()), None),
        "`gate`": (f"gate {changed}", lambda: api.gate(changed), None),
        "`compare`": (f"compare {old} {changed}", lambda: api.compare(old, changed), None),
        "`monitor`": ("monitor", api.monitor, None),
        "`diagnose`": ("diagnose", api.diagnose, None),
        "`explain`": ("explain", api.explain, None),
        "`report`": ("report -o report.html", lambda: api.report("report.html"), None),
    }
    for name, (line, function, goal) in work.items():
        seconds, in_python = command(line, 7 if goal else 3), f"{timed(function, 3):.2f} s" if function else ""
        yield name, f"{seconds:.2f} s", at_most(seconds, goal, "{:g} s") if goal else "", in_python


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table(("On the demo", "Command line", "Goal", "Python, once imported"), on_the_demo())


if __name__ == "__main__":
    main()
