"""Which session each trace belongs to, and on which day that session began."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.stages.trace_index import TraceIndex, summarise
from eval_pipeline.times import NS_PER_DAY

# The silence after a trace counts from its end, or from this long after its start. That bounds how far back to look.
_LONGEST_TRACE_DAYS = 7


@dataclass(frozen=True)
class Placement:
    """Whole sessions: those with a span on some chosen days, and those that the same ids could join to them."""

    # In order of start: day, session_id, key (the id with no suffix), named (whether a span states that), start_ns,
    # end_ns, and the size and the digest of all its spans.
    sessions: pa.Table
    # At least one row for each trace of a session and each day of that trace: session (its row number), trace_id, day.
    members: pa.Table
    # For a trace that holds several sessions: the key of each of its spans.
    shared: dict[str, dict[str, str]]

    def on(self, day: date) -> "Placement":
        """The sessions that began on this day."""
        return self.only(pc.equal(self.sessions["day"], day).to_numpy())

    def only(self, wanted: NDArray[np.bool_]) -> "Placement":
        if wanted.all():
            return self
        owners = self.members["session"].to_numpy()
        members = self.members.set_column(0, "session", pa.array((wanted.cumsum() - 1)[owners]))
        return Placement(self.sessions.filter(wanted), members.filter(wanted[owners]), self.shared)

    def with_traces(self, trace_ids: pa.Array | pa.ChunkedArray) -> pa.Table:
        """The sessions that have any of these traces."""
        numbers = self.members["session"].filter(pc.is_in(self.members["trace_id"], trace_ids))
        return self.sessions.take(numbers.unique())

    @property
    def span_days(self) -> set[date]:
        return set(self.members["day"].unique().to_pylist())


def place(index: TraceIndex, days: Collection[date], lookback_days: int) -> Placement:
    """Earlier days are read only as far back as these sessions go, however often their ids were used before."""
    silence_days, first = max(lookback_days, 1), min(days, default=date.max)
    reach = timedelta(days=silence_days + _LONGEST_TRACE_DAYS)
    # A session that ended since then may have lost or gained a trace of these days.
    ended_after = (first - timedelta(days=silence_days) - date(1970, 1, 1)).days * NS_PER_DAY if days else 0
    since = first - 2 * reach
    while True:
        placed = _placed(index, index.connected(days, since), silence_days * NS_PER_DAY)
        placed = placed.only(placed.sessions["end_ns"].to_numpy() >= ended_after)
        began = pc.min(placed.sessions["day"]).as_py()
        if began is None or since <= max(began - reach, min(index.files)):
            return placed
        since = began - reach - (first - began)  # twice as far, so that a long session takes few rounds


def _placed(index: TraceIndex, pieces: pa.Table, silence_ns: int) -> Placement:
    names, trace, key = _coded(pieces)
    shared: dict[str, dict[str, str]] = {}
    if len(several := np.unique(trace[(key >= 0) & (key != _stated(len(names), trace, key)[trace])])):
        pieces, shared = _resolve(index, pieces, names.take(several))
        names, trace, key = _coded(pieces)
    start, end, day = (pieces[name].to_numpy() for name in ("start_ns", "end_ns", "day"))
    hashes = np.zeros(len(names), np.int64)
    hashes[trace], hashes[key[key >= 0]] = pieces["trace_hash"], pieces["key_hash"].filter(key >= 0)

    # A span that states no session id takes its trace's. With none at all, the trace is its own session.
    key = np.where(key >= 0, key, _stated(len(names), trace, key)[trace])
    is_rest = (key == trace) & np.asarray(pc.is_in(names, pa.array(list(shared), pa.string())))[trace]
    named, key = (key >= 0) & ~is_rest, np.where(key >= 0, key, trace)
    end = np.maximum(start, end)
    session, reused = _cut_at_silences(key, trace, start, end, silence_ns)

    def total(how: np.ufunc, values: NDArray[np.generic]) -> NDArray[Any]:
        return how.reduceat(values[order], heads)

    order = np.argsort(session)
    heads = np.flatnonzero(_changes(session[order]))
    days, keys = total(np.minimum, day), names.take(key[order[heads]])
    if len(days):
        reused |= index.first_days(hashes[key[order[heads]]], before=days.max().item()) < days
    suffixed = pc.binary_join_element_wise(keys.filter(reused), pa.array(days[reused]).cast(pa.string()), "~")
    sessions = pa.table(
        {
            "day": pa.array(days, pa.date32()),
            "session_id": pc.replace_with_mask(keys, reused, suffixed) if len(suffixed) else keys,
            "key": keys,
            "named": total(np.logical_or, named),
            "start_ns": total(np.minimum, start),
            "end_ns": total(np.maximum, end),
            "size": total(np.add, pieces["size"].to_numpy()),
            "digest": total(np.add, pieces["digest"].to_numpy()) & (2**63 - 1),
        }
    )
    by_start = np.asarray(pc.sort_indices(sessions, [("start_ns", "ascending"), ("session_id", "ascending")]))
    members = {"session": np.argsort(by_start)[session], "trace_id": pieces["trace_id"], "day": pieces["day"]}
    return Placement(sessions.take(by_start), pa.table(members), shared)


def _coded(pieces: pa.Table) -> tuple[pa.Array, NDArray[np.int32], NDArray[np.int32]]:
    """Every id, and for each piece the places in that list of its trace's and of the one that it states, or -1."""
    coded = pa.chunked_array([*pieces["trace_id"].chunks, *pieces["key"].chunks], pa.string()).dictionary_encode()
    coded = coded.combine_chunks()
    places = coded.indices.fill_null(-1).to_numpy()
    return coded.dictionary, places[: len(pieces)], places[len(pieces) :]


