"""Writes a day of Strands spans: real conversations with the demo's agent, repeated under new ids and times."""

import json
import random
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from eval_pipeline.demo.agent import NEW_VERSION, OLD_VERSION
from eval_pipeline.demo.traffic import converse, start_tracing

MIDNIGHT = 1_796_083_200 * 10**9  # 2026-12-01
_CONVERSATIONS = 200
_VARYING = re.compile(rb'("(?:traceId|spanId|parentSpanId)":"[0-9a-f]{8}|imeUnixNano":"\d+|SESSION_ID)')


class Turn(NamedTuple):
    """One export request, cut at each part that differs between its copies."""

    n_spans: int
    end: int
    pieces: list[bytes]


class Copy(NamedTuple):
    number: int
    start: int
    turns: list[Turn]

    def text(self, turn: Turn) -> bytes:
        pieces = turn.pieces.copy()
        for at in range(1, len(pieces), 2):
            piece = pieces[at]
            if piece.startswith(b"ime"):
                pieces[at] = b'imeUnixNano":"%d' % (self.start + int(piece[14:]))
            elif piece == b"SESSION_ID":
                pieces[at] = b"s-%d" % self.number
            else:
                pieces[at] = piece[:-8] + b"%08x" % (self.number * 2654435761 % 2**32)
        return b"".join(pieces)


@cache  # tracing can be started only once
def _recorded() -> list[list[Turn]]:
    exporter, rng = start_tracing(), random.Random(1)
    versions = [(OLD_VERSION, NEW_VERSION)[number % 2] for number in range(_CONVERSATIONS)]
    return [list(map(_turn, converse(exporter, rng, each, "SESSION_ID", 0, max_turns=8))) for each in versions]


def _turn(request: dict[str, Any]) -> Turn:
    spans = [span for group in request["resourceSpans"] for span in group["scopeSpans"][0]["spans"]]
    return Turn(len(spans), int(spans[-1]["endTimeUnixNano"]), _VARYING.split(msgspec.json.encode(request)))


def conversations(n_spans: int) -> list[Copy]:
    """As many as it takes, at random times of the day."""
    rng, count = random.Random(1), 0
    copies: list[Copy] = []
    while count < n_spans:
        copies.append(Copy(len(copies), MIDNIGHT + rng.randrange(23 * 3600 * 10**9), rng.choice(_recorded())))
        count += sum(turn.n_spans for turn in copies[-1].turns)
    return copies


def in_arrival_order(copies: Iterable[Copy]) -> Iterator[bytes]:
    """A line for each turn, as a collector writes them."""
    turns = sorted(((copy, turn) for copy in copies for turn in copy.turns), key=lambda at: at[0].start + at[1].end)
    return (copy.text(turn) + b"\n" for copy, turn in turns)


def write(folder: Path, n_spans: int) -> dict[str, int]:
    """`arrival.jsonl` has the turns in time order, and `grouped.jsonl` a session a line."""
    copies = conversations(n_spans)
    with (folder / "arrival.jsonl").open("wb") as file:
        file.writelines(in_arrival_order(copies))
    with (folder / "grouped.jsonl").open("wb") as file:
        file.writelines(b'["s-%d",[%s]]\n' % (copy.number, b",".join(map(copy.text, copy.turns))) for copy in copies)
    count = sum(turn.n_spans for copy in copies for turn in copy.turns)
    return {"spans": count, "sessions": len(copies), "bytes": (folder / "arrival.jsonl").stat().st_size}


if __name__ == "__main__":
    print(json.dumps(write(Path(sys.argv[1]), int(sys.argv[2]))))
