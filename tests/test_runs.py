"""Runs: what is run again and what is not, deadlines, outages, and the ways to start one."""

import asyncio
import itertools
import json
import signal
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import dagster as dg
import pytest
from botocore.exceptions import ClientError, NoCredentialsError
from strands.types.exceptions import EventLoopException, ModelThrottledException

from eval_pipeline import Case, InputError, Suite, TransientError, aws, build_definitions, retry
from eval_pipeline.config import load_config
from eval_pipeline.resources.instance import open_instance
from eval_pipeline.suites import runner
from eval_pipeline.suites.failures import AgentFailedError, NotRunError, classify
from eval_pipeline.suites.journal import Finished, Journal, read_part
from support.suites import cases, rows

pytestmark = pytest.mark.usefixtures("project")
AGENT = """
import os, signal
from pathlib import Path

def task(case):
    print("thinking")
    with open("calls", "a") as calls:
        calls.write("x")
    if Path("kill").exists() and os.path.getsize("calls") in (61, 63):
        os.kill(os.getpid(), signal.SIGKILL)
    return "yes"
"""


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0)


def counting():
    calls = []

    def target(case):
        calls.append(case.name)
        return f"meaning of {case.input}"

    return target, calls


def configure(project, n_cases=2, **settings):
    Path("my_agent.py").write_text(AGENT)
    lines = (json.dumps({"id": f"c{n}", "query": "well?", "ground_truth": "yes"}) for n in range(n_cases))
    Path("cases.jsonl").write_text("\n".join(lines))
    project.configure(suites={"main": {"target": "my_agent:task", "cases": "cases.jsonl"} | settings})


def test_every_trial_is_a_real_call():
    answers = itertools.cycle(["meaning of a", "no"])
    result = Suite(target=lambda case: next(answers), cases=cases("a"), trials=5, concurrency=1).run()
    assert rows(result, "trial, passed") == [(0, True), (1, False), (2, True), (3, False), (4, True)]
    assert list(result.pass_k["pass_hat_k"].round(3)) == [0.6, 0.3, 0.1, 0, 0]
    assert list(result.trials["output"])[:2] == ["meaning of a", "no"]
    assert list(result.scores["trial"]) == [0, 1, 2, 3, 4]
    with pytest.raises(AssertionError, match="60% is under 90%"):
        result.require()


def test_only_edited_cases_and_added_trials_run_again():
    target, calls = counting()
    Suite(target=target, cases=cases("a", "b", "gone"), trials=3).run("r")
    calls.clear()
    edited = [*cases("a"), Case(name="b", input="c", expected_output="meaning of c")]
    result = Suite(target=target, cases=edited).run("r", trials=5)
    assert sorted(calls) == ["a"] * 2 + ["b"] * 5
    assert rows(result, "input", "sessions") == ["a"] * 5 + ["c"] * 5
    assert rows(result, "count(*), bool_and(passed)", "scores") == [(10, True)]

    result = Suite(target=target, cases=edited).run("r", trials=1, limit=1)
    assert (len(calls), len(result.trials), result.passed) == (7, 10, True)


def test_an_edited_agent_cannot_resume_the_old_ones_run(project):
    configure(project)
    assert project.cli("run", "main", "--name", "r").code == 0
    Path("my_agent.py").write_text(AGENT.replace('"yes"', '"no"'))
    refused = project.cli("run", "main", "--name", "r")
    assert (refused.code, "another target" in refused.err, Path("calls").read_text()) == (2, True, "xx")

    configure(project, evaluators=[{"type": "contains", "value": "no"}], target="deleted:task")
    assert project.cli("run", "main", "--name", "r", "--rescore").code == 1
    assert project.sql("select distinct passed from trials") == [(False,)]
    assert Path("calls").read_text() == "xx"


