"""DuckDB over the lake."""

import glob
import re
import tempfile
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import date
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.lake.catalogue import TABLES, VIEWS
from eval_pipeline.lake.folder import Folder
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import PARTITION_TYPES, Table, day_of
from eval_pipeline.lake.views import View

if TYPE_CHECKING:
    from eval_pipeline.lake.bucket_query import Scan

T = TypeVar("T")
_ATTEMPTS, _PINNED_ATTEMPTS = 20, 3


def connect(threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """An empty in-memory database that works in UTC and never downloads an extension."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            **({"threads": threads} if threads else {}),
            "python_enable_replacements": False,
            "temp_directory": f"{tempfile.gettempdir()}/eval-pipeline-duckdb-{uuid.uuid4().hex}",
        }
    )
    return connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")


def run_query(
    store: Store,
    query: str,
    fetch: Callable[[duckdb.DuckDBPyRelation], T],
    parameters: Any = None,
    opened: Callable[[], duckdb.DuckDBPyConnection] = connect,
    days: tuple[date, date] | None = None,
) -> T:
    """Runs a query over views of the tables, in a database from `opened`, and returns what `fetch` takes from it.

    With `days`, the tables that are partitioned by day hold only that range, which spares DuckDB the other files.
    """
    if not query.strip("; \t\r\n"):
        raise InputError("The query is empty.")
    tables, views = _named(query)
    for attempt in range(1, _ATTEMPTS + 1):
        files = {table: _files(store, table, days) for table in tables}
        with _scan(store, attempt) as scan, opened() as connection:
            try:
                made = [_table(connection, store, scan, table, files[table]) for table in tables]
                connection.execute(
                    ";".join([*made, *(f"create temp view {view.name} as {view.query}" for view in views)])
                )
                result = connection.sql(query, params=parameters)
                return fetch(connection.sql("select true as done") if result is None else result)
            except (duckdb.Error, OSError) as error:
                if scan and isinstance(scan.failure, PipelineError):
                    raise scan.failure from None
                # A file can be opened twice, which fails if a writer replaced it in between.
                replaced = (scan and scan.failure) or any(_files(store, each, days) != files[each] for each in tables)
                if attempt == _ATTEMPTS or not replaced:
                    raise InputError(_explain(error)) from None
    raise AssertionError("unreachable")


def _files(store: Store, table: Table, days: tuple[date, date] | None) -> list[File]:
    if not days or table.partition != "day":
        return store.files(table.name)
    first, last = map(table.folder, days)
    if isinstance(store.medium, Folder):  # on S3, one listing is cheaper than one for each day
        folders = (f"{table.name}/{name}" for name in store.names(table.name))
        return [file for folder in folders if first <= folder <= last for file in store.files(folder)]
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
    return str(error)
