"""The `spans` table: spans to rows and back, and merging by (trace_id, span_id)."""

import uuid
from collections.abc import Callable, Container, Iterator, Sequence
from datetime import date
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import astuple
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from eval_pipeline.lake.parquet import Draft, Snapshot, replace, schema
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SPANS
from eval_pipeline.traces.span import Span

# The column that holds each field of a Span, in the Span's order.
COLUMNS = [{"start_time": "start_ns", "end_time": "end_ns"}.get(field, field) for field in Span.__struct_fields__]
_JSON_COLUMNS = ("resource", "attributes", "events")
# New spans join the day's last file while it is smaller than this, so that frequent fetches leave few files.
_SMALL_FILE_BYTES = 4 * 2**20


def to_rows(spans: Sequence[Span]) -> pa.Table:
    fields = schema(SPANS)
    columns = {}
    for name, values in zip(COLUMNS, zip(*map(astuple, spans), strict=True), strict=True):
        columns[name] = _json_array(values) if name in _JSON_COLUMNS else pa.array(values, fields.field(name).type)
    for time, ns in (("start_time", "start_ns"), ("end_time", "end_ns")):
        columns[time] = pc.divide(columns[ns], 1000).cast(fields.field(time).type)
    columns["size"] = pc.add(pc.binary_length(columns["attributes"]), pc.binary_length(columns["events"]))
    columns["digest"] = np.fromiter(_digests(spans), np.uint64, len(spans)).view(np.int64)
    return pa.table(columns, schema=fields)


def _digests(spans: Sequence[Span]) -> Iterator[int]:
    encode_into, buffer = msgspec.msgpack.Encoder().encode_into, bytearray()
    for span in spans:
        encode_into(span, buffer)
        yield xxh3_64_intdigest(buffer)


def _json_array(values: Sequence[bytes]) -> pa.Array:
    """Skips Arrow's check for UTF-8, which the readers have made."""
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int32, len(values) + 1)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(values)))


def to_spans(rows: pa.Table) -> list[Span]:
    columns = (rows[name].cast(pa.binary()) if name in _JSON_COLUMNS else rows[name] for name in COLUMNS)
    return list(map(Span, *(column.to_pylist() for column in columns)))


def merge(store: Store, day: date, drafts: Sequence[Draft], configured: Container[str], reread: bool) -> int:
    """Adds a day's spans to those stored, and returns how many were new or better than the stored copy.

    Of the copies of one span, one is kept, whatever order they came in: an ended one before an open one, then that
    of a `configured` source, then the source first in the alphabet, then the larger. On a `reread`, what a source says
    now comes before what it said earlier. The copy kept takes the place of the stored one in the same file, so that
    a reader never sees both, or neither.
    """
    with store.lock([f"spans-{day}"]):
        files = store.files(SPANS.folder(day))
        old = [Snapshot.of(store, SPANS, file.path) for file in files]
        parts = [*old, *(draft.snapshot() for draft in drafts)]
        grows = bool(files) and files[-1].size < _SMALL_FILE_BYTES
        origin, target = _destinations(parts, len(old), len(old) - grows, configured, reread)
        incoming = (origin >= len(old)) & (target >= 0)

        if len(drafts) == 1 and not grows and (target[origin == len(old)] == len(old)).all():
            drafts[0].publish(store, _new_path(day, len(old)))
        else:
            for number in np.unique(target[incoming]):
                path = files[number].path if number < len(old) else _new_path(day, number)
                replace(store, SPANS, path, _chosen(parts, origin, target == number))
        return int(incoming.sum())


def _new_path(day: date, number: int) -> str:
    return f"{SPANS.folder(day)}/part-{number:05}-{uuid.uuid4().hex[:8]}.parquet"


def _destinations(
    parts: list[Snapshot], n_old: int, tail: int, configured: Container[str], reread: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each row of the parts: the part that it is in, and the file that it belongs in, or -1 to drop it."""
    origin = np.repeat(np.arange(len(parts)), [part.n_rows for part in parts])
    target = np.where(origin < n_old, origin, tail)

    traces, spans = (
        _column(parts, name, lambda ids: list(map(hash, ids.to_pylist()))) for name in ("trace_id", "span_id")
    )
    mixed = traces * 31 + spans
    ordered = np.sort(mixed)
    copies = np.flatnonzero(np.isin(mixed, ordered[1:][ordered[1:] == ordered[:-1]]))
    if len(copies):
        found = {name for part in parts for name in part.read(["source"])["source"].unique().to_pylist()}
        names = pa.array(sorted(found, key=lambda name: (name not in configured, name)))
        digests = _column(parts, "digest", lambda values: values)[copies]
        ranks = [  # the last one counts most
            digests,
            _column(parts, "size", pc.negate)[copies],
            reread & ~np.isin(digests, digests[origin[copies] >= n_old]),
            _column(parts, "source", lambda sources: pc.index_in(sources, names))[copies],
            _column(parts, "end_ns", pc.is_null)[copies],
        ]
        copies = copies[np.lexsort([*ranks, spans[copies], traces[copies]])]  # of equals, the stored one stays first
        trace, span = traces[copies], spans[copies]
        best = np.flatnonzero(np.r_[True, (trace[1:] != trace[:-1]) | (span[1:] != span[:-1])])
        home = np.minimum.reduceat(target[copies], best)
        target[copies] = -1
        target[copies[best]] = home
    return origin, target


def _column(parts: list[Snapshot], name: str, to_numbers: Callable[[pa.ChunkedArray], Any]) -> NDArray[np.int64]:
    return np.concatenate(
        [np.asarray(to_numbers(rows[name]), np.int64) for part in parts for rows in part.groups([name])]
    )


def _chosen(parts: list[Snapshot], origin: NDArray[np.int64], keep: NDArray[np.bool_]) -> Iterator[pa.Table]:
    for number in np.unique(origin[keep]):
        mask = keep[origin == number]
        for rows in parts[number].groups():
            yield rows.filter(mask[: len(rows)])
            mask = mask[len(rows) :]
