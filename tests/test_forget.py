import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import eval_pipeline
from eval_pipeline.lake.batch_records import Item, Record
from eval_pipeline.lake.folder import Folder
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.run_tables import CASES, RUNS, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.stages import staging
from eval_pipeline.stages.erase import remove_sessions
from eval_pipeline.suites.journal import Finished, Journal
from support.bucket import S3Project, everything, holding, new_lake
from support.project import Project
from support.spans import Trace, lines, read, turn
from test_generate import writer

ANN = {"user.id": "ann-4711"}
DAYS = ("2026-12-01", "2026-12-03")
HONEST = {"type": "judge", "name": "honest", "question": "Honest?", "scale": {"no": 0, "yes": 1}}


def anns():
    """Only one turn of her first session says who she is. Her second has no id, and the third is never mapped."""
    return [
        *turn("my diagnosis", tools="a", session="talk-1", at="2026-12-01T23:59:59.500"),
        *turn("my diagnosis again", session="talk-1", at="2026-12-02T00:05:00", **ANN),
        *turn("my diagnosis alone", at="2026-12-03T09:00:00", **ANN),
        *turn("my diagnosis later", session="talk-3", at="2026-12-20T09:00:00", **ANN),
    ]


def others():
    bob = {"user.id": "ann-47"}
    return [span for day in (1, 2, 3) for span in turn(session=f"bob-{day}", at=f"2026-12-0{day}T10:00:00", **bob)]


def traces_of(spans):
    return {span["traceId"] for span in spans}


def removed(result):
    assert result.code == 0, result.err
    return dict(row.values() for row in result.json())


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.services)])
def anywhere(request, project, monkeypatch):
    if request.param == "folder":
        return project
    return S3Project(project.folder, new_lake(monkeypatch, request.getfixturevalue("s3_url")))


def test_no_byte_of_a_forgotten_user_is_left_or_comes_back(anywhere, judge_server, tmp_path_factory):
    project, hers, rest = anywhere, anns(), others()
    settings = {"judge": {"model": "openai:stand-in", "base_url": judge_server.url}, "evaluators": [HONEST]}
    bad = turn(session="talk-3")[0] | {"traceId": hers[-1]["traceId"], "startTimeUnixNano": "soon"}
    project.configure(**settings).write("a.jsonl", [*hers, *rest, bad])
    project.run_days(*DAYS)
    store = project.lake.store
    labels = [
        Label(name="ok", value=0, session_id="talk-1", comment="about my diagnosis"),
        Label(name="ok", value=0, trace_id=hers[-1]["traceId"], comment="my diagnosis"),
        Label(name="ok", value=1, session_id="bob-1", annotator="ann-4711", kind="feedback"),
        Label(name="ok", value=1, session_id="bob-1"),
    ]
    write_labels(store, "people", labels)
    RunFiles(store, "r").write(TRIALS, [{"session_id": "talk-1", "error": "my diagnosis"}, {"session_id": "bob-1"}])
    later = project.folder / "later.parquet"
    pq.write_table(pa.table({"session_id": ["talk-1", "bob-1"], "vector": [[1.5], [2.5]]}), later)
    store.publish(later, "added_later/topic=a/x.parquet")
    Record("waiting", datetime.now(UTC), "m", {"key": Item("talk-1", "honest", (), None, 0)}).write(store)
    if isinstance(store.root, Path):
        store.write("_state/staging/left-by-a-killed-writer", b"my diagnosis")
    secrets = ("ann-4711", "talk-", "my diagnosis", *traces_of(hers))

    before = everything(store)
    planned = removed(project.cli("forget", "--user", "ann-4711", "--dry-run", "--format", "json"))
    assert everything(store) == before
    assert planned.items() >= {"spans": 9, "sessions": 2, "verdicts": 2, "labels": 3, "added_later": 1}.items()
    assert removed(project.cli("forget", "--user", "ann-4711", "--format", "json")) == planned
    assert holding(store, *secrets) == []
    assert project.sql("select day, n from daily_scores order by day") == [(date(2026, 12, n), 1) for n in (1, 2, 3)]
    assert project.sql("select sum(n_sessions) from days") == [(3,)]
    assert project.sql("select session_id from labels union all select session_id from trials") == [("bob-1",)] * 2

    store.remove("_state/batches/waiting.json")
    late = turn("my diagnosis, late", session="talk-1", at="2026-12-02T00:09:00")
    late += turn("my diagnosis, unseen", session="talk-9", at="2026-12-03T11:00:00", **ANN)
    project.write("b.jsonl", late[::-1])
    n_calls = len(judge_server.requests)
    assert project.cli("score", "traces", "--refetch").code == 0
    write_labels(store, "people", labels)
    assert holding(store, *secrets, *traces_of(late)) == []
    assert len(judge_server.requests) == n_calls

    clean = Project(tmp_path_factory.mktemp("clean")).configure(**settings)
    clean.write("a.jsonl", rest)
    clean.run_days(*DAYS)
    assert project.run_days(*DAYS)["parts_read"] == 0
    for table in ("spans", "sessions", "turns", "transcripts", "scores", "daily_scores", "days"):
        assert project.sql(f"from {table} order by all") == clean.sql(f"from {table} order by all")