def _stated(n_ids: int, trace: NDArray[np.int32], key: NDArray[np.int32]) -> NDArray[np.int32]:
    """By trace: one of the ids that its spans state, or -1."""
    stated = np.full(n_ids, -1, np.int32)
    stated[trace[key >= 0]] = key[key >= 0]
    return stated


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.diff(values, prepend=-1).astype(bool)


def _cut_at_silences(
    key: NDArray[np.int32], trace: NDArray[np.int32], start: NDArray[np.int64], end: NDArray[np.int64], silence_ns: int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The number of each piece's session, and for each session whether an earlier one has the same key."""
    pairs, pair_of = np.unique(key.astype(np.int64) << 32 | trace, return_inverse=True)
    first, last = np.full(len(pairs), 2**63 - 1), np.zeros(len(pairs), np.int64)
    np.minimum.at(first, pair_of, start)
    np.maximum.at(last, pair_of, end)
    last = first + np.minimum(last - first, _LONGEST_TRACE_DAYS * NS_PER_DAY)

    order = np.lexsort([first, pairs >> 32])
    keys, first, last = pairs[order] >> 32, first[order], last[order]
    # In order of key and then of end, a running maximum never reaches back into another key.
    by_end = np.lexsort([last, keys])
    latest = last[by_end[np.maximum.accumulate(np.argsort(by_end))]]
    is_new_key = _changes(keys)
    begins = is_new_key | (first - np.roll(latest, 1) > silence_ns)
    return (begins.cumsum() - 1)[np.argsort(order)][pair_of], ~is_new_key[begins]


def _resolve(index: TraceIndex, pieces: pa.Table, trace_ids: pa.Array) -> tuple[pa.Table, dict[str, dict[str, str]]]:
    """Settles traces whose spans state different session ids. The outermost id wins.

    So a sub-agent with a conversation id of its own stays in its parent's session, and a job that holds many
    conversations under one span gives many sessions.
    """
    affected = pc.is_in(pieces["trace_id"], trace_ids)
    spans = {
        day: pa.concat_tables(rows.filter(pc.is_in(rows["trace_id"], trace_ids)) for rows in index.spans(day))
        for day in pieces["day"].filter(affected).unique().to_pylist()
    }
    trees: dict[str, dict[str, tuple[str | None, str | None]]] = {}
    for rows in spans.values():
        columns = (rows[name].to_pylist() for name in ("trace_id", "span_id", "parent_span_id", "key"))
        for trace_id, span_id, parent, key in zip(*columns, strict=True):
            trees.setdefault(trace_id, {})[span_id] = (parent, key)
    keys = {trace_id: outermost_keys(trace_id, tree) for trace_id, tree in trees.items()}

    settled = [pieces.filter(pc.invert(affected))]
    for day, rows in spans.items():
        ids = zip(rows["trace_id"].to_pylist(), rows["span_id"].to_pylist(), strict=True)
        resolved = pa.array([keys[trace_id][span_id] for trace_id, span_id in ids], pa.string())
        summary = summarise(rows.drop_columns("key").append_column("key", resolved))
        settled.append(summary.append_column("day", pa.repeat(day, len(summary))))
    return pa.concat_tables(settled), {trace: each for trace, each in keys.items() if len(set(each.values())) > 1}


def outermost_keys(trace_id: str, tree: dict[str, tuple[str | None, str | None]]) -> dict[str, str]:
    keys: dict[str, str | None] = {}
    for start in sorted(tree):
        path: dict[str, None] = {}
        above: str | None = start
        while above in tree and above not in keys and above not in path:
            path[above] = None
            above = tree[above][0]
        key = keys.get(above or "")
        for span_id in reversed(path):
            keys[span_id] = key = key or tree[span_id][1]
    stated = set(filter(None, keys.values()))
    rest = stated.pop() if len(stated) == 1 else trace_id
    return {span_id: key or rest for span_id, key in keys.items()}
