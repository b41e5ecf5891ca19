"""Collects the spans of each session from files in which they may lie in any order, in bounded memory."""

import tempfile
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import IO

import msgspec
import pyarrow as pa

from eval_pipeline.lake.parquet import Snapshot
from eval_pipeline.lake.spans import COLUMNS, to_spans
from eval_pipeline.traces.span import Span

BATCH_BYTES = 2 * 2**20
MEMORY_BYTES = 128 * 2**20
_SPAN_OVERHEAD = 1000  # a Span's Python objects, beyond its attributes and events
_decode_spilled = msgspec.msgpack.Decoder(dict[int, list[Span]]).decode


def gather(
    files: Sequence[Snapshot], owners: Mapping[str, int | Mapping[str, int]], sizes: Sequence[int]
) -> Iterator[dict[int, list[Span]]]:
    """Batches of whole sessions, by number.

    `owners` gives the session of each trace, or of each span in it, and `sizes` each session's bytes. Sessions are
    numbered in start order, and spans mostly arrive in time order, so a batch is usually finished soon after it is
    begun. When too many are open, they wait on disk.
    """
    batch_of, filled = [], 0
    for size in sizes:
        batch_of.append(filled // BATCH_BYTES)
        filled += size + 4 * _SPAN_OVERHEAD

    groups: list[tuple[Snapshot, int, bool]] = []
    last_group: dict[int, int] = {}
    for file in files:
        for number in range(file.n_groups):
            trace_ids = file.group(number, ["trace_id"])["trace_id"].unique().to_pylist()
            present = [owner for owner in map(owners.get, trace_ids) if owner is not None]
            for owner in present:
                for session in (owner,) if isinstance(owner, int) else set(owner.values()):
                    last_group[batch_of[session]] = len(groups)
            if present:
                groups.append((file, number, len(present) == len(trace_ids)))
    finished = defaultdict(list)
    for batch, position in sorted(last_group.items()):
        finished[position].append(batch)

    with tempfile.TemporaryFile() as disk:
        held = _Held(disk, batch_of)
        for position, (file, number, all_wanted) in enumerate(groups):
            rows = file.group(number, COLUMNS)
            if not all_wanted:
                rows = rows.filter(pa.array([trace_id in owners for trace_id in rows["trace_id"].to_pylist()]))
            for trace_id, spans in groupby(to_spans(rows), attrgetter("trace_id")):
                if isinstance(owner := owners[trace_id], int):
                    held.spans[owner] += spans
                else:
                    for span in spans:
                        if span.span_id in owner:
                            held.spans[owner[span.span_id]].append(span)
            held.size += rows.nbytes + len(rows) * _SPAN_OVERHEAD
            yield from map(held.take, finished[position])
            held.spill_if_full()


class _Held:
    """The spans of unfinished batches, by session."""

    def __init__(self, disk: IO[bytes], batch_of: list[int]) -> None:
        self.spans: defaultdict[int, list[Span]] = defaultdict(list)
        self.size = 0  # an upper bound, since what is taken is not counted off
        self._disk, self._batch_of = disk, batch_of
        self._spilled: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def spill_if_full(self) -> None:
        if self.size <= MEMORY_BYTES:
            return
        spans = chain.from_iterable(self.spans.values())
        self.size = sum(len(span.attributes) + len(span.events) + _SPAN_OVERHEAD for span in spans)
        if self.size > MEMORY_BYTES / 2:
            for batch, sessions in groupby(sorted(self.spans), self._batch_of.__getitem__):
                encoded = msgspec.msgpack.encode({session: self.spans.pop(session) for session in sessions})
                offset = self._disk.seek(0, 2)
                self._spilled[batch].append((offset, self._disk.write(pa.compress(encoded, "lz4")), len(encoded)))
            self.size = 0

    def take(self, batch: int) -> dict[int, list[Span]]:
        members = range(bisect_left(self._batch_of, batch), bisect_right(self._batch_of, batch))
        sessions = {session: self.spans.pop(session, []) for session in members}
        for offset, stored, size in self._spilled.pop(batch, []):
            self._disk.seek(offset)
            for session, spans in _decode_spilled(pa.decompress(self._disk.read(stored), size, "lz4")).items():
                sessions[session] += spans
        return sessions
