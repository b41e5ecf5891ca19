"""What each file held when it was last read, so that only new and changed files are read."""

import time
import uuid
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.parquet import Snapshot, among, from_rows, replace
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import DATE, INT, TEXT, Table
from eval_pipeline.sources import Part
from eval_pipeline.stages.intake import Receipt

_RECEIPTS = Table(
    "_state/receipts",
    {"part": TEXT, "version": TEXT, "n_spans": INT, "n_rejects": INT, "days": f"{DATE}[]"},
    partition="source",
)
# These are bulky, and a sweep has no use for them, so a fetch adds a file, and only small files are ever merged.
_TRACES = Table("_state/file_traces", {"part": TEXT, "version": TEXT, "trace_id": TEXT}, partition="source")
_ROWS_AT_ONCE = 50_000
_SMALL_BYTES, _SMALL_FILES = 2**21, 16
_LOCKS = [table.name.replace("/", "-") for table in (_RECEIPTS, _TRACES)]


def read_receipts(store: Store, source: str, parts: Sequence[Part]) -> dict[str, Receipt]:
    """Those of these files, also under their earlier names."""
    rows = Snapshot.of(store, _RECEIPTS, _RECEIPTS.path(source)).read()
    by_name = among(rows["part"], (part.name for part in parts))
    rows = rows.filter(pc.or_(by_name, among(rows["version"], (part.version for part in parts))))
    return {row["part"]: Receipt(**row | {"days": set(row["days"])}) for row in rows.to_pylist()}


def trace_ids_in(store: Store, source: str, receipts: Sequence[Receipt]) -> list[pa.Array]:
    """Of files that were read before."""
    if not receipts:
        return []
    with store.lock(_LOCKS):  # or files could be merged between the listing and the reading
        found = _traces_of(store, store.files(_TRACES.folder(source)), _readings(receipts))
        return [chunk for rows in found for chunk in rows["trace_id"].chunks]


def write_receipts(store: Store, source: str, receipts: Sequence[Receipt]) -> None:
    if not receipts:
        return
    new = from_rows(_RECEIPTS, [(r.part, r.version, r.n_spans, r.n_rejects, sorted(r.days)) for r in receipts])
    with store.lock(_LOCKS):
        replace(store, _TRACES, _new_path(source), _trace_rows(receipts))
        old = Snapshot.of(store, _RECEIPTS, _RECEIPTS.path(source)).read()
        kept = old.filter(pc.invert(pc.is_in(old["part"], new["part"])))
        replace(store, _RECEIPTS, _RECEIPTS.path(source), [kept, new])
        small = [file for file in store.files(_TRACES.folder(source)) if file.size < _SMALL_BYTES]
        if len(small) >= _SMALL_FILES:
            replace(store, _TRACES, _new_path(source), _traces_of(store, small, pa.concat_tables([kept, new])))
            for file in small:
                store.remove(file.path)


def _new_path(source: str) -> str:
    return f"{_TRACES.folder(source)}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"


def _readings(receipts: Sequence[Receipt]) -> pa.Table:
    return pa.table({"part": [each.part for each in receipts], "version": [each.version for each in receipts]})


def _traces_of(store: Store, files: Sequence[File], readings: pa.Table) -> Iterator[pa.Table]:
    """The rows that belong to these versions of these parts."""

    def keys(rows: pa.Table) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(rows["part"], rows["version"], "\n")

    wanted = keys(readings)
    for file in files:
        for rows in Snapshot.of(store, _TRACES, file.path).groups():
            yield rows.filter(pc.is_in(keys(rows), wanted))


def _trace_rows(receipts: Sequence[Receipt]) -> Iterator[pa.Table]:
    owners = np.repeat(np.arange(len(receipts)), [len(each.trace_ids) for each in receipts])
    trace_ids = pa.chunked_array([each.trace_ids for each in receipts], pa.string())
    parts = _readings(receipts)
    for start in range(0, len(owners), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        yield parts.take(owners[some]).append_column("trace_id", trace_ids[some].combine_chunks())
