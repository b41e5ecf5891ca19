"""Prints what `score`, `sweep` and `backfill` found."""

from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from eval_pipeline.cli.monitor import note_alerts_of
from eval_pipeline.cli.options import Format
from eval_pipeline.cli.output import note, print_records, print_table
from eval_pipeline.errors import IncompleteError
from eval_pipeline.plain_text import plural

if TYPE_CHECKING:
    from eval_pipeline.outcome import Outcome

_HEADINGS = ("evaluator", "mean", "95% CI", "passed", "scored", "coverage", "n/a", "errors")


def report(outcome: "Outcome", format: Format, judged_since: datetime | None = None) -> None:
    """`judged_since` is when a command began that may have paid a judge."""
    counts, days = outcome.scope.counts, outcome.scope.days
    origins = [plural(counts["parts_read"], "file")] if counts["parts_read"] else []
    origins += [f"{plural(counts['days_read'], 'day')} of remote sources"] if counts["days_read"] else []
    read = (
        f"Read {plural(counts['spans_read'], 'span')} from {' and '.join(origins)}" if origins else "Nothing was read"
    )
    if copies := counts["spans_read"] - counts["spans_stored"]:
        read += f", {copies:,} of them duplicates"
    if unchanged := counts["parts"] - counts["parts_read"]:
        read += f"; {plural(unchanged, 'file')} unchanged"
    when = f"on {days[0]}" if len(days) == 1 else f"from {days[0]} to {days[-1]}"
    note(f"{read}. {plural(outcome.sessions['n'], 'session')} {when}, in {outcome.lake.store.root}.")

    if format is not Format.table:
        print_records(outcome.summary, format)
    elif outcome.summary:
        print_table(_HEADINGS, [_cells(row) for row in outcome.summary], [False, *[True] * 7])
    if judged_since:
        _note_bill(outcome, judged_since)
    for warning in outcome.warnings:
        note(warning, "yellow")
    if any(row["pass_rate"] is not None and row["pass_rate"] < 1 for row in outcome.summary):
        note(f"See what failed: eval-pipeline clusters --from {days[0]} --to {days[-1]}", "dim")
    note_alerts_of(outcome)
    if outcome.failure:
        raise type(outcome.failure)("\n".join([*outcome.gaps, str(outcome.failure)]))
    if outcome.gaps:
        raise IncompleteError(
            "\n".join([*outcome.gaps, "The run is incomplete. Errors and skipped scores are tried again next time."])
        )


def _note_bill(outcome: "Outcome", since: datetime) -> None:
    query = "select count(*) as n, count(cost_usd) as priced, sum(cost_usd) as usd from verdicts where time >= ?"
    (bill,) = outcome.lake.rows(f"{query} and run is null", [since], (since.date(), date.max))
    cost = f", for ${bill['usd']:,.4f}" if bill["n"] == bill["priced"] > 0 else ""
    note(f"Judges answered {plural(bill['n'], 'call')} meanwhile{cost}.")


def _cells(row: dict[str, Any]) -> list[str]:
    def shown(template: str, *names: str) -> str:
        return "-" if row[names[0]] is None else template.format(*(row[name] for name in names))

    return [
        row["evaluator"],
        shown("{:.3f}", "mean"),
        shown("{:.2f}-{:.2f}", "ci_low", "ci_high"),
        shown("{:.1%}", "pass_rate"),
        shown("{:,}", "n_scored"),
        shown("{:.1%}", "coverage"),
        shown("{:,}", "n_not_applicable"),
        shown("{:,}", "n_errors"),
    ]
