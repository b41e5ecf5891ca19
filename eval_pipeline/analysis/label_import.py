"""People's labels, from a table or from Langfuse, into `labels`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from eval_pipeline.config import Config
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.evaluators.base import Evaluator
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.query import IN_IDS, as_ids
from eval_pipeline.tabular import Row, Sheet, column_key, is_blank, read_table, to_bool, to_number
from eval_pipeline.times import Day, parse_day

FILES = "files"  # one source for all files, so that a renamed copy adds nothing
_COLUMNS = {
    "session_id": ("session_id", "session", "conversation_id", "thread_id"),
    "trace_id": ("trace_id",),
    "turn": ("turn",),
    "seq": ("seq",),
    "name": ("evaluator", "name", "metric", "criterion"),
    "value": ("human", "human_label", "label", "passed", "pass", "value", "verdict", "score", "rating"),
    "annotator": ("annotator", "labeller", "labeler", "reviewer", "author"),
    "comment": ("comment", "reason", "note", "notes"),
}
_UNKNOWN = f"""
select distinct coalesce(session_id, trace_id) as id from labels
where source = $source and id {IN_IDS}
  and (session_id is null or session_id not in (select session_id from sessions)) order by all
"""


class Imported(NamedTuple):
    n_labels: int
    n_changed: int
    n_blank: int
    unknown_sessions: list[str]  # their labels are kept, and count once the lake has them
    warnings: list[str]
    source: str
    ids: list[str]


class LabelImport:
    """A number passes from `pass_at` up. With `passing`, those words pass and all others fail."""

    def __init__(
        self,
        config: Config,
        evaluator: str | None = None,
        pass_at: float | None = None,
        passing: Sequence[str] = (),
        annotator: str | None = None,
    ) -> None:
        self._config, self._lake = config, config.open_lake()
        self._evaluator, self._pass_at, self._passing = evaluator, pass_at, {column_key(word) for word in passing}
        self._annotator, self._configured = annotator, configured_evaluators(config)
        scored = self._lake.rows("select distinct evaluator from scores")
        self._names = {*self._configured, *(row["evaluator"] for row in scored)}
        self._by_key = {column_key(name): name for name in sorted(self._names)}

    def run(self, table: str | Sheet | None, source: str | None, column: str | None, first: Day, last: Day) -> Imported:
        if table is not None and not (source or first or last):
            return self._from_table(table, column)
        if source and table is None and column is None:
            return self._from_source(source, first, last)
        raise InputError("Give a file (with --human if need be), or else a Langfuse --source (with --from and --to).")

    def _from_table(self, source: str | Sheet, column: str | None) -> Imported:
        known = [*([column] if column else ()), *self._names, *(name for names in _COLUMNS.values() for name in names)]
        sheet = source if isinstance(source, Sheet) else read_table(source, known, ["labels"])
        located = list(self._read(sheet, column))
        given = [(location, label) for location, label in located if label]
        if not given:
            raise InputError(f"{sheet.name} holds no labels. Write pass or fail under `label`, and save it.")
        labels: dict[str, tuple[str, Label]] = {}
        for (location, _), label in zip(given, self._decided([label for _, label in given]), strict=True):
            if label.passed is None:
                raise InputError(
                    f"{location}: is {str(label.value)[:60]!r} a pass? Write pass or fail, or leave it blank; "
                    "or say what passes, with --pass-at NUMBER or --passing WORD."
                )
            place, earlier = labels.setdefault(label.key, (location, label))
            if earlier.passed != label.passed:
                raise InputError(
                    f"{location}: this label contradicts {place}. If two people gave them, add an `annotator` column."
                )
        return self._write(FILES, [label for _, label in labels.values()], len(located) - len(given))

    def _from_source(self, source: str, first: Day, last: Day) -> Imported:
        from eval_pipeline.sources.langfuse_labels import read_annotations

        found = read_annotations(self._config, source, *(parse_day(day) if day else None for day in (first, last)))
        labels = [replace(label, name=self._name(label.name)) for label in found]
        wanted = [label for label in labels if self._evaluator is None or label.name == self._name(self._evaluator)]
        return self._write(source, self._decided(wanted), 0)

    def _read(self, sheet: Sheet, column: str | None) -> Iterator[tuple[str, Label | None]]:
        if not sheet.rows:
            return
        found = {key: sheet.find(*names) for key, names in _COLUMNS.items()}
        if found["trace_id"] is None:
            sheet.require(*_COLUMNS["session_id"], "trace_id")
        # One column holds the labels, or else there is one for each evaluator, under its name.
        wide = [each for each in sheet.columns if column_key(each) in self._by_key]
        if column or found["value"] or not wide:
            wide = [sheet.require(*([column] if column else _COLUMNS["value"]))]
        for row in sheet.rows:
            texts = {key: _text(row.values.get(name)) for key, name in found.items() if name}
            for each in wide:
                if is_blank(value := row.values.get(each)):
                    yield row.location, None
                    continue
                if not (texts.get("session_id") or texts.get("trace_id")):
                    raise InputError(f"{row.location}: this label has no session id.")
                name = (len(wide) == 1 and (self._evaluator or texts.get("name"))) or each
                fields: dict[str, Any] = {
                    key: texts.get(key) for key in ("session_id", "trace_id", "annotator", "comment")
                }
                fields["annotator"] = fields["annotator"] or self._annotator
                fields |= {key: _position(row, key, texts.get(key)) for key in ("turn", "seq")}
                value = value if isinstance(value, bool | int | float) else str(value)
                yield row.location, Label(name=self._name(name), value=value, **fields)

    def _name(self, given: str) -> str:
        return given if given in self._names else self._by_key.get(column_key(given), given)

    def _decided(self, labels: Sequence[Label]) -> list[Label]:
        """With `passed`, wherever it can be told."""
        numbers = {(label.name, number) for label in labels if (number := to_number(label.value)) is not None}
        rated = {name for name, number in numbers if not 0 <= number <= 1}
        return [replace(label, passed=self._passed(label, label.name in rated)) for label in labels]

    def _passed(self, label: Label, rated: bool) -> bool | None:
        evaluator, word = self._configured.get(label.name), column_key(str(label.value))
        if (score := to_number(label.value)) is None:
            if (passed := to_bool(label.value)) is not None or self._passing:
                return word in self._passing if passed is None else passed
            scale = evaluator.scale if evaluator and evaluator.scale else {}
            score = next((points for name, points in scale.items() if column_key(name) == word), None)
        elif self._pass_at is not None:
            return score >= self._pass_at
        elif rated:
            return None
        elif score in (0, 1):
            return score == 1
        return None if score is None or evaluator is None else score >= evaluator.pass_at

    def _write(self, source: str, labels: list[Label], n_blank: int) -> Imported:
        n_changed, ids = write_labels(self._lake.store, source, labels), [label.key for label in labels]
        unknown = [row["id"] for row in self._lake.rows(_UNKNOWN, {"source": source, "ids": as_ids(ids)})]
        warnings = [
            f"No evaluator is named '{name}', so its labels check none; see --evaluator. {suggest(name, self._names)}"
            for name in sorted({label.name for label in labels} - self._names)[:10]
        ]
        if n_unclear := sum(label.passed is None and label.name in self._names for label in labels):
            warnings.append(f"{n_unclear:,} labels are neither pass nor fail. Say what passes: --pass-at or --passing.")
        return Imported(len(labels), n_changed, n_blank, unknown, warnings, source, ids)


def configured_evaluators(config: Config) -> Mapping[str, Evaluator]:
    from eval_pipeline.evaluators.catalogue import build_evaluators

    with config.using("evaluators"):
        return {each.name: each for each in build_evaluators(config.evaluators or (), config.folder)}


def _text(value: Any) -> str | None:
    """Without the apostrophe by which our CSV files keep a spreadsheet from taking text for a formula."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else re.sub(r"^'(?=[=+\-@])", "", str(value).strip()) or None


def _position(row: Row, key: str, text: str | None) -> int | None:
    if text is None:
        return None
    if (number := to_number(text)) is None or not number.is_integer() or not 0 <= number < 2**53:
        raise InputError(f"{row.location}: the {key} {text[:60]!r} should be a whole number, 0 or more.")
    return int(number)
