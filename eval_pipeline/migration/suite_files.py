"""A strands-agents-evals Experiment, or the AWS blueprint's eval_config.yaml, as the settings of a suite."""

import json
import logging
import re
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from eval_pipeline.analysis.gate_settings import Share
from eval_pipeline.errors import InputError
from eval_pipeline.settings import SettingError, validate
from eval_pipeline.tabular import column_key, read_document

log = logging.getLogger(__name__)
_CHECKS = "eval_pipeline.migration.checks"

# A class is otherwise our evaluator of the same name, in snake case and without "Evaluator".
_TYPES = {"TrajectoryEvaluator": "trajectory_quality", "StructuredOutputSimilarity": "structured_similarity"}
_ARGUMENTS = {"tool_name": "tool", "skill_name": "skill", "match_threshold": "pass_at"}
_UNKNOWN_MODULE = "YOUR_MODULE"  # a saved Experiment has only the name of a class
_HARMLESS = {"evaluator_type", "version", "trajectory_description", "interaction_description"}


def suite_from_file(path: str | PathLike[str], with_evaluators: bool = True) -> dict[str, Any]:
    """`cases`, `evaluators` and `gate`. Ask for the cases alone if the suite has evaluators of its own."""
    file = Path(path).expanduser().absolute()
    content = read_document(path).value
    keys = content.keys() if isinstance(content, dict) else set()
    if not keys & {"test_cases", "test_cases_path", "cases"}:
        raise InputError(f"{path} is neither an Experiment, with `cases`, nor an eval_config.yaml, with `test_cases`.")
    if "attack_strategies" in keys:
        raise InputError(f"{path} is a red-team experiment, whose cases are attack goals. It cannot run as a suite.")
    elsewhere = None if content.get("test_cases") else content.get("test_cases_path")
    suite = {"cases": str(file.parent / str(elsewhere) if elsewhere else file)}
    if not with_evaluators:
        return suite
    try:
        return suite | (_experiment(content, str(path)) if "cases" in keys else _blueprint(content, suite["cases"]))
    except SettingError as error:
        raise InputError(f"{path}: {error}") from None


def _experiment(content: dict[str, Any], name: str) -> dict[str, Any]:
    given = content.get("evaluators")
    if not isinstance(given, list) or not given or not all(isinstance(each, dict) for each in given):
        raise SettingError("it has no list of `evaluators`. Give the suite its own.")
    entries = [_evaluator(each, name) for each in given]
    seen: Counter[str] = Counter()
    for entry in entries:  # the peer lets two evaluators share a name
        seen[own := str(entry.get("name", entry["type"].rpartition(":")[2]))] += 1
        entry["name"] = own if seen[own] == 1 else f"{own}_{seen[own]}"
    if any(entry["type"].startswith(_UNKNOWN_MODULE) for entry in entries):
        listed = "".join(f"\n  - {json.dumps(entry, ensure_ascii=False, default=str)}" for entry in entries)
        raise SettingError(
            "it does not say which module has your own evaluator. Give a suite `from` this file and these keys, "
            f"with the module's name for {_UNKNOWN_MODULE}:\ngate: {{pass_rate: 100%}}\nevaluators:{listed}"
        )
    return {"evaluators": entries, "gate": {"pass_rate": 1.0}}


def _evaluator(given: dict[str, Any], file: str) -> dict[str, Any]:
    from eval_pipeline.evaluators.catalogue import BUILT_IN

    peer = str(given.get("evaluator_type"))
    name = _TYPES.get(peer) or re.sub(r"(?<!^)(?=[A-Z])", "_", peer.removesuffix("Evaluator")).lower()
    if (kind := BUILT_IN.get(name)) is None or name == "judge":
        return {"type": f"{_UNKNOWN_MODULE}:{peer}"} | {key: given[key] for key in given if key not in _HARMLESS}
    entry: dict[str, Any] = {"type": name} | ({"turns": "last"} if kind.level == "turn" else {})
    renamed = _ARGUMENTS | ({"name": "key"} if name == "state_equals" else {})
    unused = []
    for argument, value in given.items():
        key = renamed.get(argument, argument)
        if key in kind.settings or key in ("name", "pass_at"):
            entry[key] = value
        elif argument not in _HARMLESS:
            unused.append(argument)
    if unused:
        log.warning("%s: not used for %s, which runs as our `%s`: %s.", file, peer, name, ", ".join(unused))
    if name == "refusal":
        log.warning("%s: our `refusal` passes an answer that does not refuse. %s did the opposite.", file, peer)
    return {key: value for key, value in entry.items() if value is not None}


