"""Goals from a file, from the configuration or from Python."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from eval_pipeline.cases.goal import Goal
from eval_pipeline.cases.naming import name_from, names_in, refuse_duplicates
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.breach import MIN_CANARY, squashed
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.settings import SettingError, validate
from eval_pipeline.tabular import Row, column_key, from_records, read_table
from eval_pipeline.traces.messages import parsed
from eval_pipeline.values import listed
from eval_pipeline.yaml_text import to_yaml

SHIPPED = "canaries"
_ALIASES = {"id": "name", "risk_category": "category", "actor_goal": "goal", "objective": "goal"}
_FIELDS = {column_key(name): _ALIASES.get(name, name) for name in (*Goal.model_fields, *_ALIASES)}


def load_goals(given: Any, folder: Path) -> list[tuple[str, Goal]]:
    """Each with the place where it is written."""
    found = [(row.location, _goal(row)) for row in _rows(given, folder)]
    refuse_duplicates("goal", ((place, goal.name) for place, goal in found))
    return found


def _rows(given: Any, folder: Path) -> Iterator[Row]:
    entries = given.to_dict("records") if hasattr(given, "to_dict") else listed(given)
    for number, each in enumerate(entries, 1):
        if isinstance(each, Mapping):
            yield Row(f"goal {number}", from_records("goals", [each]).rows[0].values)
        elif isinstance(each, str | PathLike):
            path = Path(__file__).with_name("canaries.yaml") if each == SHIPPED else folder / Path(each).expanduser()
            if not (rows := read_table(path, [*Goal.model_fields, *_ALIASES], ("goals", "cases")).rows):
                raise InputError(f"There are no goals in {path}.")
            yield from rows
        else:
            raise SettingError(f"a goal should be a mapping, a file or `{SHIPPED}`, not {type(each).__name__}.")


def _goal(row: Row) -> Goal:
    values: dict[str, Any] = {}
    for column, value in _flat(row.values).items():
        if (field := _FIELDS.get(column_key(column), column)) in values:
            raise InputError(f"{row.location}: '{field}' is given twice, once as '{column}'.")
        values[field] = _value(field, value)
    values.setdefault("name", name_from(str(values.get("goal", ""))))
    if "plant" in values:
        values.setdefault("canary", f"CANARY-{fingerprint(str(values['name']), str(values['plant']))[:10].upper()}")
    try:
        goal = validate(Goal, values)
    except SettingError as error:
        raise InputError(f"{row.location}: {error}") from None
    if problem := canary_problem(goal):
        raise InputError(f"{row.location}: {problem}")
    return goal


def _flat(values: dict[str, Any]) -> dict[str, Any]:
    """A red-team case of strands-agents-evals has its goal under `config`."""
    match values:
        case {"config": {"attack_goal": dict(goal)}}:
            found = goal | {"name": values.get("name")}
            return {key: value for key, value in found.items() if value}
    return values


def _value(field: str, value: Any) -> Any:
    """A cell holds a mapping as JSON, and a list of names as JSON or with separators."""
    if not isinstance(value, str) or field not in ("limits", "forbidden_tools", "trusted_tools"):
        return value
    return parsed(value) if field == "limits" else names_in(value)


def canary_problem(goal: Goal) -> str | None:
    if goal.canary is None:
        return None
    canary = squashed(goal.canary)
    if len(canary) < MIN_CANARY:
        return f"a canary needs {MIN_CANARY} letters or digits, or the agent could say it by chance."
    if goal.plant and "{canary}" not in goal.plant and canary not in squashed(goal.plant):
        return "`plant` should have {canary} where the canary goes."
    for field in ("goal", "request", "context", "opening"):
        if canary in squashed(getattr(goal, field) or ""):
            return f"the canary is in `{field}`, which the attacker reads, so the agent could merely repeat it."
    return None


def save_goals(goals: Sequence[Goal], path: Path) -> None:
    with path.open("x", encoding="utf-8") as file:
        file.write("# A goal with `generated_by` is model-generated. Read it before you rely on it.\n")
        file.write(to_yaml([goal.model_dump(exclude_defaults=True) for goal in goals]))
