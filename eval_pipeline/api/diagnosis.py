"""The commands `diagnose`, `clusters`, `explain` and `promote`, for Python. Each returns a pandas DataFrame."""

import logging
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

from eval_pipeline.config import load_config
from eval_pipeline.diagnosis import promote as promotion
from eval_pipeline.diagnosis.clusters import cluster
from eval_pipeline.diagnosis.diagnose import Diagnoser, gaps, stored_diagnoses
from eval_pipeline.diagnosis.drops import explain_drops
from eval_pipeline.diagnosis.scope import scope_for, scopes_for
from eval_pipeline.diagnosis.slices import Slice
from eval_pipeline.lake.diagnosis_tables import DIAGNOSES, scope_of
from eval_pipeline.models import Spending
from eval_pipeline.times import Day

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
Location = str | PathLike[str]


def diagnose(
    sessions: str | Sequence[str] = (),
    *,
    first: Day = None,
    last: Day = None,
    run: str | None = None,
    model: bool = True,
    dry_run: bool = False,
    limit: int | None = None,
    budget: float | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Diagnoses some sessions, the failures of some days (by default the latest) or a run's failed trials.

    Returns their rows of `diagnoses` or, with `dry_run`, the calls, tokens and cost.
    """
    import pandas as pd

    diagnoser = Diagnoser(load_config(config, lake), Spending(budget, limit) if model else None)
    scopes = scopes_for(diagnoser.lake, _listed(sessions), first, last, run)
    if dry_run:
        return diagnoser.estimate(*scopes).frame()
    for scope in scopes:
        diagnoser.run(scope)
    rows = [row for scope in scopes for row in stored_diagnoses(diagnoser.lake, scope)]
    for sentence in gaps(rows) if diagnoser.uses_model else ():
        log.warning("%s", sentence)
    types = {"day": "datetime64[us]", "trial": "Int64", "turn": "Int64", "seq": "Int64"}
    return pd.DataFrame(rows, columns=["day", *DIAGNOSES.columns]).astype(types)


def clusters(
    first: Day = None,
    last: Day = None,
    *,
    run: str | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Groups the failures of some days (by default the last 14) or of a run. Returns their rows of `clusters`."""
    settings = load_config(config, lake)
    opened, chosen_days = settings.open_lake(), bool(first or last)
    cluster(settings, scope_for(opened, first, last, run, settings.diagnosis.cluster_days), chosen_days)
    return opened.sql("from clusters where scope = ? order by rank", [scope_of(run, chosen_days)])


def explain(
    evaluator: str | None = None,
    first: Day = None,
    last: Day = None,
    *,
    source: str | None = None,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """The slices that explain an evaluator's drop on some days, best first. By default, those of the open alerts."""
    import pandas as pd

    drops = explain_drops(load_config(config, lake).open_lake(), evaluator, first, last, source)
    for drop in drops:
        if not drop.slices:
            log.warning("%s", drop.message)
    rows = [(drop.evaluator, *each) for drop in drops for each in drop.slices]
    return pd.DataFrame(rows, columns=["evaluator", *Slice._fields])


def promote(
    sessions: str | Sequence[str] = (),
    *,
    sql: str | None = None,
    cluster: str | int | None = None,
    run: str | None = None,
    to: Location | None = None,
    limit: int | None = None,
    dry_run: bool = False,
    lake: Location | None = None,
    config: Location | None = None,
) -> "pd.DataFrame":
    """Adds a regression case for each session, and returns what became of each."""
    import pandas as pd

    settings, ids = load_config(config, lake), _listed(sessions)
    results = promotion.promote(settings, ids, sql=sql, cluster=cluster, run=run, to=to, limit=limit, dry_run=dry_run)
    return pd.DataFrame(results, columns=promotion.Promoted._fields)


def _listed(sessions: str | Sequence[str]) -> list[str]:
    return [sessions] if isinstance(sessions, str) else list(sessions)
