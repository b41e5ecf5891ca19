"""Scores to the `daily_scores` and `days` tables."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.fetches import is_complete
from eval_pipeline.lake.parquet import Snapshot, from_rows, replace, schema
from eval_pipeline.lake.query import connect
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.summary import summarise
from eval_pipeline.lake.tables import DAILY_SCORES, DAYS, SCORES, SESSIONS, TRANSCRIPTS
from eval_pipeline.stages import pending
from eval_pipeline.stages.sessions import day_lock

_GROUPS = ("source", "agent_version", "evaluator", "evaluator_version")


def summarise_days(store: Store, days: Sequence[date]) -> None:
    """Summarises these days, and any other whose scores have changed. A day with no traces gets a row of zeros."""
    # A summary has a group for each session and evaluator. Past this limit, they wait in a temporary file.
    with connect(threads=1, megabytes=200) as connection:
        for day in sorted({*days, *pending.days(store, DAILY_SCORES)}):
            with store.lock([day_lock(day)]):
                files = [*store.files(SCORES.folder(day)), *store.files(TRANSCRIPTS.folder(day))]
                complete = is_complete(store, day)
                # The columns count, so that a new one is filled in.
                stamp = fingerprint(files, complete, list(DAILY_SCORES.columns), list(DAYS.columns))
                outputs = (Snapshot.of(store, table, table.path(day)) for table in (DAILY_SCORES, DAYS))
                if files and any(output.stamp != stamp for output in outputs):
                    scores = Snapshot.of(store, SCORES, SCORES.path(day))
                    connection.register("scores", _stream(scores))
                    summary = connection.sql(summarise("scores where run is null", _GROUPS)).to_arrow_table()
                    summary = summary.select(DAILY_SCORES.columns).cast(schema(DAILY_SCORES))
                    replace(store, DAILY_SCORES, DAILY_SCORES.path(day), [summary], stamp)
                    replace(store, DAYS, DAYS.path(day), [_counts(store, day, scores.n_rows, complete)], stamp)
                pending.clear(store, DAILY_SCORES, day)


def _stream(scores: Snapshot) -> object:
    """The columns that a summary needs, a row group at a time."""
    columns = [*_GROUPS, "run", "session_id", "status", "score", "passed"]
    fields = pa.schema([schema(SCORES).field(name) for name in columns])
    batches = (batch for rows in scores.groups(columns) for batch in rows.to_batches())
    return pa.RecordBatchReader.from_batches(fields, batches).__arrow_c_stream__()


def _counts(store: Store, day: date, n_scores: int, complete: bool) -> pa.Table:
    rows = Snapshot.of(store, TRANSCRIPTS, TRANSCRIPTS.path(day)).read(["unknown_traces", "has_content"])
    unknown, blank = (
        pc.sum(each, min_count=0).as_py() for each in (rows["unknown_traces"], pc.invert(rows["has_content"]))
    )
    return from_rows(
        DAYS, [(Snapshot.of(store, SESSIONS, SESSIONS.path(day)).n_rows, n_scores, unknown, blank, complete)]
    )
