"""Buys a readable reply, records every attempt that was paid for, and never buys one key twice."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from operator import attrgetter
from typing import NamedTuple

from eval_pipeline.lake.journal import Journal, Paid
from eval_pipeline.models import (
    BudgetError,
    ContextOverflowError,
    ModelError,
    Reply,
    Request,
    UnreadableReplyError,
    Usage,
    total,
)
from eval_pipeline.models.clients import Client

_READ_ATTEMPTS = 2
_PROBLEMS = {
    "cut_off": "The model's reply was cut off at the token limit. Raise `max_tokens`.",
    "refused": "The model refused to answer.",
    "overflow": "The model's context filled up before it had answered.",
    "out_of_budget": "The budget has run out: what was left did not pay for the whole reply.",
}
# From a reply's text to the answer that is stored, and a note. It raises UnreadableReplyError.
Reader = Callable[[str], tuple[str, str | None]]


class Order(NamedTuple):
    """What is bought, and for whom."""

    key: str
    session_id: str | None
    run: str | None
    asker: str
    shortened_to: int | None = None


class Bought(NamedTuple):
    paid: Paid | None  # None if no attempt could be read
    usage: Usage  # of all attempts


_NOTHING = Bought(None, Usage())
_usage = attrgetter(*Usage._fields)


def receipt(order: Order, model: str, reply: Reply, read: Reader) -> Paid:
    answer, note = None, _PROBLEMS.get(reply.ending)
    if note is None:
        try:
            answer, note = read(_without_thoughts(reply.text))
        except UnreadableReplyError as unreadable:
            note = str(unreadable)
    key, session_id, run, asker, shortened_to = order
    return Paid(key, datetime.now(UTC), session_id, run, asker, model, answer, note, *reply.usage, shortened_to)


def _without_thoughts(text: str) -> str:
    """Servers of open models may leave a model's reasoning in its reply."""
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


class Purchases:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._under_way: dict[str, asyncio.Future[ModelError | None]] = {}

    def find(self, key: str) -> Bought:
        attempts = self.journal.find(key)
        if not attempts:
            return _NOTHING
        answered = [each for each in attempts if each.answer is not None]
        return Bought(answered[0] if answered else None, total([Usage._make(_usage(each)) for each in attempts]))

    async def once(self, key: str, buy: Callable[[], Awaitable[None]]) -> bool:
        """Calls `buy` unless the key has an answer, and says whether it did. Callers of one key share one outcome."""
        while other := self._under_way.get(key):
            if failure := await asyncio.shield(other):
                raise type(failure)(str(failure))
        if self.find(key).paid:
            return False
        outcome = self._under_way[key] = asyncio.get_running_loop().create_future()
        try:
            await buy()
        except ModelError as error:
            outcome.set_result(error)
            raise
        finally:
            del self._under_way[key]
            if not outcome.done():
                outcome.set_result(None)
        return True

    async def buy(self, client: Client, order: Order, request: Request, read: Reader) -> None:
        """Puts an answer in the journal, or raises ModelError."""
        for _ in range(_READ_ATTEMPTS):
            reply = await client.send(request)
            self.journal.add(paid := receipt(order, client.name, reply, read))
            if paid.answer is not None:
                return
            if reply.ending not in ("done", "cut_off"):
                break
        kinds: dict[str, type[ModelError]] = {"overflow": ContextOverflowError, "out_of_budget": BudgetError}
        raise kinds.get(reply.ending, ModelError)(paid.note or "")
