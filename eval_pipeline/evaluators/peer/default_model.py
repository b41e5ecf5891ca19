"""Keeps an evaluator of strands-agents-evals from the Bedrock model that Strands calls when it is given none."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from strands.models import bedrock
from strands_evals.evaluators import evaluator

_DEFAULTS = {bedrock.DEFAULT_BEDROCK_MODEL_ID, evaluator.DEFAULT_BEDROCK_MODEL_ID}
_CALLS = ("stream", "count_tokens")
_turn = threading.RLock()


@contextmanager
def no_default_model(named: Collection[object]) -> Iterator[None]:
    """Refuses calls to a default model whose id is not in `named`.

    The calls themselves are guarded, in every thread: an evaluator may hold others, or an Agent made long before.
    """
    refusals: list[Exception] = []

    def guarded(call: Callable[..., Any]) -> Callable[..., Any]:
        def guard(model: Any, *arguments: Any, **options: Any) -> Any:
            if (model_id := model.config.get("model_id")) in _DEFAULTS and model_id not in named:
                advice = "Give the evaluator a model, or name that one in its entry."
                refusals.append(RuntimeError(f"it would call Bedrock's default model, {model_id}. {advice}"))
                raise refusals[-1]
            return call(model, *arguments, **options)

        return guard

    with _turn:
        calls = {name: getattr(bedrock.BedrockModel, name) for name in _CALLS}
        try:
            for name, call in calls.items():
                setattr(bedrock.BedrockModel, name, guarded(call))
            yield
        finally:
            for name, call in calls.items():
                setattr(bedrock.BedrockModel, name, call)
    if refusals:  # the evaluator caught it, and would have made a score of it
        raise refusals[0]
