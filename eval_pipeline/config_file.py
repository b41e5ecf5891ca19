"""A YAML file that remembers its line numbers, with `${NAME}` replaced from the environment.

`${ssm:NAME}` and `${secretsmanager:NAME}` stay as they are until their section is used.
"""

import os
import re
from collections.abc import Callable
from copy import deepcopy
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml.scalarbool import ScalarBoolean

from eval_pipeline.errors import InputError, PipelineError
from eval_pipeline.settings import KeyPath
from eval_pipeline.yaml_text import yaml_reader

_MAX_BYTES = 2**20
_MAX_VALUES = 200_000  # aliases can multiply a small file
_VARIABLE = re.compile(r"\$(\$?)\{(?:([A-Za-z_]\w*)|(ssm|secretsmanager):([^{}\s]+))\}")


def _may_be_secret(path: KeyPath) -> bool:
    """What other sections hold can be stored in the lake."""
    return path[:1] in (("sources",), ("judge",), ("alerts",), ("cluster",)) or path[:3:2] == ("suites", "target")


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.shown = str(path)
        self.path = path.expanduser().absolute()
        self._lines: dict[KeyPath, int] = {}
        self._unset: dict[KeyPath, str] = {}
        self._with_secrets: dict[KeyPath, str] = {}
        self._count = 0
        self.secrets: dict[tuple[str, str], str] = {}  # those that have been looked up, by store and name
        try:
            if self.path.stat().st_size > _MAX_BYTES:
                raise InputError(f"{path} is over the limit of 1 MB for a configuration.")
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read the configuration {path}: {error.strerror}.") from None
        with yaml_reader(self.shown, content, "rt") as reader:
            values = self._plain(reader.load(content), ())
        if not isinstance(values, dict | None):
            raise InputError(f"{path}:1: the configuration should be a mapping of keys, such as `lake: ./lake`.")
        self.values: dict[str, Any] = values or {}

    def locate(self, path: KeyPath) -> str:
        """The file and line of a key, or of the nearest key above it."""
        while path and path not in self._lines:
            path = path[:-1]
        return f"{self.shown}:{self._lines.get(path, 1)}"

    def require_variables(self, section: KeyPath) -> None:
        for path, name in self._unset.items():
            if path[: len(section)] == section:
                raise InputError(f"{self.locate(path)}: the environment variable {name} is not set.")

    def revealed(self, section: KeyPath, look_up: Callable[[str, str], str]) -> Any:
        """A copy of a section's values with its secrets in place, or None if it has none."""
        texts = {path: text for path, text in self._with_secrets.items() if path[: len(section)] == section}
        if not texts:
            return None

        def expand(match: re.Match[str], path: KeyPath) -> str:
            if match[1] or not match[3]:
                return self._expand(match, path)
            if (match[3], match[4]) not in self.secrets:
                try:
                    self.secrets[match[3], match[4]] = look_up(match[3], match[4])
                except PipelineError as error:
                    raise type(error)(f"{self.locate(path)}: {error}") from None
            return self.secrets[match[3], match[4]]

        values: Any = deepcopy(self.values)
        for path, text in texts.items():
            reduce(getitem, path[:-1], values)[path[-1]] = _VARIABLE.sub(partial(expand, path=path), text)
        return reduce(getitem, section, values)

    def _plain(self, node: Any, path: KeyPath) -> Any:
        self._count += 1
        if self._count > _MAX_VALUES:
            raise InputError(f"{self.shown} is over the limit of {_MAX_VALUES:,} values.")
        if isinstance(node, dict | list):
            for key, position in (node.lc.data or {}).items():  # type: ignore[union-attr]
                self._lines[(*path, key)] = position[0] + 1
            if isinstance(node, dict):
                return {key: self._plain(value, (*path, key)) for key, value in node.items()}
            return [self._plain(value, (*path, index)) for index, value in enumerate(node)]
        if isinstance(node, str):
            return _VARIABLE.sub(lambda match: self._expand(match, path), str(node))
        if isinstance(node, ScalarBoolean):
            return bool(node)
        if isinstance(node, float):
            return float(node)
        return int(node) if isinstance(node, int) and node == 0 and node is not False else node

    def _expand(self, match: re.Match[str], path: KeyPath) -> str:
        if match[1]:  # `$${NAME}` is the text `${NAME}`
            return match[0][1:]
        if match[3]:
            if not _may_be_secret(path):
                allowed = "`sources`, `judge`, `alerts`, `cluster` and a suite's `target`"
                raise InputError(f"{self.locate(path)}: a secret can be used only under {allowed}.")
            self._with_secrets[path] = match.string
            return match[0]
        if match[2] not in os.environ:
            self._unset[path] = match[2]
        return os.environ.get(match[2], match[0])
