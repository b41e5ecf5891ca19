"""Names of cases and goals, and lists of names as people type them."""

import re
from collections.abc import Iterable
from typing import Any

from eval_pipeline.errors import InputError
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.traces.messages import parsed
from eval_pipeline.values import snapshot


def name_from(text: Any, rest: Any = None) -> str:
    """Its first words and a hash. A row's number would pair different rows in two runs, once one is added above."""
    words = re.findall(r"[^\W_]+", str(text)[:200].lower())[:5]
    return f"{'-'.join(words)[:40] or 'case'}-{fingerprint(snapshot([text, rest]))[:6]}"


def names_in(cell: str) -> list[Any]:
    """A list that is written as JSON, or with separators."""
    if isinstance(listed := parsed(cell), list):
        return listed
    return [name for part in re.split(r"[,;|\n]|-?>", cell.strip("[]")) if (name := part.strip(" '\""))]


def refuse_duplicates(kind: str, located: Iterable[tuple[str, str]]) -> None:
    """Takes each name after the place where it is written."""
    places: dict[str, str] = {}
    for place, name in located:
        if name in places:
            raise InputError(f"Two {kind}s are named '{name}': {places[name]} and {place}. Rename one.")
        places[name] = place
