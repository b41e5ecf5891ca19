"""The job that evaluates a range of days, and its nightly schedule."""

import dagster as dg

from eval_pipeline.assets.daily import sweep_schedule
from eval_pipeline.assets.monitors import report_outage
from eval_pipeline.config import Config

evaluate_days = dg.define_asset_job(
    "evaluate_days",
    selection=dg.AssetSelection.groups("production"),
    description="Fetches, maps, scores and summarises a range of days. It does only what is missing or stale.",
    executor_def=dg.in_process_executor,
    hooks={report_outage},
)


def nightly_schedule(settings: Config) -> dg.ScheduleDefinition:
    return sweep_schedule(settings, "nightly_sweep", evaluate_days, settings.schedule, default="0 2 * * *")
