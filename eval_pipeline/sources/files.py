"""Trace files on disk."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.sources import Part
from eval_pipeline.traces.formats import KNOWN_FORMATS, UnknownFormatError, read_spans
from eval_pipeline.traces.records import READ_ERRORS
from eval_pipeline.traces.span import Batch

log = logging.getLogger(__name__)

_TRACE_SUFFIXES = {".json", ".jsonl", ".ndjson", ".otlp", ".pb", ".binpb", ".proto", ".protobuf"}
_RECORDS_PER_UPDATE = 50


@dataclass(frozen=True)
class Files:
    """Files, and folders with all that is below them. A file's name says nothing of its days, so all are read."""

    paths: Sequence[Path]
    skip: frozenset[Path]  # not read, even where they lie inside one of the folders: the lake, and other sources

    def parts(self, days: Sequence[date]) -> list[Part]:
        found: dict[Path, bool] = {}  # for each file, whether it has to be a trace file
        for given in self.paths:
            path = given.expanduser().resolve()
            if path.is_dir():
                for file in self._walk(path):
                    found.setdefault(file, not _TRACE_SUFFIXES.isdisjoint(map(str.lower, file.suffixes)))
            elif path.is_file():
                found[path] = True
            else:
                problem = "is not a regular file" if path.exists() else "does not exist"
                raise InputError(f"{given} {problem}. Give the path of a trace file, or of a folder of them.")
        return [_part(path, required) for path, required in sorted(found.items())]

    def check(self) -> str:
        parts = self.parts([])
        for part in parts:
            next(iter(part.read(lambda amount: None)), None)
        return f"{len(parts):,} file{'' if len(parts) == 1 else 's'}"

    def _walk(self, folder: Path) -> Iterator[Path]:
        def refuse(error: OSError) -> None:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

        seen = set(self.skip)
        for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
            real = Path(parent).resolve()
            if real in seen and real != folder:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = [name for name in folders if not name.startswith((".", "__"))]
            files = (real / name for name in names if not name.startswith("."))
            yield from (file for file in files if file.is_file() and file not in self.skip)


def _part(path: Path, required: bool) -> Part:
    stat = path.stat()
    name = os.fsencode(path).decode(errors="backslashreplace")
    return Part(name, f"{stat.st_size}-{stat.st_mtime_ns}", stat.st_size, partial(_read, path, required))


def _read(path: Path, required: bool, advance: Callable[[float], None]) -> Iterator[Batch]:
    try:
        with path.open("rb") as file:
            size, done = os.fstat(file.fileno()).st_size, 0
            for count, batch in enumerate(read_spans(file), 1):
                if count % _RECORDS_PER_UPDATE == 0:
                    advance(file.tell() - done)
                    done = file.tell()
                yield batch
            advance(size - done)
    except UnknownFormatError as error:
        if required:
            raise InputError(
                f"{path}:{error.first.location}: no span could be read from this file: {error.first.reason}. "
                f"Remove it, or export the traces as {KNOWN_FORMATS}."
            ) from None
        log.warning("Skipped %s, which is not a trace file.", path)
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}. Repair or remove the file.") from None
