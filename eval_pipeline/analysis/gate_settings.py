"""When a trial passes, and what a gate asks of a run."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from eval_pipeline.errors import suggest
from eval_pipeline.lake.summary import MIN_COVERAGE
from eval_pipeline.settings import SettingError, Settings, Text
from eval_pipeline.tabular import to_number

DEFAULT_LAYERS = {"tool_use": 0.95, "reasoning": 0.85, "output": 0.9, "domain": 0.9}


def _share(value: Any) -> float:
    if (share := to_number(value)) is None or not 0 <= share <= 1:
        raise ValueError("should be a share, such as 0.9 or 90%")
    return round(share, 12)


def _or_just(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, dict | Settings) else {key: _share(value)})


Share = Annotated[float, BeforeValidator(_share)]


class PassRule(Settings):
    """A suite's `passes`. With no keys, a trial passes when all its evaluators do."""

    required: list[Text] | None = None
    """Evaluators that must pass whatever the score. With no `threshold`, the others only report."""
    weights: dict[Text, Annotated[float, Field(ge=0)]] = {}
    """Each evaluator's weight in the trial's score, where that is not 1."""
    threshold: Share | None = None
    """The weighted mean of the evaluators' scores must reach this, and they need not each pass."""

    @model_validator(mode="after")
    def _decides_something(self) -> Self:
        if self.threshold is None and (self.weights or self.required == []):
            raise ValueError("needs a `threshold` for the weighted score")
        return self

    def check(self, evaluators: Collection[str]) -> None:
        """Refuses a name that is not among a suite's evaluators."""
        _known(self.required or (), evaluators, "evaluator", "required")
        _known(self.weights, evaluators, "evaluator", "weights")
        if self.weights and not any(self.weights.get(name, 1) for name in evaluators):
            raise SettingError("every weight is 0.", "weights")


class EvaluatorBar(Settings):
    pass_rate: Share | None = None
    """The share of trials that must pass it. A share alone, in place of the mapping, is this."""
    mean: Share | None = None
    """The least mean score."""

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.pass_rate is None and self.mean is None:
            raise ValueError("needs a `pass_rate` or a `mean`")
        return self


class PassHatK(Settings):
    at_least: Share
    """The least pass^k. A share alone, in place of the mapping, is this."""
    k: Annotated[int, Field(ge=1)] | None = None
    """How many trials must all pass, in place of the run's number of trials."""


class Layers(Settings):
    """The share of trials that must pass all of a layer's evaluators."""

    tool_use: Share | None = None
    """With `layers: default`, 95%."""
    reasoning: Share | None = None
    """With `layers: default`, 85%."""
    output: Share | None = None
    """With `layers: default`, 90%."""
    domain: Share | None = None
    """With `layers: default`, 90%."""


class GateSettings(Settings):
    """A suite's `gate`. One that sets no bar holds each layer that has evaluators to its default."""

    pass_rate: Share | None = None
    """The share of trials that must pass, as 0.9 or 90%. Each case counts equally."""
    layers: Literal["default"] | Layers | None = None
    """A bar for each layer, or `default` for the usual ones of the layers that apply."""
    evaluators: dict[Text, Annotated[EvaluatorBar, _or_just("pass_rate")]] = {}
    """A bar for each of these evaluators."""
    categories: dict[Text, Share] = {}
    """For each of these categories of cases, the share of trials that must pass."""
    pass_hat_k: Annotated[PassHatK, _or_just("at_least")] | None = None
    """A bar for the chance that all of k trials pass."""
    min_coverage: Share = MIN_COVERAGE
    """The share of planned trials that must be scored, for the run and for each rule."""
    confident: bool = False
    """Whether a bar must be cleared by the whole 95% interval. Even a perfect run then needs 35 cases for 90%."""
    baseline: Text | None = None
    """A run from which there must be no significant drop."""
    max_drop: Share | None = None
    """With a baseline, a drop of this size must be ruled out too."""

    @property
    def default_layers(self) -> bool:
        bars = (self.pass_rate, self.layers, self.evaluators or None, self.categories or None, self.pass_hat_k)
        return self.layers == "default" or all(bar is None for bar in bars)

    def check(self, evaluators: Collection[str], trials: int) -> None:
        """Refuses, before any trial runs, a gate that a suite could never pass."""
        _known(self.evaluators, evaluators, "evaluator", "evaluators")
        if self.pass_hat_k and (k := self.pass_hat_k.k or 1) > trials:
            raise SettingError(f"pass^{k} needs at least {k} trials of each case, not {trials}.", "pass_hat_k")


def _known(names: Collection[str], known: Collection[str], noun: str, key: str) -> None:
    for name in names:
        if name not in known:
            raise SettingError(f"the suite has no {noun} '{name}'. {suggest(name, known)}", key, name)
