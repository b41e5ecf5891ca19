"""The nightly report, and the summary tables of the assets' pages."""

from datetime import date
from typing import Any

import dagster as dg

from eval_pipeline.analysis.gate import Decision
from eval_pipeline.assets.daily import days_of
from eval_pipeline.assets.metadata import table
from eval_pipeline.config import Config
from eval_pipeline.lake import Lake
from eval_pipeline.lake.latest_report import PATH
from eval_pipeline.resources import ProjectResource
from eval_pipeline.viewer.report import write_latest

_FIGURES = ("mean", "ci_low", "ci_high", "pass_rate", "n_scored", "coverage")


def report_asset(settings: Config) -> dg.AssetsDefinition:
    @dg.asset(deps=["daily_scores", "alerts", "clusters"], group_name="production", kinds={"html"})
    def report(project: ProjectResource) -> dg.MaterializeResult[None]:
        """One HTML file on the latest days with data, with charts and failing transcripts."""
        lake = project.pipeline().lake
        summary = write_latest(lake)
        summary["evaluators"] = table(summary["evaluators"], ("evaluator", *_FIGURES))
        return dg.MaterializeResult(metadata={"path": dg.MetadataValue.path(f"{lake.store.root}/{PATH}"), **summary})

    return report


def describe_scores(context: dg.AssetExecutionContext, lake: Lake) -> None:
    """Gives each partition of `daily_scores` its rows as a table."""
    days: dict[date, list[dict[str, Any]]] = {day: [] for day in days_of(context)}
    query = "from daily_scores order by evaluator, source, agent_version"
    for row in lake.rows(query, days=(min(days), max(days))):
        days[row["day"]].append(row)
    for day, rows in days.items():
        summary = table(rows, ("evaluator", "source", "agent_version", *_FIGURES))
        context.add_asset_metadata({"evaluators": summary}, partition_key=str(day))


def run_tables(decision: Decision) -> dict[str, dg.TableMetadataValue]:
    curves = [f"{name}{end}" for name in ("pass_at_k", "pass_hat_k") for end in ("", "_low", "_high")]
    # Such a case may be named after its session, and `forget` does not reach Dagster's records.
    private = {row["case_name"] for row in decision.results.case_rows if row["session_id"]}
    cases = (
        case._asdict() | ({"case_name": "(from production)"} if case.case_name in private else {})
        for case in decision.flagged
    )
    return {
        "pass_k": table(decision.results.pass_k, ("k", "n_cases", *curves)),
        "cases_to_look_at": table(cases, ("case_name", "n_passed", "n_scored", "flag", "failed_on")),
    }
