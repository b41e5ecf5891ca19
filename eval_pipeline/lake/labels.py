"""The one writer of `labels`."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import msgspec
import pyarrow as pa

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.label_tables import LABELS
from eval_pipeline.lake.parquet import Snapshot, replace, schema
from eval_pipeline.lake.query import IN_IDS, as_ids, run_query
from eval_pipeline.lake.screen import screened
from eval_pipeline.lake.store import Store
from eval_pipeline.privacy.ids import split_reuse
from eval_pipeline.tabular import to_bool, to_number

VIEWER = "viewer"  # the source whose labels name a session as the lake does, suffix and all
_TURNS = f"""
select trace_id, min(session_id), if(count(*) = 1, min(turn), null) from turns
where trace_id {IN_IDS} group by trace_id
"""
_CALLS = f"select session_id, span_id, turn, seq from tool_calls where span_id {IN_IDS}"
_REUSED = "select session_id, start_time from sessions where contains(session_id, '~') order by start_time"


class Label(msgspec.Struct, kw_only=True, frozen=True):
    """What a person said of a session, or of one of its traces, turns or tool calls."""

    name: str  # what was asked: an evaluator's name, where the label is to check that evaluator
    value: bool | float | str
    passed: bool | None = None  # for a value that does not say so itself
    # A reviewer's; a reviewer's who had seen the verdict; or the agent's user's. Only the first checks a judge.
    kind: Literal["annotation", "review", "feedback"] = "annotation"
    session_id: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    turn: int | None = None
    seq: int | None = None
    annotator: str | None = None
    comment: str | None = None
    time: datetime | None = None
    id: str | None = None  # the source's own. With none, the same person's label of the same thing replaces this one

    @property
    def key(self) -> str:
        subject = (self.session_id, self.trace_id, self.span_id, self.turn, self.seq)
        return self.id or fingerprint(self.kind, self.name, self.annotator, subject)


def write_labels(store: Store, source: str, labels: Iterable[Label]) -> int:
    """Adds labels to a source's, replacing those with the same key. Returns how many are new or changed.

    A label that names a trace gets its session and turn here, or at a later call once the lake has the trace.
    """
    path = LABELS.path(source)
    with store.lock([f"labels-{source}"]):
        before = {row["id"]: row for row in Snapshot.of(store, LABELS, path).read().to_pylist()}
        rows = {key: row.copy() for key, row in before.items()} | {label.key: _row(label) for label in labels}
        _place(store, [row for row in rows.values() if row["trace_id"] and row["turn"] is None])
        if source != VIEWER:
            _follow_reuse(
                store, [row for row in rows.values() if row["session_id"] and row["time"] and not row["trace_id"]]
            )
        # Among ratings of 1 to 5, a 1 is not a pass.
        rated = {row["name"] for row in rows.values() if row["passed"] is None and not 0 <= (row["score"] or 0) <= 1}
        for row in rows.values():
            if row["name"] in rated and row["passed"] and row["score"] == 1:
                row["passed"] = None
        table = pa.Table.from_pylist([rows[key] for key in sorted(rows)], schema(LABELS))
        (as_stored,) = screened(store, LABELS, [table])  # a masked comment would otherwise always look changed
        if n_changed := sum(row != before.get(row["id"]) for row in as_stored.to_pylist()):
            replace(store, LABELS, path, [table])
    return n_changed


def place_labels(store: Store) -> None:
    """Finds the sessions of the labels that came before their traces did."""
    for folder in store.names(LABELS.name):
        write_labels(store, folder.removeprefix("source="), [])


def _place(store: Store, rows: list[dict[str, Any]]) -> None:
    def found(query: str, column: str) -> list[tuple[Any, ...]]:
        ids = [row[column] for row in rows if row[column]]
        return run_query(store, query, lambda each: each.fetchall(), {"ids": as_ids(ids)}) if ids else []

    turns = {trace_id: place for trace_id, *place in found(_TURNS, "trace_id")}
    calls = {(session_id, span_id): place for session_id, span_id, *place in found(_CALLS, "span_id")}
    for row in rows:
        if row["trace_id"] in turns:
            row["session_id"], row["turn"] = turns[row["trace_id"]]
            row["turn"], row["seq"] = calls.get((row["session_id"], row["span_id"]), (row["turn"], row["seq"]))


def _follow_reuse(store: Store, rows: list[dict[str, Any]]) -> None:
    """Of the sessions that have used one id, a label is of the latest that had begun by its time."""
    later = defaultdict(list)
    for session_id, start in run_query(store, _REUSED, lambda each: each.fetchall()) if rows else ():
        later[split_reuse(session_id)[0]].append((session_id, start))
    for row in rows:
        for session_id, start in later.get(split_reuse(row["session_id"])[0], ()):
            row["session_id"] = session_id if start <= row["time"] else row["session_id"]


def _row(label: Label) -> dict[str, Any]:
    row = msgspec.structs.asdict(label)
    value = row.pop("value")
    number = to_number(value)
    passed = to_bool(value) if number is None else {0.0: False, 1.0: True}.get(number)
    return row | {
        "id": label.key,
        "passed": passed if label.passed is None else label.passed,
        "score": float(passed) if number is None and passed is not None else number,
        "label": value.strip() if number is None and isinstance(value, str) else None,
    }
