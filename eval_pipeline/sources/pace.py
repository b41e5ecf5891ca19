"""A source's own rate limit."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from eval_pipeline.retry import Patience

T = TypeVar("T")


class Paced(Patience):
    """Also spreads the attempts of all threads evenly."""

    def __init__(self, name: str, seconds: float, per_minute: float) -> None:
        super().__init__(name, seconds)
        self._seconds_each, self._free_at, self._turn = 60 / per_minute, 0.0, threading.Lock()

    def retrying(self, attempt: Callable[[], T]) -> T:
        def in_turn() -> T:
            with self._turn:
                time.sleep(max(self._free_at - time.monotonic(), 0))
                self._free_at = time.monotonic() + self._seconds_each
            return attempt()

        return super().retrying(in_turn)
