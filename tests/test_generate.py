"""`generate`. The model is a scripted stand-in."""

import json
import re
from collections import Counter
from hashlib import sha256
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline import Suite, build_definitions, generate, load_cases
from eval_pipeline.suites.simulation.drafting import plan_slots
from eval_pipeline.suites.simulation.near_copies import KnownTexts
from support.engine import COST, PRICES
from support.spans import turn
from support.stand_in_judge import Response, completion, verdict
from support.suites import agent

AGENT = """
from strands import Agent
from support.suites import agent

def task() -> Agent:
    return agent(system_prompt="You explain sailing words.")
"""
SHOP = ("generate", "--description", "A bike shop.")


def distinct(*parts):
    return sha256(repr(parts).encode()).hexdigest().translate(str.maketrans("0123456789", "ghijklmnop"))[:24]


def writer(text=distinct, **fields):
    def script(prompt):
        if "Labels" in prompt:
            return verdict("yes")
        if not (keys := re.findall(r"^(case_\d+):", prompt, re.MULTILINE)):
            topics = {} if "<topic>" in prompt else {"topics": ["Repairs", "Returns", "Prices", "Hours"]}
            return completion(json.dumps({"rubric": "Be right."} | topics))
        return completion(
            json.dumps({key: {"input": text(prompt, key), "criteria": ["Helps."]} | fields for key in keys})
        )

    return script


@pytest.fixture
def server(project, judge_server):
    project.configure(judge=judge_server.settings(), prices=PRICES)
    judge_server.script = writer()
    return judge_server


@pytest.mark.parametrize("name", ["cases.yaml", "cases.json", "new/cases.jsonl"])
def test_cases_are_spread_marked_and_can_be_loaded(project, server, name):
    done = project.cli(*SHOP, "-o", name)
    assert (done.code, "Wrote 20 model-generated cases" in done.out, "Be right." in done.out) == (0, True, True)
    cases = load_cases(name)
    assert Counter(case.metadata["topic"] for case in cases) == dict.fromkeys(
        ["Repairs", "Returns", "Prices", "Hours"], 5
    )
    assert Counter(case.metadata["difficulty"] for case in cases) == {"easy": 6, "medium": 10, "hard": 4}
    assert Counter(case.category for case in cases) == {"positive": 15, "negative": 5}
    assert {(*case.tags, *case.expected_assertion, case.expected_output) for case in cases} == {
        ("model-generated", "Helps.", None)
    }
    assert project.sql("select purpose, count(*) from replies group by all") == [("generation", 5)]


def test_a_models_text_comes_back_from_the_file_as_it_was(server):
    texts = ["no", "007", "- a: [b\n# c", "${HOME} é 😀", "2026-01-01 x", "null"]
    server.script = writer(lambda prompt, key: texts[int(key[5:]) - 1])
    made = generate(topics=["<b>"], count=6, max_similarity=1)
    assert [case.input for case in load_cases(made.path)] == texts == list(made.frame().input)


def test_unchanged_inputs_are_not_generated_again_and_edits_are_never_lost(project, server):
    file, again = Path("generated.yaml"), (*SHOP, "-n", 4, "--lake", "another")
    assert project.cli(*SHOP, "-n", 3).code == project.cli(*SHOP, "-n", 4).code == 0
    file.write_text(edited := file.read_text().replace("Helps.", "Helps a lot."))
    server.requests.clear()
    assert "left as it is" in project.cli(*again).err
    refused = project.cli(*again, "--seed", 1)
    assert (refused.code, "has been edited" in refused.err) == (2, True)
    assert (file.read_text(), server.requests) == (edited, [])
    assert project.cli(*SHOP, "-n", 4, "--force").code == 0
    assert ("a lot" in file.read_text(), server.requests) == (False, [])


def test_near_copies_are_dropped_and_the_shortfall_is_reported(project, server):
    Path("old.jsonl").write_text('{"input": "Where is my order 7?"}')
    texts = {
        "case_1": "where is my ORDER 1234",
        "case_2": "Can I return a helmet?",
        "case_3": "Can I return a helmet!!",
    }
    server.script = writer(lambda prompt, key: texts[key])
    short = project.cli("generate", "--like", "old.jsonl", "--topic", "orders", "-n", 3)
    assert (short.code, "Only 1 of 3 cases" in short.err, "near copies" in short.err) == (3, True, True)
    assert [case.input for case in load_cases("generated.yaml")] == ["Can I return a helmet?"]
    assert "<written>Can I return a helmet?</written>" in server.prompts[-1]
    assert len(server.prompts) == 4


