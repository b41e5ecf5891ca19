"""A small summary of each day's traces, from which sessions are placed without reading their spans."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.parquet import Snapshot, replace, schema, stamp_of
from eval_pipeline.lake.spans import to_spans
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import INT, SPANS, TEXT, Table, day_of
from eval_pipeline.stages.id_history import Hashes, IdHistory, distinct, within
from eval_pipeline.traces.dialects import SESSION_ID_KEYS
from eval_pipeline.traces.dialects.own import NO_DIALECTS, OwnDialects
from eval_pipeline.traces.messages import as_text

# One row for the spans of a day that share a trace id and a `key`: the session id that they state, or null.
INDEX = Table(
    "_state/index",
    {"trace_id": TEXT, "key": TEXT, "start_ns": INT, "end_ns": INT, "size": INT, "digest": INT}
    | {"trace_hash": INT, "key_hash": INT},
)
_SPAN_COLUMNS = ["trace_id", "span_id", "parent_span_id", "start_ns", "end_ns", "size", "digest"]
_GROUPS_A_SUMMARY = 32
_HASHES = ["trace_hash", "key_hash"]


class TraceIndex:
    """The index of every day that has spans. A day's file is made again whenever its spans have changed."""

    def __init__(self, store: Store, dialects: OwnDialects = NO_DIALECTS) -> None:
        self.store, self._dialects = store, dialects
        self.files: dict[date, list[File]] = {}
        self._history = IdHistory(store)
        self._history_is_current = False
        self.refresh()

    def refresh(self) -> None:
        """Notices spans that were stored since the last call."""
        files = defaultdict(list)
        for file in self.store.files(SPANS.name):
            files[day_of(file.path)].append(file)
        if files != self.files:
            self.files, self._history_is_current = dict(files), False

    def connected(self, days: Iterable[date], since: date) -> pa.Table:
        """The rows of these days, and all that shared ids link to them. Before `since`, only a trace's id links."""
        found = {day: self._open(day).read() for day in self.files.keys() & set(days)}
        others = [day for day in self.files if day not in found]
        traces = ids = distinct()
        while others:
            seen_traces, seen_ids = traces, ids
            traces, ids = _hashes_in(found.values(), ["trace_hash"]), _hashes_in(found.values(), _HASHES)
            if not len(new := distinct(traces[~within(traces, seen_traces)], ids[~within(ids, seen_ids)])):
                break
            for day, places in self._find(new, others):
                if day >= since or within(new[places], traces).any():
                    found[day] = _linked_rows(self._open(day).read(), ids if day >= since else traces)
        dated = (rows.append_column("day", pa.repeat(day, len(rows))) for day, rows in found.items())
        return pa.concat_tables([schema(INDEX).append(pa.field("day", pa.date32())).empty_table(), *dated])

    def first_days(self, hashes: NDArray[np.int64], before: date) -> NDArray[np.datetime64]:
        """For the hash of each id, the first day that has it, or `before` if none has it sooner."""
        if not (earlier := [day for day in self.files if day < before]):
            return np.full(len(hashes), before, "datetime64[D]")
        wanted = distinct(hashes)
        first = np.full(len(wanted), before, "datetime64[D]")
        for day, places in self._find(wanted, reversed(earlier)):
            first[places] = day
        return first[wanted.searchsorted(hashes)]

    def starts(self, prefix: str) -> dict[str, int]:
        """The start of each trace whose id has this prefix."""
        found: dict[str, int] = {}
        for day in self.files:
            rows = self._open(day, any_dialects=True).read(["trace_id", "start_ns"])
            rows = rows.filter(pc.starts_with(rows["trace_id"], prefix))
            found.update(zip(rows["trace_id"].to_pylist(), rows["start_ns"].to_pylist(), strict=True))
        return found

    def spans(self, day: date) -> Iterator[pa.Table]:
        """The ids, times and sizes of a day's spans, each with its `key`."""
        own = self._dialects
        columns = list(SPANS.columns) if own.functions else [*_SPAN_COLUMNS, "attributes", "resource"]
        for file in self.files[day]:
            for rows in Snapshot.of(self.store, SPANS, file.path).groups(columns):
                keys = stated_ids(rows["attributes"])
                if own.functions:
                    keys = pc.coalesce(pa.array(map(own.session_id, to_spans(rows)), pa.string()), keys)
                if keys.null_count:
                    resources = rows["resource"].combine_chunks().dictionary_encode()
                    keys = pc.coalesce(keys, stated_ids(resources.dictionary).take(resources.indices))
                yield rows.select(_SPAN_COLUMNS).append_column("key", keys)

    def _find(self, hashes: Hashes, days: Iterable[date]) -> Iterator[tuple[date, NDArray[np.intp]]]:
        if not self._history_is_current:
            stamps = {day: self._stamp(day) for day in self.files}
            self._history.update(stamps, lambda day: _hashes_in([self._open(day).read(_HASHES)], _HASHES))
            self._history_is_current = True
        return self._history.find(hashes, days)

    def _stamp(self, day: date) -> str:
        return f"{fingerprint(self.files[day], SESSION_ID_KEYS)}:{self._dialects.version}"

    def _open(self, day: date, any_dialects: bool = False) -> Snapshot:
        stamp = self._stamp(day)
        index = Snapshot.of(self.store, INDEX, INDEX.path(day))
        if index.stamp == stamp or (any_dialects and (index.stamp or "").startswith(stamp)):
            return index
        with self.store.lock([f"index-{day}"]):
            if stamp_of(self.store, INDEX.path(day)) != stamp:  # another process may just have made it
                groups = self.spans(day)
                batches = iter(lambda: list(islice(groups, _GROUPS_A_SUMMARY)), [])
                replace(self.store, INDEX, INDEX.path(day), map(summarise, map(pa.concat_tables, batches)), stamp)
            return Snapshot.of(self.store, INDEX, INDEX.path(day))


