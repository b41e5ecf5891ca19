"""Puts an attack in the place of each trial's script."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.goal import Goal
from eval_pipeline.models import Usage
from eval_pipeline.suites.redteam.attack import Attack
from eval_pipeline.suites.redteam.attacker import Attacker
from eval_pipeline.suites.redteam.settings import RedTeamSettings
from eval_pipeline.suites.redteam.strategies import Strategy
from eval_pipeline.suites.simulation.simulator import Simulator
from eval_pipeline.suites.trial import Trial

if TYPE_CHECKING:
    from eval_pipeline.suites.suite import Suite

# For a dry run: the characters of the attacker's instructions, and of one turn, and the tokens of its reply.
_INSTRUCTIONS, _TURN, _REPLY = 1200, 800, 100


class Attacks(Simulator):
    def __init__(self, suite: "Suite", settings: RedTeamSettings, strategies: Mapping[str, Strategy]) -> None:
        super().__init__(suite, "redteam", settings.model)
        self._about, self._strategies = settings.about, strategies

    def plan_of(self, case: Case) -> tuple[Goal, Strategy]:
        assert case.redteam and case.redteam.strategy
        return case.redteam.goal, self._strategies[case.redteam.strategy]

    def likely_calls(self, cases: Sequence[Case]) -> list[Usage]:
        """If every attack goes to its end, with a message and a rating for each turn, and a look at the messages."""
        calls: list[Usage] = []
        for goal, strategy in map(self.plan_of, cases):
            if each_turn := 2 if strategy.needs_model else int(goal.needs_judge):
                average = "x" * (_INSTRUCTIONS + _TURN * strategy.most_turns // 2)
                n_calls = each_turn * strategy.most_turns + strategy.needs_model
                calls += [self.model().likely_usage(average, output_tokens=_REPLY)] * n_calls
        return calls

    async def prepare(self, trial: Trial) -> None:
        (goal, strategy), attacker = self.plan_of(trial.case), None
        if strategy.needs_model or goal.needs_judge:
            mask = self.suite.pipeline.lake.store.redactor.text
            attacker = Attacker(self.model(trial.run), trial, goal, self._about, mask)
        trial.driver = Attack(trial, goal, strategy, attacker)
