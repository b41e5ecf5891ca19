"""Two versions of an agent, compared on their production scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from eval_pipeline.analysis.compare import Change, change
from eval_pipeline.analysis.estimates import Floats, holm, unpaired
from eval_pipeline.analysis.gate_settings import GateSettings
from eval_pipeline.analysis.rules import Rule, Ruling, Verdict, percent, points
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import run_query
from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.settings import validate
from eval_pipeline.times import Day, day_bounds

MIN_SESSIONS = 30

_DAYS = """
select agent_version, list(distinct day) as days from sessions
where run is null and agent_version is not null and ($source is null or source = $source)
group by agent_version
"""
_CHOSEN = """
chosen as (
    select session_id, agent_version, user_id, duration_ms, cost_usd from sessions
    where run is null and agent_version in ($a, $b) and ($source is null or source = $source)
      and list_contains($days, day))
"""
_ARMS = f"""
with {_CHOSEN}
select agent_version, count(*) as n_sessions, median(duration_ms) as median_duration_ms, avg(cost_usd) as mean_cost_usd
from chosen group by agent_version order by agent_version = $b
"""
# A session counts once, however many turns it has.
_SCORES = f"""
with {_CHOSEN}, by_session as (
    select evaluator, evaluator_version, session_id, max(day) as day, count(*) as n, count(score) as n_scored,
           sum(score) as total
    from scores where run is null and status <> 'not_applicable'
    group by all)
select evaluator, evaluator_version, max(day) as day, agent_version = $b as candidate,
       list(n::double) as n, list(n_scored::double) as n_scored, list(coalesce(total, 0)) as total,
       list(hash(coalesce(user_id, session_id))) as users
