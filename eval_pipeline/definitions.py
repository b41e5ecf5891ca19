"""The Dagster definitions, for `dagster dev -m eval_pipeline.definitions` or for merging into a project's own."""

import os
from os import PathLike

import dagster as dg

from eval_pipeline.assets.calibrations import calibrations, labels
from eval_pipeline.assets.daily_scores import daily_scores_asset
from eval_pipeline.assets.diagnoses import (
    clusters,
    diagnose_days,
    diagnoses_asset,
    diagnosis_schedule,
    regression_cases,
)
from eval_pipeline.assets.generated_cases import generated_cases_assets
from eval_pipeline.assets.jobs import evaluate_days, nightly_schedule
from eval_pipeline.assets.langfuse import langfuse_assets
from eval_pipeline.assets.live import evaluate_today, live_asset, live_sensor
from eval_pipeline.assets.monitors import alerts_asset, monitors_asset
from eval_pipeline.assets.redteam import redteam_assets, run_redteam
from eval_pipeline.assets.report import report_asset
from eval_pipeline.assets.scores import scores_asset
from eval_pipeline.assets.sessions import sessions_asset
from eval_pipeline.assets.spans import days_asset, spans_asset
from eval_pipeline.assets.suites import RunResource, run_suite, suite_assets, suite_schedules
from eval_pipeline.config import Config, load_config
from eval_pipeline.resources import AwsResource, LakeResource, ProjectResource
from eval_pipeline.resources.instance import CONFIG_VARIABLE, LAKE_VARIABLE


def build_definitions(config: Config | str | PathLike[str] | None = None) -> dg.Definitions:
    """The assets, checks, job, schedule and resources for a configuration file."""
    settings = config if isinstance(config, Config) else load_config(config)
    lake, aws = LakeResource(path=settings.lake_path), AwsResource.configure_at_launch()
    return dg.Definitions(
        assets=[
            *(build(settings) for build in (spans_asset, sessions_asset, scores_asset, daily_scores_asset, days_asset)),
            *langfuse_assets(settings),
            *generated_cases_assets(settings),
            *(build(settings) for build in (monitors_asset, alerts_asset, report_asset, live_asset)),
            diagnoses_asset(settings),
            *suite_assets(settings),
            *redteam_assets(settings),
            clusters,
            regression_cases,
            labels,
            calibrations,
        ],
        jobs=[evaluate_days, evaluate_today, diagnose_days, run_suite, run_redteam],
        schedules=[nightly_schedule(settings), diagnosis_schedule(settings), *suite_schedules(settings)],
        sensors=[live_sensor(settings)],
        resources={
            "lake": lake,
            "aws": aws,
            "suite_run": RunResource(),
            "project": ProjectResource(lake=lake, aws=aws, config_path=str(settings.path) if settings.path else None),
        },
        executor=dg.in_process_executor,  # a step in a process of its own costs seconds
    )


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(load_config(os.environ.get(CONFIG_VARIABLE), os.environ.get(LAKE_VARIABLE)))
