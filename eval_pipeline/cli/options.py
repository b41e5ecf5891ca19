"""The options that commands share."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.errors import InputError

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
OneDay = Annotated[str | None, typer.Option("--day", metavar="YYYY-MM-DD", help="One day.")]
First = Annotated[str | None, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day.")]
Last = Annotated[str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day, which is included.")]
Refetch = Annotated[bool, typer.Option("--refetch", help="Read the traces again, even where they look unchanged.")]

# The values of --config and --lake when they come before the command's name.
shared: dict[str, str | None] = {}


def load(config: str | None, lake: str | None) -> "configuration.Config":
    from eval_pipeline.config import load_config

    return load_config(config or shared.get("config"), lake or shared.get("lake"))


def first_and_last(day: str | None, first: str | None, last: str | None) -> tuple[str | None, str | None]:
    if day and (first or last):
        raise InputError("Give either --day, or --from and --to.")
    return day or first, day or last
