"""`gate`, and the printing of a decision."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eval_pipeline.cli.faults import print_fault_drops
from eval_pipeline.cli.layout import MAX_LISTED, cells, heading, table
from eval_pipeline.cli.options import Config, First, Format, Lake, Last, Output, load
from eval_pipeline.cli.output import console, note, print_json, print_records
from eval_pipeline.plain_text import plural

if TYPE_CHECKING:
    from eval_pipeline.analysis.compare import Comparison
    from eval_pipeline.analysis.gate import Decision
    from eval_pipeline.analysis.results import RunResults
    from eval_pipeline.analysis.rules import Rule

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def _share(meaning: str) -> Any:
    return typer.Option(metavar="SHARE", help=f"{meaning}, as a fraction or with %. [default: the gate's]")


def gate(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run to decide on.")],
    baseline: Annotated[str | None, typer.Option(metavar="RUN", help="A run that it must not drop from.")] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Use this suite's gate.")] = None,
    pass_rate: Annotated[str | None, _share("The trials that must pass")] = None,
    pass_hat_k: Annotated[str | None, _share("The least chance that all of a case's trials pass")] = None,
    min_coverage: Annotated[str | None, _share("The planned trials that must be scored")] = None,
    max_drop: Annotated[str | None, _share("A drop from the baseline that must be ruled out")] = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Decide whether a run may ship. Exits with 0 for pass, 1 for fail and 3 for inconclusive."""
    from eval_pipeline.analysis.release import decide_as_configured

    given = {"pass_rate": pass_rate, "pass_hat_k": pass_hat_k, "min_coverage": min_coverage, "max_drop": max_drop}
    decision = decide_as_configured(load(config, lake), run, baseline, suite, given)
    print_decision(decision, format)
    raise typer.Exit(decision.exit_code)


