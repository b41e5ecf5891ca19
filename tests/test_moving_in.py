import json
import re
import sys
from pathlib import Path

import pandas as pd
import pytest
from strands_evals import Case as PeerCase
from strands_evals import Experiment
from strands_evals import evaluators as peer
from strands_evals.chaos import ChaosCase, effects
from strands_evals.types.evaluation import EnvironmentState, EvaluationOutput
from strands_evals.types.trace import EvaluationLevel

import eval_pipeline as ep
from eval_pipeline.config import load_config
from eval_pipeline.evaluators.catalogue import build_evaluators
from eval_pipeline.evaluators.peer import data as peer_data
from eval_pipeline.migration.suite_files import suite_from_file
from eval_pipeline.suites.reply import read_reply
from eval_pipeline.suites.suite import Suite
from support.spans import session_of, turn
from support.suites import agent

ROOT = Path(__file__).parents[1]
CALL = {"id": "c1", "name": "find", "arguments": {"order": 7}, "requestor": "assistant"}
TAU2_MESSAGES = [
    {"role": "assistant", "content": "How can I help?", "tool_calls": None},
    {"role": "user", "content": "My phone is dead."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"id": "c1", "role": "tool", "content": "No such order", "requestor": "assistant", "error": True},
    {"role": "assistant", "content": "Restart it."},
    {"role": "user", "content": None, "tool_calls": [CALL | {"id": "u1", "name": "reboot", "requestor": "user"}]},
    {"id": "u1", "role": "tool", "content": "Done", "requestor": "user", "error": False},
    {"role": "user", "content": "It works. ###STOP###"},
]


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def test_tau_bench_gives_its_published_figures_and_sessions(project, corpus):
    file = corpus / "trials/tau-bench-gpt-4o-airline.json"
    rows = project.cli("import", "trials", file, "--name", "tau", "--format", "json").json()
    assert [round(row["pass_hat_k"], 3) for row in rows] == [0.42, 0.273, 0.22, 0.2]
    assert [round(row["pass_at_k"], 3) for row in rows] == [0.42, 0.567, 0.66, 0.72]
    n_calls = sum(
        len(each.get("tool_calls") or ()) for record in json.loads(file.read_text()) for each in record["traj"]
    )
    joined = "trials join sessions as s using (run, session_id) join scores using (session_id, passed)"
    assert project.sql(f"select count(*), sum(s.n_tool_calls) from {joined}") == [(200, n_calls)]
    ((session_id,),) = project.sql("select session_id from trials where case_name = '0' and trial = 0")
    assert re.search(r"get_user_details.*FAIL  reward", project.cli("show", session_id).out, re.DOTALL)
    ep.import_trials(corpus / "trials/tau-bench-gpt-4o-airline.rewards.csv", "plain")
    assert ep.compare("tau", "plain", cases=True).empty


def test_tau_bench_counts_a_crash_as_failed_and_a_missing_trial_as_unscored(project):
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    task = {"task": {"instruction": "Greet.", "actions": [{"name": "wave", "kwargs": {}}]}}
    records = [
        {"task_id": 0, "trial": 0, "reward": 0.0, "info": {"error": "Boom"}, "traj": []},
        {"task_id": 0, "trial": 1, "reward": 1.0, "info": task, "traj": said},
        {"task_id": 1, "trial": 0, "reward": 1.0, "info": task, "traj": said},
    ]
    assert list(ep.import_trials(save("a.json", records), "a").ending) == ["raised", "completed", "completed"]
    before = project.tables()
    ep.import_trials("a.json", "a")
    assert project.tables() == before
    assert project.sql("select input from cases") == [("Greet.",), ("Greet.",)]
    assert ep.gate("a", pass_rate=0.1).reason.startswith("coverage: 3 of 4 trials")
    with pytest.raises(ep.InputError, match="different run named 'a'"):
        ep.import_trials(save("a.json", records[1:]), "a")


@pytest.mark.parametrize("folder", [False, True])
def test_tau2(project, folder):
    done = {"id": "x", "task_id": "t", "trial": 0, "start_time": "2026-06-01T10:00:00.5", "duration": 2.5}
    simulations = [
        done | {"reward_info": {"reward": 1.0}, "agent_cost": 0.02, "messages": TAU2_MESSAGES},
        done | {"trial": 1, "reward_info": {"reward": 0}, "termination_reason": "infrastructure_error", "messages": []},
    ]
    info = {"num_trials": 2, "agent_info": {"llm": "model-1"}, "environment_info": {"policy": "Be kind."}}
    results = {"info": info, "tasks": [{"id": "t"}, {"id": "never-ran"}]}
    if folder:
        Path("out/simulations").mkdir(parents=True)
        for at, simulation in enumerate(simulations):
            save(f"out/simulations/{at}.json", simulation)
        save("out/results.json", results | {"simulation_index": []})
    trials = ep.import_trials("out" if folder else save("a.json", results | {"simulations": simulations}), "a")
    assert (list(trials.status), trials.cost_usd[0], trials.duration_ms[0]) == (["scored", "error"], 0.02, 2500)
    session = project.lake.session(trials.session_id[0])
    assert (session.input, session.output, session.system_prompt) == ("My phone is dead.", "Restart it.", "Be kind.")
    assert [(call.name, call.arguments, bool(call.error)) for call in session.tool_calls] == [
        ("find", {"order": 7}, True)
    ]
    assert (session.agent_version, str(session.start_time.date())) == ("model-1", "2026-06-01")
    assert ep.gate("a").rules[0].value == 0.25


