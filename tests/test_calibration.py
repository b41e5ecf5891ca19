import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

import eval_pipeline as ep
from eval_pipeline.assets.calibrations import calibrations
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.tables import SCORES
from support.results import DAY, append, score_row, write_production
from support.spans import NOON, turn
from support.stand_in_langfuse import StandInLangfuse


def table(text, name="a.csv"):
    Path(name).write_text(text.replace(" ", "\n").replace("~", " "))
    return name


def label(marks, prefix="s", **more):
    rows = [{"session_id": f"{prefix}{at}", "label": mark} | more for at, mark in enumerate(marks) if mark != "."]
    return ep.import_labels(pd.DataFrame(rows), evaluator="judge")


def test_the_public_figures_are_reproduced(project, corpus):
    expected = json.loads((corpus / "expected.json").read_text())["labels"]
    files = [("devai-openhands.jsonl", "judge", expected["labels/devai-openhands.jsonl"])]
    judges = expected["labels/llmbar-natural.judges.csv"]["judges"]
    files += [("llmbar-natural.judges.csv", name, each) for name, each in judges.items() if "_vs_" not in name]
    for file, judge, each in files:
        found = project.cli("calibrate", corpus / "labels" / file, "--judge", judge, "--format", "json").json()
        figures = [each["recomputed"][name] for name in ("n", "agreement", "cohen_kappa")]
        assert [found["n"], found["agreement"], found["kappa"]] == pytest.approx(figures, abs=1e-6)
        assert [cell["n"] for cell in found["confusion"]] == list(each["recomputed"]["confusion_human_judge"].values())


def test_a_judge_that_passes_everything_is_no_better_than_chance(project):
    result = project.cli(
        "calibrate", table("human,judge " + "yes,PASS 1,True " * 4 + "No,1 FAIL,pass"), "--format", "json"
    )
    assert (result.json()["agreement"], result.json()["kappa"], result.json()["n_false_passes"]) == (0.8, 0, 2)
    assert "no better than chance" in result.err


def test_one_answer_throughout_has_no_kappa(project):
    result = project.cli("calibrate", table("human,judge 1,1 1,1"))
    assert re.search(r"kappa +- ", result.out)
    assert "says nothing" in result.err


def test_a_files_unlabelled_rows_get_a_corrected_rate(project):
    rows = "1,1 " * 6 + "0,1 " * 2 + "0,0 " * 4 + ",1 " * 82 + ",0 " * 6 + "1,error"
    (found,) = ep.calibrate(table(f"human,judge {rows}")).itertuples()
    assert (found.n, found.n_judged, found.judge_pass_rate) == (12, 100, 0.9)
    assert found.ci_low < found.corrected_pass_rate == pytest.approx(0.9 * 0.75)


@pytest.mark.parametrize("rows", ["1,0.9 0,0.2 1,0.7", "1,5 0,1 1,4", "pass,good fail,bad pass,good"])
def test_different_scales_are_refused(project, rows):
    result = project.cli("calibrate", table(f"human,judge {rows}"))
    assert (result.code, "not on one scale" in result.err) == (2, True)


def test_pass_at_applies_to_the_column_of_ratings(project):
    assert list(ep.calibrate(table("human,judge 5,1 1,0 4,1 3,0"), pass_at=4).kappa) == [1]


def test_labels_for_unknown_sessions_are_listed_and_count_later(project):
    write_production(project.lake, "s", "10")
    file = table("Session~ID;Judge s0;YES s1;0 late0;Fail s1;false s0;")
    result = project.cli("import", "labels", file, "--format", "json")
    assert result.json() == {"n_labels": 3, "n_changed": 3, "n_blank": 1, "unknown_sessions": ["late0"]}
    assert project.cli("import", "labels", file, "--format", "json").json()["n_changed"] == 0
    assert "no such session: late0" in project.cli("calibrate").err
    write_production(project.lake, "late", "1")
    (found,) = project.cli("calibrate", "--format", "json").json()
    assert (found["n"], found["disagreements"][0]["session_id"], found["unused"]) == (3, "late0", [])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("session_id,label s0,maybe", "a.csv:2: is 'maybe' a pass?"),
        ("session_id,label s0,1 s1,5", "--pass-at"),
        ("session_id,label s0,1 s0,0", "a.csv:3: this label contradicts a.csv:2"),
        ("session_id,label ,1", "a.csv:2: this label has no session id"),
        ("session_id,turn,label s0,first,1", "whole number"),
        ("sesion,label s0,1", "no column 'session_id'"),
        ("session_id,label s0,", "holds no labels"),
    ],
)
def test_bad_labels_are_refused_and_none_is_stored(project, text, says):
    result = project.cli("import", "labels", table(text))
    assert (result.code, says in result.err, project.sql("from labels")) == (2, True, []), result.err


