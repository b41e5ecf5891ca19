"""How far each condition of injected faults lowers a run's results from those of the same cases without faults."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from eval_pipeline.analysis.estimates import paired
from eval_pipeline.analysis.results import Measure, RunResults
from eval_pipeline.cases.faults import TOOL_FAULTS, condition_of
from eval_pipeline.lake import Lake
from eval_pipeline.lake.runs import Row, RunFiles
from eval_pipeline.lake.simulation_tables import FAULTS

PASS_RATE = "pass_rate"


def fault_drops(lake: Lake, run: str) -> Iterator[Row]:
    """The rows of `fault_drops`. Only trials in which a fault fired count, and each case counts once."""
    results, files = RunResults(lake, run), RunFiles(lake.store, run)
    cases, places = files.cases(), {name: at for at, name in enumerate(results.case_names)}
    fired = {row["session_id"] for row in files.read(FAULTS) if row["fired"]} - {None}
    exercised = np.array([session_id in fired for session_id in results.session_ids], bool)
    faulted = np.array([bool(cases[name].faults) for name in results.case_names], bool)[results.passed.case]
    n_trials, n_exercised = Counter(results.passed.case.tolist()), Counter(results.passed.case[exercised].tolist())
    measures = {PASS_RATE: results.passed} | {name: each.score for name, each in results.evaluators.items()}
    means = {name: _means(measure.only(exercised | ~faulted)) for name, measure in measures.items()}

    conditions = defaultdict(list)
    for case in cases.values():
        if case.faults and case.baseline_case in places:
            conditions[condition_of(case.faults)].append(case)
    for condition, members in conditions.items():
        own, plain = [places[case.name] for case in members], [places[str(case.baseline_case)] for case in members]
        tools = (fault.tool or "*" for fault in members[0].faults if fault.type in TOOL_FAULTS)
        about = {
            "condition": condition,
            "tool": " + ".join(dict.fromkeys(tools)) or None,
            "fault": " + ".join(fault.type for fault in members[0].faults),
            "n_trials": sum(n_trials[at] for at in own),
            "n_exercised": sum(n_exercised[at] for at in own),
        }
        for name, by_case in means.items():
            drop = _drop(by_case[plain], by_case[own])
            if drop["n_cases"] or name == PASS_RATE:
                yield about | {"measure": name} | drop


def _means(measure: Measure) -> Any:
    """For every case; NaN for one with no score."""
    n, total = measure.by_case()
    return np.divide(total, n, out=np.full(len(n), np.nan), where=n > 0)


def _drop(baseline: Any, faulted: Any) -> Row:
    scored = ~np.isnan(faulted)
    both = scored & ~np.isnan(baseline)
    if not both.any():  # as for a judge that applies only when something has failed
        return {"n_cases": int(scored.sum()), "faulted": float(faulted[scored].mean()) if scored.any() else None}
    drop = paired(faulted[both], baseline[both])
    means = {"baseline": float(baseline[both].mean()), "faulted": float(faulted[both].mean())}
    return means | {"n_cases": int(both.sum()), "drop": drop.mean, "ci_low": drop.low, "ci_high": drop.high}
