"""Dagster's event log in SQLite, made quick enough for a run of many days.

A run stores two events for each day of each asset. Dagster's own class builds a new engine for each statement, and so
compiles each anew. The file is the same, and its own class can read it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import compress

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import ConsolidatedSqliteEventLogStorage, SqlEventLogStorageTable
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher

_BUSY_SECONDS = 60
_Listener = Callable[[dg.EventLogEntry, str], None]


class EventLog(ConsolidatedSqliteEventLogStorage):
    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.URL.create("sqlite", database=self.get_db_path())  # type: ignore[no-untyped-call]
        engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS}, max_overflow=-1)
        # With the write-ahead log, a power cut can then lose the last events, but cannot damage the file.
        sqlalchemy.event.listen(engine, "connect", lambda sqlite, _: sqlite.execute("pragma synchronous = normal"))
        return engine

    @contextmanager
    def index_connection(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def run_connection(self, run_id: str | None) -> AbstractContextManager[sqlalchemy.Connection]:
        return self.index_connection()

    def has_table(self, table_name: str) -> bool:
        return sqlalchemy.inspect(self._engine).has_table(table_name)

    def store_event_batch(self, events: Sequence[dg.EventLogEntry]) -> None:
        """The events of many days in one transaction. An asset's own row needs only the last of them."""
        keys = [event.get_dagster_event().asset_key for event in events]
        of_assets, insert = list(compress(events, keys)), SqlEventLogStorageTable.insert()
        with self.index_connection() as connection:
            ids = [connection.execute(insert, self._event_to_row(event)).lastrowid for event in of_assets]
        self.store_asset_event_tags(of_assets, ids)
        for last in {key: place for place, key in enumerate(filter(None, keys))}.values():
            self.store_asset_event(of_assets[last], ids[last])
        for event, key in zip(events, keys, strict=True):
            if key is None:
                self.store_event(_for_the_whole_run(event))

    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        """Dagster's class waits for the file to change, but with connections open only its write-ahead log does."""
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: _Listener) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: _Listener) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        self._engine.dispose()


def _for_the_whole_run(entry: dg.EventLogEntry) -> dg.EventLogEntry:
    """A check has one result for a run, but Dagster plans one for each day, and those stay unanswered."""
    event = entry.get_dagster_event()
    if event.event_type != dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED:
        return entry
    planned = event.asset_check_planned_data
    whole = type(planned)(asset_key=planned.asset_key, check_name=planned.check_name)
    return entry._replace(dagster_event=event._replace(event_specific_data=whole))
