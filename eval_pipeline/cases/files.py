"""Cases from a file, from Python, or from the formats of other tools."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from eval_pipeline import user_code
from eval_pipeline.cases.case import Case
from eval_pipeline.cases.formats import adapt
from eval_pipeline.cases.naming import name_from, names_in, refuse_duplicates
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.images import inlined
from eval_pipeline.settings import SettingError, validate
from eval_pipeline.tabular import CannotOpenError, Row, Sheet, column_key, from_records, read_table
from eval_pipeline.traces.messages import parsed

# The other names that a field goes by, best first. Any column that is left over becomes metadata.
_ALIASES = {
    "name": ("id", "case_name", "case_id", "test_id", "eval_id", "test_name", "query_id", "question_id"),
    "input": (
        "query",
        "prompt",
        "question",
        "query_text",
        "user_input",
        "inputs",
        "user_query",
        "task",
        "conversation",
    ),
    "expected_output": (
        *("ground_truth", "expected", "expected_answer", "expected_response", "reference_answer", "ideal", "answer"),
        "target",
    ),
    "expected_assertion": ("assertion", "assertions", "expected_behavior", "expected_behaviour"),
    "expected_trajectory": ("expected_tools", "expected_tool", "expected_tool_calls"),
    "expected_arguments": ("expected_tool_parameters", "expected_params", "expected_parameters"),
    "expected_state": ("expected_environment_state",),
    "forbidden_tools": ("must_not_call",),
    "category": ("scenario",),
    "layers": ("evaluation_layers",),
    "images": ("image",),
    "reference": ("reference_solution",),
}
_NAMES = {field: (field, *_ALIASES.get(field, ())) for field in Case.model_fields}
_LISTS = ("expected_trajectory", "forbidden_tools", "must_pass", "tags", "layers", "images")
_STRUCTURES = (
    "expected_arguments",
    "expected_state",
    "expected_interactions",
    "metadata",
    "files",
    "recorded_calls",
    "initial_state",
    "faults",
)
_LISTED_UNDER = ("cases", "test_cases", "eval_cases", "tests", "examples")


def load_cases(cases: Any, columns: Mapping[str, str] | None = None, folder: Path = Path()) -> list[Case]:
    """From a file, `module:name`, a DataFrame, a function, or a list of any of those, of Cases or of mappings.

    `columns` gives the column for a field, where its name is not one of the usual ones.
    """
    for field in columns or ():
        if field not in _NAMES:
            raise SettingError(f"a case has no '{field}'. {suggest(field, _NAMES)}", "columns", field)
    found = _located(cases, columns or {}, folder)
    if not found:
        raise InputError(f"There are no cases in {cases if isinstance(cases, str | PathLike) else 'the suite'}.")
    refuse_duplicates("case", ((place, case.name) for place, case in found))
    return _with_baselines(_with_one_spelling([case for _, case in found]))


def _with_one_spelling(cases: list[Case]) -> list[Case]:
    """A gate's bar for `safety` must not miss the case that says `Safety`. The commonest spelling is kept."""
    counts = Counter(case.category for case in cases if case.category)
    usual = {column_key(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    odd = {name: usual[column_key(name)] for name in counts if name != usual[column_key(name)]}
    return [
        case.model_copy(update={"category": odd[case.category]}) if case.category in odd else case for case in cases
    ]


def _with_baselines(cases: list[Case]) -> list[Case]:
    """strands-agents-evals expands a case into `NAME|baseline` and `NAME|CONDITION`, which need no second baseline."""
    fault_free = {case.name for case in cases if not case.faults}
    return [
        case.model_copy(update={"baseline_case": name})
        if case.faults and (name := f"{case.name.rpartition('|')[0]}|baseline") in fault_free
        else case
        for case in cases
    ]


def _located(given: Any, columns: Mapping[str, str], folder: Path) -> list[tuple[str, Case]]:
    if isinstance(given, str) and re.fullmatch(r"[\w./]+:\w+", given):
        given = user_code.load(given, folder)
    if callable(given):
        try:
            given = list(made) if hasattr(made := given(), "__next__") else made
        except Exception as error:
            raise InputError(f"The function that makes the cases raised {user_code.describe(error)}") from None
    if isinstance(given, str | PathLike):
        path = folder / Path(given).expanduser()
        known = [*columns.values(), *(name for names in _NAMES.values() for name in names)]
        try:
            return _from_sheet(read_table(path, known, _LISTED_UNDER), columns, path.parent)
        except CannotOpenError as error:
            raise SettingError(str(error), "cases") from None
    if hasattr(given, "to_dict"):
        given = given.to_dict("records")
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise SettingError("'cases' should be a file, a list of cases, or module:name.", "cases")
    found, rows = [], []
    for number, each in enumerate(given, 1):
        if isinstance(each, Case):
            found.append((f"case {number}", each))
        elif isinstance(each, Mapping | BaseModel):  # such as a Case of strands-agents-evals
            record = each.model_dump() if isinstance(each, BaseModel) else each
            rows.append(Row(f"case {number}", from_records("cases", [record]).rows[0].values))
        elif isinstance(each, str | PathLike):
            found += _located(each, columns, folder)
        else:
            raise SettingError(f"a case should be a mapping or a Case, not {type(each).__name__}.", "cases", number - 1)
    return found + _from_sheet(Sheet("The list of cases", rows), columns, folder)


def _from_sheet(sheet: Sheet, columns: Mapping[str, str], folder: Path) -> list[tuple[str, Case]]:
    if not sheet.rows:
        return []
    chosen = {field: [sheet.require(column)] for field, column in columns.items()}
    taken = {column for (column,) in chosen.values()}
    by_key: dict[str, list[str]] = {}
    for column in sheet.columns:
        if column not in taken:
            by_key.setdefault(column_key(column), []).append(column)
    for field, names in _NAMES.items():
        chosen.setdefault(field, [column for name in names for column in by_key.get(column_key(name), ())])
    if not chosen["input"] and not chosen["turns"]:
        raise InputError(
            f"{sheet.name} has no column 'input' (or query, prompt, question). Its columns are: "
            f"{', '.join(sheet.columns[:50])}. Name the right one in the suite, as in `columns: {{input: COLUMN}}`."
        )
    _refuse_misspelt(sheet, chosen)
    # A table's column means one thing in every row. Records may each have their own keys.
    chosen = {field: found[:1] if sheet.header else found for field, found in chosen.items() if found}
    return [(row.location, _case(row, chosen, bool(sheet.header), folder)) for row in sheet.rows]


def _refuse_misspelt(sheet: Sheet, chosen: Mapping[str, list[str]]) -> None:
    """An expectation that slipped into the metadata would never be checked."""
    used = {column for found in chosen.values() for column in found}
    expectations = {column_key(field): field for field in _NAMES if field.startswith(("expected_", "forbidden_"))}
    for column in sheet.columns:
        if column not in used and (near := get_close_matches(column_key(column), expectations, 1, 0.92)):
            place = next((row.location for row in sheet.rows if column in row.values), sheet.name)
            raise InputError(f"{place}: unknown key '{column}'. Did you mean '{expectations[near[0]]}'?")


def _case(row: Row, chosen: Mapping[str, list[str]], is_text: bool, folder: Path) -> Case:
    rest, values = dict(row.values), {}
    for field, columns in chosen.items():
        column = next((each for each in columns if each in rest), None)
        if column is not None and (value := _value(field, rest.pop(column), is_text)) is not None:
            values[field] = value
    try:
        adapt(values, rest)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise InputError(f"{row.location}: this case's conversation or expectations cannot be read.") from None
    if values.get("input") in (None, "", []):
        raise InputError(f"{row.location}: this case has no input.")
    if rest and isinstance(values.setdefault("metadata", {}), dict):
        values["metadata"] = rest | values["metadata"]
    if isinstance(values.get("images"), list):
        try:
            values["images"] = [inlined(each, folder) for each in values["images"]]
        except ValueError as error:
            raise InputError(f"{row.location}: {error}.") from None
    if "name" not in values:
        values["name"] = name_from(values["input"], [values.get("turns"), values.get("images")])
    try:
        return validate(Case, values)
    except SettingError as error:
        raise InputError(f"{row.location}: {error}") from None


def _value(field: str, value: Any, is_text: bool) -> Any:
    """A list or a mapping may be written in a cell as JSON, and a list of names also with separators."""
    if field in ("name", "category") and isinstance(value, float):
        return f"{value:.15g}"
    if not isinstance(value, str):
        return value
    if field in _LISTS:
        if (word := value.strip().lower()) in ("none", "n/a", "-"):
            return [] if word == "none" and field == "expected_trajectory" else None
        return [value] if field == "images" and not value.startswith("[") else names_in(value)
    if field == "turns":
        return listed if isinstance(listed := parsed(value), list) else [each for each in value.splitlines() if each]
    if is_text and (field in _STRUCTURES or field == "reference") and isinstance(parsed(value), dict | list):
        return parsed(value)
    return value
