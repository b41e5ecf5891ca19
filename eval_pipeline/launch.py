"""Runs the Dagster job in this process, recorded in the instance that `ui` shows."""

import os
from datetime import date
from itertools import chain
from pathlib import Path

import dagster as dg
from filelock import FileLock

from eval_pipeline.assets.daily import range_tags
from eval_pipeline.assets.jobs import evaluate_days
from eval_pipeline.assets.scores import SpendingConfig
from eval_pipeline.assets.spans import REJECTS_CHECK
from eval_pipeline.config import Config
from eval_pipeline.definitions import build_definitions
from eval_pipeline.errors import IncompleteError, PipelineError
from eval_pipeline.models import Spending
from eval_pipeline.outcome import Outcome, Scope
from eval_pipeline.pipeline import Pipeline

_INSTANCE_SETTINGS = "telemetry:\n  enabled: false\nnux:\n  enabled: false\n"
# Capturing output would start two helper processes and hide the terminal from the progress bars.
_NO_CAPTURE = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}


def dagster_home(config: Config) -> Path:
    """$DAGSTER_HOME, or else a folder beside the configuration. Telemetry is off in either."""
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    if chosen := os.environ.get("DAGSTER_HOME"):
        home = Path(chosen).expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
        return home
    home = config.folder / ".dagster"
    home.mkdir(exist_ok=True)
    with FileLock(home / ".lock"):
        for name, content in (("dagster.yaml", _INSTANCE_SETTINGS), (".gitignore", "*\n")):
            if not (home / name).exists():
                (home / name).write_text(content)
    return home


def open_instance(config: Config) -> dg.DagsterInstance:
    home = dagster_home(config)
    with FileLock(home / ".lock"):  # two processes must not both create its databases
        instance = dg.DagsterInstance.local_temp(
            str(home), {"compute_logs": _NO_CAPTURE, "telemetry": {"enabled": False}}
        )
        instance.get_asset_keys(limit=1)
    return instance


def run_days(
    config: Config, days: list[date], refetch: bool = False, sweep: bool = False, spending: Spending | None = None
) -> Outcome:
    """Materialises the daily assets for a range of days, as one run."""
    pipeline = Pipeline(config, spending=spending)
    # Both refuse a wrong configuration before a run is recorded or a span is read.
    names = pipeline.evaluator_names
    pipeline.sources()
    run_config = {
        "ops": {
            "spans": {"config": {"refetch": refetch, "sweep": sweep}},
            "scores": {"config": {name: getattr(spending or Spending(), name) for name in SpendingConfig.model_fields}},
        },
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    errors: dict[str, BaseException | None] = {}

    @dg.failure_hook
    def keep_error(context: dg.HookContext) -> None:
        errors[context.op.name] = context.op_exception

    with open_instance(config) as instance:
        job = build_definitions(config).resolve_job_def(evaluate_days.name).with_hooks({keep_error})
        # A step that fails must not stop those that do not depend on it.
        result = job.execute_in_process(run_config, instance=instance, tags=range_tags(days), raise_on_error=False)
    failures = [error for error in errors.values() if isinstance(error, PipelineError)]
    if not result.success and (len(failures) < len(errors) or not result.is_node_success("daily_scores")):
        unexpected = (error for error in errors.values() if error and error not in failures)
        raise next(chain(unexpected, failures), IncompleteError(f"The run {result.run_id} was stopped."))
    check = next(each for each in result.get_asset_check_evaluations() if each.check_name == REJECTS_CHECK)
    counts = {name: int(str(each.value)) for name, each in check.metadata.items()}
    worst = min(failures, key=lambda error: error.exit_code, default=None)
    failure = type(worst)("\n".join(map(str, failures))) if worst else None
    return Outcome(pipeline.lake, Scope(days, names, counts=counts), failure)
