"""Where spans come from. A source knows its backend's paging and container format, and nothing about agents."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from eval_pipeline.traces.span import Batch


@dataclass(frozen=True)
class Part:
    """A piece of a source that is read whole or not at all, such as one file."""

    name: str
    version: str  # a part is not read again while this stays the same
    size: int  # in any unit; for the progress bar
    # Yields batches, such as pages, and calls its argument with each amount read.
    read: Callable[[Callable[[float], None]], Iterable[Batch]]


class Source(Protocol):
    def parts(self, days: Sequence[date]) -> Iterable[Part]:
        """The parts that can hold spans of these UTC days. They may hold other spans too, which are kept."""

    def check(self) -> str:
        """Tries the source and says what it found, or raises an error that names the cause."""
