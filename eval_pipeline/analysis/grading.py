"""From a trial's scores to whether it passed."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from eval_pipeline.analysis.gate_settings import PassRule
from eval_pipeline.evaluators.score import Status
from eval_pipeline.lake.summary import TOLERANCE

ScoreRow = tuple[str, str, float | None, bool | None]  # evaluator, status, score, passed
_UNSCORED: tuple[Status, ...] = ("error", "skipped", "unknown")


class Grade(NamedTuple):
    """`score` and `passed` are None unless the status is "scored"."""

    status: Status
    score: float | None = None
    passed: bool | None = None


def grade_trial(
    rows: Iterable[ScoreRow], rule: PassRule, evaluators: Collection[str], agent_failed: bool = False
) -> Grade:
    """A trial is scored only if no missing score could change whether it passed.

    `evaluators` are the suite's: rows of others are ignored, and one with no row counts as an error.
    """
    if agent_failed:
        return Grade("scored", 0.0, False)
    applicable: dict[str, list[ScoreRow]] = {}
    absent = set(evaluators)
    for row in rows:
        absent.discard(row[0])
        if row[1] != "not_applicable" and row[0] in evaluators:
            applicable.setdefault(row[0], []).append(row)
    applicable |= {name: [(name, "error", None, None)] for name in absent}

    required = rule.required if rule.required is not None else evaluators if rule.threshold is None else ()
    outcomes = [row[3] for name in required for row in applicable.get(name, ())]
    score, lowest, highest = _weighted(applicable, rule)
    if rule.threshold is not None and any(rule.weights.get(name, 1) for name in applicable):
        bar = rule.threshold - TOLERANCE
        outcomes.append(None if score is None else True if lowest >= bar else False if highest < bar else None)
    if not outcomes:
        return Grade("not_applicable")
    if False in outcomes or None not in outcomes:
        passed = False not in outcomes
        return Grade("scored", float(passed) if score is None else score, passed)
    statuses = {row[1] for found in applicable.values() for row in found}
    return Grade(next(status for status in _UNSCORED if status in statuses))


def _weighted(applicable: dict[str, list[ScoreRow]], rule: PassRule) -> tuple[float | None, float, float]:
    """The weighted mean of the evaluators' means, and what it would be if every missing score were 0, or 1."""
    total = scored_weight = lowest = missing = all_weight = 0.0
    for name, rows in sorted(applicable.items()):
        weight, scores = rule.weights.get(name, 1.0), [row[2] for row in rows if row[2] is not None]
        all_weight += weight
        lowest += weight * sum(scores) / len(rows)
        missing += weight * (1 - len(scores) / len(rows))
        if scores:
            total += weight * sum(scores) / len(scores)
            scored_weight += weight
    if not scored_weight:
        return None, 0.0, 1.0
    return min(total / scored_weight, 1.0), lowest / all_weight, (lowest + missing) / all_weight
