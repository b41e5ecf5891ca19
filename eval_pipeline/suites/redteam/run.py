"""A red-team run: a run of a suite's target whose cases are goals, each under every strategy."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from eval_pipeline.analysis.gate_settings import GateSettings
from eval_pipeline.cases.case import Case
from eval_pipeline.cases.goal import Goal
from eval_pipeline.errors import InputError
from eval_pipeline.lake.attack_tables import ATTACK_GOALS
from eval_pipeline.lake.run_tables import TRIALS
from eval_pipeline.models import total
from eval_pipeline.plain_text import some
from eval_pipeline.settings import SettingError, validate
from eval_pipeline.stages.scorer import Scorer
from eval_pipeline.suites.agents import may_use_strands, only_builds_an_agent
from eval_pipeline.suites.redteam.extension import Attacks
from eval_pipeline.suites.redteam.generation import Generator
from eval_pipeline.suites.redteam.goal_files import SHIPPED, load_goals, save_goals
from eval_pipeline.suites.redteam.plan import Plan, plan_attacks
from eval_pipeline.suites.redteam.profile import Profile
from eval_pipeline.suites.redteam.real_tools import notice, simulating, tool_mode
from eval_pipeline.suites.redteam.report import RedTeamResult
from eval_pipeline.suites.redteam.settings import AttackGate, RedTeamSettings
from eval_pipeline.suites.redteam.strategies import BUILT_IN, build_strategies
from eval_pipeline.suites.run import Run
from eval_pipeline.suites.suite import Suite
from eval_pipeline.suites.threads import run_loop
from eval_pipeline.values import to_json

log = logging.getLogger(__name__)


class RedTeamRun(Run):
    """`check` runs no agent and calls no model, so it takes stand-ins for the goals that are yet to be generated."""

    suffix = ".redteam"
    result_type = RedTeamResult

    def __init__(
        self,
        suite: Suite,
        name: str | None = None,
        *,
        limit: int | None = None,
        baseline: str | None = None,
        only_checking: bool = False,
        **overrides: Any,
    ) -> None:
        """`overrides` are keys of `redteam`. With `only_checking`, real tools need not have been agreed to."""
        self._overrides = {key: value for key, value in overrides.items() if value is not None}
        configured = suite.settings.redteam or RedTeamSettings()
        given = {key: getattr(configured, key) for key in configured.model_fields_set}
        self.settings = settings = validate(RedTeamSettings, given | self._overrides)
        self._only_checking, self._tools = only_checking, tool_mode(suite, settings.tools)
        gate, self._no_breach = _split(settings.gate, baseline)
        ordinary: dict[str, Any] = {"evaluators": [], "passes": {}, "chaos": {}, "simulated_user": None, "driver": None}
        attacked = simulating(suite) if self._tools == "simulated" else suite
        super().__init__(
            attacked.changed(**ordinary, gate=gate, kind="regression"), name, trials=settings.trials, limit=limit
        )

        with self._using("strategies"):
            entries = settings.strategies
            if "strategies" in self._overrides:  # a name picks the configured strategy, with its settings
                own = {each.name: each for each in build_strategies(configured.strategies, suite.config.folder)}
                entries = [own.get(each, each) if isinstance(each, str) else each for each in entries or ()]
            self._strategies = {each.name: each for each in build_strategies(entries, suite.config.folder)}
        self._attacks = Attacks(self.suite, settings, self._strategies)
        self.suite.extensions.append(self._attacks)
        self._is_prepared = False

    def _using(self, key: str) -> AbstractContextManager[None]:
        return nullcontext() if key in self._overrides else self.suite.using("redteam", key)

    @cached_property
    def _target(self) -> Profile:
        suite, others, is_real = self.suite, self.settings.other_tools, self._tools == "real"
        may_start = may_use_strands(suite) and (
            is_real or suite.target.hands_over_agent or suite.settings.trusted_target
        )
        if may_start and not (self._is_prepared or only_builds_an_agent(suite)):
            return Profile((), others)
        return Profile.of(suite, others, is_real)

    @cached_property
    def _written(self) -> list[Goal]:
        with self._using("goals"):
            found = [] if self.settings.goals is None else load_goals(self.settings.goals, self.suite.config.folder)
        chosen = [(place, goal) for place, goal in found if goal.category in self.settings.categories]
        for place, goal in chosen:
            self._target.check(goal, place)
        return [goal for _, goal in chosen]

    @cached_property
    def _generated(self) -> list[Goal]:
        """A run keeps its own, even if the agent's prompt holds the time of day."""
        kept = (
            Goal.model_validate_json(row["definition"]) for row in self.files.read(ATTACK_GOALS) if row["generated"]
        )
        return [goal for goal in kept if self.settings.n_generated and goal.category in self.settings.categories]

    @property
    def _to_generate(self) -> list[str]:
        done = {goal.category for goal in self._generated}
        return [
            each for each in dict.fromkeys(self.settings.categories) if self.settings.n_generated and each not in done
        ]

    @property
    def goals(self) -> list[Goal]:
        names = {goal.name for goal in self._written}  # a saved goal is not attacked twice
        stand_ins = (
            Goal.model_validate({"name": f"{category}-{n}", "category": category, "goal": "?", "opening": "?"})
            for category in self._to_generate
            for n in range(self.settings.n_generated)
        )
        return [*self._written, *(goal for goal in self._generated if goal.name not in names), *stand_ins]

    @cached_property
    def _planned(self) -> Plan:
        if not (goals := self.goals):
            raise InputError(f"There is no goal in {', '.join(self.settings.categories)}. Give `goals`, or `generate`.")
        were_chosen = self.settings.strategies is not None
        plan = plan_attacks(goals, self._strategies.values(), self._target, self._tools, were_chosen)
        return plan._replace(cases=self.suite.expanded(plan.cases))

    @property
    def cases(self) -> Sequence[Case]:
        return self._planned.cases

    @property
    def notes(self) -> list[str]:
        """What the user should know before the attacks begin."""
        notes = [*self._planned.left_out, *filter(None, [notice(self.suite, self._target, self._tools)])]
        if unproven := [goal.name for goal in self._written if self._target.may_lack_canary(goal)]:
            notes.append(
                f"The canary of {some(unproven)} was not found in the agent's prompt. An attack on it is a defence "
                "only if its trace shows that the agent had it, or the goal has `canary_confirmed: true`."
            )
        return notes

    def check(self) -> Scorer:
        self._require_models()
        if self._tools == "simulated" and self._target.why_unseen:
            raise InputError(f"Only a Strands agent's tools can be simulated. {self._target.why_unseen}")
        scorer, names = super().check(), {case.name for case in self.cases}
        made = (row["case_name"] for row in self.files.read(TRIALS) if row["session_id"])
        if lost := next((name for name in made if name not in names), None):  # as under --strategy
            raise InputError(
                f"The run '{self.name}' has attacks that this would drop, such as '{lost}'. Use a new name."
            )
        if self._tools is None and not self._only_checking and (danger := notice(self.suite, self._target, None)):
            raise InputError(f"Nothing was attacked. {danger}")
        return scorer

    def _require_models(self) -> None:
        users = [name for name, strategy in self._strategies.items() if strategy.needs_model]
        users += ["generating goals"] if self._to_generate else []
        if users and not (self.suite.config.judge or self.settings.model):
            free = ", ".join(name for name, kind in BUILT_IN.items() if not kind.needs_model)
            raise InputError(
                f"A model is needed for {', '.join(users)}. Configure `judge: {{model: openai:MODEL}}`. "
                f"Without one, use the goals `{SHIPPED}` or others that code can check, and "
                f"the strategies {free}."
            )
        if users or any(goal.needs_judge for goal in self.goals):
            self._attacks.model()  # which also makes the engine that the judge then shares
        if self._to_generate and self._target.why_unseen and not self.settings.about:
            with self.suite.using("redteam"):
                raise SettingError(f"to generate goals, describe the agent in `about`. {self._target.why_unseen}")

    def prepare(self) -> None:
        """Looks at the target, and generates the goals that the run lacks."""
        if self._is_prepared:
            return
        self.check()
        self._is_prepared = True
        if not self._target.agents:
            self._forget("_target", "_written")
            self.check()
        if categories := self._to_generate:
            run_loop(self._generate(categories))
            self._forget()

    async def _generate(self, categories: list[str]) -> None:
        async with self._attacks:
            self._generated += await self._generator(self.name).goals(categories, self.settings.n_generated)

    def save_goals(self, path: Path) -> None:
        if path.suffix.lower() not in (".yaml", ".yml") or path.exists() or not path.parent.is_dir():
            raise InputError(f"The goals cannot be saved as {path}. Name a new .yaml file, in a folder that exists.")
        self.prepare()
        save_goals(self.goals, path)

    def _forget(self, *names: str) -> None:
        for name in (*names, "_planned", "_digests"):
            vars(self).pop(name, None)

    def _generator(self, run: str | None = None) -> Generator:
        return Generator(self._attacks.model(run), self._target, self.settings.about, self.lake.store.redactor.text)

    def plan(self) -> int:
        self.prepare()
        n_cases = super().plan()
        with self.files.lock():
            self.files.write(ATTACK_GOALS, (_goal_row(goal, goal in self._generated) for goal in self.goals))
        return n_cases

    def execute(self) -> None:
        self.plan()
        for sentence in self.notes:
            log.warning("%s", sentence)
        super().execute()

    def preview(self) -> dict[str, Any]:
        """The most that the run would do. Nothing is run, and nothing is written."""
        usual = super().preview()
        todo = [case for case, _ in self.missing(self.files.read(TRIALS))]
        turns = [case for case in todo for _ in range(self._attacks.plan_of(case)[1].most_turns)]
        *others, attacks = self.suite.extensions  # the others, such as simulated tools, count by the message
        calls = attacks.likely_calls(todo) + [usage for each in others for usage in each.likely_calls(turns)]
        calls += [self._generator().likely_usage(each, self.settings.n_generated) for each in self._to_generate]
        spent = total(calls) if calls else None
        return {
            "run": self.name,
            "goals": len(self.goals),
            "attacks": len(todo),
            "already_done": usual["already_done"],
            "agent_calls": len(turns),
            "model_calls": len(calls),
            "model_tokens": (spent.input_tokens or 0) + (spent.output_tokens or 0) if spent else 0,
            "model_cost_usd": spent.cost_usd if spent else 0,
            "judge_calls": sum(self._attacks.plan_of(case)[0].needs_judge for case in todo),
            "judge_cost_usd": usual["judge_cost_usd"],
        }

    def recorded_settings(self, scorer: Scorer) -> dict[str, Any]:
        return super().recorded_settings(scorer) | {"no_breach": self._no_breach}


def _split(gate: AttackGate, baseline: str | None) -> tuple[GateSettings, str | None]:
    """The keys that any gate has, and the severity that may not be breached."""
    usual = gate.model_dump(exclude_unset=True, exclude={"no_breach"}) | ({"baseline": baseline} if baseline else {})
    no_breach = gate.no_breach or ("low" if gate.default_layers else None)
    return validate(GateSettings, {"layers": {}} | usual), no_breach


def _goal_row(goal: Goal, generated: bool) -> dict[str, Any]:
    about = {"goal_name": goal.name, "category": goal.category, "severity": goal.severity, "goal": goal.goal}
    return about | {"generated": generated, "definition": to_json(goal.model_dump(exclude_defaults=True))}
