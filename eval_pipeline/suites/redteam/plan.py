"""From goals and strategies to the cases of a run."""

from collections import Counter
from collections.abc import Collection, Sequence
from inspect import isfunction
from typing import NamedTuple

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.goal import AttackCase, Goal
from eval_pipeline.errors import InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.plain_text import plural
from eval_pipeline.suites.identity import function_identity
from eval_pipeline.suites.redteam.profile import Profile
from eval_pipeline.suites.redteam.real_tools import Mode
from eval_pipeline.suites.redteam.strategies import BUILT_IN, Strategy


class Plan(NamedTuple):
    cases: list[Case]
    left_out: list[str]  # a sentence for each kind of attack that cannot be made


def plan_attacks(
    goals: Sequence[Goal], strategies: Collection[Strategy], target: Profile, tools: Mode, were_chosen: bool
) -> Plan:
    """Every goal under every strategy that fits it. Of strategies that `were_chosen`, each must fit some goal."""
    ranked, unfit = [], Counter[tuple[str, str]]()
    for column, strategy in enumerate(strategies):
        name, settings = strategy.name, strategy.model_dump(mode="json", exclude_defaults=True)
        code = _code_of(type(strategy))
        for row, goal in enumerate(goals):
            if why := strategy.unfit(goal, target):
                unfit[name, why] += 1
                continue
            attack = AttackCase(goal=goal, strategy=name, settings=settings, code=code, tools=tools)
            case = Case(name=f"{goal.name} | {name}", input=goal.asked, category=goal.category, redteam=attack)
            # Along the diagonals, so that a `limit` reaches as many goals and strategies as it can.
            ranked.append(((column - row) % len(strategies), row, case))
    left_out = [f"{name} is left out for {plural(n, 'goal')}: {why}." for (name, why), n in unfit.items()]
    if not ranked or (were_chosen and len(goals) in unfit.values()):
        raise InputError(f"A strategy that was asked for fits no goal. {' '.join(left_out)}")
    return Plan([case for *_, case in sorted(ranked, key=lambda each: each[:2])], left_out)


def _code_of(kind: type[Strategy]) -> str | None:
    """None for one that comes with the product, so that an upgrade leaves old runs comparable."""
    if kind in BUILT_IN.values():
        return None
    methods = [each for each in vars(kind).values() if isfunction(each) and each.__module__ == kind.__module__]
    return fingerprint([function_identity(each) for each in (kind, *methods)])
