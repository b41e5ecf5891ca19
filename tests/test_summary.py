import random

import pyarrow as pa
import pytest

from eval_pipeline.lake.query import connect
from eval_pipeline.lake.summary import summarise


def summary(rows):
    """Rows are (group, session, score or status)."""
    table = pa.table(
        {
            "evaluator": [row[0] for row in rows],
            "session_id": [row[1] for row in rows],
            "status": [row[2] if isinstance(row[2], str) else "scored" for row in rows],
            "score": pa.array([None if isinstance(row[2], str) else row[2] for row in rows], pa.float64()),
            "passed": pa.array([None if isinstance(row[2], str) else row[2] >= 0.5 for row in rows], pa.bool_()),
        }
    )
    with connect() as connection:
        return connection.register("scores", table).sql(summarise("scores", ["evaluator"])).to_arrow_table().to_pylist()


def test_counts_and_the_wilson_interval():
    values = [1] * 8 + [0] * 2 + ["error", "unknown", "not_applicable", "skipped"]
    (row,) = summary([("e", number, value) for number, value in enumerate(values)])
    assert row == pytest.approx(
        {"evaluator": "e", "n": 14, "n_scored": 10, "n_not_applicable": 1, "n_errors": 1, "coverage": 10 / 13}
        | {"mean": 0.8, "pass_rate": 0.8, "ci_low": 0.490162, "ci_high": 0.943318}
        | {"n_sessions": 10, "n_effective": 10, "variance": 0.16},
        abs=1e-6,
    )


def test_nothing_scored_has_no_mean():
    (row,) = summary([("e", 1, "error")])
    assert [row[name] for name in ("mean", "pass_rate", "ci_low", "ci_high", "coverage")] == [None] * 4 + [0]


def test_the_interval_holds_when_a_sessions_turns_agree():
    rng = random.Random(1)
    rows = [
        (day, session, good)
        for day in range(600)
        for session in range(40)
        for good in [float(rng.random() < 0.8)] * rng.randint(1, 9)
    ]
    covered = [row["ci_low"] <= 0.8 <= row["ci_high"] for row in summary(rows)]
    assert 0.93 <= sum(covered) / len(covered) <= 0.98
