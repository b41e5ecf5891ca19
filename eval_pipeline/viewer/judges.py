"""What a judge was asked. Prompts are not stored, so they are made again from the configuration."""

from typing import NamedTuple

from eval_pipeline.config import Config
from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.catalogue import BUILT_IN
from eval_pipeline.evaluators.judge import SYSTEM_PROMPT
from eval_pipeline.evaluators.prompts import question_for, question_sent, question_to_label
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.stages.scorer import Scorer, build_scorer
from eval_pipeline.suites.suite import Suite
from eval_pipeline.traces.session import Session


class Prompt(NamedTuple):
    system: str
    message: str
    is_exact: bool  # False when the lake has no verdict on this very text


class Judges:
    """No model is called. A scorer is kept, as its index of verdicts takes a while to read."""

    def __init__(self, config: Config) -> None:
        self._config, self._pipeline = config, Pipeline(config)
        self._scorers: dict[tuple[str | None, str], Scorer] = {}

    def prompt(self, session: Session, name: str, turn: int | None, seq: int | None) -> Prompt:
        scorer, evaluator = self._find(session, name)
        about = (evaluator, session, turn, seq, scorer.case_of(session))
        if not scorer.judging or (question := question_for(*about)) is None:
            raise InputError(f"As it is configured now, '{name}' asks no model about this.")
        sent = question_sent(scorer.judging, *about)
        return Prompt(SYSTEM_PROMPT, (sent or question).prompt, sent is not None)

    def question(self, session: Session, name: str, turn: int | None, seq: int | None) -> str | None:
        """For whoever labels. None for code, or with no configuration."""
        try:
            scorer, evaluator = self._find(session, name)
        except PipelineError:
            return None
        return question_to_label(evaluator, session, turn, seq, scorer.case_of(session))

    def _find(self, session: Session, name: str) -> tuple[Scorer, Evaluator]:
        if (session.run, name) not in self._scorers:
            self._scorers[session.run, name] = self._build(session.run, name)
        scorer = self._scorers[session.run, name]
        return scorer, next(each for each in scorer.evaluators if each.name == name)

    def _build(self, run: str | None, name: str) -> Scorer:
        """One that has this evaluator. A wrong guess at its settings shows, as its prompts then have no verdict."""
        config, store = self._config, self._pipeline.lake.store
        if run is None:
            cases, scorer = [], self._pipeline.scorer
        else:
            files = RunFiles(store, run)
            record, cases, scorer = files.record(), list(files.cases().values()), Scorer([])
            if (suite := record["suite"].removesuffix(".shadow")) in config.suites:
                scorer = Suite.configured(config, suite).scorer(run, cases, record["trials_per_case"])
        if name in scorer.versions:
            return scorer
        if name in BUILT_IN:  # as a red-team run adds by itself
            return build_scorer(config, [name], store, run=run, cases=cases)
        raise InputError(
            f"The prompt is made again from the configuration, which has no evaluator '{name}' for this session. "
            "Start the viewer with the --config that scored it."
        )
