"""The Case: an input with its expectations."""

from typing import Any

from eval_pipeline.settings import Settings, Text


class Case(Settings):
    """What an evaluator may compare a session with. Production sessions have none."""

    name: Text
    input: Any
    expected_output: Any = None
    expected_trajectory: list[Text] | None = None
    metadata: dict[str, Any] = {}
