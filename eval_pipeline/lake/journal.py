"""Every paid reply, written as it comes to `verdicts` or `replies`, and found again by its key."""

import threading
import uuid
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from eval_pipeline.lake import tombstones
from eval_pipeline.lake.key_index import KeyIndex, prefixes
from eval_pipeline.lake.parquet import Draft, Snapshot, from_rows, replace
from eval_pipeline.lake.screen import screened, without_forgotten
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import Table

# A writer replaces its own file at each save, and starts another at this size.
_FILE_ROWS, _FILE_BYTES = 5000, 4 * 2**20
_FILES_UNTIL_INDEXED = 16


class Paid(NamedTuple):
    """A row of either table, in the order of its columns."""

    key: str  # 32 hex digits
    time: datetime
    session_id: str | None
    run: str | None
    asker: str
    model: str
    answer: str | None  # None when the reply could not be read: it was paid for, and is not reused
    note: str | None
    input_tokens: int | None
    cached_input_tokens: int | None
    cache_write_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    shortened_to: int | None = None
    batch: str | None = None


class Journal:
    """Holds 12 bytes for each stored row, which is read from its file when asked for. Threads may share it."""

    def __init__(self, store: Store, table: Table) -> None:
        self._store, self._table = store, table
        self._index, self._index_path = KeyIndex.decode(None), f"_state/keys/{table.name}"
        self._in_copy: set[File] = set()  # the files that the lake's copy of the index covers
        self._rows: Callable[[File], dict[str, list[Paid]]] = lru_cache(maxsize=32)(self._read)
        self._recent: dict[str, list[Paid]] = {}  # unsaved, or in the open file
        self._unsaved: list[Paid] = []
        self._open = self._arrow([])
        self._open_keys: list[str] = []
        self._open_path, self._open_day = "", date.min
        self._finding, self._saving = threading.Lock(), threading.Lock()
        self.is_read = False

    def refresh(self) -> None:
        """Learns of the rows that other processes have saved since the last call."""
        with self._saving:
            stored = None if self.is_read else KeyIndex.decode(self._store.read(self._index_path))
            listed = [file for file in self._store.files(self._table.name) if file.path != self._open_path]
            if stored:
                self._in_copy = set(stored.files)
            index = (stored or self._index).only(set(listed))
            known = set(index.files)
            index = index.adding({file: self._prefixes(file) for file in listed if file not in known})
            with self._finding:
                self._index = index
            self.is_read = True

    def find(self, key: str) -> list[Paid]:
        """Every attempt that was paid for under this key."""
        with self._finding:
            found, index = list(self._recent.get(key, ())), self._index
        files = index.files_with(key)
        return [paid for file in files for paid in self._rows(file).get(key, ())] + found if files else found

    def add(self, paid: Paid) -> None:
        with self._finding:
            self._unsaved.append(paid)
            self._recent.setdefault(paid.key, []).append(paid)

    def save(self) -> None:
        with self._saving:
            while self._unsaved:
                day = self._unsaved[0].time.date()
                if day != self._open_day or len(self._open_keys) >= _FILE_ROWS or self._open.nbytes >= _FILE_BYTES:
                    self._close()
                    self._open_path, self._open_day = f"{self._table.folder(day)}/{uuid.uuid4().hex}.parquet", day
                new = list(takewhile(lambda paid: paid.time.date() == self._open_day, self._unsaved[:_FILE_ROWS]))
                # Each row is masked once, but its session may be forgotten at any time.
                rows = pa.concat_tables([self._open, *screened(self._store, self._table, [self._arrow(new)])])
                with self._store.lock([self._table.name]), Draft(self._table) as draft:  # `forget` rewrites files too
                    rows = without_forgotten(tombstones.current(self._store), rows.combine_chunks())
                    draft.add(rows)
                    draft.publish(self._store, self._open_path)
                self._open = rows
                self._open_keys += [paid.key for paid in new]
                with self._finding:
                    del self._unsaved[: len(new)]

    def save_index(self) -> None:
        """Renews the lake's copy of the index, once enough files have changed to repay writing all of it."""
        with self._saving:
            if self.is_read and len(self._in_copy.symmetric_difference(self._index.files)) >= _FILES_UNTIL_INDEXED:
                self._store.write(self._index_path, self._index.encode())
                self._in_copy = set(self._index.files)

    def let_save(self) -> None:
        """Waits for a save that is under way. Beside two busy threads, it would take seconds to get its turns."""
        with self._saving:
            pass

    def write_once(self, name: str, day: date, rows: Sequence[Paid]) -> None:
        """Stores rows under a name, so that doing it again after a crash adds none."""
        rows = sorted(rows, key=lambda paid: paid.key)
        for start in range(0, len(rows), _FILE_ROWS):
            path = f"{self._table.folder(day)}/{name}-{start // _FILE_ROWS}.parquet"
            with self._store.lock([self._table.name]):
                replace(self._store, self._table, path, [self._arrow(rows[start : start + _FILE_ROWS])])

    def _arrow(self, rows: Sequence[Paid]) -> pa.Table:
        return from_rows(self._table, [paid[: len(self._table.columns)] for paid in rows])

    def _close(self) -> None:
        """Moves the open file's rows out of memory."""
        if self._open_keys:
            index = self._index.adding({File(self._open_path, 0, ""): prefixes(self._open_keys)})
            with self._finding:
                self._index = index
                for key in self._open_keys:
                    del self._recent[key][0]
                    if not self._recent[key]:
                        del self._recent[key]
            self._open, self._open_keys = self._arrow([]), []

    def _prefixes(self, file: File) -> NDArray[np.uint64]:
        return prefixes(Snapshot.of(self._store, self._table, file.path).read(["key"])["key"].to_pylist())

    def _read(self, file: File) -> dict[str, list[Paid]]:
        columns = Snapshot.of(self._store, self._table, file.path).read().columns
        rows: dict[str, list[Paid]] = {}
        for paid in map(Paid, *(column.to_pylist() for column in columns)):
            rows.setdefault(paid.key, []).append(paid)
        return rows
