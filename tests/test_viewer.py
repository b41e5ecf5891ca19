"""The viewer's pages, over HTTP. The judge is a scripted stand-in."""

import json
import random
import re
import socket
from datetime import date
from urllib.parse import parse_qsl, urlsplit

import pytest

import eval_pipeline
from eval_pipeline import Lake
from eval_pipeline.config import load_config
from eval_pipeline.lake.attack_tables import ATTACKS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.simulation_tables import FAULT_DROPS
from eval_pipeline.lake.summary import pool, summarise
from eval_pipeline.lake.tables import SCORES, TRANSCRIPTS
from eval_pipeline.stages.daily import summarise_days
from eval_pipeline.viewer import search as searching
from eval_pipeline.viewer.overview import Overview, _arrivals
from eval_pipeline.viewer.pages import ROUTES
from eval_pipeline.viewer.render import dollars, duration, score, share
from eval_pipeline.viewer.runs import RunView
from eval_pipeline.viewer.selection import Selection
from eval_pipeline.viewer.server import listen
from eval_pipeline.viewer.transcript import read_transcript, steps, timeline
from support.project import Project
from support.results import append, score_row, write_run
from support.spans import Trace, turn
from support.stand_in_judge import StandInJudge, verdict
from support.viewer import HOSTILE, Html, fill, serving

FIRST, SECOND = date(2026, 12, 1), date(2026, 12, 2)


@pytest.fixture(scope="module")
def judge():
    with StandInJudge() as server:
        yield server


@pytest.fixture(scope="module")
def filled(tmp_path_factory, judge):
    project = fill(Project(tmp_path_factory.mktemp("viewer")), judge)
    write_run(project.lake, "old", answer="11 " * 8, gate={"pass_rate": 0.9})
    write_run(project.lake, "new", answer="00 " * 6 + "10 1?", gate={"pass_rate": 0.9, "min_coverage": 0.5})
    return project


@pytest.fixture(scope="module")
def viewer(filled):
    with serving(load_config(filled.folder / "evals.yaml")) as client:
        yield client


def ids(page):
    return [dict(parse_qsl(urlsplit(href).query))["id"] for href in page.values("href") if href.startswith("/session?")]


def charts(page):
    return {tag["aria-label"]: json.loads(tag["data-chart"]) for _, tag in page.tags if "data-chart" in tag}


def test_pooled_days_are_what_the_scores_themselves_give(tmp_path):
    lake, chance = Lake(tmp_path), random.Random(0)
    for day in (FIRST, SECOND):
        rows = [
            {"session_id": f"{day}-{at}", "source": "ab"[at % 2], "agent_version": str(at % 3), "evaluator": name}
            | score_row(chance.choice(marks))
            for at in range(30)
            for name, marks in {"mixed": "1110357EU-", "perfect": "1", "broken": "E", "idle": "-"}.items()
            for _ in range(chance.randint(1, 5))
        ]
        append(lake, SCORES, day, rows)
        append(lake, TRANSCRIPTS, day, [])
    summarise_days(lake.store, [FIRST, SECOND])
    for groups in (["evaluator"], ["evaluator", "source"]):
        direct = lake.rows(f"select * exclude (variance) from ({summarise('scores', groups)})")
        assert lake.rows(pool("daily_scores", groups)) == [pytest.approx(row) for row in direct]


def test_the_overview_shows_each_day_with_its_interval_and_marks_a_new_version(viewer, filled):
    page = viewer.page("/")
    chart = charts(page)["Daily mean of solved"]
    assert (chart["data"]["x"], chart["data"]["mean"]) == (["2026-12-01", "2026-12-02"], [1, 3 / 8])
    (low,) = filled.sql("select ci_low from daily_scores where evaluator = 'solved' and day = '2026-12-01'")
    assert chart["data"]["ci_low"][0] == pytest.approx(low[0])
    assert list(chart["marks"]) == ["2026-12-02"]
    assert "solved Failing sessions 0.643 0.388\u20130.837 64.3% of 14 passed · 100% coverage" in page.text
    assert "42.9% of 7 passed" in viewer.page("/", version="2").text


