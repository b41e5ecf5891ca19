"""Runs a command that a configuration names, and leaves none of its processes behind."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Annotated

from pydantic import Field

from eval_pipeline.settings import SettingError, Text

Command = Annotated[str, Field(min_length=1)] | Annotated[list[Text], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]


def arguments(command: str | Sequence[str]) -> list[str]:
    """Text with a shell's syntax goes to the shell. Nothing from a case or an agent is ever put into it."""
    if not isinstance(command, str):
        return list(command)
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise SettingError(f"'run' cannot be read: {error}.", "run") from None
    plain = words and not re.search(r"[|&;<>$*`~\n]|^\s*(\w+=|!|\[|(cd|exit|source) )", command)
    return words if plain else ["/bin/sh", "-c", command]


class Process(ExitStack):
    """Its streams are files: a pipe would stay open for as long as any child that it left in the background."""

    def __init__(self, words: Sequence[str], folder: Path, given: str, env: Mapping[str, str]) -> None:
        super().__init__()
        with ExitStack() as opened:
            stdin, self._stdout, self._stderr = (opened.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            stdin.write(given.encode(errors="replace"))
            stdin.seek(0)
            self._process = subprocess.Popen(
                words,
                cwd=folder,
                env={**os.environ, **env},
                stdin=stdin,
                stdout=self._stdout,
                stderr=self._stderr,
                start_new_session=True,
            )
            self.push(opened.pop_all())
        self.callback(self._kill)

    def wait(self, timeout: float | None = None) -> int:
        return self._process.wait(timeout)

    def stdout(self, at_most: int) -> str:
        return _last(self._stdout, at_most)

    def stderr(self, at_most: int) -> str:
        return _last(self._stderr, at_most)

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _last(file: IO[bytes], size: int) -> str:
    file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
    return file.read(size).decode(errors="replace")
