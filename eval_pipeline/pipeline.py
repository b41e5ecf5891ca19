"""The stages, bound to one configuration. The command line, the Python API and the Dagster assets all run these."""

import logging
from collections.abc import Sequence
from datetime import date, timedelta
from functools import cached_property
from os import PathLike
from typing import Any

from eval_pipeline.config import FILE_NAME, Config
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.catalogue import DEFAULTS
from eval_pipeline.models import Spending
from eval_pipeline.outcome import Outcome, Scope
from eval_pipeline.sources.configured import Source, configured_sources, given_sources
from eval_pipeline.stages.daily import summarise_days
from eval_pipeline.stages.fetch import Fetched, fetch
from eval_pipeline.stages.given import sessions_in
from eval_pipeline.stages.scorer import Scorer, build_scorer
from eval_pipeline.stages.scores import score_days
from eval_pipeline.stages.sessions import build_sessions
from eval_pipeline.stages.upkeep import uphold
from eval_pipeline.times import day_range, today
from eval_pipeline.traces.dialects.own import OwnDialects

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self, config: Config, evaluators: Sequence[Any] | None = None, spending: Spending | None = None
    ) -> None:
        self.spending = spending
        self.config = config
        self.lake = config.open_lake()
        self._evaluators = evaluators

    @cached_property
    def scorer(self) -> Scorer:
        if self._evaluators is not None:
            return build_scorer(self.config, self._evaluators, self.lake.store, spending=self.spending)
        with self.config.using("evaluators"):
            entries = DEFAULTS if self.config.evaluators is None else self.config.evaluators
            return build_scorer(self.config, entries, self.lake.store, spending=self.spending)

    @property
    def dialects(self) -> OwnDialects:
        return self.config.own_dialects

    @property
    def evaluator_names(self) -> list[str]:
        return [evaluator.name for evaluator in self.scorer.evaluators]

    def sources(self) -> dict[str, Source]:
        return configured_sources(self.config)

    def fetch(
        self, days: Sequence[date], refetch: bool = False, *, sweep: bool = False, new_only: bool = False
    ) -> Fetched:
        """A source that fails does not raise: see the result's `failure`."""
        config = self.config
        uphold(self.lake.store)
        fetched = fetch(
            self.lake.store,
            self.sources(),
            days,
            configured=config.sources,
            lookback_days=config.lookback_days,
            refetch=refetch,
            sweep=sweep,
            new_only=new_only,
        )
        if earlier := [day for day, count in fetched.files.n_stored.items() if count and config.start <= day < days[0]]:
            log.warning(
                "Earlier days got new spans too. To evaluate them: eval-pipeline backfill --from %s --to %s",
                min(earlier),
                max(earlier),
            )
        return fetched

    def build_sessions(self, days: Sequence[date]) -> int:
        uphold(self.lake.store)
        return build_sessions(
            self.lake.store,
            days,
            prices=self.config.prices,
            lookback_days=self.config.lookback_days,
            dialects=self.dialects,
        )

    def score_days(self, days: Sequence[date]) -> int:
        uphold(self.lake.store)
        return score_days(self.lake.store, days, self.scorer)

    def summarise_days(self, days: Sequence[date]) -> None:
        summarise_days(self.lake.store, days)

    def score_files(
        self, paths: Sequence[str | PathLike[str]], refetch: bool = False, day: date | None = None
    ) -> Outcome:
        """Runs every stage for the sessions that these files have spans of, whatever their dates."""
        # A wrong evaluator or dialect is refused before anything is read.
        store, names, dialects = self.lake.store, self.evaluator_names, self.dialects
        sources = given_sources(self.config, paths, day)
        uphold(store)
        fetched = fetch(store, sources, [], configured=self.config.sources, refetch=refetch)
        days, session_ids = sessions_in(fetched.files, store, dialects, self.config.lookback_days)
        self.build_sessions(days)
        score_days(store, days, self.scorer, only=set(session_ids))
        self.summarise_days(days)
        return Outcome(self.lake, Scope(sorted(days), names, session_ids, fetched.counts(fetched.files.days)))


def backfill_days(config: Config, first: date, last: date) -> list[date]:
    if first > last:
        raise InputError(f"The first day, {first}, is after the last, {last}.")
    if first < config.start:
        raise InputError(f"{first} is before `start`, {config.start}. Set an earlier `start` in {FILE_NAME}.")
    if first < config.policy.first_day:
        raise InputError(f"{first} is before {config.policy.first_day}, the first day that `retention_days` keeps.")
    if last > today():
        raise InputError(f"{last} is in the future: today is {today()} in UTC.")
    return day_range(first, last)


def sweep_days(config: Config, day: date | None = None) -> list[date]:
    """A day (by default yesterday, in UTC) and the lookback before it."""
    (last,) = backfill_days(config, *[day or today() - timedelta(days=1)] * 2)
    return day_range(max(last - timedelta(days=config.lookback_days), config.start, config.policy.first_day), last)
