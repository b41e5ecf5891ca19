"""The limits on one record of a trace file, and checks that are quick enough to run on every byte."""

import re
from itertools import accumulate

import numpy as np

MAX_RECORD_BYTES = 64 * 2**20
MAX_DEPTH = 200
TOO_LARGE = "the record is over the limit of 64 MB; write smaller ones, such as one export request a line"
TOO_DEEP = f"the record is nested over the limit of {MAX_DEPTH} levels"

_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_BLOCK = 64


def text_problem(data: bytes | memoryview) -> str | None:
    """Why this JSON text must not be parsed, or None."""
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return "the record is not valid UTF-8"
    if may_be_deep(data):
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            return TOO_DEEP
    return None


def may_be_deep(data: bytes | memoryview) -> bool:
    """A rough count of open brackets, 64 bytes at a time, that does not know about strings.

    Closing brackets inside strings can hide depth from it. The parser's own recursion limit stops those records.
    """
    if len(data) <= MAX_DEPTH:
        return False
    folded = np.frombuffer(data, np.uint8, len(data) // _BLOCK * _BLOCK) | 0x20  # makes [ and ] into { and }
    opened, closed = (np.bitwise_count(np.packbits(folded == bracket).view(np.uint64)) for bracket in b"{}")
    depth = np.cumsum(opened.astype(np.int64) - closed)
    climb = depth - np.minimum(np.minimum.accumulate(depth), 0)
    return int(climb.max()) > MAX_DEPTH - 2 * _BLOCK
