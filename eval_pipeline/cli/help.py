"""How `--help` is laid out. Typer's own spelling of arguments and ranges changes from one release to the next."""

import re
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

_RANGE = re.compile(r"(?:; )?(?:\d+<=?)?x[<>]=?\d+(?:; )?(?=\]|required)")


def usage(argument: Any) -> str:
    """An argument as it is typed: `NAME`, `[NAME]` or `NAME...`."""
    name: str = (argument.metavar or argument.name.upper()) + "..." * (argument.nargs < 0)
    return name if argument.required else f"[{name}]"


def described(parameters: Iterable[Any], context: Any) -> list[tuple[str, str]]:
    """The form and the meaning of each. A range is left to the error, which states it."""
    rows = []
    for each in parameters:
        form, meaning = each.get_help_record(context)
        form = usage(each) if each.param_type_name == "argument" else re.sub(r"[<\[](.*)[>\]]", r"\1", form)
        rows.append((form, " ".join(_RANGE.sub("", meaning).removesuffix("[]").split())))
    return rows


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(usage(each) for each in self.params if each.param_type_name == "argument")]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for kind in ("argument", "option"):
            if rows := described((each for each in self.get_params(ctx) if each.param_type_name == kind), ctx):
                with formatter.section(f"{kind.title()}s"):
                    formatter.write_dl(rows)


class Group(TyperGroup):
    """Lists its commands under their `rich_help_panel`, each with the whole of its first sentence."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            title = getattr(command, "rich_help_panel", None) or "Commands"
            sections.setdefault(title, []).append((name, command.get_short_help_str(200)))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)
