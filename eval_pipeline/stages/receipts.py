"""What each file held when it was last read, so that only new and changed files are read."""

import time
import uuid
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.parquet import Snapshot, among, from_rows, replace
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import DATE, INT, TEXT, Table
from eval_pipeline.sources import Part
from eval_pipeline.stages.intake import Receipt

_RECEIPTS = Table(
    "_state/receipts",
    {"part": TEXT, "version": TEXT, "n_spans": INT, "n_rejects": INT, "days": f"{DATE}[]"},
    partition="source",
)
# These are bulky, and a sweep has no use for them, so each fetch that reads something adds a file.
_TRACES = Table("_state/file_traces", {"part": TEXT, "version": TEXT, "trace_id": TEXT}, partition="source")
_ROWS_AT_ONCE = 50_000


def read_receipts(store: Store, source: str, parts: Sequence[Part]) -> dict[str, Receipt]:
    """Those of these files, also under their earlier names."""
    rows = Snapshot.of(store, _RECEIPTS, _RECEIPTS.path(source)).read()
    by_name = among(rows["part"], (part.name for part in parts))
    rows = rows.filter(pc.or_(by_name, among(rows["version"], (part.version for part in parts))))
    return {row["part"]: Receipt(**row | {"days": set(row["days"])}) for row in rows.to_pylist()}


def trace_ids_in(store: Store, source: str, receipts: Sequence[Receipt]) -> list[pa.Array]:
    """Of files that were read before."""
    found = []
    wanted = pa.array([f"{each.part}\n{each.version}" for each in receipts], pa.string())
    for file in store.files(_TRACES.folder(source)) if receipts else ():
        for rows in Snapshot.of(store, _TRACES, file.path).groups():
            mine = pc.is_in(pc.binary_join_element_wise(rows["part"], rows["version"], "\n"), wanted)
            found += rows["trace_id"].filter(mine).chunks
    return found


def write_receipts(store: Store, source: str, receipts: Sequence[Receipt]) -> None:
    if not receipts:
        return
    path = f"{_TRACES.folder(source)}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
    replace(store, _TRACES, path, _trace_rows(receipts))
    new = from_rows(_RECEIPTS, [(r.part, r.version, r.n_spans, r.n_rejects, sorted(r.days)) for r in receipts])
    with store.lock([_RECEIPTS.name.replace("/", "-")]):
        old = Snapshot.of(store, _RECEIPTS, _RECEIPTS.path(source)).read()
        kept = old.filter(pc.invert(pc.is_in(old["part"], new["part"])))
        replace(store, _RECEIPTS, _RECEIPTS.path(source), [kept, new])


def _trace_rows(receipts: Sequence[Receipt]) -> Iterator[pa.Table]:
    owners = np.repeat(np.arange(len(receipts)), [len(each.trace_ids) for each in receipts])
    trace_ids = pa.chunked_array([each.trace_ids for each in receipts], pa.string())
    parts = pa.table({"part": [each.part for each in receipts], "version": [each.version for each in receipts]})
    for start in range(0, len(owners), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        yield parts.take(owners[some]).append_column("trace_id", trace_ids[some].combine_chunks())
