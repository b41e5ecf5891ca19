"""The judges against people's labels."""

from collections.abc import Iterator

import dagster as dg

from eval_pipeline.analysis.calibrate import update_calibrations
from eval_pipeline.assets.metadata import table
from eval_pipeline.lake import Lake
from eval_pipeline.lake.label_tables import CALIBRATIONS, LABEL_SAMPLES, LABELS
from eval_pipeline.lake.query import Row
from eval_pipeline.lake.refresh import files_of, refresh
from eval_pipeline.lake.tables import DAILY_SCORES, SCORES, SESSIONS
from eval_pipeline.resources import ProjectResource

CHANCE_CHECK = "better_than_chance"
_SHOWN = ("evaluator", "evaluator_version", "n", "agreement", "kappa", "judge_pass_rate", "corrected_pass_rate")

labels = dg.AssetSpec(
    "labels", description="People's labels, from `import labels`.", group_name="calibration", kinds={"parquet"}
)


@dg.asset(
    deps=["scores", labels],
    check_specs=[dg.AssetCheckSpec(CHANCE_CHECK, asset="calibrations")],
    group_name="production",
    kinds={"parquet"},
)
def calibrations(project: ProjectResource) -> Iterator[dg.MaterializeResult[None]]:
    """Agreement, kappa and the corrected pass rate of each version of each evaluator that has labels."""
    lake = project.pipeline().lake
    inputs = [files_of(lake.store, [LABELS, LABEL_SAMPLES])]
    inputs += [files_of(lake.store, [SESSIONS, SCORES, DAILY_SCORES])] if inputs[0] else []
    found = refresh(lake.store, "calibrations", inputs, lambda: files_of(lake.store, [CALIBRATIONS]), lambda: _of(lake))
    check = dg.AssetCheckResult(
        check_name=CHANCE_CHECK,
        passed=not found["doubts"],
        severity=dg.AssetCheckSeverity.WARN,
        description=" ".join(found["doubts"]) if found["judges"] else "No evaluator has labels yet.",
    )
    metadata = {"judges": table(found["judges"], _SHOWN), "unused_labels": found["n_unused"]}
    yield dg.MaterializeResult(metadata=metadata, check_results=[check])


def _of(lake: Lake) -> Row:
    report = update_calibrations(lake)
    return {
        "judges": [each.row() for each in report.calibrations],
        "doubts": [each.warnings[0] for each in report.calibrations if (each.kappa_low or 0) <= 0],
        "n_unused": len(report.unused),
    }
