"""Gives each trial of a suite a simulated user."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from eval_pipeline.cases.case import Case
from eval_pipeline.lake.simulation_tables import CONVERSATIONS
from eval_pipeline.models import ModelError, Usage
from eval_pipeline.suites.simulation.settings import UserSettings
from eval_pipeline.suites.simulation.simulator import Simulator, scope_of, trial_error
from eval_pipeline.suites.simulation.user import SimulatedUser
from eval_pipeline.suites.trial import Trial

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite


class Conversations(Simulator):
    def __init__(self, suite: "Suite", settings: UserSettings) -> None:
        super().__init__(suite, "simulated_user", settings.model)
        self._settings = settings

    def expand(self, cases: list[Case]) -> list[Case]:
        about = {"user": self._settings.model_dump(exclude={"model"}, exclude_none=True) | {"model": self.model().name}}
        return [case.model_copy(update={"simulation": case.simulation | about}) for case in cases]

    def evaluators(self, cases: list[Case]) -> list[Any]:
        return ["user_goal_reached"] if self.suite.settings.evaluators is None else []

    def likely_calls(self, cases: Sequence[Case]) -> list[Usage]:
        model, distinct = self.model(), {case.name: case for case in cases}
        users = {name: SimulatedUser.in_run(case, self._settings, model, "", None) for name, case in distinct.items()}
        calls = {name: user.likely_calls() for name, user in users.items()}
        return [usage for case in cases for usage in calls[case.name]]

    async def prepare(self, trial: Trial) -> None:
        model = self.model(trial.run)
        trial.user = SimulatedUser.in_run(trial.case, self._settings, model, scope_of(trial), trial.session_id)
        drive = self.suite.driver or _converse

        async def driver(trial: Trial) -> None:
            try:
                await drive(trial)
            except ModelError as error:
                raise trial_error("simulated user", error) from None
            if trial.user and trial.user.ending == "error":  # a driver of the user's own has caught it
                raise trial_error("simulated user", ModelError(trial.user.reason))

        trial.driver = driver

    async def finish(self, trial: Trial, error: Exception | None) -> None:
        if (user := trial.user) is None:
            return
        if user.ending is None:
            user.end("error" if error else "turn_limit", str(error or "The driver ended the conversation."))
        trial.simulation["user"] = ended = {"ending": user.ending, "reason": user.reason}
        about = {"persona": user.persona, "goal": user.goal, "n_turns": trial.n_turns, "cost_usd": user.cost_usd}
        trial.add_row(CONVERSATIONS, about | ended)


async def _converse(trial: Trial) -> None:
    while trial.user and trial.user.ending is None:
        await trial.user.hear_async(await trial.send(trial.user.message))
