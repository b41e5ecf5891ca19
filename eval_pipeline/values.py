"""Whatever a user's code hands over, as JSON or as text."""

import json
from pathlib import PurePath
from typing import Any

import msgspec


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist"):  # pydantic's and numpy's
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, str):
        return "".join(value)  # a subclass, which the encoder does not take
    return str(value) if isinstance(value, PurePath) else repr(value)


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # half a surrogate pair
        return json.dumps(value, default=_plain, ensure_ascii=False).encode(errors="replace")


def storable(text: str) -> str:
    """Parquet refuses half a surrogate pair."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def snapshot(value: Any) -> Any:
    """A plain copy, which later changes do not reach."""
    return msgspec.json.decode(to_json(value))


def to_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return to_json(value).decode()


def listed(given: Any) -> Any:
    """One thing, where a list may be given, is a list of one."""
    return given if isinstance(given, list | tuple) else [given]
