"""A fingerprint of a user's function, so that editing it, or a helper that it uses, makes its scores stale."""

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from eval_pipeline.fingerprint import fingerprint

_CONSTANTS = (bool, int, float, str, bytes, type(None))


def code_version(function: Callable[..., Any]) -> str:
    """Covers the values that the function uses, its module, and the modules imported from beside that."""
    trees = source_version(function.__module__)
    return fingerprint(trees, _behaviour(function, bool(trees), set()))


def constants_of(function: Callable[..., Any]) -> str:
    """The plain data that a function and its helpers hold or refer to, as Python would print it."""
    if isinstance(function, partial):
        return f"{_data(function.keywords)} {constants_of(function.func)}"
    return str(_behaviour(function, False, set()))


def source_version(module_name: str) -> list[str]:
    """The code of an imported module, and of the modules imported from beside it, without comments or layout."""
    return sorted(module_code(module_name).values())


def module_code(module_name: str) -> dict[Path, str]:
    if not (file := getattr(sys.modules.get(module_name), "__file__", None)):
        return {}
    path = Path(file)
    depth = module_name.count(".") + (path.name == "__init__.py")
    return script_code(path, path.parents[min(depth, len(path.parents) - 1)])


def script_code(path: Path, root: Path) -> dict[Path, str]:
    """By file: a Python file, and those that it imports from `root`."""
    trees: dict[Path, str | None] = {}
    _collect(path, root, trees)
    return {file: tree for file, tree in trees.items() if tree is not None}


@lru_cache(maxsize=4096)
def _parsed(source: bytes) -> tuple[str, list[ast.Import | ast.ImportFrom]]:
    """The code without its comments and layout, and its imports."""
    tree = ast.parse(source)
    return ast.unparse(tree), [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def _collect(path: Path, root: Path, trees: dict[Path, str | None]) -> None:
    if path in trees:
        return
    try:
        trees[path], imports = _parsed(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        trees[path] = None  # so that it is tried once
        return
    for node in imports:
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        else:
            base = path.parents[min(node.level, len(path.parents)) - 1] if node.level else root
            names = [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
        for name in names:
            target = base.joinpath(*name.split("."))
            if "site-packages" not in target.parts or target.is_relative_to(path.parent):
                _collect(target.parent / f"{target.name}.py", root, trees)
                _collect(target / "__init__.py", root, trees)


def _behaviour(function: Callable[..., Any], has_source: bool, seen: set[object]) -> object:
    """What the source cannot show: values set as the program ran. With no source (a notebook), the bytecode too."""
    if not isinstance(function, FunctionType) or function in seen:
        return None
    seen.add(function)
    codes = _nested(function.__code__)
    values = {
        name: function.__globals__[name] for code in codes for name in code.co_names if name in function.__globals__
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that has no value yet
            values[name] = cell.cell_contents
    known = {
        name: _behaviour(value, has_source, seen) if _is_helper(value, function) else _data(value)
        for name, value in values.items()
    }
    if has_source:
        return known
    return known, [(code.co_code, code.co_names, [_data(each) for each in code.co_consts]) for code in codes]


def _nested(code: CodeType) -> list[CodeType]:
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in _nested(each))]


def _is_helper(value: object, function: FunctionType) -> bool:
    return isinstance(value, FunctionType) and value.__module__ == function.__module__


def _data(value: object, depth: int = 0) -> object:
    """Plain data as text, such as a price list that the module read from a file. Other objects have no stable form."""
    if isinstance(value, _CONSTANTS):
        return repr(value)
    if depth < 10 and isinstance(value, dict):
        return [(_data(key), _data(item, depth + 1)) for key, item in value.items()]
    if depth < 10 and isinstance(value, list | tuple | set | frozenset):
        items = [_data(item, depth + 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    return getattr(value, "pattern", None) if type(value).__module__ == "re" else None
