"""What a rerun costs, and a long history, through the `backfill` and `sweep` commands.

python -m benchmarks.history [reruns] [sweep] [--scale SHARE] [--repeats N]
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from benchmarks.judge_server import seen_by, started
from benchmarks.measure import at_most, run, table
from eval_pipeline import Lake
from eval_pipeline.config import load_config
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.times import day_range, today

RERUN_DAYS, RERUN_SPANS, LATENCY, IN_FLIGHT = 30, 10_000, 0.2, 64
SWEEP_SPANS, SHORT, LONG = 1_000, 7, 365
CHECKS: list[Any] = [
    {"type": "tool_called", "tool": "search_stock"},
    {"type": "latency", "max_ms": 3000},
    "no_tool_errors",
]
ONE_MORE = {"type": "contains", "value": "a month"}
_RECORDED_DAY = date(2026, 12, 1)
_IN_THE_PROMPT = b"give their price."
_VARYING = re.compile(rb'(imeUnixNano":"\d{10}|"traceId":"[0-9a-f]{12}|s-DAY)')


class Traffic:
    """One day of the demo agent's spans, which can be moved to any day."""

    def __init__(self, folder: Path, n_spans: int) -> None:
        folder.mkdir()
        self.size = run("benchmarks.strands_traces", folder, n_spans)
        lines = []
        for line in (folder / "arrival.jsonl").read_bytes().splitlines(keepends=True):
            (number,) = set(re.findall(rb'"s-(\d+)"', line))
            # With its id in the system prompt, no session can reuse the verdict of another.
            marked = line.replace(_IN_THE_PROMPT, b"%s Ticket s-DAY-%s." % (_IN_THE_PROMPT, number))
            lines.append(marked.replace(b'"s-%s"' % number, b'"s-DAY-%s"' % number))
        self._pieces = _VARYING.split(b"".join(lines))

    def write(self, project: Path, day: date) -> None:
        def moved(piece: bytes) -> bytes:
            if piece.startswith(b"ime"):
                return b"%s%d" % (piece[:-10], int(piece[-10:]) + (day - _RECORDED_DAY).days * 86_400)
            return b"s-%d" % day.toordinal() if piece == b"s-DAY" else b"%s%04x" % (piece[:-4], day.toordinal() % 2**16)

        pieces = self._pieces.copy()
        pieces[1::2] = map(moved, pieces[1::2])
        (project / "traces").mkdir(parents=True, exist_ok=True)
        (project / "traces" / f"{day}.jsonl").write_bytes(b"".join(pieces))


def configure(project: Path, start: date, evaluators: list[Any], judge: str | None, turns: str = "last") -> None:
    settings: dict[str, Any] = {
        "start": start,
        "sources": {"prod": {"type": "files", "path": "traces"}},
        "prices": {name: {"input": 3, "output": 15} for name in ("scripted", "stand-in")},
        "evaluators": [*evaluators, *([{"type": "helpfulness", "turns": turns}] if judge else [])],
    }
    if judge:
        settings["judge"] = {"model": "openai:stand-in", "base_url": judge, "concurrency": IN_FLIGHT}
    project.mkdir(exist_ok=True)
    (project / "evals.yaml").write_text(yaml.safe_dump(settings))


def command(project: Path, judge: str, *words: object) -> dict[str, Any]:
    """The figures of one command, with the calls that it made and the files of spans and sessions that it wrote."""

    def files() -> set[Any]:
        return {file for name in ("spans", "transcripts") for file in Lake(project / "lake").store.files(name)}

    print(project.name, *words, file=sys.stderr)
    calls, before = seen_by(judge).get("calls", 0), files()
    cpu = os.times()
    figures = run("benchmarks.history_command", *words, "--config", project / "evals.yaml", "--format", "json")
    figures["cpu"] = sum(os.times()[2:4]) - sum(cpu[2:4]) - figures["start_up"]  # with its worker processes
    return figures | {"calls": seen_by(judge).get("calls", 0) - calls, "files": len(files() - before)}


