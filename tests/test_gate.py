import re
from datetime import timedelta
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import eval_pipeline as ep
from eval_pipeline.analysis.gate import decide
from eval_pipeline.assets.gate import GATE_CHECK, gate_check_result
from eval_pipeline.cases.case import Case
from eval_pipeline.config import load_config
from support.results import DAY, write_production, write_run

ROOT = Path(__file__).parents[1]


def rules(decision):
    return {rule.rule: rule.verdict for rule in decision.rules}


@pytest.mark.parametrize(
    ("marks", "gate", "code", "decided_by"),
    [
        ("1 " * 9 + "0", {"pass_rate": 0.9}, 0, None),
        ("1 " * 8 + "0 0", {"pass_rate": "90%"}, 1, "pass_rate"),
        ("1 " * 8 + "X X", {"pass_rate": 0.9}, 1, "pass_rate"),
        ("1 " * 8 + "X X", {}, 1, "layer output"),
        ("X X", {}, 1, "layer output"),
        ("E E E", {"pass_rate": 0}, 3, "coverage"),
        ("- - -", {}, 3, "coverage"),
        ("11 1? ??", {"pass_rate": 0.1}, 3, "coverage"),
        ("1 " * 39 + "E", {"pass_rate": 0.9}, 0, None),
        ("1 " * 36 + "0 0 0 E", {"pass_rate": 0.92}, 3, "pass_rate"),  # 36 of 39 is over the bar, 36 of 40 is not
        ("0 0 E E", {"pass_rate": 0.9}, 1, "pass_rate"),
        ("1 1 1 E", {"pass_rate": 0.7, "min_coverage": 0.7}, 0, None),
        ("1 " * 10, {"pass_rate": 0.9, "confident": True}, 3, "pass_rate"),
        ("1 " * 40, {"pass_rate": 0.9, "confident": True}, 0, None),
        ("110 111", {"pass_hat_k": 0.6}, 1, "pass^3"),
        ("110 111", {"pass_hat_k": {"k": 2, "at_least": 0.6}}, 0, None),
        ("11 11", {"pass_hat_k": {"k": 3, "at_least": 0.6}}, 3, "pass^3"),
        ("111 " * 9 + "11E", {"pass_hat_k": 0.95}, 3, "pass^3"),
        ("6 6", {"evaluators": {"answer": {"pass_rate": 1, "mean": 0.7}}}, 1, "mean of answer"),
        ("1 1", {"evaluators": {"anwser": 0.5}}, 3, "evaluator anwser"),
        ("1 1", {"layers": {"reasoning": 0.5}}, 3, "layer reasoning"),
        ("1 1", {"categories": {"safety": 1}}, 3, "category safety"),
        ("1 1", {"baseline": "gone"}, 3, "baseline"),
    ],
)
def test_verdicts_and_exit_codes(project, marks, gate, code, decided_by):
    write_run(project.lake, "a", gate=gate, answer=marks)
    result = project.cli("gate", "a", "--format", "json")
    assert (result.code, result.json()["decided_by"]) == (code, decided_by)


def test_each_layer_has_its_default_bar(project):
    write_run(project.lake, "a", tools="1" * 18 + "00", thought="1" * 17 + "000", answer="1" * 18 + "00", cost="-" * 20)
    layers = {"layer tool_use": "fail", "layer reasoning": "pass", "layer output": "pass"}
    assert rules(ep.gate("a")) == {"coverage": "pass"} | layers
    assert rules(ep.gate("a", pass_rate=0.5)) == {"coverage": "pass", "pass_rate": "pass"}
    assert rules(ep.gate("a", pass_rate=0.5, layers="default")).items() > layers.items()


def test_a_crash_fails_only_the_evaluators_that_would_have_applied(project):
    write_run(project.lake, "a", answer="1X 11", tools="-X 11", cost="-X --")
    assert {rule.rule: rule.value for rule in ep.gate("a").rules[1:]} == {"layer tool_use": 1, "layer output": 0.75}


