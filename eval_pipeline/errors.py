"""The failures that a user can act on. Each is shown as its message alone, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class PipelineError(Exception):
    """A failure whose message says what happened and what to do."""

    exit_code = 3


class InputError(PipelineError):
    """Bad usage, configuration or input. Running again unchanged cannot help."""

    exit_code = 2


class IncompleteError(PipelineError):
    """Part of the work could not be done. What was finished is kept, and running again can help."""


def is_interrupt(error: Exception) -> bool:
    """Whether this is what DuckDB makes of Ctrl-C."""
    return isinstance(error, RuntimeError) and str(error) == "Query interrupted"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a mistyped word, or all of them when none is near."""
    known = sorted(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."


def missing_extra(extra: str, purpose: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(f"{purpose} needs the `{extra}` extra. Install it: pip install 'eval-pipeline[{extra}]'")
