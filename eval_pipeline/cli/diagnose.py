"""`diagnose`, `clusters`, `explain` and `promote`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eval_pipeline.cli.options import Config, First, Format, Lake, Last, OneDay, Output, first_and_last, load
from eval_pipeline.cli.output import console, note, print_records, print_rows, print_table, printable
from eval_pipeline.cli.spending import Budget, DryRun, report_estimate
from eval_pipeline.errors import IncompleteError
from eval_pipeline.plain_text import plural

if TYPE_CHECKING:
    from eval_pipeline.diagnosis.slices import Explanation

_MOST_SESSIONS, _MOST_CLUSTERS = 20, 10
Sessions = Annotated[list[str] | None, typer.Argument(metavar="SESSION_ID", help="Only these sessions.")]
OfRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="A run's trials, in place of production.")]
Row = dict[str, Any]


def diagnose(
    sessions: Sessions = None,
    day: OneDay = None,
    first: First = None,
    last: Last = None,
    run: OfRun = None,
    no_model: Annotated[bool, typer.Option("--no-model", help="Only what code finds, which is free.")] = False,
    dry_run: DryRun = False,
    limit: Annotated[int | None, typer.Option(metavar="N", min=0, help="Pay for at most N sessions.")] = None,
    budget: Budget = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Find where failed sessions went wrong, why, and what to change. By default, those of the latest day."""
    from eval_pipeline.diagnosis.diagnose import Diagnoser, gaps, stored_diagnoses
    from eval_pipeline.diagnosis.scope import scopes_for
    from eval_pipeline.models import Spending

    diagnoser = Diagnoser(load(config, lake), None if no_model else Spending(budget, limit))
    scopes = scopes_for(diagnoser.lake, sessions or (), *first_and_last(day, first, last), run)
    if dry_run:
        return report_estimate(diagnoser.estimate(*scopes), format)
    for scope in scopes:
        diagnoser.run(scope)
    rows = [row for scope in scopes for row in stored_diagnoses(diagnoser.lake, scope)]
    note(_summary(rows, run or _when([day for scope in scopes for day in scope.days])))
    if format is not Format.table:
        print_records(rows, format)
    elif sessions:
        _print_in_full(rows)
    else:
        _print_roots(rows)
    if diagnoser.uses_model and (sentences := gaps(rows)):
        raise IncompleteError("\n".join([*sentences, "Errors and skipped sessions are tried again next time."]))


