"""The file that promoted cases are added to. It is the user's: their edits and comments stay as they are."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eval_pipeline.cases.case import Case
from eval_pipeline.cases.files import load_cases
from eval_pipeline.config import Config
from eval_pipeline.errors import InputError
from eval_pipeline.values import snapshot, to_json
from eval_pipeline.yaml_text import to_yaml

_FIRST = ("name", "input", "turns", "category")  # what a reader looks for, before the long recording
_LAST = ("from_session", "metadata", "recorded_calls", "images")
_HEADER = "# Regression cases, made from failures by `eval-pipeline promote`. Edit them freely.\n"
_NO_CASES = re.compile(r"(?:\s|#[^\n]*+|\[\s*\])*+")


class CaseFile:
    def __init__(self, path: Path) -> None:
        self.path, self._is_yaml = path, path.suffix.lower() in (".yaml", ".yml")
        if path.is_dir() or not (self._is_yaml or path.suffix.lower() == ".jsonl"):
            raise InputError(f"Cases are promoted to a file that ends in .yaml or .jsonl, which {path} does not.")
        try:
            self._text = path.read_bytes().decode() if path.exists() else _HEADER * self._is_yaml
        except UnicodeDecodeError:
            raise InputError(f"{path} is not in UTF-8, so cases cannot be added to it.") from None
        self.cases = [] if _NO_CASES.fullmatch(self._text.lstrip("\ufeff")) else load_cases(path)
        if not self.cases:
            self._text = re.sub(r"(?m)^\s*\[\s*\]", "", self._text)

    def add(self, cases: Sequence[Case]) -> None:
        """The file is replaced only by one that reads back as the old cases and the new."""
        text = self._text + "\n" * (self._text[-1:] not in ("", "\n")) + self._written(cases)
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            # Beside the file, since a case may name an image by a relative path.
            draft = target.with_name(f".{Path(folder).name}{self.path.suffix}")
            try:
                draft.write_bytes(text.encode())
                if self._read_back(draft) != [case.name for case in (*self.cases, *cases)]:
                    raise InputError(
                        f"{self.path} is not a plain list of cases, so none can be added. Give another file."
                    )
                if target.exists():
                    shutil.copymode(target, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)

    @staticmethod
    def _read_back(draft: Path) -> list[str] | None:
        with suppress(InputError):
            return [case.name for case in load_cases(draft)]
        return None

    def _written(self, cases: Sequence[Case]) -> str:
        records = [_record(case) for case in cases]
        if not self._is_yaml:
            return "".join(to_json(record).decode() + "\n" for record in records)
        indent = re.search(r"(?m)^( *)- ", self._text)  # as the file's own cases have, perhaps under a key
        return re.sub(r"(?m)^(?=.)", indent[1] if indent and self.cases else "", to_yaml(records))


def _record(case: Case) -> dict[str, Any]:
    values: dict[str, Any] = snapshot(case.model_dump(exclude_defaults=True))
    if "turns" in values:
        values["turns"] = [
            turn["input"] if list(turn) == ["input"] and isinstance(turn["input"], str) else turn
            for turn in values["turns"]
        ]
    order = [*_FIRST, *(key for key in values if key not in (*_FIRST, *_LAST)), *_LAST]
    return {key: values[key] for key in order if key in values}


def suite_files(config: Config) -> Iterator[tuple[str, Path]]:
    """Each suite's name with each of its files of cases."""
    for name, suite in config.suites.items():
        for given in suite.cases if isinstance(suite.cases, list) else [suite.cases]:
            if isinstance(given, str):
                yield name, (config.folder / Path(given).expanduser()).resolve()


def default_file(config: Config) -> Path:
    return config.folder / Path(config.diagnosis.promote_to).expanduser()


def promoted_cases(config: Config, but: Path | None = None) -> Iterator[tuple[Path, Case]]:
    """The cases that were made from sessions, in `promote_to` and in each suite's files."""
    columns = {file: config.suites[name].columns for name, file in suite_files(config)}
    for file in dict.fromkeys([*columns, default_file(config).resolve()]):
        with suppress(InputError, OSError):  # running that suite says what is wrong with it
            if (but is None or file != but.resolve()) and b"from_session" in file.read_bytes():
                yield from ((file, case) for case in load_cases(file, columns.get(file)) if case.from_session)
