"""Which sessions may cross into a day that their source has failed to deliver."""

from collections import defaultdict
from datetime import date, timedelta

import pyarrow.compute as pc

from eval_pipeline.lake.fetches import read_fetches
from eval_pipeline.lake.store import Store
from eval_pipeline.sources import Window
from eval_pipeline.stages.placement import Placement
from eval_pipeline.times import day_range
from eval_pipeline.traces.span import Reject

# Any session may resume after a long silence, but to doubt them all would blank the days before every outage.
_NEAR = timedelta(hours=1)


def unread_parts(store: Store, placed: Placement) -> defaultdict[str, set[Reject]]:
    """By session id, for the placed sessions that come near such a day: a record lost, located at that source."""
    first, last = pc.min_max(placed.members["day"]).as_py().values()
    sessions = placed.sessions
    days: list[date] = day_range(first - timedelta(days=1), last + timedelta(days=1)) if first else []
    found: defaultdict[str, set[Reject]] = defaultdict(set)
    for day, rows in read_fetches(store, days).items():
        for source in (row.source for row in rows.values() if row.is_gap):
            gap = Window.of(day).widened(_NEAR).nanoseconds
            near = pc.and_(pc.less(sessions["start_ns"], gap.stop), pc.greater(sessions["end_ns"], gap.start))
            for session_id in sessions["session_id"].filter(near).to_pylist():
                found[session_id].add(Reject(source, ""))
    return found
