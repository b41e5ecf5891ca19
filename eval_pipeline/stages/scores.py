"""Sessions to the `scores` table. Only rows that are missing, stale or errors are made again."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from datetime import date
from itertools import starmap
from typing import TYPE_CHECKING, Any

import msgspec

from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.score import Score, as_score
from eval_pipeline.lake.parquet import Draft, Snapshot, stamp_of
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import DAILY_SCORES, SCORES, TRANSCRIPTS
from eval_pipeline.progress import progress
from eval_pipeline.stages import pending
from eval_pipeline.stages.garbage import rare_collections
from eval_pipeline.stages.open_questions import open_sessions, questions
from eval_pipeline.stages.score_plan import Choice, Open, ScorePlan, chosen_days, is_current
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.stages.sessions import day_lock
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.evaluators.ask import Ask
    from eval_pipeline.evaluators.judging import Judging

_NO_JUDGE = (None,) * 5


@rare_collections()
def score_days(
    store: Store,
    days: Sequence[date],
    scorer: Scorer,
    only: Collection[str] | None = None,
    finished: Collection[str] | None = None,
) -> int:
    """Scores these days, and any other whose sessions have changed. Returns the number of rows written anew.

    With `only`, judges are paid for those sessions alone, and the others keep the verdicts that they have. Code
    evaluators see whole days, so that a day's mean is never that of a part, but with `finished` no evaluator scores
    a session outside it.
    """
    if scorer.judging:
        scorer.judging.announce()
    if scorer.judging and scorer.judging.engine.spending.backfill:  # no day is locked while a batch runs
        scorer.judging.batches.send(
            lambda: (
                ask for each in open_sessions(store, days, scorer, only, finished) for ask in questions(scorer, *each)
            )
        )
    written = 0
    chosen = chosen_days(store, days, scorer, Choice(only, finished))
    with progress("Scoring", len(chosen)) as advance:
        for day, choice in chosen.items():
            if day not in days:
                pending.mark(store, DAILY_SCORES, day)
            # This lock is held for as long as judging takes, so it is not the one that mapping needs.
            with store.lock([f"scores-{day}", *(scorer.judging.batches.locks if scorer.judging else ())]):
                while (count := _score_day(store, day, scorer, choice, advance)) is None:
                    pass
            written += count
    return written


def _score_day(store: Store, day: date, scorer: Scorer, choice: Choice, advance: Callable[[float], None]) -> int | None:
    """None if the day's sessions changed meanwhile. Its verdicts are saved, so starting again is cheap."""
    with store.lock([day_lock(day)]):
        if is_current(store, day, scorer):
            if scorer.run is None:
                pending.clear(store, SCORES, day)
            advance(1)
            return 0
        plan = ScorePlan(store, day, scorer, choice)

    _, todo, _, is_whole = plan.work
    with Draft(SCORES) as draft:
        for rows in plan.kept():
            draft.add(rows)
        writer = _Writer(store, draft, scorer)
        sessions = _reporting(plan.sessions(scorer.versions), int(todo.any(axis=1).sum()), advance)
        if scorer.judging and todo[:, [bool(each.scale) for each in scorer.evaluators]].any():
            writer.score_and_judge(sessions, scorer.judging)
        else:
            for each in sessions:
                writer.score(*each)
        with store.lock([day_lock(day)]):
            sessions_now, scores = stamp_of(store, TRANSCRIPTS.path(day)), Snapshot.of(store, SCORES, SCORES.path(day))
            if (sessions_now, scores.n_rows) != (plan.transcripts.snapshot.stamp, plan.old.n_rows):
                return None
            if scorer.run is None:
                draft.publish(store, SCORES.path(day), plan.stamp if is_whole and not writer.unfinished else "")
                pending.clear(store, SCORES, day)
            else:
                draft.publish(store, SCORES.path(day), scores.stamp or "")
    return writer.n_rows


def _reporting(sessions: Iterator[Open], count: int, advance: Callable[[float], None]) -> Iterator[Open]:
    for each in sessions:
        yield each
        advance(1 / count)
    advance(0 if count else 1)


class _Writer:
    """Runs the evaluators that each session needs, and writes their rows to a draft."""

    def __init__(self, store: Store, draft: Draft, scorer: Scorer) -> None:
        self.n_rows = 0
        self.unfinished = False  # some row should be tried again by the next run
        self._store, self._draft, self._scorer = store, draft, scorer

    def score(self, session: Session, evaluators: Sequence[Evaluator]) -> list["Ask"]:
        """Writes what code can answer, and returns the questions that need a model."""
        scorer, asks = self._scorer, []
        case = scorer.case_of(session)
        for evaluator in evaluators:
            for turn, seq, answer in evaluator.answers(session, case):
                if isinstance(answer, Score):
                    self._add((session, turn, seq), evaluator, answer, _NO_JUDGE)
                elif scorer.judging:
                    asks.append(scorer.judging.ask(session.session_id, evaluator, answer, (session, turn, seq)))
        return asks

    def score_and_judge(self, sessions: Iterator[Open], judging: "Judging") -> None:
        with closing(judging.judge(starmap(self.score, sessions))) as judgments:
            for ask, answer, usage in judgments:
                evaluator = ask.evaluator
                paid = (
                    ask.client.name,
                    usage.cost_usd,
                    usage.input_tokens,
                    usage.cached_input_tokens,
                    usage.output_tokens,
                )
                self._add(ask.row, evaluator, as_score(answer, evaluator.name, evaluator.pass_at), paid)

    def _add(
        self, place: tuple[Session, int | None, int | None], evaluator: Evaluator, score: Score, paid: Sequence[Any]
    ) -> None:
        session, turn, seq = place
        self.unfinished = self.unfinished or score.status in ("error", "skipped")
        self.n_rows += 1
        reason = score.reason
        # Sessions are masked already, but a user's code, a server's error and a case are not.
        if reason and (not evaluator.built_in or score.status == "error" or session.run is not None):
            reason = self._store.redactor.text(reason)
        row = (
            *(session.source, session.session_id, turn, seq, session.run, session.case_name, session.trial),
            *(session.agent_version, evaluator.name, self._scorer.versions[evaluator.name], evaluator.layer),
            *(score.status, score.score, score.passed, score.label, reason, *paid),
            self._scorer.case_versions.get(session.case_name),
            score.flaw and msgspec.json.encode(score.flaw).decode(),
        )
        self._draft.extend([row])
