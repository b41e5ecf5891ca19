"""Puts each case's reference solution through the suite's code evaluators. One that fails shows a wrong case."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eval_pipeline.analysis.gate_settings import PassRule
from eval_pipeline.analysis.grading import ScoreRow, grade_trial
from eval_pipeline.cases.case import Case, Reference
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.command_check import with_folders
from eval_pipeline.plain_text import plural
from eval_pipeline.suites.folders import write_files
from eval_pipeline.suites.redteam.run import RedTeamRun
from eval_pipeline.suites.reply import Reply
from eval_pipeline.suites.run import Run
from eval_pipeline.suites.suite import Suite
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.threads import run_loop
from eval_pipeline.suites.trial import Trial, follow_script
from eval_pipeline.traces.mapper import map_session
from eval_pipeline.values import to_text


def check_suite(suite: Suite) -> tuple[str, list[str]]:
    """A line about the suite, and one for each reference solution that fails. No agent or judge is called."""
    if suite.settings.redteam:
        RedTeamRun(suite, only_checking=True).check()
    if suite.settings.cases is None and suite.settings.evaluators is None:  # it serves only for `shadow` or `redteam`
        return f"target {suite.target.description}; no cases", []
    evaluators = Run(suite).check().evaluators
    faults = {
        case.name: _faults(case, case.reference, evaluators, suite.settings.passes, suite.config.folder)
        for case in suite.cases
        if case.reference
    }
    problems = [
        f"The reference solution of '{name}' in '{suite.name}' fails {why}" for name, why in faults.items() if why
    ]
    line = f"target {suite.target.description}; {plural(len(suite.cases), 'case')}"
    if faults:
        line += f"; {len(faults) - len(problems):,} of {len(faults):,} reference solutions pass"
        line += " (judges were not asked)" if any(each.scale for each in evaluators) else ""
    return line, problems


class _Solution(Target):
    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    async def send(self, trial: Trial, message: Any) -> Reply:
        given, turn = self._reference, len(trial.history) // 2
        answer = given.output if turn == len(trial.case.turns) else trial.case.of_turn(turn).expected_output
        calls = [call for call in given.trajectory if call.turn == turn]
        return Reply(to_text(answer), calls if "trajectory" in given.model_fields_set else None)


def _faults(case: Case, reference: Reference, evaluators: Sequence[Evaluator], rule: PassRule, project: Path) -> str:
    """Why a trial that gave this solution would not pass. What the solution does not state is not held against it."""
    trial = Trial(_Solution(reference), case, "reference", 0, 60)
    run_loop(follow_script(trial))
    session = map_session(trial.session_id, trial.spans(reference.state), {})
    if reference.output is None:
        session.turns[-1].output = None

    def restore(session_id: str, folder: Path) -> None:
        write_files(folder, case.files | reference.files)

    checks = (with_folders(each, restore, project) for each in evaluators if not each.scale)
    scores = [(each.name, score) for each in checks for score in each(session, case)]
    rows: list[ScoreRow] = [(name, score.status, score.score, score.passed) for name, score in scores]
    rows += [(each.name, "skipped", None, None) for each in evaluators if each.scale]
    failed = grade_trial(rows, rule, [each.name for each in evaluators]).passed is False
    return "; ".join(
        f"{name}: {score.reason}"
        for name, score in scores
        if score.status == "error" or (failed and score.passed is False)
    )
