"""`--dry-run`: a command's calls, tokens and cost. Traces are read into a temporary lake, and no model is called."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from os import PathLike

from eval_pipeline.lake import Lake
from eval_pipeline.lake.parquet import stamp_of
from eval_pipeline.lake.tables import TRANSCRIPTS
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.plain_text import plural
from eval_pipeline.scratch import temporary_folder
from eval_pipeline.stages.estimate import Estimate, Estimator
from eval_pipeline.stages.open_questions import open_sessions
from eval_pipeline.times import today


def dry_run_files(pipeline: Pipeline, paths: Sequence[str | PathLike[str]], day: date | None = None) -> Estimate:
    estimator = Estimator(pipeline.scorer)
    with trying(pipeline) as trial:
        days = trial.score_files(paths, day=day).scope.days
        estimator.add(open_sessions(trial.lake.store, days, pipeline.scorer))
    return estimator.result()


def dry_run_days(pipeline: Pipeline, days: Sequence[date], refetch: bool = False) -> Estimate:
    """Days that the lake holds, and that are past the lookback, are counted as they are, and not fetched again."""
    store, scorer = pipeline.lake.store, pipeline.scorer
    pipeline.sources()  # refuses a wrong configuration, as the real command would
    estimator, notes = Estimator(scorer), []
    if scorer.judging is None:
        return estimator.result()
    settled = today() - timedelta(days=pipeline.config.lookback_days + 1)
    fresh = [day for day in days if refetch or day >= settled or stamp_of(store, TRANSCRIPTS.path(day)) is None]
    if fresh:
        with trying(pipeline) as trial:
            if failure := trial.fetch(fresh).failure:
                notes.append(f"This count is too low, as a source could not be read. {failure}")
            trial.build_sessions(fresh)
            estimator.add(open_sessions(trial.lake.store, fresh, scorer))
    estimator.add(open_sessions(store, days, scorer))
    if unfetched := len(days) - len(fresh):
        notes.append(
            f"Not fetched again, but counted as the lake has them: {plural(unfetched, 'day')}. "
            "Spans that have reached the sources since then would add calls."
        )
    return estimator.result(notes)


@contextmanager
def trying(pipeline: Pipeline) -> Iterator[Pipeline]:
    """The same pipeline, with no evaluators and an empty lake."""
    with temporary_folder() as folder:
        trial = Pipeline(pipeline.config, evaluators=[])
        trial.lake = Lake(folder, pipeline.config.policy)
        yield trial
