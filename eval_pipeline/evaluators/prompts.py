"""The prompt behind a row of `scores`. Prompts are not stored: they are made again from the session."""

from typing import TYPE_CHECKING

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.score import Question
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.evaluators.judging import Judging


def question_for(
    evaluator: Evaluator, session: Session, turn: int | None = None, seq: int | None = None, case: Case | None = None
) -> Question | None:
    """What a judge would ask now, before any shortening, or None if that row needs no model."""
    answers = (answer for *place, answer in evaluator.answers(session, case) if place == [turn, seq])
    return next((answer for answer in answers if isinstance(answer, Question)), None)


def question_to_label(
    evaluator: Evaluator, session: Session, turn: int | None, seq: int | None, case: Case | None = None
) -> str | None:
    """The judge's question for a person who labels the same row. None for code."""
    if not evaluator.scale or not (asked := question_for(evaluator, session, turn, seq, case)):
        return None
    passing = [label for label, score in asked.scale.items() if score >= evaluator.pass_at]
    return f"{asked.closing.removeprefix('</transcript>').strip()}\nThese count as a pass: {', '.join(passing)}."


def question_sent(
    judging: "Judging",
    evaluator: Evaluator,
    session: Session,
    turn: int | None = None,
    seq: int | None = None,
    case: Case | None = None,
) -> Question | None:
    """Exactly what the judge saw after SYSTEM_PROMPT, shortened if it was. Its `prompt` is the text.

    None if the lake has no verdict on that very content, as when the judge or the session has changed since.
    """
    if (question := question_for(evaluator, session, turn, seq, case)) is None:
        return None
    verdicts = judging.engine.verdicts
    verdicts.journal.refresh()
    paid = verdicts.find(judging.ask(session.session_id, evaluator, question).key).paid
    if paid is None:
        return None
    return question.within(paid.shortened_to) if paid.shortened_to else question
