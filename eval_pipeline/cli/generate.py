"""`generate`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.cli.chatter import agents_chatter_aside
from eval_pipeline.cli.layout import heading, table
from eval_pipeline.cli.options import Config, Format, Lake, Output, load
from eval_pipeline.cli.output import note, print_json, print_records
from eval_pipeline.cli.spending import Budget, DryRun

if TYPE_CHECKING:
    from eval_pipeline.suites.simulation.generation import Generated

_SPREAD = ("easy", "medium", "hard", "negative")


def generate(
    suite: Annotated[str | None, typer.Argument(metavar="SUITE", help="Use its agent, cases and `generate`.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The file to write: YAML, JSON or JSON Lines.")
    ] = None,
    count: Annotated[
        int | None, typer.Option("--count", "-n", metavar="N", help="The cases to write. [default: 20]")
    ] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What the agent is for.")] = None,
    topic: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="A topic to cover. Repeatable. [default: planned by the model]"),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="An agent whose prompt and tools to use.")
    ] = None,
    agent: Annotated[bool | None, typer.Option(help="Whether to use the prompt and tools of SUITE's agent.")] = None,
    like: Annotated[str | None, typer.Option(metavar="FILE|SUITE", help="Cases to follow, and not repeat.")] = None,
    sessions: Annotated[int | None, typer.Option(metavar="N", help="Follow so many production sessions.")] = None,
    first: Annotated[
        str | None,
        typer.Option("--from", metavar="YYYY-MM-DD", help="The first day of those sessions. [default: a week's]"),
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="Their last day. [default: yesterday]")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's sessions.")] = None,
    expect: Annotated[
        list[str] | None, typer.Option(metavar="output|trajectory", help="Also draft this expectation. Repeatable.")
    ] = None,
    turns: Annotated[int | None, typer.Option(metavar="N", help="Most messages in a case. [default: 1]")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Another seed gives other cases.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:MODEL", help="The model that writes. [default: the judge's]")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file, even if it was edited.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="At most N cases.")] = None,
    budget: Budget = None,
    dry_run: DryRun = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Have a model write a file of cases. Exits with 3 if it wrote fewer than were asked for."""
    from eval_pipeline.suites.simulation import generation

    with agents_chatter_aside():
        made = generation.generate(
            suite,
            config=load(config, lake),
            file=output and output.expanduser().absolute(),
            like=str(Path(like).absolute()) if like and Path(like).is_file() else like,
            topics=topic or None,
            expect=expect or None,
            count=count,
            description=description,
            target=target,
            agent=agent,
            turns=turns,
            seed=seed,
            sessions=sessions,
            first=first,
            last=last,
            source=source,
            model=model,
            force=force,
            limit=limit,
            budget=budget,
            dry_run=dry_run,
        )
    if format is Format.json:
        print_json(made.record())
    elif format is Format.csv:
        print_records([made.record()], format)
    elif dry_run:
        print_records(
            [{key: made.record()[key] for key in ("file", "n_wanted", "calls", "tokens", "cost_usd")}], format
        )
    elif not made.unchanged:
        _print_spread(made)
    if made.unchanged:
        note(f"{made.path} was generated from these same inputs, and is left as it is. --seed gives other cases.")
    elif dry_run:
        note("This was a dry run: nothing was paid for or written.")
    made.require()


def _print_spread(made: "Generated") -> None:
    from eval_pipeline.plain_text import plural

    topics = Counter(case.metadata["topic"] for case in made.cases)
    n = Counter((c.metadata["topic"], each) for c in made.cases for each in (c.metadata["difficulty"], c.category))
    rows = [[topic, str(total), *(str(n[topic, each]) for each in _SPREAD)] for topic, total in topics.items()]
    table(("topic", "cases", *_SPREAD), rows, "lrrrrr")
    heading(f"A rubric, drafted for the `output` judge: {made.rubric}", "")
    cost = "" if made.cost_usd is None else f", ${made.cost_usd:,.4f}"
    heading(
        f"Wrote {plural(len(made.cases), 'model-generated case')} to {made.path} "
        f"({plural(made.n_duplicates, 'near-duplicate')} dropped; {plural(made.calls, 'call')}{cost})."
    )
    note("Read them, then list the file under a suite's `cases`, with the evaluator `goal_success_rate`.", "dim")
