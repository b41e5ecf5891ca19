"""Fetching from Langfuse and CloudWatch, to stored spans: a large day, and many small ones. The server is a stand-in.

python -m benchmarks.sources [SPANS] [DAYS]
"""

import os
import subprocess
import sys
import tempfile
from datetime import date, timedelta

from benchmarks.measure import at_most, measure, run, table

LAST_DAY, SMALL_DAY, DELAY = date(2026, 12, 1), 200, 0.1


def fetch(kind: str, url: str, n_days: str, spans_a_day: str) -> None:

    import pandas  # noqa: F401 - Arrow imports it on first use, and imports are not timed

    from eval_pipeline.config import Config
    from eval_pipeline.pipeline import Pipeline

    os.environ["AWS_ENDPOINT_URL"] = url
    source = {
        "Langfuse": {"type": "langfuse", "url": url, "public_key": "public", "secret_key": "secret"},
        "CloudWatch": {"type": "cloudwatch", "log_group": "agent", "spans_group": None},
    }[kind]
    days = [LAST_DAY - timedelta(days=back) for back in reversed(range(int(n_days)))]
    with tempfile.TemporaryDirectory() as lake:
        pipeline = Pipeline(Config(lake=lake, sources={"prod": source}))
        pipeline.sources()["prod"].backend  # noqa: B018 - imports its client

        def work() -> None:
            counts = pipeline.fetch(days, new_only=True).counts(days)  # these days, without those around them
            assert counts["spans_stored"] == len(days) * int(spans_a_day), counts

        measure(work)


def timed(kind: str, n_days: int, spans_a_day: int, delay: float) -> dict[str, float]:
    print(f"{kind}: {n_days} days of {spans_a_day:,} spans", file=sys.stderr)
    command = [sys.executable, "-m", "benchmarks.source_server", str(spans_a_day), str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            return run(__spec__.name, "fetch", kind, server.stdout.readline().strip(), n_days, spans_a_day)
        finally:
            server.kill()


def main(n_spans: int = 50_000, n_days: int = 365) -> None:
    def cells(figures: dict[str, float]) -> list[str]:
        return [f"{figures['wall']:.1f} s", f"{figures['cpu']:.1f} s", f"{figures['megabytes']:,.0f} MB"]

    table(
        [f"One day of {n_spans:,} spans, {DELAY * 1000:.0f} ms a request", "Wall", "CPU", "Peak memory"],
        [[kind, *cells(timed(kind, 1, n_spans, DELAY))] for kind in ("Langfuse", "CloudWatch")],
    )
    few, many = (timed("Langfuse", each, SMALL_DAY, 0) for each in (n_days // 10, n_days))
    growth = (many["cpu"] / n_days) / (few["cpu"] / (n_days // 10))
    table(
        [f"Days of {SMALL_DAY} spans from Langfuse", "Wall", "CPU", "Peak memory", "CPU a day, as a multiple", "Goal"],
        [[n_days // 10, *cells(few), 1, ""], [n_days, *cells(many), f"{growth:.2f}", at_most(growth, 1.1)]],
    )


if __name__ == "__main__":
    fetch(*sys.argv[2:]) if sys.argv[1:2] == ["fetch"] else main(*map(int, sys.argv[1:]))
