"""Reports in each format, and the nightly one. The judge is a scripted stand-in."""

import re
from pathlib import Path
from xml.etree import ElementTree

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import eval_pipeline
from eval_pipeline.assets.daily_scores import daily_scores_asset
from eval_pipeline.assets.report import report_asset, run_tables
from eval_pipeline.cases.case import Case
from eval_pipeline.config import load_config
from eval_pipeline.definitions import build_definitions
from eval_pipeline.viewer.render import markdown
from support.production import SOLVED, ago, evaluate, traffic
from support.project import Project
from support.results import write_run
from support.spans import turn
from support.stand_in_judge import StandInJudge
from support.viewer import HOSTILE, Html, fill

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
LINKED = ["www.a.b", "x_www.a.b", "a@b.c", "GH-1"]  # GitHub makes a link of each


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with StandInJudge() as judge:
        project = fill(Project(tmp_path_factory.mktemp("report")), judge)
    cases = [Case(name=name, input="Hi") for name in ("good", HOSTILE, "flaky", "broken", "idle")]
    write_run(project.lake, "old", answer="11 11 11 11 11", cases=cases)
    write_run(project.lake, "new", answer="11 00 10 1E --", cases=cases, gate={"pass_rate": 0.9})
    return project


def report(project, *arguments):
    result = project.cli("report", "--config", project.folder / "evals.yaml", *arguments)
    assert result.code == 0, result.err
    return result.out


def outcomes(xml):
    found = ElementTree.fromstring(xml)
    return found, {case.get("name")[:12]: case[0].tag for case in found.iter("testcase")}


def test_html_is_one_file_with_charts_and_the_failing_transcripts(filled, tmp_path):
    report(filled, "-o", path := tmp_path / "new" / "Report.HTML")
    page = Html(path.read_text())
    assert "Production, 2026-12-01 to 2026-12-02" in page.text and len(page.values("data-chart")) == 8
    assert "A fib: it was sent." in page.text and "Question 21" in page.text and "Question 20" not in page.text
    assert all(each.startswith(("data:", "#")) for each in [*page.values("src"), *page.values("href")])
    assert all(each.startswith('"data:') for each in re.findall(r"url\((.{6})", page.source))
    assert [name for name, _ in page.tags].count("script") == 1 and not page.values("onerror")


def test_a_few_transcripts_are_spread_over_the_evaluators(filled):
    page = Html(report(filled, "--format", "html", "--transcripts", 2, "--agent-version", 2))
    assert page.values("class").count("quoted") == 2 and "A fib" in page.text
    assert "Failing transcripts" not in Html(report(filled, "--format", "html", "--to", "2026-12-01")).text


@pytest.mark.parametrize("which", [[], ["--run", "new", "--baseline", "old"]])
def test_markdown_has_whole_tables_and_nothing_that_a_trace_put_there(filled, which):
    page = Html(GITHUB.render(report(filled, "--format", "markdown", *which)))
    plain = {"h2", "h3", "p", "strong", "code", "blockquote", "details", "summary"}
    assert {name for name, _ in page.tags} - plain == {"table", "thead", "tbody", "tr", "th", "td"}
    assert "</pre></script>" in page.text and "|--" not in page.text
    expected = "pass_rate 62.5%" if which else "solved 0.643 0.388 to 0.837 64.3% 14 100% 0"
    assert expected in page.text
    assert ("1/1, 1 not scored" if which else "of the 13 with a price. Over the whole lake") in page.text


@given(st.text(st.sampled_from("`|\\*_~[]()<>!&#@$:/.-=+ \nw1é"), max_size=12) | st.sampled_from(LINKED))
def test_any_text_stays_itself_in_a_markdown_table(text):
    tokens = GITHUB.parse(f"| a | b |\n|---|---|\n| {markdown(text)} | end |")
    cell, end = (token.children for token in [token for token in tokens if token.type == "inline"][2:])
    assert ("".join(part.content for part in cell), end[0].content) == (" ".join(text.split()), "end")
    assert {part.type for part in cell} <= {"text", "code_inline"}
    assert not any(re.search(r"[@#$]|//|www\.|GH-", part.content) for part in cell if part.type == "text")


def test_junit_for_a_run_never_passes_what_was_not_scored(filled):
    root, found = outcomes(report(filled, "--run", "new", "--format", "junit"))
    assert found == {
        **{"coverage": "error", "pass_rate": "failure", "good": "system-out", HOSTILE[:12]: "failure"},
        **{"flaky": "failure", "broken": "error", "idle": "skipped"},
    }
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["7", "3", "2", "1"]


def test_an_open_alert_shows_in_every_format(project):
    project.configure(start=str(ago(9)), evaluators=[SOLVED, "no_tool_loops"]).write("a.jsonl", traffic(ago(1), 60, 45))
    evaluate(project, 1)
    _, found = outcomes(report(project, "--format", "junit"))
    assert (found["goal_success"], found["no_tool_loop"]) == ("failure", "system-out")
    assert "**Open alert**" in eval_pipeline.report(format="markdown")
    assert project.cli("report", "--transcripts", 1).code == 0
    assert "Open alert" in Html(Path("report.html").read_text()).text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "report.pdf"], "should end in .html, .md or .xml"),
        (["-o", "traces", "--format", "html"], "is a folder"),
        (["--run", "nwe"], "no run 'nwe'"),
        (["--run", "new", "--from", "2026-12-01"], "of a run or of production"),
        (["--baseline", "old"], "goes with --run"),
        (["--from", "2026-12-09"], "no production sessions that match"),
        (["--source", "ap"], "no production sessions that match"),
    ],
)
def test_a_wrong_request_writes_nothing(filled, project, arguments, words):
    result = project.cli("report", "--lake", filled.folder / "lake", *arguments)
    assert (result.code, words in result.err, list(Path().glob("report*"))) == (2, True, [])


def test_the_nightly_report_and_the_tables_of_the_asset_pages(project):
    spans = [*turn("A secret wish", session="gone"), *turn(answer="It is solved.", session="kept")]
    project.configure(evaluators=[{"type": "contains", "value": "solved"}]).write("a.jsonl", spans)
    project.run_days("2026-12-01")
    config = load_config()
    assets = [daily_scores_asset(config), report_asset(config)]
    result = dg.materialize(assets, resources=build_definitions(config).resources, partition_key="2026-12-01")
    for name in ("daily_scores", "report"):
        (event,) = result.asset_materializations_for_node(name)
        (row,) = event.metadata["evaluators"].records
        assert (row.data["evaluator"], row.data["mean"], row.data["coverage"]) == ("contains", 0.5, 1)
    path = Path(event.metadata["path"].value)
    assert "A secret wish" in path.read_text()

    assert project.cli("forget", "--session", "gone").code == 0
    assert not path.exists()


def test_a_runs_tables_for_its_asset_page(filled):
    tables = run_tables(eval_pipeline.gate("new", lake=filled.folder / "lake"))
    assert [each.data["flag"] for each in tables["cases_to_look_at"].records] == ["never_passes", "flaky", "unscored"]
    assert [each.data["k"] for each in tables["pass_k"].records] == [1, 2]