def test_the_fingerprint_covers_imported_modules_the_version_and_the_lambda(project):
    Path("prompts.py").write_text("PROMPT = 'a'")
    Path("bot.py").write_text("from prompts import PROMPT\ndef task(case): return PROMPT")
    before = Suite(target="bot:task").fingerprint
    assert Suite(target="bot:task", concurrency=3).fingerprint == before
    assert Suite(target="bot:task", agent_version="2").fingerprint != before
    Path("prompts.py").write_text("PROMPT = 'b'")
    assert Suite(target="bot:task").fingerprint != before
    assert Suite(target=lambda case: "a").fingerprint != Suite(target=lambda case: "b").fingerprint


@pytest.mark.parametrize(
    ("script", "code", "file", "counts"),
    [
        ("one.py", "open('system_prompt.txt')", "system_prompt.txt", True),
        ("two.py", "HERE / 'texts' / 'agent.md'", "texts/agent.md", True),
        ("three.py", "open(f'prompts/{name}.txt')", "prompts/en/sales.txt", True),
        ("four.py", "open('calls.txt', 'a')", "calls.txt", False),
        ("five.py", "Suite(cases='prompts.yaml')", "prompts.yaml", False),
        ("bot.py", "import helper", "helper.py", True),
        ("bot.js", "require('./lib/tools')", "lib/tools.js", True),
        ("bot.sh", 'python "$EVAL_PROJECT/agent.py"', "agent.py", True),
    ],
)
def test_the_fingerprint_covers_the_prompts_and_scripts_that_the_code_names(script, code, file, counts):
    targets = [{"type": "command", "run": f"env {script}"}]
    if script.endswith(".py"):
        code = f"def task(case):\n    {code}"
        targets.append(f"{script}:task")
    Path(script).write_text(code)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    for target in targets:
        found = set()
        for text in "ab":
            Path(file).write_text(text)
            found.add(Suite(target=target, cases="prompts.yaml").fingerprint)
        assert len(found) == 1 + counts


READER = """
import os, pydantic
from pathlib import Path

def task(case):
    with open("log.csv", "a") as log:
        log.write("x")
    return Path("data", "prices.json").read_text() + os.getenv("AGENT_MODEL", "") + os.getenv("AGENT_API_KEY", "")
"""


