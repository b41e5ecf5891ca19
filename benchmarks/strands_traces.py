"""Writes a day of Strands spans: real conversations with the demo's agent, repeated under new ids and times."""

import json
import random
import re
import sys
from pathlib import Path

import msgspec

from eval_pipeline.demo.agent import NEW_VERSION, OLD_VERSION
from eval_pipeline.demo.traffic import converse, start_tracing

MIDNIGHT = 1_796_083_200 * 10**9  # 2026-12-01
_CONVERSATIONS = 200
_VARYING = re.compile(rb'("(?:traceId|spanId|parentSpanId)":"[0-9a-f]{8}|imeUnixNano":"\d+|SESSION_ID)')


def write(folder: Path, n_spans: int) -> dict[str, int]:
    """`arrival.jsonl` has the turns in time order, as a collector writes them; `grouped.jsonl` a session a line."""
    exporter, rng = start_tracing(), random.Random(1)
    recorded = []
    for number in range(_CONVERSATIONS):
        turns = converse(exporter, rng, (OLD_VERSION, NEW_VERSION)[number % 2], "SESSION_ID", 0, max_turns=8)
        recorded.append([(_spans(turn), _VARYING.split(msgspec.json.encode(turn))) for turn in turns])

    sessions, count = [], 0
    while count < n_spans:
        sessions.append((rng.choice(recorded), MIDNIGHT + rng.randrange(23 * 3600 * 10**9)))
        count += sum(len(spans) for spans, _ in sessions[-1][0])
    turns = [
        (start + int(spans[-1]["endTimeUnixNano"]), number, start, pieces)
        for number, (session, start) in enumerate(sessions)
        for spans, pieces in session
    ]
    with (folder / "arrival.jsonl").open("wb") as file:
        file.writelines(_copy(*turn[1:]) + b"\n" for turn in sorted(turns))
    with (folder / "grouped.jsonl").open("wb") as file:
        for number, (session, start) in enumerate(sessions):
            file.write(b'["s-%d",[%s]]\n' % (number, b",".join(_copy(number, start, pieces) for _, pieces in session)))
    return {"spans": count, "sessions": len(sessions), "bytes": (folder / "arrival.jsonl").stat().st_size}


def _spans(request: dict) -> list[dict]:
    return [span for group in request["resourceSpans"] for span in group["scopeSpans"][0]["spans"]]


def _copy(number: int, start: int, pieces: list[bytes]) -> bytes:
    pieces = pieces.copy()
    for at in range(1, len(pieces), 2):
        piece = pieces[at]
        if piece.startswith(b"ime"):
            pieces[at] = b'imeUnixNano":"%d' % (start + int(piece[14:]))
        elif piece == b"SESSION_ID":
            pieces[at] = b"s-%d" % number
        else:
            pieces[at] = piece[:-8] + b"%08x" % (number * 2654435761 % 2**32)
    return b"".join(pieces)


if __name__ == "__main__":
    print(json.dumps(write(Path(sys.argv[1]), int(sys.argv[2]))))
