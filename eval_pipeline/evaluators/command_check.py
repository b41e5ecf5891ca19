"""The `command` evaluator: tests or linters, run on what a trial left in its folder."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from eval_pipeline.evaluators.base import Check, Evaluator, evaluator
from eval_pipeline.evaluators.score import Score, error, not_applicable, unknown
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.scratch import own_folder
from eval_pipeline.settings import SettingError
from eval_pipeline.shell_command import Command, Process, Seconds, arguments
from eval_pipeline.traces.session import Session

# Puts a copy of a trial's files, by its session id, in a folder. True if some of them are masked.
Restore = Callable[[str, Path], object]


@evaluator(layer="output", version=1)
def command(run: Command, files: Path | None = None, timeout: Seconds = 300) -> Check:
    """`run` ends with code 0 in a copy of the trial's folder. The folder `files` is first copied over it."""
    if files and not files.is_dir():
        raise SettingError(f"'files' should be a folder, and {files} is not.", "files")
    return CommandCheck(arguments(run), files, timeout)


@dataclass(frozen=True)
class CommandCheck:
    words: list[str]
    files: Path | None
    timeout: float
    restore: Restore | None = None
    project: Path | None = None
    results: dict[str, Score] = field(default_factory=dict)  # by session, for commands that were run ahead

    def __call__(self, session: Session) -> Score:
        if session.session_id not in self.results:
            self.results[session.session_id] = self._run(session)
        return self.results[session.session_id]

    def _run(self, session: Session) -> Score:
        if self.restore is None:
            return not_applicable("Only a trial has a folder.")
        with tempfile.TemporaryDirectory(dir=own_folder(), ignore_cleanup_errors=True) as name:
            if self.restore(session.session_id, folder := Path(name)):
                return unknown("The trial's files are kept only masked. Run it again under a new name.")
            if self.files:
                shutil.copytree(self.files, folder, dirs_exist_ok=True)
            try:
                with Process(self.words, folder, session.output or "", {"EVAL_PROJECT": str(self.project)}) as process:
                    code = process.wait(self.timeout)
                    said = f"{process.stdout(1500)}\n{process.stderr(500)}".strip()
            except subprocess.TimeoutExpired:  # as when the agent wrote an endless loop
                return Score(False, f"The command did not end within {self.timeout:g} s.")
            except OSError as failure:
                if "/" in self.words[0] and not Path(self.words[0]).is_absolute():  # the agent was to make it
                    return Score(False, f"Cannot start {self.words[0]}: {failure.strerror}.")
                return error(f"Cannot start {self.words[0]}: {failure.strerror}.")
        reason = f"The command ended with code {code}. {said}".strip()
        return error(reason) if code == 127 else Score(code == 0, reason)  # 127: the shell found no such program


def with_folders(given: Evaluator, restore: Restore, project: Path) -> Evaluator:
    """The evaluator, told where trials' folders are if it is a `command`."""
    if not isinstance(given.check, CommandCheck):
        return given
    check = replace(given.check, restore=restore, project=project.absolute(), results={})
    if not check.files:
        return replace(given, check=check)
    contents = [(str(each.relative_to(check.files)), each.read_bytes()) for each in _sources(check.files)]
    return replace(given, check=check, version=fingerprint(given.version, contents)[:12])


def _sources(folder: Path) -> list[Path]:
    return sorted(each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
