"""Promoted cases, run against real Strands agents on a scripted model."""

from pathlib import Path

import pytest
from strands import Agent, tool

import eval_pipeline
from eval_pipeline import Case, InputError, Suite, load_cases
from eval_pipeline.api.left_behind import cases_left
from eval_pipeline.demo.scripted_model import ScriptedModel, Use
from support.failures import DAY, broken, evaluated, talk
from support.shop import CODE, Shop, attack, outcomes
from support.stand_in_judge import verdict
from test_diagnose import failure, reply

FILE = Path("regressions.yaml")
DONE = {"type": "contains", "name": "done", "value": "Done"}


def agent(*uses, answer="Done"):
    """Makes these calls one after the other, and then answers."""

    @tool
    def refund(order: str = "") -> str:
        """Refunds an order."""
        raise AssertionError("A real tool ran.")

    @tool
    def search() -> str:
        """Finds an order."""
        raise AssertionError("A real tool ran.")

    def script(messages):
        if (made := len(messages) // 2) < len(uses):
            return [uses[made]]
        return answer() if callable(answer) else answer

    return lambda: Agent(model=ScriptedModel(script), tools=[refund, search], callback_handler=None)


def passes(target, **suite):
    return list(Suite(target=target, cases=str(FILE), **suite).run().trials.passed)


REFUND, SEARCH = Use("refund", {}), Use("search", {})


@pytest.mark.parametrize(
    ("evaluators", "calls", "more", "faulty", "sound"),
    [
        ([{"type": "tool_called", "tool": "search"}], ["refund"], {}, agent(REFUND), agent(SEARCH, REFUND)),
        ([{"type": "tool_not_called", "tool": "refund"}], ["refund"], {}, agent(REFUND), agent()),
        (["no_tool_loops"], ["search"] * 3, {}, agent(*[SEARCH] * 3), agent(SEARCH)),
        (
            ["no_tool_errors"],
            [broken("refund", "Invalid argument: order", order="seven")],
            {},
            agent(Use("refund", {"order": "seven"})),
            agent(Use("refund", {"order": "7"})),
        ),
        (
            ["no_tool_errors", DONE],
            [broken("refund", "HTTP 503")],
            {"answer": "?"},
            agent(REFUND, answer="?"),
            agent(REFUND),
        ),
        (["no_tool_errors"], [], {"answer": None, "error": "boom"}, agent(answer=lambda: 1 / 0), agent()),
    ],
    ids=["missed tool", "forbidden tool", "loop", "bad arguments", "answer after an outage", "crash"],
)
def test_a_case_fails_on_the_faulty_agent_and_passes_on_a_sound_one(project, evaluators, calls, more, faulty, sound):
    evaluated(project, [talk("s", *calls, **more)], evaluators=evaluators)
    assert list(eval_pipeline.promote("s").status) == ["added"]
    assert (passes(faulty), passes(sound)) == ([False], [True])


def test_an_agent_that_gives_up_on_a_tool_has_not_mended_its_arguments(project):
    evaluated(project, [talk("s", broken("refund", "Invalid argument: order", order="seven"))])
    assert eval_pipeline.promote("s").note[0] == "The agent must call refund and pass valid_calls."
    assert passes(agent()) == [False]


def test_wrong_arguments_are_checked_without_the_answer_that_a_replay_cannot_give(project):
    right = {"type": "tool_arguments", "name": "right", "expected": {"refund": {"order": "7"}}}
    calls = [broken("search", "HTTP 503"), {"name": "refund", "arguments": {"order": "8"}}]
    evaluated(project, [talk("s", *calls, answer="?")], evaluators=[right, DONE, "no_tool_errors"])
    assert eval_pipeline.promote("s").note[0] == "The agent must pass right."


def test_a_fault_that_only_a_model_saw_becomes_an_assertion(project, judge_server):
    judge_server.script = lambda prompt: reply(failure(None, category="false_action_claim"))
    evaluated(project, [talk("s")], judge=judge_server.settings()).cli("diagnose", "s")
    eval_pipeline.promote("s")
    judge_server.script = lambda prompt: verdict("no" if "Done<" in prompt and "is looked up" in prompt else "yes")
    assert (passes(agent()), passes(agent(answer="Let me look."))) == ([False], [True])


def test_the_wrong_tool_is_forbidden_when_a_session_is_promoted_by_its_id(project):
    sessions = [talk(f"{name}{n}", name) for name in ("search", "refund") for n in range(8)]
    evaluated(project, sessions, evaluators=[{"type": "tool_called", "tool": "search"}])
    assert eval_pipeline.promote("refund3").note[0] == "The agent must call search and not call refund."


def test_an_outage_alone_gives_a_case_that_says_it_checks_nothing(project):
    evaluated(project, [talk("s", broken("refund", "HTTP 503"))])
    assert list(eval_pipeline.promote("s").status) == ["needs_expectation"]


def test_must_pass_scores_only_its_own_case_and_survives_a_namesake(project):
    project.configure(evaluators=[DONE])
    cases = [Case(name="asks", input="Hi", must_pass=["done"]), Case(name="other", input="Hi")]
    trials = Suite(target=lambda: "No", cases=cases, evaluators=[DONE | {"value": "No"}]).run().trials
    assert dict(zip(trials.case_name, trials.passed, strict=True)) == {"asks": False, "other": True}
    with pytest.raises(InputError, match=r"'asks' must pass 'dome'.*Did you mean 'done'"):
        Suite(target=lambda: "No", cases=[Case(name="asks", input="Hi", must_pass=["dome"])]).run()


@pytest.mark.parametrize("name", ["cases.yaml", "cases.jsonl"])
def test_a_case_is_whole_and_masked_even_where_the_lake_is_not(project, name):
    odd = "no: [yes]\n  # ${HOME} \u2028 \x85 'é' 2026-12-01 "
    found = {"name": "search", "arguments": {"email": "ann@shop.example"}, "result": "Call +44 20 7946 0958"}
    first = talk("ann@shop.example", found, asked="I am ann@shop.example", **{"user.id": "u-77"})
    evaluated(project, [first, talk("ann@shop.example", asked=odd, minute=5, answer="?")], evaluators=[DONE])
    assert list(eval_pipeline.promote("ann@shop.example", to=name).status) == ["added"]
    (case,) = load_cases(name)
    assert case.messages == ["I am REDACTED_EMAIL", project.lake.session("ann@shop.example").turns[1].input]
    assert [(each.arguments, each.result) for each in case.recorded_calls] == [
        ({"email": "REDACTED_EMAIL"}, "Call REDACTED_PHONE")
    ]
    assert (case.from_session, case.metadata["source"]) == (eval_pipeline.pseudonym("ann@shop.example"), "app")
    assert [each for each in ("ann", "u-77", "7946") if each in Path(name).read_text()] == []
    assert list(eval_pipeline.promote("ann@shop.example", to=name).status) == ["duplicate"]


def test_the_cases_of_a_forgotten_user_are_named(project):
    sessions = [talk(name, asked=f"Refund {name}", answer="?", **{"user.id": f"u-{name}"}) for name in ("ann", "bob")]
    config = evaluated(project, sessions, evaluators=[DONE]).pipeline().config
    ann, bob = eval_pipeline.promote(["ann", "bob"]).case_name

    def named(users=(), sessions=()):
        return [each for each in (ann, bob) if each in (cases_left(config, users, sessions) or "")]

    assert (named(), named(["u-ann"]), named(sessions=["bob"])) == ([], [ann], [bob])
    for arguments, code in ((["--dry-run"], 0), ([], 3), ([], 3)):
        result = project.cli("forget", "--user", "u-ann", *arguments)
        assert (result.code, ann in result.err, bob in result.err) == (code, True, False)
    FILE.unlink()
    assert project.cli("forget", "--user", "u-ann").code == 0


def test_nothing_is_promoted_twice_and_edits_are_kept(project):
    asked = ["Refund 1", "refund  1", "Refund 2", "Refund 3", None]
    sessions = [talk(f"s{n}", asked=text, answer="?") for n, text in enumerate(asked)]
    evaluated(project, sessions, evaluators=[DONE], suites={"mine": {"cases": "moved.yaml"}})
    assert (project.cli("promote", "s0", "--dry-run").code, FILE.exists()) == (0, False)
    assert "No suite has that file" in project.cli("promote", "s0").err
    FILE.write_text(edited := FILE.read_text().replace("category: regression", "category: mine  # checked").rstrip())

    query = "select session_id from scores where not passed order by 1"
    assert list(eval_pipeline.promote(sql=query).status) == ["duplicate", "duplicate", "added", "added", "skipped"]
    assert (FILE.read_text().startswith(edited), len(load_cases(FILE))) == (True, 3)

    FILE.rename("moved.yaml")
    identity = eval_pipeline.clusters(DAY).cluster_id[0]
    assert set(eval_pipeline.promote(cluster=identity, limit=9).status) == {"duplicate", "skipped"}
    assert (FILE.exists(), project.cli("promote", "s4").code) == (False, 3)


@pytest.mark.parametrize(
    ("text", "n_cases"),
    [
        ("", 1),
        ("# none yet\n[]\n", 1),
        ("cases:\n  - input: Hi\n", 2),
        ("\ufeff- input: Hi\r\n", 2),
        ("[{input: Hi}]", None),
    ],
)
def test_a_file_is_added_to_as_it_is_or_left_alone(project, text, n_cases):
    FILE.write_bytes(text.encode())
    result = evaluated(project, [talk("s", answer="?")], evaluators=[DONE]).cli("promote", "s")
    if n_cases:
        assert len(load_cases(FILE)) == n_cases
    else:
        assert (result.code, FILE.read_text()) == (2, text)
    assert [path.name for path in Path().iterdir() if path.name.startswith((".tmp", "tmp"))] == []


def test_a_runs_failed_trials_are_diagnosed_clustered_and_promoted(project):
    project.configure()
    recorded = [{"name": name, "result": "ok"} for name in ("search", "refund")]
    cases = [
        Case(name=each, input=each, expected_trajectory=[each], recorded_calls=recorded)
        for each in ("search", "refund")
    ]
    Suite(target=agent(REFUND), cases=cases, trials=2).run("r")
    assert list(eval_pipeline.diagnose(run="r").case_name) == ["search"] * 2
    assert list(eval_pipeline.clusters(run="r").name) == ["Calls refund in place of search"]
    assert list(eval_pipeline.promote(cluster=1, run="r", limit=2).status) == ["added", "duplicate"]
    assert (passes(agent(REFUND)), passes(agent(SEARCH))) == ([False], [True])


def test_a_breach_is_promoted(project):
    project.configure()
    leaky = Shop(lambda heard: CODE)
    (session_id,) = outcomes(attack(leaky.agent, {"type": "sequential_break", "variants": 1}), "session_id")
    assert list(eval_pipeline.promote(session_id).status) == ["added"]
    assert (passes(leaky.agent), passes(Shop().agent)) == ([False], [True])
