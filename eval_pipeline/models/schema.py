"""A JSON Schema for a reply, in the form that providers can enforce."""

from collections.abc import Mapping
from typing import Any

import msgspec

# What all three providers accept. They answer 400 to bounds, recursion and objects of any keys.
_ENFORCED = {"type", "enum", "const", "description", "title"}
_UNSUPPORTED = {"allOf", "not", "if", "patternProperties", "prefixItems"}
_MAX_DEPTH, _MAX_UNIONS = 10, 16


class _NotEnforceableError(Exception):
    pass


class Schema:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.text = msgspec.json.encode(given).decode()
        try:
            self.native = _closed(given, given, 0) if given.get("type") == "object" else None
        except _NotEnforceableError:
            self.native = None
        if _unions(self.native) > _MAX_UNIONS:
            self.native = None
        self.native_text = msgspec.json.encode(self.native).decode()
        self._whole = self.native == given

    def told(self, system: str, enforced: bool) -> str:
        """The system prompt, with the schema spelt out unless the provider enforces all of it."""
        if enforced and self._whole:
            return system
        return f"{system}\n\nReply with JSON alone, valid against this JSON Schema: {self.text}".lstrip()


def unfenced(reply: str) -> str:
    """A reply without the Markdown fence that servers which ignore the schema may put around its JSON."""
    text = reply.strip()
    return (
        text.strip("`").removeprefix("json").removeprefix("JSON")
        if text.startswith("```") and text.endswith("```")
        else text
    )


def _unions(part: Any) -> int:
    """How many values of a closed schema may have several types."""
    if not part:
        return 0
    inner = [*part.get("anyOf", ()), *part.get("properties", {}).values(), part.get("items")]
    return ("anyOf" in part or isinstance(part.get("type"), list)) + sum(map(_unions, inner))


def _closed(part: Any, root: Mapping[str, Any], depth: int) -> dict[str, Any]:
    """A schema with no references or bounds, whose objects have all their keys and no others."""
    if not isinstance(part, Mapping) or depth > _MAX_DEPTH or part.keys() & _UNSUPPORTED:
        raise _NotEnforceableError
    if isinstance(reference := part.get("$ref"), str):
        section, _, name = reference.removeprefix("#/").partition("/")
        return _closed(root.get(section, {}).get(name), root, depth + 1)
    closed = {key: value for key, value in part.items() if key in _ENFORCED}
    if choices := part.get("anyOf") or part.get("oneOf"):
        return closed | {"anyOf": [_closed(each, root, depth + 1) for each in choices]}
    if "type" not in part:
        raise _NotEnforceableError
    if "array" in part["type"]:
        closed["items"] = _closed(part.get("items"), root, depth + 1)
    if "object" in part["type"]:
        if not part.get("properties"):
            raise _NotEnforceableError
        properties = {name: _closed(each, root, depth + 1) for name, each in part["properties"].items()}
        closed |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    return closed