def test_a_session_goes_and_those_with_like_ids_stay(project):
    spans = turn(session="s-1") + turn(session="s-10") + turn(session="s-1", at="2026-12-20T12:00:00")
    project.configure().write("a.jsonl", spans + (alone := turn()))
    project.cli("score", "traces")
    frame = eval_pipeline.forget(session=["s-1", alone[0]["traceId"]])
    assert frame.set_index("table").n_rows["sessions"] == 3
    assert project.sql("select session_id, (select count(*) from spans) from sessions") == [("s-10", 2)]


def test_another_users_session_with_a_reused_id_stays(project):
    project.configure().write("a.jsonl", turn(session="s", **ANN) + turn("Bob", session="s", at="2026-12-20T12:00:00"))
    project.cli("score", "traces")
    eval_pipeline.forget(user="ann-4711")
    assert project.sql("select input from sessions") == [("Bob",)]
    project.cli("score", "traces", "--refetch")
    assert project.sql("select input from sessions") == [("Bob",)]


def test_the_other_sessions_of_a_shared_trace_stay(project):
    trace = Trace()
    job = trace.span("nightly job")
    trace.model(trace.agent("my diagnosis", parent=job, **{"session.id": "hers"} | ANN))
    trace.model(trace.agent("Bob", parent=job, **{"session.id": "his"}))
    project.configure().write("a.jsonl", trace.spans)
    project.run_days("2026-12-01")
    eval_pipeline.forget(user="ann-4711")
    project.cli("score", "traces", "--refetch")
    assert holding(project.lake.store, "my diagnosis", "hers") == []
    assert project.sql("select session_id, input, input_tokens from sessions") == [("his", "Bob", 100)]


def test_spans_that_came_before_their_root_go_when_it_names_a_forgotten_user(project):
    root, *children = turn(tools=["her_tool"], session="talk-1", **ANN)
    project.configure().write("a.jsonl", children)
    project.run_days("2026-12-01")
    assert eval_pipeline.forget(user="ann-4711").empty
    project.write("b.jsonl", [root])
    project.run_days("2026-12-01")
    assert holding(project.lake.store, "her_tool", "talk-1", root["traceId"]) == []


def test_the_trials_of_a_case_made_from_a_forgotten_session_go_too(project):
    copy = turn("my diagnosis", session="trial-1", at="2026-12-09T12:00:00")
    project.configure().write("a.jsonl", turn("my diagnosis", session="talk-1", **ANN) + copy + turn(session="trial-2"))
    project.cli("score", "traces")
    run = RunFiles(project.lake.store, "shadow")
    run.write(CASES, [{"case_name": "a", "input": "my diagnosis", "session_id": "talk-1"}, {"case_name": "b"}])
    trials = {"a": ("trial-1", date(2026, 12, 9)), "b": ("trial-2", date(2026, 12, 1))}
    run.write(TRIALS, [{"case_name": name, "session_id": id, "day": day} for name, (id, day) in trials.items()])
    eval_pipeline.forget(user="ann-4711")
    assert holding(project.lake.store, "my diagnosis", "trial-1") == []
    assert project.sql("select session_id from trials join sessions using (session_id)") == [("trial-2",)]


