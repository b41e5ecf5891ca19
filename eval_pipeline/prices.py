"""What a model's tokens cost."""

from pydantic import NonNegativeFloat

from eval_pipeline.settings import Settings


class Price(Settings):
    """Dollars per million tokens. Cache reads and writes cost the same as other input unless given."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    def cost(self, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0) -> float:
        """The cost of one call, whose `input_tokens` include those read from and written to the cache."""
        return (
            max(input_tokens - cached - written, 0) * self.input
            + cached * (self.input if self.cached_input is None else self.cached_input)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + output_tokens * self.output
        ) / 1e6
