"""The work that the tests of faults interrupt. The judge is a scripted stand-in.

The second of December has been evaluated. Then comes a file of the first: new sessions, a line that cannot be read,
a better copy of a stored span, and the first turn of a session that must therefore move to the earlier day.
"""

from support.engine import HONEST, PRICES, sessions
from support.spans import Trace, lines, turn

DAY = "2026-12-01"
BACKFILL = ("backfill", "--from", DAY, "--to", DAY)


def _files():
    first = Trace("2026-12-01T23:58:00", "moves")
    first.tool(first.agent("First"), "pay", error="declined")
    root, *rest = turn("Stays", tools=["pay"], session="stays", at="2026-12-02T09:00:00")
    stored = [*turn("Second", session="moves", at="2026-12-02T00:03:00"), root, *rest[:-1]]
    return lines([*stored, rest[-1] | {"endTimeUnixNano": "0"}]), lines(first.spans + sessions(6) + rest) + b"{oops"


_STORED, _LATE = _files()


def prepared(project, judge, **settings):
    evaluators = ["no_tool_errors", HONEST | {"level": "session"}]
    project.configure(judge=judge, evaluators=evaluators, prices=PRICES, **settings).write("2.jsonl", _STORED)
    project.run_days("2026-12-02")
    project.write("1.jsonl", _LATE)
    return project
