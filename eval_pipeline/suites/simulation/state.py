"""The changes that a simulated tool makes to a trial's state."""

from typing import Any

from eval_pipeline.models import UnreadableReplyError
from eval_pipeline.traces.messages import parsed

Change = dict[str, Any]
# A value is JSON in a string, since no provider can enforce a schema that allows any value.
CHANGES_SCHEMA = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["set", "append", "remove"]},
            "path": {"type": "array", "items": {"type": "string"}},
            "value": {"type": "string"},
        },
        "required": ["action", "path", "value"],
        "additionalProperties": False,
    },
}


def apply_changes(state: Any, changes: list[Change]) -> None:
    """In place, so try them on a copy first."""
    for change in changes:
        try:
            _apply(state, change["action"], change["path"], parsed(change["value"]))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UnreadableReplyError(f"The state has no place to {change['action']} at {change['path']}.") from None


def _apply(holder: Any, action: str, path: list[str], value: Any) -> None:
    if not path and action == "append":  # the state is itself a list
        holder.append(value)
        return
    key: Any = int(path[0]) if isinstance(holder, list) else path[0]
    if len(path) > 1:
        below = holder.setdefault(key, {}) if isinstance(holder, dict) and action != "remove" else holder[key]
        _apply(below, action, path[1:], value)
    elif action == "remove":
        del holder[key]
    elif action == "append":
        (holder.setdefault(key, []) if isinstance(holder, dict) else holder[key]).append(value)
    elif isinstance(holder, list) and key == len(holder):
        holder.append(value)
    else:
        holder[key] = value
