"""Which sessions the files that a user gave have spans of."""

from datetime import date

import pyarrow.compute as pc

from eval_pipeline.lake.parquet import among
from eval_pipeline.lake.store import Store
from eval_pipeline.stages.fetch_files import FilesFetched
from eval_pipeline.stages.placement import place
from eval_pipeline.stages.trace_index import TraceIndex
from eval_pipeline.traces.dialects.own import OwnDialects


def sessions_in(
    files: FilesFetched, store: Store, dialects: OwnDialects, lookback_days: int
) -> tuple[list[date], list[str]]:
    """The days on which those sessions began, and their ids."""
    traces = place(TraceIndex(store, dialects), files.days, lookback_days).traces
    mine = among(traces["trace_id"], (each for receipt in files.receipts for each in receipt.trace_ids))
    days, session_ids = (pc.unique(traces[name].filter(mine)).to_pylist() for name in ("day", "session_id"))
    return days, session_ids
