"""Ctrl-C, through the real command line. The judge is a scripted stand-in."""

import os
import signal
import threading
import time

import pytest

from support.commands import started, statuses
from support.engine import HONEST, PRICES
from support.project import Project
from support.same_lake import Reader, content
from support.scripted_server import Reply, ScriptedServer
from support.spans import turn
from support.stand_in_judge import verdict

pytestmark = pytest.mark.services
BACKFILL = ("backfill", "--from", "2026-11-01", "--to", "2026-11-20")
SPANS = [span for day in range(1, 21) for span in turn(f"Question {day}.", at=f"2026-11-{day:02}T12:00:00")]


def press_ctrl_c(project, process):
    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=30)  # which waits for every process that holds the pipes
    assert (process.returncode, "Traceback" in err) == (130, False), err
    assert [status for status in statuses(project) if status not in ("CANCELED", "FAILURE")] == []


class Stall:
    """Keeps a server from answering until the test releases it."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        self.released.wait(300)

    def wait_for(self, process):
        while not self.reached.wait(0.1):
            assert process.poll() is None, process.communicate()


@pytest.fixture
def stall():
    yield (stall := Stall())
    stall.released.set()


@pytest.mark.parametrize("command", [BACKFILL, ("score", "traces")], ids=lambda command: command[0])
def test_ctrl_c_while_judging_keeps_what_was_paid_for(project, judge_server, stall, tmp_path_factory, command):
    clean = Project(tmp_path_factory.mktemp("clean"))
    for each in (clean, project):
        each.configure(judge=judge_server.settings(), evaluators=[HONEST], prices=PRICES).write("a.jsonl", SPANS)
    clean.run_days("2026-11-01", "2026-11-20")
    judge_server.requests.clear()
    judge_server.script = lambda prompt: (len(judge_server.requests) > 5 and stall()) or verdict("yes")
    with Reader(project.folder / "lake"), started(project, *command) as process:
        stall.wait_for(process)
        time.sleep(1)  # for the replies that are on their way
        press_ctrl_c(project, process)
    ((n_stored,),), n_calls = project.sql("select count(*) from verdicts"), len(judge_server.requests)
    assert n_stored >= 4
    stall.released.set()
    assert project.cli(*command).code == 0
    assert content(project.lake).items() >= content(clean.lake).items()
    assert len(judge_server.requests) - n_calls == 20 - n_stored


def test_ctrl_c_while_a_source_hangs(project, stall):
    with ScriptedServer() as server:
        server.fault = lambda request: stall() or Reply(500)
        source = {"type": "langfuse", "url": server.url, "public_key": "a", "secret_key": "b"}
        with started(project.configure(sources={"app": source}), *BACKFILL) as process:
            stall.wait_for(process)
            press_ctrl_c(project, process)


@pytest.mark.parametrize("once_there_is", [".dagster", "lake/_state/locks/day-2026-11-01"])
def test_ctrl_c_at_the_start_or_while_waiting_for_another_writer(project, once_there_is):
    project.configure().write("a.jsonl", SPANS)
    with project.lake.store.lock(["day-2026-11-02"]), started(project, *BACKFILL) as process:
        while not (project.folder / once_there_is).exists():
            assert process.poll() is None
            time.sleep(0.05)
        press_ctrl_c(project, process)
