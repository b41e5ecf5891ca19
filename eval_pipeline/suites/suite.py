"""The Suite: cases, a target, evaluators and a gate. Each part is loaded, and checked, when it is first needed."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from eval_pipeline import user_code
from eval_pipeline.cases.case import Case
from eval_pipeline.cases.files import load_cases
from eval_pipeline.cases.naming import refuse_duplicates
from eval_pipeline.config import FILE_NAME, Config, load_config
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.evaluators.command_check import with_folders
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.models import Spending
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.settings import SettingError, SettingsT, validate
from eval_pipeline.stages.scorer import Scorer, build_scorer
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.folders import restore_folder
from eval_pipeline.suites.must_pass import MustPass
from eval_pipeline.suites.redteam.watch import Watch
from eval_pipeline.suites.replay import Replay
from eval_pipeline.suites.result import RunResult
from eval_pipeline.suites.run import Run
from eval_pipeline.suites.settings import SuiteSettings
from eval_pipeline.suites.simulation.chaos import Chaos
from eval_pipeline.suites.simulation.conversations import Conversations
from eval_pipeline.suites.simulation.tools import SimulatedTools
from eval_pipeline.suites.target_inputs import prompt_files, target_inputs
from eval_pipeline.suites.targets import build_target
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.targets.python import UserFunction
from eval_pipeline.suites.trial import Driver
from eval_pipeline.tabular import CannotOpenError
from eval_pipeline.values import listed

if TYPE_CHECKING:
    from eval_pipeline.models.engine import Engine

Location = str | PathLike[str]
# With no `evaluators`, a suite checks whatever its cases expect.
_CHECKS = {
    "expected_output": "equals",
    "expected_trajectory": "trajectory",
    "expected_arguments": "tool_arguments",
    "expected_state": "state_equals",
}


class Suite:
    """Takes the keys of a suite in `evals.yaml`, with Python objects in place of `module:name` and of files."""

    def __init__(
        self,
        name: str = "suite",
        *,
        config: Config | Location | None = None,
        lake: Location | None = None,
        **settings: Any,
    ) -> None:
        self.name = name
        self.config = config if isinstance(config, Config) else load_config(config, lake)
        self._own = {("from" if key == "from_file" else key): value for key, value in settings.items()}
        self._configured: SuiteSettings | None = None
        self.spending = Spending()  # for its judges, and for the models of its extensions

    @classmethod
    def configured(cls, config: Config, name: str, **overrides: Any) -> Self:
        """A suite of the configuration, or else the one in a file of another tool. An override of None is left out."""
        suite = cls(name, config=config, **{key: value for key, value in overrides.items() if value is not None})
        if name in config.suites:
            suite._configured = config.suites[name]
        elif Path(name).is_file():
            suite.name = "".join(each if each.isascii() and each.isalnum() else "-" for each in Path(name).stem)
            suite.name = suite.name.strip("-")[:64] or "suite"
            suite._own["from"] = str(Path(name).absolute())
        elif config.suites:
            raise InputError(f"{config.path} has no suite '{name}'. {suggest(name, config.suites)}")
        else:
            raise InputError(f"{config.path} has no `suites`." if config.path else f"There is no {FILE_NAME} here.")
        return suite

    def changed(self, **settings: Any) -> Self:
        """The same suite with other values for some keys."""
        suite = type(self)(self.name, config=self.config, **self._own | settings)
        suite._configured, suite.spending = self._configured, self.spending
        return suite

    def run(self, name: str | None = None, *, trials: int | None = None, limit: int | None = None) -> RunResult:
        """Runs the trials that the run lacks, and scores them. The same name again resumes a run."""
        return Run(self, name, trials=trials, limit=limit).complete()

    def rescore(self, name: str) -> RunResult:
        """Scores a run with this suite's evaluators. The agent is not run."""
        return Run(self, name, rescore=True).complete()

    @contextmanager
    def using(self, *path: str | int) -> Iterator[None]:
        """For code that is about to use one key, so that its errors name their line."""
        if self._configured is None or (path and path[0] in self._own):
            yield
        else:
            with self.config.using("suites", self.name, *path):
                try:
                    yield
                except CannotOpenError as error:
                    raise SettingError(str(error)) from None

    @cached_property
    def settings(self) -> SuiteSettings:
        values = dict(self._configured.given()) if self._configured else {}
        if file := self._own.get("from") or (self._configured and self._configured.from_file):
            from eval_pipeline.migration.suite_files import suite_from_file

            path = self.config.folder / Path(file).expanduser()
            with self.using("from"):
                values = suite_from_file(path, "evaluators" not in values | self._own) | values
        return validate(SuiteSettings, values | self._own)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.config)

    @cached_property
    def engine(self) -> "Engine":
        """Its judges and its simulators share one, and so one budget."""
        from eval_pipeline.models.engine import Engine

        return Engine(self.config, self.pipeline.lake.store, self.spending)

    @cached_property
    def target(self) -> Target:
        with self.using("target"):
            target = build_target(self.settings.target, self.config.folder, self._revealed)
            if target.spans_from and target.spans_from not in self.config.sources:
                hint = suggest(target.spans_from, self.config.sources)
                raise SettingError(f"there is no source '{target.spans_from}'. {hint}", "spans_from")
        return target

    @cached_property
    def functions(self) -> dict[str, UserFunction]:
        """Those of `setup`, `state` and `teardown` that are given."""
        found = {}
        for key in ("setup", "state", "teardown"):
            if (given := getattr(self.settings, key)) is not None:
                with self.using(key):
                    found[key] = UserFunction(user_code.resolve(given, self.config.folder), f"`{key}`")
        return found

    @cached_property
    def driver(self) -> Driver | None:
        with self.using("driver"):
            driver: Driver | None = user_code.resolve(self.settings.driver, self.config.folder)
            if driver is not None and not inspect.iscoroutinefunction(driver):
                raise SettingError("the `driver` must be an async function that takes the trial.")
        return driver

    @cached_property
    def extensions(self) -> list[Extension]:
        """In the order in which they expand cases and prepare trials."""
        users = [Conversations(self, user)] if (user := self.settings.simulated_user) else []
        return [Replay(self), *users, Chaos(self), SimulatedTools(self), Watch(self), MustPass(self)]

    @property
    def fingerprint(self) -> str:
        """Changes with the settings, code and prompts that decide what the agent does."""
        functions = {key: function.identity() for key, function in self.functions.items()}
        driver = self.driver and UserFunction(self.driver, "`driver`").identity()
        code = self.target.code
        prompts = sorted(each.read_bytes() for each in prompt_files(code, self.config.folder) - self._not_inputs)
        own = self.target.identity(), sorted(code.values()), prompts
        return fingerprint(own, functions, driver, self.settings.agent_version)

    def target_inputs(self) -> dict[str, str]:
        """The data files, variables and packages that the target's code names, as they are now."""
        return target_inputs(self.target.code, self.config.folder, self._not_inputs)

    @cached_property
    def _not_inputs(self) -> set[Path]:
        """The suite's own files, which the agent's module may name too."""
        named = [*listed(self.settings.cases), self.config.path, self.pipeline.lake.store.root]
        return {(self.config.folder / each).resolve() for each in named if isinstance(each, str | PathLike)}

    @cached_property
    def cases(self) -> list[Case]:
        with self.using():
            if self.settings.cases is None:
                other = " Its attacks need none: use `eval-pipeline redteam`." * (
                    "redteam" in self.settings.model_fields_set
                )
                raise SettingError(f"'cases' is required: a file of cases, such as cases.jsonl.{other}")
            cases = load_cases(self.settings.cases, self.settings.columns, self.config.folder)
        return self.expanded(cases)

    def expanded(self, cases: list[Case]) -> list[Case]:
        for extension in self.extensions:
            cases = extension.expand(cases)
        refuse_duplicates("case", ((f"case {number}", case.name) for number, case in enumerate(cases, 1)))
        return cases

    def scorer(self, run: str, cases: Sequence[Case], trials: int) -> Scorer:
        store, settings = self.pipeline.lake.store, self.settings
        engine = vars(self).get("engine")  # one that a simulator has made; code checks alone need none
        with self.using("evaluators"):
            scorer = build_scorer(
                self.config,
                self._entries(list(cases)),
                store,
                run=run,
                cases=cases,
                engine=engine,
                spending=self.spending,
            )
        names = [each.name for each in scorer.evaluators]
        with self.using("passes"):
            settings.passes.check(names)
        with self.using("gate"):
            settings.gate.check(names, trials)
        restore = partial(restore_folder, store)
        return replace(
            scorer, evaluators=[with_folders(each, restore, self.config.folder) for each in scorer.evaluators]
        )

    def revealed(self, section: SettingsT, key: str, *path: str) -> SettingsT:
        """The settings under one of its keys, with their secrets looked up."""
        in_file = self._configured and key not in self._own
        return self.config.revealed(section, "suites", self.name, key, *path) if in_file else section

    def _revealed(self, target: SettingsT) -> SettingsT:
        is_mapping = self._configured and isinstance(self._configured.target, Mapping)
        return self.revealed(target, "target") if is_mapping else target

    def _entries(self, cases: list[Case]) -> list[Any]:
        entries = self.settings.evaluators
        if entries is None:
            entries = [kind for key, kind in _CHECKS.items() if any(getattr(case, key) is not None for case in cases)]
        # A case that forbids a tool is never left unchecked.
        wanted = ["guardrail"] if any(case.forbidden_tools for case in cases) else []
        wanted += [entry for extension in self.extensions for entry in extension.evaluators(cases)]
        for entry in wanted:
            entries = entries if _name(entry) in map(_name, entries) else [*entries, entry]
        if not entries:
            raise SettingError("the suite has no `evaluators`, and its cases expect nothing that code can check.")
        return entries


def _name(entry: Any) -> object:
    return entry.get("name") or entry.get("type") if isinstance(entry, Mapping) else getattr(entry, "name", entry)
