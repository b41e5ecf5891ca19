"""What all the daily assets share."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any

import dagster as dg

from eval_pipeline.config import Config
from eval_pipeline.lake import Lake
from eval_pipeline.pipeline import sweep_days


def daily_asset(
    config: Config, deps: Sequence[str] = (), checks: Sequence[dg.AssetCheckSpec] = ()
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """`@asset` for a table partitioned by day. Today is a partition too, and a range of days is one run."""
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # for the backfill policy
        return dg.asset(
            partitions_def=dg.DailyPartitionsDefinition(start_date=config.start.isoformat(), end_offset=1),
            backfill_policy=dg.BackfillPolicy.single_run(),
            deps=deps,
            check_specs=checks,
            group_name="production",
            kinds={"parquet"},
        )


def days_of(context: dg.AssetExecutionContext) -> list[date]:
    return [date.fromisoformat(key) for key in context.partition_keys]


def range_tags(days: list[date]) -> dict[str, str]:
    """The run tags that select a range of partitions."""
    return {"dagster/asset_partition_range_start": str(days[0]), "dagster/asset_partition_range_end": str(days[-1])}


def sweep_schedule(
    settings: Config, name: str, job: Any, cron: str | None, default: str, run_config: Mapping[str, Any] = {}
) -> dg.ScheduleDefinition:
    """Runs a job for the days of a sweep. That can spend money, so it is on only if the configuration has a `cron`."""

    def request(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        yesterday = context.scheduled_execution_time.date() - timedelta(days=1)
        if yesterday < settings.start:
            return dg.SkipReason(f"{yesterday} is before the first day, {settings.start}.")
        return dg.RunRequest(run_config=run_config, tags=range_tags(sweep_days(settings, yesterday)))

    return dg.ScheduleDefinition(
        name=name,
        description="Yesterday, and the days before it that may have got late spans.",
        job=job,
        execution_fn=request,
        cron_schedule=cron or default,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED,
    )


def describe_days(context: dg.AssetExecutionContext, lake: Lake, table: str, facts: Mapping[str, str] = {}) -> None:
    """Gives each partition its row count, and other facts given as SQL aggregates, as metadata."""
    days = days_of(context)
    columns = "".join(f", {aggregate} as {name}" for name, aggregate in facts.items())
    query = f"select day, count(*) as rows{columns} from {table} group by day"
    found = {row.pop("day"): row for row in lake.rows(query, days=(days[0], days[-1]))}
    for day in days:
        metadata = {name: value for name, value in found.get(day, {"rows": 0}).items() if value is not None}
        context.add_asset_metadata(metadata, partition_key=str(day))
