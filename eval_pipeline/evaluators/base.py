"""The Evaluator, and the decorator that makes one from a function."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from pathlib import Path
from typing import Annotated, Any, Literal, overload

from pydantic import BeforeValidator, Field, create_model

from eval_pipeline import user_code
from eval_pipeline.cases.case import Case
from eval_pipeline.code_version import code_version
from eval_pipeline.errors import InputError
from eval_pipeline.evaluators.conditions import Conditions
from eval_pipeline.evaluators.masks import unless_masks_decide
from eval_pipeline.evaluators.score import Answer, Parts, Question, Row, Score, as_score, error, not_applicable, unknown
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.models.settings import ModelChoice, ModelSettings
from eval_pipeline.settings import SettingError, Settings, Text, validate
from eval_pipeline.traces.session import Session, ToolCall, Turn, decode_session, encode_session

Level = Literal["session", "turn", "tool_call"]
Layer = Literal["tool_use", "reasoning", "output", "domain"]
# Takes a Session, a Turn or a ToolCall, and also `session` and `case` if it names them.
Check = Callable[..., Any]

_LEVELS: dict[str, Level] = {"session": "session", "turn": "turn", "call": "tool_call", "tool_call": "tool_call"}
_SUBJECT_TYPES: dict[str, Level] = {"Session": "session", "Turn": "turn", "ToolCall": "tool_call"}
_NO_CALL = "No tool was called."
_CONTEXT = ("session", "case")


def last_turn(session: Session) -> Turn:
    """Evaluators only get sessions that have a turn."""
    return session.last_turn or session.turns[-1]


def as_list(given: Any) -> Any:
    """For a setting that takes a list, and where one item needs no brackets."""
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


class Options(Settings):
    """The settings that every evaluator takes."""

    name: Annotated[Text, Field(min_length=1, max_length=200)]
    """The value of the `evaluator` column, if not its type. Names must differ."""
    layer: Layer
    """The part of the agent that it speaks of, by which gates and reports group evaluators."""
    pass_at: Annotated[float, Field(ge=0, le=1)]
    """The lowest number that passes: 0.5, unless its entry below says otherwise."""
    turns: Literal["all", "last"] = "all"
    """Which turns an evaluator of turns or of tool calls scores."""
    only_if: Annotated[list[Any], BeforeValidator(as_list)] = []
    """Code evaluators that must pass first: other entries' names, or entries in place."""


class JudgeOptions(Options):
    """The settings that every judge takes."""

    model: ModelChoice | None = None
    """For a judge that needs another model than the rest: its name, or a mapping of model keys."""


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """An evaluator with its settings applied."""

    name: str
    version: str  # changes whenever the same session could get another score
    level: Level
    layer: Layer
    check: Check
    pass_at: float = 0.5
    turns: Literal["all", "last"] = "all"
    scale: Mapping[str, float] | None = None  # only judges have one
    model: ModelSettings | None = None  # a judge's own
    only_if: tuple["Evaluator", ...] = ()
    built_in: bool = False  # it changes nothing that it is given, and its reasons hold only the session's text
    is_users: bool = False  # it is a user's function, which knows nothing of masks
    without_subject: str = _NO_CALL  # the reason of the one row of a session with nothing to grade

    def __call__(self, session: Session, case: Case | None = None) -> list[Score]:
        """The scores of a code evaluator for one session: one, or one for each turn or tool call."""
        if self.scale:
            raise InputError(f"'{self.name}' is a judge, and needs a model: run it with score().")
        return [answer for _, _, answer in self.answers(session, case) if isinstance(answer, Score)]

    def answers(self, session: Session, case: Case | None) -> list[Row]:
        """The turn, seq and answer for each subject. There is always at least one."""
        if session.unreadable:
            return [(None, None, unknown("The spans of this session could not be read."))]
        if not session.turns:
            return _no_rows("No span of this session is in a known dialect.")
        if case and case.layers is not None and self.layer not in (*case.layers, "domain"):
            return _no_rows("The case leaves out this layer.")
        if session.simulation.get("faults") == []:  # passing would say nothing of resilience
            return _no_rows("Not exercised: no fault fired in this trial.")
        held = Conditions(self.only_if, session, case) if self.only_if else None
        if self.is_users:
            rows = unless_masks_decide(partial(self._rows, held), self.check, session, case)
        else:  # other code than ours may change what it is given, which no other evaluator must see
            rows = self._rows(held, session if self.built_in else decode_session(encode_session(session)), case)
        return rows or _no_rows(self.without_subject)

    def _rows(self, held: Conditions | None, session: Session, case: Case | None) -> list[Row]:
        rows: list[Row] = []
        for turn, seq, subject in self._subjects(session):
            instead = held and held.instead(turn, seq)
            # A judge only makes its questions here, which says what rows it has. Other code may cost money to run.
            answer = instead if instead and not self.scale else self._answer(subject, session, case)
            if isinstance(answer, Parts):
                rows += [(turn, place, instead or part) for place, part in answer.items()]
            else:
                rows.append((turn, seq, instead or answer))
        return rows

    def _subjects(self, session: Session) -> list[tuple[int | None, int | None, Session | Turn | ToolCall]]:
        if self.level == "session":
            return [(None, None, session)]
        last = last_turn(session)
        turns = [turn for turn in session.turns if self.turns == "all" or turn.index >= last.index]
        if self.level == "turn":
            return [(turn.index, None, turn) for turn in turns if turn is last or not turn.silent]
        return [(call.turn, call.seq, call) for turn in turns for call in turn.tool_calls]

    @cached_property
    def _context(self) -> list[str]:
        return [name for name in list(inspect.signature(self.check).parameters)[1:] if name in _CONTEXT]

    def _answer(self, subject: Session | Turn | ToolCall, session: Session, case: Case | None) -> Answer | Parts:
        try:
            context = {name: case if name == "case" else session for name in self._context} if self._context else {}
            answer = self.check(subject, **context)
            if self.scale and isinstance(answer, (Question, Parts)):
                return answer
            return as_score(answer, self.name, self.pass_at)
        except (Exception, SystemExit) as raised:  # the one broad catch: a broken evaluator is a row, never a score
            return error(f"The evaluator '{self.name}' raised {user_code.describe(raised)}")


