"""The one way to read and write a table's files."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from eval_pipeline.errors import InputError
from eval_pipeline.lake import tables
from eval_pipeline.lake.screen import screened
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import Table
from eval_pipeline.scratch import temporary_folder
from eval_pipeline.times import EPOCH

_TYPES = {
    tables.TEXT: pa.string(),
    tables.INT: pa.int64(),
    tables.REAL: pa.float64(),
    tables.BOOL: pa.bool_(),
    tables.TIME: pa.timestamp("us", "UTC"),
    tables.DATE: pa.date32(),
    f"{tables.TEXT}[]": pa.list_(pa.string()),
    f"{tables.DATE}[]": pa.list_(pa.date32()),
}
# A dictionary or a minimum and maximum of these would cost time and save nothing.
_BULKY = {"attributes", "events", "session", "input", "output", "arguments", "result"}
_UNIQUE = {"span_id", "parent_span_id", "start_time", "end_time", "start_ns", "end_ns", "digest", "call_id", "key"}
_ROW_GROUP_BYTES = 8 * 2**20
_LOOSE_ROWS = 2000


@cache
def schema(table: Table) -> pa.Schema:
    return pa.schema([(name, _TYPES[kind]) for name, kind in table.columns.items()])


def from_rows(table: Table, rows: Sequence[Sequence[Any]]) -> pa.Table:
    """Rows whose values are in the order of the table's columns."""
    if not rows:
        return schema(table).empty_table()
    columns = zip(schema(table), zip(*rows, strict=True), strict=True)
    return pa.Table.from_arrays([_array(values, field.type) for field, values in columns], schema=schema(table))


def _array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(kind):  # Arrow asks each datetime for its offset, which is slower
        return pa.array([value - EPOCH for value in values], pa.duration("us")).view(kind)
    return pa.array(values, kind)


def among(column: pa.ChunkedArray, values: Iterable[str]) -> pa.ChunkedArray:
    """For each entry of a text column, whether it is one of the values."""
    return pc.is_in(column, pa.array(list(values), pa.string()))


def open_file(store: Store, path: str, footer_only: bool = False) -> pq.ParquetFile | None:
    try:
        file = store.open(path, footer_only)
        return None if file is None else pq.ParquetFile(file, pre_buffer=False)
    except pa.ArrowInvalid:
        raise InputError(
            f"{store.root}/{path} is damaged. Delete it, then run `backfill --refetch` for its day."
        ) from None


def stamp_of(store: Store, path: str) -> str | None:
    """A file's stamp, as a Snapshot gives it. On S3 a Snapshot downloads the whole file, and this only its end."""
    return _stamp(open_file(store, path, footer_only=True))


def _stamp(file: pq.ParquetFile | None) -> str | None:
    return None if file is None else str((file.metadata.metadata or {}).get(b"stamp", b""), "ascii")