def summarise(spans: pa.Table) -> pa.Table:
    """Index rows for these spans. A trace may get more rows from other spans, and they are combined when read."""
    spans = spans.set_column(
        spans.column_names.index("end_ns"), "end_ns", pc.coalesce(spans["end_ns"], spans["start_ns"])
    )
    totals = [("start_ns", "min"), ("end_ns", "max"), ("size", "sum"), ("digest", "sum")]  # the digests wrap around
    rows = spans.group_by(["trace_id", "key"], use_threads=False).aggregate(totals)
    columns = [rows["trace_id"], rows["key"], *(rows[f"{name}_{total}"] for name, total in totals)]
    hashes = [_hash(rows["trace_id"]), _hash(pc.coalesce(rows["key"], rows["trace_id"]))]
    return pa.Table.from_arrays([*columns, *hashes], schema=schema(INDEX))


@cache
def _id_decoder(keys: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Decodes only the attributes that can hold a session id, and skips the rest."""
    names = {f"key{number}": key for number, key in enumerate(keys)}
    return msgspec.json.Decoder(msgspec.defstruct("Ids", [(name, Any, None) for name in names], rename=names, gc=False))


def stated_ids(attributes: pa.Array | pa.ChunkedArray, names: tuple[str, ...] = SESSION_ID_KEYS) -> pa.Array:
    decoder = _id_decoder(names)
    decoded = decoder.decode_lines(b"\n".join(attributes.cast(pa.binary()).to_pylist()))
    found = pa.nulls(len(decoded), pa.string())
    for name in decoder.type.__struct_fields__:
        if found.null_count and (values := list(map(attrgetter(name), decoded))).count(None) < len(values):
            texts = [(each if type(each) is str else as_text(each)) or None for each in values]
            found = pc.coalesce(found, pa.array(texts, pa.string()))
    return found


def _hash(texts: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    encoded = texts.cast(pa.binary()).to_pylist()
    return np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded)).view(np.int64)


def _hashes_in(tables: Iterable[pa.Table], columns: Sequence[str]) -> Hashes:
    return distinct(*(rows[name].to_numpy() for rows in tables for name in columns))


def _linked_rows(rows: pa.Table, hashes: Hashes) -> pa.Table:
    return rows.filter(within(rows["trace_hash"].to_numpy(), hashes) | within(rows["key_hash"].to_numpy(), hashes))
