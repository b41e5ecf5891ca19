"""The release decision: a run held to the bars of its gate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from eval_pipeline.analysis.compare import Change, Comparison, compare
from eval_pipeline.analysis.gate_settings import DEFAULT_LAYERS, GateSettings, Layers
from eval_pipeline.analysis.results import CaseResult, Measure, RunResults
from eval_pipeline.analysis.rules import Rule, Ruling, Verdict, percent, points
from eval_pipeline.analysis.run_rules import fault_rules, no_breach_rule, shadow_rules
from eval_pipeline.errors import suggest
from eval_pipeline.lake import Lake
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.summary import TOLERANCE
from eval_pipeline.settings import validate

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Decision(Ruling):
    """A gate's verdict on a run, with its rules. It is true only if `verdict` is "pass", and `reason` says why."""

    results: RunResults
    comparison: Comparison | None = None

    @property
    def flagged(self) -> list[CaseResult]:
        order = ("never_passes", "failed", "flaky", "unscored")
        flagged = (case for case in self.results.cases if case.flag)
        return sorted(flagged, key=lambda case: (order.index(str(case.flag)), case.n_passed / max(case.n_scored, 1)))

    @property
    def notes(self) -> list[str]:
        results, notes = self.results, []
        passed_before = {case.case_name for case in self.comparison.broke} if self.comparison else set()
        never = any(case.flag == "never_passes" and case.case_name not in passed_before for case in results.cases)
        if never and not results.fault_drops:  # under a fault, that is the finding
            notes.append("A case that never passes is often a wrong case: read a trial before blaming the agent.")
        if n_idle := int((~results.passed.applies).sum()):
            why = "No fault fired in, or no evaluator applied to," if results.fault_drops else "No evaluator applied to"
            notes.append(f"{why} {n_idle:,} of the trials, which are in no rate.")
        if results.saturated:
            notes.append("This capability suite is saturated. Make it `kind: regression`, and write harder cases.")
        return notes + (self.comparison.notes if self.comparison else [])

    def __repr__(self) -> str:
        return f"<{self.verdict} for run '{self.results.run}'. {self.reason}>"

    def require(self) -> None:
        """Fails a test unless the gate passed."""
        if not self:
            unmet = (f"  {each.verdict}: {each.rule}: {each.reason}" for each in self.rules if each.verdict != "pass")
            raise AssertionError("\n".join([f"The gate of run '{self.results.run}' gave {self.verdict}.", *unmet]))

    def frame(self) -> "pd.DataFrame":
        """The rules."""
        import pandas as pd

        return pd.DataFrame(self.rules, columns=list(Rule._fields))

    def cases(self) -> "pd.DataFrame":
        """How each case did."""
        import pandas as pd

        return pd.DataFrame(self.results.cases, columns=list(CaseResult._fields))

    def record(self) -> dict[str, Any]:
        """Everything, as plain values."""
        return {
            "run": self.results.run,
            "suite": self.results.record["suite"],
            "verdict": self.verdict,
            "decided_by": self.decided_by,
            "reason": self.reason,
            "rules": [rule._asdict() for rule in self.rules],
            "pass_k": self.results.pass_k,
            "fault_drops": self.results.fault_drops,
            "flagged": [case._asdict() for case in self.flagged],
            "saturated": bool(self.results.saturated),
            "comparison": self.comparison and self.comparison.record(),
            "notes": self.notes,
        }


def decide(lake: Lake, run: str, settings: GateSettings | None = None, baseline: str | None = None) -> Decision:
    """With no `settings`, the gate is the one that the run recorded. `baseline` takes the place of the gate's."""
    results = RunResults(lake, run)
    gate = settings or validate(GateSettings, results.settings.get("gate") or {})
    rules, comparison = [_coverage(results, gate), *_bars(results, gate)], None
    if baseline is None and gate.baseline and RunFiles(lake.store, gate.baseline).find() is None:
        rules.append(Rule("baseline", "inconclusive", f"the lake has no run '{gate.baseline}' to compare with."))
    elif (name := baseline or gate.baseline) and name != run:
        before = RunResults(lake, name)
        comparison = compare(before, results)
        rules.append(_no_drop(comparison, compare(before, results, at_worst=True), len(results.case_names), gate))
    if results.fault_drops:
        rules += fault_rules(results)
    if severity := results.settings.get("no_breach"):
        rules.insert(0, no_breach_rule(results, severity))
    if shadow := results.settings.get("shadow"):
        rules = shadow_rules(rules, shadow)
    return Decision(rules, results, comparison)


def _coverage(results: RunResults, gate: GateSettings) -> Rule:
    passed = results.passed
    enough = passed.scored.any() and (passed.coverage or 0) >= gate.min_coverage - TOLERANCE
    reason = f"{passed.scored.sum():,} of {passed.applies.sum():,} trials are scored."
    if not passed.applies.any():
        reason = "no evaluator applied to any trial."
    elif (n_idle := 0 if passed.applies.all() else results.n_unchecked) > passed.applies.sum():
        enough, reason = False, f"no evaluator applied to {n_idle:,} of {len(passed.applies):,} trials."
    elif results.n_not_started:
        reason += f" {results.n_not_started:,} have no result yet: resume with --name {results.run}, and no --limit."
    elif error := results.commonest_error:
        reason += f" The commonest error: {error[:200]}"
    return Rule("coverage", "pass" if enough else "inconclusive", reason, passed.coverage, gate.min_coverage)


