"""Tells one version of a function from another. Values that change as it runs, such as counters, do not count."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from eval_pipeline.code_version import source_version


def function_identity(given: Any) -> object:
    """Its source, with the modules beside it that it imports, and the texts that are bound to it."""
    function, values = _bare(given)
    source = source_version(module_of(function))
    name = getattr(function, "__qualname__", type(function).__name__)
    if not source:  # as in a notebook
        values += _without_source(function, set())
    elif "<" in name and isinstance(function, FunctionType):  # one file has many lambdas
        values += map(_bytecode, _codes(function.__code__))
    return name, source, ascii([each for each in values if isinstance(each, str)])


def module_of(given: Any) -> str:
    return getattr(_bare(given)[0], "__module__", None) or ""


def _bare(given: Any) -> tuple[Any, list[Any]]:
    """The function within decorators and partials, and the values that are bound to it."""
    function, values = inspect.unwrap(given), []
    while isinstance(function, partial):
        values += [*function.args, *function.keywords.values()]
        function = function.func
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return function, values


def _without_source(function: Any, seen: set[object]) -> Iterator[object]:
    """Its bytecode and the globals that it uses, and so on for its helpers and tools from the same notebook."""
    if not isinstance(function, FunctionType) or function in seen:
        return
    seen.add(function)
    for code in _codes(function.__code__):
        yield _bytecode(code)
        for value in map(function.__globals__.get, code.co_names):
            yield value
            if callable(value) and module_of(value) == function.__module__:
                yield from _without_source(_bare(value)[0], seen)


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in _codes(each))]


def _bytecode(code: CodeType) -> str:
    return repr((code.co_code, code.co_names, [each for each in code.co_consts if isinstance(each, str | int | float)]))
