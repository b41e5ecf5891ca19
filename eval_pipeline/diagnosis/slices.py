"""Which slice of the traffic explains a drop: a version, a source, an agent, a model, a tool or a tag.

A slice explains a drop as far as the drop goes away when the slice is left out, both before and after. So a slice that
was always bad explains nothing, and nor does a large one that fell as all the others did.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from math import inf, sqrt
from statistics import NormalDist
from typing import Any, NamedTuple

from eval_pipeline.diagnosis.suspects import chance_above
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake import Lake
from eval_pipeline.monitors.evidence import BASELINE_DAYS

_CHANCE = 0.05  # of naming any slice, where none fell more than the rest
_LEAST_SESSIONS, _LEAST_SHARE, _MOST_SHOWN = 5, 0.25, 10
# A session counts once, with its mean: its rows rise and fall together. Another version of the evaluator is left out.
_SLICES = """
with own as (from scores where run is null and evaluator = $evaluator and status = 'scored'
                           and ($source::varchar is null or source = $source)),
scored as (select day, session_id, day >= $first as is_after, 1 - avg(score) as loss from own
           where evaluator_version = (select arg_max(evaluator_version, (day, evaluator_version)) from own)
           group by all),
slices as (
    select session_id, 'all' as kind, '' as value from sessions
    union all select session_id, 'version', agent_version from sessions
    union all select session_id, 'source', source from sessions
    union all select session_id, 'agent', agent from sessions
    union all select distinct session_id, 'tool', name from tool_calls
    union all select distinct session_id, 'model', model from model_calls
    union all select distinct session_id, 'tag', key || '=' || item from (
        select session_id, key, unnest(coalesce(try(from_json(text, '["varchar"]')), [text])) as item
        from (select session_id, key, value->>'$' as text from sessions, json_each(metadata))))
select kind, value, count(*) filter (not is_after) as n_before, coalesce(fsum(loss) filter (not is_after), 0) as before,
       count(*) filter (is_after) as n_after, coalesce(fsum(loss) filter (is_after), 0) as after
