"""One day's diagnoses: which sessions need one, and which stored rows still hold."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.diagnosis import in_code
from eval_pipeline.diagnosis.finding import FailedScore, Finding
from eval_pipeline.diagnosis.scope import Scope
from eval_pipeline.diagnosis.settings import DiagnosisSettings
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.diagnosis_tables import DIAGNOSES
from eval_pipeline.lake.parquet import Snapshot, among, replace, schema
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.lake.spans import around, stored_spans
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import SCORES, TRANSCRIPTS, TURNS
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.stages.sessions import day_lock
from eval_pipeline.traces.session import Session

CODE_VERSION = str(in_code.VERSION)
_UNFINISHED = ("error", "skipped")
_MADE_UP_SPAN = "0" * 8  # how the ids begin that a chat transcript's steps are given


class Day:
    """As it was when this was made. Nothing is read until it is needed."""

    def __init__(self, store: Store, day: date, scope: Scope, settings: DiagnosisSettings) -> None:
        self._store, self._day, self._scope, self._settings = store, day, scope, settings
        self._files = self._list()
        self._old = Snapshot.of(store, DIAGNOSES, DIAGNOSES.path(day))
        inputs = [file for file in self._files if not file.path.startswith(DIAGNOSES.name)]
        self._stamp = fingerprint(inputs, CODE_VERSION, settings.when, settings.ignore)
        self._is_whole = scope.run is None and scope.session_ids is None
        self.is_current_in_code = not inputs or (self._is_whole and self._old.stamp == self._stamp)

    def _list(self) -> list[File]:
        return [
            file for table in (TRANSCRIPTS, SCORES, DIAGNOSES) for file in self._store.files(table.folder(self._day))
        ]

    @cached_property
    def transcripts(self) -> Transcripts:
        return Transcripts(self._store, self._day)

    @cached_property
    def failed(self) -> dict[str, list[FailedScore]]:
        """By session, for every session of the day."""
        found = defaultdict(list)
        for rows in Snapshot.of(self._store, SCORES, SCORES.path(self._day)).groups(
            ["session_id", *FailedScore._fields, "passed"]
        ):
            wanted = pc.and_(pc.invert(rows["passed"]), pc.invert(among(rows["evaluator"], self._settings.ignore)))
            for session_id, *score, _ in zip(*rows.filter(wanted).to_pydict().values(), strict=True):
                found[session_id].append(FailedScore(*score))
        for scores in found.values():
            scores.sort(key=lambda each: (each.turn is None, each.turn or 0, each.seq or 0, each.evaluator))
        return dict(found)

    @cached_property
    def wanted(self) -> set[str]:
        scope, ids = self._scope, set(self.transcripts.ids(self._scope.run))
        if scope.session_ids is not None:
            return ids & scope.session_ids
        if self._settings.when == "always":
            return ids
        if scope.run is not None:
            trials = Snapshot.of(self._store, TRIALS, TRIALS.path(scope.run)).read(["session_id", "passed"])
            return ids.intersection(trials["session_id"].filter(pc.invert(trials["passed"])).to_pylist())
        turns = Snapshot.of(self._store, TURNS, TURNS.path(self._day)).read(["session_id", "error"])
        return ids & {*self.failed, *turns["session_id"].filter(pc.is_valid(turns["error"])).to_pylist()}

    @cached_property
    def _digests(self) -> dict[str, str]:
        """Of all that a diagnosis is made from: the session's content, and its failed scores."""
        rows = self.transcripts.snapshot.read(["session_id", "session_digest"])
        needed = rows.filter(among(rows["session_id"], {*self.wanted, *(row["session_id"] for row in self._stored)}))
        return {
            id: fingerprint(digest, self.failed.get(id))
            for id, digest in zip(*needed.to_pydict().values(), strict=True)
        }

    @cached_property
    def _stored(self) -> list[Row]:
        rows: list[Row] = self._old.read().to_pylist()
        return rows

    @cached_property
    def _current(self) -> list[Row]:
        rows = [row for row in self._stored if row["inputs_digest"] == self._digests.get(row["session_id"])]
        if self._scope.session_ids is not None:
            return rows
        # What a model found stays even if its session is no longer asked for, as it was paid for.
        kept = self.wanted | {
            row["session_id"] for row in rows if row["method"] == "model" and row["status"] not in _UNFINISHED
        }
        return [row for row in rows if row["run"] != self._scope.run or row["session_id"] in kept]

    def missing(self, method: str, version: str) -> set[str]:
        """The sessions that lack a current diagnosis by this method."""
        return self.wanted - {
            row["session_id"]
            for row in self._current
            if (row["method"], row["diagnosis_version"]) == (method, version) and row["status"] not in _UNFINISHED
        }

    def rows(self, session: Session, found: Sequence[Finding], **about: str | None) -> list[Row]:
        """A session with no findings gets one row, whose status says why."""
        shared = {name: getattr(session, name) for name in list(DIAGNOSES.columns)[:6]}
        shared |= {"status": "found" if found else "clear", "inputs_digest": self._digests[session.session_id]} | about
        return [shared | vars(each) for each in found] or [shared]

    def publish(self, new: Sequence[Row]) -> bool:
        """False if the day has changed since it was read, and then nothing is written."""
        self._anchor([row for row in new if row.get("trace_id")])
        renewed = {(row["session_id"], row["method"]) for row in new}
        rows = [*(row for row in self._current if (row["session_id"], row["method"]) not in renewed), *new]
        rows.sort(key=lambda row: (row["session_id"], row["method"]))
        if not new and len(rows) == len(self._stored) and (self.is_current_in_code or not self._is_whole):
            return True
        with self._store.lock([day_lock(self._day)]):
            if self._list() != self._files:
                return False
            table = pa.Table.from_pylist(rows, schema(DIAGNOSES))
            replace(self._store, DIAGNOSES, DIAGNOSES.path(self._day), [table], self._stamp if self._is_whole else "")
        return True

    def _anchor(self, rows: Iterable[Row]) -> None:
        """A step that has no stored span of its own is put at the topmost span of its trace."""
        doubtful = [row for row in rows if (row["span_id"] or _MADE_UP_SPAN).startswith(_MADE_UP_SPAN)]
        parents: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
        traces = {row["trace_id"] for row in doubtful}
        for day in (self._day, around(self._day)[1]) if doubtful else ():
            for file in stored_spans(self._store, day):
                spans = file.read(["trace_id", "span_id", "parent_span_id"])
                mine = spans.filter(among(spans["trace_id"], traces))
                for trace_id, span_id, parent in zip(*mine.to_pydict().values(), strict=True):
                    parents[trace_id][span_id] = parent
        for row in doubtful:
            if row["span_id"] not in (known := parents[row["trace_id"]]):
                row["span_id"] = min(known, key=lambda id: (known[id] in known, id), default=None)
