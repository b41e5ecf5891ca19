"""What each process has spent of a budget, and what it has claimed for calls in flight.

A budget is that of a UTC day, or a command's own, which goes by the command's name.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.lake.store import Store

RENEW_SECONDS = 3
_DEAD_AFTER_SECONDS = 5 * RENEW_SECONDS


class Entry(msgspec.Struct):
    """The claim of a command that was killed stands for the rest of the day, as its calls may have been billed."""

    spent: float
    claimed: float  # what was spent included
    time: float = 0  # when it was last renewed; 0 if nobody will
    # For each model, the most input tokens that a call was billed beyond its bound, and its longest reply.
    unforeseen: dict[str, int] = {}

    @property
    def may_shrink(self) -> bool:
        return self.claimed > self.spent and time.time() - self.time < _DEAD_AFTER_SECONDS


def read(store: Store, budget: date | str) -> dict[str, Entry]:
    try:
        return msgspec.json.decode(store.read(_path(budget)) or b"{}", type=dict[str, Entry])
    except ValueError:
        raise InputError(f"{store.root}/{_path(budget)} is damaged. Delete it to start that budget anew.") from None


@contextmanager
def editing(store: Store, budget: date | str) -> Iterator[dict[str, Entry]]:
    with store.lock(["spending"]):
        entries = read(store, budget)
        yield entries
        store.write(_path(budget), msgspec.json.encode(entries))


def _path(budget: date | str) -> str:
    return f"_state/spending/{budget}.json"
