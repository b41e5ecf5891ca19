"""A target in this process: a function, or a Strands Agent, Graph or Swarm."""

import inspect
import os
import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from eval_pipeline.cases.case import Case
from eval_pipeline.code_version import module_code
from eval_pipeline.errors import InputError
from eval_pipeline.settings import SettingError
from eval_pipeline.suites.failures import HAND_OVER
from eval_pipeline.suites.identity import function_identity, module_of
from eval_pipeline.suites.reply import Reply, joined, read_reply
from eval_pipeline.suites.targets.base import Target
from eval_pipeline.suites.threads import call
from eval_pipeline.suites.trial import Trial


class UserFunction:
    """A function that is given the case first, unless it takes nothing, and `trial` if it names it."""

    def __init__(self, function: Any, role: str) -> None:
        if not callable(function):
            raise SettingError(f"the {role} must be a function, and is {type(function).__name__}.")
        self.function = function
        signature = inspect.signature(function)
        self._takes_trial = "trial" in signature.parameters
        others = [each for each in signature.parameters.values() if each.name != "trial"]
        first = others[0] if others else None
        self._case_name = first.name if first and first.kind is first.POSITIONAL_OR_KEYWORD else None
        self._takes_case = first is not None and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
        if first and first.default is not first.empty and first.name != "case":
            self._takes_case = False
        try:
            args, kwargs = self._arguments(None, None)
            signature.bind(*args, **kwargs)
        except TypeError:
            raise SettingError(f"the {role} may take `case` and `trial`, but takes {signature}.") from None

    def _arguments(self, case: Case | None, trial: Trial | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        named: dict[str, Any] = {"trial": trial} if self._takes_trial else {}
        if self._takes_case and self._takes_trial and self._case_name:
            return (), named | {self._case_name: case}
        return (case,) if self._takes_case else (), named

    async def __call__(self, case: Case, trial: Trial) -> Any:
        args, kwargs = self._arguments(case, trial)
        return await call(self.function, *args, **kwargs)

    @property
    def makes_agent(self) -> bool:
        """It says that it returns one, or it uses Strands and is never told what the user said."""
        returns = inspect.signature(self.function).return_annotation
        is_told = self._takes_case or self._takes_trial
        says_so = str(getattr(returns, "__name__", returns)).rpartition(".")[2].strip("'") in (
            "Agent",
            "Graph",
            "Swarm",
        )
        return says_so or (not is_told and "strands" in sys.modules)

    def identity(self) -> object:
        return function_identity(self.function)


def is_strands(value: Any) -> bool:
    return any(kind.__module__.startswith("strands.") for kind in type(value).__mro__) and hasattr(
        value, "invoke_async"
    )


class PythonTarget(Target):
    remote = False

    def __init__(self, value: Any, reference: str | None) -> None:
        self._module = reference.partition(":")[0].removesuffix(".py").replace("/", ".") if reference else None
        self.description = reference or getattr(value, "__qualname__", type(value).__name__)
        self._function: UserFunction | None = None
        if is_strands(value):
            from eval_pipeline.suites.targets.strands import Reusable

            self._reusable, self.one_at_a_time = Reusable(value), True
        else:
            self._function = UserFunction(value, "target")
        self.hands_over_agent = self._function is None or self._function.makes_agent

    def identity(self) -> object:
        return self._function.identity() if self._function else self._reusable.identity()

    @cached_property
    def code(self) -> dict[Path, str]:
        modules = {self._module, self._function and module_of(self._function.function)}
        return {path: text for name in modules if name for path, text in module_code(name).items()}

    async def __aenter__(self) -> Self:
        # Where tracing is switched off, an agent that is first imported within a trial would go unrecorded.
        if "strands" in sys.modules or any(
            name.startswith(("OTEL_SDK_DISABLED", "STRANDS_OTEL")) for name in os.environ
        ):
            _watch_strands()  # before any trial's clock starts
        return self

    async def send(self, trial: Trial, message: Any) -> Reply:
        conversation = trial.conversation
        if conversation.agent is None:
            if "strands" in sys.modules:
                _watch_strands()
            if self._function is None:
                conversation.agent = self._reusable.fresh()
                self._require_hooks(conversation.agent, trial)
            else:
                case = trial.case
                if message is not case.input or case.turns:
                    case = case.model_copy(update={"input": message, "turns": []})
                result = await self._function(case, trial)
                self._require_hooks(result, trial)
                if type(result) is str:
                    return Reply(result)
                if not is_strands(result) and not callable(result):
                    return await _reply(result, trial)
                conversation.agent = result
        if is_strands(conversation.agent):
            from eval_pipeline.suites.targets.strands import ask

            _watch_strands()
            return await ask(conversation.agent, message, trial)
        return await _reply(await call(conversation.agent, message), trial)

    def _require_hooks(self, agent: Any, trial: Trial) -> None:
        if not trial.strands_only:
            return
        from eval_pipeline.suites.targets.strands import beyond_hooks

        if kind := beyond_hooks(agent, trial.any_nodes):
            raise InputError(
                f"{self.description} gave a {kind}, which is no Strands agent in this process. {HAND_OVER}"
            )

    async def end(self, trial: Trial) -> None:
        if self._function is None:
            self._reusable.fresh()  # the user's object is left as it was found

    def state(self, trial: Trial) -> Any:
        agent = trial.conversation.agent
        return agent.state.get() if agent is not None and is_strands(agent) and hasattr(agent, "messages") else None


@cache
def _watch_strands() -> None:
    from eval_pipeline.suites import hooks

    hooks.install()


async def _reply(result: Any, trial: Trial) -> Reply:
    """A generator streams its answer, and may end with a mapping that has the other parts of a reply."""
    if not isinstance(result, Iterator | AsyncIterator):
        return read_reply(result)

    def heard(piece: Any) -> Any:
        trial.heard()
        return piece

    if isinstance(result, AsyncIterator):
        pieces = [heard(piece) async for piece in result]
    else:
        pieces = await call(list, map(heard, result))
    return read_reply(joined(pieces))
