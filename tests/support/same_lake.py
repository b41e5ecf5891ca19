"""What two lakes made from the same spans have in common, and a reader that watches a lake being written."""

import threading
from collections import Counter

import pyarrow.parquet as pq

from eval_pipeline.lake.catalogue import TABLES
from eval_pipeline.lake.store import Store

# Of the tables that record events, the columns that do not depend on when and how often a run took place.
_TIMELESS = {
    "verdicts": "key, evaluator, judge_model, label, reason",
    "replies": "key, purpose, model, reply",
    "fetches": "day, source, error",
    "rejects": "source, reason, trace_ids, span_ids, session_ids",  # the others hold a file's path
    "alerts": "* exclude (raised_at)",
}
_KEYS = {
    "spans": ["trace_id", "span_id"],
    "sessions": ["session_id"],
    "transcripts": ["session_id"],
    "turns": ["session_id", "turn"],
    "tool_calls": ["session_id", "seq"],
    "model_calls": ["session_id", "span_id"],
    "scores": ["session_id", "evaluator", "turn", "seq"],
}


def content(lake):
    """The sorted rows of each table that has any, for a `Lake` in a folder or on S3."""
    names = {table.name for table in TABLES}.intersection(lake.store.names(""))
    lists = [
        f"(select list(each order by each) from (select {_TIMELESS.get(name, '*')} from {name}) each) as {name}"
        for name in names
    ]
    (found,) = lake.rows(f"select {', '.join(lists)}") if lists else [{}]
    return {name: rows for name, rows in found.items() if rows}


class Reader:
    """Reads every file that is published during its `with`, and then fails if one was torn or a row was there twice.

    It reads as any Parquet tool would, in a thread, so start other processes by "spawn" or "forkserver".
    """

    def __init__(self, location, pause=0.02):
        self.n_files = 0  # each version counts
        self._store, self._pause = Store(location), pause
        self._keys, self._failure = {}, None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._done.set()
        self._thread.join()
        if self._failure:
            raise self._failure
        if kind is None:
            self.look()

    def _watch(self):
        try:
            while not self._done.wait(self._pause):
                self.look()
        except Exception as error:
            self._failure = error

    def look(self):
        """Reads once, now."""
        if (files := self._files()) == list(self._keys):
            return
        keys = {file: self._keys[file] if file in self._keys else self._read(file.path) for file in files}
        if self._files() == files:  # so all of them were there at one moment
            self._keys = keys
            twice = [key for key, count in Counter(key for each in keys.values() for key in each).items() if count > 1]
            assert not twice, f"A reader saw these rows twice: {twice[:5]}"
        else:
            self._keys = {file: each for file, each in self._keys.items() if file in keys}

    def _files(self):
        return [file for file in self._store.files("") if not file.path.startswith("_")]

    def _read(self, path):
        if (file := self._store.open(path)) is None:
            return []
        rows, table = pq.ParquetFile(file).read(use_threads=False), path.partition("/")[0]
        self.n_files += 1
        return [(table, *key) for key in zip(*(rows[name].to_pylist() for name in _KEYS.get(table, ())), strict=True)]
