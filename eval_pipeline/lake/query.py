"""DuckDB over the lake."""

import glob
import re
import tempfile
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import duckdb

from eval_pipeline.errors import InputError
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import PARTITION_TYPES, TABLES, Table

T = TypeVar("T")
_ATTEMPTS = 20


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


def run_query(store: Store, query: str, fetch: Callable[[duckdb.DuckDBPyRelation], T], parameters: Any = None) -> T:
    """Runs a query over views of the tables, and returns what `fetch` takes from the result."""
    if not query.strip("; \t\r\n"):
        raise InputError("The query is empty.")
    # A view costs a listing of its table, so only those that the query names are made.
    words = set(re.findall(r"\w+", query.lower()))
    tables = [table for table in TABLES if table.name in words]
    if not tables or words & {"information_schema", "duckdb_views", "duckdb_columns"}:
        tables = list(TABLES)
    for attempt in range(1, _ATTEMPTS + 1):
        files = {table: store.files(table.name) for table in tables}
        try:
            with connect() as connection:
                connection.execute(";".join(_view(store, table, files[table]) for table in tables))
                result = connection.sql(query, params=parameters)
                return fetch(connection.sql("select true as done") if result is None else result)
        except duckdb.Error as error:
            # DuckDB can open a file twice, and fails if a writer replaced it in between.
            if attempt == _ATTEMPTS or all(store.files(table.name) == files[table] for table in tables):
                raise InputError(_explain(error)) from None
    raise AssertionError("unreachable")


def statements(script: str) -> list[str]:
    """The statements of a script, one by one."""
    try:
        with connect() as connection:
            return [statement.query for statement in connection.extract_statements(script)]
    except duckdb.Error as error:
        raise InputError(str(error)) from None


def _view(store: Store, table: Table, files: list[File]) -> str:
    columns = {table.partition: PARTITION_TYPES[table.partition], **table.columns}
    if not files:
        nulls = ", ".join(f'null::{kind} as "{name}"' for name, kind in columns.items())
        return f"create view {table.name} as select {nulls} where false"
    # The declared schema, rather than the first file's, so that a column added later reads null in older files.
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: null}}" for name, kind in table.columns.items()
    )
    paths = ", ".join(_literal(glob.escape(f"{store.root}/{file.path}")) for file in files)
    names = ", ".join(f'"{name}"' for name in columns)
    return (
        f"create view {table.name} as select {names} from read_parquet([{paths}], schema = map {{{schema}}}, "
        f"hive_partitioning = true, hive_types = {{{table.partition}: '{columns[table.partition]}'}})"
    )


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _explain(error: duckdb.Error) -> str:
    if isinstance(error, duckdb.CatalogException) and "Table with name" in str(error):
        return f"{str(error).splitlines()[0]} The tables are: {', '.join(table.name for table in TABLES)}."
    return str(error)
