"""What a model's tokens cost."""

from pydantic import NonNegativeFloat

from eval_pipeline.settings import Settings

_WRITE_SURCHARGE = 1.25  # at Anthropic, Bedrock and OpenAI alike, for the shortest lifetime


class Price(Settings):
    """Dollars per million tokens. A cost that the trace states wins."""

    input: NonNegativeFloat
    """Of the prompt."""
    output: NonNegativeFloat
    """Of the reply."""
    cached_input: NonNegativeFloat | None = None
    """Of input read from the provider's cache. If left out, as `input`."""
    cache_write: NonNegativeFloat | None = None
    """Of input written to that cache. If left out, 1.25 times `input`."""

    def cost(self, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> float:
        """The cost of one call, whose `input_tokens` include those read from and written to the cache."""
        return (
            max(input_tokens - cached - written, 0) * self.input
            + cached * (self.input if self.cached_input is None else self.cached_input)
            + written * self._write
            + output_tokens * self.output
        ) / 1e6

    def most(self, input_tokens: int, output_tokens: int, may_write: bool) -> float:
        """The most that one call can cost, whatever the cache does."""
        dearest = max(self.input, self.cached_input or 0, self._write if may_write else 0)
        return (input_tokens * dearest + output_tokens * self.output) / 1e6

    @property
    def _write(self) -> float:
        return self.input * _WRITE_SURCHARGE if self.cache_write is None else self.cache_write
