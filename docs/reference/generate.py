"""Writes the pages of this folder from the code. `make docs` runs it, and a test fails while they are stale."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import eval_pipeline
from eval_pipeline.cases.goal import Goal
from eval_pipeline.cli import app
from eval_pipeline.cli.help import described, usage
from eval_pipeline.config import Config
from eval_pipeline.evaluators.base import JudgeOptions
from eval_pipeline.evaluators.catalogue import BUILT_IN
from eval_pipeline.lake.catalogue import TABLES, VIEWS
from eval_pipeline.lake.tables import PARTITION_TYPES
from eval_pipeline.monitors.settings import Destination, Monitor
from eval_pipeline.sources.settings import SourceSettings
from eval_pipeline.suites.settings import RemoteSettings

FOLDER = Path(__file__).parent
NOTICE = "<!-- Generated from the code by `make docs`. -->"
# Keys whose `type` chooses among the subclasses of a model, which their annotations do not show.
CHOSEN_BY_TYPE: dict[str, type[BaseModel]] = {
    "sources": SourceSettings,
    "monitors": Monitor,
    "alerts": Destination,
    "suites.NAME.target": RemoteSettings,
    "suites.NAME.redteam.strategies": eval_pipeline.Strategy,
}
# Classes of which only these members are for users.
ONLY_MEMBERS = {
    "Decision": ("require", "frame", "cases", "record"),
    "Evaluator": (),
    "Score": ("score", "reason", "label", "passed", "status"),
    "SimulatedUser": ("hear", "hear_async"),
    "Strategy": ("needs_model", "run", "unfit", "most_turns"),
    "Suite": ("run", "rescore", "changed"),
    "TransientError": (),
    "Trial": ("history", "folder", "send", "restart", "add_hook", "session"),
    "Window": ("start", "end"),
}
SHARED_COLUMNS = {
    "day": "In UTC. Unless a table says otherwise, the day on which the session began.",
    "source": "The name of the source.",
    "session_id": "As the trace [states it](../traces.md#from-spans-to-sessions), or else the trace's id.",
    "run": "The name of a suite's run. Null for production.",
    "trial": "From 0.",
    "turn": "From 0. Null for what concerns a whole session.",
    "seq": "A tool call's place in its session, from 0, in order of start.",
}

Described = dict[type, tuple[str, type[BaseModel]]]  # for each class of keys, the section that has them, and its model


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""


def code(value: Any) -> str:
    """A default, as it would be typed. Nothing for an empty one."""
    if value is None or isinstance(value, BaseModel) or value in ((), [], {}, ""):
        return ""
    plain = to_jsonable_python(value)
    return f"`{plain if isinstance(plain, str) else json.dumps(plain)}`"


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for each in get_args(annotation) for choice in choices(each)]


def commands() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    context = typer.Context(root, info_name="eval-pipeline")
    shared = {each.name for each in root.params}
    yield "# Commands"
    yield inspect.cleandoc(root.help).partition("\n\n")[2]
    yield "Every command takes these. [Concepts](../concepts.md#output) says what goes to which stream."
    yield _options(root.params, context)
    for name, command in _leaves(root):
        yield f"## {name}"
        arguments = (usage(each) for each in command.params if each.param_type_name == "argument")
        yield f"`{' '.join(['eval-pipeline', name, *arguments])}`"
        yield inspect.cleandoc(command.help)
        yield _options((each for each in command.params if each.name not in shared), context)


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _leaves(command, f"{name} ")
        else:
            yield prefix + name, command


def _options(options: Iterable[Any], context: typer.Context) -> str:
    return table(("Option", "Meaning"), ((f"`{form}`", meaning) for form, meaning in described(options, context)))


def configuration() -> Iterator[str]:
    yield "# Configuration"
    yield "The keys of `evals.yaml`. [Concepts](../concepts.md#the-configuration) has the rules of the file."
    described: Described = {}
    yield from _keys(Config, "", described)
    yield "# Files of cases and goals"
    yield from _keys(Goal, "goal", described)
    yield from _keys(eval_pipeline.Case, "case", described)


def _keys(model: type[BaseModel], path: str, described: Described) -> Iterator[str]:
    """A table of a model's keys, and then those of the models under it. A key is described only where first met."""
    fields = {name: _owner(model, name) for name in model.model_fields}
    elsewhere = dict.fromkeys(described[owner] for owner in fields.values() if owner in described)
    own = {name: model.model_fields[name] for name, owner in fields.items() if owner not in described}
    described |= {owner: (path, model) for owner in fields.values() if owner not in described}
    yield f"## {path}" if path else ""
    yield inspect.cleandoc(model.__doc__ or "")
    for place, there in elsewhere:
        link, less = f"[`{place}`](#{_anchor(place)})", [name for name in there.model_fields if name not in fields]
        same = [name for name, owner in fields.items() if described[owner][0] == place]
        if len(same) < len(less) or (less and len(same) <= 5):
            yield f"Takes {_listed(same)} as in {link}."
        else:
            yield f"Takes the keys of {link}{', except ' * bool(less)}{_listed(less)}."
    yield table(("Key", "Default", "Meaning"), (_key(model, name) for name in own if name != "type"))
    for name, field in own.items():
        key = f"{path}.{field.alias or name}".lstrip(".")
        below = f"{key}.NAME" if get_origin(field.annotation) is dict else key
        if base := CHOSEN_BY_TYPE.get(key):
            yield from _keys(base, below, described)
            for kind in _kinds(base):
                yield from _keys(kind, f"{below}: {_type_of(kind)}", described)
        for each in dict.fromkeys(_models(field.annotation)):
            yield from _keys(each, below, described)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _key(model: type[BaseModel], name: str) -> tuple[str, str, str]:
    field = model.model_fields[name]
    meaning = docstrings(_owner(model, name)).get(name, "")
    if (words := choices(field.annotation)) and not all(f"`{word}`" in meaning for word in words):
        meaning += f" One of {', '.join(map(code, words))}."
    default = "required" if field.is_required() else code(field.get_default(call_default_factory=True))
    is_filled_in = field.is_required() and "left out" in meaning  # by the reader of the file
    return f"`{field.alias or name}`", "" if is_filled_in else default, meaning


