"""`report`, for the command line and Python alike."""

from datetime import date
from os import PathLike
from pathlib import Path

from eval_pipeline.config import Config, load_config
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.times import parse_day
from eval_pipeline.viewer.junit import to_junit
from eval_pipeline.viewer.report import N_TRANSCRIPTS, build_report, to_html, to_markdown
from eval_pipeline.viewer.selection import Selection

Location = str | PathLike[str]
_WRITERS = {"html": to_html, "markdown": to_markdown, "junit": to_junit}
_SUFFIXES = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".xml": "junit"}


def report(
    output: Location | None = None,
    *,
    format: str | None = None,
    run: str | None = None,
    baseline: str | None = None,
    first: date | str | None = None,
    last: date | str | None = None,
    source: str | None = None,
    agent_version: str | None = None,
    transcripts: int = N_TRANSCRIPTS,
    lake: Location | None = None,
    config: Config | Location | None = None,
) -> str:
    """The report on a run, or on a range of days, as html, markdown or junit. It is written to `output`, if given."""
    path = None if output is None else Path(output).expanduser()
    chosen = format or (_SUFFIXES.get(path.suffix.lower()) if path else "html")
    if chosen is None:
        raise InputError(f"{path} should end in .html, .md or .xml. For another name, give --format.")
    if chosen not in _WRITERS:
        raise InputError(f"There is no format '{chosen}'. {suggest(chosen, _WRITERS)}")
    if path and path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    days = [None if day is None else parse_day(day) for day in (first, last)]
    selection = Selection(days[0], days[1], source, agent_version, run=run)
    settings = config if isinstance(config, Config) else load_config(config, lake)
    text = _WRITERS[chosen](build_report(settings, selection, baseline, transcripts))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return text
