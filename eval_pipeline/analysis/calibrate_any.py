"""What `calibrate` does, for the command line and Python alike."""

from collections.abc import Callable

from eval_pipeline.analysis.calibrate import Report, calibrate_lake, update_calibrations
from eval_pipeline.analysis.calibrate_file import calibrate_table
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError
from eval_pipeline.lake.labels import place_labels
from eval_pipeline.tabular import Sheet, read_table
from eval_pipeline.times import Day


def calibrate_any(
    config: Callable[[], Config],
    table: str | Sheet | None,
    human: str,
    judge: str,
    pass_at: float | None,
    evaluator: str | None,
    first: Day,
    last: Day,
) -> Report:
    if table is not None:
        if evaluator or first or last:
            raise InputError("--evaluator, --from and --to choose from the lake, and do not go with a file.")
        sheet = table if isinstance(table, Sheet) else read_table(table, [human, judge])
        if sheet.find("session_id") and not sheet.find(judge):
            raise InputError(
                f"{sheet.name} has no column '{judge}' of verdicts. Name one with --judge; or, to check the lake's, "
                f"run `eval-pipeline import labels {sheet.name}` and then `eval-pipeline calibrate`."
            )
        return Report([calibrate_table(sheet, human, judge, pass_at)])
    if pass_at is not None or (human, judge) != ("human", "judge"):
        raise InputError("--human, --judge and --pass-at go with a file: eval-pipeline calibrate FILE")
    lake = config().open_lake()
    if evaluator or first or last:
        place_labels(lake.store)
        report = calibrate_lake(lake, evaluator, first, last)
    else:
        report = update_calibrations(lake)
    if not report.calibrations:
        advice = "Draw some to fill in with `eval-pipeline sample EVALUATOR`, then run `eval-pipeline import labels`."
        raise InputError(
            "\n".join(["No label meets a verdict.", *report.notes])
            if report.unused
            else f"There are no labels. {advice}"
        )
    return report
