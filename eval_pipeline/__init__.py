"""Evaluate AI agents in batch: traces in, scores in Parquet out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eval_pipeline.analysis.gate import Decision as Decision
    from eval_pipeline.api.analysis import ab as ab
    from eval_pipeline.api.analysis import calibrate as calibrate
    from eval_pipeline.api.analysis import compare as compare
    from eval_pipeline.api.analysis import gate as gate
    from eval_pipeline.api.analysis import import_labels as import_labels
    from eval_pipeline.api.analysis import import_trials as import_trials
    from eval_pipeline.api.analysis import sample as sample
    from eval_pipeline.api.diagnosis import clusters as clusters
    from eval_pipeline.api.diagnosis import diagnose as diagnose
    from eval_pipeline.api.diagnosis import explain as explain
    from eval_pipeline.api.diagnosis import promote as promote
    from eval_pipeline.api.production import backfill as backfill
    from eval_pipeline.api.production import monitor as monitor
    from eval_pipeline.api.production import score as score
    from eval_pipeline.api.production import sweep as sweep
    from eval_pipeline.api.redteam import redteam as redteam
    from eval_pipeline.api.removal import forget as forget
    from eval_pipeline.api.removal import prune as prune
    from eval_pipeline.api.report import report as report
    from eval_pipeline.api.suites import run as run
    from eval_pipeline.api.suites import shadow as shadow
    from eval_pipeline.cases.case import Case as Case
    from eval_pipeline.cases.files import load_cases as load_cases
    from eval_pipeline.definitions import build_definitions as build_definitions
    from eval_pipeline.errors import IncompleteError as IncompleteError
    from eval_pipeline.errors import InputError as InputError
    from eval_pipeline.evaluators.base import Evaluator as Evaluator
    from eval_pipeline.evaluators.base import evaluator as evaluator
    from eval_pipeline.evaluators.judge import judge as judge
    from eval_pipeline.evaluators.score import Score as Score
    from eval_pipeline.evaluators.score import not_applicable as not_applicable
    from eval_pipeline.evaluators.score import unknown as unknown
    from eval_pipeline.lake import Lake as Lake
    from eval_pipeline.privacy.ids import pseudonym as pseudonym
    from eval_pipeline.privacy.policy import redact as redact
    from eval_pipeline.retry import TransientError as TransientError
    from eval_pipeline.sources import Window as Window
    from eval_pipeline.suites.redteam.attack import Attack as Attack
    from eval_pipeline.suites.redteam.strategies import Strategy as Strategy
    from eval_pipeline.suites.result import RunResult as RunResult
    from eval_pipeline.suites.simulation.generation import generate as generate
    from eval_pipeline.suites.simulation.tools import SimulatedToolError as SimulatedToolError
    from eval_pipeline.suites.simulation.tools import simulated_tool as simulated_tool
    from eval_pipeline.suites.simulation.user import SimulatedUser as SimulatedUser
    from eval_pipeline.suites.suite import Suite as Suite
    from eval_pipeline.suites.trial import Trial as Trial
    from eval_pipeline.suites.trial import current_trial as current_trial
    from eval_pipeline.traces.dialects.own import SpanView as SpanView
    from eval_pipeline.traces.session import AgentRun as AgentRun
    from eval_pipeline.traces.session import Image as Image
    from eval_pipeline.traces.session import ModelCall as ModelCall
    from eval_pipeline.traces.session import Session as Session
    from eval_pipeline.traces.session import Skill as Skill
    from eval_pipeline.traces.session import ToolCall as ToolCall
    from eval_pipeline.traces.session import ToolDefinition as ToolDefinition
    from eval_pipeline.traces.session import Turn as Turn

# Each name is imported when it is first used, so that a command loads only the libraries that it needs.
_NAMES = {
    "analysis.gate": ("Decision",),
    "api.analysis": ("ab", "calibrate", "compare", "gate", "import_labels", "import_trials", "sample"),
    "api.production": ("backfill", "monitor", "score", "sweep"),
    "definitions": ("build_definitions",),
    "api.diagnosis": ("clusters", "diagnose", "explain", "promote"),
    "errors": ("IncompleteError", "InputError"),
    "evaluators.base": ("Evaluator", "evaluator"),
    "evaluators.judge": ("judge",),
    "evaluators.score": ("Score", "not_applicable", "unknown"),
    "lake": ("Lake",),
    "privacy.ids": ("pseudonym",),
    "privacy.policy": ("redact",),
    "suites.redteam.attack": ("Attack",),
    "suites.redteam.strategies": ("Strategy",),
    "api.redteam": ("redteam",),
    "api.removal": ("forget", "prune"),
    "api.report": ("report",),
    "retry": ("TransientError",),
    "suites.simulation.generation": ("generate",),
    "suites.simulation.tools": ("SimulatedToolError", "simulated_tool"),
    "suites.simulation.user": ("SimulatedUser",),
    "sources": ("Window",),
    "api.suites": ("run", "shadow"),
    "cases.case": ("Case",),
    "cases.files": ("load_cases",),
    "suites.result": ("RunResult",),
    "suites.suite": ("Suite",),
    "suites.trial": ("Trial", "current_trial"),
    "traces.dialects.own": ("SpanView",),
    "traces.session": ("AgentRun", "Image", "ModelCall", "Session", "Skill", "ToolCall", "ToolDefinition", "Turn"),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'eval_pipeline' has no attribute {name!r}")
        return getattr(import_module(f"eval_pipeline.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
