"""Sources to the `spans` and `rejects` tables."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from operator import attrgetter

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.errors import InputError
from eval_pipeline.lake.parquet import Snapshot, among, from_rows, replace
from eval_pipeline.lake.spans import merge
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import DATE, INT, REJECTS, SPANS, TEXT, Table, day_of
from eval_pipeline.progress import progress
from eval_pipeline.sources import Part, Source
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.staging import Staging
from eval_pipeline.traces.formats import KNOWN_FORMATS
from eval_pipeline.traces.span import Reject, Span

# What each part held when it was last read. Every fetch that reads something adds a file; the latest row counts.
_RECEIPTS = Table(
    "_state/receipts",
    {"part": TEXT, "version": TEXT, "n_spans": INT, "n_rejects": INT, "days": f"{DATE}[]", "trace_ids": f"{TEXT}[]"},
    partition="source",
)
_TRACE_ID = attrgetter("trace_id")


@dataclass
class Receipt:
    part: str
    version: str
    n_spans: int = 0
    n_rejects: int = 0
    days: set[date] = field(default_factory=set)
    trace_ids: set[str] = field(default_factory=set)
    fresh: bool = False  # read by this fetch


@dataclass
class Fetched:
    """What the sources hold, whether it was read now or before."""

    receipts: list[Receipt] = field(default_factory=list)
    n_stored: dict[date, int] = field(default_factory=dict)  # the other spans read were copies of stored ones

    def counts(self, days: Iterable[date]) -> dict[str, int]:
        """The rejects are those of the parts that were just read, or that hold spans of these days."""
        wanted = set(days)
        relevant = (receipt for receipt in self.receipts if receipt.fresh or not wanted.isdisjoint(receipt.days))
        return {
            "parts": len(self.receipts),
            "parts_read": sum(receipt.fresh for receipt in self.receipts),
            "spans_read": sum(receipt.n_spans for receipt in self.receipts if receipt.fresh),
            "spans_stored": sum(self.n_stored.values()),
            "rejects": sum(receipt.n_rejects for receipt in relevant),
        }


@rare_collections()
def fetch(
    store: Store,
    sources: Mapping[str, Source],
    days: Sequence[date],
    *,
    configured: Container[str],
    refetch: bool = False,
    with_trace_ids: bool = False,
    require_spans: bool = False,
) -> Fetched:
    """Reads the parts that are new or changed. The lake is not touched until every one of them has been read."""
    fetched = Fetched()
    unread: list[tuple[str, Part]] = []
    stored_days = {day_of(file.path) for file in store.files(SPANS.name)}  # a user may have deleted some
    reread = refetch
    for name, source in sources.items():
        parts = list(source.parts(days))
        known = _receipts(store, name, parts, with_trace_ids)
        for part in parts:
            receipt = known.get(part.name)
            if receipt and not refetch and receipt.version == part.version and receipt.days <= stored_days:
                fetched.receipts.append(receipt)
            else:
                unread.append((name, part))
                reread = reread or receipt is not None

    receipts: defaultdict[str, list[Receipt]] = defaultdict(list)
    rejects: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)
    with Staging() as staging:
        with progress("Reading traces", sum(part.size for _, part in unread)) as advance:
            for name, part in unread:
                receipts[name].append(_read(name, part, staging, rejects[name], advance))
        staging.flush()
        if require_spans and not staging.drafts and not any(receipt.n_spans for receipt in fetched.receipts):
            raise InputError(_why_nothing([reject for each in rejects.values() for reject in each]))
        with progress("Storing spans", len(staging.drafts)) as advance:
            for day, drafts in sorted(staging.drafts.items()):
                fetched.n_stored[day] = merge(store, day, drafts, configured, reread)
                advance(1)

    for name, read in receipts.items():
        _replace_rejects(store, name, read, rejects[name])
        # Last, so that a part whose spans did not all reach the lake is read again.
        rows = [(r.part, r.version, r.n_spans, r.n_rejects, sorted(r.days), list(r.trace_ids)) for r in read]
        path = f"{_RECEIPTS.folder(name)}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
        replace(store, _RECEIPTS, path, [from_rows(_RECEIPTS, rows)])
        fetched.receipts += read
    return fetched


def _why_nothing(rejects: list[tuple[str, str, str]]) -> str:
    cause = (
        f"{rejects[0][0]}: {rejects[0][1]}. No span could be read"
        if rejects
        else "No span was found in the given files"
    )
    return f"{cause}. Traces are read as {KNOWN_FORMATS}."


def _read(
    source: str, part: Part, staging: Staging, rejects: list[tuple[str, str, str]], advance: Callable[[float], None]
) -> Receipt:
    receipt = Receipt(part.name, part.version, fresh=True)
    for batch in part.read(advance):
        spans = [item for item in batch if isinstance(item, Span)]
        if len(spans) < len(batch):
            rejects += [
                (f"{part.name}:{each.location}", each.reason, part.name) for each in batch if isinstance(each, Reject)
            ]
            receipt.n_rejects += len(batch) - len(spans)
        receipt.days.update(staging.add(source, spans))
        receipt.trace_ids.update(map(_TRACE_ID, spans))
        receipt.n_spans += len(spans)
    return receipt


def _receipts(store: Store, source: str, parts: list[Part], with_trace_ids: bool) -> dict[str, Receipt]:
    columns = [name for name in _RECEIPTS.columns if with_trace_ids or name != "trace_ids"]
    wanted = {part.name for part in parts}
    found = {}
    for file in store.files(_RECEIPTS.folder(source)):
        for rows in Snapshot.of(store, _RECEIPTS, file.path).groups(columns):
            mask = [name in wanted for name in rows["part"].to_pylist()]
            for row in rows.filter(pa.array(mask)).to_pylist():
                found[row["part"]] = Receipt(
                    **row | {"days": set(row["days"]), "trace_ids": set(row.get("trace_ids", ()))}
                )
    return found


def _replace_rejects(store: Store, source: str, read: list[Receipt], rejects: list[tuple[str, str, str]]) -> None:
    """A part's rejects are those of its latest reading, so a line that was cut off and is now whole leaves none."""
    with store.lock(["rejects"]):
        mine = REJECTS.path(source)
        # Other sources' files first: a part that was read under another name must not be listed twice.
        for path in [*(file.path for file in store.files(REJECTS.name) if file.path != mine), mine]:
            old = Snapshot.of(store, REJECTS, path).read()
            kept = old.filter(pc.invert(among(old["part"], (receipt.part for receipt in read))))
            new = rejects if path == mine else []
            if new or len(kept) < len(old):
                replace(store, REJECTS, path, [kept, from_rows(REJECTS, new)])
