"""What a run's trials came to, read once from the lake for gates, comparisons and reports."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eval_pipeline.analysis.estimates import Estimate, Floats, columns_of, estimate, pass_hat_k
from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import Snapshot, among, schema
from eval_pipeline.lake.run_tables import CASES, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.simulation_tables import FAULT_DROPS
from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.lake.tables import SCORES

IMPORTED = "imported"  # the `kind` of a run that another harness made
SATURATED_AT = 0.95
Mask = NDArray[np.bool_]

# Lists with an entry for each trial. It has failed once any row fails, and passed only once all are scored.
_SCORES = """
select evaluator, max(layer) as layer, max(version) as version, list(place) as places, list(applies) as applies,
       list(passed) as passed, list(score) as score
from (
    select place, evaluator, max(layer) as layer, max(evaluator_version) as version,
           bool_or(status <> 'not_applicable') as applies,
           bool_or(status not in ('scored', 'not_applicable')) as partial,
           case when bool_or(not passed) then 0 when not partial then 1 else 'nan'::double end as passed,
           coalesce(if(partial, null, favg(score)), 'nan'::double) as score
    from scores join trials using (session_id) group by place, evaluator
) group by evaluator
"""
_WHY_UNSCORED = """
select mode(evaluator || ': ' || reason order by evaluator, reason) as why
from scores where run = ? and status not in ('scored', 'not_applicable')
"""


@dataclass(frozen=True)
class Measure:
    """One entry for each planned trial, in order of case and trial. NaN stands for a trial with no score."""

    case: NDArray[np.int64]
    applies: Mask
    values: Floats
    family: NDArray[np.int64]  # one entry for each case

    @cached_property
    def scored(self) -> Mask:
        return self.applies & ~np.isnan(self.values)

    @property
    def coverage(self) -> float | None:
        return float(self.scored.sum() / self.applies.sum()) if self.applies.any() else None

    def only(self, trials: Mask) -> "Measure":
        return Measure(self.case, self.applies & trials, self.values, self.family)

    def assuming(self, value: float) -> "Measure":
        """As if every trial with no score had this one."""
        return Measure(self.case, self.applies, np.nan_to_num(self.values, nan=value), self.family)

    def by_case(self) -> tuple[Floats, Floats]:
        """For every case, how many trials are scored, and the sum of their values."""
        n, total = (np.bincount(self.case, each) for each in (self.scored, np.where(self.scored, self.values, 0)))
        return n.astype(float), total.astype(float)

    def case_means(self) -> Floats:
        """Of the cases that have a score."""
        n, total = self.by_case()
        return total[n > 0] / n[n > 0]

    def families(self, k: int = 1) -> NDArray[np.int64]:
        """Of the cases that have at least k scores."""
        return self.family[self.by_case()[0] >= k]

    def estimate(self, k: int | None = None) -> Estimate:
        """The mean over cases, or with `k` their pass^k."""
        return estimate(self.case_means() if k is None else pass_hat_k(*self.by_case(), k), self.families(k or 1))


class Evaluated(NamedTuple):
    layer: str
    version: str | None
    passed: Measure
    score: Measure


class CaseResult(NamedTuple):
    """`flag` is never_passes, flaky, failed (its only trial), unscored, or None. `session_id` is of a failed trial."""

    case_name: str
    category: str | None
    n_scored: int
    n_passed: int
    n_unscored: int
    flag: str | None
    failed_on: str | None
    session_id: str | None


class RunResults:
    def __init__(self, lake: Lake, run: str) -> None:
        files = RunFiles(lake.store, run)
        self.lake, self.run, self.record = lake, run, files.record()
        self.settings: dict[str, Any] = msgspec.json.decode(self.record["settings"] or "{}")
        self.case_rows = files.read(CASES)
        self.case_names: list[str] = [row["case_name"] for row in self.case_rows]

        by_case: dict[str, list[dict[str, Any]]] = {name: [] for name in self.case_names}
        for trial in sorted(files.read(TRIALS), key=lambda row: row["trial"]):
            by_case.get(trial["case_name"], []).append(trial)
        # A planned trial with no row, as after a crash, is there all the same, without a score.
        planned = self.record["trials_per_case"] or 1
        absent = dict.fromkeys(TRIALS.columns)
        padded = [[*trials, *[absent] * (planned - len(trials))] for trials in by_case.values()]
        self.trials_per_case = min(map(len, padded), default=planned)
        self._trials = [trial for trials in padded for trial in trials]
        self.n_not_started = sum(trial is absent for trial in self._trials)
        self._days = sorted({trial["day"] for trial in self._trials} - {None})
        self._case = np.repeat(np.arange(len(padded)), [len(trials) for trials in padded]).astype(np.int64)
        self._definitions = [msgspec.json.decode(row["definition"]) for row in self.case_rows]
        families = list(map(_family_of, self.case_names, self._definitions))
        numbers = {name: number for number, name in enumerate(dict.fromkeys(families))}
        self.passed = Measure(
            self._case,
            np.array([trial["status"] != "not_applicable" for trial in self._trials], bool),
            np.array([trial["passed"] if trial["status"] == "scored" else None for trial in self._trials], float),
            np.array([numbers[name] for name in families], np.int64),
        )

    @cached_property
    def evaluators(self) -> dict[str, Evaluated]:
        trials = pa.table({"session_id": pa.array(self.session_ids, pa.string()), "place": np.arange(len(self._case))})
        columns = columns_of(_SCORES, scores=self._score_rows(), trials=trials)
        rows = {name: row for name, *row in zip(*columns.values(), strict=True)}
        crashed = np.array([trial["ending"] in ("raised", "timed_out") for trial in self._trials], bool)
        found = {}
        for name in self.settings.get("evaluators", []):
            layer, version, at, applied, passed, score = rows.get(name, (None, None, [], [], [], []))
            graded, applies = np.zeros((2, len(crashed)), bool)
            graded[at], applies[at] = True, applied
            applies = self._would_apply(graded & ~crashed, applies)
            values = np.full((2, len(crashed)), np.nan)
            values[:, at] = passed, score
            values[:, crashed] = 0
            measures = (Measure(self._case, applies, row, self.passed.family) for row in values)
            found[name] = Evaluated(layer or "domain", version or None, *measures)
        return found

    def _score_rows(self) -> pa.Table:
        columns = ["run", "session_id", "evaluator", "layer", "evaluator_version", "status", "passed", "score"]
        parts = [schema(SCORES).empty_table().select(columns)]
        for day in self._days:
            groups = Snapshot.of(self.lake.store, SCORES, SCORES.path(day)).groups(columns)
            parts += [rows.filter(among(rows["run"], [self.run])) for rows in groups]
        return pa.concat_tables(parts)

    def _would_apply(self, graded: Mask, applies: Mask) -> Mask:
        """A trial that crashed or never ran counts for an evaluator, unless other trials show that it would not."""
        n_graded, n_applied = np.bincount(self._case, graded), np.bincount(self._case, graded & applies)
        by_default = n_applied.any() or not n_graded.any()
        return np.where(graded, applies, np.where(n_graded > 0, n_applied > 0, by_default)[self._case])

    @property
    def session_ids(self) -> list[str | None]:
        """In the order of a Measure."""
        return [trial["session_id"] for trial in self._trials]

    @cached_property
    def fault_drops(self) -> list[dict[str, Any]]:
        return RunFiles(self.lake.store, self.run).read(FAULT_DROPS)

    def layer(self, name: str) -> Measure:
        """A trial passes a layer when it passes all of the layer's evaluators that apply to it."""
        applies, failed, missing = np.zeros((3, len(self._case)), bool)
        for measure in (each.passed for each in self.evaluators.values() if each.layer == name):
            applies |= measure.applies
            failed |= measure.scored & (measure.values == 0)
            missing |= measure.applies & ~measure.scored
        return Measure(self._case, applies, np.where(failed, 0, np.where(missing, np.nan, 1)), self.passed.family)

    def category(self, name: str) -> Measure:
        return self.passed.only(np.array([row["category"] == name for row in self.case_rows], bool)[self._case])

    @cached_property
    def pass_k(self) -> list[dict[str, Any]]:
        return self.lake.rows("select * exclude (run) from pass_k where run = ? order by k", [self.run])

    @cached_property
    def cases(self) -> list[CaseResult]:
        n_scored, n_passed = (each.astype(int).tolist() for each in self.passed.by_case())
        n_planned = np.bincount(self._case, self.passed.applies).astype(int).tolist()
        first_failure = {self._case[at]: at for at in np.flatnonzero(self.passed.values == 0)[::-1]}
        return [
            CaseResult(
                row["case_name"],
                row["category"],
                n,
                passes,
                planned - n,
                _flag(n, passes, planned),
                *(self._failure(first_failure[case]) if case in first_failure else (None, None)),
            )
            for case, (row, n, passes, planned) in enumerate(
                zip(self.case_rows, n_scored, n_passed, n_planned, strict=True)
            )
        ]

    def _failure(self, at: int) -> tuple[str | None, str | None]:
        trial = self._trials[at]
        if trial["ending"] in ("raised", "timed_out"):
            return f"the agent {trial['ending'].replace('_', ' ')}", trial["session_id"]
        failed = [name for name, each in self.evaluators.items() if each.passed.values[at] == 0]
        return ", ".join(failed) or None, trial["session_id"]

    @property
    def n_unchecked(self) -> int:
        """Trials that no evaluator applied to. One whose fault never fired is set aside for that reason, not this."""
        without_faults = ["baseline_case" not in each for each in self._definitions]
        return int((~self.passed.applies & np.array(without_faults, bool)[self._case]).sum())

    @property
    def saturated(self) -> bool:
        """Whether a capability suite is passed so often that it no longer shows progress."""
        covered = (self.passed.coverage or 0) >= MIN_COVERAGE
        return self.record["kind"] == "capability" and covered and self.passed.case_means().mean() >= SATURATED_AT

    @property
    def commonest_error(self) -> str | None:
        errors = [trial["error"] for trial in self._trials if trial["status"] != "scored" and trial["error"]]
        if errors or not any(trial["day"] and trial["passed"] is None for trial in self._trials):
            return max(sorted(set(errors[:1000])), key=errors[:1000].count, default=None)
        found: str | None = self.lake.rows(_WHY_UNSCORED, [self.run], (self._days[0], self._days[-1]))[0]["why"]
        return found


def _family_of(name: str, case: dict[str, Any]) -> str:
    """The attacks on one goal go together, as do a case and its faulted copies. The view `pass_k` says so in SQL."""
    return str(case["redteam"]["goal"]["name"] if case.get("redteam") else case.get("baseline_case", name))


def _flag(n_scored: int, n_passed: int, n_planned: int) -> str | None:
    if n_passed == n_scored:
        return "unscored" if n_planned > n_scored else None
    return "flaky" if n_passed else "never_passes" if n_scored > 1 else "failed"
