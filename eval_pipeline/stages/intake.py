"""Holds what is read outside the lake until it is known to be whole, and then stores it in `spans` and `rejects`."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import date
from operator import attrgetter

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake.parquet import Snapshot, among, from_rows, replace
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import REJECTS, SPANS
from eval_pipeline.stages.staging import Staging, remap_later, store_staged
from eval_pipeline.stages.undated import UndatedChats
from eval_pipeline.traces.span import Batch, Reject, Span

_TRACE_ID = attrgetter("trace_id")


@dataclass
class Receipt:
    """What a file, or a day of a remote source, held when it was last read."""

    part: str
    version: str
    n_spans: int = 0
    n_rejects: int = 0
    days: set[date] = field(default_factory=set)
    trace_ids: pa.Array = field(default_factory=lambda: pa.nulls(0, pa.string()))  # only if it is `fresh`
    fresh: bool = False  # read by this fetch


class Intake(ExitStack):
    """The spans and rejects of one source, which reach the lake together or not at all."""

    def __init__(self, store: Store, source: str) -> None:
        super().__init__()
        self.source = source
        self.staging = self.enter_context(Staging(store))
        self.undated = UndatedChats(store)
        self.rejects: dict[tuple[str, Reject], str] = {}  # each with its location, and the part that it is in
        self.outdated: set[str] = set()  # the parts whose earlier rejects no longer count

    def take(self, part: str, version: str, batches: Iterable[Batch], place: str) -> Receipt:
        """`place` is what the locations of the rejects are in."""
        receipt, before = Receipt(part, version, fresh=True), len(self.rejects)
        trace_ids: set[str] = set()
        for batch in batches:
            spans = [item for item in batch if isinstance(item, Span)]
            if len(spans) < len(batch):
                self.rejects |= {(f"{place}:{item.location}", item): part for item in batch if isinstance(item, Reject)}
            self.undated.settle(spans)
            receipt.days.update(self.staging.add(self.source, spans))
            trace_ids.update(map(_TRACE_ID, spans))
            receipt.n_spans += len(spans)
        receipt.n_rejects, receipt.trace_ids = len(self.rejects) - before, pa.array(trace_ids, pa.string())
        return receipt


def publish(store: Store, intakes: Sequence[Intake], configured: Container[str], reread: bool) -> Counter[date]:
    """Returns how many spans of each day were new, or better than the stored copy."""
    for intake in intakes:
        intake.undated.remove_moved()
    n_stored = store_staged(store, [intake.staging for intake in intakes], configured, reread)
    for intake in intakes:
        if intake.rejects or intake.outdated:
            _replace_rejects(store, intake)
    return n_stored


def stored_traces(store: Store, source: str, day: date) -> set[str]:
    found: set[str] = set()
    for file in store.files(SPANS.folder(day)):
        rows = Snapshot.of(store, SPANS, file.path).read(["source", "trace_id"])
        found.update(rows["trace_id"].filter(pc.equal(rows["source"], source)).unique().to_pylist())
    return found


def remove_traces(store: Store, source: str, day: date, trace_ids: Collection[str]) -> bool:
    """Removes what a source delivered of these traces, and says whether there was any."""

    def unwanted(rows: pa.Table) -> pa.ChunkedArray:
        return pc.and_(pc.equal(rows["source"], source), among(rows["trace_id"], trace_ids))

    removed = False
    with store.lock([f"spans-{day}"]):
        for file in store.files(SPANS.folder(day)):
            old = Snapshot.of(store, SPANS, file.path)
            if pc.any(unwanted(old.read(["source", "trace_id"]))).as_py():
                remap_later(store, day)
                replace(store, SPANS, file.path, (rows.filter(pc.invert(unwanted(rows))) for rows in old.groups()))
                removed = True
    return removed


def _replace_rejects(store: Store, intake: Intake) -> None:
    """A part's rejects are those of its latest reading, so a line that was cut off and is now whole leaves none."""
    rows = [
        (location, each.reason, part, each.trace_ids, each.span_ids, each.session_ids)
        for (location, each), part in intake.rejects.items()
    ]
    with store.lock(["rejects"]):
        mine = REJECTS.path(intake.source)
        # Other sources' files first: a file that was read under another name must not be listed twice.
        for path in [*(file.path for file in store.files(REJECTS.name) if file.path != mine), mine]:
            old = Snapshot.of(store, REJECTS, path).read()
            again = pc.or_(among(old["part"], intake.outdated), among(old["location"], (row[0] for row in rows)))
            kept, new = old.filter(pc.invert(again)), rows if path == mine else []
            if new or len(kept) < len(old):
                replace(store, REJECTS, path, [kept, from_rows(REJECTS, new)])
