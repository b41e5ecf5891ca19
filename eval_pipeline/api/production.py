"""The commands, for Python. Each returns a pandas DataFrame: with `dry_run`, of the calls, tokens and cost."""

import logging
from collections.abc import Sequence
from datetime import date
from os import PathLike
from typing import TYPE_CHECKING, Any

from eval_pipeline.config import Config, load_config
from eval_pipeline.dry_run import dry_run_days, dry_run_files
from eval_pipeline.models import Spending
from eval_pipeline.outcome import Outcome
from eval_pipeline.pipeline import Pipeline, backfill_days, sweep_days
from eval_pipeline.stages.estimate import Estimate
from eval_pipeline.times import parse_day

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
Location = str | PathLike[str]


def score(
    paths: Location | Sequence[Location],
    *,
    evaluators: Sequence[Any] | None = None,
    lake: Location | None = None,
    config: Location | None = None,
    refetch: bool = False,
    day: date | str | None = None,
    dry_run: bool = False,
    limit: int | None = None,
    budget: float | None = None,
) -> "pd.DataFrame":
    """Scores the sessions in files or folders of traces, and returns their rows of `scores`.

    `evaluators` takes the place of the configuration's, and may hold the same entries, or decorated functions.
    """
    given = [paths] if isinstance(paths, str | PathLike) else paths
    pipeline = Pipeline(load_config(config, lake), evaluators, Spending(budget, limit))
    chat_day = None if day is None else parse_day(day)
    if dry_run:
        return _noted(dry_run_files(pipeline, given, chat_day))
    return _warned(pipeline.score_files(given, refetch, chat_day)).scores()


def sweep(
    day: date | str | None = None,
    *,
    dry_run: bool = False,
    limit: int | None = None,
    budget: float | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Evaluates a day (by default yesterday, in UTC) and the lookback before it. Returns their `daily_scores`."""
    settings = load_config(config, lake)
    return _run(
        settings, sweep_days(settings, None if day is None else parse_day(day)), Spending(budget, limit), dry_run
    )


def backfill(
    first: date | str,
    last: date | str = "yesterday",
    *,
    refetch: bool = False,
    dry_run: bool = False,
    limit: int | None = None,
    budget: float | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Does what is missing or stale from `first` to `last`, both included. Returns their `daily_scores`."""
    settings = load_config(config, lake)
    days = backfill_days(settings, parse_day(first), parse_day(last))
    return _run(settings, days, Spending(budget, limit, backfill=True), dry_run, refetch)


def monitor(
    first: date | str | None = None,
    last: date | str | None = None,
    *,
    dry_run: bool = False,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Reads the monitors for a day (by default the latest) or a range, and raises alerts. Returns the readings."""
    import pandas as pd

    from eval_pipeline.monitors.reading import Reading
    from eval_pipeline.monitors.watch import Watch

    watch = Watch(Pipeline(load_config(config, lake)))
    days = watch.days(first, last or first)
    readings = watch.read(days) if dry_run else watch.run(days)[0]
    return pd.DataFrame(readings, columns=Reading._fields).astype({"day": "datetime64[us]"})


def _run(config: Config, days: list[date], spending: Spending, dry_run: bool, refetch: bool = False) -> "pd.DataFrame":
    if dry_run:
        return _noted(dry_run_days(Pipeline(config, spending=spending), days, refetch))
    from eval_pipeline.launch import run_days  # Dagster is slow to import

    return _warned(run_days(config, days, refetch, not spending.backfill, spending)).daily_scores()


def _noted(estimate: Estimate) -> "pd.DataFrame":
    for sentence in estimate.notes:
        log.warning("%s", sentence)
    return estimate.frame()


def _warned(outcome: Outcome) -> Outcome:
    for sentence in (*outcome.warnings, *outcome.gaps):
        log.warning("%s", sentence)
    if outcome.failure:
        raise outcome.failure
    return outcome
