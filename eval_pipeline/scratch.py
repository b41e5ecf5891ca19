"""Temporary folders that a killed process does not leave behind for long, since they can hold gigabytes of traces."""

import atexit
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PREFIX = "eval-pipeline-temporary-"


def temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    folder = _own_folder(os.getpid(), tempfile.gettempdir())
    folder.mkdir(mode=0o700, exist_ok=True)  # each time, as the system may clear it while a server is idle
    return tempfile.TemporaryDirectory(dir=folder)


def remove_abandoned() -> None:
    """Removes the folders of processes that have ended: each holds a lock on its own for as long as it lives."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*[0-9a-f]"):
        with suppress(OSError):  # in use, or another user's
            _remove(os.getpid(), folder, _locked(folder))


@cache
def _own_folder(process: int, parent: str) -> Path:
    remove_abandoned()
    folder = Path(parent, _PREFIX + uuid.uuid4().hex)
    atexit.register(_remove, process, folder, _locked(folder))
    return folder


def _locked(folder: Path) -> "BaseFileLock":
    from filelock import FileLock  # readers do not pay for the import

    lock = FileLock(folder.with_suffix(".lock"), thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(process: int, folder: Path, lock: "BaseFileLock") -> None:
    if os.getpid() == process:  # a fork inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
