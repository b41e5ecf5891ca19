"""The monitors over a year of scores. The peer has no monitors, so the target is a time: under 2 seconds.

python -m benchmarks.monitors [--scores 10000000]

The lake is synthetic: ten evaluators, a release every two weeks that overlaps the last for two days, one bad release.
"""

import argparse
import json
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

from benchmarks.measure import at_most, measure, run, table
from eval_pipeline.config import load_config
from eval_pipeline.lake.parquet import from_rows, replace, schema
from eval_pipeline.lake.query import connect
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES, SESSIONS, TRANSCRIPTS, TURNS
from eval_pipeline.monitors.watch import Watch
from eval_pipeline.pipeline import Pipeline
from eval_pipeline.stages.daily import summarise_days

DAYS = [date(2025, 1, 1) + timedelta(days=number) for number in range(365)]
EVALUATORS = ["goal_success_rate", "tool_selection_accuracy", "helpfulness", "faithfulness", *"abcdef"]
_SESSIONS = """
create or replace table sessions as
select 'app' as source, md5(concat($day, '-', i)) as session_id, 1 + i % 4 as n_turns, true as complete,
       concat('v', ($day - ($day % 14 < 2 and i % 2 = 0)::int * 2 + 14) // 14) as agent_version,
       0.01 * exp(random()) as cost_usd
from range($n) as numbers(i)
"""
_ROWS = {
    SESSIONS: "from sessions",
    TURNS: "select source, session_id, 3000 * random() as duration_ms from sessions, range(n_turns)",
    SCORES: f"""
        select source, session_id, agent_version, evaluator, '1' as evaluator_version, 'scored' as status,
               hash(concat(session_id, evaluator)) % 1000 < if(agent_version = 'v20', 700, 985) as passed,
               passed::double as score
        from sessions, (select unnest({EVALUATORS}) as evaluator)""",
}


def build(folder: Path, n_scores: int) -> None:
    evaluators = [{"type": "no_tool_errors", "name": name} for name in EVALUATORS]
    settings = {"sources": {"app": {"type": "files", "path": "."}}, "evaluators": evaluators}
    (folder / "evals.yaml").write_text(json.dumps(settings))
    store = Store(folder / "lake")
    with connect(threads=1) as connection:
        connection.execute("select setseed(0)")
        for number, day in enumerate(DAYS):
            connection.execute(_SESSIONS, {"day": number, "n": -(-n_scores // len(EVALUATORS) // len(DAYS))})
            for kind, query in _ROWS.items():
                connection.register("declared", from_rows(kind, []))
                rows = connection.sql(f"from declared union all by name ({query})").to_arrow_table()
                replace(store, kind, kind.path(day), [rows.cast(schema(kind))])
            replace(store, TRANSCRIPTS, TRANSCRIPTS.path(day), [])
    summarise_days(store, DAYS)


def watch(config: str, n_days: str) -> None:
    pipeline = Pipeline(load_config(config))
    assert pipeline.evaluator_names

    def work() -> None:
        readings, alerts = Watch(pipeline).run(DAYS[-int(n_days) :])
        print(f"{len(readings):,} readings, {len(alerts)} alerts", file=sys.stderr)

    measure(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, default=10_000_000)
    parser.add_argument("--watch", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.watch:
        return watch(*options.watch)
    with tempfile.TemporaryDirectory() as folder:
        build(Path(folder), options.scores)
        rows = []
        for name, n_days in (("The year", 365), ("The year again, unchanged", 365), ("A nightly sweep's days", 4)):
            figures = run("benchmarks.monitors", "--watch", Path(folder, "evals.yaml"), n_days)
            rows.append((name, f"{figures['wall']:.2f} s", at_most(figures["wall"], 2, "{:g} s")))
        table((f"Monitors over {options.scores:,} scores", "Wall", "Goal"), rows)


if __name__ == "__main__":
    main()
