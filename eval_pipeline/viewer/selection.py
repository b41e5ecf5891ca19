"""What a page or a report is about, as its address says it, and queries bound to that."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any, Self

from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import open_file
from eval_pipeline.lake.query import IN_DAYS, Row, as_ids
from eval_pipeline.lake.tables import DAILY_SCORES, SESSIONS, day_of
from eval_pipeline.times import day_bounds, parse_day

# What the scores of a session must come to.
STATUSES = {
    "failed": "bool_or(not passed)",
    "passed": "bool_and(passed) and bool_and(status in ('scored', 'not_applicable'))",
    "error": "bool_or(status = 'error')",
    "unknown": "bool_or(status = 'unknown')",
    "skipped": "bool_or(status = 'skipped')",
    "not_applicable": "bool_and(status = 'not_applicable')",
}
_IN_ADDRESS = {"first": "from", "last": "to", "text": "q"}


@dataclass(frozen=True)
class Selection:
    first: date | None = None
    last: date | None = None
    source: str | None = None
    version: str | None = None
    evaluator: str | None = None
    status: str | None = None
    tool: str | None = None
    text: str | None = None
    cluster: str | None = None
    run: str | None = None  # None for production

    def __post_init__(self) -> None:
        day_bounds(self.first, self.last)
        if self.status and self.status not in STATUSES:
            raise InputError(f"There is no status '{self.status}'. {suggest(self.status, STATUSES)}")

    @classmethod
    def from_address(cls, query: Mapping[str, str]) -> Self:
        given: Row = {name: query.get(_IN_ADDRESS.get(name, name)) or None for name in cls.__dataclass_fields__}
        given |= {name: given[name] and parse_day(given[name]) for name in ("first", "last")}
        return cls(**given)

    def address(self, **changes: Any) -> Row:
        return {_IN_ADDRESS.get(name, name): value for name, value in (asdict(self) | changes).items() if value}

    @property
    def where(self) -> str:
        """The condition on a table that has `day`, `source` and `agent_version`."""
        return (
            IN_DAYS + " and source = $source" * bool(self.source) + " and agent_version = $version" * bool(self.version)
        )

    def rows(self, lake: Lake, query: str, ids: Sequence[str] = (), **more: Any) -> list[Row]:
        """Runs a query over these days alone. It may name any field, as `$field`."""
        days = day_bounds(self.first, self.last)
        values = asdict(self) | {"first": days[0], "last": days[1]} | more
        values["ids"] = as_ids(ids)
        named = {name: values[name] for name in re.findall(r"\$(\w+)", query)}
        return lake.rows(query, named, days)

    def with_data(self, lake: Lake, n_days: int) -> Self:
        """With both ends given. One that was open comes from the latest `n_days` days with production data."""
        days = [day_of(file.path) for file in lake.store.files(SESSIONS.name)]
        days = [day for day in days if (self.first or day) <= day <= (self.last or day)]
        # A day that has only trials has sessions, but an empty summary.
        summaries = ((day, open_file(lake.store, DAILY_SCORES.path(day), footer_only=True)) for day in reversed(days))
        latest = next((day for day, file in summaries if file and file.metadata.num_rows), max(days, default=None))
        if latest is None:
            return self
        first = self.first or [day for day in days if day <= latest][-n_days:][0]
        return replace(self, first=first, last=self.last or latest)
