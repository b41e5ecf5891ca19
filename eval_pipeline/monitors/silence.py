"""The monitor of a source that has stopped delivering."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from statistics import median

from eval_pipeline.monitors.evidence import BASELINE_DAYS, HISTORY_DAYS, MIN_BASELINE_DAYS
from eval_pipeline.monitors.history import History
from eval_pipeline.monitors.reading import Reading
from eval_pipeline.monitors.settings import SilenceMonitor
from eval_pipeline.plain_text import plural

# A session shows only once its first turn has ended and the backend has taken it in.
_DELAY = timedelta(minutes=30)
_SAME_HOURS = """
with heard as (select max(start_time) as last from sessions where day = $day and source = $source and run is null)
select day, count(*) as n, any_value(last) as last from sessions, heard
where day between $day - 7 and $day - 1 and source = $source and run is null
  and start_time::timestamp::time > coalesce(last::timestamp::time, time '00:00')
  and start_time::timestamp::time < $until
group by day
"""


def silences(history: History, name: str, monitor: SilenceMonitor) -> Iterator[Reading]:
    """Only configured sources are watched, and only backends within a day: files may come once a day."""
    for day in history.days:
        if not history.sources:
            yield Reading(name, day, status="not_configured", message="There are no `sources` to watch.")
        for source in history.sources:
            if source not in monitor.ignore:
                yield _reading(history, name, monitor, day, source)


def _reading(history: History, name: str, monitor: SilenceMonitor, day: date, source: str) -> Reading:
    count, gap, fetch = _count(history, day, source), history.gap(day, source), history.fetches.get((day, source))
    about = partial(Reading, name, day, source, value=count, n_sessions=count)
    if gap:  # one failed look at today is tried again in minutes
        return about(status="alert" if fetch and fetch["error"] and day < history.today else "unknown", message=gap)
    if day == history.today:
        missed, since = _missed_today(history, source) if source in history.backends else (0, day)
    else:
        missed, since = (0, day) if count else _missed_days(history, day, source)
    if missed >= monitor.min_sessions:
        message = f"No session since {since}, in a time that usually has {missed:,.0f} or more."
        return about(status="alert", baseline=missed, message=message)
    if count:
        return about(message=f"The source delivered {plural(count, 'session')}.")
    return about(status="too_few", message="No session, and the trailing days do not show that to be unusual.")


def _count(history: History, day: date, source: str) -> int:
    return sum(row["n_sessions"] for (each, _), row in history.traffic[day].items() if each == source)


def _missed_days(history: History, day: date, source: str) -> tuple[float, date]:
    """The sessions that were due since the silence began. A weekday that has been quiet before may be so again."""
    known = [each for back in range(HISTORY_DAYS, -1, -1) if not history.gap(each := day - timedelta(back), source)]
    counts = {each: _count(history, each, source) for each in known}
    heard = [each for each in known if counts[each]]
    before = [each for each in known if heard and heard[0] <= each <= heard[-1]][-BASELINE_DAYS:]
    if len(before) < MIN_BASELINE_DAYS:
        return 0, day
    usual, silent = median(counts[each] for each in before), [each for each in known if each > heard[-1]]
    due = (min([usual, *(counts[each] for each in before if each.weekday() == quiet.weekday())]) for quiet in silent)
    return sum(due), heard[-1]


def _missed_today(history: History, source: str) -> tuple[float, date | str]:
    """The fewest sessions that any day of the last week had, between the hour of today's last one and now."""
    day = history.today
    until = history.fetches[day, source]["time"] - _DELAY
    week = [each for back in range(1, 8) if not history.gap(each := day - timedelta(back), source)]
    if until.date() != day or len(week) < MIN_BASELINE_DAYS:
        return 0, day
    rows = history.lake.rows(_SAME_HOURS, {"day": day, "source": source, "until": until.time()}, history.bounds)
    counts = {row["day"]: row["n"] for row in rows}
    since = f"{rows[0]['last']:%H:%M} UTC" if rows and rows[0]["last"] else "midnight UTC"
    return min(counts.get(each, 0) for each in week), since
