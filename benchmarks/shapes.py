"""Files to stored scores for days of very different shapes, each at a tenth of its size and at its whole size.

python -m benchmarks.shapes [--scale 1.0] [SHAPE...]

The largest input takes 7.5 GB in the temporary folder.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measure import at_most, run, table

_SPANS_A_TURN = 8  # a little more than there are
_ONE_SPAN = (
    b'{"traceId":"%032x","spanId":"%016x","name":"invoke_agent help",'
    b'"startTimeUnixNano":"%d","endTimeUnixNano":"%d","attributes":['
    b'{"key":"gen_ai.operation.name","value":{"stringValue":"invoke_agent"}},'
    b'{"key":"session.id","value":{"stringValue":"visit-%d"}},'
    b'{"key":"gen_ai.input.messages","value":{"stringValue":"Is order %d on its way?"}},'
    b'{"key":"gen_ai.output.messages","value":{"stringValue":"We have sent it."}}]}'
)


def _day(folder: Path, n_spans: int) -> None:
    from benchmarks.strands_traces import conversations, in_arrival_order

    with (folder / "day.jsonl").open("wb") as file:
        file.writelines(in_arrival_order(conversations(n_spans)))


def _tiny(folder: Path, n_sessions: int) -> None:
    from benchmarks.strands_traces import MIDNIGHT

    starts = enumerate(range(MIDNIGHT, MIDNIGHT + 86_000 * 10**9, 86_000 * 10**9 // n_sessions + 1), 1)
    spans = (_ONE_SPAN % (n * 0x9E3779B97F4A7C15F39CC061 % 2**128, n, at, at + 10**9, n, n) for n, at in starts)
    with (folder / "day.jsonl").open("wb") as file:
        while batch := b",".join(islice(spans, 100)):
            file.write(b'{"resourceSpans":[{"scopeSpans":[{"spans":[%s]}]}]}\n' % batch)


def _long(folder: Path, n_turns: int) -> None:
    from benchmarks.strands_traces import conversations, in_arrival_order

    lines = islice(in_arrival_order(conversations(n_turns * _SPANS_A_TURN)), n_turns)
    with (folder / "day.jsonl").open("wb") as file:
        file.writelines(re.sub(rb'"s-\d+"', b'"long"', line) for line in lines)


def _files(folder: Path, n_files: int) -> None:
    from benchmarks.strands_traces import conversations, in_arrival_order

    for number, line in enumerate(islice(in_arrival_order(conversations(n_files * _SPANS_A_TURN)), n_files)):
        (folder / f"{number}.json").write_bytes(line)


class Shape(NamedTuple):
    label: str
    size: int
    write: Callable[[Path, int], None]


SHAPES = {
    "day": Shape("{:,} spans in one day", 2_000_000, _day),
    "tiny": Shape("{:,} sessions of one span", 1_000_000, _tiny),
    "long": Shape("One session of {:,} turns", 5_000, _long),
    "files": Shape("{:,} files of one turn", 20_000, _files),
}


def _measured(name: str, size: int) -> dict[str, Any]:
    print(SHAPES[name].label.format(size), file=sys.stderr)
    with tempfile.TemporaryDirectory() as traces, tempfile.TemporaryDirectory() as lake:
        run("benchmarks.shapes", name, "--write", size, traces)  # apart, since a child inherits the peak of memory
        return run("benchmarks.scoring_ours", traces, lake)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    parser.add_argument("--scale", type=float, default=1.0, help="What to multiply the sizes by.")
    parser.add_argument("--write", nargs=2, metavar=("SIZE", "FOLDER"), help="Only write one shape's input.")
    options = parser.parse_args()
    if options.write:
        SHAPES[options.shapes[0]].write(Path(options.write[1]), int(options.write[0]))
        print("{}")
        return
    rows = []
    for name in options.shapes or SHAPES:
        size = round(SHAPES[name].size * options.scale)
        tenth, whole = _measured(name, size // 10), _measured(name, size)
        growth, megabytes = whole["cpu"] / tenth["cpu"], whole["megabytes"]
        times = f"{whole['cpu']:.1f} s", f"{growth:.1f}", at_most(growth, 11)
        rows.append(
            (SHAPES[name].label.format(size), *times, f"{megabytes:,.0f} MB", at_most(megabytes, 1000, "{:,} MB"))
        )
    table(("Input", "CPU", "Times a tenth of it", "Goal", "Peak memory", "Goal"), rows)


if __name__ == "__main__":
    main()
