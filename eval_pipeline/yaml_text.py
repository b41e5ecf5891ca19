"""Reads and writes users' YAML, which is version 1.2. Dates stay the text that was typed."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from eval_pipeline.errors import InputError
from eval_pipeline.plain_text import whole_characters

_DEEP = re.compile(rb"(?:[\[{]\s*){200}")


@contextmanager
def yaml_reader(name: str, content: bytes, kind: Literal["safe", "rt"]) -> Iterator[YAML]:
    """A reader for a file's content, whose failures name the file and line. `rt` keeps how each value was typed."""
    reader = YAML(typ=kind, pure=True)

    class Constructor(reader.Constructor):  # type: ignore[name-defined,misc]
        def construct_scalar(self, node: Any) -> Any:
            if isinstance(node.value, str):
                node.value = whole_characters(node.value)
            return super().construct_scalar(node)

    Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor.construct_scalar)
    reader.Constructor = Constructor
    try:
        if _DEEP.search(content):  # the parser would take seconds to find that out
            raise RecursionError
        yield reader
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r" with value .*", "", str(error.problem), flags=re.DOTALL)  # the value may be a secret
        if "but got '{'" in problem and b"${" in content:
            problem += '. Inside { } or [ ], a variable needs quotes: "${NAME}"'
        raise InputError(f"{name}:{line}: this is not valid YAML: {problem}.") from None
    except (YAMLError, ValueError) as error:
        raise InputError(f"{name}: this is not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply.") from None


def to_yaml(records: Sequence[Any]) -> str:
    """For a file that people edit: keys stay in their order, and no line is folded."""
    writer, out = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width = False, 100_000
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(records, out)
    return out.getvalue()