from scored join slices using (session_id) where value is not null group by all
having kind = 'all' or n_after >= $least order by kind, value"""
_ORDER = defaultdict(lambda: 2, version=0, tool=1)  # among slices that hold the same sessions


class Sessions(NamedTuple):
    n: int
    loss: float  # what their scores fall short of 1 by, in all

    @property
    def rate(self) -> float:
        return self.loss / self.n if self.n else 0.0

    @property
    def mean(self) -> float | None:
        return round(1 - self.rate, 12) if self.n else None

    @property
    def variance(self) -> float:
        """Of the rate: the most that it can be, and never 0 merely because a few sessions agree."""
        rate = (self.loss + 1) / (self.n + 2)
        return rate * (1 - rate) / (self.n + 2)

    def without(self, part: "Sessions") -> "Sessions":
        return Sessions(self.n - part.n, max(self.loss - part.loss, 0.0))


class Slice(NamedTuple):
    kind: str
    value: str
    verdict: str  # "explains", or "coincides" where it came with the drop and left nothing to compare it with
    share_of_drop: float | None
    n_before: int
    mean_before: float | None
    n_after: int
    mean_after: float | None
    rest_before: float | None
    rest_after: float | None
    p_value: float


@dataclass(frozen=True)
class Explanation:
    evaluator: str
    message: str
    slices: list[Slice]


def explain_drop(lake: Lake, evaluator: str, first: date, last: date, source: str | None = None) -> Explanation:
    """Compares the days from `first` to `last` with the two weeks before."""
    start = first - timedelta(days=BASELINE_DAYS)
    values = {"evaluator": evaluator, "first": first, "source": source, "least": _LEAST_SESSIONS}
    rows = lake.rows(_SLICES, values, (start, last))
    if not rows:
        known = [row["evaluator"] for row in lake.rows("select distinct evaluator from scores where run is null")]
        if evaluator not in known:
            raise InputError(f"The lake has no production scores of '{evaluator}'. {suggest(evaluator, known)}")
    counts = {(row["kind"], row["value"]): _periods(row) for row in rows}
    before, after = counts.pop(("all", ""), (Sessions(0, 0),) * 2)
    days = f"on {first}" if first == last else f"from {first} to {last}"
    if not before.n or not after.n:
        missing = days if not after.n else f"in the {BASELINE_DAYS} days before {first}"
        return Explanation(evaluator, f"The present version of {evaluator} has no scores {missing}.", [])
    change = f"{evaluator} was {after.mean:.3f} {days}, against {before.mean:.3f} before."
    if chance_above(after.loss, after.n, before.loss, before.n) > _CHANCE:
        return Explanation(evaluator, f"{change} That is no drop beyond chance.", [])
    slices = rank_slices(before, after, counts)
    if not slices:
        return Explanation(evaluator, f"{change} No slice fell more than the rest, by more than chance explains.", [])
    best = slices[0]
    if best.verdict == "coincides":
        why = f"The {best.kind} {best.value} came with the drop, and left too little else to compare it with."
    else:
        why = f"Without the {best.kind} {best.value}, it was {best.rest_after:.3f} against {best.rest_before:.3f}."
    return Explanation(evaluator, f"{change} {why}", slices)


def rank_slices(
    before: Sessions, after: Sessions, counts: dict[tuple[str, str], tuple[Sessions, Sessions]]
) -> list[Slice]:
    """Those that pass the tests, allowing for how many were tried. The one that best parts bad from good is first."""
    tried = {name: periods for name, periods in counts.items() if periods[0].n < before.n or periods[1].n < after.n}
    found = []
    for (kind, value), (then, now) in tried.items():
        rest_then, rest_now = before.without(then), after.without(now)
        share: float | None
        if min(rest_then.n, rest_now.n) >= _LEAST_SESSIONS:
            (old, old_variance), (new, new_variance) = _gap(then, rest_then), _gap(now, rest_now)
            share = min((new - old) / (after.rate - before.rate), 1)
            # Both must hold: it is worse than the rest now, and it pulls the whole down more than it did.
            chance = max(_worse(now, rest_now), NormalDist().cdf((old - new) / sqrt(old_variance + new_variance)))
            strength = (now.rate - rest_now.rate) * sqrt(now.n * rest_now.n)
        elif rest_now.n < _LEAST_SESSIONS and then.n <= before.n / 2:
            share, chance, strength = None, max(_worse(now, rest_then), _took_over(then, before, now, after)), -inf
        else:
            continue
        if chance * len(tried) <= _CHANCE and (share is None or share >= _LEAST_SHARE):
            verdict = "coincides" if share is None else "explains"
            figures = (then.n, then.mean, now.n, now.mean, rest_then.mean, rest_now.mean, chance * len(tried))
            found.append((-round(strength, 9), _ORDER[kind], Slice(kind, value, verdict, share, *figures)))
    return [each[2] for each in sorted(found, key=lambda each: each[:2])][:_MOST_SHOWN]


def _periods(row: dict[str, Any]) -> tuple[Sessions, Sessions]:
    return Sessions(row["n_before"], row["before"]), Sessions(row["n_after"], row["after"])


def _worse(these: Sessions, others: Sessions) -> float:
    return chance_above(these.loss, these.n, others.loss, others.n)


def _took_over(then: Sessions, before: Sessions, now: Sessions, after: Sessions) -> float:
    return chance_above(now.n, after.n, then.n, before.n)


def _gap(part: Sessions, rest: Sessions) -> tuple[float, float]:
    """How far a slice pulls the mean of its period down, and the variance of that."""
    n = part.n + rest.n
    weight, difference = part.n / n, part.rate - rest.rate
    return weight * difference, weight**2 * (part.variance + rest.variance) + difference**2 * weight * (1 - weight) / n
