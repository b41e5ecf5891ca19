"""Reads a remote source day by day. Each day is published whole, or fails without touching what is stored."""

import logging
import math
import time
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta

from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.lake.fetches import Fetch, read_fetches, write_fetches
from eval_pipeline.lake.spans import around
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import DAILY_SCORES, SPANS, day_of
from eval_pipeline.progress import progress
from eval_pipeline.sources import Window
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.sources.remote import Remote
from eval_pipeline.stages import pending
from eval_pipeline.stages.intake import Intake, publish, remove_traces, stored_traces
from eval_pipeline.stages.staging import remap_later
from eval_pipeline.times import day_range, today

log = logging.getLogger(__name__)

_DAY = timedelta(days=1)
_FAILING_SECONDS = 300  # for how long after a failed day the next ones are still tried
_LAG = timedelta(minutes=30)  # how long collectors and indexes can take to show a span that is not late


def days_in_reach(days: Sequence[date], lookback_days: int) -> list[date]:
    """These days, and those on which their sessions can begin or go on: a session lasts through a silence that long."""
    reach = _DAY * max(lookback_days, 1)
    return day_range(min(days) - reach, min(max(days) + reach, today())) if days else []


def record(store: Store, day: date, source: str, row: Fetch | None, before: Fetch | None) -> None:
    if (row and row.error) or (before and before.error):
        pending.mark(store, DAILY_SCORES, day)  # for `days`, which says whether the day is complete
    if bool(row and row.is_gap) != bool(before and before.is_gap):
        for each in around(day):  # their sessions may cross into the gap
            remap_later(store, each)
    write_fetches(store, day, {source: row})


def failed(source: str, error: PipelineError, before: Fetch | None) -> Fetch:
    status = "refused" if isinstance(error, InputError) else "failed"
    stored = (before.version, before.n_spans, before.n_rejects) if before else ("", 0, 0)
    return Fetch(source, status, datetime.now(UTC), *stored, error=str(error))


@dataclass
class DayReader:
    """Reads days of remote sources, and keeps count."""

    store: Store
    configured: Container[str]
    lookback_days: int
    n_days: int = 0
    n_spans: int = 0
    n_stored: Counter[date] = field(default_factory=Counter)

    def read(self, source: Remote, days: Sequence[date], again: Container[date], new_only: bool) -> None:
        """Reads the days that are not settled, and those to read `again`, or only what is new since last time."""
        rows = {day: each.get(source.name) for day, each in read_fetches(self.store, days).items()}
        for day in [day for day in rows if day < self.store.policy.first_day]:  # past the retention
            if row := rows.pop(day):
                record(self.store, day, source.name, None, row)
        source.patience.known |= any(row and row.version == source.version for row in rows.values())
        unread = list(self._unread(source, rows, again, new_only))
        error: PipelineError | None = None
        deadline = math.inf
        with progress(f"Reading {source.name}", len(unread)) as advance:
            for day, window in unread:
                # A wrong key is wrong for every day, and a server that hangs must not hold up the other sources.
                if not isinstance(error, InputError) and time.monotonic() < deadline:
                    error = self._read_window(source, window, rows[day])
                    deadline = min(deadline, time.monotonic() + _FAILING_SECONDS) if error else math.inf
                if error:
                    record(self.store, day, source.name, failed(source.name, error, rows[day]), rows[day])
                advance(1)

    def _unread(
        self, source: Remote, rows: Mapping[date, Fetch | None], again: Container[date], new_only: bool
    ) -> Iterator[tuple[date, Window]]:
        stored_days = {day_of(file.path) for file in self.store.files(SPANS.name)}  # a user may have deleted some
        for day, row in rows.items():
            window = Window.of(day)
            if not row or row.error or row.version != source.version or (row.n_spans and day not in stored_days):
                yield day, window
            elif new_only:
                if (since := max(window.start, row.time - _LAG)) < window.end:
                    yield day, Window(since, window.end)
            elif day in again or not self._is_settled(window, row):
                yield day, window

    def _is_settled(self, day: Window, row: Fetch) -> bool:
        """Whether the day was read whole once no more late spans were expected."""
        return row.status == "read" and row.time >= day.end + max(_DAY * self.lookback_days, _LAG)

    def _read_window(self, source: Remote, window: Window, before: Fetch | None) -> PipelineError | None:
        """Returns the source's failure. One of the lake is raised, since no other day could be stored either."""
        day, began = window.start.date(), datetime.now(UTC)
        whole, changed = window == Window.of(day), before is None or before.version != source.version
        only = self._filter(source, day, changed)
        part = f"{source.name} {day}"
        with Intake(self.store, source.name) as intake:
            try:
                receipt = intake.take(part, source.version, source.read(window, only), source.name)
            except PipelineError as error:
                return error
            if whole and before and before.n_rejects:
                intake.outdated = {part}
            if only and (dropped := only.dropped):
                if not receipt.n_spans:
                    log.warning("The filters of %s left out all %d traces around %s.", source.name, len(dropped), day)
                if changed and remove_traces(self.store, source.name, day, dropped):
                    # Another source may hold copies, which were dropped in favour of these.
                    others = read_fetches(self.store, [day])[day].items()
                    write_fetches(self.store, day, {name: row._replace(version="") for name, row in others})
            self.n_stored += publish(self.store, [intake], self.configured, reread=True)
        self.n_days += 1
        self.n_spans += receipt.n_spans
        row = Fetch(source.name, "read", began, source.version, receipt.n_spans, receipt.n_rejects)
        if before and not whole:
            row = row._replace(
                status="updated",
                n_spans=max(row.n_spans, before.n_spans),
                n_rejects=max(row.n_rejects, before.n_rejects),
            )
        # Last, so that a day whose spans did not all reach the lake is read again.
        record(self.store, day, source.name, row, before)
        return None

    def _filter(self, source: Remote, day: date, changed: bool) -> TraceFilter | None:
        """A trace that has passed goes on passing, however long it lasts. New filters judge the stored ones again."""
        if not source.settings.filters:
            return None
        earlier = read_fetches(self.store, [day - _DAY])[day - _DAY].get(source.name)
        kept = (
            stored_traces(self.store, source.name, day - _DAY)
            if earlier and earlier.version == source.version
            else set()
        )
        stored = stored_traces(self.store, source.name, day)
        return TraceFilter(source.settings.filters, kept if changed else kept | stored, stored)