def _no_rows(reason: str) -> list[Row]:
    return [(None, None, not_applicable(reason))]


class EvaluatorType:
    """A decorated function. Calling it with settings gives an Evaluator."""

    def __init__(
        self,
        function: Callable[..., Any],
        level: Level | None,
        layer: Layer,
        pass_at: float,
        version: object,
        scale: Mapping[str, float] | None = None,
        without_subject: str = _NO_CALL,
    ) -> None:
        if inspect.iscoroutinefunction(function):
            raise TypeError(f"the evaluator '{function.__name__}' must be a plain function, not async")
        update_wrapper(self, function)
        self.function, self.layer, self.pass_at, self.version = function, layer, pass_at, version
        self.scale = scale  # only judges have one
        self.without_subject = without_subject
        self.options = JudgeOptions if scale else Options
        self.name: str = function.__name__
        parameters = list(inspect.signature(function).parameters.values())
        self._checks_itself = bool(parameters and _level_of(parameters[0]))
        self.level = level or (_level_of(parameters[0]) if parameters else None)
        if self._checks_itself:
            parameters = [parameter for parameter in parameters[1:] if parameter.name not in _CONTEXT]
        self.settings = {
            each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        if taken := self.settings.keys() & Options.model_fields.keys():
            raise TypeError(
                f"the evaluator '{self.name}' cannot have a setting '{taken.pop()}': every evaluator has one"
            )

    def __call__(self, *values: Any, **settings: Any) -> Any:
        if values and isinstance(values[0], Session | Turn | ToolCall):
            return self.function(*values, **settings)  # as in the function's own unit test
        if len(values) > len(self.settings):
            raise InputError(f"'{self.name}' takes {len(self.settings)} settings, not {len(values)}.")
        return self.configure(dict(zip(self.settings, values, strict=False)) | settings, Path.cwd())

    def configure(self, given: Mapping[str, Any], folder: Path) -> Evaluator:
        """Checks the settings against the function's annotations. A `Path` is relative to `folder`."""
        shared = {key: value for key, value in given.items() if key in self.options.model_fields}
        options = validate(self.options, {"name": self.name, "layer": self.layer, "pass_at": self.pass_at} | shared)
        settings = self._validated({key: value for key, value in given.items() if key not in shared})
        files = {key: folder / value.expanduser() for key, value in settings.items() if isinstance(value, Path)}
        try:
            contents = [file.read_bytes() for file in files.values() if not file.is_dir()]
            check = (
                partial(self.function, **settings | files) if self._checks_itself else self.function(**settings | files)
            )
        except SettingError:
            raise
        except OSError as failure:
            raise SettingError(f"cannot read {failure.filename}: {failure.strerror}.", *list(files)[:1]) from None
        except Exception as failure:
            raise SettingError(f"setting up '{self.name}' raised {user_code.describe(failure)}") from None
        if not callable(check):
            raise SettingError(
                f"'{self.name}' must take `session`, `turn` or `call` first, or return a function that does."
            )
        subject = next(iter(inspect.signature(check).parameters.values()), None)
        own = vars(check) if self.scale else {}  # what a judge's settings decide
        level = own.get("level") or self.level or (subject and _level_of(subject)) or "session"
        if level == "session" and options.turns != "all":
            raise SettingError(f"'{options.name}' scores whole sessions, so it does not take `turns`.", "turns")
        code = code_version(self.function) if self.version is None else self.version
        only_if, model = _conditions(options.only_if, folder), getattr(options, "model", None)
        if model and "model" in own:
            raise SettingError(f"'{self.name}' runs at its service, so it does not take `model`.", "model")
        model = own.get("model", model)
        facts = [self.name, code, settings, contents, options.layer, options.pass_at, options.turns]
        return Evaluator(
            name=options.name,
            version=fingerprint(*facts, *(each.version for each in only_if))[:12],
            level=level,
            layer=options.layer,
            check=check,
            pass_at=options.pass_at,
            turns=options.turns,
            scale=own.get("scale") or self.scale,
            model=model,
            only_if=only_if,
            without_subject=self.without_subject,
            built_in=self.function.__module__.rpartition(".")[0]
            == __package__,  # not `peer`, which runs a user's class
            is_users=not self.function.__module__.startswith("eval_pipeline."),
        )

    def _validated(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            types = typing.get_type_hints(self.function, include_extras=True)
        except NameError:  # annotations that are imported for type checkers only
            types = {}
        # Aliases, because a setting may have the name of one of pydantic's own methods, such as `schema`.
        fields: dict[str, Any] = {
            f"setting_{name}": (
                types.get(name, Any),
                Field(... if each.default is each.empty else each.default, alias=name),
            )
            for name, each in self.settings.items()
        }
        try:
            valid = validate(create_model("Settings", __base__=Settings, **fields), given, self.options.model_fields)
        except SettingError as failure:
            hint = " If it stands for the Session, name it `session`." if self.version is None and not given else ""
            raise SettingError(
                f"in '{self.name}', {failure}{'' if self._checks_itself else hint}", *failure.path
            ) from None
        return {name: getattr(valid, f"setting_{name}") for name in self.settings}


def _conditions(entries: list[Any], folder: Path) -> tuple[Evaluator, ...]:
    from eval_pipeline.evaluators.catalogue import build_evaluator  # which imports every evaluator, and so this module

    try:
        built = tuple(build_evaluator(entry, folder) for entry in entries)
    except SettingError as failure:
        raise SettingError(f"in `only_if`, {failure}", "only_if") from None
    if judges := [each.name for each in built if each.scale]:
        raise SettingError(f"`only_if` takes code evaluators, and '{judges[0]}' is a judge.", "only_if")
    return built


def _level_of(parameter: inspect.Parameter) -> Level | None:
    annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
    return _SUBJECT_TYPES.get(str(annotation).rpartition(".")[2]) or _LEVELS.get(parameter.name)


@overload
def evaluator(function: Callable[..., Any], /) -> EvaluatorType: ...
@overload
def evaluator(
    *, level: Level | None = None, layer: Layer = "domain", pass_at: float = 0.5, version: int | str | None = None
) -> Callable[[Callable[..., Any]], EvaluatorType]: ...
def evaluator(
    function: Callable[..., Any] | None = None,
    /,
    *,
    level: Level | None = None,
    layer: Layer = "domain",
    pass_at: float = 0.5,
    version: int | str | None = None,
) -> Any:
    """Makes an evaluator of a function.

    The function takes `session`, `turn` or `call` first and returns a bool, a number from 0 to 1 or a Score. Or it
    takes settings and returns such a function. With no `version`, its scores go stale whenever its code changes.
    """
    make = partial(EvaluatorType, level=level, layer=layer, pass_at=pass_at, version=version)
    return make(function) if function else make
