"""The Scorer: which evaluators score which sessions, and with which models."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from eval_pipeline.cases.case import Case
from eval_pipeline.config import Config
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.evaluators.catalogue import build_evaluators
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.store import Store
from eval_pipeline.models import Spending
from eval_pipeline.traces.session import Session

if TYPE_CHECKING:
    from eval_pipeline.evaluators.judging import Judging
    from eval_pipeline.models.engine import Engine


@dataclass(frozen=True)
class Scorer:
    """With a `run` it scores that run's trials, each with its case. Without, it scores production sessions."""

    evaluators: Sequence[Evaluator]
    judging: "Judging | None" = None
    run: str | None = None
    cases: Mapping[str, Case] = field(default_factory=dict)
    sample: float = 1.0  # the share of sessions that are judged

    @cached_property
    def versions(self) -> dict[str, str]:
        """Each evaluator's, by name. A judge's also covers its model."""
        clients = self.judging.clients if self.judging else {}
        return {
            each.name: fingerprint(each.version, clients[each.name].identity)[:12]
            if each.name in clients
            else each.version
            for each in self.evaluators
        }

    @cached_property
    def case_versions(self) -> dict[str | None, str]:
        return {name: case.digest for name, case in self.cases.items()}

    def check(self, config: Config, store: Store) -> list[str]:
        """Tries the connection of each configured model, at no cost, and says what came of it."""
        if not self.judging and not config.judge:
            return []
        from eval_pipeline.models.engine import Engine

        return (self.judging.engine if self.judging else Engine(config, store)).check()

    def case_of(self, session: Session) -> Case | None:
        return None if session.case_name is None else self.cases.get(session.case_name)

    def samples(self, session_ids: pa.ChunkedArray) -> NDArray[np.bool_]:
        """For each session, whether judges see it."""
        if self.sample >= 1:
            return np.ones(len(session_ids), bool)
        return np.fromiter((_is_sampled(each.as_py(), self.sample) for each in session_ids), bool)


def sampled(session_ids: Iterable[str], share: float) -> set[str]:
    """A share of the sessions, by a stable hash. A larger sample holds every smaller one."""
    return {each for each in session_ids if _is_sampled(each, share)}


def _is_sampled(session_id: str, share: float) -> bool:
    return xxh3_64_intdigest(session_id.encode()) < share * 2**64


def build_scorer(
    config: Config,
    entries: Sequence[Any],
    store: Store,
    *,
    run: str | None = None,
    cases: Iterable[Case] = (),
    spending: Spending | None = None,
    engine: "Engine | None" = None,
) -> Scorer:
    """The Scorer for a list of evaluator entries. Call it within `config.using` of that list, to locate errors.

    A command that also calls models for other purposes gives its `engine`, so that all share one budget.
    """
    evaluators = build_evaluators(entries, config.folder)
    by_name = {case.name: case for case in cases}
    if not any(evaluator.scale for evaluator in evaluators):
        return Scorer(evaluators, None, run, by_name)
    from eval_pipeline.evaluators.judging import Judging  # the HTTP client is slow to import
    from eval_pipeline.models.engine import Engine

    judging = Judging(engine or Engine(config, store, spending), evaluators, run)
    return Scorer(evaluators, judging, run, by_name, config.judge.sample if config.judge and run is None else 1.0)
