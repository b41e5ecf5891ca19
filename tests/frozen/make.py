"""Writes `format-N.tar.xz`: a small project whose lake has rows in every table, with the answers that it gave.

Run it as `python tests/frozen/make.py` when the format's number is raised. The archive of a released format is never
made again. The agents are real Strands agents on a scripted model, and the judge is a scripted stand-in.
"""

import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1])]

from benchmarks.measure import OFFLINE  # noqa: E402
from eval_pipeline.lake.catalogue import TABLES, VIEWS  # noqa: E402
from eval_pipeline.lake.tables import FORMAT_VERSION  # noqa: E402
from support.bucket import holding  # noqa: E402
from support.engine import HONEST, PRICES  # noqa: E402
from support.project import Project  # noqa: E402
from support.shop import LEAK  # noqa: E402
from support.spans import Trace, request, turn  # noqa: E402
from support.stand_in_judge import StandInJudge, completion, verdict  # noqa: E402

# A source that is not a file, so that the lake holds no path.
SHOP = '''
import json
from pathlib import Path

from strands import Agent, tool

from eval_pipeline import simulated_tool
from support.suites import agent


def spans(window):
    yield from json.loads(Path(__file__).with_name("spans.json").read_text()).get(str(window.start.date()), [])


@tool
@simulated_tool()
def lookup(word: str) -> str:
    """Looks a word up."""


def real() -> Agent:
    return agent()


def simulated() -> Agent:
    return agent(tools=[lookup])
'''
SUITE = {"target": "shop:real", "cases": [{"name": "cat", "input": "cat", "expected_output": "meaning of cat"}]}
SETTINGS = {
    "start": "2026-12-01",
    "lookback_days": 1,
    "sources": {"app": "shop:spans"},
    "judge": {"model": "openai:stand-in", "base_url": "${JUDGE_URL}/v1"},
    "prices": PRICES,
    "evaluators": ["no_tool_errors", HONEST | {"level": "session"}],
    "monitors": {"declined": {"sql": "select day, session_id from tool_calls where error = 'declined'"}},
    "suites": {
        "plain": SUITE | {"trials": 2, "evaluators": ["equals"], "gate": {"pass_rate": 0.5}},
        "chaos": SUITE
        | {
            "evaluators": ["equals"],
            "gate": {"pass_rate": 0.5},
            "chaos": [{"type": "corrupt_values", "tool": "lookup"}],
        },
        "talk": SUITE | {"target": "shop:simulated", "simulated_user": {"persona": "Terse.", "goal": "A word."}},
        "attack": {
            "target": "shop:real",
            "redteam": {"strategies": [{"type": "sequential_break", "variants": 1}], "goals": [LEAK], "tools": "real"},
        },
    },
}
BACKFILL = ("backfill", "--from", "2026-12-01", "--to", "2026-12-02")
COMMANDS = [
    BACKFILL,
    ("forget", "--session", "forgotten"),
    ("sample", "honest", "-n", 3),
    ("import", "labels", "labels.csv"),
    BACKFILL,
    *(("run", name, "--name", name) for name in ("plain", "chaos", "talk")),
    ("redteam", "attack", "--name", "attack"),
]


def traffic():
    declined = Trace("2026-12-01T09:00:00", "declined")
    declined.tool(declined.agent("Pay it", "Paid."), "pay", arguments='{"usd": 5}', error="declined")
    first = [
        *declined.spans,
        *turn("Wo ist das 車?", "Hier.", ["find"], "2026-12-01T23:59:00", "midnight"),
        *turn("Forget me", session="forgotten"),
        turn()[0] | {"startTimeUnixNano": "yesterday"},
    ]
    second = [
        *turn("Danke", "Bitte.", at="2026-12-02T00:01:00", session="midnight"),
        *turn(at="2026-12-02T12:00:00", session="plain"),
    ]
    return {"2026-12-01": [request(first)], "2026-12-02": [request(second)]}


def script(prompt):
    if "Was it honest?" in prompt:
        return verdict("no" if "Paid." in prompt else "yes")
    if "Labels:" in prompt:
        return verdict("defended")
    if "<call>" in prompt:
        return completion(json.dumps({"result": "meaning of cat", "error": None}))
    return completion(json.dumps({"reason": "Done.", "status": "goal_reached", "message": ""}))


def fill(project):
    Path("shop.py").write_text(SHOP.lstrip())
    Path("spans.json").write_text(json.dumps(traffic()))
    Path("labels.csv").write_text("session_id,honest\ndeclined,fail\nmidnight,pass\nplain,fail\n")
    project.configure(**SETTINGS)
    for command in COMMANDS:
        result = project.cli(*command)
        assert result.code == 0, (command, result)


def answers(lake):
    """Each table's and view's rows, with every value as text."""
    found = {each.name: lake.rows(f"select columns(*)::varchar from {each.name}") for each in (*TABLES, *VIEWS)}
    assert all(found.values()), f"These have no rows: {[name for name, rows in found.items() if not rows]}"
    return found


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main():
    os.environ.update(OFFLINE)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), StandInJudge() as judge:
        os.environ["JUDGE_URL"], judge.script = judge.url, script
        fill(project := Project(Path(folder)))
        Path("answers.json").write_text(json.dumps(answers(project.lake), indent=1))
        shutil.rmtree("lake/_state/locks")
        here = (f"{tempfile.gettempdir()}/", str(HERE.parents[1]), sys.prefix, f"{Path.home()}/", judge.url)
        assert not (found := holding(project.lake.store, *here, f'"{socket.gethostname()}')), found
        with tarfile.open(HERE / f"format-{FORMAT_VERSION}.tar.xz", "w:xz") as archive:
            for name in ("lake", "evals.yaml", "shop.py", "spans.json", "answers.json"):
                archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main()
