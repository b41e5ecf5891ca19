"""After a crash or a full disk, the next run leaves exactly the tables of a clean one."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest

from eval_pipeline.lake.folder import Folder
from support import warm
from support.bucket import S3Project, new_lake
from support.late_turn import BACKFILL, DAY, prepared
from support.project import Project
from support.same_lake import Reader, content
from support.stand_in_judge import StandInJudge

# Verdicts are saved while others are still being asked for, as in a run of the usual length.
HURRIED = {"eval_pipeline.models.engine._SAVE_EVERY_SECONDS": 0.002, "eval_pipeline.lake.lease.SECONDS": 1.0}


@pytest.fixture(scope="module")
def judge():
    with StandInJudge() as server:
        yield server


@pytest.fixture(scope="module")
def clean(tmp_path_factory, judge):
    project = prepared(Project(tmp_path_factory.mktemp("clean")), judge.settings())
    project.run_days(DAY)
    assert project.sql("select day::text, n_turns from sessions where session_id = 'moves'") == [(DAY, 2)]
    return content(project.lake)


@pytest.fixture
def late(project, judge):
    return prepared(project, judge.settings(concurrency=2))


def copy(source, target):
    """By links, so that each file keeps its version."""
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target, copy_function=os.link)


def assert_repaired(project, judge, clean):
    """The next run pays only for the verdicts that are not stored."""
    ((n_stored,),), n_calls = project.sql("select count(*) from verdicts"), len(judge.requests)
    project.run_days(DAY)
    assert content(project.lake) == clean
    assert len(judge.requests) - n_calls == len(clean["verdicts"]) - n_stored


@pytest.mark.parametrize("step", [5, pytest.param(1, marks=pytest.mark.services)])
def test_a_crash_at_any_write_is_repaired(late, judge, clean, monkeypatch, step):
    lake, crashed, reader = late.folder / "lake", [], Reader(late.folder / "lake")

    def copying(change):
        def changed(folder, path, *content):
            if content or (lake / path).exists():
                reader.look()
                crashed.append(copy(lake, late.folder / f"before {len(crashed)}"))
            change(folder, path, *content)

        return changed

    with monkeypatch.context() as patch:
        for name in ("put", "remove"):
            patch.setattr(Folder, name, copying(getattr(Folder, name)))
        late.run_days(DAY)
    assert len(crashed) > 20
    for each in crashed[::step]:
        copy(each, lake)
        assert_repaired(late, judge, clean)


@pytest.mark.services
def test_kill_9_at_fifty_moments(late, judge, clean, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path_factory.mktemp("temporary")))
    lake, killed = late.folder / "lake", Counter()
    before = copy(lake, late.folder / "before")
    _, n_moments = warm.run_stages(late, DAY, settings=HURRIED)
    rng = random.Random(1)
    for stage in [*warm.STAGES] * 25:
        copy(before, lake)
        with Reader(lake):
            code, reached = warm.run_stages(late, DAY, (stage, rng.randint(1, n_moments[stage])), HURRIED)
            assert code in (0, -signal.SIGKILL)  # how often verdicts are saved varies, and with it a stage's length
            assert_repaired(late, judge, clean)
        killed[list(reached)[-1]] += bool(code)
        if killed.total() == 50:
            break
    assert (killed.total(), min(killed[stage] for stage in warm.STAGES) >= 8) == (50, True)
    copy(before, lake)
    assert warm.run_stages(late, DAY)[0] == 0  # a new process clears what the last killed one left
    assert [path for path in temporary.rglob("*") if path.is_file() and path.stat().st_size] == []


@pytest.mark.services
def test_kill_9_on_s3(tmp_path, judge, clean, monkeypatch, s3_url):
    def fresh(name):
        return prepared(S3Project(tmp_path / str(name), new_lake(monkeypatch, s3_url)), judge.settings())

    _, n_moments = warm.run_stages(fresh("whole"), DAY)
    for stage, count in n_moments.items():
        project = fresh(stage)
        with Reader(project.url, pause=0.5):
            code, _ = warm.run_stages(project, DAY, (stage, count // 2), HURRIED)
            assert code == -signal.SIGKILL
            assert_repaired(project, judge, clean)


@pytest.mark.parametrize("n_writes", [3, 17])
def test_a_write_that_finds_no_room_is_exit_3_and_leaves_no_part(late, judge, clean, monkeypatch, n_writes):
    room = iter(range(n_writes))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with Reader(late.folder / "lake"), monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = late.cli("score", "traces")
    assert (result.code, "No space left" in result.err) == (3, True)
    assert late.lake.store.names("_state/staging") == []
    assert_repaired(late, judge, clean)


# Runs a command with a folder moved to a file system of its own, which has so many kilobytes free.
ON_SMALL_DISK = """
folder=$1 free=$2; shift 2
mkdir -p $folder; mv $folder kept; mkdir $folder
mount -t tmpfs -o size=$(($(du -sk kept | cut -f1) + 4096))k tmpfs $folder && cp -a kept/. $folder || exit 99
fallocate -l $(($(df -k --output=avail $folder | tail -1) - free))k $folder/ballast
"$@"; code=$?
rm -r kept $folder/ballast; cp -a $folder kept; umount $folder; rmdir $folder; mv kept $folder
exit $code
"""


@pytest.mark.services
@pytest.mark.parametrize(
    ("folder", "free_kb"),
    [("lake", 48), ("temporary", 8), (".dagster", 600)],
)
def test_a_full_disk_is_exit_3_in_one_message(late, judge, clean, folder, free_kb):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this user may not mount a file system of its own")
    (late.folder / "temporary").mkdir()
    command = [*private, "sh", "-c", ON_SMALL_DISK, "sh", folder, str(free_kb), sys.executable, "-m", "eval_pipeline"]
    environment = os.environ | {"TMPDIR": str(late.folder / "temporary")}
    ended = subprocess.run([*command, *BACKFILL], env=environment, capture_output=True, text=True, timeout=300)
    assert (ended.returncode, "Traceback" in ended.stderr) == (3, False), ended.stderr
    assert "No space left" in ended.stderr or "disk is full" in ended.stderr
    Reader(late.folder / "lake").look()
    assert late.cli(*BACKFILL).code == 0
    assert content(late.lake).items() >= clean.items()