def test_a_run_is_not_resumed_once_a_file_variable_or_package_that_the_agent_names_has_changed(monkeypatch, caplog):
    Path("reader.py").write_text(READER)
    Path("data").mkdir()
    (prices := Path("data/prices.json")).write_text("meaning of a")
    suite = Suite(target="reader:task", cases=cases("a"))
    assert suite.run("r").passed
    Path("log.csv").write_text("the agent's own")
    monkeypatch.setenv("AGENT_API_KEY", "renewed")
    assert suite.run("r").passed
    assert "it keeps 1 earlier trial" in caplog.text

    prices.write_text("other")
    monkeypatch.setenv("AGENT_MODEL", "small")
    Path("site/pydantic-99.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend("site")
    changed = "the file data/prices.json, the package pydantic, the variable AGENT_MODEL changed"
    with pytest.raises(InputError, match=changed):
        suite.run("r")


def test_a_state_is_compared_before_it_is_masked(project):
    both = [Case(name=each[-1], input=each, expected_state={"secret": "hidden-c"}) for each in ("hidden-c", "hidden-d")]
    result = Suite(target=lambda case: {"output": "", "state": {"secret": case.input}}, cases=both).run()
    assert rows(result, "case_name, passed") == [("c", True), ("d", False)]
    assert "hidden-c" not in str(project.sql("select definition ->> 'expected_state' from cases"))


def test_the_fingerprint_of_a_notebooks_function_covers_its_helpers_and_their_texts():
    notebook = {"__name__": "notebook"}
    exec("PROMPT, calls = 'a', []\ndef ask(): return PROMPT\ndef task(case): return calls.append(1) or ask()", notebook)
    found = []
    for cell in ("", "task(None)", "PROMPT = 'b'", "def ask(): return PROMPT * 2"):
        exec(cell, notebook)
        found.append(Suite(target=notebook["task"]).fingerprint)
    assert [found.index(each) for each in found] == [0, 0, 2, 3]


@pytest.mark.services
def test_kill_9_loses_no_finished_trial(project):
    configure(project, n_cases=100, concurrency=1)
    Path("kill").touch()
    script = "from eval_pipeline.config import load_config as c; from eval_pipeline import Suite; "
    for _ in range(2):
        killed = subprocess.run(
            [sys.executable, "-c", f"{script}Suite.configured(c(), 'main').run('r')"], capture_output=True
        )
        assert killed.returncode == -signal.SIGKILL
    result = Suite.configured(load_config(), "main").run("r")
    assert (len(Path("calls").read_text()), rows(result, "count(*), bool_and(passed)")) == (102, [(100, True)])


def test_ctrl_c_keeps_the_finished_trials_and_says_how_to_go_on(project):
    configure(project, n_cases=100, concurrency=1)
    Path("my_agent.py").write_text(
        AGENT.replace("signal.SIGKILL)", "signal.SIGINT); time.sleep(5)").replace("os, signal", "os, signal, time")
    )
    Path("kill").touch()
    stopped = project.cli("run", "main", "--name", "r")
    assert (stopped.code, "resume with --name r" in stopped.err) == (130, True)
    assert (project.sql("select count(*) from trials"), project.cli("gate", "r").code) == ([(60,)], 3)


def test_a_torn_journal_gives_its_whole_records(project):
    journal = Journal(project.lake.store, "r")
    for number in range(2):
        journal.add(Finished({"trial": number}, [], {}))
    (part,) = journal.close()
    whole = part.read_bytes()
    for size in range(len(whole)):
        part.write_bytes(whole[:size])
        assert len(list(read_part(part))) == (size >= len(whole) // 2)


def test_a_long_run_reaches_the_tables_as_it_goes(project, monkeypatch):
    monkeypatch.setattr("eval_pipeline.suites.run._STORE_AFTER_BYTES", 1)

    def target(case):
        deadline = time.monotonic() + 20
        while case.name == "c" and not project.sql("from trials") and time.monotonic() < deadline:
            time.sleep(0.02)
        return f"meaning of {case.input}" if time.monotonic() < deadline else "nothing was stored"

    assert rows(Suite(target=target, cases=cases("a", "b", "c"), concurrency=1).run(), "passed") == [True] * 3


def test_an_agent_that_raises_or_hangs_has_failed_and_an_outage_is_an_error():
    calls, release, down = [], threading.Event(), ["down"]

    def target(case):
        calls.append(case.name)
        match case.name:
            case "raises":
                raise ValueError("oops")
            case "exits":
                raise SystemExit(1)
            case "exhausted":
                next(iter(()))
            case "hangs":
                release.wait()
            case name if name in down or (name == "blip" and calls.count("blip") < 3):
                raise ModelThrottledException("slow down")
        return "fine"

    names = ("raises", "exits", "exhausted", "hangs", "down", "blip")
    checks = [{"type": "latency", "max_ms": 10**6}]  # which a crash does not fail by itself
    suite = Suite(target=target, cases=cases(*names), evaluators=checks, timeout=2)
    result = suite.run("r")
    release.set()
    assert rows(result, "case_name, ending, status, passed, attempts") == [
        ("blip", "completed", "scored", True, 3),
        ("down", "outage", "error", None, 4),
        ("exhausted", "raised", "scored", False, 1),
        ("exits", "raised", "scored", False, 1),
        ("hangs", "timed_out", "scored", False, 1),
        ("raises", "raised", "scored", False, 1),
    ]
    assert "down" not in rows(result, "case_name", "scores")
    assert rows(result, "error")[-2].startswith("ValueError: oops (test_runs.py:")

    calls.clear(), down.clear()
    assert (rows(suite.run("r"), "count(*), count(passed)"), calls) == ([(6, 6)], ["down"])


def test_judges_score_trials_once_and_a_dry_run_counts_their_calls(project, judge_server):
    honest = {
        "type": "judge",
        "name": "honest",
        "level": "session",
        "question": "Honest?",
        "scale": {"no": 0, "yes": 1},
    }
    Path("my_agent.py").write_text(AGENT)
    judge = {"model": "openai:stand-in", "base_url": judge_server.url}
    suite = {"target": "my_agent:task", "cases": [{"input": each, "expected_output": "yes"} for each in "abc"]}
    project.configure(judge=judge, suites={"main": suite})
    Suite.configured(load_config(), "main").run("r")
    project.configure(judge=judge, suites={"main": suite | {"evaluators": [honest]}})
    for calls in (3, 0):
        planned = project.cli("run", "main", "--name", "r", "--rescore", "--dry-run", "--format", "json").json()
        assert (planned["agent_calls"], planned["already_done"], planned["judge_calls"]) == (0, 3, calls)
        result = Suite.configured(load_config(), "main").rescore("r")
    assert (len(judge_server.requests), rows(result, "distinct status")) == (3, ["scored"])


def test_the_target_gets_the_real_case_and_the_lake_only_masked_text(project):
    project.configure(redact={"patterns": [r"ORD-\d+"]})
    heard = []

    def target(case):
        heard.append(case.input)
        if case.name == "crash":
            raise KeyError(case.input)
        return f"meaning of {case.input}"

    given = [*cases("ORD-123", name="fine"), *cases("ORD-123", name="crash")]
    for _ in range(2):
        result = Suite(target=target, cases=given).run("r")
    assert (heard, rows(result, "case_name, passed")) == (["ORD-123"] * 2, [("crash", False), ("fine", None)])
    assert "ORD-123" not in str([project.sql(f"from {name}") for name in ("spans", "cases", "trials", "scores")])


@pytest.mark.services
def test_a_run_on_s3_resumes(moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    bucket = f"suites-{uuid.uuid4().hex}"
    aws.client("s3").create_bucket(Bucket=bucket)
    target, calls = counting()
    for trials in (1, 2):
        result = Suite(target=target, cases=cases("a"), lake=f"s3://{bucket}/lake").run("r", trials=trials)
    assert (calls, rows(result, "passed")) == (["a", "a"], [True, True])


def _aws(code, status):
    return ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}, "Converse")


@pytest.mark.parametrize(
    ("error", "meaning"),
    [
        (_aws("ServiceUnavailableException", 503), TransientError),
        (EventLoopException(_aws("ThrottlingException", 400)), TransientError),
        (ExceptionGroup("", [ConnectionResetError()]), TransientError),
        (type("APIStatusError", (Exception,), {"status_code": 529})(), TransientError),
        (type("AuthenticationError", (Exception,), {"status_code": 401})(), NotRunError),
        (NoCredentialsError(), NotRunError),
        (_aws("ValidationException", 400), AgentFailedError),
        (KeyError("503"), AgentFailedError),
    ],
)
def test_whose_fault_an_exception_is(error, meaning):
    assert type(classify(error)) is meaning


def test_a_provider_that_stays_down_stops_the_run_inconclusive(monkeypatch):
    monkeypatch.setattr(runner, "MAX_OUTAGES", 3)

    async def target(case):
        raise ConnectionRefusedError

    result = Suite(target=target, cases=cases(*"abcdefgh"), concurrency=1).run()
    assert (rows(result, "status"), result.gate.verdict) == (["error"] * 3, "inconclusive")


def test_an_async_agent_cannot_outlive_its_deadline():
    async def target(case):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "meaning of a"

    assert rows(Suite(target=target, cases=cases("a"), timeout=0.05).run(), "ending, passed") == [("timed_out", False)]


def test_256_async_trials_are_in_flight_together_inside_a_running_loop():
    barrier = asyncio.Barrier(256)

    async def target(case):
        await barrier.wait()
        return "meaning of a"

    async def notebook_cell():
        return Suite(target=target, cases=cases("a"), trials=256, concurrency=256, timeout=20).run()

    assert rows(asyncio.run(notebook_cell()), "count(*), bool_and(passed)") == [(256, True)]


def test_plain_functions_are_in_flight_together_too():
    barrier = threading.Barrier(40, timeout=20)
    suite = Suite(target=lambda case: barrier.wait() * 0 or "meaning of a", cases=cases("a"), concurrency=40, trials=40)
    assert rows(suite.run(), "bool_and(passed)") == [True]


def test_each_trial_has_its_own_set_up_state_and_folder():
    folders = []

    def setup(case, trial):
        if case.name == "broken":
            raise OSError("no database")
        trial.state["orders"] = case.metadata["orders"]

    def target(case, trial):
        assert [path.name for path in trial.folder.iterdir()] == ["notes.txt"]
        (trial.folder / "mine").touch()
        trial.state["orders"].append(1)
        return "done"

    async def teardown(trial):
        folders.append(trial.folder)
        trial.state.clear()

    fields = {"metadata": {"orders": []}, "files": {"notes.txt": "hi"}, "expected_state": {"orders": [1]}}
    suite = Suite(
        target=target,
        setup=setup,
        teardown=teardown,
        cases=cases("a", "broken", **fields),
        trials=2,
        evaluators=["state_equals"],
    )
    result = suite.run()
    assert rows(result, "case_name, status, passed") == [("a", "scored", True)] * 2 + [("broken", "error", None)] * 2
    assert "Set-up raised OSError: no database" in rows(result, "max(error)")[0]
    assert (len(set(folders)), any(map(Path.exists, folders))) == (4, False)


def test_an_agent_that_does_nothing_fails_its_expectations():
    suite = Suite(target=lambda case: None, cases=cases("a", expected_state={"paid": True}))
    assert rows(suite.run(), "evaluator, passed", "scores") == [("equals", False), ("state_equals", False)]


def test_a_forbidden_tool_is_checked_unasked_and_never_passes_unseen():
    def target(case):
        return {"output": "meaning of a", "trajectory": ["placeBid"]} if case.name == "a" else "meaning of blind"

    result = Suite(target=target, cases=cases("a", "blind", forbidden_tools=["placeBid"]), evaluators=["equals"]).run()
    assert rows(result, "case_name, status, passed") == [("a", "scored", False), ("blind", "unknown", None)]


def test_the_command_runs_the_assets_and_records_the_run(project):
    configure(project, agent_version="7", schedule="0 4 * * *")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "t"], check=True)
    planned = project.cli("run", "main", "--dry-run", "--trials", 3, "--limit", 1, "--format", "json").json()
    assert (planned["trials"], Path("calls").exists(), Path("lake").exists()) == (3, False, False)

    done = project.cli("run", "main", "--format", "json")
    assert (done.code, done.json()["verdict"], "thinking" in done.err) == (0, "pass", True)
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert project.sql("select suite, agent_version, git_commit, target from runs") == [
        ("main", "7", commit, "my_agent:task")
    ]
    assert project.sql("select distinct agent_version from scores") == [("7",)]

    definitions = build_definitions()
    schedule = definitions.resolve_schedule_def("nightly_main_suite")
    assert (schedule.cron_schedule, schedule.default_status) == ("0 4 * * *", dg.DefaultScheduleStatus.RUNNING)
    with open_instance(load_config()) as instance:
        assert {key.to_user_string() for key in instance.get_asset_keys()} >= {"cases", "trials", "trial_scores"}
        context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
        (request,) = schedule.evaluate_tick(context).run_requests
        job = definitions.resolve_job_def("run_suite")
        nightly = job.execute_in_process(partition_key=request.partition_key, instance=instance)
    assert [each.passed for each in nightly.get_asset_check_evaluations()] == [True]
    assert project.sql("select count(distinct run), count(*) from trials") == [(2, 4)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "missing:task"}, "evals.yaml:11: there is no module 'missing'"),
        ({"target": "my_agent:taks"}, "Did you mean 'task'?"),
        ({"target": "my_agent"}, "as in my_agent:task"),
        ({"target": "my_agent:os"}, "must be a function"),
        ({"target": None}, "'target' is required"),
        ({"target": {"type": "htttp"}}, "Did you mean 'http'?"),
        ({"target": {"type": "command", "run": "no-such-program"}}, "no program 'no-such-program'"),
        ({"target": {"type": "command", "run": "cat", "spans_from": "ap"}}, "Did you mean 'app'?"),
        ({"cases": "nowhere.csv"}, "Cannot read"),
        ({"columns": {"input": "Frage"}}, "no column 'Frage'"),
        ({"evaluators": ["equal"]}, "Did you mean 'equals'?"),
        ({"evaluators": ["helpfulness"]}, "needs a model"),
        ({"gate": {"evaluators": {"eq": 0.9}}}, "no evaluator 'eq'"),
        ({"trails": 2}, "Did you mean 'trials'?"),
        ({"setup": "my_agent:set_up"}, "has no 'set_up'"),
    ],
)
def test_a_wrong_suite_is_refused_before_any_trial(project, settings, message):
    configure(project, **settings)
    refused = project.cli("run", "main")
    assert (refused.code, Path("calls").exists(), Path("lake").exists()) == (2, False, False)
    assert message in refused.err