def compare(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The earlier run.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run to compare with it.")],
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Show how two runs differ, case by case, and whether it is more than chance."""
    from eval_pipeline.analysis.compare import compare_runs

    comparison = compare_runs(load(config, lake).open_lake(), baseline, candidate)
    if format is Format.json:
        print_json(comparison.record())
    elif format is Format.csv:
        print_records([each._asdict() for each in comparison.changes], format)
    else:
        _print_comparison(comparison)
        heading(comparison.summary, "bold red" if comparison.regressions else "bold")
    for sentence in comparison.notes:
        note(sentence, "yellow")


def ab(
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The `agent_version` in service.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The `agent_version` on trial.")],
    first: First = None,
    last: Last = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's sessions.")] = None,
    evaluator: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this one. Repeatable.")] = None,
    max_drop: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Pass only once a drop this large is ruled out.")
    ] = None,
    min_sessions: Annotated[int, typer.Option(metavar="N", min=2, help="Scored sessions needed of each version.")] = 30,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Compare two agent versions on their production scores. Exits as `gate` does."""
    from eval_pipeline.analysis.ab import compare_versions

    split = compare_versions(
        load(config, lake).open_lake(),
        baseline,
        candidate,
        first=first,
        last=last,
        source=source,
        evaluators=evaluator or (),
        max_drop=max_drop,
        min_sessions=min_sessions,
    )
    if format is Format.json:
        print_json(split.record())
    elif format is Format.csv:
        print_records(split.rows(), format)
    else:
        heading(f"Production, {split.days[0]} to {split.days[-1]}", gap=False)
        arms = {
            "agent_version": "{}",
            "n_sessions": "{:,}",
            "median_duration_ms": "{:,.0f}",
            "mean_cost_usd": "${:.4f}",
        }
        table(
            ("version", "sessions", "median session ms", "mean cost"), [cells(arm, arms) for arm in split.arms], "lrrr"
        )
        heading("Mean scores")
        rows = [[row["evaluator"], *cells(row, _CHANGE), row["verdict"]] for row in split.rows()]
        table(("evaluator", baseline, candidate, "change", "95% CI", "p", "verdict"), rows, "lrrrrrl")
    conclude(split.verdict, split.reason, split.notes, format)
    raise typer.Exit(split.exit_code)


def print_decision(decision: "Decision", format: Format) -> None:
    if format is Format.json:
        print_json(decision.record())
    elif format is Format.csv:
        print_records([rule._asdict() for rule in decision.rules], format)
    else:
        print_pass_k(decision.results)
        listed_below = {case.case_name for case in decision.comparison.broke} if decision.comparison else set()
        if flagged := [case for case in decision.flagged if case.case_name not in listed_below]:
            heading("Cases to look at")
            rows = [
                [
                    case.case_name,
                    f"{case.n_passed}/{case.n_scored}",
                    str(case.flag).replace("_", " "),
                    _first(case.failed_on),
                    case.session_id or "",
                ]
                for case in flagged
            ]
            table(("case", "passed", "flag", "failed on", "session"), rows, "lrlll", MAX_LISTED)
        if decision.comparison and decision.comparison.changes:
            console().print()
            _print_comparison(decision.comparison)
        print_fault_drops(decision.results.fault_drops)
        print_rules(decision)
    conclude(decision.verdict, decision.reason, decision.notes, format)


def print_rules(decision: "Decision") -> None:
    heading("Gate")
    rows = [_rule_cells(rule, rule.rule == decision.decided_by) for rule in decision.rules]
    table(("rule", "value", "95% CI", "bar", "coverage", "verdict"), rows, "lrrrrl")


def print_pass_k(results: "RunResults") -> None:
    size = f"{plural(len(results.case_names), 'case')}, {plural(len(results.passed.values), 'trial')}"
    version = f", agent {results.record['agent_version']}" if results.record["agent_version"] else ""
    heading(f"Run {results.run}: {size}{version}", gap=False)
    columns = {"k": "{}", "n_cases": "{:,}"}
    for name in ("pass_at_k", "pass_hat_k"):
        columns |= {name: "{:.3f}", f"{name}_low {name}_high": "{:.2f}-{:.2f}"}
    every = results.pass_k
    rows = [cells(row, columns) for row in every if row["k"] <= 5 or row["k"] in (8, 10, 20, 50, 100, len(every))]
    if rows:
        table(("k", "cases", "pass@k", "95% CI", "pass^k", "95% CI"), rows, "rrrrrr")


_CHANGE = {
    "baseline": "{:.3f}",
    "candidate": "{:.3f}",
    "difference": "{:+.3f}",
    "ci_low ci_high": "{:+.2f} to {:+.2f}",
    "p_adjusted": "{:.3g}",
}


def _print_comparison(comparison: "Comparison") -> None:
    runs = (comparison.baseline, comparison.candidate)
    heading(f"From {runs[0]} to {runs[1]}, on {comparison.changes[0].n:,} paired cases", gap=False)
    rows = [
        [each.measure, *cells(each._asdict(), _CHANGE), "" if each.change == "none" else each.change]
        for each in comparison.changes
    ]
    table(("measure", "before", "after", "change", "95% CI", "p", ""), rows, "lrrrrrl")
    for title, cases in (("Cases that broke", comparison.broke), ("Cases that improved", comparison.fixed)):
        if cases:
            heading(f"{title} ({len(cases):,})")
            rows = [
                [
                    each.case_name,
                    f"{each.baseline:.0%}",
                    f"{each.candidate:.0%}",
                    _first(each.failed_on),
                    each.session_id or "",
                ]
                for each in cases
            ]
            limit = MAX_LISTED if cases is comparison.broke else 5
            table(("case", "before", "after", "failed on", "session"), rows, "lrrll", limit)


def _first(names: str | None) -> str:
    first, *others = (names or "").split(", ")
    return f"{first} +{len(others)}" if others else first


def _rule_cells(rule: "Rule", decided: bool) -> list[str]:
    number = "{:+.1%}" if rule.rule == "baseline" else "{:.1%}"
    interval = "{:+.0%} to {:+.0%}" if rule.rule == "baseline" else "{:.0%}-{:.0%}"
    columns = {"rule": "{}", "value": number, "ci_low ci_high": interval, "bar": number, "coverage": "{:.1%}"}
    return [*cells(rule._asdict(), columns), f"{rule.verdict}{'  <- decides' if decided else ''}"]


def conclude(verdict: str, reason: str, notes: Sequence[str], format: Format) -> None:
    """The verdict comes last, where a CI log ends."""
    if notes and format is Format.table:
        console().print()
    for sentence in notes:
        note(sentence, "yellow")
    if format is Format.table:
        heading(f"{verdict.upper()}  {reason}", _STYLES[verdict])
    else:
        note(f"{verdict.upper()}  {reason}", _STYLES[verdict])