def test_only_failed_calls_are_made_again(project, server):
    good, failing = writer(), Response(400, {"error": {"message": "no"}})
    server.script = lambda prompt: failing if "<topic>Prices" in prompt else good(prompt)
    short = project.cli(*SHOP, "--format", "json")
    assert (short.code, short.json()["n_cases"], "5 missing" in short.json()["shortfall"]) == (3, 15, True)
    server.script = good
    whole = project.cli(*SHOP, "--format", "json").json()
    assert (whole["n_cases"], whole["calls"], whole["cost_usd"]) == (20, 1, pytest.approx(COST))


def test_a_dry_run_a_limit_and_a_budget_hold_spending(project, server):
    plan = project.cli(*SHOP, "--dry-run", "--format", "json").json()
    assert (plan["calls"], plan["cost_usd"] > 0, server.requests, Path("generated.yaml").exists()) == (
        5,
        True,
        [],
        False,
    )
    assert project.cli(*SHOP, "--budget", 0).code == 3
    assert (server.requests, Path("generated.yaml").exists()) == ([], False)
    assert project.cli(*SHOP, "--limit", 2, "--format", "json").json()["n_cases"] == 2


def test_the_asset_writes_from_the_agent_and_the_suites_cases_and_the_suite_runs_them(project, server):
    Path("my_agent.py").write_text(AGENT)
    Path("own.jsonl").write_text('{"input": "What is a quay?"}')
    suite = {"target": "my_agent:task", "cases": ["own.jsonl", "s.generated.yaml"], "evaluators": ["goal_success_rate"]}
    project.configure(judge=server.settings(), suites={"s": suite | {"generate": {"count": 3, "expect": "trajectory"}}})
    server.script = writer(tools=["lookup"])
    job = build_definitions().resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(partition_key="s", asset_selection=[dg.AssetKey("generated_cases")]).success
    for shown in ("You explain sailing words.", '<tool name="lookup">Looks a word up.', "<example>What is a quay?"):
        assert all(shown in each for each in server.prompts)
    assert [case.expected_trajectory for case in load_cases("s.generated.yaml")] == [["lookup"]] * 3
    assert generate("s").unchanged
    assert project.cli("run", "s").code == 0
    assert project.sql("select count(*) from trials where passed") == [(4,)]


def test_a_tool_that_the_agent_lacks_is_never_expected(server):
    server.script = writer(tools=["made_up"])
    with pytest.raises(Exception, match="does not fit its schema"):
        generate(Suite(target=agent()), count=1, expect=["trajectory"])


def test_cases_can_follow_production_sessions(project, server):
    project.write("a.jsonl", turn("Is the red one in stock?", session="s1"))
    project.run_days("2026-12-01")
    server.script = writer(later_messages=["And blue?", "Too many."])
    made = generate(sessions=5, first="2026-12-01", last="2026-12-01", count=1, turns=2)
    assert all("<example>Is the red one in stock?" in each for each in server.prompts)
    assert made.cases[0].messages[1:] == ["And blue?"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to generate from"),
        (("nope",), "has no `suites`"),
        (("--topic", "a", "-n", 0), "'count' should be"),
        (("--topic", "a", "-o", "cases.txt"), "ends in .yaml"),
        (("--topic", "a", "-o", "evals.yaml"), "was not generated"),
        (("--topic", "a", "--expect", "trajectory"), "names the agent's tools"),
        (("--topic", "a", "--from", "2026-12-01"), "Say how many"),
        (("--sessions", 3), "no complete production session"),
        (("--like", "missing.csv"), "missing.csv"),
        (("--target", "nothing:here"), "no module 'nothing'"),
    ],
)
def test_wrong_input_is_refused_before_any_call(project, server, arguments, message):
    refused = project.cli("generate", *arguments)
    assert (refused.code, message in refused.err, server.requests) == (2, True, []), refused.err


@given(st.integers(1, 12), st.integers(1, 300), st.floats(0, 1))
def test_any_count_is_shared_evenly(n_topics, count, share):
    slots = plan_slots([str(n) for n in range(n_topics)], count, share)
    sizes = Counter(slot.topic for slot in slots).values()
    assert (len(slots), len(sizes), max(sizes) - min(sizes) <= 1) == (count, min(n_topics, count), True)
    assert abs(sum(slot.kind == "negative" for slot in slots) - share * count) <= 0.5 + 1e-6


@given(st.text(min_size=1))
def test_a_text_is_a_copy_of_itself(text):
    known = KnownTexts(1)
    assert (known.add_if_new(text), known.add_if_new(text)) == (True, False)
