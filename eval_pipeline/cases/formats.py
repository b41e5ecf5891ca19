"""Brings a case that was written for another tool into our fields: ADK, strands-agents-evals, the AWS blueprint."""

import re
from typing import Any

from eval_pipeline.cases.case import RecordedCall
from eval_pipeline.tabular import column_key, to_bool

Values = dict[str, Any]
_LAYERS = {"layer_1_tool_usage": "tool_use", "layer_2_reasoning": "reasoning", "layer_3_output_quality": "output"}
_TURN_FIELDS = {
    "query": "input",
    "expected_tools": "expected_trajectory",
    "expected_parameters": "expected_arguments",
    "behavior": "expected_assertion",
}
_FAULT_KEYS = {"effect_type": "type", "error_message": "message", "remove_ratio": "share", "corrupt_ratio": "share"}


def adapt(values: Values, rest: Values) -> None:
    """Changes a row's recognised `values` in place, taking what it can use from the `rest`."""
    if (
        isinstance(given := values.get("input"), list)
        and given
        and all("user_content" in _keys(each) for each in given)
    ):
        _adk(values, values.pop("input"))
    if isinstance(solution := values.get("reference"), dict) and any(str(key).startswith("turn_") for key in solution):
        _numbered_turns(values, values.pop("reference"))
    if "input" not in values and isinstance(turns := values.get("turns"), list) and turns:
        values["input"], values["turns"] = turns[0]["input"] if isinstance(turns[0], dict) else turns[0], turns[1:]
        if isinstance(turns[0], dict) and len(turns[0]) > 1:
            values["first_turn"] = {key: each for key, each in turns[0].items() if key != "input"}
    if isinstance(layers := values.get("layers"), list):
        values["layers"] = [_LAYERS.get(each, each) for each in layers] or None
    if (
        isinstance(state := values.get("expected_state"), list)
        and state
        and all(_keys(e) == {"name", "state"} for e in state)
    ):
        values["expected_state"] = {each["name"]: each["state"] for each in state}
    if isinstance(calls := values.get("expected_trajectory"), list) and any(isinstance(each, dict) for each in calls):
        values |= _expected_calls(calls) | {key: values[key] for key in ("expected_arguments",) if key in values}
    if isinstance(metadata := values.get("metadata"), dict) and isinstance(metadata.get("category"), str):
        values.setdefault("category", metadata["category"])
    if any(column_key(key) == "shouldcalltool" and to_bool(each) is False for key, each in rest.items()):
        values.setdefault("forbidden_tools", ["*"])
    if isinstance(effects := rest.get("effects"), dict) and effects.keys() <= {"tool_effects", "model_effects"}:
        values.setdefault("faults", _faults(rest.pop("effects")))
    rest.pop("session_id", None)  # each trial has its own


def _keys(value: Any) -> set[str]:
    return (
        {re.sub("(?<=[a-z])([A-Z])", r"_\1", str(key)).lower() for key in value} if isinstance(value, dict) else set()
    )


def _get(value: Values | None, key: str) -> Any:
    """ADK writes its keys in either snake case or camel case."""
    return next((each for name, each in (value or {}).items() if column_key(name) == column_key(key)), None)


def _expected_calls(calls: list[Any]) -> Values:
    known = [RecordedCall.model_validate(each) for each in calls]
    arguments = {call.name: call.arguments for call in reversed(known) if call.arguments}
    return {"expected_trajectory": [call.name for call in known], "expected_arguments": arguments or None}


def _faults(effects: Values) -> list[Values]:
    """Those of a ChaosCase, which lists them by tool, and the model's under `*`."""
    return [
        {_FAULT_KEYS.get(key, key): value for key, value in effect.items()} | ({} if tool == "*" else {"tool": tool})
        for by_tool in effects.values()
        for tool, listed in by_tool.items()
        for effect in listed
    ]


def _adk(values: Values, conversation: list[Values]) -> None:
    def text(content: Values | None) -> str | None:
        return "\n".join(part["text"] for part in _get(content, "parts") or () if part.get("text")) or None

    uses = [_get(_get(turn, "intermediate_data"), "tool_uses") for turn in conversation]
    turns: list[Values] = [
        {"input": text(_get(turn, "user_content")), "expected_output": text(_get(turn, "final_response"))}
        | ({} if calls is None else _expected_calls(calls))
        for turn, calls in zip(conversation, uses, strict=True)
    ]
    values |= turns[0] if len(turns) == 1 else {"turns": turns, "expected_output": turns[-1]["expected_output"]}
    if len(turns) > 1 and None not in uses:
        values["expected_trajectory"] = [name for turn in turns for name in turn["expected_trajectory"]]


def _numbered_turns(values: Values, solution: Values) -> None:
    """The blueprint keeps later turns in its reference solution, and its case expects only of the first."""
    turns: dict[int, Values] = {}
    for key, value in solution.items():
        if (found := re.fullmatch(r"turn_(\d+)_(\w+)", str(key))) and found[2] in _TURN_FIELDS:
            turns.setdefault(int(found[1]), {})[_TURN_FIELDS[found[2]]] = value
    values["turns"] = [turns[number] for number in sorted(turns)]
    values["first_turn"] = {key: values[key] for key in _TURN_FIELDS.values() if key != "input" and key in values}
    every = [values["first_turn"], *values["turns"]]
    if any("expected_trajectory" in turn for turn in every):
        values["expected_trajectory"] = [name for turn in every for name in turn.get("expected_trajectory", ())]
    if said := [
        f"In turn {n}: {turn['expected_assertion']}" for n, turn in enumerate(every, 1) if "expected_assertion" in turn
    ]:
        values["expected_assertion"] = said
