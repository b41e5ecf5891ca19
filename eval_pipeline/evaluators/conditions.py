"""`only_if`: the code checks that an evaluator waits on."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eval_pipeline.cases.case import Case
from eval_pipeline.evaluators.score import Score
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.evaluators.base import Evaluator

_Place = tuple[int | None, int | None]  # turn and seq


class Conditions:
    """A subject is held back by a check that did not pass on it, on a part of it, or on what it is a part of."""

    def __init__(self, checks: Sequence["Evaluator"], session: Session, case: Case | None) -> None:
        self._at: dict[_Place, Score] = {}
        self._within: dict[_Place, Score] = {}
        unmet = [
            (turn, seq, check.name, score)
            for check in checks
            for turn, seq, score in check.answers(session, case)
            if isinstance(score, Score) and not score.passed
        ]
        for turn, seq, name, score in sorted(unmet, key=lambda each: each[3].status != "scored"):
            failed = score.status == "scored"
            reason = f"Not run, as '{name}' {'failed' if failed else 'gave no score'}. {score.reason or ''}".strip()
            # A check that broke or could not tell must lower the coverage of what waits on it too.
            instead = Score(reason=reason, status="not_applicable" if failed else score.status)
            self._at.setdefault((turn, seq), instead)
            for place in ((turn, seq), (turn, None), (None, None)):
                self._within.setdefault(place, instead)

    def instead(self, turn: int | None, seq: int | None) -> Score | None:
        """The row of a subject that is held back."""
        return self._at.get((None, None)) or self._at.get((turn, None)) or self._within.get((turn, seq))
