"""Which sessions the files that a user gave have spans of."""

from datetime import date

import pyarrow as pa

from eval_pipeline.lake.store import Store
from eval_pipeline.stages.fetch_files import FilesFetched
from eval_pipeline.stages.placement import place
from eval_pipeline.stages.trace_index import TraceIndex
from eval_pipeline.traces.dialects.own import OwnDialects


def sessions_in(
    files: FilesFetched, store: Store, dialects: OwnDialects, lookback_days: int
) -> tuple[list[date], list[str]]:
    """The days on which those sessions began, and their ids."""
    trace_ids = pa.chunked_array(files.trace_ids, pa.string())
    sessions = place(TraceIndex(store, dialects), files.days, lookback_days).with_traces(trace_ids)
    return sessions["day"].unique().to_pylist(), sessions["session_id"].to_pylist()
