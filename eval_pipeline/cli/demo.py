import shlex
import shutil
import sys
from datetime import timedelta
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from eval_pipeline.cli.diagnose import print_clusters
from eval_pipeline.cli.faults import print_fault_drops
from eval_pipeline.cli.init import write_project
from eval_pipeline.cli.options import Config, Format, Lake, load
from eval_pipeline.cli.output import console, note, print_table
from eval_pipeline.cli.summary import report
from eval_pipeline.errors import InputError
from eval_pipeline.times import day_range, today

if TYPE_CHECKING:
    from eval_pipeline import config as configuration

_COPIES = {"dealer_checks.py": "checks.py", "dealer_agent.py": "targets.py", "cases.yaml": "cases.yaml"}
_TREND = """
select day, agent_version, max(n) filter (evaluator = 'searched_stock') as sessions,
       max(pass_rate) filter (evaluator = 'searched_stock') as searched,
       max(pass_rate) filter (evaluator = 'offer_is_in_stock') as in_stock,
       max(pass_rate) filter (evaluator = 'no_tool_errors') as no_errors
from daily_scores group by all order by all
"""
FIND_THE_CAUSE = (
    "select agent_version, name, count(*) as calls from tool_calls join sessions using (session_id) "
    "where name like 'search%' group by all order by all"
)
_EXAMPLE = "select min(session_id) as id from scores where evaluator = 'searched_stock' and not passed"


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the project.")] = Path("demo"),
    config: Config = None,
    lake: Lake = None,
) -> None:
    """Make an example project, and evaluate two weeks of its agent's traffic, and gate two versions."""
    package = files("eval_pipeline.demo")
    template, path = (package / "evals.yaml").read_text(), folder / "evals.yaml"
    ours = path.is_file() and path.read_text().startswith(template.partition("\n")[0])
    if not ours and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Give a new folder: eval-pipeline demo DIR")

    from eval_pipeline.demo.traffic import DAYS, RELEASE_DAY, write_traffic
    from eval_pipeline.diagnosis.promote import promote
    from eval_pipeline.launch import run_days

    start = str(today() - timedelta(days=DAYS))
    copies = {name: (package / source).read_text() for name, source in _COPIES.items()}
    write_project(folder, {"evals.yaml": template.replace("START", start), **copies})
    settings = load(str(path), lake)
    days = day_range(settings.start, settings.start + timedelta(days=DAYS - 1))
    note(
        "A real Strands agent answers a car dealer's customers, with real tools, traced by the OpenTelemetry SDK.\n"
        f"Its model is scripted, and its clock is set to cover {DAYS} days. Version 1.5.0 ships on day {RELEASE_DAY}.\n"
        "No model is called, so there are no judge scores: all the evaluators here are code.\n"
    )
    write_traffic(folder / "traces", days)
    outcome = run_days(settings, days)
    report(outcome, Format.table)

    out = console()
    out.print("\nPass rates by day", style="bold")
    trend = [
        [str(row["day"]), str(row["agent_version"]), str(row["sessions"]), *map(_bar, list(row.values())[3:])]
        for row in outcome.lake.rows(_TREND)
    ]
    print_table(("day", "version", "sessions", "searched_stock", "offer_is_in_stock", "no_tool_errors"), trend)

    out.print("\nThe failures, grouped by where they began", style="bold")
    print_clusters(outcome.lake.rows("from clusters where scope = 'production' order by rank"))
    kept = promote(settings, cluster=1)[-1]
    out.print(f"The largest is kept as the case {kept.case_name}, in {kept.file}.", soft_wrap=True)

    old, new = _gate_both(settings)

    program = "eval-pipeline" if shutil.which("eval-pipeline") else shlex.quote(sys.argv[0])
    where = f"--config {shlex.quote(str(path))}" + (f" --lake {shlex.quote(lake)}" if lake else "")
    window = f"--from {days[0]} --to {days[RELEASE_DAY - 2]}"
    for purpose, command in (
        ("See the alert", f"alerts {where}"),
        ("Find the regression", f'sql {where} "{FIND_THE_CAUSE}"'),
        ("See which slice of the traffic explains it", f"explain {where}"),
        ("Read a failing conversation", f"show {where} {outcome.lake.rows(_EXAMPLE)[0]['id']}"),
        ("Keep two more of the largest problem's sessions as cases", f"promote {where} --cluster 1 --limit 3"),
        ("See those cases fail on the new version", f"run {where} regressions --target dealer_agent:new"),
        ("See them pass on the old", f"run {where} regressions --target dealer_agent:old"),
        ("See which cases broke", f"compare {where} {old} {new}"),
        ("Replay production against the new version", f"shadow {where} release --target dealer_agent:new {window}"),
        ("See the pipeline in Dagster", f"ui {where}"),
    ):
        out.print(f"\n{purpose}:", style="bold")
        out.print(f"  {program} {command}", soft_wrap=True)


def _gate_both(settings: "configuration.Config") -> list[str]:
    """Runs the release suite on each version, then the chaos suite. Returns the names of the first two runs."""
    from eval_pipeline.demo.agent import NEW_VERSION, OLD_VERSION
    from eval_pipeline.launch_suite import launch_suite

    names, rows = [], []
    for target, version in (("old", OLD_VERSION), ("new", NEW_VERSION)):
        result = launch_suite(settings, "release", f"release-{version}", target=f"dealer_agent:{target}")
        names.append(result.name)
        rows.append([result.name, version, result.gate.verdict, result.gate.reason])
    console().print("\nWhat the release gate says of each version", style="bold")
    print_table(("run", "version", "verdict", "why"), rows)
    print_fault_drops(launch_suite(settings, "chaos", f"chaos-{OLD_VERSION}").gate.results.fault_drops)
    return names


def _bar(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:4.0%} {'█' * round(rate * 8)}"