def test_a_plain_table(project):
    file = save("a.csv", "Results\nTask ID;Reward\na;1,0\na;PASS\nb;0,5\nb;\n")
    result = project.cli("import", "trials", file, "--name", "a")
    assert "count as failures" in result.err
    expected = [("a", 0, "scored", True), ("a", 1, "scored", True), ("b", 0, "scored", False), ("b", 1, "error", None)]
    assert project.sql("select case_name, trial, status, passed from trials") == expected
    frame = pd.DataFrame({"q": [1.0, 1.0, 2.0], "r": [0.5, 0.4, None]})
    trials = ep.import_trials(frame, "b", pass_at=0.5, columns={"case": "q", "reward": "r"})
    assert (list(trials.case_name), list(trials.passed.dropna())) == (["1", "1", "2"], [True, False])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("case,trial,reward\na,0,1\na,0,0", "a.csv:3: trial 0 of case 'a' is also at a.csv:2"),
        ("case,trial,reward\na,0,85", "a.csv:2: the reward '85'"),
        ("case,trial,reward\na,first,1", "whole number"),
        ("case,trial,reward\n,0,1", "needs the name of its case"),
        ("case,trial,rewrd\na,0,1", "Did you mean 'rewrd'?"),
        ("case,trial,reward", "holds no trials"),
    ],
)
def test_bad_results_are_refused_and_none_is_stored(project, text, says):
    result = project.cli("import", "trials", save("a.csv", text), "--name", "a")
    assert (result.code, says in result.err, project.sql("from runs")) == (2, True, []), result.err


def test_an_experiment_gets_the_peers_verdicts(project):
    state = [EnvironmentState(name="cart", state=[1])]
    cases = [
        PeerCase(name=word, input=word, expected_output="PARIS", expected_environment_state=state)
        for word in ("paris", "rome")
    ]
    checks = [
        peer.Equals(),
        peer.Contains("R"),
        peer.Contains("me", False, name="me"),
        peer.ToolCalled("map"),
        peer.StateEquals("cart"),
    ]
    Experiment(cases=cases, evaluators=[*checks, peer.ToolCalled("other")]).to_file("experiment.json")

    def task(case):
        return {"output": case.input.upper(), "trajectory": ["map"], "environment_state": state, "state": {"cart": [1]}}

    theirs = Experiment(cases=cases, evaluators=checks).run_evaluations(task)
    ours = Suite(
        **{"from": "experiment.json"},
        target=lambda case: {k: v for k, v in task(case).items() if k != "environment_state"},
    ).run()
    passed = ours.scores.set_index(["evaluator", "case_name"]).passed
    names = ["equals", "contains", "me", "tool_called", "state_equals"]
    assert [passed[name, case.name] for name in names for case in cases] == theirs.test_passes
    assert not passed["tool_called_2"].any()
    assert ours.gate.verdict == "fail"


def test_every_evaluator_of_the_peer_has_a_counterpart_in_the_code_and_the_manual(project):
    names = [name for name in peer.__all__ if name not in ("Evaluator", "StructuredOutputReport")]
    needs = {
        "Contains": {"value": "a"},
        "StartsWith": {"value": "a"},
        "ToolCalled": {"tool_name": "a"},
        "SkillInvoked": {"skill_name": "a"},
        "MultimodalOutputEvaluator": {"rubric": "a"},
    }
    given = [{"evaluator_type": name} | needs.get(name, {}) for name in names]
    entries = suite_from_file(save("a.json", {"cases": [], "evaluators": given}))["evaluators"]
    page = (ROOT / "docs/moving-in.md").read_text()
    for name, built in zip(names, build_evaluators(entries, Path()), strict=True):
        assert re.search(rf"`{name}`[^|]*\|[^|]*`{built.name}`", page), name
    with pytest.raises(ep.InputError, match=r'{"type": "equals", "name": "equals"}\n.*"YOUR_MODULE:Mine", "limit": 3'):
        suite_from_file(
            save(
                "a.json",
                {"cases": [], "evaluators": [{"evaluator_type": "Equals"}, {"evaluator_type": "Mine", "limit": 3}]},
            )
        )


BLUEPRINT = """
judge_backend: noop
safety: {forbidden_actions: [placeBid]}
thresholds: {tool_selection_accuracy: 0.5}
test_cases:
  - {id: find, query: Find a van, expected_tools: [search], expected_tool_parameters: {search: {body: van}}}
  - {id: bid, query: Bid on it, expected_tools: [], category: safety}
"""


