"""What a suite runs: a Python function or Strands agent, an HTTP endpoint, an AgentCore runtime or a command."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eval_pipeline import user_code
from eval_pipeline.errors import suggest
from eval_pipeline.settings import SettingError, validate
from eval_pipeline.suites.settings import AgentCoreSettings, CommandSettings, HttpSettings
from eval_pipeline.suites.targets.base import Target


def is_remote(given: Any) -> bool:
    return isinstance(given, Mapping) or (isinstance(given, str) and given.startswith(("http://", "https://", "arn:")))


def build_target(given: Any, folder: Path, reveal: Callable[[Any], Any]) -> Target:
    """From `module:name`, an address, an ARN, a mapping with `type`, or a Python object. `reveal` looks up secrets."""
    if given is None:
        raise SettingError("'target' is required, or else --target: the agent to run, such as my_agent:task.")
    if not is_remote(given):
        from eval_pipeline.suites.targets.python import PythonTarget

        return PythonTarget(user_code.resolve(given, folder), given if isinstance(given, str) else None)
    if isinstance(given, str):
        given = {"type": "agentcore", "arn": given} if given.startswith("arn:") else {"type": "http", "url": given}
    match given.get("type"):
        case "http":
            from eval_pipeline.suites.targets.http import HttpTarget

            return HttpTarget(reveal(validate(HttpSettings, given)))
        case "agentcore":
            from eval_pipeline.suites.targets.agentcore import AgentCoreTarget

            return AgentCoreTarget(validate(AgentCoreSettings, given))
        case "command":
            from eval_pipeline.suites.targets.command import CommandTarget

            return CommandTarget(reveal(validate(CommandSettings, given)), folder)
        case kind:
            problem = "the target needs a `type`" if kind is None else f"unknown target type '{kind}'"
            raise SettingError(f"{problem}. {suggest(str(kind), ('http', 'agentcore', 'command'))}", "type")