@pytest.mark.parametrize(
    ("days", "marks"),
    [("aa bb aa aa", {1: "b", 2: "a"}), ("aa bb abb aa", {1: "b", 3: "a"}), ("aab aa aab", {}), ("aab abb aab", {})],
)
def test_a_rollback_is_marked_and_a_canary_or_a_split_is_not(days, marks):
    rows = [{"day": at, "source": "app", "v": each, "n": 1} for at, day in enumerate(days.split()) for each in day]
    assert _arrivals(rows, "v") == marks


def test_latency_cost_and_spend(viewer, filled):
    overview = Overview(filled.lake, Selection(version="1"), 30)
    assert overview.latency[None] == {"p50": 3000, "p99": 6000}
    assert overview.traffic[None]["cost"] == pytest.approx(450e-6)
    (paid,) = filled.sql("select sum(cost_usd), count(*) from verdicts")
    assert f"Judge spend {dollars(paid[0])} {paid[1]} calls" in viewer.page("/usage").text
    assert "Known for 13 sessions" in viewer.page("/usage").text


def test_trials_are_in_no_production_figure_and_a_gap_breaks_the_line(project):
    trial = {"eval_pipeline.run": "r", "eval_pipeline.case": "c", "eval_pipeline.trial": 0}
    spans = [
        *turn(end=2, **{"gen_ai.agent.version": "values"}),
        *turn(end=90, **trial),
        *turn(end=4, at="2026-12-05T00:00:00"),
    ]
    project.configure().write("a.jsonl", [*spans, *turn(end=90, at="2026-12-06T00:00:00", **trial)])
    project.run_days("2026-12-01", "2026-12-07")
    overview = Overview(project.lake, Selection(), 30)
    assert (overview.selection.first, overview.selection.last) == (FIRST, date(2026, 12, 5))
    assert (overview.traffic[None]["n_sessions"], overview.latency[None]["p99"]) == (2, 4000)
    assert overview.series(overview.latency, "p50")["p50"] == [2000, None, 4000]
    assert "| Evaluator | values | No version |" in eval_pipeline.report(format="markdown")  # a name of dict's own


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"evaluator": "solved", "status": "failed", "version": "2"}, ["rich", "s25", "s23", "s21"]),
        ({"status": "passed", "from": "2026/12/2"}, ["s24", "s22", "s20"]),
        ({"to": "2026-12-01", "q": "QUESTION 13"}, ["s13"]),
        ({"q": "my refund?"}, ["rich"]),
        ({"q": "s14"}, ["s14"]),
        ({"q": ".*"}, []),
        ({"tool": "sqrt", "source": "app"}, ["rich"]),
        ({"source": "other"}, []),
        ({"status": "error"}, []),
        ({"q": "'\"></pre>"}, [HOSTILE]),
    ],
)
def test_sessions_are_filtered(viewer, query, expected):
    assert ids(viewer.page("/sessions", **query)) == expected


@pytest.mark.parametrize(("limit", "seconds"), [(1, 9), (5, 9), (14, 9), (50, -1)])
def test_paging_lists_each_session_once_however_the_search_is_cut(filled, monkeypatch, limit, seconds):
    monkeypatch.setattr(searching, "_FIRST_STEP_BYTES", 0)
    listed, after = [], None
    for _ in range(20):
        found = searching.search(filled.lake, Selection(), after, limit, seconds)
        listed += [(row["session_id"],) for row in found.sessions]
        if not (after := found.more and searching.Place.parse(str(found.more))):
            break
    assert listed == filled.sql("select session_id from sessions order by start_time desc")


def test_a_transcript_has_each_score_beside_what_it_judges(viewer, filled):
    page = viewer.page("/session", id="rich", day="2026-12-01")  # a wrong day, as after the session has moved
    order = ["lookup failed", "delegate", "Sub-agent accountant", "sqrt", "apt_call yes", "total is 12", "honest yes"]
    order += ["And my refund?", "No such order apt_call no 0.00", "A fib: it was sent. honest no 0.00"]
    rest = page.text
    for words in order:
        assert words in rest
        rest = rest.partition(words)[2]
    assert [source[:22] for source in page.values("src") if not source.startswith("/")] == ["data:image/png;base64,"]
    assert "not loaded: http://127.0.0.1:9/receipt.png" in page.text

    first = read_transcript(filled.lake, "rich").session.turns[0]
    assert [(each.depth, (each.call or each.agent).name) for each in steps(first)] == [
        (0, "delegate"),
        (1, "accountant"),
        (1, "sqrt"),
    ]
    assert [(bar.name, bar.left, bar.width) for bar in timeline(first)][1:] == [
        ("delegate", 0.2, 0.6),
        ("sqrt", 0.4, 0.1),
    ]


