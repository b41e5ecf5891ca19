"""The `redact` key."""

import re
from string import printable
from typing import Annotated, Any

from pydantic import AfterValidator, model_validator

from eval_pipeline.errors import suggest
from eval_pipeline.settings import Settings, Text

_PERSONAL = ("email", "phone", "card")
_SWITCH = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)

# Masking cannot be undone, and a pattern that finds any of these is a slip that would wipe out the stored text.
_ORDINARY = [
    *printable,
    "Thanks, I can help you with that. Your order is on its way, and should arrive in a few days. Anything else?",
    '{"text": "it is", "ok": true}',
]


def _pattern(text: str) -> str:
    try:
        matches_nothing = re.fullmatch(text, "")
    except re.error as error:
        raise ValueError(f"should hold regular expressions: {error}") from None
    if matches_nothing:
        raise ValueError("should not hold a pattern that matches empty text")
    if "\b" in text:
        raise ValueError(r"should be in single quotes: between double quotes, \b is a backspace")
    if found := next((match[0] for each in _ORDINARY for match in re.finditer(text, each) if match[0]), None):
        raise ValueError(f"holds a pattern that would mask ordinary text for good, such as {found[:20]!r}: narrow it")
    return text


class RedactSettings(Settings):
    """`true` takes these defaults, and a list such as `[email, card]` only those kinds and credentials."""

    email: bool = True
    """Mask e-mail addresses."""
    phone: bool = True
    """Mask phone numbers."""
    card: bool = True
    """Mask numbers with a payment card's prefix, length and check digit."""
    credentials: bool = True
    """Mask keys, tokens, passwords and cookies."""
    patterns: tuple[Annotated[Text, AfterValidator(_pattern)], ...] = ()
    """Regular expressions whose matches are masked too. Write them in single quotes."""
    keep: tuple[Text, ...] = ()
    """Exact texts to leave, such as your own support address."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        """`true`, `false`, or a list of the kinds to mask. Credentials are masked in each case."""
        if str(value).lower() in _SWITCH:
            return dict.fromkeys(_PERSONAL, _SWITCH[str(value).lower()])
        if isinstance(value, str | list | tuple):
            kinds = [str(kind).lower().removesuffix("s") for kind in ([value] if isinstance(value, str) else value)]
            if wrong := [kind for kind in kinds if kind not in (*_PERSONAL, "credential")]:
                raise ValueError(
                    f"has no such kind (patterns go under `patterns`). {suggest(wrong[0], _PERSONAL)[:-1]}"
                )
            return {kind: kind in kinds for kind in _PERSONAL}
        if isinstance(value, dict):
            lone = {key: [value[key]] for key in ("patterns", "keep") if isinstance(value.get(key), str)}
            return value | lone
        return value


CREDENTIALS_ONLY = RedactSettings.model_construct(email=False, phone=False, card=False)
