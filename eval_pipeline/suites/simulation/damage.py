"""What the faults that let a tool run do to its result. The value that is given is never changed."""

import json
import math
import re
from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any

from eval_pipeline.cases.faults import Fault
from eval_pipeline.traces.messages import parsed

_NUMBER = re.compile(r"\d{1,18}")


def damaged_result(result: Any, fault: Fault, seed: str) -> Any:
    """A Strands ToolResult after the fault. It equals the one given if the fault finds nothing to damage."""

    def damaged(value: Any) -> Any:
        # Each block starts from the seed, as MCP gives one value both as text and as a structure.
        return _DAMAGE[fault.type](value, fault, Random(seed))

    def block(given: Any) -> Any:
        if "json" in given:
            return given | {"json": damaged(given["json"])}
        if "text" not in given:
            return given
        if not isinstance(value := parsed(given["text"]), dict | list):
            return given | {"text": damaged(given["text"])}
        return given if (new := damaged(value)) == value else given | {"text": json.dumps(new, ensure_ascii=False)}

    structured = {key: damaged(result[key]) for key in ("structuredContent",) if key in result}
    return result | structured | {"content": [block(each) for each in result["content"]]}


def _truncated(value: Any, fault: Fault, random: Random) -> Any:
    return _with_leaves(value, lambda leaf: leaf[: fault.max_length] if isinstance(leaf, str) else leaf)


def _without_fields(value: Any, fault: Fault, random: Random) -> Any:
    """Of the outermost object, or of each in a list."""
    if isinstance(value, list):
        return [_without_fields(each, fault, random) for each in value]
    if not isinstance(value, dict):
        return value
    gone = _chosen(len(value), fault, random)
    return {key: each for place, (key, each) in enumerate(value.items()) if place not in gone}


def _corrupted(value: Any, fault: Fault, random: Random) -> Any:
    """In plain text, only the numbers are values, if it has any."""
    places = count()
    if isinstance(value, str) and (numbers := _NUMBER.findall(value)):
        chosen = _chosen(len(numbers), fault, random)
        return _NUMBER.sub(
            lambda at: str(_wrong_number(int(at[0]), random)) if next(places) in chosen else at[0], value
        )
    chosen = _chosen(sum(1 for _ in _leaves(value)), fault, random)
    return _with_leaves(value, lambda leaf: _wrong(leaf, random) if next(places) in chosen else leaf)


def _wrong(value: Any, random: Random) -> Any:
    """Another value, of the same type where it has one, so that no schema gives it away."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return _wrong_number(value, random)
    # None of the text is kept: half a secret or an address would no longer be recognised, and so not be masked.
    return "#" + "".join(random.choices("qxzj~", k=min(len(str(value)), 40)))


def _wrong_number(value: float, random: Random) -> float:
    factor = random.randint(3, 99)
    return value * factor or factor


def _chosen(n: int, fault: Fault, random: Random) -> set[int]:
    return set(random.sample(range(n), min(n, max(1, math.ceil(round(n * fault.share, 9))))))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_leaves(each, change) for key, each in value.items()}
    return [_with_leaves(each, change) for each in value] if isinstance(value, list) else change(value)


_DAMAGE = {"truncate_fields": _truncated, "remove_fields": _without_fields, "corrupt_values": _corrupted}