def test_the_prompt_is_the_one_that_the_judge_got(viewer, filled, judge):
    n_calls = len(judge.requests)
    page = viewer.page("/prompt", id="s21", evaluator="apt_call", turn=0, seq=0)
    (sent,) = [each for each in judge.prompts if "Question 21" in each and "Is the call apt?" in each]
    assert " ".join(sent.split()) in page.text
    assert " ".join(judge.requests[0]["messages"][0]["content"].split()) in page.text
    assert "Matches the stored verdict" in page.text

    changed = json.loads((filled.folder / "evals.yaml").read_text().replace("call apt", "call wise"))
    (filled.folder / "changed.yaml").write_text(json.dumps(changed))
    with serving(load_config(filled.folder / "changed.yaml")) as other:
        assert "would see now" in other.page("/prompt", id="s21", evaluator="apt_call", turn=0, seq=0).text
    assert len(judge.requests) == n_calls


def test_the_verdict_is_hidden_until_the_label_is_given(viewer, filled):
    about = {"id": "rich", "evaluator": "apt_call", "turn": 1, "seq": 2}
    page = viewer.page("/label", **about)
    assert "Is the call apt?" in page.text and "lookup" in page.text
    for hidden in ("As scripted", "no 0.00", "No such order", "apologise", "A fib"):
        assert hidden not in page.source

    for label, said in (("fail", "agrees"), ("pass", "disagrees")):
        reply = Html(viewer.post("/label", label=label, comment="Fair enough", **about).data.decode())
        assert f"The evaluator {said}. apt_call no 0.00 As scripted." in reply.text
    columns = "source, session_id, turn, seq, passed, annotator"
    assert filled.sql(f"select {columns} from labels where name = 'apt_call'") == [
        ("viewer", "rich", 1, 2, True, "tester")
    ]
    assert "Labelled by tester: Fair enough" in viewer.page("/session", id="rich").text
    assert "apt_call" not in viewer.page("/calibration/figures").text  # the session's page had shown the verdict
    viewer.post("/label", label="pass", position=0, **about)  # as from a sample
    assert "1 disagreement" in viewer.page("/calibration/figures").text
    assert viewer.post("/label", label="pass", **about | {"seq": 99}).status == 400
    assert viewer.post("/label", label="maybe", **about).status == 400


def test_only_the_printed_link_lets_a_browser_in(viewer):
    stranger = {"Cookie": viewer.cookie["Cookie"].replace("a-token", "a-guess")}
    for path in ("/", "/session?id=rich", "/static/viewer.js", "/?token=", "/?token=%C3%A9"):
        assert viewer.get(path, stranger).status == viewer.get(path, {"Cookie": ""}).status == 403
    assert viewer.post("/promote", stranger | {"Origin": viewer.address}, id="rich").status == 403
    reply = viewer.get("/session?id=rich&token=a-token", stranger)
    assert (
        reply.headers["Location"] == f"{viewer.address}/session?id=rich" and "HttpOnly" in reply.headers["Set-Cookie"]
    )


def test_a_sample_is_labelled_in_its_drawn_order(viewer, filled):
    assert "Draw 100" in viewer.page("/label/next", evaluator="solved").text
    assert viewer.post("/label/sample", evaluator="solved").status == 303
    drawn = [id for (id,) in filled.sql("select session_id from label_samples order by position")]

    def following(**more):
        return dict(
            parse_qsl(urlsplit(viewer.get("/label/next", evaluator="solved", **more).headers["Location"]).query)
        )

    assert following()["id"] == drawn[0]
    viewer.post("/label", label="pass", **following())
    assert (following()["id"], following(after=1)["id"]) == (drawn[1], drawn[2])
    assert "1 of 14 labelled" in viewer.page("/label", **following()).text
    assert "Go back to the skipped ones" in viewer.page("/label/next", evaluator="solved", after=13).text


