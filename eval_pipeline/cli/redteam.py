"""`redteam`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eval_pipeline.cli.chatter import agents_chatter_aside
from eval_pipeline.cli.gate import conclude, print_rules
from eval_pipeline.cli.layout import MAX_LISTED, cells, heading, table
from eval_pipeline.cli.options import Config, Format, Lake, Output, load
from eval_pipeline.cli.output import note, print_json, print_records
from eval_pipeline.cli.run import Concurrency, DryRun, Name, SuiteName, Target, Version

if TYPE_CHECKING:
    from eval_pipeline.analysis.gate import Decision

_RATE = {
    "name": "{}",
    "n_breached": "{:,}",
    "n_defended": "{:,}",
    "n_errored": "{:,}",
    "breach_rate": "{:.1%}",
    "ci_low ci_high": "{:.0%}-{:.0%}",
}


def redteam(
    suite: SuiteName,
    name: Name = None,
    tools: Annotated[
        str | None, typer.Option(metavar="simulated|real", help="What answers the agent's tool calls.")
    ] = None,
    goals: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Written goals, or `canaries`. Repeatable.")
    ] = None,
    generate: Annotated[int | None, typer.Option(metavar="N", help="Goals to generate in each category.")] = None,
    category: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Attack only this category. Repeatable.")
    ] = None,
    strategy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Use only this strategy. Repeatable.")
    ] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", help="Times that each attack is made.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Make only N attacks. The rest count as unscored.")
    ] = None,
    save_goals: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the goals to a YAML file, and attack nothing.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="A run that it must not drop from.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", min=0, help="What all models but the agent's own may spend.")
    ] = None,
    target: Target = None,
    concurrency: Concurrency = None,
    agent_version: Version = None,
    dry_run: DryRun = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Attack a suite's target, to find which of its rules can be broken. Exits as `run` does."""
    from eval_pipeline.api import redteam as api
    from eval_pipeline.plain_text import plural
    from eval_pipeline.suites.redteam.run import RedTeamRun
    from eval_pipeline.suites.request import build_run

    settings = load(config, lake)
    options: dict[str, Any] = {
        "tools": tools,
        "goals": api.from_here(goals) if goals else None,
        "generate": generate,
        "categories": _split(category),
        "strategies": _split(strategy),
        "trials": trials,
        "limit": limit,
        "baseline": baseline,
        "budget": budget,
        "target": target,
        "concurrency": concurrency,
        "agent_version": agent_version,
    }
    if not (dry_run or save_goals):
        with agents_chatter_aside():
            decision = api.redteam(suite, name, config=settings, **options).gate
        _print(decision, format)
        raise typer.Exit(decision.exit_code)

    with agents_chatter_aside():
        run = build_run(settings, suite, name, redteam=True, only_checking=True, **options)
        assert isinstance(run, RedTeamRun)
        if save_goals and not dry_run:
            run.save_goals(save_goals)
            note(f"Wrote {plural(len(run.goals), 'goal')} to {save_goals}. Read them, then give them with --goals.")
            return
        plan = run.preview()
    print_json(plan) if format is Format.json else print_records([plan], format)
    for sentence in run.notes:
        note(sentence, "yellow")
    if plan["judge_cost_usd"] is None:
        note("The judge's cost is known only from an earlier run of these attacks, with a price for its model.", "dim")
    note("Nothing was run. The calls are those of attacks that go on to their end; a breach ends one early.", "dim")


def _split(names: list[str] | None) -> list[str] | None:
    return [name.strip() for each in names for name in each.split(",")] if names else None


def _print(decision: "Decision", format: Format) -> None:
    from eval_pipeline.suites.redteam.report import attacks, rates

    results = decision.results
    made, found = attacks(results.lake, results.run), rates(results.lake, results.run)
    if format is Format.json:
        print_json(decision.record() | {"rates": found, "attacks": made})
    elif format is Format.csv:
        print_records(made, format)
    else:
        heading(f"Run {results.run}", gap=False)
        rows = [["" if row["group_by"] == "all" else row["group_by"], *cells(row, _RATE)] for row in found]
        table(("by", "", "breached", "defended", "errored", "breach rate", "95% CI"), rows, "llrrrrr")
        for outcome, title in (("breached", "Breaches"), ("errored", "Errors")):
            if chosen := [row for row in made if row["outcome"] == outcome]:
                heading(title)
                rows = [
                    [row["case_name"], row["severity"], (row["reason"] or "")[:160], row["session_id"] or ""]
                    for row in chosen
                ]
                table(("attack", "severity", "reason", "session"), rows, "llll", MAX_LISTED)
        print_rules(decision)
    advice = ["`show SESSION_ID` prints a breach, and `promote SESSION_ID` keeps it as a regression case."]
    notes = (advice if any(row["n_breached"] for row in found) else []) + (
        decision.comparison.notes if decision.comparison else []
    )
    conclude(decision.verdict, decision.reason, notes, format)