def test_a_category_has_its_own_bar(project):
    cases = [Case(name=str(at), input="", category="safety" if at < 2 else None) for at in range(20)]
    write_run(project.lake, "a", cases=cases, answer="0 " + "1 " * 19)
    assert ep.gate("a", pass_rate=0.9, categories={"safety": 1}).reason == "category safety: 50% is under 100%."


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(["11", "11", "10", "00"]), min_size=4, max_size=4), st.sets(st.integers(0, 10), max_size=3)
)
def test_losing_scores_never_makes_a_pass(tmp_path_factory, words, lost):
    lake, marks = ep.Lake(tmp_path_factory.mktemp("lake")), " ".join(words)
    gate = {"pass_rate": 0.7, "pass_hat_k": 0.5, "min_coverage": 0}
    write_run(lake, "whole", gate=gate, answer=marks)
    holed = "".join("E" if at in lost and mark != " " else mark for at, mark in enumerate(marks))
    write_run(lake, "holed", gate=gate, answer=holed)
    assert decide(lake, "holed").verdict in (decide(lake, "whole").verdict, "inconclusive")


@pytest.mark.parametrize(
    ("before", "after", "keys", "verdict", "says"),
    [
        ("1 " * 50, "0 " * 8 + "1 " * 42, {}, "fail", "pass_rate dropped 16.0 points from 'old'"),
        ("9 " * 50, "6 " * 50, {}, "fail", "answer dropped 30.0 points"),
        ("1 " * 50, "0 " + "1 " * 49, {}, "pass", "no significant drop"),
        ("1 " * 50, "0 " + "1 " * 49, {"max_drop": 0.03}, "inconclusive", "not ruled out"),
        ("1 1 1", "1 1 1", {}, "pass", "no significant drop"),
        ("1 1 1", "0 0 1", {}, "inconclusive", "too few cases"),
        ("1 " * 10, "0 " * 5 + "1 " * 5, {}, "inconclusive", "too few cases"),
        ("1 " * 200, "0 0 " + "E " * 8 + "1 " * 190, {}, "inconclusive", "could hide a drop"),
        ("E " * 10, "1 " * 10, {}, "inconclusive", "no case is the same"),
        ("1 " * 4, "1 " * 10, {}, "inconclusive", "only 4 of 10"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_baseline(project, before, after, keys, verdict, says):
    write_run(project.lake, "old", answer=before)
    write_run(project.lake, "new", answer=after)
    rule = ep.gate("new", "old", pass_rate=0, **keys).rules[-1]
    assert (rule.rule, rule.verdict) == ("baseline", verdict)
    assert says in rule.reason


def test_a_stricter_evaluator_is_not_a_regression(project):
    write_run(project.lake, "old", answer="1 " * 20)
    write_run(project.lake, "new", answer="0 " * 20, version="v2")
    assert rules(ep.gate("new", "old", pass_rate=0))["baseline"] == "inconclusive"
    assert list(ep.compare("old", "new").measure) == ["pass_rate"]


def test_compare_lists_what_broke_and_corrects_for_evaluators(project):
    write_run(project.lake, "old", answer="0 " * 10 + "1 " * 90)
    write_run(project.lake, "new", answer="1 " * 10 + "0 0 " + "1 " * 88)
    found = project.cli("compare", "old", "new", "--format", "json").json()
    overall = found["changes"][0]
    assert (overall["difference"], round(overall["p_adjusted"], 4), overall["change"]) == (0.08, 0.0386, "improvement")
    assert [case["case_name"] for case in found["broke"]] == ["case-10", "case-11"]
    assert re.search(r"case-10 +100% +0% +answer +new-10-0", project.cli("compare", "old", "new").out)
    assert len(ep.compare("old", "new", cases=True)) == 12

    write_run(project.lake, "b", answer="1 " * 20, tools="1 " * 20)
    write_run(project.lake, "apart", answer="0 " * 6 + "1 " * 14, tools="1 " * 14 + "0 " * 6)
    answer = ep.compare("b", "apart").set_index("measure").loc["answer"]
    assert (answer.p_value, answer.p_adjusted) == pytest.approx((2 / 64, 1 - (62 / 64) ** 2))
    assert answer.change == "none"
    write_run(project.lake, "together", answer="0 " * 6 + "1 " * 14, tools="0 " * 4 + "1 " * 16)
    assert list(ep.compare("b", "together").change) == ["regression", "regression", "none"]


def test_an_edited_case_is_not_paired(project):
    write_run(project.lake, "old", answer="1 1")
    write_run(
        project.lake, "new", answer="1 0", cases=[Case(name="case-0", input="Hi"), Case(name="case-1", input="?")]
    )
    result = project.cli("compare", "old", "new")
    assert "on 1 paired" in result.out
    assert "edited in between: case-1" in result.err


def test_cases_and_suites_are_flagged(project):
    write_run(project.lake, "a", answer="000 101 111 11E XXX")
    cases = ep.gate("a").cases().fillna("")
    assert list(cases.flag) == ["never_passes", "flaky", "", "unscored", "never_passes"]
    assert list(cases.failed_on) == ["answer", "answer", "", "", "the agent raised"]
    assert re.search(r"layer output .* fail  <- decides", project.cli("gate", "a").out)
    for run, kind, marks in (("b", "capability", "1 1"), ("c", "regression", "1 1"), ("d", "capability", "1 E")):
        write_run(project.lake, run, kind=kind, answer=marks)
        assert ("saturated" in project.cli("gate", run).err) == (run == "b")


def test_the_gate_is_the_configured_one_then_the_recorded_one(project):
    write_run(project.lake, "a", gate={"pass_rate": 0.9}, answer="1 0")
    assert project.cli("gate", "a").code == 1
    project.configure(suites={"suite": {"gate": {"pass_rate": 0.5}}, "strict": {}})
    assert project.cli("gate", "a").code == 0
    assert project.cli("gate", "a", "--suite", "strict").code == 1
    assert project.cli("gate", "a", "--pass-rate", "60%").code == 1
    with pytest.raises(AssertionError, match="fail: pass_rate: 50% is under 60%"):
        ep.gate("a", pass_rate=0.6).require()


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["gate", "nihgtly"], "Did you mean 'nightly'?"),
        (["gate", "nightly", "--baseline", "gone"], "no run 'gone'"),
        (["gate", "nightly", "--pass-rate", "90"], "such as 0.9 or 90%"),
        (["gate", "../x"], "cannot name a run"),
        (["ab", "1", "2"], "No production session has the agent version '1'"),
    ],
)
def test_wrong_usage(project, arguments, says):
    write_run(project.lake, "nightly", answer="1")
    result = project.cli(*arguments)
    assert (result.code, says in result.err) == (2, True), result.err


