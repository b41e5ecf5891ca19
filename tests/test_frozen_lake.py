"""A lake of each released format opens whole, and one of a newer format is refused. `frozen/make.py` makes them."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from typer.main import get_command

import eval_pipeline
from eval_pipeline import InputError, cli
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import FORMAT_VERSION
from eval_pipeline.stages.erase import lock_of
from frozen import make
from support.same_lake import content

BACKFILL = ("backfill", "--from", "2026-12-01", "--to", "2026-12-02")
SCORES = "select session_id, evaluator, score from scores where run is null order by all"


@pytest.fixture
def frozen(project, judge_server, monkeypatch, version):
    with tarfile.open(Path(__file__).parent / f"frozen/format-{version}.tar.xz") as archive:
        archive.extractall(project.folder, filter="data")
    monkeypatch.setenv("JUDGE_URL", judge_server.url)
    return project


every_format = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@every_format
def test_it_gives_the_recorded_answers(frozen):
    for table, rows in json.loads(Path("answers.json").read_text()).items():
        columns = ", ".join(f'"{name}"::varchar' for name in rows[0])
        assert Counter(frozen.sql(f"select {columns} from {table}")) == Counter(tuple(row.values()) for row in rows)
    session = frozen.lake.session("midnight")
    assert [(turn.input, turn.output) for turn in session.turns] == [("Wo ist das 車?", "Hier."), ("Danke", "Bitte.")]
    assert eval_pipeline.gate("plain").verdict == "pass"


@every_format
def test_a_backfill_loses_nothing_and_pays_for_nothing(frozen, judge_server):
    n_rows, scores = {name: len(rows) for name, rows in content(frozen.lake).items()}, frozen.sql(SCORES)
    assert {row[0] for row in scores} == {"declined", "midnight", "plain"}  # and not the one that was forgotten
    assert frozen.cli(*BACKFILL, "--refetch").code == 0
    now = content(frozen.lake)
    assert ([name for name, count in n_rows.items() if len(now[name]) < count], frozen.sql(SCORES)) == ([], scores)
    for name in ("_state", "transcripts", "scores"):  # as when a release maps and scores every session anew
        shutil.rmtree(Path("lake", name))
    frozen.run_days("2026-12-01", "2026-12-02")
    assert (frozen.sql(SCORES), judge_server.requests) == (scores, [])


@pytest.mark.services
def test_each_table_is_written_under_the_lock_that_forget_takes(project, judge_server, monkeypatch):
    unlocked, publish = set(), Store.publish

    def publishing(store, draft, path):
        if lock_of(path) not in store._held.names:
            unlocked.add(path)
        publish(store, draft, path)

    monkeypatch.setattr(Store, "publish", publishing)
    monkeypatch.setenv("JUDGE_URL", judge_server.url)
    judge_server.script = make.script
    make.fill(project)
    assert make.answers(project.lake)
    assert unlocked == set()


# The arguments of each command that opens the lake.
ARGUMENTS = {
    **dict.fromkeys(("sweep", "monitor", "alerts", "live", "diagnose", "clusters", "explain", "calibrate"), ""),
    **dict.fromkeys(("prune", "check", "view"), ""),
    **dict.fromkeys(("run", "gate", "generate", "show"), "plain"),
    "score": "spans.json",
    "backfill": " ".join(BACKFILL[1:]),
    "promote": "declined",
    "sql": "from(scores)",
    "shadow": "plain",
    "redteam": "attack",
    "compare": "plain chaos",
    "ab": "1 2",
    "sample": "honest",
    "report": "-o report.html",
    "forget": "--session plain",
    "import labels": "table.csv",
    "import trials": "table.csv --name imported",
}


@pytest.mark.parametrize("version", [FORMAT_VERSION])
def test_a_newer_format_is_refused_by_every_way_in_and_left_as_it_is(frozen, judge_server):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path("lake").rglob("*")}

    Path("lake/_format").write_text(f"{FORMAT_VERSION + 1}\n")
    Path("table.csv").write_text("session_id,case,passed\nplain,a,true\n")
    before, refusal = files(), f"lake of format {FORMAT_VERSION + 1}"
    others = set(get_command(cli.app).commands) - {name.split()[0] for name in ARGUMENTS}
    assert others == {"demo", "init", "evaluators", "ui", "worker"}
    for name, arguments in ARGUMENTS.items():
        result = frozen.cli(*name.split(), *arguments.split())
        assert (result.code, refusal in " ".join(result.err.split())) == (2, True), (name, result.err)
    for call in (eval_pipeline.Lake, eval_pipeline.sweep, eval_pipeline.report, lambda: eval_pipeline.run("plain")):
        with pytest.raises(InputError, match=refusal):
            call()
    job = eval_pipeline.build_definitions().resolve_job_def("evaluate_days")
    with pytest.raises(InputError, match=refusal):
        job.execute_in_process(partition_key="2026-12-01")
    assert (files(), judge_server.requests) == (before, [])