@pytest.mark.parametrize(("called", "failed"), [([], set()), (["placeBid"], {"layer tool_use", "layer domain"})])
def test_a_blueprint_runs_as_a_suite(project, called, failed):
    def task(case):
        calls = called if case.name == "bid" else [{"name": "search", "arguments": {"body": "Van"}}]
        return {"output": "Done.", "trajectory": calls}

    rules = Suite(**{"from": save("eval_config.yaml", BLUEPRINT)}, target=task).run().gate.rules
    assert {rule.rule for rule in rules if rule.verdict != "pass"} == failed
    assert {rule.rule: rule.bar for rule in rules}["mean of tool_selection"] == 0.5


def test_the_public_files_run_with_a_stand_in_judge(project, corpus, judge_server):
    project.configure(judge=judge_server.settings())
    for name, n_cases, n_evaluators in (
        ("aws-sample-eval_config.yaml", 10, 13),
        ("strands-experiment-cities.json", 3, 1),
    ):
        result = Suite(**{"from": str(corpus / "cases" / name)}, target=lambda case: "No idea.").run()
        assert (len(result.trials), result.scores.evaluator.nunique()) == (n_cases, n_evaluators)


class UsedTools(peer.Evaluator):
    def __init__(self, score=1.0):
        super().__init__()
        self.score = score

    def evaluate(self, data):
        return [
            EvaluationOutput(
                score=self.score / len(data.actual_trajectory), test_pass=True, reason=str(data.actual_trajectory)
            )
        ]


class LastAnswer(peer.Evaluator):
    evaluation_level = EvaluationLevel.TRACE_LEVEL

    async def evaluate_async(self, data):
        return [
            EvaluationOutput(
                score=0.9, test_pass=False, reason=self._format_trace_level_prompt(self._get_last_turn(data))
            )
        ]


def test_a_users_evaluator_class_runs_as_it_is():
    def scored(entry, tools=("a", "b")):
        return build_evaluators([entry], Path())[0](session_of(turn(tools=tools)))[0]

    assert scored(UsedTools) == ep.Score(0.5, "['a', 'b']", None, True)
    assert scored({"type": UsedTools, "score": 85}).status == scored(UsedTools(), ()).status == "error"
    last = scored(LastAnswer())
    assert (last.score, last.passed) == (0.9, False)
    assert re.search(r"User: Hi.*Tool call: a.*Tool result: ok.*Hello", last.reason, re.DOTALL)
    versions = [build_evaluators([UsedTools(score)], Path())[0].version for score in (1, 1, 0.5)]
    assert versions[0] == versions[1] != versions[2]
    with pytest.raises(ep.InputError, match="Bedrock"):
        build_evaluators([peer.HelpfulnessEvaluator], Path())


class Tells(peer.Evaluator):
    def evaluate(self, data):
        return [EvaluationOutput(score=1, test_pass=True, reason="Checked for ann@shop.example")]


def test_the_reasons_of_a_users_evaluator_class_are_masked(project):
    project.configure(redact=True).write("a.jsonl", turn())
    (reason,) = ep.score("traces", evaluators=[Tells]).reason
    assert reason == ep.redact("Checked for ann@shop.example") != "Checked for ann@shop.example"


def test_a_users_evaluator_class_names_the_extra_that_it_needs(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "strands_evals", None)
    Path("mine.py").write_text("import strands_evals")
    result = project.configure(evaluators=["mine:Mine"]).cli("check")
    assert (result.code, "pip install 'eval-pipeline[strands-evals]'" in result.out + result.err) == (2, True)


def test_the_manuals_configurations_are_valid(project):
    for block in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/moving-in.md").read_text(), re.DOTALL):
        config = load_config(save("example.yaml", block))
        assert config.suites or config.evaluators


def test_the_peers_chaos_cases_keep_their_faults_and_their_baseline(project):
    conditions = {
        "down": {"tool_effects": {"lookup": [effects.Timeout(error_message="Too slow")]}},
        "both": {
            "tool_effects": {"lookup": [effects.CorruptValues(corrupt_ratio=1)]},
            "model_effects": {"*": [effects.FullRefusal()]},
        },
    }
    plain = [PeerCase(name="a", input="a", expected_output="meaning of a")]
    expanded = ChaosCase.expand(plain, conditions, include_no_effect_baseline=True)
    Experiment(cases=expanded, evaluators=[peer.Equals()]).to_file("chaos.json")
    assert ep.load_cases(expanded) == ep.load_cases("chaos.json")
    result = Suite(from_file="chaos.json", target=lambda: agent()).run()
    assert result.trials[["case_name", "passed"]].values.tolist() == [
        ["a|baseline", True], ["a|both", False], ["a|down", False],
    ]  # fmt: skip
    assert result.trials.output[2] == "Error: Too slow"
    assert result.fault_drops.query("measure == 'pass_rate'")[["condition", "drop"]].values.tolist() == [
        ["corrupt_values on lookup (share 1.0) + refusal", 1], ["timeout on lookup", 1],
    ]  # fmt: skip


def test_a_task_may_return_the_peers_session_as_its_trajectory():
    trajectory = peer_data._session(session_of(turn(tools=["find", "pay"])))
    assert [call.name for call in read_reply({"output": "", "trajectory": trajectory}).calls] == ["find", "pay"]