def test_an_inconclusive_gate_blocks_what_follows_it(project):
    write_run(project.lake, "a", answer="1 E")

    @dg.asset(check_specs=[dg.AssetCheckSpec(GATE_CHECK, asset="graded", blocking=True)])
    def graded():
        return dg.MaterializeResult(check_results=[gate_check_result(decide(project.lake, "a"))])

    @dg.asset(deps=[graded])
    def release():
        pass

    result = dg.materialize([graded, release], raise_on_error=False)
    (check,) = result.get_asset_check_evaluations()
    assert (check.passed, check.metadata["verdict"].value) == (False, "inconclusive")
    assert not result.asset_materializations_for_node("release")


@pytest.mark.parametrize(
    ("candidate", "options", "code", "says"),
    [
        ("1" * 60 + "0" * 40, [], 1, "dropped 30.0 points"),
        ("1" * 88 + "0" * 12, [], 0, "no significant drop"),
        ("1" * 88 + "0" * 12, ["--max-drop", "5%"], 3, "not ruled out"),
        ("1" * 10, [], 3, "10 scored sessions"),
        ("1" * 80 + "E" * 20, [], 3, "80% of one version's rows"),
    ],
    ids=range(5),
)
def test_ab(project, candidate, options, code, says):
    write_production(project.lake, "a", "1" * 180 + "0" * 20, agent="1.0")
    write_production(project.lake, "earlier", "0" * 500, agent="1.0", day=DAY - timedelta(1))
    write_production(project.lake, "b", candidate, agent="2.0")
    result = project.cli("ab", "1.0", "2.0", "--format", "json", *options)
    (row,) = result.json()["evaluators"]
    assert (result.code, row["baseline"], says in row["reason"]) == (code, 0.9, True)


def test_ab_does_not_compare_across_a_changed_judge(project):
    write_production(project.lake, "a", "1" * 50, agent="1.0", day=DAY - timedelta(1))
    write_production(project.lake, "b", "0" * 50, agent="2.0", version="v2")
    assert list(ep.ab("1.0", "2.0").verdict) == ["inconclusive"]
    write_production(project.lake, "b", "0" * 50, agent="2.0", evaluator="another")
    result = project.cli("ab", "1.0", "2.0", "--evaluator", "judge")
    assert "side by side" in result.err
    assert "INCONCLUSIVE  judge: no version" in result.out


def test_the_manuals_examples(project):
    page = (ROOT / "docs/gates.md").read_text()
    for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        Path("example.yaml").write_text(block)
        assert load_config("example.yaml").suites
    write_run(project.lake, "v1", answer="1 " * 20)
    write_run(project.lake, "v2", answer="1 " * 19 + "0")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec(code, names)
    assert list(names["broke"].case_name) == ["case-19"]
