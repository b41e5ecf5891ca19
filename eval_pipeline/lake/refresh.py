"""Spares work whose inputs have not changed, where its result is not one Parquet file that could carry a stamp."""

from collections.abc import Callable, Iterable
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.lake.query import table_files
from eval_pipeline.lake.store import File, Store
from eval_pipeline.lake.tables import Table


def files_of(store: Store, tables: Iterable[Table], days: tuple[date, date] | None = None) -> list[File]:
    return [file for table in tables for file in table_files(store, table, days)]


def refresh(store: Store, name: str, inputs: object, outputs: Callable[[], object], work: Callable[[], Any]) -> Any:
    """What `work` returns, as JSON gives it back, or else what it returned last time. That must hold no user's text.

    The note covers the `outputs` too, so it is void once they are erased, damaged or written by anyone else.
    """
    path, made_from = f"_state/refreshed/{name}", fingerprint(_own_code(), inputs)
    stamp, _, result = (store.read(path) or b"").partition(b" ")
    if stamp.decode() != fingerprint(made_from, outputs()):
        result = msgspec.json.encode(work())
        store.write(path, f"{fingerprint(made_from, outputs())} ".encode() + result)
    return msgspec.json.decode(result)


@cache
def _own_code(package: Path = Path(__file__).parents[1]) -> str:
    """Stands for the release. Its version number does not, as an install from git keeps it from commit to commit."""
    files = sorted(file for file in package.rglob("*.*") if file.suffix in (".py", ".html", ".css", ".js"))
    return fingerprint([file.read_bytes() for file in files])
