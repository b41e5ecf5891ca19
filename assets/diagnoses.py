"""The assets `diagnoses`, `clusters` and `regression_cases`, and the job in which a model is paid to diagnose."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from eval_pipeline.assets.daily import daily_asset, days_of, describe_days, sweep_schedule
from eval_pipeline.config import Config
from eval_pipeline.diagnosis.clusters import cluster
from eval_pipeline.diagnosis.diagnose import Diagnoser, gaps, stored_diagnoses
from eval_pipeline.diagnosis.promote import promote
from eval_pipeline.diagnosis.scope import Scope, production_days, scope_for
from eval_pipeline.models import Spending
from eval_pipeline.resources import ProjectResource

_FACTS = {"sessions": "count(distinct session_id)", "errors": "count(*) filter (status = 'error')"}
_WITH_MODEL = {"ops": {"diagnoses": {"config": {"use_model": True}}}}

diagnose_days = dg.define_asset_job(
    "diagnose_days",
    selection=["diagnoses", "clusters"],
    description="Has the model diagnose the failures of a range of days, and groups them.",
    config=_WITH_MODEL,
    executor_def=dg.in_process_executor,
)


class DiagnosesConfig(dg.Config):
    use_model: bool = Field(False, description="Also ask the model, which costs money.")
    budget_usd: float | None = Field(None, description="This run's own budget, in place of the daily one.")
    limit: int | None = Field(None, description="The most sessions that the model is paid for.")


class ClustersConfig(dg.Config):
    run: str | None = Field(None, description="A run whose failed trials to group, in place of production's.")


class PromotionConfig(dg.Config):
    session_ids: list[str] = []
    sql: str | None = Field(None, description="A query that returns `session_id`.")
    cluster: str | None = Field(None, description="A cluster's rank or id.")
    run: str | None = Field(None, description="The run whose cluster it is.")
    limit: int | None = None


def diagnoses_asset(settings: Config) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec("diagnosed", asset="diagnoses", description="The model, if asked, gave usable replies.")

    @daily_asset(settings, deps=["scores"], checks=[check])
    def diagnoses(
        context: dg.AssetExecutionContext, config: DiagnosesConfig, project: ProjectResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """Where each failed session went wrong. It costs nothing unless `use_model` is set."""
        spending = Spending(config.budget_usd, config.limit) if config.use_model else None
        diagnoser, scope = Diagnoser(project.pipeline().config, spending), Scope(days_of(context))
        diagnoser.run(scope)
        describe_days(context, diagnoser.lake, "diagnoses", _FACTS)
        problems = gaps(stored_diagnoses(diagnoser.lake, scope)) if diagnoser.uses_model else []
        metadata = {"problems": dg.MetadataValue.json(problems)}
        result = dg.AssetCheckResult(passed=not problems, severity=dg.AssetCheckSeverity.WARN, metadata=metadata)
        yield dg.MaterializeResult(check_results=[result])

    return diagnoses


@dg.asset(deps=["diagnoses"], group_name="production", kinds={"parquet"})
def clusters(config: ClustersConfig, project: ProjectResource) -> dg.MaterializeResult[None]:
    """The failures of the latest days, as named problems."""
    pipeline = project.pipeline()
    n_days = pipeline.config.diagnosis.cluster_days
    found = []
    if config.run or production_days(pipeline.lake):
        found = cluster(pipeline.config, scope_for(pipeline.lake, None, None, config.run, n_days))
    # Names can quote a trace, and `forget` does not reach Dagster's records, so they are left in the lake.
    largest = [{name: each[name] for name in ("cluster_id", "category", "tool", "size")} for each in found[:10]]
    return dg.MaterializeResult(metadata={"rows": len(found), "largest": dg.MetadataValue.json(largest)})


@dg.asset(deps=[clusters], group_name="promotion", kinds={"yaml"})
def regression_cases(config: PromotionConfig, project: ProjectResource) -> dg.MaterializeResult[None]:
    """Cases made from the sessions that the run's configuration names. With none named, it adds nothing."""
    results = []
    if config.session_ids or config.sql or config.cluster:
        choice = config.model_dump(exclude={"session_ids"})
        results = promote(project.pipeline().config, config.session_ids, **choice)
    statuses = [each.status for each in results]
    return dg.MaterializeResult(metadata={"added": 0} | {status: statuses.count(status) for status in statuses})


def diagnosis_schedule(settings: Config) -> dg.ScheduleDefinition:
    cron = settings.diagnosis.schedule
    return sweep_schedule(settings, "nightly_diagnosis", diagnose_days, cron, "0 4 * * *", _WITH_MODEL)
