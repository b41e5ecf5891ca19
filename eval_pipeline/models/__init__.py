"""Calls to models: what is asked and answered, in terms that no provider's wire format shows through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from eval_pipeline.errors import IncompleteError, InputError
from eval_pipeline.images import Picture as Picture
from eval_pipeline.retry import TransientError

if TYPE_CHECKING:
    from eval_pipeline.models.schema import Schema


Block = str | Picture


class Message(NamedTuple):
    role: Literal["user", "assistant"]
    content: str | Sequence[Block]

    @property
    def blocks(self) -> Sequence[Block]:
        return (self.content,) if isinstance(self.content, str) else self.content


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    schema: "Schema | None" = None
    marks: Sequence[int] = ()  # the last message's blocks, counted from 1, that end a prefix to read or cache
    group: str | None = None  # shared by requests that share a prefix


class Usage(NamedTuple):
    """None means that the provider did not say, or that the price is not known."""

    input_tokens: int | None = None  # those read from and written to the cache included
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


def total(usages: Sequence[Usage]) -> Usage:
    """The sums, each None unless all its parts are known: a part of the bill is not the bill."""
    if len(usages) == 1:
        return usages[0]
    return Usage(*(None if None in amounts else sum(amounts) for amounts in zip(*usages, strict=True)))


Ending = Literal["done", "cut_off", "refused", "overflow", "out_of_budget"]


class Reply(NamedTuple):
    text: str
    ending: Ending
    usage: Usage


BEYOND_LIMIT = "It is beyond the limit of sessions that was given."


@dataclass(frozen=True)
class Spending:
    """What one command may spend, besides what the configuration says."""

    budget_usd: float | None = None  # in place of the daily budget
    limit: int | None = None  # of the sessions that judges are paid for
    backfill: bool = False  # only a backfill waits for a batch
    command: str | None = None  # processes that give the same name share `budget_usd`
    n_workers: int = 1  # that judge at once, and so divide the rate limits

    def __post_init__(self) -> None:
        if self.budget_usd is not None and not 0 <= self.budget_usd < float("inf"):
            raise InputError(f"The budget must be a number of dollars, 0 or more, not {self.budget_usd}.")
        if self.limit is not None and self.limit < 0:
            raise InputError(f"The limit must be 0 or more, not {self.limit}.")


class ModelError(IncompleteError):
    """This call failed, and sending it again now would not help."""


class BudgetError(ModelError):
    """This call was not made, or not finished, as the budget does not cover it."""


class ContextOverflowError(ModelError):
    """The request is too large. `share` is the part of it that would fit, if the server says."""

    def __init__(self, message: str, share: float | None = None) -> None:
        super().__init__(message)
        self.share = share


class ModelSetupError(InputError):
    """No call can succeed: the key, the address or the model's name is wrong. It stops the run."""


class ForbiddenError(ModelSetupError):
    """It may be the key, or a firewall's dislike of one transcript."""


class ThrottledError(TransientError):
    """The server has too much to do, and did not take the call."""


class UnansweredError(TransientError):
    """The call was sent and no reply could be read, so it may have been billed."""


class DeadlineError(UnansweredError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"The model did not answer within {seconds:g} s.")


class UnreadableReplyError(Exception):
    """The model answered, but not with what was asked for."""