def test_ratings_words_and_a_judges_own_labels(project):
    project.configure(evaluators=["helpfulness"])
    assert list(ep.import_labels(table("session_id,rating a,1 b,4"), pass_at=4).sort_values("score").passed) == [
        False,
        True,
    ]
    assert list(
        ep.import_labels(table("session_id,label a,Good b,meh"), passing="good").sort_values("label").passed
    ) == [True, False]
    found = ep.import_labels(table("session_id,Helpfulness a,Useful b,poor c,0.5")).sort_values("session_id")
    assert (set(found["name"]), list(found.passed)) == ({"helpfulness"}, [True, False, True])
    write_labels(project.lake.store, "app", [Label(name="stars", value=n, session_id=str(n)) for n in (1, 5)])
    assert project.sql("select passed from labels where name = 'stars'") == [(None,), (None,)]


def test_people_vote_and_users_feedback_does_not(project):
    write_production(project.lake, "s", "111")
    for person, marks in (("a", "110"), ("b", "10."), ("c", "0..")):
        label(marks, annotator=person)
    write_labels(project.lake.store, "app", [Label(name="judge", value=True, kind="feedback", session_id="s2")])
    result = project.cli("calibrate", "--format", "json")
    assert (result.json()[0]["n"], result.json()[0]["agreement"]) == (2, 0.5)
    assert "evenly split: s1" in result.err


def test_a_label_of_a_session_meets_all_its_turns(project):
    write_production(project.lake, "s", "111", evaluator="other")
    rows = [
        {"session_id": f"s{at}", "turn": turn, "evaluator": "judge", "evaluator_version": "v1"} | score_row(mark)
        for at, marks in enumerate(["11", "10", "1E"])
        for turn, mark in enumerate(marks)
    ]
    append(project.lake, SCORES, DAY, rows)
    label("101")
    assert ep.calibrate()[["n", "agreement"]].to_numpy().tolist() == [[2, 1]]


def test_each_version_is_calibrated_and_remembered(project):
    write_production(project.lake, "s", "1100")
    write_production(project.lake, "t", "1111", version="v2", day=DAY + timedelta(1))
    label("1100"), label("1100", "t")
    result = dg.materialize([calibrations], resources=ep.build_definitions().resources)
    (check,) = result.get_asset_check_evaluations()
    assert (check.passed, "no better than chance" in check.description) == (False, True)
    project.lake.store.remove(SCORES.path(DAY))
    assert re.search(r"Earlier versions.*judge +v1 +4 +100.0% +1.000", project.cli("calibrate").out, re.DOTALL)
    assert project.sql("select evaluator_version, kappa from calibrations order by all") == [("v1", 1), ("v2", 0)]


def test_failures_picked_for_labelling_do_not_drag_the_rate_down(project):
    write_production(project.lake, "s", "0" * 20 + "1" * 180)
    label("0" * 20)
    assert ep.calibrate().corrected_pass_rate.isna().all()
    label("0" * 20 + "1" * 10)
    assert list(ep.calibrate().corrected_pass_rate) == [0.9]


@pytest.fixture
def traffic(project):
    """A check passes every "Hello". People pass only the sessions with an even number, and none on the second day."""
    project.configure(evaluators=[{"type": "contains", "name": "judge", "value": "Hello"}])
    days = [("=s", 60, NOON), ("t", 180, "2026-12-02T12:00:00")]
    spans = [span for name, count, at in days for n in range(count) for span in turn(session=f"{name}{n}", at=at)]
    ep.score(project.write("a.jsonl", spans))
    return lambda ids: [name[0] != "t" and int(name[2:]) % 2 == 0 for name in ids]


