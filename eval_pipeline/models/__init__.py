"""Calls to models: what is asked and answered, in terms that no provider's wire format shows through."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Request(NamedTuple):
    system: str
    prompt: str
    schema: Mapping[str, Any]  # of the JSON reply


class Reply(NamedTuple):
    text: str
    cut_off: bool
    input_tokens: int | None  # the cached ones included
    cached_input_tokens: int | None
    output_tokens: int | None


class ModelError(Exception):
    """This call failed, and sending it again would not help."""


class TransientModelError(ModelError):
    """This call failed, and may succeed later."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ModelSetupError(ModelError):
    """No call can succeed: the key, the address or the model's name is wrong."""
