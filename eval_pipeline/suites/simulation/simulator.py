"""What the extensions that call a model share."""

import threading
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from eval_pipeline.models import BudgetError, ModelError
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.failures import NotRunError
from eval_pipeline.suites.trial import Trial

if TYPE_CHECKING:
    from eval_pipeline.models.ask import Model
    from eval_pipeline.suites.suite import Suite


class Simulator(Extension):
    """It calls its model through the suite's engine, and so under the budget of the suite's judges."""

    def __init__(self, suite: "Suite", key: str, model: ModelSettings | None) -> None:
        self.suite, self._key, self._choice = suite, key, model
        self._models: dict[str, Model] = {}
        self._opening, self._open = threading.Lock(), ExitStack()

    def model(self, run: str | None = None) -> "Model":
        """With a run it is ready to be asked, until the run's trials are over. Without, it only estimates."""
        if run is None:
            return self._model(None)
        with self._opening:
            if run not in self._models:
                self._models[run] = self._model(run)
                self._open.enter_context(self.suite.engine)
            return self._models[run]

    def _model(self, run: str | None) -> "Model":
        from eval_pipeline.models.ask import Model

        with self.suite.using(self._key):
            return Model(self.suite.engine, self._key, self._own_model, run)

    @cached_property
    def _own_model(self) -> ModelSettings | None:
        return self._choice and self.suite.revealed(self._choice, self._key, "model")

    async def __aexit__(self, *_: object) -> None:
        self._models.clear()
        self._open.close()


def scope_of(trial: Trial) -> str:
    """What a trial's replies are kept under, so that it shares none with another trial, and a resumed one is free."""
    return f"{trial.run}/{trial.case.name}/{trial.number}"


def trial_error(who: str, error: ModelError) -> Exception:
    """A simulator's failure is that trial's error. An empty budget stops the run, which can be resumed."""
    return error if isinstance(error, BudgetError) else NotRunError(f"The {who} failed: {error}")
