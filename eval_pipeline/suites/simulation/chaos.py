"""Chaos: each case runs as it is, and again under each condition of injected faults."""

from collections import Counter
from typing import TYPE_CHECKING, Any, Self

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.faults import Fault, condition_of
from eval_pipeline.errors import InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.simulation_tables import FAULT_DROPS, FAULTS
from eval_pipeline.settings import SettingError
from eval_pipeline.suites.agents import ToolNames, require_strands
from eval_pipeline.suites.extension import Extension
from eval_pipeline.suites.targets import is_remote
from eval_pipeline.suites.trial import Trial

if TYPE_CHECKING:
    from eval_pipeline.suites.simulation.injection import Injector
    from eval_pipeline.suites.suite import Suite

JUDGES = ("failure_communication", "partial_completion", "recovery_strategy")
_MAX_CASES, _MAX_NAME = 200_000, 500


class Chaos(Extension):
    def __init__(self, suite: "Suite") -> None:
        self._suite, self._settings = suite, suite.settings.chaos
        self._injectors: dict[Trial, Injector] = {}
        self._names: ToolNames | None = None

    def expand(self, cases: list[Case]) -> list[Case]:
        """A case is followed by its faulted copies, so that `limit` keeps whole comparisons."""
        shared = [self._seeded(faults) for entry in self._settings.faults for faults in entry.conditions()]
        if not shared and not any(case.faults for case in cases):
            return cases
        with self._suite.using("chaos"):
            if is_remote(self._suite.settings.target):
                raise SettingError("faults can be injected only into a Python target, and this suite's is remote.")
            if twice := [name for name, n in Counter(map(condition_of, shared)).items() if n > 1]:
                raise SettingError(f"'{twice[0]}' is listed twice.", "faults")
        if len(cases) * (len(shared) + 1) > _MAX_CASES:
            raise InputError(f"{len(cases):,} cases under {len(shared):,} conditions are over {_MAX_CASES:,} cases.")
        expanded, fault_free = [], {case.name for case in cases if not case.faults}
        for case in cases:
            if case.faults and case.baseline_case in fault_free:  # it came expanded
                expanded.append(case.model_copy(update={"faults": self._seeded(case.faults)}))
                continue
            own = [self._seeded(case.faults)] if case.faults else []
            conditions = {condition_of(faults): faults for faults in (*shared, *own)}
            expanded.append(case.model_copy(update={"faults": [], "baseline_case": None}))
            expanded += [_faulted(case, name, faults) for name, faults in conditions.items()]
        names = {fault.tool for case in expanded for fault in case.faults if fault.tool}
        self._names = ToolNames(self._suite, "chaos", names, self._settings.other_tools, expanded[0])
        return expanded

    def _seeded(self, faults: list[Fault]) -> list[Fault]:
        seed = {"seed": self._settings.seed}
        return [each if "seed" in each.model_fields_set else each.model_copy(update=seed) for each in faults]

    def evaluators(self, cases: list[Case]) -> list[Any]:
        by_default = self._suite.settings.evaluators is None and self._suite.config.judge is not None
        return list(JUDGES) if by_default and any(case.faults for case in cases) else []

    async def __aenter__(self) -> Self:
        if self._names:
            require_strands(self._suite, "Faults can be injected only into a Strands agent.")
            await self._names.check()
        return self

    async def prepare(self, trial: Trial) -> None:
        if trial.case.faults:
            from eval_pipeline.suites.simulation.injection import Injector  # Strands is slow to import

            self._injectors[trial] = Injector(trial, self._suite.pipeline.lake.store.redactor.text)
            trial.add_hook(self._injectors[trial])

    async def finish(self, trial: Trial, error: Exception | None) -> None:
        if (injector := self._injectors.pop(trial, None)) is None:
            return
        injector.close()
        fired, condition = injector.fired[:], {"condition": condition_of(trial.case.faults)}
        trial.simulation["faults"] = [row for _, row in fired]
        for _, row in fired:
            trial.add_row(FAULTS, condition | row | {"fired": True})
        for fault in trial.case.faults:
            if not any(each is fault for each, _ in fired):
                trial.add_row(FAULTS, condition | {"fault": fault.type, "tool": fault.tool, "fired": False})

    def summarise(self, files: RunFiles) -> None:
        if files.read(FAULTS) or files.read(FAULT_DROPS):
            from eval_pipeline.suites.simulation.fault_drops import fault_drops

            files.write(FAULT_DROPS, fault_drops(self._suite.pipeline.lake, files.run))


def _faulted(case: Case, condition: str, faults: list[Fault]) -> Case:
    name = f"{case.name} | {condition}"
    if len(name) > _MAX_NAME:
        name = f"{name[: _MAX_NAME - 17]} {fingerprint(name)}"
    return case.model_copy(update={"name": name, "faults": faults, "baseline_case": case.name, "reference": None})
