"""Sends requests to one model, within its limits and the budget, with bounded retries."""

import asyncio
import logging
from collections.abc import Mapping
from pathlib import Path

from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.models import (
    DeadlineError,
    ForbiddenError,
    Message,
    ModelError,
    ModelSetupError,
    Reply,
    Request,
    ThrottledError,
    UnansweredError,
    Usage,
    tokens,
)
from eval_pipeline.models.budget import Budget, Hold
from eval_pipeline.models.failures import AwayError
from eval_pipeline.models.limits import Gate, Pace
from eval_pipeline.models.settings import ModelSettings
from eval_pipeline.models.wire import Wire
from eval_pipeline.prices import Price
from eval_pipeline.retry import OUTAGE_SECONDS, TransientError, outage_waits, retrying_async
from eval_pipeline.settings import SettingError

log = logging.getLogger(__name__)

# The server is taken to be down after this many failed calls, or rounds of throttling or silence, in a row.
_FAILURES_UNTIL_DOWN, _SETBACKS_UNTIL_DOWN = 100, 10
# Tells trouble with a server from trouble with some transcripts, which may be all that an earlier run left to do.
_PROBE = Request("", [Message("user", "Reply with the word OK.")])
_SHORTEST_REPLY_TOKENS, _MOST_TOKENS = 128, 10**9
BATCH_SHARE = 0.5  # of the price, at all three providers


def wire_for(settings: ModelSettings, folder: Path) -> Wire:
    """Each is imported only when it is used: boto3 and Strands take a second."""
    match settings.provider:
        case "openai":
            from eval_pipeline.models.openai_chat import OpenAIChat

            return OpenAIChat(settings)
        case "anthropic":
            from eval_pipeline.models.anthropic_messages import AnthropicMessages

            return AnthropicMessages(settings)
        case "bedrock":
            from eval_pipeline.models.bedrock_converse import BedrockConverse

            return BedrockConverse(settings)
        case "agentcore":
            from eval_pipeline.models.agentcore import AgentCore

            return AgentCore(settings)
    from eval_pipeline.models.strands_model import StrandsModel

    return StrandsModel(settings, folder)


