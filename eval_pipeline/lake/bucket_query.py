"""Tables on S3 as pyarrow datasets, of which DuckDB reads only the partitions and columns that it needs.

The dataset prunes, and the reading is done here. Arrow's own S3 client cannot ask for one version of a file, and its
scanner deadlocks on a file system written in Python.
"""

import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from functools import partial
from types import SimpleNamespace
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from eval_pipeline.errors import PipelineError
from eval_pipeline.lake.bucket import Bucket
from eval_pipeline.lake.objects import Refused
from eval_pipeline.lake.parquet import Snapshot, schema
from eval_pipeline.lake.store import File
from eval_pipeline.lake.tables import Table

_WHOLE_BYTES = 2**20  # a smaller file costs one request, not one for its footer and more for its columns
_GAP_BYTES = 64 * 2**10  # columns this close together come in one request
_AHEAD = 16


class Scan:
    """What one query reads.

    When `pinned`, it reads the listed version of each file or fails, so it sees the lake as it was when listed.
    Otherwise it takes whole files as they come, and so ends however busy the writers are.
    """

    def __init__(self, bucket: Bucket, pinned: bool) -> None:
        self.failure: Exception | None = None  # DuckDB passes on only an error's text
        self._bucket, self._pinned, self._pool = bucket, pinned, ThreadPoolExecutor(_AHEAD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def dataset(self, table: Table, files: Sequence[File]) -> ds.Dataset:
        return _Dataset(self, table, files)

    def run(self, jobs: Iterator[Callable[[], pa.Table]]) -> Iterator[pa.RecordBatch]:
        """The jobs' rows, in order. It works further ahead as it goes, so that `limit 1` costs little."""
        coming: deque[Future[pa.Table]] = deque()
        try:
            for number, job in enumerate(jobs):
                coming.append(self._pool.submit(job))
                if len(coming) > min(number * 3 // 4, _AHEAD):
                    yield from coming.popleft().result().to_batches()
            while coming:
                yield from coming.popleft().result().to_batches()
        except (Refused, PipelineError) as error:
            self.failure = error
            raise

    def parts(self, table: Table, file: File, columns: list[str]) -> Iterator[Callable[[], pa.Table]]:
        """Functions that each read a part of a file."""
        if self._pinned and file.size <= _WHOLE_BYTES:
            yield lambda: Snapshot(table, pq.ParquetFile(pa.BufferReader(self._get(file)))).read(columns)
            return
        if self._pinned:
            footer = pq.read_metadata(_Ranges(partial(self._get, file), file.size))
            for number in range(footer.num_row_groups):
                yield partial(self._group, table, file, footer, number, columns)
        elif (copy := self._bucket.open(file.path, footer_only=False)) is not None:
            snapshot = Snapshot(table, pq.ParquetFile(copy, pre_buffer=False))
            yield from (snapshot.group(number, columns).slice for number in range(snapshot.n_groups))

    def _group(self, table: Table, file: File, footer: pq.FileMetaData, number: int, columns: list[str]) -> pa.Table:
        ranges: list[list[int]] = []
        for chunk in map(footer.row_group(number).column, range(footer.num_columns)):
            if chunk.path_in_schema.partition(".")[0] in columns:
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                if not ranges or start - ranges[-1][1] > _GAP_BYTES:
                    ranges.append([start, start])
                ranges[-1][1] = start + chunk.total_compressed_size
        source = _Ranges(partial(self._get, file), file.size, ranges)
        return Snapshot(table, pq.ParquetFile(source, metadata=footer, pre_buffer=False)).group(number, columns)

    def _get(self, file: File, *bounds: int) -> bytes:
        part = {"Range": f"bytes={bounds[0]}-{bounds[1] - 1}"} if bounds else {}
        return self._bucket.objects.get(file.path, lambda _, chunks: b"".join(chunks), IfMatch=file.version, **part)


class _Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    def __init__(self, scan: Scan, table: Table, files: Sequence[File]) -> None:
        self._scan, self._table, self._files = scan, table, {file.path: file for file in files}
        parquet, nowhere = ds.ParquetFileFormat(), SubTreeFileSystem(os.devnull, LocalFileSystem())
        partition = pa.field(table.partition, pa.date32() if table.partition == "day" else pa.string())
        fragments = [
            parquet.make_fragment(file.path, nowhere, ds.field(partition.name) == self._value(file)) for file in files
        ]
        super().__init__(fragments, schema(table).insert(0, partition), parquet, nowhere)

    def scanner(self, columns: list[str] | None = None, filter: ds.Expression | None = None) -> Any:
        names = self.schema.names if columns is None else columns
        wanted = {*names, *re.findall(r"\w+", str(filter))}
        # With no column at all, there would be no rows to count.
        stored = [name for name in self._table.columns if name in wanted] or list(self._table.columns)[:1]

        def rows(read: Callable[[], pa.Table], file: File) -> pa.Table:
            found = read()
            found = found.add_column(0, self._table.partition, pa.repeat(self._value(file), len(found)))
            return (found if filter is None else found.filter(filter)).select(names)

        files = [self._files[fragment.path] for fragment in self.get_fragments(filter)]
        jobs = (partial(rows, read, file) for file in files for read in self._scan.parts(self._table, file, stored))
        reader = pa.RecordBatchReader.from_batches(pa.schema(map(self.schema.field, names)), self._scan.run(jobs))
        return SimpleNamespace(to_reader=lambda: reader)

    def _value(self, file: File) -> date | str:
        value = unquote(file.path.split("/")[1].partition("=")[2])
        return date.fromisoformat(value) if self._table.partition == "day" else value


class _Ranges(io.RawIOBase):
    """A file that is downloaded in pieces: the given ranges at once, and any other when it is read."""

    def __init__(self, get: Callable[[int, int], bytes], size: int, ranges: Sequence[Sequence[int]] = ()) -> None:
        self._get, self._size, self._position = get, size, 0
        self._pieces = {start: get(start, end) for start, end in ranges}

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, end = self._position, self._size if size < 0 else min(self._position + size, self._size)
        self._position = end
        for offset, piece in self._pieces.items():
            if offset <= start and end <= offset + len(piece):
                return piece[start - offset : end - offset]
        return self._get(start, end)
