"""Production over a range of days: each evaluator's trend, the alerts, and what it all took."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import schema
from eval_pipeline.lake.query import IN_DAYS, Row, cursor, on_days
from eval_pipeline.lake.summary import MIN_COVERAGE, pool
from eval_pipeline.lake.tables import DAILY_SCORES
from eval_pipeline.monitors.alert import Alert, read_alerts
from eval_pipeline.viewer.render import share
from eval_pipeline.viewer.selection import Selection

_TRAFFIC = """
select day, source, agent_version, coalesce(run is null and {where}, false) as chosen, count(*) as n,
       count(cost_usd) as n_priced, coalesce(fsum(cost_usd), 0) as cost
from sessions group by all order by all
"""
# These have a row for every day, and one for all of them, whose `day` is null.
_LATENCY = """
select day, quantile_disc(duration_ms, [0.5, 0.99]) as ms from (
    select day, duration_ms from turns where {own}
    union all
    select day, duration_ms from turns where {mixed} and session_id {among}
) group by rollup (day)
"""
_SPEND = f"""
select day, fsum(cost_usd) as cost, count(*) as n, count(*) - count(cost_usd) as n_unpriced
from verdicts where {IN_DAYS} group by rollup (day)
"""
_MAX_VERSIONS = 6


class Trend(NamedTuple):
    total: Row  # as `summarise` gives it
    days: dict[date, Row]
    changes: dict[date, str]  # the days on which the evaluator itself changed


class Overview:
    def __init__(self, lake: Lake, asked: Selection, n_days: int) -> None:
        self.lake, self.asked, self.selection = lake, asked, asked.with_data(lake, n_days)

    @property
    def is_empty(self) -> bool:
        return not self._chosen and not self.traffic[None]["n_sessions"]

    @cached_property
    def trends(self) -> dict[str, Trend]:
        """By evaluator, the lowest mean first."""
        days: defaultdict[str, dict[date, Row]] = defaultdict(dict)
        for row in self._pooled["day"]:
            days[row["evaluator"]][row["day"]] = row
        rows: defaultdict[str, list[Row]] = defaultdict(list)
        for row in self._chosen:
            rows[row["evaluator"]].append(row)
        totals = sorted(self._pooled[None], key=lambda row: (row["mean"] is None, row["mean"]))
        return {
            (name := row["evaluator"]): Trend(row, days[name], _arrivals(rows[name], "evaluator_version"))
            for row in totals
        }

    @cached_property
    def releases(self) -> dict[str, str]:
        """The days on which an agent version first shows, or is rolled back to."""
        return _releases(self._chosen)

    @cached_property
    def by_version(self) -> dict[str | None, dict[str, Row]]:
        """The latest few versions, in the order of their arrival, each with its evaluators."""
        found: dict[str | None, dict[str, Row]] = {row["agent_version"]: {} for row in self._chosen}
        for row in self._pooled["agent_version"]:
            found[row["agent_version"]][row["evaluator"]] = row
        return dict(list(found.items())[-_MAX_VERSIONS:])

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        return {
            name: sorted({row[name] for row in self._daily} - {None})
            for name in ("source", "agent_version", "evaluator")
        }

    @cached_property
    def alerts(self) -> list[Alert]:
        """Those that touch these days, the open ones first."""
        chosen = self.selection
        found = [
            alert
            for alert in reversed(read_alerts(self.lake.store))
            if alert.touches([chosen.first or date.min, chosen.last or date.max])
            and (not chosen.source or alert.source in (None, chosen.source))
            and (not chosen.version or {None, chosen.version} & {alert.agent_version, *alert.agent_versions})
        ]
        return sorted(found, key=lambda alert: alert.status != "open")

    @cached_property
    def gaps(self) -> str | None:
        gaps = self.selection.rows(self.lake, f"select day from days where {IN_DAYS} and not complete order by day")
        listed = ", ".join(str(row["day"]) for row in gaps[-5:]) + " and earlier days" * (len(gaps) > 5)
        return f"A source could not be read for {listed}, so sessions may be missing." if gaps else None

    @cached_property
    def notes(self) -> list[str]:
        """Why a figure may not mean what it seems to."""
        notes = [self.gaps] if self.gaps else []
        for name, trend in self.trends.items():
            if (coverage := trend.total["coverage"]) is not None and coverage < MIN_COVERAGE:
                notes.append(f"{name} scored only {share(coverage, MIN_COVERAGE)} of the rows that it applies to.")
            if trend.changes:
                notes.append(f"{name} was changed on {max(trend.changes)}, so its mean is over more than one version.")
        if (n_versions := len({row["agent_version"] for row in self._chosen})) > _MAX_VERSIONS:
            notes.append(f"The table by agent version has the latest {_MAX_VERSIONS} of {n_versions:,}.")
        return notes

    @cached_property
    def traffic(self) -> dict[date | None, Row]:
        """By day, and under None for all of them."""
        days: defaultdict[date | None, list[Row]] = defaultdict(list, {None: []})
        for row in self._sessions:
            for day in (row["day"], None):
                days[day] += [row] if row["chosen"] else []
        found = {}
        for day, rows in days.items():
            n, n_priced, cost = (sum(row[name] for row in rows) for name in ("n", "n_priced", "cost"))
            found[day] = {"n_sessions": n, "n_priced": n_priced, "cost": cost / n_priced if n_priced else None}
        return found

    @cached_property
    def traffic_releases(self) -> dict[str, str]:
        """As `releases`, without reading the scores."""
        return _releases([row for row in self._sessions if row["chosen"]])

    @cached_property
    def latency(self) -> dict[date | None, Row]:
        """Of turns, as the monitors take it. A turn does not say whose it is, so days with others' need a join."""
        chosen = self.selection
        own, others = ({row["day"] for row in self._sessions if row["chosen"] is each} for each in (True, False))
        sessions = f"select session_id from sessions where {chosen.where} and {on_days(own & others)}"
        query = _LATENCY.format(
            own=on_days(own - others),
            mixed=on_days(own & others),
            # Trials are few, so leaving them out is the smaller join.
            among=f"in ({sessions} and run is null)"
            if chosen.source or chosen.version
            else f"not in ({sessions} and run is not null)",
        )
        rows = self._by_day(chosen, query)
        return {day: dict(zip(("p50", "p99"), row["ms"] or (None, None), strict=True)) for day, row in rows.items()}

    @cached_property
    def spend(self) -> dict[date | None, Row]:
        """By the day it was paid, which for a sweep is after the last day that it scored."""
        return self._by_day(replace(self.selection, last=self.asked.last), _SPEND)

    def series(self, rows: dict[Any, Row], *names: str, of_traffic: bool = False) -> dict[str, list[Any]]:
        """For a chart. A day with no data follows each stretch of days, so that no line crosses a gap."""
        known = {day for day in (*rows, *(self.traffic if of_traffic else self._scored_days)) if day}
        days = sorted(known | {day + timedelta(days=1) for day in sorted(known)[:-1]})
        return {"x": list(map(str, days))} | {name: [rows.get(day, {}).get(name) for day in days] for name in names}

    @cached_property
    def _scored_days(self) -> set[date]:
        return {row["day"] for row in self._chosen}

    def _by_day(self, selection: Selection, query: str) -> dict[date | None, Row]:
        return {row["day"]: row for row in selection.rows(self.lake, query)}

    @cached_property
    def _sessions(self) -> list[Row]:
        return self.selection.rows(self.lake, _TRAFFIC.format(where=self.selection.where))

    @cached_property
    def _daily(self) -> list[Row]:
        return self.selection.rows(self.lake, f"from daily_scores where {IN_DAYS} order by day, agent_version")

    @cached_property
    def _chosen(self) -> list[Row]:
        source, version = self.selection.source, self.selection.version
        return [
            row for row in self._daily if source in (None, row["source"]) and version in (None, row["agent_version"])
        ]

    @cached_property
    def _pooled(self) -> dict[str | None, list[Row]]:
        """Each evaluator in all, by day and by version, from one reading of the lake."""
        rows = pa.Table.from_pylist(self._chosen, schema(DAILY_SCORES).append(pa.field("day", pa.date32())))
        with cursor() as connection:
            connection.register("chosen", rows)
            return {
                by: connection.sql(pool("chosen", ["evaluator", *filter(None, [by])])).to_arrow_table().to_pylist()
                for by in (None, "day", "agent_version")
            }


