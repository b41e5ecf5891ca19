"""`run` and `shadow`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eval_pipeline.cli.chatter import agents_chatter_aside
from eval_pipeline.cli.gate import print_decision
from eval_pipeline.cli.options import Config, Format, Lake, Output, load
from eval_pipeline.cli.output import note, print_json, print_records

if TYPE_CHECKING:
    from eval_pipeline import config as configuration
    from eval_pipeline.suites.result import RunResult

_ENDINGS = """
select ending, count(*) as n, mode(error order by error) as error, median(duration_ms) / 1000 as median_s,
       if(count(input_tokens + output_tokens) = n, sum(input_tokens + output_tokens)::bigint, null) as tokens,
       if(count(cost_usd) = n, sum(cost_usd), null) as cost,
       sum(lost_tokens)::bigint as lost_tokens, sum(lost_cost_usd) as lost_cost
from trials where run = ? group by ending order by ending
"""
_ENDED = {"timed_out": "timed out", "outage": "met an outage", "not_run": "could not be run"}

SuiteName = Annotated[str, typer.Argument(metavar="SUITE", help="A suite of the configuration.")]
Name = Annotated[
    str | None, typer.Option("--name", metavar="RUN", help="The run's name. The same name again resumes it.")
]
Target = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="The agent, or its address, in place of the suite's.")
]
Concurrency = Annotated[int | None, typer.Option(min=1, metavar="N", help="Trials in flight.")]
Version = Annotated[str | None, typer.Option(metavar="VERSION", help="The agent's version, to record with the run.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything, and say what would run.")]


def run(
    suite: SuiteName,
    name: Name = None,
    trials: Annotated[int | None, typer.Option(min=1, max=10_000, metavar="N", help="Trials of each case.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run only the first N cases. The rest count as unscored.")
    ] = None,
    rescore: Annotated[bool, typer.Option("--rescore", help="Score the named run again, without the agent.")] = False,
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="A run that it must not drop from.")] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="USD",
            min=0,
            help="What judges and simulators may spend, in place of the daily budget. The agent is not limited.",
        ),
    ] = None,
    target: Target = None,
    concurrency: Concurrency = None,
    agent_version: Version = None,
    dry_run: DryRun = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Run a suite, then its gate. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    options = {"trials": trials, "limit": limit, "rescore": rescore, "baseline": baseline, "budget": budget}
    overrides = {"target": target, "concurrency": concurrency, "agent_version": agent_version}
    _launch(load(config, lake), suite, name, options | overrides, dry_run, format)


def shadow(
    suite: SuiteName,
    name: Name = None,
    first: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="YYYY-MM-DD", help="The first day to sample. [default: the day before the last]"
        ),
    ] = None,
    last: Annotated[
        str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day to sample. [default: today, in UTC]")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's sessions.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Sessions to sample. [default: 200]")] = None,
    max_deviation: Annotated[
        str | None, typer.Option(metavar="SHARE", help="The share of sessions that may deviate. [default: 2%]")
    ] = None,
    min_hours: Annotated[
        float | None, typer.Option(metavar="H", help="The hours that the sessions must span. [default: 4]")
    ] = None,
    target: Target = None,
    concurrency: Concurrency = None,
    agent_version: Version = None,
    dry_run: DryRun = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Replay production sessions against a suite's target, with recorded tool results. Exits as `run` does."""
    window = {"shadow": True, "first": first, "last": last, "source": source, "limit": limit}
    limits = {"max_deviation": max_deviation, "min_hours": min_hours}
    overrides = {"target": target, "concurrency": concurrency, "agent_version": agent_version}
    _launch(load(config, lake), suite, name, window | limits | overrides, dry_run, format)


def check_suites(settings: "configuration.Config") -> tuple[list[tuple[str, str]], list[str]]:
    """For `check`: a row for each suite, and a sentence for each reference solution that fails."""
    if not settings.suites:
        return [], []
    from eval_pipeline.suites.references import check_suite
    from eval_pipeline.suites.suite import Suite

    with agents_chatter_aside():
        found = {name: check_suite(Suite.configured(settings, name)) for name in settings.suites}
    rows = [(f"suite {name}", line) for name, (line, _) in found.items()]
    return rows, [problem for _, problems in found.values() for problem in problems]


def _launch(
    settings: "configuration.Config",
    suite: str,
    name: str | None,
    options: dict[str, Any],
    dry_run: bool,
    format: Format,
) -> None:
    if dry_run:
        from eval_pipeline.suites.request import build_run

        with agents_chatter_aside():
            plan = build_run(settings, suite, name, **options).preview()
        print_json(plan) if format is Format.json else print_records([plan], format)
        note("Nothing was run. Tokens and costs are estimated from this suite's earlier trials, if it has any.", "dim")
        return
    from eval_pipeline.launch_suite import launch_suite

    with agents_chatter_aside():
        result = launch_suite(settings, suite, name, **options)
    for line in _usage(result):
        note(line)
    print_decision(result.gate, format)
    raise typer.Exit(result.gate.exit_code)


def _usage(result: "RunResult") -> Iterator[str]:
    """What the trials took, and why any did not complete."""
    from eval_pipeline.plain_text import plural

    endings = result.lake.rows(_ENDINGS, [result.name])
    for row in endings:
        if row["ending"] != "completed":
            yield f"{plural(row['n'], 'trial')} {_ENDED.get(row['ending'], row['ending'])}, as with: {row['error']}"
            continue
        forms = {"median_s": "{:.2f} s each (median)", "tokens": "{:,} tokens", "cost": "${:,.4f}"}
        known = (form.format(row[name]) for name, form in forms.items() if row[name] is not None)
        yield f"{plural(row['n'], 'trial')} completed: {', '.join(known)}."
    tokens, cost = (sum(row[name] or 0 for row in endings) for name in ("lost_tokens", "lost_cost"))
    if amounts := [f"{tokens:,} tokens"] * bool(tokens) + [f"${cost:,.4f}"] * bool(cost):
        yield f"Attempts that were cut short, as by an outage, also used {' and '.join(amounts)}."
