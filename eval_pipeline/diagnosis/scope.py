"""Which sessions a command is about: production days, a run's trials, or some sessions by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import Snapshot
from eval_pipeline.lake.query import IN_IDS, Row, as_ids
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.tables import SESSIONS
from eval_pipeline.privacy.ids import pseudonym
from eval_pipeline.times import Day, day_bounds, day_range, parse_day


@dataclass(frozen=True)
class Scope:
    days: Sequence[date]
    run: str | None = None
    session_ids: frozenset[str] | None = None  # these, whether or not they failed

    @property
    def bounds(self) -> tuple[date, date]:
        return min(self.days, default=date.min), max(self.days, default=date.min)

    @property
    def where(self) -> str:
        """A condition on a table with `run` and `session_id`, for `rows`."""
        return "run is not distinct from $run::varchar" + f" and session_id {IN_IDS}" * (self.session_ids is not None)

    def rows(self, lake: Lake, query: str) -> list[Row]:
        """Runs a query over these days alone."""
        ids = {} if self.session_ids is None else {"ids": as_ids(self.session_ids)}
        return lake.rows(query, {"run": self.run} | ids, self.bounds)


def production_days(lake: Lake) -> tuple[date, date] | None:
    """The first and the last that have sessions."""

    def has_some(day: date) -> bool:
        return bool(Snapshot.of(lake.store, SESSIONS, SESSIONS.path(day)).read(["run"])["run"].null_count)

    days = [date.fromisoformat(name[4:]) for name in lake.store.names(SESSIONS.name) if name.startswith("day=")]
    first, last = (next(filter(has_some, order), None) for order in (days, days[::-1]))
    return (first, last) if first and last else None


def scope_for(lake: Lake, first: Day, last: Day, run: str | None, n_days: int) -> Scope:
    """By default, `n_days` up to the latest day that has production sessions."""
    if run is not None:
        if first or last:
            raise InputError("Give either a run or days, not both.")
        files = RunFiles(lake.store, run)
        files.record()
        return Scope(sorted({row["day"] for row in files.read(TRIALS) if row["day"]}), run)
    if (known := production_days(lake)) is None:
        raise InputError(f"{lake.store.root} has no production sessions. Run `sweep`, `backfill` or `score` first.")
    end = day_bounds(first, last)[1] if last else known[1]
    start = parse_day(first) if first else end - timedelta(days=min(n_days, end.toordinal()) - 1)
    if not (days := day_range(max(start, known[0]), min(end, known[1]))):
        raise InputError(f"There are no sessions on those days. The lake has {known[0]} to {known[1]}.")
    return Scope(days)


def find_sessions(lake: Lake, session_ids: Sequence[str]) -> list[Row]:
    """The `session_id`, `day` and `run` of each, in the order given. An id that the lake lacks is refused."""
    query = f"select session_id, day, run from sessions where session_id {IN_IDS}"
    rows = lake.rows(query, {"ids": as_ids([*session_ids, *map(pseudonym, session_ids)])})
    by_id = {row["session_id"]: row for row in rows}
    found = {each: by_id.get(each) or by_id.get(pseudonym(each)) for each in session_ids}
    if missing := [each for each, row in found.items() if row is None]:
        more = f", nor {len(missing) - 5:,} more of those given" if len(missing) > 5 else ""
        raise InputError(f"{lake.store.root} has no session {', '.join(map(repr, missing[:5]))}{more}.")
    return list({row["session_id"]: row for row in found.values() if row}.values())


def scopes_of(sessions: Sequence[Row]) -> list[Scope]:
    """One for production, and one for each run, that any of these sessions belong to."""
    runs: dict[str | None, list[Row]] = {}
    for row in sessions:
        runs.setdefault(row["run"], []).append(row)
    return [
        Scope(sorted({row["day"] for row in rows}), run, frozenset(row["session_id"] for row in rows))
        for run, rows in runs.items()
    ]


def scopes_for(lake: Lake, session_ids: Sequence[str], first: Day, last: Day, run: str | None) -> list[Scope]:
    """Of some sessions, or else of a run or some days: by default, the latest."""
    if not session_ids:
        return [scope_for(lake, first, last, run, 1)]
    if first or last or run:
        raise InputError("Give either sessions, or days, or a run.")
    return scopes_of(find_sessions(lake, session_ids))
