"""Temporary folders that a killed process does not leave behind for long, since they can hold gigabytes of traces."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_PREFIX = "eval-pipeline-scratch-"


def temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=_own_folder(os.getpid(), tempfile.gettempdir()))


def remove_abandoned() -> None:
    """Removes the folders of processes that have ended: each holds a lock on its own for as long as it lives."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # in use, gone, or another user's
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)


@cache
def _own_folder(process: int, parent: str) -> Path:
    remove_abandoned()
    unlocked = Path(tempfile.mkdtemp(dir=parent))  # it gets its name once nobody can take it for abandoned
    fcntl.flock(os.open(unlocked, os.O_RDONLY), fcntl.LOCK_EX)
    folder = unlocked.rename(unlocked.with_name(_PREFIX + unlocked.name))
    atexit.register(_remove_own, process, folder)
    return folder


def _remove_own(process: int, folder: Path) -> None:
    if os.getpid() == process:  # a fork inherits its parent's exit handlers
        shutil.rmtree(folder, ignore_errors=True)