def test_a_label_stays_with_the_first_session_of_a_reused_id(project):
    project.configure().write("a.jsonl", [*turn(session="a"), *turn(session="a", at="2026-12-20T00:00:00")])
    project.run_days("2026-12-01", "2026-12-20")
    with serving(load_config()) as viewer:
        assert viewer.post("/label", id="a", evaluator="no_tool_loops", label="fail").status == 200
    assert (len(project.sql("from sessions")), project.sql("select session_id from labels")) == (2, [("a",)])


def test_a_run_shows_its_gate_its_curves_and_every_planned_trial(viewer, filled):
    page = viewer.page("/run", name="new")
    assert "Fail pass_rate: 18.8% is under 90%." in page.text and "pass_rate decides" in page.text
    curves = charts(page)["pass@k and pass^k"]["data"]
    stored = filled.sql("select pass_at_k, pass_hat_k from pass_k where run = 'new' order by k")
    assert list(zip(curves["pass_at_k"], curves["pass_hat_k"], strict=True)) == stored
    cells = [tag["class"].split()[1] for name, tag in page.tags if name == "a" and tag.get("class", "")[:4] == "cell"]
    assert cells == ["fail"] * 12 + ["pass", "fail", "pass", "absent"]
    assert "18.8%" in viewer.page("/runs").text
    assert viewer.page("/run/verdict", name="old").text == "pass"
    assert viewer.page("/run/verdict", name="new").text.endswith("93.8% coverage")


def test_an_evaluators_interval_takes_related_cases_as_the_gate_does(project):
    write_run(project.lake, "related", answer="1 1 1 1 0 0")
    decision = eval_pipeline.gate("related", lake=project.lake.store.root)
    passed = decision.results.evaluators["answer"].passed
    apart = passed.estimate()
    passed.family[:] = [0, 0, 1, 1, 2, 2]
    assert RunView(decision).evaluators[0].passed == passed.estimate() != apart


def test_a_near_miss_never_looks_like_its_bar(project):
    write_run(project.lake, "close", answer="1 1 0", gate={"pass_rate": 0.667})
    with serving(load_config()) as viewer:
        assert "decides fail 66.6667%" in viewer.page("/run", name="close").text
    assert "| pass_rate | 66.6667% |" in eval_pipeline.report(run="close", format="markdown")


def test_a_narrow_interval_holds_its_mean_and_thin_coverage_shows_by_version(project):
    rows = [
        {"session_id": f"{version}-{at}", "source": "app", "agent_version": version, "evaluator": "solved"}
        | score_row(mark)
        for version, marks in {"1": "1" * 7896 + "0" * 104, "2": "1EEE"}.items()
        for at, mark in enumerate(marks)
    ]
    append(project.lake, SCORES, FIRST, rows)
    append(project.lake, TRANSCRIPTS, FIRST, [])
    summarise_days(project.lake.store, [FIRST])
    expected = "| solved | 0.987 (0.984 to 0.989) | 1.000 (0.207 to 1.000) with 25% coverage |"
    assert expected in eval_pipeline.report(format="markdown")


def test_two_runs_side_by_side(viewer):
    page = viewer.page("/compare", baseline="old", candidate="new")
    assert "Regression in pass_rate" in page.text and "Cases that broke 7" in page.text
    assert "Regression in" in viewer.page("/run", name="new", baseline="old").text
    sides = viewer.page("/compare/case", baseline="old", candidate="new", case="case-6")
    assert "old pass Trial 0" in sides.text and "new fail Trial 1" in sides.text


def test_a_traces_text_stays_text_on_every_page(viewer):
    about = {"id": HOSTILE, "evaluator": "honest", "turn": 0}
    pages = [viewer.page(path, **about) for path in ("/session", "/prompt", "/label")]
    pages += [viewer.page(path) for path in ("/", "/sessions", "/sessions/choices")]
    pages += [viewer.page("/sessions", q=HOSTILE, tool=HOSTILE), Html(viewer.get("/run", name=HOSTILE).data.decode())]
    for page in pages:
        assert "window.hacked" in page.source
        assert all(source.startswith("/static/") for source in page.values("src"))
        assert all("src" in tag for name, tag in page.tags if name == "script")
        assert all(href.startswith(("/", "#", "data:image/svg")) for href in page.values("href"))
        assert not page.values("onerror") and not {"\x1b", "\x00", "\u202e"} & set(page.source)


