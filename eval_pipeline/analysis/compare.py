"""The paired difference between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from eval_pipeline.analysis.estimates import ALPHA, Difference, Floats, adjusted_together, detectable_drop, paired
from eval_pipeline.analysis.results import IMPORTED, Measure, RunResults
from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.plain_text import some

PASS_RATE = "pass_rate"


class Change(NamedTuple):
    """The trials' pass rate, or an evaluator's mean score, before and after."""

    measure: str
    n: int
    baseline: float
    candidate: float
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    p_adjusted: float
    change: Literal["regression", "improvement", "none"]
    detectable: float | None = None


class CaseChange(NamedTuple):
    """A case's pass rates. `session_id` is of a trial that failed in the run where the case did worse."""

    case_name: str
    baseline: float
    candidate: float
    failed_on: str | None
    session_id: str | None


@dataclass(frozen=True)
class Comparison:
    baseline: str
    candidate: str
    changes: list[Change]  # the pass rate first; empty if no case is scored in both
    broke: list[CaseChange]
    fixed: list[CaseChange]
    rescored: list[str]  # evaluators that only one run has, or that changed in between
    notes: list[str]

    @property
    def regressions(self) -> list[Change]:
        return [each for each in self.changes if each.change == "regression"]

    @property
    def summary(self) -> str:
        if self.regressions:
            return f"Regression in {some([each.measure for each in self.regressions])}."
        better = [each.measure for each in self.changes if each.change == "improvement"]
        found = f"Improvement in {some(better)}." if better else "No significant change."
        if (drop := self.changes[0].detectable) is None:
            return f"{found} With so few cases, no drop could have been detected."
        return f"{found} These cases would detect a drop in the pass rate of {100 * drop:.0f} points or more."

    def record(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline,
            "candidate": self.candidate,
            "regression": bool(self.regressions),
            **{name: [each._asdict() for each in getattr(self, name)] for name in ("changes", "broke", "fixed")},
            "notes": self.notes,
        }


def compare_runs(lake: Lake, baseline: str, candidate: str) -> Comparison:
    comparison = compare(RunResults(lake, baseline), RunResults(lake, candidate))
    if not comparison.changes:
        raise InputError(
            " ".join([f"No case is the same and scored in '{baseline}' and '{candidate}'.", *comparison.notes])
        )
    return comparison


def compare(before: RunResults, after: RunResults, at_worst: bool = False) -> Comparison:
    """`at_worst` takes the baseline's unscored trials as passed, and the candidate's as failed."""
    pairs, notes = _pairs(before, after)
    measures = {PASS_RATE: (before.passed, after.passed)}
    rescored = []
    if IMPORTED not in (before.record["kind"], after.record["kind"]):
        for name in before.evaluators | after.evaluators:
            old, new = before.evaluators.get(name), after.evaluators.get(name)
            if old and new and (old.version == new.version or None in (old.version, new.version)):
                measures[f"evaluator {name}" if name == PASS_RATE else name] = (old.score, new.score)
            else:
                rescored.append(name)
        if before.settings.get("passes", {}) != after.settings.get("passes", {}):
            rescored.append("the `passes` rule")
    if rescored:
        notes.append(f"The runs were not scored alike ({some(rescored)}), so the pass rate may differ for that reason.")

    samples = {}
    for name, (old_measure, new_measure) in measures.items():
        if at_worst:
            old_measure, new_measure = old_measure.assuming(1), new_measure.assuming(0)
        if not np.isnan((sample := _matched(old_measure, new_measure, pairs))[0]).all():
            samples[name] = sample
    if PASS_RATE not in samples:
        return Comparison(before.run, after.run, [], [], [], rescored, notes)
    if before.trials_per_case != after.trials_per_case:
        fewer = min(before.trials_per_case, after.trials_per_case)
        notes.append(f"The runs have different numbers of trials, so only the first {fewer} of each case count here.")
    if n_unscored := int(np.isnan(samples[PASS_RATE][0]).sum()):
        notes.append(f"Left out, as a run has no score for them: {n_unscored:,} of {len(pairs):,} cases.")
    family = after.passed.family[[new for _, new in pairs]]
    pooled = {name: (_by_family(old, family), _by_family(new, family)) for name, (old, new) in samples.items()}
    changes = [each._replace(n=int((~np.isnan(samples[each.measure][0])).sum())) for each in paired_changes(pooled)]
    return Comparison(before.run, after.run, changes, *_moved(before, after, pairs), rescored, notes)


