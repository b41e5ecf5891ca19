"""Lists that an instrumentation spreads over attributes, as in `llm.input_messages.0.message.role`."""

from typing import Any


def indexed(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The items under `prefix`, in numeric order, each with the rest of its keys."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            number, _, rest = key[len(prefix) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest] = value
    return [items[number] for number in sorted(items)]