from by_session join chosen using (session_id) group by evaluator, evaluator_version, candidate
"""


@dataclass(frozen=True)
class Split(Ruling):
    """An A/B test. There is one rule for each evaluator, and one change for each that scored both versions."""

    baseline: str
    candidate: str
    days: list[date]
    arms: list[dict[str, Any]]
    changes: list[Change]
    notes: list[str]

    @property
    def reason(self) -> str:
        return "No evaluator dropped significantly." if self else super().reason

    def rows(self) -> list[dict[str, Any]]:
        changes = {each.measure: each._asdict() for each in self.changes}
        columns = Change._fields[2:-1]
        return [
            {"evaluator": rule.rule}
            | {column: changes.get(rule.rule, {}).get(column) for column in columns}
            | {"coverage": rule.coverage, "verdict": rule.verdict, "reason": rule.reason}
            for rule in self.rules
        ]

    def record(self) -> dict[str, Any]:
        names = ("baseline", "candidate", "verdict", "reason", "days", "arms", "notes")
        return {name: getattr(self, name) for name in names} | {"evaluators": self.rows()}


def compare_versions(
    lake: Lake,
    baseline: str,
    candidate: str,
    *,
    first: Day = None,
    last: Day = None,
    source: str | None = None,
    evaluators: Sequence[str] = (),
    max_drop: float | str | None = None,
    min_sessions: int = MIN_SESSIONS,
) -> Split:
    """With no days given, those on which both versions ran are used, so that a change in the traffic hits both."""
    if baseline == candidate:
        raise InputError("Give two different agent versions.")
    limit = validate(GateSettings, {"max_drop": max_drop}).max_drop
    ran = {
        row["agent_version"]: set(row["days"]) for row in lake.rows(_DAYS, {"source": source}, day_bounds(first, last))
    }
    for version in (baseline, candidate):
        if version not in ran:
            where = " in these days and sources" if first or last or source else ""
            raise InputError(f"No production session{where} has the agent version '{version}'. {suggest(version, ran)}")
    together, either = ran[baseline] & ran[candidate], ran[baseline] | ran[candidate]
    days = sorted(either if first or last or not together else together)
    notes = []
    if len(days) > len(together):
        notes.append(
            "The versions did not run side by side on all these days: a change in the traffic may be the cause."
        )

    chosen = {"a": baseline, "b": candidate, "source": source, "days": days}
    bounds = days[0], days[-1]
    groups: dict[str, dict[str, dict[bool, _Arm]]] = {}
    found = run_query(lake.store, _SCORES, lambda result: result.to_arrow_table(), chosen, days=bounds).sort_by("day")
    for at, row in enumerate(found.select(["evaluator", "evaluator_version", "candidate"]).to_pylist()):
        arm = _Arm(*(found[name][at].values.to_numpy() for name in ("n", "n_scored", "total", "users")))
        groups.setdefault(row["evaluator"], {}).setdefault(row["evaluator_version"], {})[row["candidate"]] = arm
    if absent := [name for name in evaluators if name not in groups]:
        raise InputError(f"These sessions have no scores of '{absent[0]}'. {suggest(absent[0], groups)}")
    pairs = {}
    for name in evaluators or sorted(groups):
        versions = groups[name]
        both = [arms for arms in versions.values() if len(arms) == 2]
        pairs[name] = (both[-1][False], both[-1][True]) if both else None
        if both and len(versions) > 1:
            notes.append(f"{name} changed during these days. Only its latest version that scored both counts.")

    changes = _changes(pairs, at_worst=False)
    # Unscored rows count as 0 for both versions here: with enough traffic, any errors would otherwise look like a drop.
    worst = _changes(pairs, at_worst=True)
    rules = [_rule(name, pairs[name], changes.get(name), worst.get(name), limit, min_sessions) for name in pairs]
    rules = rules or [Rule("scores", "inconclusive", "these sessions have none.")]
    return Split(rules, baseline, candidate, days, lake.rows(_ARMS, chosen, bounds), list(changes.values()), notes)


@dataclass(frozen=True)
class _Arm:
    """One entry for each session."""

    n: Floats
    n_scored: Floats
    total: Floats
    users: Any

    def sample(self, unscored_fail: bool) -> tuple[Floats, Any]:
        """The sessions' mean scores, and a number for each one's user."""
        n = self.n if unscored_fail else self.n_scored
        return self.total[n > 0] / n[n > 0], np.unique(self.users[n > 0], return_inverse=True)[1]


def _changes(pairs: dict[str, tuple[_Arm, _Arm] | None], at_worst: bool) -> dict[str, Change]:
    found = {}
    for name, pair in pairs.items():
        if pair:
            (before, old_users), (after, new_users) = (arm.sample(at_worst) for arm in pair)
            if len(before) and len(after):
                found[name] = before, after, unpaired(before, after, (old_users, new_users))
    adjusted = holm([difference.p for _, _, difference in found.values()])
    return {name: change(name, *each, p) for (name, each), p in zip(found.items(), adjusted, strict=True)}


def _coverage(arm: _Arm) -> float:
    return float(arm.n_scored.sum() / arm.n.sum())


def _rule(
    name: str,
    pair: tuple[_Arm, _Arm] | None,
    seen: Change | None,
    worst: Change | None,
    max_drop: float | None,
    min_sessions: int,
) -> Rule:
    if pair is None or seen is None or worst is None:
        return Rule(
            name, "inconclusive", "no version of this evaluator has scored both. Run `backfill` for these days."
        )
    coverage, fewest = min(map(_coverage, pair)), min(int((arm.n_scored > 0).sum()) for arm in pair)
    verdict: Verdict = "inconclusive"
    if fewest < min_sessions:
        reason = f"one version has {fewest:,} scored sessions, and {min_sessions:,} are needed."
    elif seen.change == "regression":
        verdict, reason = "fail", f"it dropped {points(-seen.difference)} (p = {seen.p_adjusted:.2g})."
    elif coverage < MIN_COVERAGE:
        reason = f"{percent(coverage, MIN_COVERAGE)} of one version's rows are scored, under {percent(MIN_COVERAGE)}."
    elif worst.change == "regression":
        reason = "the candidate's unscored sessions could hide a drop."
    elif max_drop is not None and worst.ci_low < -max_drop:
        reason = f"a drop of {points(-worst.ci_low)} is not ruled out, and the limit is {points(max_drop)}."
    else:
        verdict, reason = "pass", "it rose." if seen.change == "improvement" else "no significant drop."
    return Rule(name, verdict, reason, seen.difference, None, seen.ci_low, seen.ci_high, fewest, coverage)