def reruns(folder: Path, scale: float, repeats: int) -> None:
    days = day_range(today() - timedelta(days=RERUN_DAYS), today() - timedelta(days=1))
    traffic, project, rows = Traffic(folder / "recorded", int(RERUN_SPANS * scale)), folder / "project", []
    for day in days:
        traffic.write(project, day)
    backfill = ("backfill", "--from", days[0], "--to", days[-1])
    with started(LATENCY) as server:
        for name, judge in (
            (f"3 checks and a judge of {LATENCY:g} s, {IN_FLIGHT} in flight", server),
            ("3 checks", None),
        ):
            configure(project, days[0], CHECKS, judge)
            first, again = (command(project, server, *backfill) for _ in range(2))
            configure(project, days[0], [*CHECKS, ONE_MORE], judge)
            more = command(project, server, *backfill)
            rows.append((f"**{name}:** the first", *_cells(first), "", ""))
            for work, figures, goal in (("Nothing changed", again, 0.05), ("One more check", more, 0.2)):
                share = figures["wall"] / first["wall"]
                rows.append((work, *_cells(figures), f"{share:.1%}", at_most(share, goal, "{:.0%}")))
            for made in ("lake", ".dagster"):
                shutil.rmtree(project / made)
    size = ", ".join(f"{traffic.size[name] * len(days):,} {name}" for name in ("spans", "sessions"))
    table((f"`backfill` of {len(days)} days, {size}", *_HEADER, "Of the first", "Goal"), rows)


def sweep(folder: Path, scale: float, repeats: int) -> None:
    traffic = Traffic(folder / "recorded", int(SWEEP_SPANS * scale))
    nights = day_range(today() - timedelta(days=repeats), today() - timedelta(days=1))
    runs: dict[int, list[dict[str, Any]]] = {SHORT: [], LONG: []}
    with started(0) as judge:
        for n_days in runs:
            days = day_range(nights[0] - timedelta(days=n_days), nights[0] - timedelta(days=1))
            _fill(folder / f"{n_days}-days", traffic, days, judge)
        for night in nights:
            for n_days, figures in runs.items():  # in turns, so that a slow minute hits both
                traffic.write(project := folder / f"{n_days}-days", night)
                figures.append(command(project, judge, "sweep", "--day", night))
    short, long = ({key: median(each[key] for each in figures) for key in figures[0]} for figures in runs.values())
    ratio = long["wall"] / short["wall"]
    table(
        (f"`sweep` of {traffic.size['spans']:,} spans a day, median of {repeats} nights", *_HEADER, "Times", "Goal"),
        [
            (f"On a lake of {SHORT} days", *_cells(short), "", ""),
            (f"On a lake of {LONG} days", *_cells(long), f"{ratio:.2f}", at_most(ratio, 1.2)),
        ],
    )


def _fill(project: Path, traffic: Traffic, days: list[date], judge: str) -> None:
    """Scores day by day, and files each day's verdicts under the next, as nightly sweeps would have left them."""
    configure(project, days[0], CHECKS, judge, turns="all")
    config, verdicts = load_config(project / "evals.yaml"), project / "lake" / "verdicts"
    for day in days:
        traffic.write(project, day)
    Pipeline(config).fetch(days)
    Pipeline(config).build_sessions(days)
    for day in days:
        Pipeline(config).score_days([day])
        (verdicts / f"day={today()}").rename(verdicts / f"day={day + timedelta(days=1)}")
    command(project, judge, "backfill", "--from", days[0], "--to", days[-1])


_HEADER = ("Wall", "CPU", "Start-up", "Judge calls", "Files fetched or mapped")


def _cells(figures: dict[str, Any]) -> list[str]:
    return [
        *(f"{figures[name]:.2f} s" for name in ("wall", "cpu")),
        f"{figures['start_up']:.1f} s",
        *(f"{figures[n]:,.0f}" for n in ("calls", "files")),
    ]


def main() -> None:
    parts = {"reruns": reruns, "sweep": sweep}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1, help="of the spans a day")
    parser.add_argument("--repeats", type=int, default=3, help="of the sweep")
    options = parser.parse_args()
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary), options.scale, options.repeats)


if __name__ == "__main__":
    main()