class Snapshot:
    """A file as it was when opened, whatever writers do later. A file that does not exist has no rows."""

    def __init__(self, table: Table, file: pq.ParquetFile | None) -> None:
        self.table, self._file = table, file

    @classmethod
    def of(cls, store: Store, table: Table, path: str) -> Self:
        return cls(table, open_file(store, path))

    @property
    def stamp(self) -> str | None:
        """A fingerprint of what the file was made from: empty if it is known to be stale, None if there is no file."""
        return _stamp(self._file)

    @property
    def n_rows(self) -> int:
        return int(self._file.metadata.num_rows) if self._file else 0

    @property
    def n_groups(self) -> int:
        return int(self._file.num_row_groups) if self._file else 0

    def group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        """One row group, in the declared schema: a column that an older release did not write reads null."""
        assert self._file
        fields = self._fields(columns)
        rows = self._file.read_row_group(number, columns=fields.names, use_threads=False)
        present = set(rows.column_names)
        arrays = [rows[field.name] if field.name in present else pa.nulls(len(rows), field.type) for field in fields]
        return pa.Table.from_arrays(arrays, schema=fields)

    def groups(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return (self.group(number, columns) for number in range(self.n_groups))

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables([self._fields(columns).empty_table(), *self.groups(columns)])

    def _fields(self, columns: Sequence[str] | None) -> pa.Schema:
        declared = schema(self.table)
        return declared if columns is None else pa.schema([declared.field(name) for name in columns])


def _writer(path: Path, fields: pa.Schema) -> pq.ParquetWriter:
    small = [name for name in fields.names if name not in _BULKY]
    return pq.ParquetWriter(
        path,
        fields,
        compression="zstd",
        compression_level=1,
        use_dictionary=[name for name in small if name not in _UNIQUE],
        write_statistics=small,
    )


class Draft:
    """A file being written outside the lake. Nothing shows until it is published."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._folder = temporary_folder()
        self._path = Path(self._folder.name) / "draft.parquet"
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._loose: list[Sequence[Any]] = []
        self._loose_bytes = 0
        self._writer = _writer(self._path, schema(table))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._writer.close()
        finally:
            self._folder.cleanup()

    def add(self, rows: pa.Table) -> None:
        if len(rows):
            self._waiting.append(rows)
            self._waiting_bytes += rows.nbytes
            if self._waiting_bytes >= _ROW_GROUP_BYTES:
                self.flush()

    def extend(self, rows: Iterable[Sequence[Any]], n_bytes: int = 0) -> None:
        """Adds rows whose values are in the order of the table's columns. `n_bytes` is the size of their long texts."""
        self._loose += rows
        self._loose_bytes += n_bytes
        if len(self._loose) >= _LOOSE_ROWS or self._loose_bytes >= _ROW_GROUP_BYTES:
            self._convert()

    def _convert(self) -> None:
        loose, self._loose, self._loose_bytes = self._loose, [], 0
        if loose:
            self.add(from_rows(self.table, loose))

    def flush(self) -> None:
        """Writes the rows added so far as one row group."""
        self._convert()
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
            self._waiting, self._waiting_bytes = [], 0

    def finish(self, stamp: str = "") -> None:
        if self._writer.is_open:
            self.flush()
            self._writer.add_key_value_metadata({"stamp": stamp})
            self._writer.close()

    def snapshot(self) -> Snapshot:
        self.finish()
        return Snapshot(self.table, pq.ParquetFile(self._path, pre_buffer=False))

    def publish(self, store: Store, path: str, stamp: str = "") -> None:
        self.finish(stamp)
        store.publish(self._path, path)


def replace(store: Store, table: Table, path: str, parts: Iterable[pa.Table], stamp: str = "") -> None:
    """Replaces one file with these rows: masked, and without any that are forgotten or expired."""
    with Draft(table) as draft:
        for rows in screened(store, table, parts):
            draft.add(rows)
        draft.publish(store, path, stamp)


def rewrite(store: Store, path: str, change: Callable[[pa.Table], pa.Table]) -> None:
    """Changes the rows of a file of any table. Its new stamp matches nothing, so the stages look at it again."""
    if (file := open_file(store, path)) is None:
        return
    with temporary_folder() as folder:
        with _writer(draft := Path(folder) / "draft.parquet", file.schema_arrow.remove_metadata()) as writer:
            for number in range(file.num_row_groups):
                if len(rows := change(file.read_row_group(number, use_threads=False))):
                    writer.write_table(rows)
            writer.add_key_value_metadata({"stamp": uuid.uuid4().hex})
        store.publish(draft, path)


def rows_of(snapshot: Snapshot, session_ids: pa.Array | pa.ChunkedArray) -> Iterator[pa.Table]:
    """The rows of a file that belong to these sessions."""
    if len(session_ids):
        wanted = pc.is_in(snapshot.read(["session_id"])["session_id"], session_ids)
        for rows in snapshot.groups():
            yield rows.filter(wanted[: len(rows)])
            wanted = wanted[len(rows) :]
