"""The requests that a day of observations costs, against the stand-in for Langfuse. It counts, and times nothing.

python -m benchmarks.langfuse [OBSERVATIONS]
"""

import sys
import tempfile
from datetime import date

from benchmarks.measure import table
from eval_pipeline.config import Config
from eval_pipeline.pipeline import Pipeline
from tests.support.stand_in_langfuse import StandInLangfuse
from tests.support.stored_shapes import iso

DAY, MIDNIGHT = date(2026, 12, 1), 1_796_083_200 * 10**9


def requests(n: int, size: int, version: int) -> tuple[int, int]:
    """For the day itself, and for the empty days around it, which a first run also reads."""
    with StandInLangfuse(version) as server, tempfile.TemporaryDirectory() as lake:
        for number in range(n):
            time = iso(MIDNIGHT + number * 86_400 * 10**9 // n, 3)
            ids = {"id": f"o{number}", "traceId": f"t{number // 10}", "sessionId": f"s{number // 30}"}
            server.observations.append(ids | {"type": "SPAN", "startTime": time, "endTime": time, "input": "x" * size})
        fetched = Pipeline(Config(lake=lake, sources={"prod": server.settings()})).fetch([DAY])
        assert fetched.counts([DAY])["spans_stored"] == n
        around = sum(not each.query.get("fromStartTime", str(DAY)).startswith(str(DAY)) for each in server.requests)
        return len(server.requests) - around, around


def main(n: int) -> None:
    rows = []
    for api, version, kilobytes in (("v2", 4, 3), ("v2", 4, 10), ("Legacy", 3, 3)):
        own, around = requests(n, kilobytes * 1000, version)
        rows.append([f"{api}, {kilobytes} KB each", f"{own / n * 1000:.1f}", around])
    table([f"{n:,} observations from Langfuse", "Requests for each 1,000", "Requests for the days around"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
