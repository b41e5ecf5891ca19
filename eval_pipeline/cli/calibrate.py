"""`sample` and `calibrate`."""

from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.cli.layout import cells, heading, table
from eval_pipeline.cli.options import Config, First, Format, Lake, Last, Output, load
from eval_pipeline.cli.output import console, note, print_json, print_records
from eval_pipeline.errors import InputError
from eval_pipeline.plain_text import shortened

if TYPE_CHECKING:
    from eval_pipeline.analysis.agreement import Calibration

PassAt = Annotated[float | None, typer.Option(metavar="NUMBER", help="The lowest rating that is a pass.")]
_LISTED = 10


def sample(
    evaluator: Annotated[str, typer.Argument(metavar="EVALUATOR", help="The judge to check.")],
    n: Annotated[int, typer.Option("-n", "--limit", metavar="N", help="How many rows to label.")] = 100,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="A new CSV file.")] = None,
    first: First = None,
    last: Last = None,
    format: Output = Format.csv,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Draw a random sample of a judge's production verdicts, for people to label."""
    from eval_pipeline.analysis.label_samples import sample_sheet

    if output and output.exists():
        raise InputError(f"{output} exists already, and may hold labels. Choose another name.")
    if output and output.suffix.lower() != ".csv":
        raise InputError(f"{output} should end in .csv. Excel opens that, and `import labels` reads what Excel saves.")
    if output and not output.parent.is_dir():
        raise InputError(f"There is no folder {output.parent}.")
    rows = sample_sheet(load(config, lake), evaluator, n, first, last)
    if not rows:
        return note("Every verdict of these days has a label already.")
    if output:
        with output.open("x", encoding="utf-8-sig", newline="") as file, redirect_stdout(file):  # as Excel wants it
            print_records(rows, Format.csv)
    else:
        print_records(rows, format)
    note(
        f"Rows to label: {len(rows):,}. Write pass or fail under `label`, from the top down; you may stop anywhere. "
        f"Then: eval-pipeline import labels {output or 'FILE'}"
    )


def calibrate(
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="EVALUATOR|FILE", help="One judge, or a table of labels and verdicts. [default: every judge]"
        ),
    ] = None,
    human: Annotated[str, typer.Option(metavar="COL", help="The file's column of people's labels.")] = "human",
    judge: Annotated[str, typer.Option(metavar="COL", help="The file's column of the judge's verdicts.")] = "judge",
    pass_at: PassAt = None,
    evaluator: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this judge, of those in the lake.")
    ] = None,
    first: First = None,
    last: Last = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Check judges against labels, and correct their pass rates."""
    from eval_pipeline.analysis.calibrate_any import calibrate_any

    if file and not Path(file).suffix:
        file, evaluator = None, file
    report = calibrate_any(lambda: load(config, lake), file, human, judge, pass_at, evaluator, first, last)
    found = report.calibrations
    if format is Format.json:
        unused = [[label for label in report.unused if label["evaluator"] == each.evaluator] for each in found]
        records = [each.record() | {"unused": labels} for each, labels in zip(found, unused, strict=True)]
        print_json(records[0] if file else records)
    elif format is Format.csv:
        print_records([each.row() for each in found], format)
    else:
        for position, each in enumerate(found):
            _print(each, gap=position > 0)
        if report.earlier:
            heading("Earlier versions")
            columns = {
                "evaluator": "{}",
                "evaluator_version": "{}",
                "n": "{:,}",
                "agreement": "{:.1%}",
                "kappa": "{:.3f}",
            }
            table(
                ("evaluator", "version", "labels", "agreement", "kappa"),
                [cells(row, columns) for row in report.earlier],
                "llrrr",
            )
    sentences = [*(warning for each in found for warning in each.warnings), *report.notes]
    if sentences and format is Format.table:
        console().print()
    for sentence in sentences:
        note(sentence, "yellow")


def _print(calibration: "Calibration", gap: bool) -> None:
    row = calibration.row()
    version = ", ".join(filter(None, [calibration.evaluator_version, calibration.judge_model]))
    heading(f"{calibration.evaluator}{f' ({version})' if version else ''} against {calibration.n:,} labels", gap=gap)
    figures = [
        ["agreement", f"{calibration.agreement:.1%}", ""],
        ["kappa", *cells(row, {"kappa": "{:.3f}", "kappa_low kappa_high": "{:.2f} to {:.2f}"})],
    ]
    if correction := calibration.correction:
        figures += [
            [f"judge's pass rate, of {correction.n_judged:,}", f"{correction.judge_pass_rate:.1%}", ""],
            [
                f"corrected by {correction.n_correcting:,} labels",
                *cells(row, {"corrected_pass_rate": "{:.1%}", "ci_low ci_high": "{:.1%} to {:.1%}"}),
            ],
        ]
    table(("", "value", "95% CI"), figures, "lrr")

    console().print()
    answers = sorted(
        {answer for both in calibration.confusion for answer in both}, key=lambda each: (each != "pass", each)
    )
    counts = [
        [f"labelled {said}", *(f"{calibration.confusion.get((said, each), 0):,}" for each in answers)]
        for said in answers
    ]
    table(("", *(f"judge {each}" for each in answers)), counts, "l" + "r" * len(answers))

    if calibration.disagreements:
        heading(f"Disagreements ({len(calibration.disagreements):,})")
        keys = ("location", "session_id", "turn", "seq", "human", "judge", "reason", "comment")
        rows = [
            [
                "" if each.get(key) is None else shortened(str(each[key]), 80 if key in ("reason", "comment") else 1000)
                for key in keys
            ]
            for each in calibration.disagreements
        ]
        table(
            ("row", "session", "turn", "seq", "label", "judge", "judge's reason", "comment"), rows, "llrrllll", _LISTED
        )
