"""Runs a suite's Dagster job in this process, recorded in the instance that `ui` shows."""

import logging
from typing import Any

import dagster as dg

from eval_pipeline.assets.redteam import redteam_assets, run_redteam
from eval_pipeline.assets.suites import GivenRun, run_suite, suite_assets
from eval_pipeline.config import Config
from eval_pipeline.definitions import build_definitions
from eval_pipeline.launch import execute
from eval_pipeline.suites.request import build_run
from eval_pipeline.suites.result import RunResult

log = logging.getLogger(__name__)


def launch_suite(config: Config, suite: str, name: str | None = None, **options: Any) -> RunResult:
    options = {key: value for key, value in options.items() if value is not None}
    run = build_run(config, suite, name, **options)
    run.check()  # a wrong suite is refused before a run is recorded
    resources = dict(build_definitions(config).resources or {})
    job, assets = (run_redteam, redteam_assets) if options.get("redteam") else (run_suite, suite_assets)
    definitions = dg.Definitions(
        assets=assets(config, run.suite.name),
        jobs=[job],
        resources=resources | {"suite_run": GivenRun(run)},
    )
    try:
        execute(
            config,
            definitions.resolve_job_def(job.name),
            partition_key=run.suite.name,
            asset_selection=[dg.AssetKey("trial_scores")] if run.rescore else None,
            tags={"eval_pipeline/run": run.name},
        )
    except KeyboardInterrupt:
        log.warning("Interrupted. The finished trials are kept: resume with --name %s", run.name)
        raise
    return run.result()
