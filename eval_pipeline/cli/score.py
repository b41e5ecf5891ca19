from pathlib import Path
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, Format, Lake, Output, Refetch, load
from eval_pipeline.cli.summary import report


def score(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders of traces.")],
    refetch: Refetch = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Score the sessions in files or folders of traces, of any date."""
    from eval_pipeline.pipeline import Pipeline

    report(Pipeline(load(config, lake)).score_files(paths, refetch), format)
