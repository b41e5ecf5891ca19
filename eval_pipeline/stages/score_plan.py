"""Which of a day's scores are missing, stale or errors, and which rows stay."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.parquet import Snapshot, among, stamp_of
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES, TRANSCRIPTS
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.stages import pending
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.traces.session import Session

Mask = NDArray[np.bool_]
Open = tuple[Session, Sequence[Evaluator]]  # a session, and the evaluators that have yet to score it


class Choice(NamedTuple):
    """The sessions that may be scored. The others keep the rows that they have."""

    judged: Collection[str] | None = None  # by judges
    finished: Collection[str] | None = None  # by any evaluator


class Work(NamedTuple):
    ids: pa.ChunkedArray  # of the day's sessions, as they are stored
    todo: Mask  # for each of those, and each evaluator
    keep: Mask  # for each old row
    is_whole: bool  # no session was left out


def chosen_days(store: Store, days: Sequence[date], scorer: Scorer, choice: Choice) -> dict[date, Choice]:
    """These days, and any other whose production sessions have changed."""
    changed = pending.days(store, SCORES) if scorer.run is None else set()
    return {day: choice if day in days else Choice() for day in sorted({*days, *changed})}


def is_current(store: Store, day: date, scorer: Scorer) -> bool:
    """Whether the files' stamps show that there is nothing to do. That of `scores` speaks of production alone."""
    if (sessions := stamp_of(store, TRANSCRIPTS.path(day))) is None:
        return True
    return scorer.run is None and stamp_of(store, SCORES.path(day)) == _stamp(sessions, scorer)


def _stamp(sessions: str | None, scorer: Scorer) -> str:
    return fingerprint(sessions, scorer.versions, scorer.sample)


class ScorePlan:
    """A day's sessions and scores, as they were when this was made. It holds no Python object for each of them."""

    def __init__(self, store: Store, day: date, scorer: Scorer, choice: Choice) -> None:
        self.transcripts, self.old = Transcripts(store, day), Snapshot.of(store, SCORES, SCORES.path(day))
        self.stamp = _stamp(self.transcripts.snapshot.stamp, scorer)
        self._scorer, self._choice = scorer, choice

    def sessions(self, names: Collection[str]) -> Iterator[Open]:
        """The sessions that any of these evaluators have yet to score, each with those evaluators."""
        evaluators, ids = self._scorer.evaluators, self.work.ids
        todo = self.work.todo & np.array([each.name in names for each in evaluators], bool)
        if (wanted := todo.any(axis=1)).any():
            sessions = self.transcripts.read(None if wanted.all() else set(ids.filter(wanted).to_pylist()))
            for session, needs in zip(sessions, todo[wanted], strict=True):
                yield session, list(compress(evaluators, needs.tolist()))

    def kept(self) -> Iterator[pa.Table]:
        """The old rows that stay."""
        keep = self.work.keep
        for rows in self.old.groups() if keep.any() else ():
            yield rows.filter(keep[: len(rows)])
            keep = keep[len(rows) :]

    @cached_property
    def work(self) -> Work:
        scorer, (judged, finished) = self._scorer, self._choice
        sessions = self.transcripts.snapshot.read(["session_id", "session_digest", "run"])
        sessions = sessions.filter(pc.is_valid(sessions["session_digest"]))
        ids, in_scope = sessions["session_id"], self._in_scope(sessions)
        is_judge = np.array([bool(each.scale) for each in scorer.evaluators], bool)
        # These have a row for each session, and a column for each evaluator.
        left_alone = _outside(ids, finished)[:, None] | (_outside(ids, judged)[:, None] & is_judge)
        left_alone &= in_scope[:, None]
        wanted = in_scope[:, None] & (scorer.samples(ids)[:, None] | ~is_judge) & ~left_alone

        mine, column, is_stale = self._old_rows()
        row = pc.index_in(self.old.read(["session_id"])["session_id"], ids).fill_null(-1).to_numpy()
        known = mine & (row >= 0)
        done = np.zeros_like(wanted)
        done[row[known], column[known]] = True
        done[row[known & is_stale], column[known & is_stale]] = False
        keep = ~mine
        keep[known] = ((done & wanted) | left_alone)[row[known], column[known]]
        return Work(ids, wanted & ~done, keep, not left_alone.any())

    def _old_rows(self) -> tuple[Mask, NDArray[np.int32], Mask]:
        """For each: whether this scorer answers for it, its evaluator's place, and whether it must be made again."""
        scorer = self._scorer
        names, versions = (pa.array(list(each), pa.string()) for each in (scorer.versions, scorer.versions.values()))
        columns = ["evaluator", "evaluator_version", "status", "run", "case_name", "case_version"]
        parts = [(np.empty(0, bool), np.empty(0, np.int32), np.empty(0, bool))]
        for rows in self.old.groups(columns):
            place = pc.index_in(rows["evaluator"], names)
            is_stale = ~_mask(pc.equal(rows["evaluator_version"], versions.take(place)))
            is_stale |= _mask(among(rows["status"], ("error", "skipped")))
            if scorer.run is not None:
                cases = zip(rows["case_name"].to_pylist(), rows["case_version"].to_pylist(), strict=True)
                is_stale |= np.array([scorer.case_versions.get(name) != version for name, version in cases], bool)
            parts.append((self._in_scope(rows) & _mask(place.is_valid()), place.fill_null(0).to_numpy(), is_stale))
        mine, column, is_stale = map(np.concatenate, zip(*parts, strict=True))
        return mine, column, is_stale

    def _in_scope(self, rows: pa.Table) -> Mask:
        run = self._scorer.run
        return _mask(pc.is_null(rows["run"]) if run is None else among(rows["run"], [run]))


def _outside(ids: pa.ChunkedArray, chosen: Collection[str] | None) -> Mask:
    return np.zeros(len(ids), bool) if chosen is None else ~_mask(among(ids, chosen))


def _mask(flags: pa.ChunkedArray) -> Mask:
    return np.array(flags.fill_null(False), bool)
