"""The stages, bound to one configuration. The command line, the Python API and the Dagster assets all run these."""

import logging
from collections.abc import Sequence
from datetime import date, timedelta
from functools import cached_property, partial
from os import PathLike
from typing import Any

from eval_pipeline.config import FILE_NAME, Config
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.catalogue import DEFAULTS
from eval_pipeline.fan_out.processes import Processes, may_run_users_code
from eval_pipeline.fan_out.shares import Counts, Share, Stage, Weigh, Workers, spread
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.transcripts import Transcripts
from eval_pipeline.models import Spending
from eval_pipeline.outcome import Outcome, Scope
from eval_pipeline.sources.configured import Source, configured_sources, given_sources
from eval_pipeline.sources.remote import Remote
from eval_pipeline.stages import workload
from eval_pipeline.stages.daily import summarise_days
from eval_pipeline.stages.fetch import Fetched, fetch
from eval_pipeline.stages.fetch_days import DayReader, days_in_reach
from eval_pipeline.stages.forget import finish_forgetting
from eval_pipeline.stages.given import sessions_in
from eval_pipeline.stages.scorer import Scorer, build_scorer
from eval_pipeline.stages.scores import score_days
from eval_pipeline.stages.sessions import build_sessions
from eval_pipeline.stages.upkeep import uphold
from eval_pipeline.times import day_range, today
from eval_pipeline.traces.mapper import MAPPING_VERSION

log = logging.getLogger(__name__)

_LIMITS = {"budget_usd", "concurrency", "requests_per_minute", "tokens_per_minute"}


