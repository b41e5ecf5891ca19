"""Spans to the tables of sessions. Only sessions whose spans changed are mapped again."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.diagnosis_tables import DIAGNOSES
from eval_pipeline.lake.parquet import Draft, Snapshot, among, replace, rows_of, stamp_of
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES, SESSIONS, SPANS, TRANSCRIPTS, Table
from eval_pipeline.prices import Price
from eval_pipeline.progress import progress
from eval_pipeline.stages import pending
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.gather import gather
from eval_pipeline.stages.placement import Placement, place
from eval_pipeline.stages.rejected import Rejected
from eval_pipeline.stages.session_rows import SESSION_TABLES, Rows, add_rows
from eval_pipeline.stages.trace_index import TraceIndex
from eval_pipeline.times import to_datetime
from eval_pipeline.traces.dialects.own import NO_DIALECTS, DialectError, OwnDialects
from eval_pipeline.traces.mapper import MAPPING_VERSION, map_session
from eval_pipeline.traces.session import Session
from eval_pipeline.traces.span import Reject, Span
from eval_pipeline.user_code import describe

log = logging.getLogger(__name__)

# Days are placed together, which is quicker than one by one, up to these bounds on memory and open locks.
_GROUP_DAYS = 32
_GROUP_BYTES = 64 * 2**20
_NONE = -1  # which no digest is


@dataclass
class _Plan:
    """What one day's tables should hold."""

    day: date
    placed: Placement
    settings: int  # a digest of everything but the spans that a Session depends on
    rejects: Mapping[str, Sequence[Reject]]  # by session

    @property
    def ids(self) -> pa.ChunkedArray:
        return self.placed.sessions["session_id"]

    @cached_property
    def digests(self) -> NDArray[np.int64]:
        """Of all that each session is made from."""
        digests: NDArray[np.int64] = self.placed.sessions["digest"].to_numpy() ^ self.settings
        places = np.flatnonzero(among(self.ids, self.rejects))
        digests[places] ^= np.array([_digest(self.rejects[id]) for id in self.ids.take(places).to_pylist()], np.int64)
        return digests

    @cached_property
    def stamp(self) -> str:
        ids = pc.binary_join(pa.ListArray.from_arrays([0, len(self.ids)], self.ids.combine_chunks()), "\n")[0]
        return fingerprint(self.settings, xxh3_64_hexdigest(self.digests.data), xxh3_64_hexdigest(ids.as_buffer()))


def _digest(*parts: object) -> int:
    return int(fingerprint(*parts), 16) >> 1


def day_lock(day: date) -> str:
    """Held by whoever replaces a day's sessions, scores or summaries."""
    return f"day-{day}"


@rare_collections()
def build_sessions(
    store: Store,
    days: Sequence[date],
    *,
    prices: Mapping[str, Price],
    lookback_days: int,
    dialects: OwnDialects = NO_DIALECTS,
) -> int:
    """Brings these days up to date, and any other built day whose sessions they affect. Returns the sessions mapped."""
    index = TraceIndex(store, dialects)
    settings = _digest(MAPPING_VERSION, prices, dialects.version)
    read = partial(_mapped, prices=prices, dialects=dialects)
    vacated = pending.days(store, SESSIONS)  # first, so that a chat that was moved is never on two days
    mapped = 0
    with progress("Mapping sessions", len(days) + len(vacated)) as advance:
        for group in chain(_groups(index, vacated), _groups(index, days)):
            locked = set(group)
            while True:
                # Planned under the locks, so that an older plan can never overwrite a newer one.
                with store.lock(map(day_lock, locked)):
                    index.refresh()
                    plans, involved = _stale(index, group, settings, lookback_days)
                    if not plans or involved <= locked:
                        for plan in plans:
                            if plan.day not in days:
                                pending.mark(store, SCORES, plan.day)
                            _remove_departed(store, plan)
                        for plan in plans:
                            mapped += _build(index, plan, read, advance if plan.day in group else lambda share: None)
                        advance(len(set(group) - {plan.day for plan in plans}))
                        break
                locked |= involved
    for day in vacated:
        pending.clear(store, SESSIONS, day)
    return mapped


def _groups(index: TraceIndex, days: Collection[date]) -> Iterator[list[date]]:
    group: list[date] = []
    size = 0
    for day in sorted(days):
        group.append(day)
        size += sum(file.size for file in index.files.get(day, ()))
        if len(group) == _GROUP_DAYS or size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stamps(store: Store, day: date) -> set[str | None]:
    return {stamp_of(store, table.path(day)) for table in SESSION_TABLES}


