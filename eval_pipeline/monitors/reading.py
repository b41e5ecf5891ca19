"""A Reading, and the `monitors` table that keeps them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import date
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.monitor_tables import MONITORS
from eval_pipeline.lake.parquet import Snapshot, from_rows, replace
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import Table

# From the worst to the best.
STATUSES = ("alert", "unknown", "suspect", "off_target", "too_few", "not_configured", "ok")
# In place of a version, for those that each have too few sessions to be read alone.
POOLED = "(small versions)"


class Reading(NamedTuple):
    """What one monitor says of one day of a source's agent version. The table's columns follow `monitor`."""

    monitor: str
    day: date
    source: str | None = None
    agent_version: str | None = None
    evaluator: str | None = None
    status: str = "ok"
    value: float | None = None
    target: float | None = None
    alert_level: float | None = None
    baseline: float | None = None
    n_sessions: int | None = None
    p_value: float | None = None
    message: str | None = None

    @property
    def subject(self) -> str:
        """Whose day it is."""
        return " ".join(filter(None, (self.source, self.agent_version)))


def by_monitor(store: Store, table: Table) -> dict[str, pa.Table]:
    """All the rows of a table that is partitioned by monitor."""
    paths = (file.path for file in store.files(table.name))
    return {path.split("/")[1].partition("=")[2]: Snapshot.of(store, table, path).read() for path in paths}


def as_readings(monitor: str, rows: pa.Table) -> Iterator[Reading]:
    return (Reading(monitor, *row) for row in zip(*rows.to_pydict().values(), strict=True))


def stored_readings(store: Store, first: date, last: date) -> list[Reading]:
    return [
        reading
        for name, rows in by_monitor(store, MONITORS).items()
        for reading in as_readings(name, rows.filter(_is_within(rows["day"], first, last)))
    ]


def _is_within(days: pa.ChunkedArray, first: date, last: date) -> pa.ChunkedArray:
    return pc.and_(pc.greater_equal(days, first), pc.less_equal(days, last))


def write_readings(store: Store, days: Collection[date], readings: Iterable[Reading]) -> None:
    """Replaces these days' rows, of every monitor. Only a file that changes is written."""
    stored = by_monitor(store, MONITORS)
    new: dict[str, list[tuple[object, ...]]] = {name: [] for name in stored}
    for reading in readings:
        new.setdefault(reading.monitor, []).append(reading[1:])
    for name, rows in new.items():
        old = stored.get(name, from_rows(MONITORS, []))
        kept = old.filter(pc.invert(pc.is_in(old["day"], pa.array(list(days), pa.date32()))))
        merged = pa.concat_tables([kept, from_rows(MONITORS, rows)]).sort_by("day")
        if not len(merged):
            store.remove(MONITORS.path(name))
        elif not merged.equals(old):
            replace(store, MONITORS, MONITORS.path(name), [merged])
