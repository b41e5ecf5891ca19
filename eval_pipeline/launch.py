"""Runs the Dagster job in this process, recorded in the instance that `ui` shows."""

from collections.abc import Mapping
from datetime import date
from itertools import chain
from typing import Any

import dagster as dg
from sqlalchemy.exc import OperationalError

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
from eval_pipeline.resources.instance import new_run_id, open_instance, require_shared_lake

_INTERRUPTS = (KeyboardInterrupt.__name__, dg.DagsterExecutionInterruptedError.__name__)


def execute(
    config: Config, job: dg.JobDefinition, ops: Mapping[str, Any] = {}, **options: Any
) -> dg.ExecuteInProcessResult:
    """Runs a job with these settings of its steps. Dagster's log goes to its history, and not to the terminal."""
    run_config = {
        "ops": {name: {"config": values} for name, values in ops.items()},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    try:
        with open_instance(config) as instance, new_run_id(instance) as run_id:
            result = job.execute_in_process(run_config, instance=instance, run_id=run_id, **options)
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except OperationalError as error:  # as on a full disk
        raise IncompleteError(f"Cannot record the run in Dagster's history: {error.orig}.") from None
    causes = (event.job_failure_data.error for event in result.all_events if event.is_job_failure)
    if any(cause and cause.cls_name in _INTERRUPTS for cause in causes):  # Dagster takes Ctrl-C for a failure
        raise KeyboardInterrupt
    return result


def run_days(
    config: Config, days: list[date], refetch: bool = False, sweep: bool = False, spending: Spending | None = None
) -> Outcome:
    """Materialises the daily assets for a range of days, as one run."""
    pipeline = Pipeline(config, spending=spending)
    # These refuse a wrong configuration before a run is recorded or a span is read.
    names = pipeline.evaluator_names
    pipeline.sources()
    require_shared_lake(config)
    ops = {
        "spans": {"refetch": refetch, "sweep": sweep},
        "scores": {name: getattr(pipeline.spending, name) for name in SpendingConfig.model_fields},
    }
    errors: dict[str, BaseException | None] = {}

    @dg.failure_hook
    def keep_error(context: dg.HookContext) -> None:
        errors[context.op.name] = context.op_exception

    job = build_definitions(config).resolve_job_def(evaluate_days.name).with_hooks({keep_error})
    # A step that fails must not stop those that do not depend on it.
    result = execute(config, job, ops, tags=range_tags(days), raise_on_error=False)
    failures = [error for error in errors.values() if isinstance(error, PipelineError)]
    if not result.success and (len(failures) < len(errors) or not result.is_node_success("daily_scores")):
        unexpected = (error for error in errors.values() if error and error not in failures)
        raise next(chain(unexpected, failures), IncompleteError(f"The run {result.run_id} was stopped."))
    check = next(each for each in result.get_asset_check_evaluations() if each.check_name == REJECTS_CHECK)
    counts = {name: int(str(each.value)) for name, each in check.metadata.items()}
    worst = min(failures, key=lambda error: error.exit_code, default=None)
    failure = type(worst)("\n".join(map(str, failures))) if worst else None
    return Outcome(pipeline.lake, Scope(days, names, counts=counts), failure)
