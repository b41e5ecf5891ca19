"""Which sessions lack a part: a row of `rejects`, or a day that could not be read."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.parquet import Snapshot, among
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import REJECTS
from eval_pipeline.stages.placement import Placement
from eval_pipeline.stages.unread import unread_parts
from eval_pipeline.traces.span import Reject

_IDS = ["trace_ids", "span_ids", "session_ids"]  # and not the place and reason, which change when a file is renamed


class Rejected:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._files = [Snapshot.of(store, REJECTS, file.path).read(_IDS) for file in store.files(REJECTS.name)]

    def of(self, placed: Placement) -> dict[str, list[Reject]]:
        """By session id, for those of these sessions that have any."""
        found, sessions, members = unread_parts(self._store, placed), placed.sessions, placed.members
        for rows in filter(len, self._files):
            by_trace = _naming(rows, "trace_ids", members["trace_id"])
            named = members.filter(among(members["trace_id"], by_trace))
            session_ids = sessions["session_id"].take(named["session"]).to_pylist()
            for session_id, trace_id in zip(session_ids, named["trace_id"].to_pylist(), strict=True):
                found[session_id] |= by_trace[trace_id]
            by_key = _naming(rows, "session_ids", sessions["key"])
            for row in sessions.filter(among(sessions["key"], by_key)).select(["session_id", "key"]).to_pylist():
                found[row["session_id"]] |= by_key[row["key"]]
        return {session_id: sorted(each, key=repr) for session_id, each in found.items()}


def _naming(rejects: pa.Table, column: str, ids: pa.ChunkedArray) -> dict[str, set[Reject]]:
    """For each of the ids that is in a list of this column: the rejects that name it."""
    lists = rejects[column].combine_chunks()
    wanted = pc.is_in(names := pc.list_flatten(lists), ids)
    rows = rejects.take(pc.list_parent_indices(lists).filter(wanted).unique()).to_pylist()
    found, present = defaultdict(set), set(names.filter(wanted).to_pylist())
    for row in rows:
        reject = Reject("", "", **{name: tuple(each or ()) for name, each in row.items()})
        for name in present.intersection(row[column]):
            found[name].add(reject)
    return found
