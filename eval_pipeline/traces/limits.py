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
_SLICE = 96 * 2**10  # small enough to stay in the processor's cache


def text_problem(data: bytes | memoryview) -> str | None:
    """Why this JSON text must not be parsed, or None."""
    if not is_utf8(data):
        return "the record is not valid UTF-8"
    if may_be_deep(data):
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", data))
        if any(depth > MAX_DEPTH for depth in accumulate(steps)):
            return TOO_DEEP
    return None


def is_utf8(data: bytes | memoryview) -> bool:
    try:
        str(data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


def may_be_deep(data: bytes | memoryview) -> bool:
    """A rough count of open brackets, 64 bytes at a time, that does not know about strings.

    Closing brackets inside strings can hide depth from it. The parser's own recursion limit stops those records.
    """
    if len(data) <= MAX_DEPTH:
        return False
    text = np.frombuffer(data, np.uint8, len(data) // _BLOCK * _BLOCK)
    opened, closed = [], []
    for start in range(0, len(text), _SLICE):
        folded = text[start : start + _SLICE] | 0x20  # makes [ and ] into { and }
        opened.append(np.packbits(folded == ord("{")))
        closed.append(np.packbits(folded == ord("}")))
    ups, downs = (np.bitwise_count(np.concatenate(bits).view(np.uint64)) for bits in (opened, closed))
    depth = np.cumsum(ups.astype(np.int32) - downs, dtype=np.int32)
    climb = depth - np.minimum(np.minimum.accumulate(depth), 0)
    return int(climb.max()) > MAX_DEPTH - 2 * _BLOCK
