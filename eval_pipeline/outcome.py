"""What a command found, read back from the lake: a summary for each evaluator, and what the user should know."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from eval_pipeline.errors import PipelineError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import IN_IDS, as_ids, connect, run_query
from eval_pipeline.lake.summary import MAX_ERROR_SHARE, MIN_COVERAGE, summarise
from eval_pipeline.models import BEYOND_LIMIT
from eval_pipeline.plain_text import plural

if TYPE_CHECKING:
    import pandas as pd

_WARNINGS = (
    ("rejects", "unreadable record", 'Rejected: {}. See why with: eval-pipeline sql "from rejects"'),
    ("unknown", "trace", "In an unknown dialect, or with no agent in it, and not scored: {}."),
    ("without_content", "session", "With no message content (is content capture switched off?): {}."),
    ("incomplete", "session", "Incomplete, as a span is missing, rejected or unknown, or has not ended: {}."),
)


@dataclass(frozen=True)
class Scope:
    """What a command worked on: a range of days, or some sessions of them."""

    days: list[date]
    evaluators: list[str]
    session_ids: list[str] | None = None
    counts: Mapping[str, int] = field(default_factory=dict)  # of what was fetched


@dataclass(frozen=True)
class Outcome:
    lake: Lake
    scope: Scope
    failure: PipelineError | None = None  # of a source, which did not stop the rest

    def scores(self) -> "pd.DataFrame":
        return self.lake.sql(*self._bound(f"from {self._scores} order by day, session_id, evaluator, turn, seq"))

    def daily_scores(self) -> "pd.DataFrame":
        return self.lake.sql(*self._bound("from daily_scores where day between $first and $last order by all"))

    @cached_property
    def summary(self) -> list[dict[str, Any]]:
        """Counts, mean, pass rate and interval for each evaluator, in the configuration's order."""
        query, values, days = self._bound(summarise(self._scores, ["evaluator"]))
        frugal = partial(connect, threads=2, megabytes=300)  # past which the sessions' groups wait in a temporary file
        rows = run_query(self.lake.store, query, lambda found: found.to_arrow_table(), values, frugal, days)
        return sorted(rows.to_pylist(), key=lambda row: self.scope.evaluators.index(row["evaluator"]))

    @cached_property
    def sessions(self) -> dict[str, int]:
        """How many sessions there are, and how many traces or sessions could not be read in full."""
        query = f"""
        from (select count(*) as n, count(*) filter (not complete and n_turns > 0) as incomplete
              from sessions {self._where}),
             (select coalesce(sum(unknown_traces), 0)::bigint as unknown,
                     count(*) filter (not has_content) as without_content
              from transcripts {self._where})
        """
        return self.lake.rows(*self._bound(query))[0]

    @property
    def warnings(self) -> list[str]:
        """A sentence for each kind of input that could not be read or scored in full."""
        counts = {"rejects": self.scope.counts.get("rejects", 0), **self.sessions}
        unread = [sentence.format(plural(counts[name], noun)) for name, noun, sentence in _WARNINGS if counts[name]]
        return [*unread, *self.thin]

    @property
    def thin(self) -> list[str]:
        """A sentence for each evaluator that scored too few of the rows that it applies to."""
        return [
            f"{row['evaluator']} scored only {row['coverage']:.0%} of the rows that it applies to."
            for row in self.summary
            if row["coverage"] is not None and row["coverage"] < MIN_COVERAGE
        ]

    @cached_property
    def gaps(self) -> list[str]:
        """A sentence for each thing that leaves the run incomplete."""
        return [*self._too_many_errors(), *self._beyond_budget()]

    def _beyond_budget(self) -> list[str]:
        """Rows beyond `--limit` are skipped too, but that was asked for."""
        if all(row["n"] == row["n_scored"] + row["n_not_applicable"] + row["n_errors"] for row in self.summary):
            return []
        skipped = f"{self._scores} and status = 'skipped' and reason != $limit"
        (row,) = self.lake.rows(*self._bound(f"select count(*) as n, min(reason) as reason from {skipped}"))
        return [f"{plural(row['n'], 'score')} skipped. {row['reason']}"] if row["n"] else []

    def _too_many_errors(self) -> list[str]:
        if not any(row["n_errors"] for row in self.summary):
            return []
        query = f"""
        select evaluator, count(*) as n, count(*) filter (status = 'error') as n_errors,
               mode(reason) filter (status = 'error') as reason
        from {self._scores} and status not in ('not_applicable', 'skipped') group by evaluator order by evaluator
        """
        return [
            f"{row['evaluator']}: {row['n_errors']:,} of {row['n']:,} scores are errors. {row['reason'] or ''}"
            for row in self.lake.rows(*self._bound(query))
            if row["n_errors"] > MAX_ERROR_SHARE * row["n"]
        ]

    @property
    def _where(self) -> str:
        some = f" and session_id {IN_IDS}"
        return f"where day between $first and $last{'' if self.scope.session_ids is None else some}"

    @property
    def _scores(self) -> str:
        return f"scores {self._where} and run is null and list_contains($evaluators::varchar[], evaluator)"

    def _bound(self, query: str) -> tuple[str, dict[str, Any], tuple[date, date] | None]:
        """The arguments of a query, which reads only these days' files."""
        scope = self.scope
        days = (min(scope.days), max(scope.days)) if scope.days else None
        values = {
            "first": min(scope.days, default=None),
            "last": max(scope.days, default=None),
            "limit": BEYOND_LIMIT,
            "evaluators": scope.evaluators,
            "ids": as_ids(scope.session_ids or ()),
        }
        return query, {name: value for name, value in values.items() if f"${name}" in query}, days
