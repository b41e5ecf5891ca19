"""One look at today: what is new is fetched, the sessions that have finished are scored, and the monitors read."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING

from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.lake.tables import SCORES
from eval_pipeline.monitors.alert import Alert
from eval_pipeline.monitors.reading import Reading
from eval_pipeline.monitors.settings import LiveSettings
from eval_pipeline.monitors.watch import Watch
from eval_pipeline.stages import pending
from eval_pipeline.stages.fetch import Fetched
from eval_pipeline.stages.scorer import sampled
from eval_pipeline.stages.scores import score_days
from eval_pipeline.times import day_range

if TYPE_CHECKING:
    from eval_pipeline.pipeline import Pipeline
    from eval_pipeline.stages.estimate import Estimate

# A turn that has not ended may be at work, and is taken for crashed only after this long.
_UNENDED = timedelta(hours=1)
# A judge's errors are tried again for this long, and then by the sweep. One that always fails costs at every look.
_RETRIED = timedelta(hours=1)
_LAST_HEARD = """
select source, session_id, complete, coalesce(last, start_time) as last, session_id in (
    select session_id from scores where status = 'error' and judge_model is not null
) as failed
from (from sessions where run is null) left join (
    select session_id, max(start_time + to_milliseconds(coalesce(duration_ms, 0))) as last
    from turns group by session_id
) using (session_id)
"""


@dataclass(frozen=True)
class Look:
    counts: dict[str, int]
    readings: list[Reading]
    alerts: list[Alert]
    failure: PipelineError | None  # of a source. The others were scored and monitored all the same


@dataclass(frozen=True)
class _Due:
    """What there is to score, once the new spans are in."""

    fetched: Fetched
    days: list[date]
    n_sessions: int
    finished: set[str]
    judged: set[str]


def look_at_today(pipeline: "Pipeline", now: datetime | None = None) -> Look:
    scorer, now = pipeline.scorer, now or datetime.now(UTC)  # a wrong evaluator is refused before anything is read
    due, today = _catch_up(pipeline, now), [now.date()]
    n_scores = score_days(pipeline.lake.store, due.days, scorer, only=due.judged, finished=due.finished)
    pipeline.summarise_days(due.days)
    # Earlier days are the sweep's, which reads them whole.
    readings, alerts = Watch(pipeline, now).run(today, neighbours=False)
    counts = {
        "spans_read": due.fetched.counts(today)["spans_read"],
        "sessions": due.n_sessions,
        "finished": len(due.finished),
        "new_scores": n_scores,
    }
    return Look(counts, readings, alerts, due.fetched.failure)


def dry_run_today(pipeline: "Pipeline") -> "Estimate":
    from eval_pipeline.dry_run import trying
    from eval_pipeline.stages.estimate import Estimator
    from eval_pipeline.stages.open_questions import open_sessions

    estimator = Estimator(pipeline.scorer)
    with trying(pipeline) as trial:
        due = _catch_up(trial, datetime.now(UTC))
        estimator.add(open_sessions(trial.lake.store, due.days, pipeline.scorer, due.judged, due.finished))
    failure = due.fetched.failure
    return estimator.result([f"This count is too low, as a source could not be read. {failure}"] if failure else [])


def _catch_up(pipeline: "Pipeline", now: datetime) -> _Due:
    config, today = pipeline.config, now.date()
    if today < config.start:
        raise InputError(f"Today, {today}, is before `start`, {config.start}.")
    # Yesterday too, for the beginning of a session that crosses midnight.
    fetched = pipeline.fetch(day_range(max(today - timedelta(days=1), config.start), today), new_only=True)
    pipeline.build_sessions([today])
    # An earlier day whose session goes on today is sampled too, where scoring would have judged all of it.
    earliest = today - timedelta(days=config.lookback_days + 1)
    days = sorted({today, *(day for day in pending.days(pipeline.lake.store, SCORES) if earliest <= day <= today)})

    live = config.live or LiveSettings()
    idle = timedelta(minutes=live.idle_minutes)
    unread = {source for source, row in fetched.fetches[today].items() if row.error}  # their sessions only look quiet
    rows = pipeline.lake.rows(_LAST_HEARD, days=(days[0], today))
    finished = {
        row["session_id"]
        for row in rows
        if row["source"] not in unread and now - row["last"] >= (idle if row["complete"] else max(idle, _UNENDED))
    }
    given_up = {row["session_id"] for row in rows if row["failed"] and now - row["last"] > idle + _RETRIED}
    return _Due(fetched, days, len(rows), finished, sampled(finished - given_up, live.sample))
