"""On which days each trace id and session id occurs, as hashes. One file a month, so that a year is twelve reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray

from eval_pipeline.lake.store import Store

Hashes = NDArray[np.int64]  # sorted, and each once
_FOLDER = "_state/ids"
_decode_month = msgspec.msgpack.Decoder(dict[date, tuple[str, memoryview]]).decode


class IdHistory:
    """Each day's hashes are kept with a stamp of its spans, so a stale, cut or missing file only costs time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._days: dict[date, tuple[str, memoryview]] = {}

    def update(self, stamps: Mapping[date, str], hashes_of: Callable[[date], Hashes]) -> None:
        """`stamps` are those of all the days that have spans."""
        known, self._days = self._days, {}
        months = {month: list(days) for month, days in groupby(sorted(stamps), _month)}
        for month, days in months.items():
            if all(day in known and known[day][0] == stamps[day] for day in days):
                self._days |= {day: known[day] for day in days}
                continue
            stored = self._read(month)
            current = {day: stored[day] for day in days if day in stored and stored[day][0] == stamps[day]}
            made = {day: (stamps[day], hashes_of(day).astype("<i8").data) for day in days if day not in current}
            if made or len(current) < len(stored):
                with self._store.lock([f"ids-{month}"]):
                    self._store.write(f"{_FOLDER}/{month}", msgspec.msgpack.encode(current | made))
            self._days |= current | made
        for month in () if known else set(self._store.names(_FOLDER)) - months.keys():
            self._store.remove(f"{_FOLDER}/{month}")

    def _read(self, month: str) -> dict[date, tuple[str, memoryview]]:
        try:
            return _decode_month(self._store.read(f"{_FOLDER}/{month}") or b"")
        except msgspec.DecodeError:
            return {}

    def find(self, wanted: Hashes, days: Iterable[date]) -> Iterator[tuple[date, NDArray[np.intp]]]:
        """Those of the days that have any of the hashes, each with the places of those in `wanted`."""
        # A table of first bits rules out nearly all of history at a few nanoseconds an id.
        bits = min(len(wanted).bit_length() + 5, 25)
        maybe = np.zeros(2**bits, bool)
        maybe[wanted >> (64 - bits)] = True
        for day in days:
            hashes = np.frombuffer(self._days[day][1], "<i8")
            likely = hashes[maybe[hashes >> (64 - bits)]]
            if len(likely) and len(found := likely[within(likely, wanted)]):
                yield day, wanted.searchsorted(found)


def drop_month(store: Store, day: date) -> None:
    """For when spans of this day were removed, and nothing made from their ids may stay."""
    with store.lock([f"ids-{_month(day)}"]):
        store.remove(f"{_FOLDER}/{_month(day)}")


def _month(day: date) -> str:
    return day.isoformat()[:7]


def distinct(*arrays: NDArray[np.int64]) -> Hashes:
    ordered = np.sort(np.concatenate([np.empty(0, np.int64), *arrays]))
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]] if len(ordered) else ordered


def within(values: NDArray[np.int64], hashes: Hashes) -> NDArray[np.bool_]:
    if not len(hashes):
        return np.zeros(len(values), bool)
    found: NDArray[np.bool_] = hashes.take(hashes.searchsorted(values), mode="clip") == values
    return found