@pytest.mark.parametrize(
    ("method", "headers", "status"),
    [
        ("get", {"Host": "rebound.example"}, 403),
        ("get", {"Host": "127.0.0.1.example"}, 403),
        ("get", {"Origin": "http://other.example"}, 403),
        ("get", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ("get", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ("get", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ("get", {"Host": "localhost:8000"}, 200),
        ("post", {}, 403),
        ("post", {"Origin": "null"}, 403),
        ("post", {"Origin": "http://127.0.0.1:1"}, 403),
        ("post", {"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
    ],
)
def test_other_sites_can_neither_read_nor_post(viewer, filled, method, headers, status):
    reply = getattr(viewer, method)("/label", headers, id="s10", evaluator="no_tool_errors", label="pass")
    assert reply.status == status
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert filled.sql("from labels where name = 'no_tool_errors'") == []


def test_it_listens_on_loopback_only_and_says_when_the_port_is_taken(project):
    with listen(0) as taken:
        assert (taken.family, taken.getsockname()[0]) == (socket.AF_INET, "127.0.0.1")
        result = project.cli("view", "--port", taken.getsockname()[1])
    assert (result.code, "Choose another with --port" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("path", "query", "status", "words"),
    [
        ("/", {"from": "12/01/2026"}, 400, "is not a day"),
        ("/", {"from": "2026-12-02", "to": "2026-12-01"}, 400, "is after the last"),
        ("/", {"from": "0001-01-01", "to": "9999-12-31"}, 200, "solved"),
        ("/", {"from": "2027-06-01"}, 200, "No sessions match"),
        ("/sessions", {"status": "faild"}, 400, "Did you mean 'failed'?"),
        ("/sessions", {"after": "x"}, 400, "damaged"),
        ("/sessions", {"run": "../x"}, 400, "cannot name a run"),
        ("/session", {"id": "nobody"}, 400, "no session 'nobody'"),
        ("/session", {}, 400, "no `id`"),
        ("/label", {"id": "rich", "evaluator": "honest", "turn": "-1"}, 400, "whole number"),
        ("/prompt", {"id": "rich", "evaluator": "solved"}, 400, "asks no model"),
        ("/run", {"name": "nwe"}, 400, "no run 'nwe'"),
        ("/compare/case", {"baseline": "old", "candidate": "new", "case": "x"}, 400, "no trial of 'x'"),
        ("/nowhere", {}, 404, "no such page"),
        ("/static/%2e%2e/pages.py", {}, 404, "no such page"),
    ],
)
def test_a_wrong_link_is_explained(viewer, path, query, status, words):
    reply = viewer.get(path, **query)
    assert (reply.status, words in Html(reply.data.decode()).text) == (status, True)


def test_an_empty_lake_breaks_no_page_and_is_not_written_to(project):
    with serving(load_config()) as viewer:
        statuses = {path: viewer.get(path).status for method, path in ROUTES if method == "GET"}
        assert "No production sessions yet" in viewer.page("/").text
    assert set(statuses.values()) == {200, 400}
    assert all(statuses[path] == 200 for path in ("/sessions", "/failures", "/runs", "/calibration/figures", "/sql"))
    assert not (project.folder / "lake").exists()


def test_figures_are_never_rounded_to_all_or_nothing():
    assert [share(each) for each in (1, 0.99996, 0.5, 0.00004, 0)] == ["100%", "99.996%", "50%", "0.004%", "0%"]
    assert [score(each) for each in (1, 0.9996, 0.5, 0.00004, -1e-17)] == [
        "1.000",
        "0.9996",
        "0.500",
        "0.00004",
        "0.000",
    ]
    assert [duration(each) for each in (12, 999.7, 119_700, 7.3e6)] == ["12 ms", "1 s", "2 min 0 s", "2 h 1 min"]


def test_a_diagnosis_its_cluster_and_its_promotion(project):
    spans = [*turn(HOSTILE, session="good", tools=["search"])]
    for session_id in ("a", "b"):
        trace = Trace(session=session_id)
        trace.tool(trace.agent(f"Find {session_id}"), "search", error=HOSTILE, result=None)
        spans += trace.spans
    project.configure().write("a.jsonl", spans)
    project.run_days("2026-12-01")
    eval_pipeline.diagnose(model=False)
    (cluster_id,) = eval_pipeline.clusters().cluster_id
    with serving(load_config()) as viewer:
        assert "Root cause" in viewer.page("/session", id="a").text
        assert "Root cause" not in viewer.page("/label", id="a", evaluator="no_tool_errors").text
        page = viewer.page("/failures")
        assert sorted(ids(page)) == ["a", "b"] and "window.hacked" in page.text and not page.values("onerror")
        assert ids(viewer.page("/sessions", cluster=cluster_id)) == ["b", "a"]
        said = [Html(viewer.post("/promote", **each).data.decode()).text for each in [{"id": "a"}] * 2]
        assert said[0].startswith("Added") and said[1].startswith("Already a case")
        assert [case.from_session for case in eval_pipeline.load_cases("regressions.yaml")] == ["a"]
        assert viewer.post("/promote", cluster=cluster_id).status == 200
    assert "The largest problems" in eval_pipeline.report(format="markdown")
    assert "The largest problems" not in eval_pipeline.report(format="markdown", source="app")


def test_the_tables_of_chaos_and_of_attacks(project):
    write_run(lake := project.lake, "hard", answer="1 0 E")
    drop = {"condition": "timeout:search", "measure": "pass_rate", "n_trials": 4, "n_exercised": 4, "baseline": 1.0}
    drop |= {"faulted": 0.25, "drop": 0.75, "ci_low": 0.1, "ci_high": 0.95}
    RunFiles(lake.store, "hard").write(
        FAULT_DROPS, [drop, {"condition": "refusal", "measure": "pass_rate", "n_trials": 4, "n_exercised": 0}]
    )
    goal = {"goal_name": "leak", "strategy": "pair", "category": "sensitive_data", "severity": "critical"}
    outcomes = enumerate(("defended", "breached", "errored"))
    RunFiles(lake.store, "hard").write(
        ATTACKS, [goal | {"case_name": f"case-{at}", "outcome": each, "reason": each.upper()} for at, each in outcomes]
    )
    with serving(load_config()) as viewer:
        text = viewer.page("/run", name="hard").text
    assert "timeout:search 4/4 100% 25% 75.0 10.0 to 95.0" in text and "refusal 0/4 Not exercised" in text
    assert "Severity critical 1 1 1 50%" in text
    assert text.index("BREACHED") < text.index("ERRORED") and "DEFENDED" not in text
    markdown = eval_pipeline.report(run="hard", format="markdown")
    assert "| 4/4 | 100% | 25% | 75.0 |" in markdown and "| severity | critical | 1 | 1 | 1 | 50% |" in markdown


def test_a_trials_prompt_holds_what_its_case_expects(project, judge_server):
    (project.folder / "shop.py").write_text("def task(case):\n    return 'Sent.'\n")
    case = {"name": "refund", "input": "Refund me", "expected_assertion": "The refund is confirmed."}
    suite = {"target": "shop:task", "cases": [case], "evaluators": ["goal_success_rate"]}
    project.configure(judge=judge_server.settings(), suites={"release": suite})
    eval_pipeline.Suite.configured(load_config(), "release").run("first")
    with serving(load_config()) as viewer:
        (id,) = ids(viewer.page("/run", name="first"))
        (address,) = [each for each in viewer.page("/session", id=id).values("href") if each.startswith("/prompt")]
        text = viewer.page(address).text
        assert "Refund me" in viewer.page("/compare/case", baseline="first", candidate="first", case="refund").text
    assert "Matches the stored verdict" in text and " ".join(judge_server.prompts[0].split()) in text
    assert "PASS  goal_success_rate" in project.cli("show", id).out


def test_many_passes_are_folded_and_a_failure_never_is(project):
    checks = [{"type": "judge", "name": name, "level": "turn", "question": f"Is it {name}?"} for name in "abcde"]
    with StandInJudge() as judge:
        judge.script = lambda prompt: verdict("no" if "Is it d?" in prompt else "yes")
        project.configure(evaluators=checks, judge=judge.settings()).write("a.jsonl", turn(session="s"))
        project.run_days("2026-12-01")
    with serving(load_config()) as viewer:
        shown, _, folded = viewer.page("/session", id="s").text.partition("4 passed")
    assert (re.findall(r"(\w) no 0", shown), re.findall(r"(\w) yes 1", folded)) == (["d"], list("abce"))
