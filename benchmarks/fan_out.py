"""What a second process and a second Celery worker gain, and what Dagster adds to a year's backfill.

python -m benchmarks.fan_out [processes] [workers] [year] [--scale SHARE]
"""

import argparse
import os
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, nullcontext
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import yaml

from benchmarks.history import CHECKS, Traffic
from benchmarks.judge_server import seen_by, started
from benchmarks.measure import OFFLINE, at_least, run, table
from eval_pipeline import aws
from eval_pipeline.config import load_config
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.plain_text import plural
from eval_pipeline.times import day_range, today

N_DAYS, SPANS_A_DAY = 8, 50_000
JUDGED_SPANS_A_DAY, LATENCY, IN_FLIGHT = 2_200, 1, 4


def _days(count: int) -> list[date]:
    return day_range(today() - timedelta(days=count), today() - timedelta(days=1))


def _project(folder: Path, n_spans: int) -> tuple[Path, dict[str, int]]:
    traffic = Traffic(folder / "recorded", n_spans)
    for day in _days(N_DAYS):
        traffic.write(folder / "project", day)
    return folder / "project", {name: count * N_DAYS for name, count in traffic.size.items()}


def _configure(project: Path, **settings: Any) -> Path:
    common = {"start": _days(365)[0], "sources": {"prod": {"type": "files", "path": "traces"}}, "evaluators": CHECKS}
    (path := project / "evals.yaml").write_text(yaml.safe_dump(common | settings))
    return path


def _backfill(config: Path, days: list[date]) -> float:
    words = ("backfill", "--from", days[0], "--to", days[-1], "--config", config, "--format", "json")
    return run("benchmarks.history_command", *words)["wall"]


def processes(folder: Path, scale: float) -> None:
    project, size = _project(folder, int(SPANS_A_DAY * scale))
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for count, times in seconds.items():
        pipeline = Pipeline(load_config(_configure(project, processes=count, lake=f"lake-{count}")))
        for stage in (pipeline.fetch, pipeline.build_sessions, pipeline.score_days):
            began = time.perf_counter()
            stage(_days(N_DAYS))
            times.append(time.perf_counter() - began)
        times.append(sum(times))
    names = ("Reading files, always in one process", "Mapping", "Scoring, 3 checks", "All three")
    rows = zip(names, *seconds.values(), strict=True)
    stored = sum(file.size for file in pipeline.lake.store.files(""))
    work = f"{size['spans']:,} spans in {N_DAYS} days, {size['bytes'] / 1e6:,.0f} MB, stored in {stored / 1e6:,.0f} MB"
    table(
        (work, "One process", "Two", "Times as fast"),
        [(name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}") for name, one, two in rows],
    )


def workers(folder: Path, scale: float) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from services import servers
    from services.workers import workers as running

    project, size = _project(folder, int(JUDGED_SPANS_A_DAY * scale))
    walls, ideals = [], []
    with ExitStack() as held:
        services = {"S3": servers.seaweedfs, "REDIS": servers.redis, "POSTGRES": servers.postgres}
        os.environ["AWS_ENDPOINT_URL"], broker, database = (
            held.enter_context(nullcontext(url) if (url := os.environ.get(f"EVAL_{name}_URL")) else start())
            for name, start in services.items()
        )
        aws.client("s3").create_bucket(Bucket=(bucket := uuid.uuid4().hex))
        judge = held.enter_context(started(LATENCY))
        for count in (1, 2):
            config = _configure(
                project,
                lake=f"s3://{bucket}/{count}",
                cluster={"broker": broker, "database": database},
                judge={"model": "openai:stand-in", "base_url": judge, "concurrency": IN_FLIGHT},
                evaluators=[{"type": "helpfulness", "turns": "last"}],
            )
            with running(project, count):
                before = seen_by(judge).get("calls", 0)
                walls.append(_backfill(config, _days(N_DAYS)))
                ideals.append((seen_by(judge)["calls"] - before) * LATENCY / IN_FLIGHT / count)
    gain = walls[0] / walls[1]
    work = f"`backfill` of {size['sessions']:,} sessions, a judge of {LATENCY} s, {IN_FLIGHT} in flight for each worker"
    cells = [(f"{wall:.0f} s", f"{ideal:.0f} s") for wall, ideal in zip(walls, ideals, strict=True)]
    table(
        (work, "Wall", "The judge's least", "Times as fast", "Goal"),
        [("One worker", *cells[0], "", ""), ("Two", *cells[1], f"{gain:.2f}", at_least(gain, 1.8))],
    )


def year(folder: Path, scale: float) -> None:
    (folder / "traces").mkdir()
    config = _configure(folder)
    _backfill(config, _days(365))
    rows = [(plural(count, "day"), f"{_backfill(config, _days(count)):.1f} s") for count in (1, 30, 365)]
    table(("`backfill` of empty days with nothing to do, start-up aside", "Wall"), rows)


def main() -> None:
    parts = {"processes": processes, "workers": workers, "year": year}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1, help="of the spans a day")
    options = parser.parse_args()
    os.environ.update(OFFLINE)
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary), options.scale)


if __name__ == "__main__":
    main()
