"""The commands of gates and calibration, for Python."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from eval_pipeline.analysis.ab import MIN_SESSIONS, compare_versions
from eval_pipeline.analysis.calibrate_any import calibrate_any
from eval_pipeline.analysis.compare import CaseChange, Change, compare_runs
from eval_pipeline.analysis.gate import Decision
from eval_pipeline.analysis.label_import import LabelImport
from eval_pipeline.analysis.label_samples import sample_sheet
from eval_pipeline.analysis.release import decide_as_configured
from eval_pipeline.config import load_config
from eval_pipeline.lake.query import IN_IDS, as_ids
from eval_pipeline.migration import trial_import
from eval_pipeline.plain_text import some
from eval_pipeline.tabular import Sheet, from_records
from eval_pipeline.times import Day

log = logging.getLogger(__name__)
Location = str | PathLike[str]


def gate(
    run: str,
    baseline: str | None = None,
    *,
    suite: str | None = None,
    lake: Location | None = None,
    config: Location | None = None,
    **keys: Any,
) -> Decision:
    """The release decision, which is true only for a pass. `keys` take the place of those of the suite's `gate`."""
    return decide_as_configured(load_config(config, lake), run, baseline, suite, keys)


def compare(
    baseline: str, candidate: str, *, cases: bool = False, lake: Location | None = None, config: Location | None = None
) -> pd.DataFrame:
    """The paired change in the pass rate and in each evaluator's mean. With `cases`, the cases that changed."""
    comparison = compare_runs(load_config(config, lake).open_lake(), baseline, candidate)
    _warn(comparison.notes)
    if cases:
        return pd.DataFrame([*comparison.broke, *comparison.fixed], columns=list(CaseChange._fields))
    return pd.DataFrame(comparison.changes, columns=list(Change._fields))


def ab(
    baseline: str,
    candidate: str,
    *,
    first: Day = None,
    last: Day = None,
    source: str | None = None,
    evaluators: Sequence[str] = (),
    max_drop: float | None = None,
    min_sessions: int = MIN_SESSIONS,
    lake: Location | None = None,
    config: Location | None = None,
) -> pd.DataFrame:
    """The change in each evaluator's production mean from one agent version to another, with its verdict."""
    split = compare_versions(
        load_config(config, lake).open_lake(),
        baseline,
        candidate,
        first=first,
        last=last,
        source=source,
        evaluators=evaluators,
        max_drop=max_drop,
        min_sessions=min_sessions,
    )
    _warn(split.notes)
    return pd.DataFrame(split.rows())


def import_trials(
    results: Location | pd.DataFrame,
    name: str,
    *,
    suite: str | None = None,
    agent_version: str | None = None,
    pass_at: float = 1.0,
    columns: Mapping[str, str] = {},
    lake: Location | None = None,
    config: Location | None = None,
) -> pd.DataFrame:
    """Stores another harness' results as a run, and returns its `trials`."""
    settings, source = load_config(config, lake), _table(results)
    trial_import.import_trials(
        settings,
        source if isinstance(source, Sheet) else Path(source),
        name,
        suite=suite,
        agent_version=agent_version,
        pass_at=pass_at,
        columns=columns,
    )
    return settings.open_lake().sql("from trials where run = ?", [name])


def sample(
    evaluator: str,
    n: int = 100,
    *,
    first: Day = None,
    last: Day = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> pd.DataFrame:
    """A random sample of an evaluator's production verdicts. Fill in `label`, and give it to `import_labels`."""
    return pd.DataFrame(sample_sheet(load_config(config, lake), evaluator, n, first, last))


def import_labels(
    labels: Location | pd.DataFrame | None = None,
    *,
    source: str | None = None,
    evaluator: str | None = None,
    human: str | None = None,
    annotator: str | None = None,
    pass_at: float | None = None,
    passing: Sequence[str] = (),
    first: Day = None,
    last: Day = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> pd.DataFrame:
    """Stores labels, from a table or a Langfuse `source`, and returns their rows of `labels`."""
    settings, table = load_config(config, lake), None if labels is None else _table(labels)
    words = [passing] if isinstance(passing, str) else passing
    imported = LabelImport(settings, evaluator, pass_at, words, annotator).run(table, source, human, first, last)
    unknown = [f"The lake has no such session yet: {some(imported.unknown_sessions, 50)}."]
    _warn(imported.warnings + (unknown if imported.unknown_sessions else []))
    query = f"from labels where source = $source and id {IN_IDS}"
    return settings.open_lake().sql(query, {"source": imported.source, "ids": as_ids(imported.ids)})


def calibrate(
    table: Location | pd.DataFrame | None = None,
    human: str = "human",
    judge: str = "judge",
    *,
    pass_at: float | None = None,
    evaluator: str | None = None,
    first: Day = None,
    last: Day = None,
    disagreements: bool = False,
    lake: Location | None = None,
    config: Location | None = None,
) -> pd.DataFrame:
    """A row for each version of each judge, from a table or else the lake; or for each of the `disagreements`."""
    given = None if table is None else _table(table)
    report = calibrate_any(lambda: load_config(config, lake), given, human, judge, pass_at, evaluator, first, last)
    _warn([*(warning for each in report.calibrations for warning in each.warnings), *report.notes])
    if disagreements:
        return pd.DataFrame(
            {"evaluator": each.evaluator, "evaluator_version": each.evaluator_version} | row
            for each in report.calibrations
            for row in each.disagreements
        )
    return pd.DataFrame(each.row() for each in report.calibrations)


def _table(given: Location | pd.DataFrame) -> str | Sheet:
    if not isinstance(given, pd.DataFrame):
        return str(given)
    return from_records("the DataFrame", given.astype(object).where(given.notna(), None).to_dict("records"))


def _warn(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        log.warning("%s", sentence)
