"""The Parquet tables, in a folder or on S3."""

from collections.abc import Iterator, Sequence
from datetime import date
from os import PathLike
from typing import TYPE_CHECKING, Any

from eval_pipeline.errors import InputError
from eval_pipeline.lake.query import run_query
from eval_pipeline.lake.store import Store
from eval_pipeline.privacy.ids import pseudonym
from eval_pipeline.times import parse_day

if TYPE_CHECKING:
    import pandas as pd

    from eval_pipeline.privacy.policy import Policy
    from eval_pipeline.traces.session import Session

Parameters = Sequence[Any] | dict[str, Any] | None


class Lake:
    """Reads a lake. Opening one writes nothing, and reading never waits for a writer."""

    def __init__(self, path: str | PathLike[str] = "lake", policy: "Policy | None" = None) -> None:
        self.store = Store(path, policy)

    def sql(self, query: str, parameters: Parameters = None, days: tuple[date, date] | None = None) -> "pd.DataFrame":
        """The result of a DuckDB query over the tables. Give values as `parameters`, for `?` or `$name`.

        With `days`, a first and a last, the tables that are partitioned by day hold only those, and open sooner.
        """
        frame: pd.DataFrame = run_query(self.store, query, lambda result: result.df(), parameters, days=days)
        return frame

    def rows(
        self, query: str, parameters: Parameters = None, days: tuple[date, date] | None = None
    ) -> list[dict[str, Any]]:
        """The same as `sql`, as a list of dictionaries."""
        rows: list[dict[str, Any]] = run_query(
            self.store, query, lambda result: result.to_arrow_table().to_pylist(), parameters, days=days
        )
        return rows

    def session(self, session_id: str) -> "Session":
        """One session, as evaluators see it."""
        from eval_pipeline.traces.session import decode_session

        query = "select session from transcripts where session_id in (?, ?)"
        for row in self.rows(query, [session_id, pseudonym(session_id)]):
            if row["session"] is not None:
                return decode_session(row["session"])
        raise InputError(
            f"{self.store.root} has no session {session_id!r}. "
            'List them with: eval-pipeline sql "select day, session_id, input from sessions"'
        )

    def sessions(self, day: date | str) -> Iterator["Session"]:
        """The sessions that began on a UTC day."""
        from eval_pipeline.lake.transcripts import Transcripts

        return Transcripts(self.store, parse_day(day)).read()