def _by_family(values: Floats, family: Any) -> Floats:
    """One mean for each family, as a case that breaks takes its copies along. NaN for one with no value."""
    n, total = np.bincount(family, ~np.isnan(values)), np.bincount(family, np.nan_to_num(values))
    means: Floats = total / np.where(n > 0, n, np.nan)
    return means


def _pairs(before: RunResults, after: RunResults) -> tuple[list[tuple[int, int]], list[str]]:
    """The positions of the cases that are the same in both runs, and notes on the others."""
    old, new = ({name: at for at, name in enumerate(run.case_names)} for run in (before, after))
    shared = [name for name in new if name in old]
    # Another harness' files hold too little of a case to tell whether it changed.
    comparable = IMPORTED not in (before.record["kind"], after.record["kind"])
    edited = {
        name
        for name in shared
        if comparable and before.case_rows[old[name]]["case_digest"] != after.case_rows[new[name]]["case_digest"]
    }
    left_out = {
        f"only '{before.run}' has them": [name for name in old if name not in new],
        f"only '{after.run}' has them": [name for name in new if name not in old],
        "they were edited in between": sorted(edited),
    }
    notes = [f"Cases left out, as {why}: {some(names)}." for why, names in left_out.items() if names]
    return [(old[name], new[name]) for name in shared if name not in edited], notes


def _matched(before: Measure, after: Measure, pairs: Sequence[tuple[int, int]]) -> tuple[Floats, Floats]:
    """Each case's mean in both runs, over the same number of trials. NaN where either has none.

    With 1 trial against 10, a case that nearly always passes would mostly seem to drop a little, and the test, which
    needs a rise and a drop to be equally likely, would find a regression in an unchanged agent.
    """
    old, new = np.array(pairs, np.int64).reshape(-1, 2).T
    n = np.minimum(before.by_case()[0][old], after.by_case()[0][new]).astype(np.int64)

    def means(measure: Measure, cases: Any) -> Floats:
        sums = np.concatenate([[0], np.cumsum(measure.values[measure.scored])])
        first = np.searchsorted(measure.case[measure.scored], cases)
        found: Floats = np.round((sums[first + n] - sums[first]) / np.where(n > 0, n, np.nan), 9)
        return found

    return means(before, old), means(after, new)


def paired_changes(samples: dict[str, tuple[Floats, Floats]]) -> list[Change]:
    """From each measure's values before and after, for the same cases. NaN leaves a case out of a measure."""
    known = {name: (old[~np.isnan(old)], new[~np.isnan(old)]) for name, (old, new) in samples.items()}
    differences = {name: paired(*sample) for name, sample in known.items()}
    # A lone evaluator moves exactly as the pass rate does, and one that never moved cannot give a false finding.
    # Neither is another chance to be wrong, so neither counts in the correction.
    moves = {name: np.nan_to_num(new - old).round(8) + 0.0 for name, (old, new) in samples.items()}
    tests = {move.tobytes(): name for name, move in moves.items() if move.any()}
    columns = np.array([moves[name] for name in tests.values()], ndmin=2).T
    adjusted = dict(
        zip(tests, adjusted_together(columns, [differences[name].p for name in tests.values()]), strict=True)
    )
    return [
        change(name, old, new, differences[name], adjusted.get(moves[name].tobytes(), 1.0))._replace(
            detectable=detectable_drop(new - old, max(len(tests), 1))
        )
        for name, (old, new) in known.items()
    ]


def change(name: str, before: Floats, after: Floats, difference: Difference, p_adjusted: float) -> Change:
    significant = p_adjusted < ALPHA and difference.mean != 0
    return Change(
        name,
        len(after),
        round(float(before.mean()), 9),
        round(float(after.mean()), 9),
        *difference,
        p_adjusted,
        "none" if not significant else "regression" if difference.mean < 0 else "improvement",
    )


def _moved(
    before: RunResults, after: RunResults, pairs: Sequence[tuple[int, int]]
) -> tuple[list[CaseChange], list[CaseChange]]:
    """The cases that pass less often, and those that pass more often, the greatest change first."""
    moved = []
    for old, new in ((before.cases[first], after.cases[second]) for first, second in pairs):
        if old.n_scored and new.n_scored:
            rates = old.n_passed / old.n_scored, new.n_passed / new.n_scored
            worse = new if rates[1] < rates[0] else old
            moved.append(CaseChange(new.case_name, *rates, worse.failed_on, worse.session_id))
    moved.sort(key=lambda each: -abs(each.candidate - each.baseline))
    return (
        [each for each in moved if each.candidate < each.baseline],
        [each for each in moved if each.candidate > each.baseline],
    )
