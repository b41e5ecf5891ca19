"""A stand-in for Langfuse's and CloudWatch's lists. It makes up each page as it is asked for, so a year costs nothing.

python -m benchmarks.source_server SPANS_A_DAY DELAY_SECONDS      # prints its address
"""

import json
import sys
import time
from datetime import datetime

from msgspec.structs import replace

from benchmarks.strands_traces import MIDNIGHT
from tests.support.scripted_server import Reply, ScriptedServer
from tests.support.spans import lines, read, turn
from tests.support.stored_shapes import iso, log_records, observation

_DAY_MS = 86_400_000
_TRACE = "f" * 32


class Lists(ScriptedServer):
    """Span number N starts N even steps after 1970. It is a copy of one of a turn's spans, of about 3 KB."""

    def __init__(self, spans_a_day: int, delay: float) -> None:
        super().__init__()
        self._step, self._delay = _DAY_MS // spans_a_day, delay
        spans = read(lines(turn(tools=["a", "b", "c"])))
        notes = b'{"notes":"%s",' % (b"Some words of a long conversation. " * 70)
        same = {"trace_id": _TRACE, "start_time": MIDNIGHT, "end_time": MIDNIGHT}
        spans = [replace(span, attributes=notes + span.attributes[1:], **same) for span in spans]
        self._observations = [json.dumps(observation(span)) for span in spans]
        self._messages = [json.dumps(json.dumps(log_records(span, False)[0])) for span in spans]

    def answer(self, request):
        time.sleep(self._delay)
        return Reply(200, (self._events(request.json) if request.data else self._list(request.query)).encode())

    def _events(self, query: dict) -> str:
        size = 2**20 // len(self._messages[0])
        numbers, after = self._page(query["startTime"], query["endTime"] + 1, query.get("nextToken"), size)
        events = (
            f'{{"eventId":"{n}","logStreamName":"spans","timestamp":{n * self._step},"message":'
            f"{self._copy(self._messages, n).replace(str(MIDNIGHT), str(n * self._step * 10**6))}}}"
            for n in numbers
        )
        return f'{{"events":[{",".join(events)}],"nextToken":{after}}}'

    def _list(self, query: dict) -> str:
        start, end = (int(datetime.fromisoformat(query[key]).timestamp()) for key in ("fromStartTime", "toStartTime"))
        numbers, after = self._page(start * 1000, end * 1000, query.get("cursor"), int(query["limit"]))
        stamp = iso(MIDNIGHT, 3)
        rows = (self._copy(self._observations, n).replace(stamp, iso(n * self._step * 10**6, 3)) for n in numbers)
        return f'{{"data":[{",".join(rows)}],"meta":{{"cursor":{after}}}}}'

    def _page(self, start_ms: int, end_ms: int, token: str | None, size: int) -> tuple[range, str]:
        numbers = range(int(token or -(-start_ms // self._step)), -(-end_ms // self._step))
        return numbers[:size], f'"{numbers[size]}"' if len(numbers) > size else "null"

    def _copy(self, texts: list[str], number: int) -> str:
        return texts[number % len(texts)].replace(_TRACE, f"{number // len(texts):032x}")


if __name__ == "__main__":
    server = Lists(int(sys.argv[1]), float(sys.argv[2]))
    print(server.url, flush=True)
    server.serve_forever()
