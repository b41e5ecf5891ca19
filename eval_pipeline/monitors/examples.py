"""The sessions behind a reading."""

from collections.abc import Collection, Mapping
from typing import Any

from eval_pipeline.lake import Lake
from eval_pipeline.monitors.alert import Alert
from eval_pipeline.monitors.reading import POOLED, Reading
from eval_pipeline.monitors.rules import N_EXAMPLES, breaches
from eval_pipeline.monitors.settings import CostMonitor, LatencyMonitor, Monitor, SqlMonitor

_OF_READING = f"""day = $day and source = $source and run is null and (
    agent_version is not distinct from $version or $version = '{POOLED}' and coalesce(agent_version, '') in (
        select coalesce(agent_version, '') from monitors
        where monitor = $monitor and day = $day and source = $source and evaluator is not distinct from $evaluator
          and status in ('too_few', 'unknown')))"""
_LOWEST = f"""
select session_id from scores where {_OF_READING} and evaluator = $evaluator and score < 1
group by session_id order by min(score), avg(score), session_id limit {N_EXAMPLES}
"""
_SLOWEST = f"""
select session_id from turns
where day = $day and duration_ms > $level and session_id in (select session_id from sessions where {_OF_READING})
group by session_id order by max(duration_ms) desc, session_id limit {N_EXAMPLES}
"""
_DEAREST = f"""
select session_id from sessions where {_OF_READING} and cost_usd > $level
order by cost_usd desc, session_id limit {N_EXAMPLES}
"""
_SHARED = f"""
select avg(theirs::int) as share from (
    select bool_or(evaluator = $evaluator) as mine, bool_or(list_contains($others, evaluator)) as theirs
    from scores where {_OF_READING} and not passed group by session_id
) where mine
"""
_REASONS = """
select session_id, first(reason order by score, turn, seq) as reason from scores
where evaluator = $evaluator and list_contains($ids, session_id) and score is not null
group by session_id
"""


def worst_sessions(lake: Lake, reading: Reading, monitors: Mapping[str, Monitor]) -> list[str]:
    monitor, level = monitors.get(reading.monitor), reading.alert_level
    if isinstance(monitor, SqlMonitor):
        rows = breaches(lake, monitor, reading.day, reading.day)
        mine = (row for row in rows if (row["source"], row["agent_version"]) == (reading.source, reading.agent_version))
        return [each for row in mine for each in row["session_ids"] or ()]
    if reading.evaluator:
        rows = _rows(lake, _LOWEST, reading)
    elif isinstance(monitor, LatencyMonitor | CostMonitor):
        rows = _rows(lake, _SLOWEST if isinstance(monitor, LatencyMonitor) else _DEAREST, reading, level=level)
    else:
        return []
    return [row["session_id"] for row in rows]


def fails_with(lake: Lake, reading: Reading, evaluators: Collection[str]) -> bool:
    """Whether most of the sessions that fail a reading's evaluator also fail one of these."""
    (row,) = _rows(lake, _SHARED, reading, others=list(evaluators))
    return bool((row["share"] or 0) > 0.5)


def reasons(lake: Lake, alert: Alert) -> dict[str, str | None]:
    """The evaluator's words on each example. They are read when they are sent, so that no alert stores users' text."""
    if not (alert.evaluator and alert.session_ids):
        return {}
    values = {"evaluator": alert.evaluator, "ids": alert.session_ids}
    return {row["session_id"]: row["reason"] for row in lake.rows(_REASONS, values, (alert.day, alert.last_day))}


def _rows(lake: Lake, query: str, reading: Reading, **more: Any) -> list[dict[str, Any]]:
    values = {"monitor": reading.monitor, "day": reading.day, "source": reading.source, "evaluator": reading.evaluator}
    return lake.rows(query, {**values, "version": reading.agent_version, **more}, (reading.day, reading.day))
