import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import eval_pipeline

ROOT = Path(__file__).parents[1]
FOLDERS = {"eval_pipeline": "eval_pipeline", "assets": "eval_pipeline/assets", "resources": "eval_pipeline/resources"}


def source_files():
    for folder, installed in FOLDERS.items():
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path, f"{installed}/{path.relative_to(ROOT / folder)}"


def test_the_wheel_holds_the_whole_tree(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for link in ("assets", "resources"):  # as in a source archive
        (tmp_path / "eval_pipeline" / link).unlink()
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {installed for _, installed in source_files()}


def test_every_public_name_can_be_imported():
    declared = ast.parse(Path(eval_pipeline.__file__).read_text())
    for_type_checkers = {node.asname for node in ast.walk(declared) if isinstance(node, ast.alias) and node.asname}
    assert {name for name in dir(eval_pipeline) if getattr(eval_pipeline, name)} == for_type_checkers
