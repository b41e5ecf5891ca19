"""A target that is a program. It runs in the trial's folder for each message, which it reads from standard input."""

import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from eval_pipeline.errors import InputError
from eval_pipeline.retry import TransientError
from eval_pipeline.settings import SettingError
from eval_pipeline.shell_command import Process, arguments
from eval_pipeline.suites.failures import AgentFailedError
from eval_pipeline.suites.reply import Reply, read_reply
from eval_pipeline.suites.settings import CommandSettings
from eval_pipeline.suites.target_inputs import SCRIPTS, lasting, program_code
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.targets.endpoint import MAX_REPLY_BYTES
from eval_pipeline.suites.threads import call
from eval_pipeline.suites.trial import Trial
from eval_pipeline.traces.messages import parsed
from eval_pipeline.values import to_text


class CommandTarget(Target):
    def __init__(self, settings: CommandSettings, project: Path) -> None:
        self._settings, self._project = settings, project.absolute()
        self.spans_from, self.wait = settings.spans_from, settings.wait
        self._words = words = arguments(settings.run)
        # The program and its script are in the project. Any other path means the trial's folder.
        if "/" in words[0]:
            words[0] = str(self._project / words[0])
        if shutil.which(words[0]) is None:
            raise SettingError(f"there is no program '{words[0]}' that can be run.", "run")
        self._script = Path(words[0]) if Path(words[0]).is_relative_to(self._project) else None
        at = next((at for at, word in enumerate(words) if at and word.endswith(SCRIPTS)), None)
        if at and os.path.isfile(script := self._project / words[at]):  # noqa: PTH113 - the word may be too long for a path
            self._script, words[at] = script, str(script)
        self.description = " ".join(dict.fromkeys(each.name for each in (Path(words[0]), self._script) if each))

    def identity(self) -> object:
        return self._settings.run, lasting(self._settings.env)

    @cached_property
    def code(self) -> dict[Path, str]:
        return program_code(self._script, self._project) if self._script else {}

    async def send(self, trial: Trial, message: Any) -> Reply:
        env = self._settings.env | {
            "EVAL_PROJECT": str(self._project),
            "EVAL_SESSION_ID": trial.conversation.id,
            "EVAL_CASE": trial.case.name.replace("\0", ""),
            "EVAL_TRIAL": str(trial.number),
            "EVAL_TURN": str(len(trial.history) // 2),
            "TRACEPARENT": trial.traceparent,
            "BAGGAGE": trial.baggage,
        }
        try:
            process = Process(self._words, trial.folder, to_text(message), env)
        except OSError as error:
            raise InputError(f"Cannot start {self.description}: {error.strerror}.") from None
        with process:
            code = await call(process.wait)
            if code:
                problem = f"{self.description} ended with code {code}: {process.stderr(1000).strip()}"
                raise TransientError(problem) if code == os.EX_TEMPFAIL else AgentFailedError(problem)
            text = process.stdout(MAX_REPLY_BYTES).removesuffix("\n")
        value = parsed(text)
        return read_reply(value) if isinstance(value, dict) and "output" in value else Reply(text)
