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
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {installed for _, installed in source_files()}


def test_imports_run_one_way():
    layers = {
        "resources": 1,
        "assets": 2,
        "definitions": 3,
        "launch": 3,
        "launch_suite": 3,
        "suite_api": 4,
        "redteam_api": 4,
        "analysis_api": 4,
        "report_api": 4,
        "api": 4,
        "cli": 4,
        "__init__": 4,
        "__main__": 4,
    }
    for path, installed in source_files():
        if path.suffix != ".py":
            continue
        layer = layers.get(installed.split("/")[1].removesuffix(".py"), 0)
        for node in ast.walk(ast.parse(path.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [node.module] if isinstance(node, ast.ImportFrom) else names:
                package, part, *_ = [*name.split("."), ""]
                assert package != "strands_evals" or "/migration/" in installed, installed
                assert package != "dagster" or layer > 0, installed
                assert package != "eval_pipeline" or layers.get(part, 0) <= layer, installed


def test_every_public_name_can_be_imported():
    declared = ast.parse(Path(eval_pipeline.__file__).read_text())
    for_type_checkers = {node.asname for node in ast.walk(declared) if isinstance(node, ast.alias) and node.asname}
    assert {name for name in dir(eval_pipeline) if getattr(eval_pipeline, name)} == for_type_checkers
