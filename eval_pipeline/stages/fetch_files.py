"""Reads the files that are new or changed."""

from collections import Counter
from collections.abc import Container, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa

from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SPANS, day_of
from eval_pipeline.progress import progress
from eval_pipeline.sources.files import Files
from eval_pipeline.sources.filters import TraceFilter
from eval_pipeline.stages.grown_chats import GrownChats
from eval_pipeline.stages.intake import Intake, Receipt, publish, remove_traces
from eval_pipeline.stages.receipts import read_receipts, trace_ids_in, write_receipts
from eval_pipeline.traces.formats import KNOWN_FORMATS
from eval_pipeline.traces.span import Reject


@dataclass
class FilesFetched:
    receipts: list[Receipt] = field(default_factory=list)  # of every file, whether it was read now or before
    n_stored: Counter[date] = field(default_factory=Counter)
    failures: dict[str, IncompleteError] = field(default_factory=dict)  # by source
    trace_ids: list[pa.Array] = field(default_factory=list)  # in the files, if they were given

    @property
    def days(self) -> set[date]:
        """Those of the files' spans."""
        return set().union(*(receipt.days for receipt in self.receipts))


@dataclass
class _Reading:
    intake: Intake
    receipts: list[Receipt]
    reread: bool  # whether any of the files was read before
    excluded: set[str]  # the traces that a new filter drops, and chats that have grown
    excluded_days: set[date]


def fetch_files(
    store: Store, sources: Mapping[str, Files], configured: Container[str], *, refetch: bool, given: bool
) -> FilesFetched:
    """The lake is not touched until every file has been read. Files that are `given` must hold spans."""
    fetched, readings = FilesFetched(), []
    stored_days = {day_of(file.path) for file in store.files(SPANS.name)} if sources else set()  # some may be deleted
    with ExitStack() as held:
        for name, source in sources.items():
            try:
                intake = held.enter_context(Intake(store, name))
                readings.append(_read(store, source, intake, None if refetch else stored_days))
            except IncompleteError as error:
                if given:
                    raise
                fetched.failures[name] = error
        fetched.receipts = [receipt for reading in readings for receipt in reading.receipts]
        if given and not any(receipt.n_spans for receipt in fetched.receipts):
            raise InputError(_why_nothing([each for reading in readings for each in reading.intake.rejects]))
        for reading in readings:
            for day in reading.excluded_days if reading.excluded else ():
                remove_traces(store, reading.intake.source, day, reading.excluded)
        reread = refetch or any(reading.reread for reading in readings)
        fetched.n_stored = publish(store, [reading.intake for reading in readings], configured, reread)
    for reading in readings:  # last, so that a file whose spans did not all reach the lake is read again
        name, fresh = reading.intake.source, [receipt for receipt in reading.receipts if receipt.fresh]
        write_receipts(store, name, fresh)
        if given:
            fetched.trace_ids += [receipt.trace_ids for receipt in fresh]
            fetched.trace_ids += trace_ids_in(store, name, [each for each in reading.receipts if not each.fresh])
    return fetched


def _read(store: Store, source: Files, intake: Intake, stored_days: set[date] | None) -> _Reading:
    """With no `stored_days`, every file is read."""
    intake.undated.day_is_named = source.day is not None
    parts, only = source.parts(), TraceFilter(source.filters) if source.filters else None
    rule = f"/{fingerprint(source.filters)}/"
    if only:  # any file can hold the span that decides a trace, so a change to one has all read again
        everything = fingerprint([(part.name, part.version) for part in parts])
        parts = [replace(part, version=f"{part.version}{rule}{everything}") for part in parts]
    known = read_receipts(store, intake.source, parts)
    current = {
        part.name: receipt
        for part in parts
        if (receipt := known.get(part.name))
        if stored_days is not None and receipt.version == part.version and receipt.days <= stored_days
    }
    unread = [part for part in parts if part.name not in current]
    changed = [known[part.name] for part in unread if part.name in known]
    chats = GrownChats(store, intake.source, changed)
    reading = _Reading(intake, list(current.values()), bool(changed), set(), set())
    deciding = parts if only and unread else []
    with progress("Reading traces", sum(part.size for part in [*deciding, *unread])) as advance:
        if only and deciding:
            only.decide(batch for _, batches in source.read(deciding, advance) for batch in batches)
            reading.excluded = only.dropped
            reading.excluded_days = {day for each in known.values() if rule not in each.version for day in each.days}
        for part, batches in source.read(unread, advance):
            passing = map(only.passing, batches) if only else batches
            reading.receipts.append(intake.take(part.name, part.version, chats.watching(passing), part.name))
    if outgrown := chats.outgrown:
        reading.excluded = reading.excluded | outgrown
        reading.excluded_days.update(*(receipt.days for receipt in changed))
    renamed = known.keys() - {part.name for part in parts}
    versions = {part.version for part in unread}
    intake.outdated = {part.name for part in unread} | {name for name in renamed if known[name].version in versions}
    return reading


def _why_nothing(rejects: list[tuple[str, Reject]]) -> str:
    cause = (
        f"{rejects[0][0]}: {rejects[0][1].reason}. No span could be read"
        if rejects
        else "No span was found in the given files"
    )
    return f"{cause}. Traces are read as {KNOWN_FORMATS}."
