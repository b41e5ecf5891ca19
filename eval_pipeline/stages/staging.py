"""Sorts fetched spans by day into drafts outside the lake, holding few of them in memory."""

from collections import defaultdict
from contextlib import ExitStack
from datetime import date, timedelta
from functools import cache

from eval_pipeline.lake.parquet import Draft
from eval_pipeline.lake.spans import to_rows
from eval_pipeline.lake.tables import SPANS
from eval_pipeline.times import EPOCH, NS_PER_DAY
from eval_pipeline.traces.span import Span

_BUFFER_BYTES = 8 * 2**20
_MAX_OPEN_DRAFTS = 100


class Staging(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.drafts: defaultdict[date, list[Draft]] = defaultdict(list)
        self._open: dict[date, Draft] = {}
        self._waiting: defaultdict[date, list[Span]] = defaultdict(list)
        self._size = 0

    def add(self, source: str, spans: list[Span]) -> set[date]:
        """Takes spans from a source, and returns their days."""
        days = set()
        begins = ends = size = 0
        for span in spans:
            if not begins <= span.start_time < ends:
                day, begins, ends = _day(span.start_time // NS_PER_DAY)
                days.add(day)
                waiting = self._waiting[day]
            span.source = source
            waiting.append(span)
            size += len(span.attributes) + len(span.events)
        self._size += size + 200 * len(spans)
        # Each row group has a fixed cost, so spans of many days wait longer.
        if self._size >= _BUFFER_BYTES * min(len(self._waiting), 8):
            self.flush()
        return days

    def flush(self) -> None:
        for day, spans in self._waiting.items():
            if day not in self._open:
                if len(self._open) == _MAX_OPEN_DRAFTS:
                    self._open.pop(next(iter(self._open))).finish()
                self._open[day] = self.enter_context(Draft(SPANS))
                self.drafts[day].append(self._open[day])
            self._open[day].add(to_rows(spans))
            self._open[day].flush()
        self._waiting.clear()
        self._size = 0


@cache
def _day(number: int) -> tuple[date, int, int]:
    return EPOCH.date() + timedelta(days=number), number * NS_PER_DAY, (number + 1) * NS_PER_DAY
