"""Judging beside strands-agents-evals and arize-phoenix-evals, on a stand-in judge in another process.

python -m benchmarks.judging [cpu] [rate] [billing] [--scale SHARE] [--repeats N] [--no-peer]
"""

import argparse
import json
import sys
from statistics import median
from typing import Any

from benchmarks.judge_server import seen_by, started
from benchmarks.judging_job import THIRTEEN, Job
from benchmarks.measure import at_least, run, table
from benchmarks.prefix_cache import BYTES_PER_TOKEN

OURS = "ours"
NAMES = {OURS: "eval-pipeline", "strands": "strands-agents-evals, tuned", "phoenix": "arize-phoenix-evals, tuned"}
FORMATS = {"openai": [OURS, "strands", "phoenix"], "bedrock": [OURS, "strands"]}
CPU_GOALS = {"strands": 10, "phoenix": 3}
IN_FLIGHT, LATENCY = 256, 0.5
Formats = dict[str, list[str]]


def trial(contender: str, job: Job, latency: float, *server_options: str) -> dict[str, Any]:
    """A contender's figures, with the counts of a server of its own."""
    print(contender, job.format, job.n_sessions, file=sys.stderr)
    with started(latency, *server_options) as url:
        return run(f"benchmarks.judging_{contender}", json.dumps(job._replace(url=url)._asdict())) | seen_by(url)


def cpu(formats: Formats, scale: float, repeats: int) -> None:
    rows = []
    for format, contenders in formats.items():
        job = Job("", format, ["helpfulness"], int(3000 * scale), 3, 64)
        # A peer's cost may depend on its calls in flight: its best counts.
        tried = [(name, width) for name in contenders for width in ((64,) if name == OURS else (8, 64))]
        runs = [  # in turns, so that a slow minute hits them all
            {each: trial(each[0], job._replace(concurrency=each[1]), 0)["cpu"] for each in tried}
            for _ in range(repeats)
        ]
        best = {name: min(median(r[each] for r in runs) for each in tried if each[0] == name) for name in contenders}
        for name, seconds in best.items():
            ratio = seconds / best[OURS]
            compared = ("", "") if name == OURS else (f"{ratio:.1f}", at_least(ratio, CPU_GOALS[name]))
            rows.append((NAMES[name], format, f"{seconds / job.n_sessions * 1000:.2f} ms", *compared))
    table((f"{job.n_sessions:,} judgments of 3 turns", "Format", "CPU a judgment", "Times ours", "Goal"), rows)


def rate(formats: Formats, scale: float, repeats: int) -> None:
    rows = []
    for format in formats:
        job = Job("", format, ["helpfulness"], max(int(40 * scale), 1) * IN_FLIGHT, 3, IN_FLIGHT)
        achieved = job.n_sessions / trial(OURS, job, LATENCY)["wall"]
        share = achieved / (IN_FLIGHT / LATENCY)
        rows.append((NAMES[OURS], format, f"{achieved:.0f}", f"{share:.0%}", at_least(share, 0.9, "{:.0%}")))
    work = f"{job.n_sessions:,} calls, {IN_FLIGHT} in flight at {LATENCY:g} s"
    table((work, "Format", "Calls a second", "Of the ideal", "Goal"), rows)


def billing(formats: Formats, scale: float, repeats: int) -> None:
    rows = []
    for format, contenders in formats.items():
        job = Job("", format, THIRTEEN, max(int(10 * scale), 2), 10, 4)
        counts = {name: trial(name, job, 0.005, "unknown", "cache") for name in contenders if name != "phoenix"}
        for name, seen in counts.items():
            tokens = (f"{seen[key] / job.n_sessions / BYTES_PER_TOKEN:,.0f}" for key in ("sent", "billed"))
            ratio = seen["billed"] / counts[OURS]["billed"]
            compared = ("", "") if name == OURS else (f"{ratio:.1f}", at_least(ratio, 2))
            rows.append((NAMES[name], format, f"{seen['calls'] / job.n_sessions:.0f}", *tokens, *compared))
    work = "A session of 10 turns and 20 tool calls, 13 judges"
    table((work, "Format", "Calls", "Input tokens sent", "Billed", "Times ours", "Goal"), rows)


def main() -> None:
    parts = {"cpu": cpu, "rate": rate, "billing": billing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    formats = {format: [OURS] if options.no_peer else contenders for format, contenders in FORMATS.items()}
    for part in options.parts or parts:
        parts[part](formats, options.scale, options.repeats)


if __name__ == "__main__":
    main()
