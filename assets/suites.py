"""The assets of a suite's run, with their job and schedules. Each suite is a partition."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import dagster as dg
from pydantic import Field

from eval_pipeline.assets.gate import GATE_CHECK, gate_check_result
from eval_pipeline.assets.generated_cases import GENERATED_CASES
from eval_pipeline.assets.report import run_tables
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.resources import ProjectResource
from eval_pipeline.suites.request import build_run
from eval_pipeline.suites.run import Run, new_name

run_suite = dg.define_asset_job(
    "run_suite",
    selection=["cases", "trials", "trial_scores"],
    description="Runs a suite's trials, scores them and applies its gate.",
    executor_def=dg.in_process_executor,
)


class RunResource(dg.ConfigurableResource[None]):
    """Which run of the partition's suite to make."""

    name: str | None = Field(
        default=None, description="The same name again resumes a run. By default a new one is made."
    )
    options: dict[str, Any] = Field(default={}, description="Those of the command, such as trials, limit or rescore.")

    def open(self, context: dg.AssetExecutionContext, project: ProjectResource, **kind: Any) -> Run:
        pipeline, options = project.pipeline(), {"suite": context.partition_key} | self.options | kind
        # A step that is tried again, or runs in another process, must arrive at the same name.
        record = context.instance.get_run_record_by_id(context.run.root_run_id or context.run.run_id)
        name = self.name or new_name(context.partition_key, record.create_timestamp if record else datetime.now(UTC))
        selection = context.run.asset_selection
        if (
            not self.name
            and selection
            and dg.AssetKey("trials") not in selection
            and dg.AssetKey("trial_scores") in selection
        ):
            latest = pipeline.lake.rows(
                "select arg_max(run, start_time) as run from runs where suite = ?", [options["suite"]]
            )
            if latest[0]["run"] is None:
                raise InputError(f"'{options['suite']}' has no run to score yet.")
            name, options["rescore"] = latest[0]["run"], True
        if options.get("budget") and record:  # each step has an engine of its own, and they share the budget
            query = "select coalesce(sum(cost_usd), 0) as spent from replies where run = ? and epoch(time) >= ?"
            spent = pipeline.lake.rows(query, [name, record.create_timestamp.timestamp()])[0]["spent"]
            options["budget"] = max(options["budget"] - spent, 0)
        return build_run(pipeline.config, name=name, **options)


class GivenRun(NamedTuple):
    """Stands for a RunResource where the caller has the run already, so that no step loads its cases again."""

    run: Run

    def open(self, *_: object, **__: object) -> Run:
        return self.run


def suite_partitions(settings: Config, also: str | None) -> dg.StaticPartitionsDefinition:
    """`also` names a suite that is not in the configuration, but in a file of another tool."""
    return dg.StaticPartitionsDefinition(list(dict.fromkeys([*settings.suites, *([also] if also else [])])))


def suite_assets(settings: Config, also: str | None = None) -> list[dg.AssetsDefinition]:
    suites = suite_partitions(settings, also)
    asset: Callable[..., Callable[[Callable[..., Any]], dg.AssetsDefinition]] = partial(
        dg.asset, partitions_def=suites, group_name="suites", kinds={"parquet"}
    )

    @asset(deps=[GENERATED_CASES] if any(each.generate for each in settings.suites.values()) else [])
    def cases(
        context: dg.AssetExecutionContext, project: ProjectResource, suite_run: RunResource
    ) -> dg.MaterializeResult[None]:
        """The cases of a run, as they were when it ran."""
        run = suite_run.open(context, project)
        return dg.MaterializeResult(metadata={"run": run.name, "rows": run.plan()})

    @asset(deps=[cases])
    def trials(
        context: dg.AssetExecutionContext, project: ProjectResource, suite_run: RunResource
    ) -> dg.MaterializeResult[None]:
        """A row for each attempt at a case, with its spans."""
        run = suite_run.open(context, project)
        run.execute()
        return dg.MaterializeResult(metadata={"run": run.name, "rows": len(run.files.read(TRIALS)), "new": run.n_run})

    gate = dg.AssetCheckSpec(GATE_CHECK, asset="trial_scores", description="The run meets its suite's gate.")

    @asset(deps=[trials], check_specs=[gate])
    def trial_scores(
        context: dg.AssetExecutionContext, project: ProjectResource, suite_run: RunResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """The trials' rows of `sessions` and `scores`, and whether each trial passed."""
        run = suite_run.open(context, project)
        run.score()
        decision = run.result().gate
        yield dg.MaterializeResult(
            metadata={"run": run.name, **run_tables(decision)}, check_results=[gate_check_result(decision)]
        )

    return [cases, trials, trial_scores]


def suite_schedules(settings: Config) -> list[dg.ScheduleDefinition]:
    """A suite spends money, so its schedule is on only when the configuration gives one."""

    def schedule(name: str, cron: str | None) -> dg.ScheduleDefinition:
        return dg.ScheduleDefinition(
            name=f"nightly_{re.sub(r'[.-]', '_', name)}_suite",
            job=run_suite,
            cron_schedule=cron or "0 3 * * *",
            execution_timezone="UTC",
            execution_fn=lambda _: dg.RunRequest(partition_key=name),
            default_status=dg.DefaultScheduleStatus.RUNNING if cron else dg.DefaultScheduleStatus.STOPPED,
        )

    return [schedule(name, suite.schedule) for name, suite in settings.suites.items()]
