from datetime import UTC, datetime
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, Format, Lake, Output, Refetch, load
from eval_pipeline.cli.spending import Budget, DryRun, Limit, report_estimate
from eval_pipeline.cli.summary import report
from eval_pipeline.times import parse_day


def score(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="Files or folders of traces, on disk or s3://.")],
    day: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM-DD", help="The day of chats that have no time.  [default: their file's]"),
    ] = None,
    refetch: Refetch = False,
    dry_run: DryRun = False,
    limit: Limit = None,
    budget: Budget = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Score the sessions in files or folders of traces, of any date."""
    from eval_pipeline.models import Spending
    from eval_pipeline.pipeline import Pipeline

    pipeline = Pipeline(load(config, lake), spending=Spending(budget, limit))
    chat_day = None if day is None else parse_day(day)
    if dry_run:
        from eval_pipeline.dry_run import dry_run_files

        report_estimate(dry_run_files(pipeline, paths, chat_day), format)
    else:
        began = datetime.now(UTC) if pipeline.config.judge else None
        report(pipeline.score_files(paths, refetch, chat_day), format, began)
