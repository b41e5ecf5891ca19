"""Sources to the `spans`, `rejects` and `fetches` tables."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from eval_pipeline.errors import PipelineError
from eval_pipeline.lake.fetches import Fetch, failure, read_fetches
from eval_pipeline.lake.store import Store
from eval_pipeline.sources.configured import Source
from eval_pipeline.sources.files import Files
from eval_pipeline.sources.remote import Remote
from eval_pipeline.stages.fetch_days import DayReader, days_in_reach, failed, record
from eval_pipeline.stages.fetch_files import FilesFetched, fetch_files
from eval_pipeline.stages.garbage import rare_collections


@dataclass
class Fetched:
    """What the sources hold, whether it was read now or before."""

    files: FilesFetched
    remote: DayReader
    fetches: dict[date, dict[str, Fetch]]  # of the days in reach, by source

    @property
    def failure(self) -> PipelineError | None:
        """Names each source that could not be read, with its days and the cause."""
        return failure(self.fetches)

    def counts(self, days: Iterable[date]) -> dict[str, int]:
        """The rejects are those of the files that were just read, and of all that hold spans of these days."""
        wanted, files = set(days), self.files.receipts
        rejects = [file.n_rejects for file in files if file.fresh or not wanted.isdisjoint(file.days)]
        rejects += [row.n_rejects for day in wanted for row in self.fetches.get(day, {}).values()]
        return {
            "parts": len(files),
            "parts_read": sum(file.fresh for file in files),
            "days_read": self.remote.n_days,
            "spans_read": sum(file.n_spans for file in files if file.fresh) + self.remote.n_spans,
            "spans_stored": self.files.n_stored.total() + self.remote.n_stored.total(),
            "rejects": sum(rejects),
        }


@rare_collections()
def fetch(
    store: Store,
    sources: Mapping[str, Source],
    days: Sequence[date],
    *,
    configured: Container[str],
    lookback_days: int = 0,
    refetch: bool = False,
    sweep: bool = False,
    new_only: bool = False,
    already_read: Container[str] = (),
) -> Fetched:
    """Reads what is new or may have changed. A source that fails is noted in `fetches`, and the others go on.

    With no `days`, the sources are files that the user gave, and a failure is raised. A `sweep` reads these days of
    remote sources again even if they are settled. With `new_only`, it reads only what they got since last time.
    The remote sources in `already_read` have just been read for these days, by workers.
    """
    files = {name: source for name, source in sources.items() if isinstance(source, Files)}
    of_files = fetch_files(store, files, configured, refetch=refetch, given=not days)
    reach = list(days) if new_only else days_in_reach(days, lookback_days)
    for day, rows in read_fetches(store, reach).items():
        for name in sorted({*rows, *of_files.failures}):
            if (error := of_files.failures.get(name)) and day in days:
                # With a version, since files are not read by day, and so leave no gap at a day's edges.
                record(store, day, name, failed(name, error, None)._replace(version="files"), rows.get(name))
            elif not error and not isinstance(sources.get(name), Remote):  # mended files, or a source that is gone
                record(store, day, name, None, rows[name])

    reader = DayReader(store, configured, lookback_days)
    for source in sources.values():
        if isinstance(source, Remote) and source.name not in already_read:
            reader.read(source, reach, days if refetch or sweep else (), new_only)
    return Fetched(of_files, reader, read_fetches(store, reach))
