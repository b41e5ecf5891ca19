"""Which days a stage has much to do on, and roughly how many seconds that takes. It reads only files' footers."""

from collections import defaultdict
from collections.abc import Collection, Container, Sequence
from datetime import date

from eval_pipeline.lake.fetches import read_fetches
from eval_pipeline.lake.parquet import Snapshot
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SPANS, TRANSCRIPTS
from eval_pipeline.stages.score_plan import is_current
from eval_pipeline.stages.scorer import Scorer

_TO_FETCH_A_DAY, _TO_MAP_A_SPAN, _TO_CHECK_A_SESSION, _TO_JUDGE_A_SESSION = 0.5, 30e-6, 100e-6, 0.25


def to_fetch(store: Store, sources: Collection[str], again: Container[date], days: Sequence[date]) -> dict[date, float]:
    return {
        day: _TO_FETCH_A_DAY
        for day, rows in read_fetches(store, days).items()
        if any(day in again or name not in rows or rows[name].error for name in sources)
    }


def to_map(store: Store, days: Sequence[date]) -> dict[date, float]:
    """Those that were never mapped. Mapping a day again locks every mapped day that its sessions link it to."""
    unmapped = {day for day in days if not store.files(TRANSCRIPTS.folder(day))}
    seconds: dict[date, float] = defaultdict(float)
    for day in unmapped:
        for file in store.files(SPANS.folder(day)):
            seconds[day] += Snapshot.of(store, SPANS, file.path).n_rows * _TO_MAP_A_SPAN
    return seconds


def to_score(store: Store, scorer: Scorer, days: Sequence[date]) -> dict[date, float]:
    each = _TO_JUDGE_A_SESSION if scorer.judging else _TO_CHECK_A_SESSION
    stale = (day for day in days if not is_current(store, day, scorer))
    return {day: Snapshot.of(store, TRANSCRIPTS, TRANSCRIPTS.path(day)).n_rows * each for day in stale}