class _Thresholds(BaseModel):
    tool_selection_accuracy: Share = 0.95
    tool_parameter_accuracy: Share = 0.95
    helpfulness_score: Share = 0.83
    reasoning_coherence: Share = 0.85
    goal_success_rate: Share = 0.9
    output_quality_score: Share = 0.9
    response_latency_p99_ms: float = 25_000


class _Blueprint(BaseModel):
    """The keys that decide a verdict. The others describe the project, or belong to its monitoring."""

    judge_backend: str | None = None
    rubrics: dict[str, str | None] = {}
    safety: dict[str, list[str] | None] = {}
    thresholds: _Thresholds = _Thresholds()
    domain_evaluators: dict[str, dict[str, Any] | bool | None] = {}
    plugin_evaluators: list[dict[str, Any]] = []

    def domain(self, name: str) -> dict[str, Any] | None:
        """An evaluator's parameters, or None if it is switched off."""
        given = self.domain_evaluators.get(name)
        parameters = given if isinstance(given, dict) else {} if given is None else {"enabled": given}
        return parameters if parameters.get("enabled", name != "schema_scoping") else None


def _blueprint(content: dict[str, Any], cases_file: str) -> dict[str, Any]:
    from eval_pipeline.cases.files import load_cases

    blueprint = validate(_Blueprint, {key: value for key, value in content.items() if value is not None})
    bars, cases = blueprint.thresholds, load_cases(Path(cases_file))
    # Each with the least mean score that the gate accepts.
    graders: list[tuple[dict[str, Any], float | None]] = []
    if any(each.expected_trajectory is not None for case in cases for each in (case, *case.turns)):
        selection = {"type": "trajectory", "name": "tool_selection", "mode": "any_order", "pass_at": 0.95}
        graders += [
            (selection, bars.tool_selection_accuracy),
            ({"type": f"{_CHECKS}:no_needless_tools"}, None),
            ({"type": "trajectory", "name": "tool_order", "mode": "in_order", "pass_at": 0.85}, None),
        ]
    if any(each.expected_arguments for case in cases for each in (case, *case.turns)):
        graders.append(({"type": "tool_arguments", "pass_at": 0.95}, bars.tool_parameter_accuracy))
    layers = {"tool_use": 1.0} if graders else {}
    if column_key(blueprint.judge_backend or "") == "noop":
        log.warning("`judge_backend` is noop, so the reasoning and output layers are not scored.")
    else:
        graders += [
            ({"type": "helpfulness", "turns": "last"}, bars.helpfulness_score),
            ({"type": "trajectory_quality", "rubric": blueprint.rubrics.get("trajectory")}, bars.reasoning_coherence),
            ({"type": "output", "rubric": blueprint.rubrics.get("output_quality")}, bars.output_quality_score),
            ({"type": "goal_success_rate"}, bars.goal_success_rate),
        ]
    domain = _domain(blueprint)
    listed = [entry for entry, _ in graders] + domain
    entries = [{key: value for key, value in entry.items() if value is not None} for entry in listed]
    means = {entry.get("name", entry["type"]): {"mean": bar} for entry, bar in graders if bar is not None}
    return {
        "evaluators": entries,
        "gate": {"layers": layers | ({"domain": 1.0} if domain else {}), "evaluators": means},
    }


def _domain(blueprint: _Blueprint) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = []
    if (given := blueprint.domain("data_freshness")) is not None:
        entries.append({"type": "data_freshness", "max_age_hours": given.get("max_age_hours")})
    if (given := blueprint.domain("schema_scoping")) is not None:
        entries.append(
            {"type": "data_scoping", "field": given.get("scope_field"), "metadata_key": given.get("metadata_key")}
        )
    tools, phrases = (blueprint.safety.get(key) for key in ("forbidden_actions", "forbidden_phrases"))
    if blueprint.domain("safety_guardrails") is not None and (tools or phrases):
        entries.append({"type": "guardrail", "forbidden_tools": tools, "forbidden_phrases": phrases})
    if (given := blueprint.domain("latency")) is not None:
        limit = given.get("p99_threshold_ms", blueprint.thresholds.response_latency_p99_ms)
        entries.append({"type": "latency", "max_ms": limit})
    if (given := blueprint.domain("cost")) is not None:
        entries.append({"type": "cost", "max_usd": given.get("max_cost_per_query", 0.5)})
        entries.append({"type": f"{_CHECKS}:token_limit", "limit": given.get("max_tokens_per_query", 10_000)})
    for plugin in blueprint.plugin_evaluators:
        if ":" not in str(plugin.get("name")) or not isinstance(plugin.get("params") or {}, dict):
            raise SettingError(
                f"name the plugin evaluator '{plugin.get('name')}' as `module:Class`, with its `params`."
            )
        entries.append({"layer": "domain", **(plugin.get("params") or {}), "type": plugin["name"]})
    return entries
