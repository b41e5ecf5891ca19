from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from eval_pipeline.assets.daily import daily_asset, days_of, describe_days
from eval_pipeline.config import Config
from eval_pipeline.lake.fetches import failure, read_fetches
from eval_pipeline.resources import ProjectResource
from eval_pipeline.stages.fetch_days import days_in_reach

REJECTS_CHECK, SOURCES_CHECK = "no_rejects", "sources_read"


class FetchConfig(dg.Config):
    refetch: bool = Field(False, description="Read the sources again, even where they look unchanged.")
    sweep: bool = Field(False, description="Read these days of remote sources again, even if they are settled.")


def spans_asset(settings: Config) -> dg.AssetsDefinition:
    checks = [
        dg.AssetCheckSpec(REJECTS_CHECK, asset="spans", description="Every record of these days could be read."),
        dg.AssetCheckSpec(SOURCES_CHECK, asset="spans", description="No source failed for these days."),
    ]

    @daily_asset(settings, checks=checks)
    def spans(
        context: dg.AssetExecutionContext, config: FetchConfig, project: ProjectResource
    ) -> Iterator[dg.MaterializeResult[None]]:
        """Spans as fetched from the sources, each once."""
        pipeline, days = project.pipeline(), days_of(context)
        fetched = pipeline.fetch(days, config.refetch, sweep=config.sweep)
        failed = {day: [row.source for row in fetched.fetches[day].values() if row.error] for day in days}
        error = fetched.failure
        if error and all(len(names) == len(pipeline.config.sources) for names in failed.values()):
            pipeline.summarise_days([])  # days that were evaluated before are no longer complete
            raise error
        # A ranged step cannot fail for some of its days alone. It goes on, and `days` fails for them.
        describe_days(context, pipeline.lake, "spans")
        for day, names in failed.items():
            if names:
                context.add_asset_metadata({"failed_sources": ", ".join(names)}, partition_key=str(day))
        counts, warn = fetched.counts(days), dg.AssetCheckSeverity.WARN
        results = [
            dg.AssetCheckResult(check_name=REJECTS_CHECK, passed=not counts["rejects"], severity=warn, metadata=counts),
            dg.AssetCheckResult(check_name=SOURCES_CHECK, passed=not error, description=str(error or "")),
        ]
        yield dg.MaterializeResult(check_results=results)

    return spans


def days_asset(settings: Config) -> dg.AssetsDefinition:
    @daily_asset(settings, deps=["daily_scores"])
    def days(context: dg.AssetExecutionContext, project: ProjectResource) -> dg.MaterializeResult[None]:
        """The days that were read from every source and evaluated. A day for which a source failed fails here."""
        pipeline, asked = project.pipeline(), days_of(context)
        fetches = read_fetches(pipeline.lake.store, days_in_reach(asked, pipeline.config.lookback_days))
        if error := failure(fetches):
            for day in asked:
                if not failure({day: fetches[day]}):
                    context.log_event(dg.AssetMaterialization(context.asset_key, partition=str(day)))
            raise error
        return dg.MaterializeResult()

    return days
