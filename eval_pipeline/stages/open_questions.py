"""The questions that scoring would put to a model, found without writing anything."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING

from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.score import Question
from eval_pipeline.lake.store import Store
from eval_pipeline.stages.score_plan import Choice, Open, ScorePlan, chosen_days, is_current
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.evaluators.ask import Ask


def open_sessions(
    store: Store,
    days: Sequence[date],
    scorer: Scorer,
    only: Collection[str] | None = None,
    finished: Collection[str] | None = None,
) -> Iterator[Open]:
    """What `score_days` would judge, given the same arguments."""
    if scorer.judging is None:
        return
    for day, choice in chosen_days(store, days, scorer, Choice(only, finished)).items():
        if not is_current(store, day, scorer):
            yield from ScorePlan(store, day, scorer, choice).sessions(scorer.judging.clients)


def questions(scorer: Scorer, session: Session, judges: Sequence[Evaluator]) -> list["Ask"]:
    assert scorer.judging
    return [
        scorer.judging.ask(session.session_id, evaluator, answer)
        for evaluator in judges
        for _, _, answer in evaluator.answers(session, scorer.case_of(session))
        if isinstance(answer, Question)
    ]
