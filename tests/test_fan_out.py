import importlib
import os
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import eval_pipeline
from eval_pipeline import cli
from eval_pipeline.fan_out import shares as fan_out
from eval_pipeline.models import BudgetError, loop
from eval_pipeline.models.budget import Budget
from support.engine import HONEST
from support.same_lake import content
from support.spans import turn

CHECKS = """
import os, pathlib, time
from eval_pipeline import evaluator

@evaluator
def noted(session):
    pathlib.Path(f"process-{os.getpid()}").touch()
    print("chatter")
    if os.environ.get("HANG"):
        time.sleep(60)
    if os.environ.get("ONLY_IN", str(os.getpid())) != str(os.getpid()):
        os._exit(9)
    return len(session.turns) > 1
"""
# It has no `__main__` guard.
SCRIPT = "import eval_pipeline as e, eval_pipeline.fan_out.shares as s; s.WORTH_SECONDS = 1e-9; e.score('traces')"


@pytest.fixture
def days(project, monkeypatch):
    """Six days, each with a session that goes on after midnight."""
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 1e-9)
    Path("checks.py").write_text(CHECKS)
    spans = []
    for day in range(1, 7):
        spans += turn(at=f"2026-12-0{day}T12:00:00") + turn(session=f"s{day}", at=f"2026-12-0{day}T23:59:00")
        spans += turn(session=f"s{day}", at=f"2026-12-0{day + 1}T00:01:00")
    project.configure(processes=2, evaluators=["checks:noted"]).write("a.jsonl", spans)
    return project


def processes():
    return {int(path.name.partition("-")[2]) for path in Path().glob("process-*")}


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=40).filter(lambda each: sum(each) > 1), st.integers(1, 9))
def test_ranges_hold_each_day_once_and_weigh_about_the_same(weights, most):
    by_day = {date(2026, 1, 1) + timedelta(days=number): each for number, each in enumerate(weights)}
    ranges = fan_out.split(by_day, most)
    assert ([day for each in ranges for day in each], len(ranges) <= most) == (list(by_day), True)
    assert max(sum(map(by_day.get, each)) for each in ranges) <= (sum(weights) / most + max(weights)) * 1.0001


@pytest.mark.parametrize("child_dies", [False, True])
def test_two_processes_make_the_tables_of_one(days, monkeypatch, child_dies):
    if child_dies:
        monkeypatch.setenv("ONLY_IN", str(os.getpid()))
    done = days.run_days("2026-12-01", "2026-12-07")
    assert (done["mapped"], done["scored"], len(processes())) == (12, 12, 2)
    assert days.run_days("2026-12-01", "2026-12-07")["scored"] == 0
    days.configure(processes=1, evaluators=["checks:noted"], lake="alone").run_days("2026-12-01", "2026-12-07")
    assert (content(days.lake), len(processes())) == (content(eval_pipeline.Lake("alone")), 2)


def test_a_dry_runs_children_leave_the_lake_alone(days, judge_server, monkeypatch):
    days.configure(processes=2, judge=judge_server.settings(), evaluators=[HONEST])
    estimate = eval_pipeline.backfill("2026-12-01", "2026-12-07", dry_run=True)
    assert not Path("lake").exists()
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 2)
    assert estimate.calls.sum() and estimate.equals(eval_pipeline.backfill("2026-12-01", "2026-12-07", dry_run=True))


def test_little_work_and_evaluators_given_as_objects_stay_in_this_process(days, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 2)
    assert len(eval_pipeline.score("traces")) == 12
    monkeypatch.setattr(fan_out, "WORTH_SECONDS", 1e-9)
    assert eval_pipeline.score("traces", evaluators=["no_tool_errors"]).evaluator.unique().tolist() == [
        "no_tool_errors"
    ]


@pytest.mark.services
@pytest.mark.parametrize("how", [2, 9], ids=["Ctrl-C", "kill -9"])
def test_a_child_ends_with_its_parent(days, how):
    Path("script.py").write_text(f"import signal; signal.signal(2, signal.default_int_handler); {SCRIPT}")
    with subprocess.Popen([sys.executable, "script.py"], env=os.environ | {"HANG": "1"}) as parent:
        while len(processes()) < 2 and parent.poll() is None:
            time.sleep(0.05)
        (child,) = processes() - {parent.pid}
        parent.send_signal(how)
        parent.wait(10)
    deadline = time.monotonic() + 10
    state = ["ps", "-o", "state=", "-p", str(child)]
    while subprocess.run(state, capture_output=True).stdout.strip() not in (b"", b"Z"):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_processes_of_one_command_share_its_budget_and_a_killed_one_does_not_give_it_back(project, monkeypatch):
    monkeypatch.setattr("eval_pipeline.lake.ledger._DEAD_AFTER_SECONDS", 0)

    async def n_calls(command, most=99):
        budget = Budget(project.lake.store, daily=0, own=10, command=command)
        for number in range(most):
            try:
                budget.settle(await budget.reserve(1, 1), 1)
            except BudgetError:
                return number
            await budget.save()
        await budget.reserve(1, 1)  # and it is killed
        return most

    assert loop.run(n_calls("first", most=2)) == 2
    assert loop.run(n_calls("first")) <= 7
    assert (loop.run(n_calls("first")), loop.run(n_calls("second"))) == (0, 10)


LIMITED = """
import os, pathlib, types
from eval_pipeline import evaluator

LIMITS = types.SimpleNamespace(turns=0)

@evaluator
def short(session):
    pathlib.Path(f"process-{os.getpid()}").touch()
    return len(session.turns) <= LIMITS.turns
"""


def test_what_a_script_set_in_its_evaluators_module_holds_for_every_day(days, monkeypatch):
    Path("limited.py").write_text(LIMITED)
    monkeypatch.syspath_prepend(days.configure(evaluators=["limited:short"]).folder)
    monkeypatch.setattr("eval_pipeline.fan_out.processes.n_processes", lambda config: 2)
    importlib.import_module("limited").LIMITS.turns = 2
    assert eval_pipeline.score("traces").score.tolist() == [1] * 12

    monkeypatch.setattr(sys.modules["__main__"], "main", cli.main, raising=False)  # as under the command line
    assert len(processes()) == 1
    eval_pipeline.score("traces", lake="other")
    assert len(processes()) == 2