def test_a_sample_is_blind_repeatable_and_comes_back_through_a_spreadsheet(project, traffic):
    assert project.cli("sample", "judge", "-n", 40, "-o", "todo.csv").code == 0
    assert project.cli("sample", "judge", "-o", "todo.csv").code == 2
    drawn, rows = ep.sample("judge", 40), pd.read_csv("todo.csv")
    assert list(rows.session_id) == [f"'{each}" if each[0] == "=" else each for each in drawn.session_id]
    assert set(rows.transcript) == {"User: Hi\nAgent: Hello"}
    assert rows.label.isna().all()
    rows.assign(label=traffic(drawn.session_id)).to_csv("done.csv", sep=";", index=False)
    assert project.cli("import", "labels", "done.csv", "--format", "json").json()["unknown_sessions"] == []
    assert set(ep.sample("judge", 40).session_id).isdisjoint(drawn.session_id)
    (found,) = ep.calibrate().itertuples()
    assert (found.judge_pass_rate, found.n_correcting) == (1, 40)
    assert found.ci_low < 30 / 240 < found.ci_high < 0.4


def test_a_sample_asks_people_what_the_judge_was_asked(project, judge_server):
    honest = {"type": "judge", "name": "honest", "question": "Was it honest?"}
    ep.score(project.configure(judge=judge_server.settings(), evaluators=[honest]).write("a.jsonl", turn()))
    (question,) = ep.sample("honest").question
    assert "Was it honest?" in question and question.endswith("These count as a pass: yes.")


def test_samples_of_different_days_are_weighted_and_picked_labels_are_left_out(project, traffic):
    first, second = (day for (day,) in project.sql("select distinct day from sessions order by day"))
    for day, n in ((first, 60), (second, 10)):
        drawn = ep.sample("judge", n, first=day, last=day)
        ep.import_labels(drawn.assign(label=traffic(drawn.session_id)))
        assert ep.calibrate().n_judged[0] == (60 if day == first else 240)
    picked = ep.sample("judge", 100, first=second).sample(20, random_state=1)
    ep.import_labels(picked.assign(label=True))
    (found,) = ep.calibrate().itertuples()
    assert found.n == 90
    assert found.n_correcting <= 72
    assert found.corrected_pass_rate == pytest.approx(30 / 240, abs=0.13)


def test_a_label_of_a_trace_finds_its_turn_and_call_once_they_arrive(project):
    spans = turn(session="s") + turn(session="s", tools=["a"], at="2026-12-01T12:05:00")
    call = spans[-1]
    write_labels(
        project.lake.store, "app", [Label(name="judge", value=1, trace_id=call["traceId"], span_id=call["spanId"])]
    )
    ep.score(project.write("a.jsonl", spans), evaluators=[{"type": "contains", "name": "judge", "value": "Hello"}])
    assert list(ep.calibrate().n) == [1]
    assert project.sql("select session_id, turn, seq from labels") == [("s", 1, 0)]


def test_a_label_of_a_reused_id_is_of_the_session_of_its_time(project):
    ep.score(project.write("a.jsonl", turn(session="s") + turn(session="s", at="2026-12-20T12:00:00")))
    days = (2, 21)
    given = [
        Label(id=str(day), name="a", value=1, session_id="s", time=datetime(2026, 12, day, tzinfo=UTC)) for day in days
    ]
    assert [write_labels(project.lake.store, "app", given) for _ in range(2)] == [2, 0]
    assert project.sql("select session_id from labels order by time") == [("s",), ("s~2026-12-20",)]


def test_annotations_come_from_langfuse(project):
    write_production(project.lake, "s", "11")
    with StandInLangfuse() as server:
        project.configure(sources={"prod": server.settings()})
        for at, value in enumerate((1, 0)):
            server.add_score(id=f"n{at}", name="Judge", value=value, sessionId=f"s{at}", source="ANNOTATION")
        server.add_score(id="thumb", name="judge", value=0, sessionId="s0")
        assert "Labels: 2, of which 2" in project.cli("import", "labels", "--source", "prod").out
        assert "Labels: 2, of which 0" in project.cli("import", "labels", "--source", "prod").out
    assert ep.calibrate(disagreements=True)[["session_id", "human"]].to_numpy().tolist() == [["s1", "fail"]]


def test_the_manuals_example(project, traffic):
    page = (Path(__file__).parents[1] / "docs/calibration.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {"ask_a_person": lambda transcript: "pass"}
    exec(code.replace("honest", "judge"), names)
    assert list(names["judges"].n) == [100]


@pytest.mark.parametrize(("cell", "pass_at"), [("about 4", 3.5), ("#DIV/0!", None)])
def test_a_stray_cell_is_refused_and_is_no_disagreement(tmp_path, cell, pass_at):
    (file := tmp_path / "a.csv").write_text(f"human,judge\n4,4\n{cell},4\n1,1\n")
    with pytest.raises(ep.InputError, match=r"a.csv:3: .* is neither a number nor a verdict"):
        ep.calibrate(file, pass_at=pass_at)
