import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from eval_pipeline import scratch
from eval_pipeline.lake.query import connect

HOLDER = (
    "from eval_pipeline.scratch import temporary_folder; f = temporary_folder(); print(f.name, flush=True); input()"
)


def test_a_folder_stays_while_its_process_lives_and_goes_once_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        folder = Path(holder.stdout.readline().decode().strip())
        scratch.remove_abandoned()
        assert (folder.is_dir(), folder.parent.stat().st_mode & 0o777) == (True, 0o700)
        holder.kill()
    scratch.remove_abandoned()
    assert list(tmp_path.iterdir()) == []


def test_a_process_goes_on_after_the_system_cleared_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with scratch.temporary_folder() as first:
        shutil.rmtree(Path(first).parent)
    with scratch.temporary_folder() as second:
        scratch.remove_abandoned()
        assert Path(second).is_dir()


def test_a_large_query_spills_into_the_processs_own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with connect(threads=1, megabytes=16) as connection:
        connection.execute("create temp table large as select hash(range) from range(4_000_000)")
        assert list(scratch.own_folder().glob("duckdb-*/*"))
