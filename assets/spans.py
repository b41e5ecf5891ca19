from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from eval_pipeline.assets.daily import daily_asset, days_of, describe_days
from eval_pipeline.config import Config
from eval_pipeline.resources import ProjectResource

REJECTS_CHECK = "no_rejects"


class FetchConfig(dg.Config):
    refetch: bool = Field(False, description="Read the sources again, even where they look unchanged.")


def spans_asset(settings: Config) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec(REJECTS_CHECK, asset="spans", description="Every record of these days could be read.")

    @daily_asset(settings, checks=[check])
    def spans(
        context: dg.AssetExecutionContext, config: FetchConfig, project: ProjectResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """Spans as fetched from the sources, each once."""
        pipeline, days = project.pipeline(), days_of(context)
        counts = pipeline.fetch(days, config.refetch).counts(days)
        describe_days(context, pipeline.lake, "spans")
        result = dg.AssetCheckResult(passed=not counts["rejects"], severity=dg.AssetCheckSeverity.WARN, metadata=counts)
        yield dg.MaterializeResult(check_results=[result])

    return spans
