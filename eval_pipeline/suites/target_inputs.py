"""What a target's code names outside itself, so that a run is not resumed after one of those has changed."""

import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from eval_pipeline.code_version import script_code
from eval_pipeline.fingerprint import fingerprint

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
_PATH = re.compile(r"""["'`/]([\w.-]{1,100}(?:/[\w.-]{1,100}){0,8})""")
_TEMPLATES = (".md", ".prompt", ".prompty", ".j2", ".jinja", ".jinja2", ".mustache", ".hbs", ".tmpl")
# Agents also write files of these kinds as they run, so only one that is named like a prompt is taken for one.
_DATA = (".txt", ".yaml", ".yml", ".json", ".toml", ".xml")
_PROMPT = re.compile("prompt|instruction|system|skill|persona|polic[iy]|rules|guideline|template", re.IGNORECASE)
_DATA_FOLDER = re.compile("data|knowledge|docs|corpus|config|fixtures", re.IGNORECASE)
_SECRET = re.compile("key|token(?!s)|secret|auth|pass|cookie|credential", re.IGNORECASE)
_VARIABLE = re.compile(r"""["'`$.{]([A-Z][A-Z0-9_]{2,100})""")
_IMPORT = re.compile(r"^ *(?:from (\S+)|import (.+))", re.MULTILINE)
_MAX_FILES, _MAX_BYTES = 1000, 16 * 2**20  # of a folder; of a file that is told apart by its content
FILE = "the file "


def program_code(script: Path, project: Path) -> dict[Path, str]:
    """By file: a script in any language, with what it imports or starts from beside it."""
    code: dict[Path, str] = {}
    waiting = [script]
    for path in waiting:
        if path.suffix == ".py" and (own := script_code(path, path.parent)):
            code |= own
        elif path not in code:
            code[path] = text = path.read_bytes().decode("latin-1")
            for name in set(_PATH.findall(text)):
                spellings = [name, *(f"{name}{suffix}" for suffix in (path.suffix, f"/index{path.suffix}"))]
                places = (folder / each for folder in (path.parent, project) for each in spellings)
                waiting += [each.resolve() for each in places if each.suffix in SCRIPTS and each.is_file()]
    return code


def prompt_files(code: Mapping[Path, str], project: Path) -> set[Path]:
    def is_prompt(name: str) -> bool:
        return name.endswith(_TEMPLATES) or (name.endswith(_DATA) and bool(_PROMPT.search(name)))

    return {each for each in _named_files(code, project, is_prompt, _PROMPT) if each.suffix in _TEMPLATES + _DATA}


def target_inputs(code: Mapping[Path, str], project: Path, left_out: Collection[Path]) -> dict[str, str]:
    """A hash of each data file, variable and package, under words that name it for people."""
    found, text = {}, "\n".join(code.values())
    for path in _named_files(code, project, lambda name: "." in Path(name).name[1:], _DATA_FOLDER):
        if path.suffix not in (*SCRIPTS, ".pyc") and not any(map(path.is_relative_to, left_out)):
            with suppress(OSError):
                size = path.stat().st_size
                content = path.read_bytes() if size <= _MAX_BYTES else (size, path.stat().st_mtime_ns)
                found[FILE + os.path.relpath(path, project.resolve())] = fingerprint(content)
    variables = {name: os.environ[name] for name in set(_VARIABLE.findall(text)) if name in os.environ}
    for name, value in lasting(variables).items():
        found[f"the variable {name}"] = fingerprint(ascii(re.sub(r"//[^/]*@", "//", value)))  # less any password
    modules = (module for names in _IMPORT.findall(text.lower()) for module in "".join(names).split(", "))
    imported = {re.split("[._ ]", module)[0] for module in modules} - sys.stdlib_module_names - {"eval"}
    # From the folders' names, as reading every package's metadata takes a second.
    for folder in (each for place in reversed(sys.path) for each in Path(place).glob("*.dist-info")):
        name, _, version = folder.stem.lower().partition("-")
        if name.partition("_")[0] in imported:
            found[f"the package {name}"] = version
    return found


def lasting(values: Mapping[str, str]) -> dict[str, str]:
    """Headers or variables, without the secrets: renewing one does not make another agent."""
    return {name: value for name, value in values.items() if not _SECRET.search(name)}


def _named_files(
    code: Mapping[Path, str], project: Path, wanted: Callable[[str], bool], whole_folder: re.Pattern[str]
) -> Iterator[Path]:
    """Looked for beside the file that names them, and in the project."""
    for path, text in code.items():
        names = {name for name in _PATH.findall(text) if name.strip("./")}
        files = list(filter(wanted, names))
        for folder in {path.parent, project}:
            # A path may be put together from a folder's name and a file's.
            inner = [name for name in names if (files or whole_folder.search(name)) and (folder / name).is_dir()]
            candidates = [folder / parent / name for parent in ("", *inner) for name in files]
            for name in filter(whole_folder.search, inner):
                candidates += islice((folder / name).rglob("*"), _MAX_FILES)
            yield from (each.resolve() for each in candidates if each.is_file())
