"""The `verdicts` table: every paid answer, on the day it was paid for, found again by its key."""

import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.parquet import Snapshot, from_rows, replace
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import VERDICTS

# A writer replaces its own file at each save, and starts another at this size.
_FILE_ROWS = 5000
_ENTRY = np.dtype([("key", "S32"), ("file", np.int32), ("row", np.int32)])


class Verdict(NamedTuple):
    key: str
    time: datetime
    session_id: str
    evaluator: str
    judge_model: str
    label: str | None  # None when the reply could not be read: it was paid for, and is not reused
    reason: str | None
    input_tokens: int | None
    cached_input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None

    @classmethod
    def now(cls, key: str, *rest: Any) -> "Verdict":
        return cls(key, datetime.now(UTC), *rest)


class Verdicts:
    """Holds only the keys in memory. An answer is read from its file when it is asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: list[File] = []
        self._entries = np.empty(0, _ENTRY)
        self._keys = self._entries["key"]
        self._rows: Callable[[File], list[Verdict]] = lru_cache(maxsize=16)(self._read)
        self._recent: dict[str, Verdict] = {}
        self._unsaved: list[Verdict] = []
        self._saved: list[pa.Table] = []  # the rows of the file being written
        self._day: date | None = None
        self._path = ""

    def refresh(self) -> None:
        """Learns of the verdicts that have been saved, by any process, since the last call."""
        self.save()
        seen = set(self._files)
        parts = [self._entries]
        for file in self._store.files(VERDICTS.name):
            if file not in seen:
                rows = Snapshot.of(self._store, VERDICTS, file.path).read(["key", "label"])
                entries = np.empty(len(rows), _ENTRY)
                entries["key"], entries["file"] = rows["key"].to_pylist(), len(self._files)
                entries["row"] = np.arange(len(rows))  # a file only grows, so a row keeps its place
                parts.append(entries[pc.is_valid(rows["label"]).to_numpy()])
                self._files.append(file)
        if len(parts) > 1:
            entries = np.concatenate(parts)
            self._keys, first = np.unique(entries["key"], return_index=True)
            self._entries = entries[first]
        self._recent.clear()

    def get(self, key: str) -> Verdict | None:
        if verdict := self._recent.get(key):
            return verdict
        at = int(self._keys.searchsorted(key.encode()))
        if at == len(self._keys) or self._keys[at] != key.encode():
            return None
        return self._rows(self._files[self._entries[at]["file"]])[int(self._entries[at]["row"])]

    def add(self, verdict: Verdict) -> None:
        self._unsaved.append(verdict)
        if verdict.label is not None:
            self._recent[verdict.key] = verdict

    def save(self) -> None:
        while self._unsaved:
            day = self._unsaved[0].time.date()
            if day != self._day or sum(map(len, self._saved)) >= _FILE_ROWS:
                self._day, self._saved = day, []
                self._path = f"{VERDICTS.folder(day)}/{uuid.uuid4().hex}.parquet"
            parts = [*self._saved, from_rows(VERDICTS, [each for each in self._unsaved if each.time.date() == day])]
            replace(self._store, VERDICTS, self._path, parts)
            self._saved, self._unsaved = parts, [each for each in self._unsaved if each.time.date() != day]

    def _read(self, file: File) -> list[Verdict]:
        columns = Snapshot.of(self._store, VERDICTS, file.path).read().columns
        return list(map(Verdict, *(column.to_pylist() for column in columns)))
