"""The built-in evaluators, and the way from a configuration's entries to Evaluators."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eval_pipeline import user_code
from eval_pipeline.errors import suggest
from eval_pipeline.evaluators import (
    agentcore,
    argument_checks,
    attack_checks,
    command_check,
    data_checks,
    image_judges,
    judge,
    limit_checks,
    output_checks,
    recording_check,
    rubric_judges,
    safety_checks,
    simulation_checks,
    skills,
    standard_judges,
    tool_checks,
)
from eval_pipeline.evaluators.base import Evaluator, EvaluatorType, as_list
from eval_pipeline.evaluators.peer.adapter import adapt, is_peer_evaluator
from eval_pipeline.settings import SettingError

_MODULES = (
    *(output_checks, data_checks, tool_checks, argument_checks, safety_checks, limit_checks),
    *(attack_checks, command_check, recording_check, simulation_checks),
    *(judge, standard_judges, rubric_judges, skills, image_judges, agentcore),
)
BUILT_IN = {kind.name: kind for module in _MODULES for kind in vars(module).values() if isinstance(kind, EvaluatorType)}
DEFAULTS = ("no_tool_errors", "no_tool_loops")


def build_evaluators(entries: Sequence[Any], folder: Path) -> list[Evaluator]:
    """An entry is a type's name, a mapping with `type` and settings, a decorated function, or an Evaluator."""
    evaluators: dict[str, Evaluator] = {}
    positions: dict[str, int] = {}
    # Those that wait are built last, so that `only_if` can name any other entry.
    for position, entry in sorted(enumerate(entries), key=lambda each: _waits(each[1])):
        try:
            if _waits(entry):
                named = [
                    evaluators.get(each, each) if isinstance(each, str) else each for each in as_list(entry["only_if"])
                ]
                entry = {**entry, "only_if": named}
            built = build_evaluator(entry, folder)
            if built.name in evaluators:
                raise SettingError(f"two evaluators are named '{built.name}'. Give one of them another `name`.")
        except SettingError as error:
            raise error.under(position) from None
        evaluators[built.name], positions[built.name] = built, position
    return sorted(evaluators.values(), key=lambda each: positions[each.name])


def _waits(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "only_if" in entry


def build_evaluator(entry: Any, folder: Path) -> Evaluator:
    if isinstance(entry, Evaluator):
        return entry
    settings = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    kind = settings.pop("type", None)
    if isinstance(kind, str):
        if ":" not in kind and kind not in BUILT_IN:
            raise SettingError(f"unknown evaluator '{kind}'. {suggest(kind, BUILT_IN)}", "type")
        kind = BUILT_IN.get(kind) or user_code.load(kind, folder)
    if is_peer_evaluator(kind):
        return adapt(kind, settings, folder)
    if isinstance(kind, EvaluatorType):
        return kind.configure(settings, folder)
    if isinstance(kind, Evaluator):
        if settings:
            raise SettingError(f"'{kind.name}' has its settings in Python, and takes none here.", *list(settings)[:1])
        return kind
    if callable(kind):
        raise SettingError(f"'{getattr(kind, '__name__', kind)}' is not an evaluator. Put @evaluator above it.")
    raise SettingError("an evaluator is a name, or a mapping with `type`, such as {type: contains, value: refund}.")
