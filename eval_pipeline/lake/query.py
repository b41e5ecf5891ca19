"""DuckDB over the lake."""

import glob
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from eval_pipeline.errors import IncompleteError, InputError, PipelineError, is_interrupt
from eval_pipeline.lake.catalogue import TABLES, VIEWS
from eval_pipeline.lake.folder import Folder
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import PARTITION_TYPES, Table, day_of
from eval_pipeline.lake.views import View
from eval_pipeline.scratch import own_folder
from eval_pipeline.times import day_range

if TYPE_CHECKING:
    from eval_pipeline.lake.bucket_query import Scan

T = TypeVar("T")
Row = dict[str, Any]
IN_DAYS = "day between $first and $last"
IN_IDS = """in (select unnest(from_json($ids, '["varchar"]')))"""  # for `as_ids`: a list binds far more slowly
_ATTEMPTS, _PINNED_ATTEMPTS = 20, 3
_ONE_SELECT = re.compile(r"\s*(?:select|from|with)\b[^;]*", re.IGNORECASE)
_SESSION = "set TimeZone = 'UTC'; set enable_progress_bar = false"
_FEW_DAYS = 60


def as_ids(ids: Iterable[str]) -> str:
    return json.dumps(list(ids))


def on_days(days: Iterable[date]) -> str:
    """A condition with the days written out, so that DuckDB opens only their files."""
    return "day in ({})".format(", ".join(f"date '{day}'" for day in sorted({date.min, *days})))


def connect(threads: int | None = None, megabytes: int | None = None) -> duckdb.DuckDBPyConnection:
    """An empty in-memory database that works in UTC and never downloads an extension."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            **({"threads": threads} if threads else {}),
            **({"memory_limit": f"{megabytes}MB"} if megabytes else {}),
            "python_enable_replacements": False,
            "temp_directory": f"{own_folder()}/duckdb-{uuid.uuid4().hex}",
        }
    )
    return connection.execute(_SESSION)


def cursor() -> duckdb.DuckDBPyConnection:
    """A connection with its own views, for reading only. Opening a database takes longer than most queries."""
    return _database(os.getpid()).cursor().execute(_SESSION)


@cache
def _database(pid: int) -> duckdb.DuckDBPyConnection:
    return connect().execute("set enable_external_file_cache = false")


def run_query(
    store: Store,
    query: str,
    fetch: Callable[[duckdb.DuckDBPyRelation], T],
    parameters: Any = None,
    opened: Callable[[], duckdb.DuckDBPyConnection] | None = None,
    days: tuple[date, date] | None = None,
) -> T:
    """Runs a query over views of the tables, in a database from `opened`, and returns what `fetch` takes from it.

    With `days`, the tables that are partitioned by day hold only that range, which spares DuckDB the other files.
    """
    if not query.strip("; \t\r\n"):
        raise InputError("The query is empty.")
    tables, views = _named(query)
    # Any other statement could leave a table or a setting behind in the shared database.
    opened = opened or (cursor if _ONE_SELECT.fullmatch(query) else connect)
    for attempt in range(1, _ATTEMPTS + 1):
        move = store.last_move()
        files = {table: table_files(store, table, days) for table in tables}
        with _scan(store, attempt) as scan, opened() as connection:
            try:
                made = [_table(connection, store, scan, table, files[table]) for table in tables]
                connection.execute(
                    ";".join([*made, *(f"create temp view {view.name} as {view.query}" for view in views)])
                )
                result = connection.sql(query, params=parameters)
                answer = fetch(connection.sql("select true as done") if result is None else result)
                if store.last_move() == move:  # or a session may have been read on its old day and its new one
                    return answer
            except RuntimeError as error:
                raise KeyboardInterrupt if is_interrupt(error) else error from None
            except (duckdb.Error, OSError) as error:
                if scan and isinstance(scan.failure, PipelineError):
                    raise scan.failure from None
                # A file can be opened twice, which fails if a writer replaced it in between.
                replaced = (scan and scan.failure) or any(
                    table_files(store, each, days) != files[each] for each in tables
                )
                if attempt == _ATTEMPTS or not replaced:
                    raise InputError(_explain(error)) from None
    raise IncompleteError("Sessions kept moving between days while the query ran. Run it again.")


def table_files(store: Store, table: Table, days: tuple[date, date] | None) -> list[File]:
    if not days or table.partition != "day":
        return store.files(table.name)
    if isinstance(store.medium, Folder) and (days[1] - days[0]).days < _FEW_DAYS:  # on S3, one listing is cheaper
        return [file for day in day_range(*days) for file in store.files(table.folder(day))]
    return [file for file in store.files(table.name) if days[0] <= day_of(file.path) <= days[1]]


def statements(script: str) -> list[str]:
    """The statements of a script, one by one."""
    try:
        with connect() as connection:
            return [statement.query for statement in connection.extract_statements(script)]
    except duckdb.Error as error:
        raise InputError(str(error)) from None


def _named(query: str) -> tuple[list[Table], list[View]]:
    """What a query names, itself or through views. Each table costs a listing, so the others are left out."""
    words = _words(query)
    if words & {"information_schema", "duckdb_views", "duckdb_columns"}:
        return list(TABLES), list(VIEWS)
    for view in reversed(VIEWS):
        if view.name in words:
            words |= _words(view.query)
    tables = [table for table in TABLES if table.name in words]
    return (tables, [view for view in VIEWS if view.name in words]) if tables else (list(TABLES), list(VIEWS))


def _words(query: str) -> set[str]:
    return set(re.findall(r"\w+", query.lower()))


def _scan(store: Store, attempt: int) -> AbstractContextManager["Scan | None"]:
    if isinstance(store.medium, Folder):
        return nullcontext()
    from eval_pipeline.lake.bucket_query import Scan

    return Scan(store.medium, pinned=attempt <= _PINNED_ATTEMPTS)


def _table(
    connection: duckdb.DuckDBPyConnection, store: Store, scan: "Scan | None", table: Table, files: list[File]
) -> str:
    """The statement that makes a table known to DuckDB. On S3 there is none: its dataset is registered."""
    if scan and files:
        connection.register(table.name, scan.dataset(table, files))
        return ""
    columns = {table.partition: PARTITION_TYPES[table.partition], **table.columns}
    if not files:
        nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in columns.items())
        return f"create temp view {table.name} as select {nulls} where false"
    # The declared schema, rather than the first file's, so that a column added later reads null in older files.
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: null}}" for name, kind in table.columns.items()
    )
    paths = ", ".join(_literal(glob.escape(f"{store.root}/{file.path}")) for file in files)
    names = ", ".join(f'"{name}"' for name in columns)
    return (
        f"create temp view {table.name} as select {names} from read_parquet([{paths}], schema = map {{{schema}}}, "
        f"hive_partitioning = true, hive_types = {{{table.partition}: '{columns[table.partition]}'}})"
    )


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _explain(error: Exception) -> str:
    if isinstance(error, duckdb.CatalogException) and "Table with name" in str(error):
        names = [table.name for table in TABLES] + [view.name for view in VIEWS]
        return f"{str(error).splitlines()[0]} The tables are: {', '.join(names)}."
    if column := re.search(r'Referenced column "(.*?)" not found', str(error)):
        if holders := [table.name for table in TABLES if column[1].lower() in table.columns]:
            return f"{error}\nThese tables have {column[1]}, so join one: {', '.join(holders)}."
        return f"{error}\nText goes in 'single quotes'. To list a table's columns: describe TABLE"
    return str(error)
