"""Runs: the list of them, one run with its grid of trials, and a case in two runs."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from eval_pipeline.analysis.compare import PASS_RATE
from eval_pipeline.analysis.estimates import Estimate, estimates
from eval_pipeline.analysis.gate import Decision
from eval_pipeline.analysis.results import CaseResult
from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.attack_tables import ATTACKS
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.suites.redteam.report import attacks, rates
from eval_pipeline.viewer.selection import Selection
from eval_pipeline.viewer.transcript import Transcript, read_transcript

RUNS_A_PAGE, TRIALS_A_PAGE = 25, 1000

_RUNS = """
select run, suite, kind, start_time, end_time, agent_version, n_cases, trials_per_case from runs
order by start_time desc nulls last, run desc
"""
_RATES = """
select run, pass_at_k as mean, pass_at_k_low as low, pass_at_k_high as high from pass_k where k = 1 and run in ({})
"""


class Evaluated(NamedTuple):
    name: str
    layer: str
    passed: Estimate
    score: Estimate
    coverage: float | None


def all_runs(lake: Lake) -> list[Row]:
    """The newest first."""
    return Selection().rows(lake, _RUNS)


def likely_pair(runs: list[Row]) -> tuple[str, str] | None:
    """A baseline and a candidate to offer: the latest two runs of one suite, or else the latest two."""
    latest: dict[str, str] = {}
    for row in runs:
        if latest.setdefault(row["suite"], row["run"]) != row["run"]:
            return row["run"], latest[row["suite"]]
    return (runs[1]["run"], runs[0]["run"]) if runs[1:] else None


def with_rates(lake: Lake, runs: list[Row]) -> list[Row]:
    names = [row["run"] for row in runs]
    rates = {row["run"]: row for row in lake.rows(_RATES.format(", ".join("?" * len(names))), names)} if names else {}
    return [row | {"rate": rates.get(row["run"])} for row in runs]


class RunView:
    def __init__(self, decision: Decision) -> None:
        self.decision, self.results, self.name = decision, decision.results, decision.results.run
        self.lake = self.results.lake

    @cached_property
    def trials(self) -> dict[str, list[Row]]:
        return trials_by_case(self.lake, self.name)

    @cached_property
    def cases(self) -> list[CaseResult]:
        """Those to look at come first."""
        return [*self.decision.flagged, *(case for case in self.results.cases if not case.flag)]

    @cached_property
    def evaluators(self) -> list[Evaluated]:
        found = self.results.evaluators
        measures = [measure for each in found.values() for measure in (each.passed, each.score)]
        means = estimates([each.case_means() for each in measures], [each.families() for each in measures])
        return [
            Evaluated(name, each.layer, means[2 * at], means[2 * at + 1], each.passed.coverage)
            for at, (name, each) in enumerate(found.items())
        ]

    @property
    def drops(self) -> list[Row]:
        """Of each injected fault, the pass rate's row with its evaluators' as `others`. The greatest drop first."""
        every = self.results.fault_drops
        return [
            row | {"others": [each for each in every if each["condition"] == row["condition"] and each is not row]}
            for row in sorted(every, key=lambda row: -(row["drop"] or 0))
            if row["measure"] == PASS_RATE
        ]

    @cached_property
    def attack_rates(self) -> list[Row]:
        return rates(self.lake, self.name) if self.lake.store.files(ATTACKS.folder(self.name)) else []

    @cached_property
    def undefended(self) -> list[Row]:
        """The attacks that breached, and then those that came to nothing."""
        found = (row for row in attacks(self.lake, self.name) if row["outcome"] != "defended")
        return sorted(found, key=lambda row: row["outcome"] != "breached")

    @property
    def curves(self) -> Row:
        rows = self.results.pass_k
        return {"x": [row["k"] for row in rows]} | {name: [row[name] for row in rows] for name in rows[0]}

    @property
    def cases_a_page(self) -> int:
        return max(min(TRIALS_A_PAGE // self.results.trials_per_case, 100), 1)


def trials_by_case(lake: Lake, run: str) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for trial in sorted(RunFiles(lake.store, run).read(TRIALS), key=lambda row: row["trial"]):
        found[trial["case_name"]].append(trial)
    return dict(found)


class Side(NamedTuple):
    run: str
    trials: list[Row]
    shown: Row
    transcript: Transcript | None  # an imported or broken trial has none


def side(lake: Lake, run: str, case: str, trial: int | None, other: str) -> Side:
    """By default, the first trial that did the opposite of most trials in the other run."""
    RunFiles(lake.store, run).record()
    query = "from trials where run in ($run, $other) and case_name = $case order by trial"
    rows = Selection(run=run).rows(lake, query, other=other, case=case)
    trials, others = ([row for row in rows if row["run"] == name] for name in (run, other))
    telling = _pass_rate(trials) > _pass_rate(others)
    wanted = [row for row in trials if trial in (None, row["trial"])]
    if not wanted:
        raise InputError(f"The run '{run}' has no {'trial' if trial is None else f'trial {trial}'} of '{case}'.")
    shown = next((row for row in wanted if row["passed"] is telling), wanted[0])
    return Side(run, trials, shown, transcript_of(lake, shown))


def transcript_of(lake: Lake, trial: Row) -> Transcript | None:
    if not trial["session_id"] or not trial["day"]:
        return None
    try:
        return read_transcript(lake, trial["session_id"], trial["day"])
    except InputError:  # forgotten, or past its retention
        return None


def _pass_rate(trials: list[Row]) -> float:
    return sum(bool(row["passed"]) for row in trials) / max(len(trials), 1)
