"""Runs a run's `command` checks side by side. Scoring takes one session at a time, and then finds their results."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from eval_pipeline.evaluators.command_check import CommandCheck
from eval_pipeline.lake.store import Store
from eval_pipeline.progress import progress
from eval_pipeline.stages.score_plan import Choice, ScorePlan
from eval_pipeline.stages.scorer import Scorer


def run_commands(store: Store, days: Sequence[date], scorer: Scorer, at_once: int) -> None:
    commands = [each for each in scorer.evaluators if isinstance(each.check, CommandCheck)]
    for day in days if commands else ():
        plan = ScorePlan(store, day, scorer, Choice(None, None))
        todo = [(each, session) for session, due in plan.sessions([each.name for each in commands]) for each in due]
        # No more than there are cores, or a slow machine would turn into commands that time out.
        with (
            ThreadPoolExecutor(min(at_once, os.cpu_count() or 1)) as pool,
            progress("Running commands", len(todo)) as advance,
        ):
            for _ in pool.map(lambda job: job[0](job[1], scorer.cases.get(job[1].case_name or "")), todo):
                advance(1)
