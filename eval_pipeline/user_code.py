"""Imports what a configuration names as `module:name`."""

import importlib
import sys
import traceback
from pathlib import Path
from typing import Any

from eval_pipeline.errors import missing_extra, suggest
from eval_pipeline.settings import SettingError


def load(reference: str, folder: Path) -> Any:
    """The named object. The module is looked for in the configuration's folder first."""
    module_name, _, name = reference.partition(":")
    module_name = module_name.removesuffix(".py").replace("/", ".")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "strands_evals":
            raise SettingError(str(missing_extra("strands-evals", f"'{module_name}'"))) from None
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise SettingError(
                f"there is no module '{module_name}' in {folder} or among the installed packages."
            ) from None
        raise SettingError(f"importing '{module_name}' failed: {describe(error)}") from None
    if not hasattr(module, name):
        names = [each for each in vars(module) if not each.startswith("_")]
        raise SettingError(f"'{module_name}' has no '{name}'. {suggest(name, names)}")
    return getattr(module, name)


def resolve(given: Any, folder: Path) -> Any:
    """For a setting that is `module:name` in a file, and may be the object itself in Python."""
    if not isinstance(given, str):
        return given
    if not all(given.partition(":")):
        raise SettingError(f"'{given}' should name a module and something in it, as in my_agent:task.")
    return load(given, folder)


def describe(error: BaseException) -> str:
    """An exception from a user's code on one line, with the place that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{'' if isinstance(error, SyntaxError) else place}"
