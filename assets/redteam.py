"""The assets of a red-team run, and their job. Each suite is a partition."""

from collections import Counter
from collections.abc import Iterator

import dagster as dg

from eval_pipeline.assets.gate import GATE_CHECK, gate_check_result
from eval_pipeline.assets.suites import RunResource, suite_partitions
from eval_pipeline.config import Config
from eval_pipeline.lake.attack_tables import ATTACKS
from eval_pipeline.resources import ProjectResource

run_redteam = dg.define_asset_job(
    "run_redteam",
    selection=["attack_goals", "attacks"],
    description="Attacks a suite's target, scores the attacks and applies their gate.",
    executor_def=dg.in_process_executor,
)


def redteam_assets(settings: Config, also: str | None = None) -> list[dg.AssetsDefinition]:
    suites = suite_partitions(settings, also)

    @dg.asset(partitions_def=suites, group_name="redteam", kinds={"parquet"})
    def attack_goals(
        context: dg.AssetExecutionContext, project: ProjectResource, suite_run: RunResource
    ) -> dg.MaterializeResult[None]:
        """The goals of a red-team run, written or generated."""
        run = suite_run.open(context, project, redteam=True)
        return dg.MaterializeResult(metadata={"run": run.name, "attacks": run.plan()})

    gate = dg.AssetCheckSpec(GATE_CHECK, asset="attacks", description="The attacks meet their gate.")

    @dg.asset(partitions_def=suites, group_name="redteam", kinds={"parquet"}, deps=[attack_goals], check_specs=[gate])
    def attacks(
        context: dg.AssetExecutionContext, project: ProjectResource, suite_run: RunResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """A row for each attack, with its rows of `trials`, `sessions` and `scores`."""
        run = suite_run.open(context, project, redteam=True)
        run.execute()
        run.score()
        counts = Counter(row["outcome"] for row in run.files.read(ATTACKS))
        yield dg.MaterializeResult(
            metadata={"run": run.name, "new": run.n_run, **counts}, check_results=[gate_check_result(run.result().gate)]
        )

    return [attack_goals, attacks]
