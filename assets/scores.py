from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from eval_pipeline.assets.daily import daily_asset, days_of, describe_days
from eval_pipeline.config import Config
from eval_pipeline.models import Spending
from eval_pipeline.outcome import Outcome, Scope
from eval_pipeline.resources import ProjectResource

_FACTS = {
    "scored": "count(score)",
    "errors": "count(*) filter (status = 'error')",
    "coverage": "count(score) / nullif(count(*) filter (status != 'not_applicable'), 0)",
}


class SpendingConfig(dg.Config):
    budget_usd: float | None = Field(None, description="This run's own budget, in place of the daily one.")
    limit: int | None = Field(None, description="The most sessions that judges are paid for.")
    backfill: bool = Field(False, description="Wait for the provider's batch API, if `batch` is set.")

    def spending(self, context: dg.AssetExecutionContext) -> Spending:
        run = context.run  # one that is tried again goes on with what the first left of the budget
        backfill = self.backfill or "dagster/backfill" in run.tags
        return Spending(self.budget_usd, self.limit, backfill, run.root_run_id or run.run_id)


def scores_asset(settings: Config) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec(
        "coverage", asset="scores", description="Each evaluator scored 95% of the rows it applies to."
    )

    @daily_asset(settings, deps=["sessions"], checks=[check])
    def scores(
        context: dg.AssetExecutionContext, config: SpendingConfig, project: ProjectResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """A row for each evaluator and session, turn or tool call."""
        pipeline, days = project.pipeline(config.spending(context)), days_of(context)
        context.log.info("Wrote %d new scores.", pipeline.score_days(days))
        describe_days(context, pipeline.lake, "scores", _FACTS)
        outcome = Outcome(pipeline.lake, Scope(days, pipeline.evaluator_names))
        coverage = {row["evaluator"]: row["coverage"] for row in outcome.summary if row["coverage"] is not None}
        result = dg.AssetCheckResult(
            passed=not outcome.thin,
            severity=dg.AssetCheckSeverity.ERROR if outcome.gaps else dg.AssetCheckSeverity.WARN,
            description="\n".join([*outcome.thin, *outcome.gaps]),
            metadata=coverage,
        )
        yield dg.MaterializeResult(check_results=[result])

    return scores
