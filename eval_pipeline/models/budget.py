"""The budget. A call starts only if the most that it can cost is still there, after all calls in flight.

Processes share a budget through the lake's ledger. Each claims a little more than it has in flight, so that
most calls need not wait for the lake.
"""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from math import inf
from typing import NamedTuple

from eval_pipeline.lake import ledger
from eval_pipeline.lake.store import Store
from eval_pipeline.models import BudgetError
from eval_pipeline.times import today

_LOOK_AGAIN_SECONDS = 0.5
_ROUNDING = 1e-12


@dataclass
class _Account:
    """This process's part of one day."""

    day: date
    spent: float = 0
    assumed: float = 0  # the part of `spent` that no bill confirmed
    held: float = 0
    n_holds: int = 0
    claimed: float = 0
    written: tuple[float, float] = (0, 0)
    written_at: float = -inf
    free: float = inf  # the budget less the others' claims, when the ledger was last read
    others_busy: bool = False

    @property
    def used(self) -> float:
        return self.spent + self.held


class Hold(NamedTuple):
    account: _Account
    amount: float


class Budget:
    def __init__(self, store: Store, daily: float | None, own: float | None, command: str | None = None) -> None:
        """An `own` budget takes the place of the daily one, for all the processes that name the same `command`."""
        self._store, self._name = store, uuid.uuid4().hex
        self._amount = daily if own is None else own
        self._command = None if own is None else f"command-{command or self._name}"
        self._accounts: dict[date, _Account] = {}
        self.unforeseen: Counter[str] = Counter()  # see ledger.Entry
        self._n_waiting = 0
        self._turn, self._writing, self._settled = asyncio.Lock(), asyncio.Lock(), asyncio.Event()

    @property
    def is_limited(self) -> bool:
        return self._amount is not None

    def left(self) -> float:
        """What nobody has spent or claimed, which is infinite with no budget. It reads the lake."""
        if self._amount is None:
            return inf
        return max(self._free(ledger.read(self._store, self._command or today()).values()), 0)

    def learn(self) -> None:
        """Takes over what the day's other commands found out about their models' bills."""
        for entry in ledger.read(self._store, today()).values() if self.is_limited else ():
            self.unforeseen |= Counter(entry.unforeseen)

    async def reserve(self, least: float, most: float) -> Hold:
        """Holds `most` or, when no call in flight can free that much, what is left, if that is `least` or more."""
        account = self._account()
        if not self._n_waiting and self._room(account) >= most:
            return self._hold(account, most)
        self._n_waiting += 1
        try:
            return await self._reserve_in_turn(least, most)
        finally:
            self._n_waiting -= 1

    async def _reserve_in_turn(self, least: float, most: float) -> Hold:
        async with self._turn:
            need = most
            while (room := self._room(account := self._account())) + _ROUNDING < need:
                if account.free - account.used >= need or self._is_due(account):
                    await self._write(account, need, (self._n_waiting + 4) * most)
                    if self._room(account) + _ROUNDING >= need:
                        continue
                if account.others_busy or any(each.n_holds for each in self._accounts.values()):
                    need = most
                    await self._wait_for_a_call()
                elif need > least:
                    need = least
                else:
                    raise self._spent_error(account, least)
            return self._hold(account, min(most, max(room, need)))

    @staticmethod
    def _hold(account: _Account, amount: float) -> Hold:
        account.held += amount
        account.n_holds += 1
        return Hold(account, amount)

    def settle(self, hold: Hold, cost: float | None) -> None:
        """A call of unknown cost counts as all that was held for it."""
        account = hold.account
        account.spent += hold.amount if cost is None else cost
        account.assumed += hold.amount if cost is None else 0
        account.n_holds -= 1
        account.held = account.held - hold.amount if account.n_holds else 0
        self._settled.set()

    async def save(self) -> None:
        """Brings the ledger up to date, and gives back what is claimed and not needed."""
        for account in list(self._accounts.values()):
            idle = account.written == (account.spent, account.spent) and not account.held
            if not idle and (not account.held or self._is_old(account)):
                await self._write(account, 0, 0)

    def claim_for_batch(self, name: str, day: date, amount: float) -> bool:
        """Claims an amount that outlives this command, if it is there."""
        with self._editing(day, name) as (others, enter):
            if is_there := amount <= self._free(others) + _ROUNDING:
                enter(ledger.Entry(0, amount))
        return is_there

    def settle_batch(self, name: str, day: date, cost: float) -> None:
        """Another command's batch takes nothing from this one's own budget."""
        for budget in self._ledgers(day):
            with ledger.editing(self._store, budget) as entries:
                if budget == day or name in entries:
                    entries[name] = ledger.Entry(cost, cost)

    @contextmanager
    def _editing(self, day: date, name: str) -> Iterator[tuple[list[ledger.Entry], Callable[[ledger.Entry], None]]]:
        """The others' entries in this budget, and a way to set the named one. The day's ledger gets it in any case."""
        with ExitStack() as held:
            books = [held.enter_context(ledger.editing(self._store, each)) for each in self._ledgers(day)]

            def enter(entry: ledger.Entry) -> None:
                for entries in books:
                    entries[name] = entry

            yield [entry for other, entry in books[-1].items() if other != name], enter

    def _ledgers(self, day: date) -> list[date | str]:
        return [day, self._command] if self._command else [day]

    def _free(self, others: Iterable[ledger.Entry]) -> float:
        return inf if self._amount is None else self._amount - sum(entry.claimed for entry in others)

    def _account(self) -> _Account:
        day = today()
        return self._accounts.get(day) or self._accounts.setdefault(day, _Account(day))

    def _room(self, account: _Account) -> float:
        return account.claimed - account.used if self.is_limited else inf

    @staticmethod
    def _is_due(account: _Account) -> bool:
        return time.monotonic() - account.written_at >= _LOOK_AGAIN_SECONDS

    @staticmethod
    def _is_old(account: _Account) -> bool:
        return time.monotonic() - account.written_at >= ledger.RENEW_SECONDS

    async def _wait_for_a_call(self) -> None:
        self._settled.clear()
        with suppress(TimeoutError):  # another command's calls end unseen
            async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                await self._settled.wait()

    async def _write(self, account: _Account, need: float, spare: float) -> None:
        """Claims what is in use and some to spare, but nothing more unless that comes to `need`."""

        def write(spent: float, used: float, wanted: float) -> tuple[float, float, bool]:
            with self._editing(account.day, f"{self._name}-{account.day}") as (others, enter):
                free = self._free(others)
                claimed = max(min(wanted, free), used) if free - used + _ROUNDING >= need else used
                enter(ledger.Entry(spent, claimed, time.time(), dict(self.unforeseen)))
            return claimed, free, self.is_limited and any(entry.may_shrink for entry in others)

        async with self._writing:
            spent, used = account.spent, account.used
            wanted = used + account.held / 4 + spare if self.is_limited else used
            account.claimed = min(account.claimed, wanted)  # calls go on starting while the ledger is written
            account.claimed, account.free, account.others_busy = await asyncio.to_thread(write, spent, used, wanted)
            account.written, account.written_at = (spent, account.claimed), time.monotonic()

    def _spent_error(self, account: _Account, need: float) -> BudgetError:
        whose, left = "This command's" if self._command else "The daily", max(account.free - account.used, 0)
        budget = f"{whose} budget of ${self._amount:g}"
        message = f"{budget} has run out: ${left:.4f} is left, and this call could cost ${need:.4f}."
        if account.assumed:
            message += (
                f" Calls with no answer or no usage count as the most that they could cost: ${account.assumed:.4f}."
            )
        return BudgetError(message)
