"""Runs a user's subclass of `strands_evals.evaluators.Evaluator` as one of our evaluators."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from eval_pipeline import user_code
from eval_pipeline.code_version import code_version
from eval_pipeline.evaluators.base import Check, Evaluator, Options, evaluator
from eval_pipeline.fingerprint import fingerprint
from eval_pipeline.settings import SettingError

_PACKAGE = "strands_evals."


def is_peer_evaluator(kind: object) -> bool:
    """Whether this is such a class, or an instance of one. Asking imports nothing."""
    classes = (kind if isinstance(kind, type) else type(kind)).__mro__
    return any(each.__name__ == "Evaluator" and each.__module__.startswith(_PACKAGE) for each in classes)


def adapt(kind: Any, settings: Mapping[str, Any], folder: Path) -> Evaluator:
    """Settings that are not ours (`name`, `layer`, `only_if`, `trajectory`) are the arguments of the class."""
    from eval_pipeline.evaluators.peer.data import ask
    from eval_pipeline.evaluators.peer.default_model import no_default_model

    ours = {key: value for key, value in settings.items() if key in (*Options.model_fields, "trajectory")}
    arguments = {key: value for key, value in settings.items() if key not in ours}
    if not isinstance(kind, type) and arguments:
        raise SettingError("this evaluator has its settings in Python, and takes none here.", next(iter(arguments)))
    named = list(arguments.values()) if isinstance(kind, type) else [kind._get_model_id(getattr(kind, "model", ""))]
    try:
        with no_default_model(named):
            peer = kind(**arguments) if isinstance(kind, type) else kind
    except Exception as failure:
        raise SettingError(f"setting up '{kind.__name__}' raised {user_code.describe(failure)}") from None
    name = getattr(peer, "name", None) or type(peer).__name__
    if getattr(peer, "model", "") is None:
        raise SettingError(f"'{name}' has no `model`, and would call its default one on Bedrock. Give it a model.")

    methods = [
        member
        for each in type(peer).__mro__
        if not each.__module__.startswith((_PACKAGE, "builtins", "typing", "abc"))
        for member in vars(each).values()
        if inspect.isfunction(member)
    ]
    # Other attributes, such as clients, have no stable text. What the class was given covers them.
    plain = {key: value for key, value in vars(peer).items() if isinstance(value, str | float | int | list | dict)}
    version = fingerprint(type(peer).__qualname__, [code_version(method) for method in methods], plain, arguments)

    @evaluator(level="session", layer="output", version=version)
    def strands_evaluator(trajectory: Literal["session", "names"] | None = None) -> Check:
        whole = trajectory == "session" or (trajectory is None and peer.evaluation_level is not None)
        return lambda session, case: no_default_model(named)(ask)(peer, session, case, whole)

    return strands_evaluator.configure({"name": name} | ours, folder)
