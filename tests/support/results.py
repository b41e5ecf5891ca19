"""Writes runs and scores straight into a lake, for tests of what is made of them."""

import json
from datetime import date

import pyarrow as pa

from eval_pipeline.analysis.gate_settings import PassRule
from eval_pipeline.analysis.grading import grade_trial
from eval_pipeline.cases.case import Case
from eval_pipeline.lake.parquet import Snapshot, replace, schema
from eval_pipeline.lake.run_tables import RUNS, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.tables import SCORES, SESSIONS

DAY = date(2026, 12, 1)
_STATUSES = {"E": "error", "U": "unknown", "-": "not_applicable", "X": "not_applicable"}
_LAYERS = {"tools": "tool_use", "thought": "reasoning", "answer": "output"}


def append(lake, table, day, rows):
    before = Snapshot.of(lake.store, table, table.path(day)).read()
    replace(lake.store, table, table.path(day), [before, pa.Table.from_pylist(rows, schema(table))])


def score_row(mark):
    """A mark is 1, 0, a digit of tenths, E (error), U (unknown) or - (not applicable)."""
    if mark in _STATUSES:
        return {"status": _STATUSES[mark], "score": None, "passed": None}
    score = 1.0 if mark == "1" else int(mark) / 10
    return {"status": "scored", "score": score, "passed": score >= 0.5}


def write_run(lake, run, *, gate=None, kind="regression", version="v1", cases=None, **evaluators):
    """Each evaluator has a word for each case, and a mark for each trial. X is a crash, and ? a trial with no row."""
    marks = {name: words.split() for name, words in evaluators.items()}
    first = next(iter(marks.values()))
    cases = cases or [Case(name=f"case-{at}", input="Hi") for at in range(len(first))]
    trials, scores = [], []
    for at, case in enumerate(cases):
        for trial, mark in enumerate(first[at]):
            if mark == "?":
                continue
            keys = {"session_id": f"{run}-{at}-{trial}", "case_name": case.name, "trial": trial}
            rows = [
                keys
                | {"run": run, "evaluator": name, "evaluator_version": version, "layer": _LAYERS.get(name, "domain")}
                | score_row(words[at][trial])
                for name, words in marks.items()
            ]
            graded = [(row["evaluator"], row["status"], row["score"], row["passed"]) for row in rows]
            grade = grade_trial(graded, PassRule(), marks, mark == "X")
            trials.append(keys | grade._asdict() | {"day": DAY, "ending": "raised" if mark == "X" else "completed"})
            scores += rows
    files = RunFiles(lake.store, run)
    settings = json.dumps({"gate": gate or {}, "passes": {}, "evaluators": list(marks)})
    files.write(RUNS, [{"suite": "suite", "kind": kind, "trials_per_case": len(first[0]), "settings": settings}])
    files.write_cases(cases)
    files.write(TRIALS, trials)
    append(lake, SCORES, DAY, scores)


def write_production(lake, prefix, marks, *, day=DAY, agent="1.0", evaluator="judge", version="v1", users=None):
    """A session for each mark, named by the prefix and its position."""
    ids = [f"{prefix}{at}" for at in range(len(marks))]
    users = users or [None] * len(ids)
    known = {row["session_id"] for row in lake.rows("select session_id from sessions")}
    sessions = [
        {"session_id": each, "agent_version": agent, "user_id": user} for each, user in zip(ids, users, strict=True)
    ]
    append(lake, SESSIONS, day, [row for row in sessions if row["session_id"] not in known])
    about = {"evaluator": evaluator, "evaluator_version": version, "agent_version": agent, "reason": "As scripted."}
    append(
        lake,
        SCORES,
        day,
        [about | {"session_id": each} | score_row(mark) for each, mark in zip(ids, marks, strict=True)],
    )