def _bars(results: RunResults, gate: GateSettings) -> Iterator[Rule]:
    layers = gate.layers.model_dump(exclude_none=True) if isinstance(gate.layers, Layers) else {}
    pass_rate = gate.pass_rate
    if gate.default_layers:
        layers = {name: bar for name, bar in DEFAULT_LAYERS.items() if results.layer(name).applies.any()}
        if not layers and pass_rate is None:  # imported rewards belong to no layer
            pass_rate = DEFAULT_LAYERS["output"]
    if pass_rate is not None:
        yield _held("pass_rate", results.passed, pass_rate, gate)
    for name, bar in layers.items():
        yield _held(f"layer {name}", results.layer(name), bar, gate)
    for name, bars in gate.evaluators.items():
        if (found := results.evaluators.get(name)) is None:
            reason = f"the run has no such evaluator. {suggest(name, results.evaluators)}"
            yield Rule(f"evaluator {name}", "inconclusive", reason)
            continue
        if bars.pass_rate is not None:
            yield _held(f"evaluator {name}", found.passed, bars.pass_rate, gate)
        if bars.mean is not None:
            yield _held(f"mean of {name}", found.score, bars.mean, gate)
    for name, bar in gate.categories.items():
        if name in (known := {row["category"] for row in results.case_rows} - {None}):
            yield _held(f"category {name}", results.category(name), bar, gate)
        else:
            yield Rule(f"category {name}", "inconclusive", f"no case has this category. {suggest(name, known)}")
    if wanted := gate.pass_hat_k:
        k = wanted.k or results.trials_per_case
        if k > results.trials_per_case:
            yield Rule(f"pass^{k}", "inconclusive", f"it needs {k} trials of each case.", bar=wanted.at_least)
        else:
            yield _held(f"pass^{k}", results.passed, wanted.at_least, gate, k)


def _held(name: str, measure: Measure, bar: float, gate: GateSettings, k: int | None = None) -> Rule:
    """A rule passes only if it would with every unscored trial failed, and fails only if it would with all passed."""
    seen, coverage = measure.estimate(k), measure.coverage
    worst, best = (seen if coverage == 1 else measure.assuming(value).estimate(k) for value in (0, 1))
    n_unscored = int((measure.applies & ~measure.scored).sum())
    verdict: Verdict = "inconclusive"
    if coverage is None or worst.mean is None or worst.low is None or best.mean is None:
        reason = "it applies to no trial."
    elif seen.mean is None:
        reason = "too few trials are scored to tell." if coverage else "no trial is scored."
    elif best.mean < bar - TOLERANCE:
        verdict, reason = "fail", f"{percent(seen.mean, bar)} is under {percent(bar)}."
    elif coverage < gate.min_coverage - TOLERANCE:
        reason = f"{percent(coverage, gate.min_coverage)} of trials are scored, under {percent(gate.min_coverage)}."
    elif worst.mean < bar - TOLERANCE:
        reason = f"unscored trials ({n_unscored:,}) could put it at {percent(worst.mean, bar)}, under {percent(bar)}."
    elif gate.confident and worst.low < bar - TOLERANCE:
        reason = f"its interval reaches down to {percent(worst.low, bar)}, under {percent(bar)}. Add cases."
    else:
        verdict, reason = "pass", f"{percent(seen.mean, bar)} meets {percent(bar)}."
    return Rule(name, verdict, reason, seen.mean, bar, seen.low, seen.high, seen.n, coverage)


def _no_drop(comparison: Comparison, at_worst: Comparison, n_cases: int, gate: GateSettings) -> Rule:
    if not comparison.changes:
        return Rule("baseline", "inconclusive", f"no case is the same and scored in '{comparison.baseline}' too.")
    # A pass rate under other evaluators is another measure, and proves no drop.
    proven = [each for each in comparison.regressions if not comparison.rescored or each is not comparison.changes[0]]
    shown, worst = proven[0] if proven else comparison.changes[0], at_worst.changes[0]
    verdict: Verdict = "inconclusive"
    if proven:
        verdict, reason = "fail", f"{_dropped(shown)} from '{comparison.baseline}' (p = {shown.p_adjusted:.2g})."
    elif comparison.rescored:
        reason = f"'{comparison.baseline}' was scored differently. Score both runs alike."
    elif 2 * shown.n < n_cases:
        reason = f"only {shown.n:,} of {n_cases:,} cases are the same and scored in '{comparison.baseline}' too."
    elif shown.difference < 0 and (shown.detectable is None or shown.ci_high < 0):
        reason = f"{_dropped(shown)}, but too few cases changed to rule out chance. Add cases."
    elif at_worst.regressions or worst.ci_high < 0 or (worst.difference < 0 and worst.detectable is None):
        reason = "the unscored trials of the two runs could hide a drop."
    elif gate.max_drop is not None and worst.ci_low < -gate.max_drop - TOLERANCE:
        reason = f"a drop of {points(-worst.ci_low)} is not ruled out, and `max_drop` is {points(gate.max_drop)}."
    else:
        verdict, reason = "pass", f"no significant drop from '{comparison.baseline}'."
    bar = None if gate.max_drop is None else -gate.max_drop
    return Rule("baseline", verdict, reason, shown.difference, bar, shown.ci_low, shown.ci_high, shown.n)


def _dropped(change: Change) -> str:
    return f"{change.measure} dropped {points(-change.difference)}"
