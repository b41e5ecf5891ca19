"""What follows the scores in every sweep does nothing when nothing has changed, and misses no change."""

from functools import partial
from itertools import count
from unittest import mock

import pytest

import eval_pipeline
from eval_pipeline.analysis import calibrate
from eval_pipeline.diagnosis import clusters
from eval_pipeline.lake import refresh
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.latest_report import PATH
from eval_pipeline.monitors import watch
from eval_pipeline.viewer import report
from support.production import SOLVED, ago, evaluate, statuses, traffic


@pytest.fixture
def swept(project):
    project.configure(start=str(ago(40)), evaluators=[SOLVED]).write("a.jsonl", traffic(ago(1), failing=15))
    evaluate(project, 1)
    return project


def late_spans(project):
    project.write("b.jsonl", traffic(ago(1), 5, failing=5, prefix="late"))
    project.run_days(str(ago(1)))


def spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def test_monitors(swept):
    def record():
        return watch.Watch(swept.pipeline()).record([ago(1)])

    fresh = watch.Watch(swept.pipeline()).read([ago(1)])
    with spy(watch, "read_monitors") as work:
        assert (record(), work.call_count) == (fresh, 0)
    swept.lake.store.remove("monitors/monitor=task_completion/data.parquet")
    assert record() == fresh
    late_spans(swept)
    assert record()[0].n_sessions == 35
    swept.configure(start=str(ago(40)), evaluators=[SOLVED], monitors={"task_completion": {"alert": 0.1}})
    assert statuses(record(), "task_completion") == ["off_target"]


def test_clusters_and_the_report(swept):
    def sweep():
        sizes, summary = list(eval_pipeline.clusters()["size"]), report.write_latest(swept.lake)
        return sizes, summary["evaluators"][0]["n_scored"]

    with spy(clusters, "find_clusters") as grouping, spy(report, "to_html") as writing:
        assert [sweep(), sweep()] == [([15], 30)] * 2
        assert (grouping.call_count, writing.call_count) == (1, 1)
    swept.lake.store.remove(PATH)
    assert sweep() == ([15], 30) and swept.lake.store.read(PATH)
    late_spans(swept)
    assert sweep() == ([20], 35)


def test_other_code_under_the_same_version_does_the_work_again(project, monkeypatch):
    (package := project.folder / "package").mkdir()
    monkeypatch.setattr(refresh, "_own_code", partial(refresh._own_code.__wrapped__, package))
    results, counter = [], count()
    for template in ("old", "old", "new"):
        (package / "report.html").write_text(template)
        results.append(refresh.refresh(project.lake.store, "report", None, list, lambda: next(counter)))
    assert results == [0, 0, 1]


def test_a_problem_of_long_ago_was_seen_before(swept):
    swept.write("old.jsonl", traffic(ago(39), 2, failing=1))
    swept.run_days(str(ago(39)))
    assert list(eval_pipeline.clusters(ago(1), ago(1)).seen_before) == [False]
    eval_pipeline.diagnose(first=ago(39), last=ago(39))
    assert list(eval_pipeline.clusters(ago(1), ago(1)).seen_before) == [True]


def test_a_corrected_rate_is_the_same_from_summaries_as_from_scores(swept):
    swept.write("b.jsonl", traffic(ago(2), 7, failing=1))
    swept.run_days(str(ago(2)))
    ids = [f"s-1-{ago(1)}-{number:03}" for number in range(5, 25)]
    labels = [Label(name=SOLVED["name"], value=at > 7, session_id=id) for at, id in enumerate(ids)]
    write_labels(swept.lake.store, "files", labels)
    (summed,) = calibrate.calibrate_lake(swept.lake).calibrations
    assert (summed.correction.n_judged, summed.correction.judge_pass_rate) == (37, 21 / 37)
    for day in (2, 1):
        swept.lake.store.remove(f"daily_scores/day={ago(day)}/data.parquet")
        assert calibrate.calibrate_lake(swept.lake).calibrations == [summed]


def test_a_statement_leaves_nothing_behind_for_the_next_query(project):
    for query in ("create table mine as select 1", "select 1; create table mine as select 1") * 2:
        assert project.sql(query) == [(True,)]