def clusters(
    day: OneDay = None,
    first: First = None,
    last: Last = None,
    run: OfRun = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Group failures into named problems, the largest first. By default, those of the last 14 days. It is free."""
    from eval_pipeline.diagnosis.clusters import cluster
    from eval_pipeline.diagnosis.drops import explain_drops
    from eval_pipeline.diagnosis.scope import scope_for

    settings = load(config, lake)
    opened = settings.open_lake()
    scope = scope_for(opened, *first_and_last(day, first, last), run, settings.diagnosis.cluster_days)
    found = cluster(settings, scope, chosen_days := bool(day or first or last))
    failed = plural(sum(each["size"] for each in found), "failed session")
    note(f"{failed} {f'in {run}' if run else _when(scope.days)}, in {plural(len(found), 'cluster')}.")
    if format is not Format.table:
        return print_records(found, format)
    # `promote` takes a rank as that of the latest days, so these are shown by their ids.
    key = "cluster_id" if chosen_days else "rank"
    print_clusters(found, key)
    for drop in explain_drops(opened) if not (chosen_days or run) else ():
        note(drop.message)
    if found:
        note(f"Fix for the first: {found[0]['fix']}")
        note(f"Keep it as a test: eval-pipeline promote --cluster {found[0][key]}{f' --run {run}' * bool(run)}", "dim")


def explain(
    evaluator: Annotated[
        str | None, typer.Argument(help="The evaluator that dropped. [default: the open alerts']")
    ] = None,
    day: OneDay = None,
    first: First = None,
    last: Last = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="Only this source's sessions.")] = None,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Show which version, tool or tag explains a drop in a score, against the two weeks before."""
    from eval_pipeline.diagnosis.drops import explain_drops
    from eval_pipeline.diagnosis.slices import Slice

    drops = explain_drops(load(config, lake).open_lake(), evaluator, *first_and_last(day, first, last), source)
    if not drops:
        note("No alert about a score is open. Name an evaluator, and the days on which it dropped.")
    for drop in drops:
        note(drop.message)
        if format is Format.table and drop.slices:
            _print_slices(drop)
    if format is not Format.table:
        rows = [(drop.evaluator, *each) for drop in drops for each in drop.slices]
        print_rows(("evaluator", *Slice._fields), rows, format)


def promote(
    sessions: Sessions = None,
    sql: Annotated[str | None, typer.Option(metavar="QUERY", help="A query that returns `session_id`.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="RANK|ID", help="A cluster, as `clusters` showed it.")] = None,
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="The run whose cluster it is.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file of cases to add to. [default: `promote_to`]")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", help="Add at most N cases. [default: 1 of a cluster]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be added, and add nothing.")] = False,
    format: Output = Format.table,
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Keep failed sessions, or attacks that breached, as regression cases."""
    from os.path import relpath
    from pathlib import Path

    from eval_pipeline.diagnosis import promote as promotion
    from eval_pipeline.diagnosis.case_file import suite_files

    settings = load(config, lake)
    choice: dict[str, Any] = {"sql": sql, "cluster": cluster, "run": run, "to": to, "limit": limit}
    results = promotion.promote(settings, sessions or (), **choice, dry_run=dry_run)
    if format is not Format.table:
        print_rows(promotion.Promoted._fields, results, format)
    elif results:
        rows = [(each.session_id, each.status.replace("_", " "), each.case_name or "", each.note) for each in results]
        print_table(("session", "status", "case", "note"), rows)
    if not (files := [each.file or "" for each in results if each.status in ("added", "needs_expectation")]):
        note("No case was added.")
        if results and all(each.status == "skipped" for each in results):
            raise IncompleteError("None of these sessions can be replayed.")
        return
    note(f"{'Would add' if dry_run else 'Added'} {plural(len(files), 'case')} to {files[0]}.")
    if suites := [name for name, file in suite_files(settings) if file == Path(files[0]).resolve()]:
        note(f"Run it: eval-pipeline run {suites[0]}", "dim")
    else:
        suite = f"regression: {{target: MODULE:NAME, cases: {relpath(files[0], settings.folder)}}}"
        note(f"No suite has that file among its `cases` yet, so nothing runs it. Add to `suites`: {suite}", "yellow")


def print_clusters(found: Sequence[Row], key: str = "rank") -> None:
    def cells(each: Row) -> list[str]:
        since = f"{each['first_day']}{' or before' if each['seen_before'] else ''}"
        size = f"{each['size']:,} ({each['share']:.0%})"
        return [
            str(each[key]),
            each["name"],
            size,
            since,
            ", ".join(each["agent_versions"]),
            "\n".join(each["examples"]),
        ]

    if found:
        headings = ("#", "problem", "sessions", "first seen", "versions", "examples")
        print_table(headings, list(map(cells, found[:_MOST_CLUSTERS])), [True, False, True, False, False, False])
    if len(found) > _MOST_CLUSTERS:
        note(f"The largest {_MOST_CLUSTERS}. --format csv or json gives them all.", "dim")


def _when(days: Sequence[Any]) -> str:
    return f"on {days[0]}" if min(days) == max(days) else f"from {min(days)} to {max(days)}"


def _summary(rows: Sequence[Row], where: str) -> str:
    asked = Counter({row["session_id"]: row["status"] for row in rows if row["method"] == "model"}.values())
    statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in sorted(asked.items()))
    by_model = f" By the model: {statuses}." if asked else " No model has looked at them." if rows else ""
    return f"Sessions diagnosed ({where}): {len({row['session_id'] for row in rows}):,}.{by_model}"


def _place(row: Row) -> str:
    return f"turn {row['turn']}" + (f", call {row['seq']} ({row['tool']})" if row["seq"] is not None else "")


def _print_roots(rows: Sequence[Row]) -> None:
    roots = list({row["session_id"]: row for row in rows if row["role"] == "root"}.values())  # a model's come last
    cells = [(row["session_id"], row["category"], _place(row), row["cause"] or row["evidence"]) for row in roots]
    if cells:
        print_table(("session", "root cause", "where", "what happened"), cells[:_MOST_SESSIONS])
    if len(cells) > _MOST_SESSIONS:
        note(f"The first {_MOST_SESSIONS}. `clusters` groups them, and --format csv or json gives them all.", "dim")


def _print_in_full(rows: Sequence[Row]) -> None:
    out, heading = console(), None
    for row in rows:
        if heading != (heading := f"{row['session_id']}, by {row['model'] or 'code'}"):
            out.print(printable(heading), style="bold")
        if row["status"] != "found":
            out.print(printable(f"  {row['status'].replace('_', ' ')}. {row['evidence'] or 'No failure was found.'}"))
            continue
        role = {"root": "Root cause: ", "consequence": "Consequence: "}.get(row["role"], "")
        about = f"  {role}{row['category']} at {_place(row)}, span {row['span_id']}, {row['confidence']} confidence"
        out.print(printable(about), style="red" if row["role"] == "root" else "")
        for name in ("evaluator", "evidence", "expected_tool", "cause", "consequences", "fix"):
            if row[name]:
                out.print(printable(f"    {name.replace('_', ' ')}: {row[name]}"))


def _print_slices(drop: "Explanation") -> None:
    def score(mean: float | None, n: int | None = None) -> str:
        return "-" if mean is None else f"{mean:.3f}" + (f" of {n:,}" if n else "")

    rows = [
        (
            f"{each.kind} {each.value}",
            "coincides" if each.share_of_drop is None else f"{each.share_of_drop:.0%}",
            *(score(each.mean_before, each.n_before), score(each.mean_after, each.n_after)),
            *(score(each.rest_before), score(each.rest_after), f"{each.p_value:.1g}"),
        )
        for each in drop.slices
    ]
    print_table(("slice", "explains", "before", "after", "rest before", "rest after", "p"), rows, [False, *[True] * 6])