def _releases(rows: Sequence[Row]) -> dict[str, str]:
    return {str(day): names for day, names in _arrivals(rows, "agent_version").items()}


def _arrivals(rows: Sequence[Row], column: str) -> dict[date, str]:
    """The values that first show after the first day, or that come back. The rows are in order of day."""
    first_seen = {row[column]: row["day"] for row in reversed(rows) if row[column]}
    found: defaultdict[date, list[str]] = defaultdict(list)
    for value, day in sorted({*first_seen.items(), *_returns(rows, column)}):
        if day > rows[0]["day"]:
            found[day].append(value)
    return {day: ", ".join(values) for day, values in found.items()}


def _returns(rows: Sequence[Row], column: str) -> Iterator[tuple[str, date]]:
    """A value that a source had dropped has most of its rows again. A rare one that comes and goes is no change."""
    counts: defaultdict[tuple[str, date], Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts[row["source"], row["day"]][row[column]] += row["n"]
    dropped: dict[tuple[str, str], bool] = {}
    for (source, day), count in counts.items():
        dropped |= {key: True for key in dropped if key[0] == source and key[1] not in count}
        for value, n in count.items():
            if dropped.setdefault((source, value), False) and value and 2 * n > count.total():
                dropped[source, value] = False
                yield value, day