def test_the_trials_of_an_interrupted_run_go_too_with_their_folders(project):
    project.configure().write("a.jsonl", turn("my diagnosis", session="talk-1", **ANN))
    project.cli("score", "traces")
    store = project.lake.store
    run, journal = RunFiles(store, "shadow"), Journal(store, "shadow")
    run.write(RUNS, [{"suite": "s"}])
    run.write(CASES, [{"case_name": "a", "session_id": "talk-1"}, {"case_name": "b"}])
    for case, text in (("a", "my diagnosis"), ("b", "Hi")):
        row = {"case_name": case, "trial": 0, "session_id": f"trial-{case}"}
        journal.add(Finished(row, read(lines(turn(text, session=f"trial-{case}"))), {}))
        store.write(f"_folders/trial-{case}.tar.gz", b"")
    journal.close()
    eval_pipeline.forget(user="ann-4711")
    assert holding(store, "my diagnosis", "trial-a") == []
    assert project.sql("select session_id from trials") == [("trial-b",)]


def test_a_run_that_holds_its_lock_can_have_its_tables_masked(project):
    RunFiles(project.configure().lake.store, "r").write(TRIALS, [{"error": "ann@shop.example"}])
    pipeline = project.configure(redact=True).pipeline()
    with RunFiles(pipeline.lake.store, "r").lock():
        pipeline.build_sessions([])
    assert project.sql("select error from trials") == [("REDACTED_EMAIL",)]


def test_what_a_user_does_after_being_forgotten_is_new_data(project):
    project.configure().run_days("2026-12-01")
    eval_pipeline.forget(user="ann-4711")
    project.write("a.jsonl", turn("before", **ANN) + turn("after", at=datetime.now(UTC).isoformat(), **ANN))
    project.cli("score", "traces")
    assert project.sql("select input from sessions") == [("after",)]


@pytest.mark.parametrize(("before", "after"), [(True, False), (False, True)])
def test_an_address_is_forgotten_whatever_redact_says(project, before, after):
    project.configure(redact=before).write("a.jsonl", turn(session="+14155550132", **{"user.id": "ann@shop.example"}))
    project.run_days("2026-12-01")
    assert not eval_pipeline.forget(user="ann@shop.example").empty
    project.configure(redact=after).write(
        "b.jsonl", turn(session="+14155550132") + turn(**{"user.id": "ann@shop.example"})
    )
    project.run_days("2026-12-01")
    assert project.sql("from spans") == []


def test_a_fetch_that_is_under_way_does_not_bring_a_user_back(project, monkeypatch):
    project.configure().run_days("2026-12-01")
    project.write("a.jsonl", turn("my diagnosis", **ANN))
    merging = staging.merging
    monkeypatch.setattr(staging, "merging", lambda *given: (eval_pipeline.forget(user="ann-4711"), merging(*given))[1])
    project.run_days("2026-12-01")
    assert holding(project.lake.store, "my diagnosis") == []


class Crash(BaseException):
    pass


def test_a_forget_that_crashes_is_finished_by_the_next_run(tmp_path, monkeypatch):
    start = Project(tmp_path / "start").configure(evaluators=["no_tool_errors"])
    start.write("a.jsonl", turn("my diagnosis", tools="a", session="talk-1", **ANN) + turn(session="bob"))
    start.run_days("2026-12-01")
    write_labels(start.lake.store, "people", [Label(name="ok", value=0, session_id="talk-1")])
    put = Folder.put

    def run(crash_at):
        project, writes = Project(shutil.copytree(start.folder, tmp_path / str(crash_at))), []

        def failing(folder, path, content):
            if len(writes) == crash_at:
                raise Crash
            writes.append(put(folder, path, content))

        with monkeypatch.context() as patch:
            patch.setattr(Folder, "put", failing)
            try:
                eval_pipeline.forget(user="ann-4711", config=project.folder / "evals.yaml")
            except Crash:
                patch.undo()
                project.pipeline().score_days([])
        assert holding(project.lake.store, "ann-4711", "talk-1", "my diagnosis") == [], crash_at
        assert project.sql("select n, days.n_sessions from daily_scores join days using (day)") == [(1, 1)], crash_at
        return len(writes)

    n_writes = run(None)
    assert n_writes > 12
    for crash_at in range(1, n_writes):  # before the first write, nothing has happened
        run(crash_at)


def test_outdated_trials_are_removed_and_may_come_back(project):
    project.configure().write("a.jsonl", turn(session="trial-1") + turn(session="trial-2"))
    project.run_days("2026-12-01")
    store = project.lake.store
    store.write("_folders/trial-1.tar.gz", b"")
    remove_sessions(store, ["trial-1"], [date(2026, 12, 1)])
    assert holding(store, "trial-1") == []
    project.cli("score", "traces", "--refetch")
    assert project.sql("select count(*) from sessions") == [(2,)]


