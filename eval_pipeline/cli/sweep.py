from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.cli.options import Config, Format, Lake, Output, Refetch, load
from eval_pipeline.cli.spending import Budget, DryRun, Limit, report_estimate
from eval_pipeline.cli.summary import report
from eval_pipeline.times import parse_day

if TYPE_CHECKING:
    from eval_pipeline import config as configuration
    from eval_pipeline.models import Spending


def sweep(
    day: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="The day, in UTC.")] = "yesterday",
    dry_run: DryRun = False,
    limit: Limit = None,
    budget: Budget = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Evaluate one day, and earlier days that got late spans."""
    from eval_pipeline.models import Spending
    from eval_pipeline.pipeline import sweep_days

    settings = load(config, lake)
    days = sweep_days(settings, parse_day(day))
    _evaluate(settings, days, Spending(budget, limit), format, dry_run=dry_run)


def backfill(
    first: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day, or '30 days ago'.")],
    last: Annotated[
        str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day, which is included.")
    ] = "yesterday",
    refetch: Refetch = False,
    dry_run: DryRun = False,
    limit: Limit = None,
    budget: Budget = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Do what is missing or stale in a range of days."""
    from eval_pipeline.models import Spending
    from eval_pipeline.pipeline import backfill_days

    settings = load(config, lake)
    days = backfill_days(settings, parse_day(first), parse_day(last))
    _evaluate(settings, days, Spending(budget, limit, backfill=True), format, dry_run=dry_run, refetch=refetch)


def _evaluate(
    settings: "configuration.Config",
    days: list[date],
    spending: "Spending",
    format: Format,
    *,
    dry_run: bool,
    refetch: bool = False,
) -> None:
    if dry_run:
        from eval_pipeline.dry_run import dry_run_days
        from eval_pipeline.pipeline import Pipeline

        report_estimate(dry_run_days(Pipeline(settings, spending=spending), days, refetch), format)
    else:
        from eval_pipeline.launch import run_days

        began = datetime.now(UTC) if settings.judge else None
        report(run_days(settings, days, refetch, not spending.backfill, spending), format, began)
