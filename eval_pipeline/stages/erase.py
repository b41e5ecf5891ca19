"""Changes stored rows in place, in whichever table they are, under the lock that their writers take."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.lake import batch_records
from eval_pipeline.lake.diagnosis_tables import DIAGNOSES
from eval_pipeline.lake.latest_report import remove_report
from eval_pipeline.lake.model_tables import REPLIES, VERDICTS
from eval_pipeline.lake.parquet import among, open_file, rewrite
from eval_pipeline.lake.screen import MADE_FROM_SPANS
from eval_pipeline.lake.spans import stored_spans
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import DAILY_SCORES, SCORES, SPANS, day_of
from eval_pipeline.lake.tombstones import Tombstones
from eval_pipeline.stages import pending
from eval_pipeline.stages.daily import summarise_days
from eval_pipeline.stages.hunt import Hunt, marked
from eval_pipeline.stages.id_history import drop_month
from eval_pipeline.stages.session_rows import SESSION_TABLES
from eval_pipeline.stages.sessions import day_lock
from eval_pipeline.stages.trace_index import INDEX

# From rows to the rows that take their place: the same object if nothing changes.
Change = Callable[[pa.Table], pa.Table]
_FOLDERS = "_folders"  # the working folders of trials, as SESSION_ID.tar.gz
_LOCKS = {"spans": "spans-{}", "labels": "labels-{}", "fetches": "fetches-{}", INDEX.name: "index-{}"}
JOURNALS = (VERDICTS.name, REPLIES.name)  # each has one lock, of its own name
_LOCKS |= {name: name for name in JOURNALS} | {"label_samples": "label-samples", "calibrations": "calibrations"}


class Eraser:
    """Counts the rows that it removes from each table. In a dry run it only counts."""

    def __init__(self, store: Store, dry_run: bool = False) -> None:
        self.store, self.dry_run = store, dry_run
        self.n_rows: Counter[str] = Counter()

    def change(self, path: str, change: Change, columns: Collection[str] | None = None) -> bool:
        """Whether anything in the file had to change, which `change` can tell from `columns` alone."""
        if not self._must_change(path, change, columns):
            return False
        if not self.dry_run:
            with self.store.lock([lock_of(path)]):
                rewrite(self.store, path, change)
        return True

    def remove(self, path: str) -> None:
        if file := open_file(self.store, path, footer_only=True):
            self.n_rows[table_of(path)] += file.metadata.num_rows
            if not self.dry_run:
                with self.store.lock([lock_of(path)]):
                    self.store.remove(path)
                if table_of(path) == INDEX.name:
                    drop_month(self.store, day_of(path))

    def spans(self, days: Iterable[date], change: Change, columns: Collection[str] | None) -> None:
        """A day's file stays even if it is left empty, as a sign that the day has been fetched."""
        for day in sorted(days):
            for file in self.store.files(SPANS.folder(day)):
                self.change(file.path, change, columns)
            self.drop_index(day)

    def drop_index(self, day: date) -> None:
        if not self.dry_run:
            with self.store.lock([lock_of(INDEX.path(day))]):
                self.store.remove(INDEX.path(day))
            drop_month(self.store, day)

    def sessions(self, days: Collection[date], gone_among: Callable[[list[str]], Collection[str]]) -> None:
        """Removes sessions from the tables that are made from spans, and corrects the summaries. Do the spans first."""
        change = partial(without_sessions, gone_among)
        for day in sorted(days):
            paths = [table.path(day) for table in (SCORES, *SESSION_TABLES)]
            if self.dry_run:
                for path in paths:
                    self._must_change(path, change, ["session_id"])
                continue
            with self.store.lock([day_lock(day)]):  # before looking, as a run may be mapping the old spans
                for path in paths:
                    if self._must_change(path, change, ["session_id"]):
                        pending.mark(self.store, DAILY_SCORES, day)
                        rewrite(self.store, path, change)
        if not self.dry_run:
            summarise_days(self.store, [])

    def folders(self, gone_among: Callable[[list[str]], Collection[str]]) -> None:
        for session_id in gone_among([name.removesuffix(".tar.gz") for name in self.store.names(_FOLDERS)]):
            self.n_rows[_FOLDERS] += 1
            if not self.dry_run:
                self.store.remove(f"{_FOLDERS}/{session_id}.tar.gz")

    def change_folders(self, change: Callable[[bytes], bytes]) -> None:
        for path in (f"{_FOLDERS}/{name}" for name in self.store.names(_FOLDERS)):
            if (old := self.store.read(path)) and (new := change(old)) is not old:
                self.store.write(path, new)

    def report(self) -> None:
        """Do it last, so that no report is made from what is still to go."""
        if not self.dry_run:
            remove_report(self.store)

    def batches(self, rename: Callable[[str], str]) -> None:
        """Changes the session ids noted for the batches that are still with a judge's provider."""
        if self.dry_run or not batch_records.names(self.store):
            return
        with self.store.lock(["batches"]):
            for record in filter(None, map(partial(batch_records.read, self.store), batch_records.names(self.store))):
                for item in record.items.values():
                    item.session_id = rename(item.session_id)
                record.write(self.store)

    def _must_change(self, path: str, change: Change, columns: Collection[str] | None) -> bool:
        if (file := open_file(self.store, path)) is None:
            return False
        names = [name for name in file.schema_arrow.names if columns is None or name in columns]
        changed = False
        for number in range(file.num_row_groups if names else 0):
            old = file.read_row_group(number, names, use_threads=False)
            if (new := change(old)) is not old:
                changed = True
                self.n_rows[table_of(path)] += len(old) - len(new)
        return changed


def remove_sessions(store: Store, session_ids: Collection[str], days: Collection[date]) -> None:
    """Removes outdated trials from the days that their spans began on. They get no tombstones."""
    stones = Tombstones()
    for session_id in session_ids:
        stones.add("key", session_id)
    hunt, eraser, gone = Hunt(stones, store.policy, partial(stored_spans, store)), Eraser(store), set(session_ids)
    hunt.search(days)
    eraser.spans(set().union(*hunt.days.values()), partial(without_marked, stones), ["trace_id", "span_id"])
    eraser.sessions(set(days).union(*hunt.days.values()), gone.intersection)
    for day in days:
        eraser.change(DIAGNOSES.path(day), partial(without_sessions, gone.intersection), ["session_id"])
    eraser.folders(gone.intersection)


def without_marked(stones: Tombstones, spans: pa.Table) -> pa.Table:
    return spans.filter(~gone) if (gone := marked(stones, spans)).any() else spans


def without_sessions(gone_among: Callable[[list[str]], Collection[str]], rows: pa.Table) -> pa.Table:
    if "session_id" not in rows.column_names:
        return rows
    gone = gone_among(rows["session_id"].unique().drop_null().to_pylist())
    return rows.filter(pc.invert(among(rows["session_id"], gone))) if gone else rows


def other_files(store: Store) -> Iterator[str]:
    """Every Parquet file that is not made from the spans, whether or not this release knows its table."""
    known = {SPANS.name, INDEX.name, *MADE_FROM_SPANS}
    return (file.path for file in store.files("") if table_of(file.path) not in known)


def table_of(path: str) -> str:
    return "/".join(part for part in path.split("/")[:-1] if "=" not in part)


def lock_of(path: str) -> str:
    table = table_of(path)
    partition, _, value = path.removeprefix(f"{table}/").partition("/")[0].partition("=")
    by_partition = dict.fromkeys(("day", "run"), f"{partition}-{value}")
    return (
        _LOCKS[table].format(value) if table in _LOCKS else by_partition.get(partition, table.replace("/", "-") or "_")
    )
