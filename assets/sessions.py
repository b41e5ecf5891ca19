import dagster as dg

from eval_pipeline.assets.daily import daily_asset, days_of, describe_days
from eval_pipeline.config import Config
from eval_pipeline.resources import ProjectResource

_FACTS = {
    "turns": "sum(n_turns)::bigint",
    "tool_calls": "sum(n_tool_calls)::bigint",
    "incomplete": "count(*) filter (not complete)",
}


def sessions_asset(settings: Config) -> dg.AssetsDefinition:
    @daily_asset(settings, deps=["spans"])
    def sessions(context: dg.AssetExecutionContext, project: ProjectResource) -> dg.MaterializeResult[None]:
        """Conversations, on the day they began, with their turns, tool calls and model calls."""
        pipeline = project.pipeline()
        context.log.info("Mapped %d new or changed sessions.", pipeline.build_sessions(days_of(context)))
        describe_days(context, pipeline.lake, "sessions", _FACTS)
        return dg.MaterializeResult()

    return sessions
