from collections import Counter
from typing import Annotated

import typer

from eval_pipeline.cli.options import Config, Format, Lake, Output, load
from eval_pipeline.cli.output import note, print_rows
from eval_pipeline.errors import IncompleteError

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count the rows, and remove nothing.")]


def forget(
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user. May be repeated.")] = None,
    session: Annotated[list[str] | None, typer.Option(metavar="ID", help="A session. May be repeated.")] = None,
    expired: Annotated[bool, typer.Option("--expired", help="What is older than `retention_days`.")] = False,
    dry_run: DryRun = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Remove users or sessions from every table, and keep a fetch from bringing them back."""
    from eval_pipeline.api.left_behind import cases_left, out_of_reach
    from eval_pipeline.api.removal import forget_in

    settings = load(config, lake)
    removed = forget_in(settings, user or (), session or (), expired, dry_run)
    _report("table", removed, dry_run, format)
    if not removed and not dry_run and (user or session):
        note("Check the id's spelling. If it is right, what the sources hold of it will not be stored.", "yellow")
    if user or session:
        note(out_of_reach(settings))
    if left := cases_left(settings, user or (), session or ()):
        if not dry_run and not expired:
            raise IncompleteError(left)
        note(left, "yellow")


def prune(dry_run: DryRun = False, format: Output = Format.table, config: Config = None, lake: Lake = None) -> None:
    """Remove the production scores of evaluators that are no longer configured."""
    from eval_pipeline.api.removal import prune_in

    _report("evaluator", prune_in(load(config, lake), dry_run), dry_run, format)


def _report(what: str, removed: Counter[str], dry_run: bool, format: Format) -> None:
    if removed or format is not Format.table:
        print_rows((what, "n_rows"), sorted(removed.items()), format)
    note(f"{'Would remove' if dry_run else 'Removed'} {removed.total():,} rows." if removed else "Nothing to remove.")
