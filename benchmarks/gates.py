"""Times `import trials`, `gate`, `compare`, `ab` and `calibrate` on made-up scores.

python -m benchmarks.gates [--trials 100000]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import eval_pipeline as ep
from benchmarks import measure
from eval_pipeline.lake.parquet import replace, schema
from eval_pipeline.lake.run_tables import RUNS, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.tables import SCORES, SESSIONS, Table

DAY = date(2026, 12, 1)
EVALUATORS = [f"check_{number}" for number in range(5)]


def timed(title: str, work: Callable[[], object]) -> tuple[str, str]:
    started = time.perf_counter()
    work()
    return title, f"{time.perf_counter() - started:.2f} s"


def store(lake: ep.Lake, table: Table, frame: pd.DataFrame) -> None:
    columns = {
        each.name: pa.array(frame[each.name], each.type) if each.name in frame else pa.nulls(len(frame), each.type)
        for each in schema(table)
    }
    replace(lake.store, table, table.path(DAY), [pa.table(columns)])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=100_000, help="of each run, and sessions of each version")
    n, random = parser.parse_args().trials, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path, file = Path(folder, "lake"), Path(folder, "trials.csv")
        lake, sessions = ep.Lake(path), []
        for name in ("old", "new"):
            pd.DataFrame({"case": np.arange(n) // 5, "reward": random.random(n) < 0.9}).to_csv(file, index=False)
            importing = timed("`import trials`", lambda name=name: ep.import_trials(file, name, lake=path))
            # From here on it stands for a run of our own, with sessions and evaluators.
            files, ids = RunFiles(lake.store, name), [f"{name}-{at}" for at in range(n)]
            files.write(
                TRIALS,
                [row | {"session_id": each, "day": DAY} for row, each in zip(files.read(TRIALS), ids, strict=True)],
            )
            files.write(
                RUNS, [files.record() | {"kind": "regression", "settings": json.dumps({"evaluators": EVALUATORS})}]
            )
            sessions += [
                pd.DataFrame({"session_id": ids, "run": name}),
                pd.DataFrame({"session_id": [f"live-{each}" for each in ids], "agent_version": name}),
            ]
        frame = pd.concat(sessions)
        store(lake, SESSIONS, frame)
        scores = frame.merge(pd.DataFrame({"evaluator": EVALUATORS}), how="cross")
        passed = random.random(len(scores)) < 0.98
        store(
            lake,
            SCORES,
            scores.assign(status="scored", passed=passed, score=passed * 1.0, layer="output", evaluator_version="1"),
        )
        labels = pd.DataFrame(
            {"session_id": [f"live-new-{at}" for at in range(n // 10)], "label": random.random(n // 10) < 0.9}
        )

        works = {
            "`pass_k`": lambda: lake.sql("from pass_k"),
            "`compare`": lambda: ep.compare("old", "new", lake=path),
            "`gate`, with a baseline": lambda: ep.gate(
                "new", "old", layers="default", pass_hat_k=0.5, lake=path
            ).record(),
            "`ab`": lambda: ep.ab("old", "new", lake=path),
            f"`import labels`, {len(labels):,}": lambda: ep.import_labels(labels, evaluator=EVALUATORS[0], lake=path),
            "`calibrate`": lambda: ep.calibrate(lake=path),
        }
        header = (f"{n:,} trials a run, and sessions a version; 5 evaluators", "Wall")
        measure.table(header, [importing, *(timed(*each) for each in works.items())])


if __name__ == "__main__":
    main()
