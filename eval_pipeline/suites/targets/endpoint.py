"""What HTTP and AgentCore targets share: the request's body, and the reading of the reply."""

import re
from collections.abc import Mapping
from typing import Any

from eval_pipeline.suites.failures import AgentFailedError, NotRunError
from eval_pipeline.suites.reply import Reply, joined, read_reply
from eval_pipeline.suites.settings import AgentCoreSettings, HttpSettings
from eval_pipeline.suites.target_inputs import lasting
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.trial import Trial
from eval_pipeline.traces.messages import parsed
from eval_pipeline.values import to_json, to_text

MAX_REPLY_BYTES = 64 * 2**20
_PLACEHOLDER = re.compile(r"\{(input|messages|session_id|case|metadata)\}")
_USUAL_OUTPUTS = ("result", "response", "answer", "choices.0.message")
_ABSENT = object()


class EndpointTarget(Target):
    def __init__(self, settings: HttpSettings | AgentCoreSettings) -> None:
        self._settings, self.spans_from, self.wait = settings, settings.spans_from, settings.wait

    def identity(self) -> object:
        settings = self._settings.model_dump(exclude={"wait", "profile"})
        return settings | {"headers": lasting(settings.get("headers", {}))}

    def body(self, trial: Trial, message: Any) -> bytes:
        if trial.case.images:
            raise NotRunError("Only a Python target can be sent a case's images.")
        values = {
            "input": message,
            "messages": [*trial.history, {"role": "user", "content": message}],
            "session_id": trial.conversation.id,
            "case": trial.case.name,
            "metadata": trial.case.metadata,
        }
        return to_json(_filled(self._settings.body, values))

    def read(self, content: bytes | bytearray, content_type: str, charset: str | None = None) -> Reply:
        text = content.decode(charset or "utf-8-sig", errors="replace")
        if "event-stream" in content_type:
            return read_reply(joined(_events(text)))
        value = parsed(text)
        if not isinstance(value, dict | list) and self._settings.output is None:
            return Reply(value if isinstance(value, str) and "json" in content_type else text)
        parts = dict(value) if isinstance(value, dict) else {}
        for part in ("output", "trajectory", "state"):
            if path := getattr(self._settings, part):
                parts[part] = _at(value, path)
        if parts.get("output") is _ABSENT:
            raise NotRunError(f"The reply has no '{self._settings.output}': {text[:300]}")
        if "output" not in parts:
            usual = (_at(value, path) for path in _USUAL_OUTPUTS)
            parts["output"] = next((each for each in usual if each is not _ABSENT), value)
        return read_reply({name: each for name, each in parts.items() if each is not _ABSENT})


def receive(content: bytearray, piece: bytes, trial: Trial, content_type: str) -> None:
    if "event-stream" in content_type:
        trial.heard()
    content += piece
    if len(content) > MAX_REPLY_BYTES:
        raise AgentFailedError(f"The reply is longer than {MAX_REPLY_BYTES // 2**20} MB.")


def _filled(template: Any, values: Mapping[str, Any]) -> Any:
    """Values go into the structure, never into JSON text, so a case cannot change the request's shape."""
    if isinstance(template, Mapping):
        return {key: _filled(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [_filled(each, values) for each in template]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return _PLACEHOLDER.sub(lambda found: to_text(values[found[1]]), template)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        try:
            value = value[int(key)] if isinstance(value, list) else value[key]
        except (LookupError, TypeError, ValueError):
            return _ABSENT
    return value


def _events(text: str) -> list[Any]:
    """The data of each server-sent event. A stream has answered 200 before its agent fails, and says so in an event."""
    events = []
    for block in text.replace("\r\n", "\n").split("\n\n"):
        lines = [line[5:].removeprefix(" ") for line in block.split("\n") if line.startswith("data:")]
        if lines and (data := "\n".join(lines)) != "[DONE]":
            event = parsed(data)
            if isinstance(event, dict) and event.get("error"):
                raise AgentFailedError(f"The stream ended with an error: {to_text(event['error'])[:500]}")
            events.append(event if isinstance(event, dict | str) else data)
    return events