def _stale(index: TraceIndex, days: list[date], settings: int, lookback_days: int) -> tuple[list[_Plan], set[date]]:
    """Plans for the stale days among these and those that share sessions with them, and all the days looked at."""
    plans: list[_Plan] = []
    involved, ring, rejected = set(days), days, Rejected(index.store)
    while ring:
        placement = place(index, ring, lookback_days)
        placed = ((day, placement.on(day)) for day in ring)
        candidates = (_Plan(day, each, settings, rejected.of(each)) for day, each in placed)
        stale = [plan for plan in candidates if _stamps(index.store, plan.day) != {plan.stamp}]
        plans += stale
        # A day asked for can be unchanged while its new spans extend a session of the day before.
        neighbours = placement.span_days - involved if stale or ring is days else set()
        involved |= neighbours
        ring = [day for day in sorted(neighbours) if _stamps(index.store, day) != {None}]
    return plans, involved


def _remove_departed(store: Store, plan: _Plan) -> None:
    """Runs for every day before any is built, so that a session that moves is never on two days."""
    removed = [_keep_only(store, table, plan.day, plan.ids) for table in (DIAGNOSES, SCORES, *SESSION_TABLES)]
    if any(removed):
        store.note_move()


def _keep_only(store: Store, table: Table, day: date, session_ids: pa.ChunkedArray) -> bool:
    """Returns whether any row was removed."""
    old = Snapshot.of(store, table, table.path(day))
    if not old.n_rows or pc.all(pc.is_in(old.read(["session_id"])["session_id"], session_ids)).as_py():
        return False
    replace(store, table, table.path(day), rows_of(old, session_ids))
    return True


def _build(index: TraceIndex, plan: _Plan, read: Callable[..., Session], advance: Callable[[float], None]) -> int:
    store, day = index.store, plan.day
    old = {table: Snapshot.of(store, table, table.path(day)) for table in SESSION_TABLES}
    inputs_before, content_before = _stored_digests(old[TRANSCRIPTS], plan.ids)
    # After a crash the tables can be of different makes, and then none of their rows can be trusted.
    stamps = {snapshot.stamp for snapshot in old.values()}
    kept = (inputs_before == plan.digests) & (len(stamps) == 1 and all(stamps))
    content, todo, placed = content_before.copy(), np.flatnonzero(~kept), plan.placed.only(~kept)

    files = [Snapshot.of(store, SPANS, file.path) for each in sorted(placed.span_days) for file in index.files[each]]
    with ExitStack() as cleanup:
        drafts = {table: cleanup.enter_context(Draft(table)) for table in SESSION_TABLES}
        for table, draft in drafts.items():
            for unchanged in rows_of(old[table], plan.ids.filter(kept)):
                draft.add(unchanged)
        for first, batch in gather(files, placed):
            rows: Rows = {table: [] for table in SESSION_TABLES}
            about, places = placed.sessions.slice(first, len(batch)), todo[first : first + len(batch)]
            columns = about["session_id"].to_pylist(), about["named"].to_pylist(), plan.digests[places].tolist()
            content[places] = [
                add_rows(rows, read(session_id, spans, plan.rejects.get(session_id, ())), named, digest) or _NONE
                for spans, session_id, named, digest in zip(batch, *columns, strict=True)
            ]
            n_bytes = sum(len(row[1] or b"") for row in rows[TRANSCRIPTS])
            for table, draft in drafts.items():
                draft.extend(rows[table], n_bytes)
            advance(len(batch) / len(todo))
        for table in (DIAGNOSES, SCORES):  # which never describe an earlier state of a session
            _keep_only(store, table, day, plan.ids.filter(content == content_before))
        for table, draft in drafts.items():
            draft.publish(store, table.path(day), plan.stamp)
    advance(0 if len(todo) else 1)
    return len(todo)


def _stored_digests(transcripts: Snapshot, ids: pa.ChunkedArray) -> list[NDArray[np.int64]]:
    """For each of these sessions as it is stored: the digests of what it was made from, and of its content."""
    names = ["inputs_digest", "session_digest"]
    stored = transcripts.read(["session_id", *names])
    places = pc.index_in(ids, stored["session_id"])
    return [stored[name].take(places).fill_null(_NONE).to_numpy() for name in names]


def _mapped(
    session_id: str, spans: list[Span], rejects: Sequence[Reject], prices: Mapping[str, Price], dialects: OwnDialects
) -> Session:
    """One session that cannot be mapped is counted as unknown, and does not stop its day."""
    # A day that one source failed to deliver takes nothing from another source's sessions.
    rejects = [each for each in rejects if not each.location or any(span.source == each.location for span in spans)]
    try:
        return map_session(session_id, spans, prices, dialects, rejects)
    except DialectError:
        raise
    except Exception as error:
        log.warning("The session %r could not be read: %s", session_id, describe(error))
        first = min(spans, key=lambda span: (span.start_time, span.source))
        traces = len({span.trace_id for span in spans})
        return Session(
            session_id=session_id,
            start_time=to_datetime(first.start_time),
            source=first.source,
            unknown_traces=traces,
            unreadable=True,
        )
