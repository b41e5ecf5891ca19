"""Temporary folders that a killed process does not leave behind for long, since they can hold gigabytes of traces."""

import atexit
import fcntl
import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX = "eval-pipeline-temporary-"


def own_folder() -> Path:
    """This process's, which no other user can read."""
    folder = _claimed(os.getpid(), tempfile.gettempdir())
    folder.mkdir(mode=0o700, exist_ok=True)  # each time, as the system may clear it while a server is idle
    return folder


def temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=own_folder())


def remove_abandoned() -> None:
    """Removes the folders of processes that have ended: each holds a lock on its own for as long as it lives."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*[0-9a-f]"):
        with suppress(OSError):  # in use, or another user's
            _remove(os.getpid(), folder, _locked(folder))


@cache
def _claimed(process: int, parent: str) -> Path:
    remove_abandoned()
    folder = Path(parent, _PREFIX + uuid.uuid4().hex)
    atexit.register(_remove, process, folder, _locked(folder))
    return folder


def _locked(folder: Path) -> int:
    # Not with filelock, whose import every query would pay for.
    lock = os.open(folder.with_suffix(".lock"), os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(lock)
        raise
    return lock


def _remove(process: int, folder: Path, lock: int) -> None:
    if os.getpid() == process:  # a fork inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)
        folder.with_suffix(".lock").unlink(missing_ok=True)
