"""A file of generated cases, and the record beside it that says how it was made and shows whether it was edited."""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.values import to_json
from eval_pipeline.yaml_text import to_yaml

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
_HEADER = """\
# Model-generated cases. Read them before they gate anything, and edit them freely.
# The evaluator `goal_success_rate` checks each `expected_assertion`.
"""


class Record(Struct):
    model: str
    inputs: str  # a hash of all that the cases were made from
    content: str  # a hash of the file as it was written
    complete: bool
    rubric: str | None
    from_sessions: list[str] = []  # those that the model was shown, so that `forget` can name the file


class GeneratedFile:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _SUFFIXES or path.is_dir():
            raise InputError(f"{path} should be a file that ends in {', '.join(_SUFFIXES)}.")
        self.path, self._record_path = path, path.with_name(f"{path.name}.lock")

    def record(self) -> Record | None:
        try:
            return msgspec.json.decode(self._record_path.read_bytes(), type=Record) if self.path.exists() else None
        except (FileNotFoundError, ValueError):
            return None

    def holds_own_work(self) -> bool:
        """Whether replacing it would lose anything that a model did not write."""
        record = self.record()
        return self.path.exists() and (record is None or record.content != _hash(self.path.read_bytes()))

    def write(
        self, cases: list[Case], model: str, inputs: str, complete: bool, rubric: str | None, sessions: list[str]
    ) -> None:
        first = dict.fromkeys(("name", "category", "input", "turns"))
        rows = [first | case.model_dump(exclude_defaults=True) for case in cases]
        rows = [{key: value for key, value in row.items() if value is not None} for row in rows]
        match self.path.suffix.lower():
            case ".jsonl":
                content = b"".join(to_json(row) + b"\n" for row in rows)
            case ".json":
                content = msgspec.json.format(to_json(rows)) + b"\n"
            case _:
                content = (_HEADER + to_yaml(rows)).encode()
        record = msgspec.json.format(to_json(Record(model, inputs, _hash(content), complete, rubric, sessions))) + b"\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for path, data in ((self.path, content), (self._record_path, record)):
            draft = path.with_name(f".{path.name}.{os.getpid()}")
            draft.write_bytes(data)
            draft.replace(path)


def _hash(content: bytes) -> str:
    return fingerprint(content.replace(b"\r\n", b"\n"))  # git may change line endings
