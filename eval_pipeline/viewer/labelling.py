"""Labels given in the viewer, and the queue of a drawn sample."""

from datetime import UTC, datetime
from typing import NamedTuple

from eval_pipeline.errors import InputError
from eval_pipeline.lake import Lake
from eval_pipeline.lake.labels import VIEWER, Label, write_labels
from eval_pipeline.lake.query import Row
from eval_pipeline.viewer.selection import Selection
from eval_pipeline.viewer.transcript import Transcript

SAMPLE_SIZE = 100
# The latest draw. A row is done once anybody has labelled it, as `sample` has it.
_QUEUE = """
select position, session_id, turn, seq, exists (
    from labels where name = evaluator and kind = 'annotation' and passed is not null
    and labels.session_id = drawn.session_id
    and labels.turn is not distinct from drawn.turn and labels.seq is not distinct from drawn.seq) as done
from label_samples as drawn where evaluator = $evaluator
qualify rank() over (order by day desc, last_day desc, first_day) = 1 order by position
"""


class Subject(NamedTuple):
    evaluator: str
    turn: int | None
    seq: int | None

    def verdicts(self, transcript: Transcript) -> list[Row]:
        rows = transcript.scores.get((self.turn, self.seq), ())
        if not (found := [row for row in rows if row["evaluator"] == self.evaluator]):
            raise InputError(f"'{self.evaluator}' has no score at this place of the session.")
        return found


class Queue(NamedTuple):
    n_done: int
    n_drawn: int
    next: Row | None


def queue(lake: Lake, evaluator: str, after: int) -> Queue:
    """`after` is the position of the row that was just labelled or skipped."""
    rows = Selection(evaluator=evaluator).rows(lake, _QUEUE)
    waiting = [row for row in rows if not row["done"]]
    return Queue(len(rows) - len(waiting), len(rows), next((row for row in waiting if row["position"] > after), None))


def give_label(
    lake: Lake, transcript: Transcript, subject: Subject, passed: bool, comment: str, annotator: str, is_blind: bool
) -> None:
    subject.verdicts(transcript)
    label = Label(
        name=subject.evaluator,
        value=passed,
        kind="annotation" if is_blind else "review",
        session_id=transcript.session.session_id,
        turn=subject.turn,
        seq=subject.seq,
        annotator=annotator,
        comment=comment.strip() or None,
        time=datetime.now(UTC),
    )
    write_labels(lake.store, VIEWER, [label])
