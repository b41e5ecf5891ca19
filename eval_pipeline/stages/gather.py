"""Collects the spans of each session from files in which they may lie in any order, in bounded memory."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.lake.parquet import Snapshot, among
from eval_pipeline.lake.spans import COLUMNS, to_spans
from eval_pipeline.stages.placement import Placement
from eval_pipeline.traces.span import Span

BATCH_BYTES = 2 * 2**20
MEMORY_BYTES = 128 * 2**20
_SPAN_OVERHEAD = 1000  # a Span's Python objects, beyond its attributes and events
_decode_spilled = msgspec.msgpack.Decoder(dict[int, list[Span]]).decode


def gather(files: Sequence[Snapshot], placed: Placement) -> Iterator[tuple[int, list[list[Span]]]]:
    """Batches of whole sessions that follow each other, each with the row number of its first.

    Sessions are numbered in start order, and spans mostly arrive in time order, so a batch is usually finished soon
    after it is begun. When too many are open, they wait on disk.
    """
    sizes = placed.sessions["size"].to_numpy() + 2 * _SPAN_OVERHEAD
    batch_of = (sizes.cumsum() - sizes) // BATCH_BYTES
    groups = [(file, number) for file in files for number in range(file.n_groups)]
    owners = _owners(groups, placed)
    last_group = np.full(batch_of.max(initial=0) + 1, -1)
    for position, sessions in enumerate(owners):
        last_group[batch_of[sessions[sessions >= 0]]] = position

    with tempfile.TemporaryFile() as disk:
        held = _Held(disk, batch_of)
        for position, ((file, number), sessions) in enumerate(zip(groups, owners, strict=True)):
            if (wanted := sessions >= 0).any():
                rows = file.group(number, COLUMNS)
                held.add(sessions[wanted], rows if wanted.all() else rows.filter(wanted))
                yield from map(held.take, np.flatnonzero(last_group == position).tolist())
                held.spill_if_full()


def _owners(groups: Sequence[tuple[Snapshot, int]], placed: Placement) -> list[NDArray[np.int32]]:
    """For each span of each row group: the number of its session, or -1."""
    ids = [file.group(number, ["trace_id"])["trace_id"].combine_chunks().dictionary_encode() for file, number in groups]
    members = placed.members
    places = pc.index_in(pa.chunked_array([each.dictionary for each in ids], pa.string()), members["trace_id"])
    by_trace = members["session"].take(places).fill_null(-1).to_numpy().astype(np.int32)
    starts = accumulate((len(each.dictionary) for each in ids), initial=0)
    owners = [by_trace[start:][each.indices] for each, start in zip(ids, starts, strict=False)]
    if not placed.shared:
        return owners

    shared = members.filter(among(members["trace_id"], placed.shared))
    keys = placed.sessions["key"].take(shared["session"])
    columns = (column.to_pylist() for column in (shared["trace_id"], keys, shared["session"]))
    numbers = {(trace_id, key): session for trace_id, key, session in zip(*columns, strict=True)}
    trace_ids = shared["trace_id"].unique()
    for (file, number), each, sessions in zip(groups, ids, owners, strict=True):
        if len(rows := np.flatnonzero(pc.is_in(each.dictionary, trace_ids).take(each.indices))):
            spans = file.group(number, ["trace_id", "span_id"]).take(rows).to_pydict().values()
            pairs = ((trace_id, placed.shared[trace_id].get(span_id)) for trace_id, span_id in zip(*spans, strict=True))
            sessions[rows] = [numbers.get(pair, -1) for pair in pairs]
    return owners


class _Held:
    """The spans of unfinished batches, by session."""

    def __init__(self, disk: IO[bytes], batch_of: NDArray[np.int64]) -> None:
        self._spans: defaultdict[int, list[Span]] = defaultdict(list)
        self._size = 0  # an upper bound, since what is taken is not counted off
        self._disk, self._batch_of = disk, batch_of
        self._spilled: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def add(self, sessions: NDArray[np.int32], rows: pa.Table) -> None:
        for session, span in zip(sessions.tolist(), to_spans(rows), strict=True):
            self._spans[session].append(span)
        self._size += rows.nbytes + len(rows) * _SPAN_OVERHEAD

    def spill_if_full(self) -> None:
        if self._size <= MEMORY_BYTES:
            return
        spans = chain.from_iterable(self._spans.values())
        self._size = sum(len(span.attributes) + len(span.events) + _SPAN_OVERHEAD for span in spans)
        if self._size > MEMORY_BYTES / 2:
            for batch, sessions in groupby(sorted(self._spans), self._batch_of.item):
                encoded = msgspec.msgpack.encode({session: self._spans.pop(session) for session in sessions})
                offset = self._disk.seek(0, 2)
                self._spilled[batch].append((offset, self._disk.write(pa.compress(encoded, "lz4")), len(encoded)))
            self._size = 0

    def take(self, batch: int) -> tuple[int, list[list[Span]]]:
        members = range(*self._batch_of.searchsorted([batch, batch + 1]))
        sessions = {session: self._spans.pop(session, []) for session in members}
        for offset, stored, size in self._spilled.pop(batch, []):
            self._disk.seek(offset)
            for session, spans in _decode_spilled(pa.decompress(self._disk.read(stored), size, "lz4")).items():
                sessions[session] += spans
        return members.start, list(sessions.values())
