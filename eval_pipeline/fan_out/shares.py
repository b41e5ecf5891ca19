"""Divides a stage's stale days among workers, whether they are processes of this machine or other machines.

Stages talk only through the lake, and work out for themselves what is stale. So a share can be done by anyone, more
than once, or left half done, and the tables come out the same.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from itertools import accumulate, groupby
from typing import Literal, Protocol

from msgspec import Struct, structs

from eval_pipeline.models import Spending

Stage = Literal["fetch", "map", "score"]
Counts = Counter[str]
# From some days to the stale ones among them, each with a rough figure for its seconds of work.
Weigh = Callable[[Sequence[date]], Mapping[date, float]]

# The least work, in seconds, that pays for starting a worker.
WORTH_SECONDS = 2.0


class Share(Struct, frozen=True):
    """One stage's work on some days. Dagster stores it, so it holds no secret."""

    stage: Stage
    days: list[date]
    lake: str
    spending: Spending
    settings: str  # a fingerprint of those that decide the rows, which a worker must have too
    again: list[date]  # the days to fetch even if they are settled
    n_workers: int = 1  # that have a share at once


class Workers(Protocol):
    is_remote: bool
    rounds: int  # how often unfinished days are handed out

    def count(self, most: int) -> int:
        """How many shares they can take at once. With none, the caller does the work."""

    def run(self, shares: Sequence[Share], do: Callable[[Share], Counts]) -> list[Counts | None]:
        """What each share came to, or None if it was not finished. `do` does one in this process."""


def spread(whole: Share, weigh: Weigh, do: Callable[[Share], Counts], workers: Workers) -> Counts:
    """Has the workers do what is worth handing out, and does the rest, with whatever they leave unfinished."""
    counts, days = Counts(), whole.days
    for _ in range(workers.rounds):
        stale = weigh(days)
        most = min(len(stale), int(sum(stale.values()) / WORTH_SECONDS))
        if not (most and (n_workers := workers.count(most))):
            break
        # First, as every call of a stage also takes up the days that earlier runs left pending.
        counts += do(structs.replace(whole, days=[day for day in days if day not in stale]))
        ranges = split(stale, n_workers)
        shares = [structs.replace(whole, days=each, n_workers=len(ranges)) for each in ranges]
        results = workers.run(shares, do)
        counts = sum(filter(None, results), counts)
        days = [day for each, result in zip(ranges, results, strict=True) if result is None for day in each]
    return counts + do(structs.replace(whole, days=days))


def split(weights: Mapping[date, float], most: int) -> list[list[date]]:
    """The days in order, as at most so many ranges of about equal weight."""
    days, total = sorted(weights), sum(weights.values())
    ends = accumulate(weights[day] for day in days)
    number = {day: int((end - weights[day] / 2) / total * most) for day, end in zip(days, ends, strict=True)}
    return [list(group) for _, group in groupby(days, lambda day: min(number[day], most - 1))]