class Client:
    def __init__(self, wire: Wire, prices: Mapping[str, Price], budget: Budget, server: str = "") -> None:
        self.wire, self.settings, self.name = wire, wire.settings, wire.name
        self.server = server
        self.identity = fingerprint(wire.name, server, wire.settings.parameters)  # of what decides the answers
        self.price = next((prices[name] for name in wire.price_names if name in prices), None)
        if budget.is_limited and self.price is None:
            raise SettingError(
                f"a budget needs the price of {self.name}. Add it, in dollars per million tokens: "
                f'`prices: {{"{wire.price_names[-1]}": {{input: 3, output: 15}}}}`.',
                "model",
            )
        # Under a budget the first call goes alone, in case the provider counts more tokens than expected.
        self.gate = Gate(self.settings.concurrency, first_alone=budget.is_limited)
        self._budget = budget
        self._calls, self._tokens = (
            Pace(rate) if rate else None
            for rate in (self.settings.requests_per_minute, self.settings.tokens_per_minute)
        )
        self._stopped: ModelError | ModelSetupError | None = None
        self._was_down: ModelError | None = None  # in the last spell of work
        self._answered = self._answered_lately = self._given_up = False
        self._failures = self._n_answers = 0
        self._warned_at = 0  # the count of answers at the last warning of an outage
        self._probe: asyncio.Task[Exception | None] | None = None
        self._replies = f"{self.name} reply"  # the ledger's name for its longest reply

    async def send(self, request: Request) -> Reply:
        """The reply with its cost. It raises ModelError when this call fails, and ModelSetupError when all will."""
        if down := self._was_down:
            if self.wire.chats and isinstance(await self._probed(), TransientError):
                self._given_up = True
                self._stop(down)
            self._was_down = None
        try:
            try:
                return await retrying_async(lambda: self._attempt(request))
            except AwayError as error:
                return await self._outlast(request, error)
        except TransientError as error:
            self._failures += 1
            if self._failures >= _FAILURES_UNTIL_DOWN:
                self._stop(ModelError(f"Not sent, as the last {self._failures} calls failed. {error}"))
            raise ModelError(str(error)) from None
        except ModelSetupError as error:
            in_doubt = self.wire.chats and not self._stopped and (self._answered or isinstance(error, ForbiddenError))
            if in_doubt and not isinstance(await self._probed(), ModelSetupError):
                raise ModelError(str(error)) from None
            self._stop(ModelSetupError(f"{self.name}: {error}"))
            raise self._why_stopped() from None

    async def rest(self) -> None:
        """Between two spells of work, such as days. A few calls that hung in one do not stop the next."""
        if self._probe:
            self._probe.cancel()
        if not (self._given_up or isinstance(self._stopped, ModelSetupError)) and (
            self._stopped or self._answered_lately
        ):
            self._was_down, self._stopped, self._failures, self._answered_lately = self._stopped, None, 0, False
            self.gate = Gate(self.settings.concurrency, first_alone=self._budget.is_limited and not self._answered)
        await self.wire.close()

    def billed(self, usage: Usage, in_batch: bool = False) -> Usage:
        """A reply's usage with its cost. Zeros are how some gateways say that they do not know."""
        unknown = usage.input_tokens == usage.output_tokens == 0 and self.wire.chats
        absurd = any(not 0 <= count <= _MOST_TOKENS for count in usage[:4] if count)
        return Usage() if unknown or absurd else self.priced(usage, in_batch)

    def priced(self, usage: Usage, in_batch: bool = False) -> Usage:
        sent, read, written, output, _ = usage
        if self.price is None or sent is None or output is None:
            return usage
        cost = self.price.cost(sent, output, read or 0, written or 0)
        return Usage(sent, read, written, output, cost * BATCH_SHARE if in_batch else cost)

    def most_cost(self, input_tokens: int, output_tokens: int) -> float:
        if self.price is None:
            return 0
        may_write = self.wire.marks_cache or not self.wire.caps_output
        return self.price.most(input_tokens + self._budget.unforeseen[self.name], output_tokens, may_write)

    async def _outlast(self, request: Request, last: TransientError) -> Reply:
        """Waits for a server that has answered before. One that answers others meanwhile dislikes only this call."""
        if not self._answered:
            raise last
        if self._warned_at != self._n_answers:
            self._warned_at = self._n_answers
            log.warning("%s is not answering. Trying again for %g s.", self.name, OUTAGE_SECONDS)
        before = self._n_answers
        for wait in outage_waits():
            await asyncio.sleep(wait)
            is_back = self._n_answers > before
            try:
                return await retrying_async(lambda: self._attempt(request)) if is_back else await self._attempt(request)
            except TransientError as error:  # a server that is starting fails in many ways
                if is_back:
                    raise
                last = error
        if self._n_answers == before:
            self._stop(ModelError(f"Not sent, as the server has stayed away. {last}"))
        raise last

    async def _probed(self) -> Exception | None:
        """Why a harmless call fails now, if it does. Those who ask at once share one call."""

        async def probe() -> Exception | None:
            try:
                await retrying_async(lambda: self._paced(_PROBE), attempts=2)
            except (TransientError, ModelError, ModelSetupError) as error:
                return error
            return None

        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(probe())
        return await asyncio.shield(self._probe)

    async def _attempt(self, request: Request) -> Reply:
        gate = self.gate
        ticket = await gate.enter()
        try:
            reply = await self._paced(request)
        except (ThrottledError, DeadlineError) as error:
            self._slow_down(error, ticket)
            raise
        else:
            self._answered = self._answered_lately = True
            self._failures, self._n_answers = 0, self._n_answers + 1
            gate.widen()
            return reply
        finally:
            gate.leave()

    def _slow_down(self, error: TransientError, ticket: int) -> None:
        self.gate.narrow(ticket)
        if self.gate.setbacks >= _SETBACKS_UNTIL_DOWN:
            self._stop(ModelError(f"Not sent, as the server has stopped taking calls. {error}"))
        elif isinstance(error, ThrottledError) and (error.retry_after is not None or self.gate.setbacks > 1):
            # The other calls wait too, or they would use up their attempts on a quota that has not come back.
            self.gate.pause(error.wait(self.gate.setbacks))

    async def _paced(self, request: Request) -> Reply:
        if self._stopped:
            raise self._why_stopped()
        hold, max_tokens, most_input = await self._reserve(request)
        cost: float | None = 0
        try:
            expected = tokens.likely_input(request) if self._tokens else 0
            if self._calls:
                await self._calls.take(1)
            if self._tokens:
                await self._tokens.take(expected)
            if self._stopped:
                raise self._why_stopped()
            cost = None
            text, ending, usage = await self.wire.send(request, max_tokens)
            usage = self.billed(usage)
            cost = usage.cost_usd
        except (TransientError, ModelError, ModelSetupError) as error:
            cost = None if isinstance(error, UnansweredError) else 0
            raise
        finally:
            if hold:
                self._budget.settle(hold, cost)
        if usage.input_tokens is not None and usage.output_tokens is not None:
            if hold:
                known = self._budget.unforeseen
                known[self.name] = max(known[self.name], usage.input_tokens - most_input)
                known[self._replies] = max(known[self._replies], usage.output_tokens)
            if self._tokens:
                self._tokens.correct(usage.input_tokens + usage.output_tokens - expected)
        if ending == "cut_off" and max_tokens < self.wire.max_tokens:
            ending = "out_of_budget"
        return Reply(text, ending, usage)

    async def _reserve(self, request: Request) -> tuple[Hold | None, int, int]:
        """The hold, and the counts of output and input tokens that it covers."""
        max_tokens = self.wire.max_tokens
        if self.price is None:
            return None, max_tokens, 0
        most_input = tokens.most_input(request)
        longest = max(self._budget.unforeseen[self._replies], _SHORTEST_REPLY_TOKENS)
        most = self.most_cost(most_input, max(max_tokens, longest))
        # The last of a budget buys calls with a lower limit on their replies.
        least = self.most_cost(most_input, longest) if self.wire.caps_output else most
        hold = await self._budget.reserve(least, most)
        if hold.amount < most:
            max_tokens = min(max_tokens, longest + int((hold.amount - least) * 1e6 / self.price.output))
        return hold, max_tokens, most_input

    def _stop(self, why: ModelError | ModelSetupError) -> None:
        self._stopped = self._stopped or why
        self.gate.resume()

    def _why_stopped(self) -> Exception:
        assert self._stopped
        return type(self._stopped)(str(self._stopped))