def _owner(model: type, name: str) -> type:
    return next(each for each in model.__mro__ if name in inspect.get_annotations(each))


def docstrings(model: type) -> dict[str, str]:
    """The string under each field. pydantic can read these too, but would do so at every start of the program."""
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in pairwise(_body(model))
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


@cache
def _body(kind: type) -> list[ast.stmt]:
    return ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined,no-any-return]


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for each in get_args(annotation):
        yield from _models(each)


def _kinds(base: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for kind in base.__subclasses__():
        if kind.__module__.startswith("eval_pipeline."):
            yield from list(_kinds(kind)) or [kind]


def _type_of(kind: type[BaseModel]) -> str:
    words = choices(kind.model_fields["type"].annotation) if "type" in kind.model_fields else []
    return (
        ", ".join(words)
        or getattr(kind.model_construct(), "name", "")
        or re.sub("Settings|Monitor", "", kind.__name__).lower()
    )


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def evaluators() -> Iterator[str]:
    yield "# Built-in evaluators"
    yield "[Evaluators](../evaluators.md) and [Judges](../judges.md) say how to use them. Every entry takes these keys."
    shared = (_key(JudgeOptions, name) for name in JudgeOptions.model_fields)
    yield table(("Key", "Meaning"), ((key, meaning) for key, _, meaning in shared))
    for title, judges in (("Code", False), ("Judges", True)):
        yield f"## {title}"
        for kind in (each for each in BUILT_IN.values() if bool(each.scale) == judges):
            settings = [
                f"`{name}` (required)" if each.default is each.empty else f"`{name}` ({code(each.default)})"
                for name, each in kind.settings.items()
            ]
            scale = ", ".join(f"`{label}` {score:g}" for label, score in (kind.scale or {}).items())
            yield f"### {kind.name}"
            yield inspect.getdoc(kind.function) or ""
            yield textwrap.fill(
                f"Level: {kind.level or 'session'}. Layer: {kind.layer}."
                + (f" Settings: {', '.join(settings).replace(' ()', '')}." if settings else "")
                + (f" Scale: {scale}; passes at {kind.pass_at:g}." if scale else ""),
                120,
            )


def tables() -> Iterator[str]:
    yield "# Tables"
    yield "[The lake](../lake.md) says how they are stored. Times are in UTC. These columns mean the same everywhere."
    yield table(("Column", "Meaning"), ((f"`{name}`", meaning) for name, meaning in SHARED_COLUMNS.items()))
    for each in TABLES:
        columns = {each.partition: PARTITION_TYPES[each.partition]} | each.columns
        yield f"## {each.name}"
        yield textwrap.fill(f"{each.about} Partitioned by `{each.partition}`.", 120)
        rows = ((f"`{name}`", kind.lower(), each.meanings.get(name, "")) for name, kind in columns.items())
        yield table(("Column", "Type", "Meaning"), rows)
    empty = eval_pipeline.Lake(FOLDER / "no lake")
    for view in VIEWS:
        yield f"## {view.name}"
        yield textwrap.fill(f"A view. {view.about}", 120)
        found = empty.rows(f"describe {view.name}")
        yield table(("Column", "Type"), ((f"`{row['column_name']}`", row["column_type"].lower()) for row in found))


def python() -> Iterator[str]:
    yield "# Python"
    yield "All that `eval_pipeline` exports. A function named after a [command](commands.md) takes its options."
    for name in dir(eval_pipeline):
        public = getattr(eval_pipeline, name)
        yield f"## {name}"
        if inspect.isfunction(public):
            yield f"```text\n{textwrap.fill(name + _signature(public), 120, subsequent_indent='    ')}\n```"
        yield inspect.cleandoc(public.__doc__ or "")
        if public is eval_pipeline.Case:
            yield "Its fields are those of a [file of cases](configuration.md#case)."
        elif inspect.isclass(public):
            members = {key: row for key, row in _members(public) if key[0] != "_"}
            yield table(("Member", "Meaning"), map(members.__getitem__, ONLY_MEMBERS.get(name, members)))


def _members(kind: type) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each field, property and method by name, with its row."""
    meanings = docstrings(kind)
    for field in _body(kind):
        if isinstance(field, ast.AnnAssign):
            name = ast.unparse(field.target)
            yield name, (_typed(name, field.annotation), meanings.get(name, ""))
        elif isinstance(field, ast.FunctionDef | ast.AsyncFunctionDef):
            if isinstance(member := vars(kind)[field.name], property | cached_property):
                form = _typed(field.name, field.returns)
            elif inspect.isfunction(member):
                form = f"`{'await ' * inspect.iscoroutinefunction(member)}{field.name}{_signature(member)}`"
            else:
                continue
            yield field.name, (form, ast.get_docstring(field) or "")


def _typed(name: str, annotation: Any) -> str:
    kind = ast.unparse(annotation).strip("'")
    return f"`{name}: {kind}`"


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    return re.sub(r"<class '[\w.]*?(\w+)'>", r"\1", str(bare)).replace("PosixPath", "Path")


def pages() -> dict[Path, str]:
    makers = (commands, configuration, evaluators, tables, python)
    return {FOLDER / f"{make.__name__}.md": "\n\n".join(filter(None, [NOTICE, *make()])) + "\n" for make in makers}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text)
