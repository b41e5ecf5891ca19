"""`import trials` and `import labels`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from eval_pipeline.cli.calibrate import PassAt
from eval_pipeline.cli.gate import print_pass_k
from eval_pipeline.cli.help import Command, Group
from eval_pipeline.cli.options import Config, First, Format, Lake, Last, Output, load
from eval_pipeline.cli.output import note, print_json, print_records
from eval_pipeline.errors import InputError


class _Kinds(Group):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if Path(args[0]).suffix:
            raise InputError(
                f"Say what {args[0]} holds: `import labels FILE` or `import trials FILE`. Traces go to `score FILE`, "
                "and an Experiment of strands-agents-evals to `run FILE --target MODULE:NAME`."
            )
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Kinds, no_args_is_help=True, rich_markup_mode=None, help="Import another harness' trials, or labels."
)


def _column(of: str) -> Any:
    return typer.Option(metavar="COL", help=f"The column of {of}, if it has no usual name.")


@app.command(cls=Command)
def trials(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="tau-bench or tau2 results, or a table.")],
    name: Annotated[str, typer.Option(metavar="RUN", help="The name of the run to make.")],
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="The suite whose gate it is held to.")] = None,
    agent_version: Annotated[str | None, typer.Option(metavar="VERSION", help="The version that ran.")] = None,
    pass_at: Annotated[float, typer.Option(metavar="NUMBER", help="The lowest reward that is a pass.")] = 1.0,
    case: Annotated[str | None, _column("cases' names")] = None,
    trial: Annotated[str | None, _column("trials' numbers")] = None,
    reward: Annotated[str | None, _column("rewards")] = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Store another harness' results as a run, for `gate`, `compare` and `pass_k`."""
    from eval_pipeline.analysis.results import RunResults
    from eval_pipeline.migration.trial_import import import_trials

    settings, columns = load(config, lake), {"case": case, "trial": trial, "reward": reward}
    import_trials(settings, file, name, suite=suite, agent_version=agent_version, pass_at=pass_at, columns=columns)
    results = RunResults(settings.open_lake(), name)
    if format is Format.table:
        print_pass_k(results)
    else:
        print_records(results.pass_k, format)
    if n_unscored := int((~results.passed.scored).sum()):
        note(f"Trials with no reward, which are in no rate: {n_unscored:,}.", "yellow")
    if example := next((each.session_id for each in results.cases if each.session_id), None):
        note(f"Read a trial that failed with: eval-pipeline show {example}")


@app.command(cls=Command)
def labels(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="A table of session ids and labels.")] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="A Langfuse source, in place of a file.")] = None,
    evaluator: Annotated[str | None, typer.Option(metavar="NAME", help="The evaluator that they check.")] = None,
    human: Annotated[str | None, typer.Option(metavar="COL", help="The column of labels.")] = None,
    annotator: Annotated[
        str | None, typer.Option(metavar="NAME", help="The person or model that gave them, where a row names none.")
    ] = None,
    pass_at: PassAt = None,
    passing: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="A label that is a pass. Repeatable.")
    ] = None,
    first: First = None,
    last: Last = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Store labels, for `calibrate`. Importing one again replaces it."""
    from eval_pipeline.analysis.label_import import LabelImport
    from eval_pipeline.plain_text import some

    importer = LabelImport(load(config, lake), evaluator, pass_at, passing or (), annotator)
    imported = importer.run(file, source, human, first, last)
    counts = {name: getattr(imported, name) for name in ("n_labels", "n_changed", "n_blank")}
    unknown = imported.unknown_sessions
    if format is Format.json:
        print_json(counts | {"unknown_sessions": unknown})
    elif format is Format.csv:
        print_records([counts | {"unknown_sessions": unknown}], format)
    else:
        print(
            "Labels: {n_labels:,}, of which {n_changed:,} are new or changed. Left blank: {n_blank:,}.".format(**counts)
        )
    if unknown:
        note(f"The lake has no such session, so these labels are kept until it does: {some(unknown, 50)}.", "yellow")
    for warning in imported.warnings:
        note(warning, "yellow")
    note("See how far the judge agrees: eval-pipeline calibrate", "dim")
