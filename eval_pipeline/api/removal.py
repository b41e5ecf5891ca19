"""`forget` and `prune`, bound to a configuration."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from os import PathLike
from typing import TYPE_CHECKING

from eval_pipeline.api.left_behind import cases_left
from eval_pipeline.config import FILE_NAME, Config, load_config
from eval_pipeline.errors import InputError
from eval_pipeline.lake.run_tables import RUNS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.store import Store
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.stages import forget as forgetting
from eval_pipeline.stages import upkeep
from eval_pipeline.suites.journal import Journal
from eval_pipeline.suites.trial_rows import store_parts

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
Location = str | PathLike[str]
Ids = str | int | Iterable[str | int]


def forget(
    *,
    user: Ids = (),
    session: Ids = (),
    expired: bool = False,
    dry_run: bool = False,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Removes users, sessions or what is past its retention. Returns the `n_rows` removed from each `table`."""
    users, sessions = ([str(ids)] if isinstance(ids, str | int) else list(map(str, ids)) for ids in (user, session))
    settings = load_config(config, lake)
    removed = forget_in(settings, users, sessions, expired, dry_run)
    if left := cases_left(settings, users, sessions):
        log.warning("%s", left)
    return _frame("table", removed)


def prune(*, dry_run: bool = False, lake: Location | None = None, config: Location | None = None) -> "pd.DataFrame":
    """Removes the production scores of evaluators that are not configured. Returns `n_rows` for each `evaluator`."""
    return _frame("evaluator", prune_in(load_config(config, lake), dry_run))


def forget_in(
    config: Config, users: Collection[str], sessions: Collection[str], expired: bool, dry_run: bool
) -> Counter[str]:
    if expired == bool(users or sessions):
        raise InputError("Say what to forget: either --user ID and --session ID, or --expired.")
    if not all(id.strip() for id in (*users, *sessions)):
        raise InputError("An id is empty.")
    if expired and config.retention_days is None:
        raise InputError(f"Nothing expires: set `retention_days` in {FILE_NAME}.")
    store = _existing(config.open_lake().store)
    if not dry_run:
        _store_journals(store)
    removed = upkeep.expire(store, dry_run) if expired else forgetting.forget(store, users, sessions, dry_run)
    return Counter({table: count for table, count in removed.items() if not table.startswith("_state")})


def prune_in(config: Config, dry_run: bool) -> Counter[str]:
    if config.path is None:  # the defaults would stand in for the user's evaluators, whose scores would all go
        raise InputError(f"There is no {FILE_NAME} here to say which evaluators to keep. Name it with --config.")
    pipeline = Pipeline(config)
    return upkeep.prune(_existing(pipeline.lake.store), pipeline.evaluator_names, dry_run)


def _store_journals(store: Store) -> None:
    """An unfinished run keeps its latest trials outside the tables. One that is still going is waited for."""
    for name in store.names(RUNS.name):
        files = RunFiles(store, name.removeprefix("run="))
        if (record := files.find()) and record["end_time"] is None:
            with files.lock():
                store_parts(files, Journal(store, files.run).close())


def _existing(store: Store) -> Store:
    """In the wrong folder, finding nothing to remove would pass for success."""
    if not store.exists():
        raise InputError(f"There is no lake at {store.root}. Name it with --lake or --config.")
    return store


def _frame(what: str, removed: Counter[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(sorted(removed.items()), columns=[what, "n_rows"])
