"""The viewer's pages over a large lake. The peer has no viewer, so the target is a time: half a second a page.

python -m benchmarks.viewer [--sessions 1000000] [--days 365] [--keep DIR]

The lake is synthetic: ten scores a session, a release every two weeks, two runs of 1,000 cases and 5 trials, 100
labels, and one session of 500 turns. Each page is asked for over HTTP, from `eval-pipeline view`, which keeps no
answers. Latency and cost, and the calibration figures, load after their pages.
With Chromium on PATH, it also scrolls through the long transcript and times the frames.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import duckdb
import pyarrow as pa

from benchmarks.commands import on_a_year
from benchmarks.measure import OFFLINE, at_most, table
from eval_pipeline.cases.case import Case
from eval_pipeline.lake import Lake
from eval_pipeline.lake.diagnosis_tables import CLUSTER_SESSIONS, PRODUCTION
from eval_pipeline.lake.labels import Label, write_labels
from eval_pipeline.lake.parquet import Draft, from_rows, replace, schema
from eval_pipeline.lake.query import connect
from eval_pipeline.lake.run_tables import RUNS, TRIALS
from eval_pipeline.lake.runs import RunFiles
from eval_pipeline.lake.store import Store
from eval_pipeline.lake.tables import SCORES, SESSIONS, TOOL_CALLS, TRANSCRIPTS, TURNS
from eval_pipeline.stages.daily import summarise_days

LAST = date(2026, 12, 31)
EVALUATORS = [f"check_{number}" for number in range(10)]
N_CASES, N_TRIALS, LONG_TURNS = 1000, 5, 500

_BASE = f"""
create or replace table base as
select 'app' as source, md5(concat($day, i)) as session_id, null::varchar as run, null::varchar as case_name,
       null::bigint as trial, $day::timestamptz + to_microseconds(86400000000 * i // $n) as start_time,
       $version as agent_version, 1 + i % 4 as n_turns
from range($n) as numbers(i)
union all
select 'app', 'long', null, null, null, $day::timestamptz, $version, {LONG_TURNS} where $day = '{LAST}'
union all
select 'trials', concat(run, '-', i), run, concat('case-', i // {N_TRIALS}), i % {N_TRIALS}, $day::timestamptz, run, 1
from range({N_CASES * N_TRIALS}) as numbers(i), (values ('before'), ('after')) as runs(run) where $day = '{LAST}'
"""
_TALK = """
create or replace table talk as
select source, session_id, turn, md5(concat(session_id, turn)) as trace_id, start_time + to_seconds(turn) as start_time,
       concat('Could you look into order ', trace_id[:8], '? It should have come last week.') as input,
       concat('Order ', trace_id[:8], ' left the warehouse on Monday. Its tracking code is ', trace_id[9:],
              ', and the carrier expects to bring it tomorrow. Is there anything else that I can help with?') as output,
       3000 * random() as duration_ms, if(hash(trace_id) % 1000 = 0, 'issue_refund', 'find_order') as tool
from (select *, unnest(range(n_turns)) as turn from base)
"""
_ROWS = {
    SESSIONS: """select base.* exclude (case_name, trial), n_turns as n_tool_calls, input, output, true as complete,
                        0.01 * exp(random()) as cost_usd, 1500.0 * n_turns as duration_ms
                 from base join (from talk where turn = 0) using (session_id)""",
    TURNS: "select * exclude (tool) from talk",
    TOOL_CALLS: "select source, session_id, turn, turn as seq, tool as name, start_time, trace_id as result from talk",
    TRANSCRIPTS: """
        select session_id, run, true as has_content, 0 as unknown_traces,
               to_json({session_id: session_id, start_time: strftime(start_time, '%xT%XZ'), run: run, turns: turns})
               ::varchar as session
        from base join (
            select session_id, list({
                trace_id: trace_id, start_time: strftime(start_time, '%xT%XZ'), index: turn, input: input,
                output: output, duration_ms: duration_ms, tool_calls: [{
                    name: tool, start_time: strftime(start_time, '%xT%XZ'), arguments: {id: trace_id}, result: output,
                    duration_ms: duration_ms / 2, turn: turn, seq: turn}]} order by turn) as turns
            from talk group by session_id) using (session_id)""",
    SCORES: f"""
        select base.* exclude (start_time, n_turns), evaluator, '1' as evaluator_version, 'output' as layer,
               'scored' as status, hash(concat(session_id, evaluator, turn)) % 1000 < 985 as passed,
               passed::double as score, concat('The answer is about ', session_id[:8], '.') as reason
        from (select *, unnest(if(session_id = 'long', range(n_turns), [null])) as turn from base) as base,
             (select unnest({EVALUATORS}) as evaluator)
        order by start_time, session_id""",
}
_TRIALS = f"""
select case_name, trial, session_id, 'scored' as status, bool_and(passed) as passed, avg(score) as score,
       'completed' as ending, date '{LAST}' as day
from ({_ROWS[SCORES]}) where run = ? group by all
"""
_FAILING = """
select session_id, day, agent_version, min(evaluator) as cluster_id, cluster_id as name, cluster_id[-1]::bigint as rank,
       'failed_check' as category, min(reason) as evidence, row_number() over () as place
from scores where day >= ? and run is null and not passed group by session_id, day, agent_version
"""
_FRAMES = """async () => {
    const gaps = [];
    let last = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 600; frame++) {
        scrollBy(0, 120);
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


def build(store: Store, n_sessions: int, days: list[date]) -> None:
    with connect() as connection:
        for number, day in enumerate(days):
            connection.execute(_BASE, {"day": day, "n": n_sessions // len(days), "version": f"1.{number // 14}"})
            connection.execute(_TALK)
            for kind, query in _ROWS.items():
                connection.register("declared", from_rows(kind, []))
                rows = connection.sql(f"from declared union all by name ({query})").to_arrow_table()
                with Draft(kind) as draft:
                    for batch in rows.cast(schema(kind)).to_batches(2000):
                        draft.add(pa.Table.from_batches([batch]))
                    draft.publish(store, kind.path(day))
        for run in ("before", "after"):
            _write_run(RunFiles(store, run), connection)
        some = connection.sql("select session_id from base where run is null and n_turns < 5 limit 100").fetchall()
    summarise_days(store, days)
    failing = Lake(store.root).rows(_FAILING, [days[-14:][0]])
    replace(
        store,
        CLUSTER_SESSIONS,
        CLUSTER_SESSIONS.path(PRODUCTION),
        [pa.Table.from_pylist(failing, schema(CLUSTER_SESSIONS))],
    )
    write_labels(
        store, "files", [Label(name="check_1", value=at % 9 > 0, session_id=id) for at, (id,) in enumerate(some)]
    )


def _write_run(files: RunFiles, connection: duckdb.DuckDBPyConnection) -> None:
    record = {"suite": "release", "kind": "regression", "n_cases": N_CASES, "trials_per_case": N_TRIALS}
    files.write(RUNS, [record | {"start_time": datetime.now(UTC), "settings": json.dumps({"evaluators": EVALUATORS})}])
    files.write_cases(Case(name=f"case-{number}", input="Where is my order?") for number in range(N_CASES))
    files.write(TRIALS, connection.sql(_TRIALS, params=[files.run]).to_arrow_table().to_pylist())


def pages(days: list[date]) -> dict[str, str]:
    return {
        "overview": "/",
        "its latency and cost": "/usage",
        "overview, all days": f"/?from={days[0]}",
        "their latency and cost": f"/usage?from={days[0]}",
        "overview, one version": f"/?version=1.{(len(days) - 1) // 14}",
        "sessions": "/sessions",
        "a point's failing sessions": f"/sessions?from={days[1]}&to={days[1]}&evaluator=check_3&status=failed",
        "sessions with a rare tool": "/sessions?tool=issue_refund",
        "text that is nowhere": "/sessions?q=nowhere",
        "transcript": f"/session?id=after-7&day={LAST}",
        "transcript, by id alone": "/session?id=after-7",
        "transcript of 500 turns": f"/session?id=long&day={LAST}",
        "runs": "/runs",
        "run": "/run?name=after",
        "two runs": "/compare?baseline=before&candidate=after",
        "two transcripts": "/compare/case?baseline=before&candidate=after&case=case-7",
        "failures": "/failures",
        "calibration": "/calibration",
        "its figures": "/calibration/figures",
        "labelling": f"/label?id=after-7&day={LAST}&evaluator=check_1",
        "SQL": "/sql?q=select+evaluator,+avg(mean)+from+daily_scores+group+by+all",
    }


def time_pages(link: str, paths: dict[str, str]) -> Iterator[tuple[str, ...]]:
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    opener.open(link.replace("/?", "/static/viewer.js?")).read()
    for name, path in paths.items():
        times = []
        for _ in range(3):
            time.sleep(0.3)  # as a reader would
            started = time.perf_counter()
            opener.open(urljoin(link, path)).read()
            times.append(time.perf_counter() - started)
        yield name, f"{times[0]:.2f} s", f"{(median := statistics.median(times)):.2f} s", at_most(median, 0.5, "{:g} s")


def time_scrolling(link: str, chromium: str) -> None:
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        started = time.perf_counter()
        page.goto(link.replace("/?", f"/session?id=long&day={LAST}&"))
        loaded, gaps = time.perf_counter() - started, page.evaluate(_FRAMES)
    cuts = statistics.quantiles(gaps, n=100)
    row = (f"{LONG_TURNS} turns", f"{loaded:.2f} s", f"{cuts[49]:.0f} ms", f"{cuts[98]:.0f} ms")
    table(("In Chromium", "Loads in", "A frame of scrolling, median", "p99"), [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="a folder for the lake, which is then built only once")
    options = parser.parse_args()
    days = [LAST - timedelta(days=back) for back in reversed(range(options.days))]
    with tempfile.TemporaryDirectory() as folder:
        if not (store := Store(options.keep or Path(folder, "lake"))).exists():
            build(store, options.sessions, days)
        command = [sys.executable, "-m", "eval_pipeline", "view", "--lake", str(store.root), "--port", "0", "--no-open"]
        with subprocess.Popen(command, env=os.environ | OFFLINE, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                assert viewer.stdout
                link, size = viewer.stdout.readline().strip(), f"{options.sessions:,} sessions in {options.days} days"
                table((f"Page, on {size}", "First visit", "Median of 3", "Goal"), time_pages(link, pages(days)))
                if chromium := shutil.which("chromium"):
                    time_scrolling(link, chromium)
            finally:
                viewer.terminate()
        table(("Command, on the same lake", "Wall", "Goal"), on_a_year(store.root, days[0]))


if __name__ == "__main__":
    main()