class Pipeline:
    def __init__(
        self,
        config: Config,
        evaluators: Sequence[Any] | None = None,
        spending: Spending | None = None,
        workers: Workers | None = None,
    ) -> None:
        self.config, self.spending = config, spending or Spending()
        self.lake = config.open_lake()
        self._evaluators, self._workers = evaluators, workers or Processes(config)

    @cached_property
    def scorer(self) -> Scorer:
        if self._evaluators is not None:
            return build_scorer(self.config, self._evaluators, self.lake.store, spending=self.spending)
        with self.config.using("evaluators"):
            entries = DEFAULTS if self.config.evaluators is None else self.config.evaluators
            return build_scorer(self.config, entries, self.lake.store, spending=self.spending)

    @property
    def evaluator_names(self) -> list[str]:
        return [evaluator.name for evaluator in self.scorer.evaluators]

    def sources(self) -> dict[str, Source]:
        return configured_sources(self.config)

    def fetch(
        self, days: Sequence[date], refetch: bool = False, *, sweep: bool = False, new_only: bool = False
    ) -> Fetched:
        """A source that fails does not raise: see the result's `failure`."""
        config, store, sources = self.config, self.lake.store, self.sources()
        uphold(store)
        # On one machine, a source would get as many readers as there happen to be cores.
        ahead = self._by_day() if self._workers.is_remote and not new_only else {}
        reach, again = days_in_reach(days, config.lookback_days), list(days) if refetch or sweep else []
        counts = self._spread("fetch", reach, partial(workload.to_fetch, store, ahead, again), again) if ahead else None
        fetched = fetch(
            store,
            sources,
            days,
            configured=config.sources,
            lookback_days=config.lookback_days,
            refetch=refetch,
            sweep=sweep,
            new_only=new_only,
            already_read=ahead,
        )
        if counts:
            fetched.remote.n_days += counts["days"]
            fetched.remote.n_spans += counts["spans"]
            fetched.remote.n_stored.update({day: counts[str(day)] for day in reach})
        if earlier := [day for day, count in fetched.files.n_stored.items() if count and config.start <= day < days[0]]:
            log.warning(
                "Earlier days got new spans too. To evaluate them: eval-pipeline backfill --from %s --to %s",
                min(earlier),
                max(earlier),
            )
        return fetched

    def build_sessions(self, days: Sequence[date]) -> int:
        uphold(self.lake.store)
        return self._map(days)

    def score_days(self, days: Sequence[date]) -> int:
        uphold(self.lake.store)
        return self._score(days)

    def summarise_days(self, days: Sequence[date]) -> None:
        summarise_days(self.lake.store, days)

    def score_files(
        self, paths: Sequence[str | PathLike[str]], refetch: bool = False, day: date | None = None
    ) -> Outcome:
        """Runs every stage for the sessions that these files have spans of, whatever their dates."""
        # A wrong evaluator or dialect is refused before anything is read.
        store, names, dialects = self.lake.store, self.evaluator_names, self.config.own_dialects
        sources = given_sources(self.config, paths, day)
        uphold(store)
        fetched = fetch(store, sources, [], configured=self.config.sources, refetch=refetch)
        finish_forgetting(store)  # the files may have shown more spans to be a forgotten user's
        days, session_ids = sessions_in(fetched.files, store, dialects, self.config.lookback_days)
        self._map(days)
        only = None
        if len(session_ids) == sum(Transcripts(store, each).snapshot.n_rows for each in days):
            del session_ids  # the files fill their days, and a million ids take much memory
            self._score(days)
        else:
            score_days(store, days, self.scorer, only=set(only := session_ids))
        self.summarise_days(days)
        return Outcome(self.lake, Scope(sorted(days), names, only, fetched.counts(fetched.files.days)))

    def do(self, share: Share) -> Counts:
        """Does a share of a stage in this process."""
        config, store, days = self.config, self.lake.store, share.days
        if share.stage == "score":
            return Counts(rows=score_days(store, days, self.scorer))
        if share.stage == "map":
            # Mapping locks its days and their neighbours. In halves, a worker is not kept waiting by the next one.
            parts = [days[: len(days) // 2], days[len(days) // 2 :]] if share.n_workers > 1 else [days]
            build = partial(build_sessions, store, prices=config.prices, lookback_days=config.lookback_days)
            return Counts(rows=sum(build(part, dialects=config.own_dialects) for part in parts))
        reader = DayReader(store, config.sources, config.lookback_days)
        for source in self._by_day(share.n_workers).values():
            reader.read(source, days, share.again, new_only=False)
        stored = {str(day): count for day, count in reader.n_stored.items()}
        return Counts(stored | {"days": reader.n_days, "spans": reader.n_spans})

    def settings_for(self, stage: Stage) -> str:
        """A fingerprint of what decides a stage's rows and its spending."""
        config = self.config
        common = (sorted(config.policy.rules), config.retention_days, config.lookback_days, config.prices)
        if stage == "score":
            limits = config.judge and config.judge.model_dump(include=_LIMITS)
            return fingerprint(common, self.scorer.versions, self.scorer.sample, limits)
        if stage == "map":
            return fingerprint(common, MAPPING_VERSION, config.own_dialects.version)
        return fingerprint(common, {name: source.version for name, source in self._by_day().items()})

    def _by_day(self, n_workers: int = 1) -> dict[str, Remote]:
        """The sources whose days can be read in any order. With filters, a day depends on the one before."""
        sources = configured_sources(self.config, n_workers).items()
        return {name: each for name, each in sources if isinstance(each, Remote) and not each.settings.filters}

    def _map(self, days: Sequence[date]) -> int:
        return self._spread("map", days, partial(workload.to_map, self.lake.store))["rows"]

    def _score(self, days: Sequence[date]) -> int:
        scorer, judge = self.scorer, self.config.judge
        # One process keeps a judge busy, and only one can count sessions up to a limit, or fill batches.
        one_judges = not self._workers.is_remote or self.spending.limit is not None or bool(judge and judge.batch)
        if self._evaluators is not None or (scorer.judging and one_judges):  # a worker knows only the file's evaluators
            return score_days(self.lake.store, days, scorer)
        return self._spread("score", days, partial(workload.to_score, self.lake.store, scorer))["rows"]

    def _spread(self, stage: Stage, days: Sequence[date], weigh: Weigh, again: Sequence[date] = ()) -> Counts:
        lake = str(self.lake.store.root)  # a dry run's is not the configured one
        whole = Share(stage, list(days), lake, self.spending, self.settings_for(stage), list(again))
        runs_users_code = self.config.dialects or (
            stage == "score" and not all(each.built_in for each in self.scorer.evaluators)
        )
        if runs_users_code and not self._workers.is_remote and not may_run_users_code(self.config):
            return self.do(whole)
        return spread(whole, weigh, self.do, self._workers)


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
