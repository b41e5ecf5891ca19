"""`view` and `report`."""

import getpass
import sys
import threading
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, First, Lake, Last, load
from eval_pipeline.cli.output import note


class ReportFormat(StrEnum):
    html = "html"
    markdown = "markdown"
    junit = "junit"


def view(
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="The port, on this machine only. [default: 7575]")
    ] = None,
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser.")] = True,
    annotator: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name to give your labels. [default: your login]")
    ] = None,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Read the lake in a browser: trends, transcripts, runs, labelling and SQL."""
    from eval_pipeline.viewer.server import serve

    settings = load(config, lake)

    def ready(address: str) -> None:
        print(address, flush=True)
        note(f"Serving {settings.lake_path}. Ctrl-C stops it.", "dim")
        if open_browser and sys.stdout.isatty():
            # By way of a private file, as other users can read a browser's command line.
            (page := Path(folder, "viewer.html")).write_text(f'<meta http-equiv="refresh" content="0;url={address}">')
            threading.Thread(target=typer.launch, args=[page.as_uri()], daemon=True).start()

    with TemporaryDirectory(prefix="eval-pipeline-") as folder:
        serve(settings, port, annotator or _login(), ready)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "viewer"


def report(
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="The file to write: .html, .md or .xml. [default: report.html]"
        ),
    ] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="A run, in place of production.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="A run to compare it with.")] = None,
    first: First = None,
    last: Last = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's sessions.")] = None,
    agent_version: Annotated[str | None, typer.Option(metavar="VERSION", help="Only this version's sessions.")] = None,
    transcripts: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="Failing sessions to quote.")] = 20,
    format: Annotated[
        ReportFormat | None,
        typer.Option(case_sensitive=False, help="The kind of report. With no -o, it goes to standard output."),
    ] = None,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Write a report on a run or on production, by default its latest 14 days with data."""
    from eval_pipeline.api import report as api

    path = output or (None if format else "report.html")
    text = api.report(
        path,
        format=format,
        run=run,
        baseline=baseline,
        first=first,
        last=last,
        source=source,
        agent_version=agent_version,
        transcripts=transcripts,
        config=load(config, lake),
    )
    if path:
        note(f"Wrote {path}.")
    else:
        sys.stdout.buffer.write(text.encode())
