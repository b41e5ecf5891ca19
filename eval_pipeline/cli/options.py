"""The options that commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from eval_pipeline import config as configuration


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Config = Annotated[
    str | None, typer.Option("--config", metavar="FILE", help="The configuration. [default: ./evals.yaml]")
]
Lake = Annotated[str | None, typer.Option("--lake", metavar="DIR", help="The lake, in place of the configured one.")]
Output = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
Refetch = Annotated[bool, typer.Option("--refetch", help="Read the traces again, even where they look unchanged.")]

# The values of --config and --lake when they come before the command's name.
shared: dict[str, str | None] = {}


def load(config: str | None, lake: str | None) -> "configuration.Config":
    from eval_pipeline.config import load_config

    return load_config(config or shared.get("config"), lake or shared.get("lake"))
