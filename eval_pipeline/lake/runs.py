"""Reads and writes the tables of one run."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from eval_pipeline.cases.case import Case
from eval_pipeline.errors import InputError, suggest
from eval_pipeline.lake.parquet import Snapshot, replace, schema
from eval_pipeline.lake.run_tables import CASES, RUNS
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import Table
from eval_pipeline.values import to_json, to_text

Row = dict[str, Any]


class RunFiles:
    """A run's partition of `runs`, `cases`, `trials` and any other table that is partitioned by run."""

    def __init__(self, store: Store, run: str) -> None:
        # It becomes a folder's name, which DuckDB reads as null if it is spelt so.
        if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,127}", run, re.ASCII) or run.lower() == "null":
            raise InputError(f"{run!r} cannot name a run. Use up to 128 letters, digits, _, ., + and -.")
        self.store, self.run = store, run

    def lock(self) -> AbstractContextManager[None]:
        """Held by whoever writes the run."""
        return self.store.lock([f"run-{self.run}"])

    def read(self, table: Table) -> list[Row]:
        rows: list[Row] = Snapshot.of(self.store, table, table.path(self.run)).read().to_pylist()
        return rows

    def write(self, table: Table, rows: Iterable[Mapping[str, Any]]) -> None:
        """Replaces the run's rows. A column that a row leaves out is null."""
        replace(self.store, table, table.path(self.run), [pa.Table.from_pylist(list(rows), schema(table))])

    def find(self) -> Row | None:
        """The row of `runs`, if there is one."""
        return next(iter(self.read(RUNS)), None)

    def record(self) -> Row:
        """The row of `runs`."""
        if (found := self.find()) is None:
            names = [name.removeprefix("run=") for name in self.store.names(RUNS.name)]
            raise InputError(f"The lake has no run '{self.run}'. {suggest(self.run, names[-50:])}")
        return found

    def cases(self) -> dict[str, Case]:
        """Masked as they were stored, but for their names, by which trials find them."""
        found = {row["case_name"]: Case.model_validate_json(row["definition"]) for row in self.read(CASES)}
        return {
            name: case if case.name == name else case.model_copy(update={"name": name}) for name, case in found.items()
        }

    def write_cases(self, cases: Iterable[Case], digests: Mapping[str, str] | None = None) -> None:
        """`digests`, by name, spares working them out again."""
        self.write(CASES, (_case_row(case, digests[case.name] if digests else case.digest) for case in cases))


def _case_row(case: Case, digest: str) -> Row:
    return {
        "case_name": case.name,
        "category": case.category,
        "input": to_text(case.input),
        "definition": to_json(case.model_dump(exclude_defaults=True)),
        "case_digest": digest,
        "session_id": case.from_session,
    }
