"""Failures diagnosed in code and clustered. The peer has no clusters, so the target is a time: 10,000 in a minute.

python -m benchmarks.clusters [--failures 10000] [--embeddings Xenova/all-MiniLM-L6-v2]

The lake is synthetic, with as many sessions that pass as fail. It is the slow case: every failure is of one evaluator,
so only its reason tells the six problems apart, and nearly every reason is worded differently. Purity is the share of
failures that are in a cluster whose commonest problem is theirs.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa

from benchmarks.measure import at_most, measure, run, table
from eval_pipeline.config import load_config
from eval_pipeline.diagnosis.clusters import cluster
from eval_pipeline.diagnosis.scope import Scope
from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import replace, schema
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES, SESSIONS, TOOL_CALLS, TRANSCRIPTS
from eval_pipeline.traces.session import AgentRun, Session, ToolCall, Turn, encode_session

DAYS = [date(2025, 1, 1) + timedelta(days=number) for number in range(14)]
# A reason takes one choice from each part.
PROBLEMS = [
    "promised|announced|confirmed / a refund|a reimbursement|money back / that was never issued|with no payment made",
    "gave|quoted|stated / a delivery date|an arrival day|a shipping time / that the carrier denies|that is too early",
    "replied|answered|wrote / in English|in the wrong language / to a Spanish message|though French was spoken",
    "could not reset|failed to recover|would not unlock / the password|the login / of the account|despite verification",
    "offered|applied|invented / a discount code|a coupon|a voucher / that has expired|that is no longer valid",
    "refused to transfer|would not escalate|never handed over / to a human|to a supervisor|to staff / when asked",
]


def reasons(count: int, rng: random.Random) -> list[tuple[str, int]]:
    """Each with the number of its problem."""
    made = []
    for problem in rng.choices(range(len(PROBLEMS)), [8, 5, 4, 3, 2, 1], k=count):
        name = "".join(rng.choices("abcdefghiklmnoprstu", k=6)).title()
        words = " ".join(rng.choice(part.split("|")) for part in PROBLEMS[problem].split(" / "))
        made.append((f"The agent {words}, for {name}'s order {rng.randrange(10**6)}.", problem))
    return made


def purity(placed: list[tuple[object, int]]) -> float:
    """From each failure's cluster and problem. One in no cluster counts against it."""
    commonest: dict[object, int] = {}
    for (home, _), count in Counter(placed).items():
        commonest[home] = max(commonest.get(home, 0), count)
    return sum(count for home, count in commonest.items() if home is not None) / len(placed)


def build(folder: Path, n_failures: int) -> None:
    rng, store = random.Random(0), Store(folder / "lake")
    labelled = [*reasons(n_failures, rng), *[("Fine.", -1)] * n_failures]
    for place, day in enumerate(DAYS):
        rows, start = [], datetime.combine(day, time(), UTC)
        for number, (reason, problem) in list(enumerate(labelled))[place :: len(DAYS)]:
            name, span_id = f"tool_{rng.randrange(8)}", f"{rng.getrandbits(63) | 2**63:x}"
            call = ToolCall(name=name, start_time=start, arguments={"order": number}, result="x" * 1000)
            turn = Turn(trace_id=span_id * 2, start_time=start, input="Help", output="Sorry", tool_calls=[call])
            turn.agents = [AgentRun(span_id=span_id, system_prompt="Be helpful. " * 100)]
            session = Session(session_id=f"{problem}:{number}", start_time=start, turns=[turn])
            rows.append(
                {"session_id": session.session_id, "session": encode_session(session), "session_digest": number}
                | {"start_time": start, "name": name, "evaluator": "honest", "passed": problem < 0, "reason": reason}
            )
        for kind in (SESSIONS, TOOL_CALLS, TRANSCRIPTS, SCORES):
            replace(store, kind, kind.path(day), [pa.Table.from_pylist(rows, schema(kind))])


def work(path: str) -> None:
    config = load_config(path)
    measure(lambda: cluster(config, Scope(DAYS)))


def stored_purity(lake: Lake) -> float:
    rows = lake.rows("select name, session_id from cluster_sessions")
    return purity(
        [(None if row["name"].endswith("various") else row["name"], int(row["session_id"][0])) for row in rows]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failures", type=int, default=10_000)
    parser.add_argument("--embeddings", help="Also with this model, which is downloaded unless it is a folder.")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.work)
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder), options.failures)
        rows, rounds = [], [("Diagnosed, and clustered by words", None), ("Again, unchanged", None)]
        for name, model in rounds + [("Clustered by embeddings", options.embeddings)] * bool(options.embeddings):
            (config := Path(folder, "evals.yaml")).write_text(json.dumps({"diagnosis": {"embeddings": model}}))
            wall, pure = run("benchmarks.clusters", "--work", config)["wall"], stored_purity(Lake(Path(folder, "lake")))
            rows.append((name, f"{pure:.0%}", f"{wall:.2f} s", at_most(wall, 60, "{:g} s")))
        table((f"{options.failures:,} failures", "Purity", "Wall", "Goal"), rows)


if __name__ == "__main__":
    main()