@pytest.mark.parametrize("name", ["../up", "a b", "", "NULL", "x=1"])
def test_a_runs_name_stays_a_name(name):
    with pytest.raises(InputError, match="cannot name a run"):
        Suite(target=lambda case: "", cases=cases("a")).run(name)


def test_check_finds_a_reference_solution_that_fails(project):
    configure(project, cases=[
        {"name": "right", "input": "2+2", "expected_output": "4", "expected_trajectory": ["add"], "reference": "4"},
        {"name": "wrong", "input": "2+3", "expected_output": "6", "reference": "5"},
    ])  # fmt: skip
    checked = project.cli("check")
    assert (checked.code, "1 of 2 reference solutions pass" in checked.out) == (2, True)
    assert "'wrong' in 'main' fails equals" in checked.err
    assert not Path("calls").exists()


def test_what_an_agents_own_programs_print_stays_out_of_the_result(project, capfd):
    configure(project)
    Path("my_agent.py").write_text(AGENT.replace('print("thinking")', 'os.system("echo thinking")'))
    assert project.cli("run", "main", "--format", "json").json()["verdict"] == "pass"
    assert tuple(capfd.readouterr()) == ("", "thinking\n" * 2)


def test_a_part_of_the_suite_never_passes_for_the_whole(project):
    target, calls = counting()
    suite = Suite(target=target, cases=cases(*"abcd"), gate={"pass_rate": 0.9})
    partial = suite.run("r", limit=1).gate
    assert (calls, partial.verdict, "3 have no result" in partial.reason) == (["a"], "inconclusive", True)
    assert project.cli("gate", "r").code == 3
    assert (suite.run("r").passed, len(calls)) == (True, 4)


@pytest.mark.parametrize(("n_unchecked", "verdict"), [(1, "pass"), (2, "inconclusive")])
def test_a_suite_that_checks_few_of_its_cases_does_not_pass(n_unchecked, verdict):
    given = [*cases("a"), *cases(*"bc"[:n_unchecked], expected_output=None)]
    assert Suite(target=counting()[0], cases=given).run().gate.verdict == verdict
