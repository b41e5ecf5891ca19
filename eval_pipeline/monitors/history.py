"""What the monitors need to know of a range of days, read from the lake in a few queries."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from eval_pipeline.lake import Lake
from eval_pipeline.lake.query import Row, on_days, table_files
from eval_pipeline.lake.tables import DAYS, day_of
from eval_pipeline.monitors.evidence import HISTORY_DAYS
from eval_pipeline.monitors.settings import LatencyMonitor

Group = tuple[str, str | None]  # a source and an agent version

_TRAFFIC = """
select day, source, agent_version, count(*) filter (run is null) as n_sessions,
       count(*) filter (run is null and n_turns > 0) as n_mapped,
       count(*) filter (run is not null) as n_trials,
       sum(n_turns) filter (run is null)::double as n_turns,
       sum(n_turns * n_turns) filter (run is null)::double as lumps,
       count(cost_usd) filter (run is null) as n_priced,
       round(avg(cost_usd) filter (run is null), 10) as cost,
       round(var_pop(cost_usd) filter (run is null), 14) as cost_variance
from sessions group by all order by all
"""
# A turn does not say which version took it. Most days have one, and are spared the join.
_LATENCY = """
select day, source, agent_version, count(duration_ms) as n_timed, {columns} from (
    select day, source, null::varchar as agent_version, duration_ms from turns
    where not {mixed}
    union all
    select day, turns.source, agent_version, turns.duration_ms
    from (from turns where {mixed}) as turns
    join (from sessions where {mixed} and run is null) as sessions using (day, session_id)
) group by day, source, agent_version
"""
_DURATIONS = """
select day, sessions.source, agent_version, list(turns.duration_ms) as durations
from turns join sessions using (day, session_id)
where run is null and turns.duration_ms is not null
group by all having count(distinct session_id) < {under:d}
"""


@dataclass
class History:
    """These days, and those before them that their baselines need."""

    lake: Lake
    days: Sequence[date]
    sources: Sequence[str]  # the configured ones
    backends: Sequence[str]  # those of them that are read by time, and not by file
    today: date
    sample: float  # the share of sessions that judges see

    @property
    def bounds(self) -> tuple[date, date]:
        return self.days[0] - timedelta(days=HISTORY_DAYS), self.days[-1]

    @cached_property
    def traffic(self) -> dict[date, dict[Group, Row]]:
        """Counts and costs of production sessions."""
        found: defaultdict[date, dict[Group, Row]] = defaultdict(dict)
        for row in self._sessions:
            if row["n_sessions"]:
                found[row["day"]][row["source"], row["agent_version"]] = row
        return found

    @cached_property
    def scores(self) -> dict[str, dict[tuple[date, Group], Row]]:
        """Rows of `daily_scores`, by evaluator. Where a day has two versions of one, the lesser counts as unscored."""
        found: defaultdict[str, dict[tuple[date, Group], Row]] = defaultdict(dict)
        for row in self._rows("from daily_scores order by n, evaluator_version"):
            rows, key = found[row["evaluator"]], (row["day"], (row["source"], row["agent_version"]))
            if (lesser := rows.get(key)) and row["coverage"] is not None:
                row["coverage"] *= row["n"] / (row["n"] + lesser["n"])
            rows[key] = row
        return found

    def latencies(self, monitors: Mapping[str, LatencyMonitor]) -> dict[tuple[date, Group], Row]:
        """Under each monitor's name: its percentile, and the turns within its alert level and within its target."""
        seen: defaultdict[tuple[date, str], list[Row]] = defaultdict(list)
        for row in self._sessions:
            seen[row["day"], row["source"]].append(row)
        mixed = {day for (day, _), rows in seen.items() if len(rows) > 1 or (rows[0]["n_trials"] and rows[0]["lumps"])}
        shares = [each.percentile / 100 for each in monitors.values()]
        limits = [limit for each in monitors.values() for limit in (each.alert_ms, each.target_ms or each.alert_ms)]
        within = ", ".join(f"count_if(duration_ms <= {limit!r})::bigint" for limit in limits)
        query = _LATENCY.format(
            columns=f"quantile_disc(duration_ms, {shares}) as percentiles, [{within}] as within",
            mixed=on_days(mixed),
        )
        found = {}
        for row in self._rows(query):
            day, source = row["day"], row["source"]
            if row["n_timed"] and (day, source) in seen:
                version = row["agent_version"] if day in mixed else seen[day, source][0]["agent_version"]
                found[day, (source, version)] = {"n_timed": row["n_timed"]} | {
                    name: (row["percentiles"][at], *row["within"][2 * at : 2 * at + 2])
                    for at, name in enumerate(monitors)
                }
        return found

    def durations(self, under: int) -> dict[tuple[date, Group], list[float]]:
        """Of each turn, where a version has `under` so many sessions in a day. Percentiles do not add up."""
        rows = self._rows(_DURATIONS.format(under=under))
        return {(row["day"], (row["source"], row["agent_version"])): row["durations"] for row in rows}

    @cached_property
    def fetches(self) -> dict[tuple[date, str], Row]:
        return {(row["day"], row["source"]): row for row in self._rows("from fetches")}

    def groups(self, day: date) -> list[tuple[str | None, str | None]]:
        """The sources and versions with sessions, and each configured source that has none."""
        busy = self.traffic[day]
        heard = {source for source, _ in busy}
        return [*busy, *((source, None) for source in self.sources if source not in heard)] or [(None, None)]

    def gap(self, day: date, source: str | None) -> str | None:
        """Why the lake may lack some of a day's sessions."""
        fetch = self.fetches.get((day, source or ""))
        if fetch and fetch["error"]:
            return f"The source could not be read: {fetch['error']}"
        if day not in self._evaluated or (source in self.backends and not fetch):
            return f"The day has not been evaluated. Run: eval-pipeline backfill --from {day} --to {day}"
        if fetch and day < self.today and fetch["time"].date() <= day:
            return f"The source was last read before the day ended. Run: eval-pipeline sweep --day {day}"
        return None

    @cached_property
    def _sessions(self) -> list[Row]:
        return self._rows(_TRAFFIC)

    @cached_property
    def _evaluated(self) -> set[date]:
        return {day_of(file.path) for file in table_files(self.lake.store, DAYS, self.bounds)}

    def _rows(self, query: str) -> list[Row]:
        return self.lake.rows(query, days=self.bounds)
