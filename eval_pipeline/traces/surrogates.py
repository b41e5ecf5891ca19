"""Half of an emoji, which JavaScript leaves when it shortens a string. JSON allows it; UTF-8 does not."""

import re

_ESCAPE = re.compile(rb"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)", re.IGNORECASE | re.DOTALL)


def mend_surrogates(text: bytes) -> bytes | None:
    """The JSON text with each lone surrogate as the replacement character, or None if it has none."""
    mended = _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)
    return None if mended == text else mended