def test_retention_removes_old_days_from_every_table(anywhere, judge_server, monkeypatch):
    project = anywhere
    monkeypatch.setattr("eval_pipeline.privacy.policy.today", lambda: date(2026, 12, 12))
    settings = {"judge": {"model": "openai:stand-in", "base_url": judge_server.url}, "evaluators": [HONEST]}
    old = turn("my diagnosis", session="talk-1", at="2026-12-01T23:00:00")
    project.configure(**settings).write("a.jsonl", old + turn(session="bob", at="2026-12-02T00:00:00"))
    project.run_days("2026-12-01", "2026-12-02")
    store = project.lake.store
    write_labels(store, "people", [Label(name="ok", value=1, session_id=each) for each in ("talk-1", "bob")])
    RunFiles(store, "r").write(TRIALS, [{"error": "my diagnosis", "day": date(2026, 12, 1)}])

    project.configure(retention_days=10, **settings)
    planned = removed(project.cli("forget", "--expired", "--dry-run", "--format", "json"))
    assert planned.items() >= {"spans": 2, "verdicts": 1, "labels": 1, "trials": 1, "daily_scores": 1}.items()
    assert holding(store, "my diagnosis") != []
    project.run_days("2026-12-02")
    assert "`retention_days` keeps nothing before 2026-12-02" in project.cli("score", "traces", "--refetch").err
    assert holding(store, "my diagnosis", "talk-1", "day=2026-12-01") == []
    assert project.sql("select session_id from verdicts join labels using (session_id)") == [("bob",)]
    assert project.cli("backfill", "--from", "2026-12-01", "--to", "2026-12-02").code == 2


def test_prune_removes_the_production_scores_of_evaluators_that_are_gone(project):
    project.configure(evaluators=["no_tool_errors", {"type": "contains", "value": "x"}]).write("a.jsonl", turn())
    project.run_days("2026-12-01")
    scores = project.folder / "lake/scores/day=2026-12-01/data.parquet"
    rows = pq.ParquetFile(scores).read()
    of_a_run = rows.set_column(rows.column_names.index("run"), "run", pa.array(["r"] * len(rows)))
    pq.write_table(pa.concat_tables([rows, of_a_run]), scores)

    project.configure(evaluators=["no_tool_errors"])
    assert removed(project.cli("prune", "--dry-run", "--format", "json")) == {"contains": 1}
    assert eval_pipeline.prune().values.tolist() == [["contains", 1]]
    assert project.sql("select evaluator from daily_scores") == [("no_tool_errors",)]
    assert project.sql("select run from scores where evaluator = 'contains'") == [("r",)]
    assert "Nothing to remove" in project.cli("prune").err
    project.configure(evaluators=[{"type": "contains", "value": "x"}])
    assert project.run_days("2026-12-01")["scored"] == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["forget"], "Say what to forget"),
        (["forget", "--user", " "], "An id is empty"),
        (["forget", "--expired"], "set `retention_days`"),
        (["forget", "--user", "ann"], "There is no lake at"),
        (["prune"], "There is no evals.yaml here"),
    ],
)
def test_wrong_use_is_refused(project, arguments, said):
    result = project.cli(*arguments)
    assert (result.code, said in result.err) == (2, True)
    assert not (project.folder / "lake").exists()


def test_generated_cases_and_other_places_are_named(project, judge_server):
    judge_server.script = writer()
    project.configure(judge=judge_server.settings()).write("a.jsonl", turn(session="s", **{"user.id": "ann"}))
    project.run_days("2026-12-01")
    file = eval_pipeline.generate(sessions=1, first="2026-12-01", last="2026-12-01", count=1).path
    for arguments, code in ((["bob"], 0), (["ann", "--dry-run"], 0), (["ann"], 3), (["ann"], 3)):
        result = project.cli("forget", "--user", *arguments)
        assert (result.code, f"{file.name}: every generated case" in result.err) == (code, "ann" in arguments)
    assert "the sources app; what was sent to the judge openai:stand-in; saved reports" in result.err
    file.unlink()
    assert project.cli("forget", "--user", "ann").code == 0
